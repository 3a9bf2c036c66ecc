//! Reads one sheet of an `.xlsx` workbook, by writing it to a temporary file as CSV.
//!
//! So its header, totals and types follow the rules of CSV, and a feed may have files of both kinds.
//! Memory holds the workbook's table of shared texts, but not its cells.

mod cells;
mod merged;

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::sync::Arc;

use calamine::{Reader, SheetType, Xlsx};
use itertools::Itertools;

pub use self::cells::cell_error;
use self::cells::{SheetRow, SheetRows};
use self::merged::MergedCells;
use super::csv::{Header, MAX_TITLE_ROWS};
use super::decoder::Decoder;
use super::folders::FolderColumn;
use super::split::BLOCK_BYTES;
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
use crate::model::names::Names;
use crate::source::LocalFile;

type Workbook = Xlsx<BufReader<File>>;

/// The rows below a sheet's header.
pub struct Sheet {
    pub header: Arc<Header>,
    text: File,
    stretches: std::vec::IntoIter<Stretch>,
}

/// The rows of one block, in the temporary file.
struct Stretch {
    first_row: i64,
    bytes: usize,
}

impl Sheet {
    /// `None` if the workbook has no rows at all.
    pub fn open(file: &LocalFile, decoder: &Decoder, folders: &[FolderColumn]) -> Result<Option<Self>> {
        with_workbook(file, |workbook| {
            let Some(found) = choose_sheet(workbook, decoder, folders)? else { return Ok(None) };
            let merged =
                MergedCells::new(workbook.merge_cells_by_sheet_name(&found.name).map_err(unreadable)?);
            let mut rows = SheetRows::of(workbook, &found.name, decoder)?;
            Self::copy(&mut rows, merged, found.header, found.first_row).map(Some)
        })
    }

    /// Every row from `first_row` on is written, even an empty one, so that counting them gives their numbers.
    fn copy(rows: &mut SheetRows, mut merged: MergedCells, header: Header, first_row: i64) -> Result<Self> {
        let mut text = tempfile::tempfile()?;
        let mut stretches = Vec::new();
        let mut block = Vec::new();
        let mut block_start = first_row;
        let mut next_number = first_row;
        let mut row = SheetRow::default();
        while rows.read_next(&mut row)? {
            if row.number < first_row {
                continue;
            }
            if block.len() >= BLOCK_BYTES {
                text.write_all(&block)?;
                stretches.push(Stretch { first_row: block_start, bytes: block.len() });
                block.clear();
                block_start = next_number;
            }
            for _ in next_number..row.number {
                block.extend_from_slice(b",\n");
            }
            merged.fill(&mut row);
            row.write_csv(header.width(), &mut block);
            next_number = next_number.max(row.number) + 1;
        }
        text.write_all(&block)?;
        stretches.push(Stretch { first_row: block_start, bytes: block.len() });
        text.rewind()?;
        Ok(Self { header: Arc::new(header), text, stretches: stretches.into_iter() })
    }

    /// The text of some rows, and the number of the first.
    pub fn next_rows(&mut self) -> Result<Option<(Vec<u8>, i64)>> {
        let Some(stretch) = self.stretches.next() else { return Ok(None) };
        let mut bytes = vec![0; stretch.bytes];
        self.text.read_exact(&mut bytes)?;
        Ok(Some((bytes, stretch.first_row)))
    }

    pub fn is_exhausted(&self) -> bool {
        self.stretches.len() == 0
    }
}

fn with_workbook<T>(file: &LocalFile, read: impl FnOnce(&mut Workbook) -> Result<T>) -> Result<T> {
    file.read(|opened| {
        let open_and_read = || {
            let mut workbook = Xlsx::new(BufReader::new(opened)).map_err(unreadable)?;
            if workbook.sheets_metadata().is_empty() {
                return Err(unreadable("it has no sheets"));
            }
            read(&mut workbook)
        };
        // calamine indexes with numbers from the file, and so may panic on a damaged one.
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(open_and_read))
            .unwrap_or_else(|_| Err(unreadable("it is damaged")))
    })
}

fn worksheets(workbook: &Workbook) -> Vec<String> {
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    sheets.map(|sheet| sheet.name.clone()).collect()
}

struct FoundSheet {
    name: String,
    header: Header,
    /// The number of the row below the header.
    first_row: i64,
}

/// The one that `sheet` names, or else the only one that has a header with the key.
fn choose_sheet(
    workbook: &mut Workbook,
    decoder: &Decoder,
    folders: &[FolderColumn],
) -> Result<Option<FoundSheet>> {
    let mut names = worksheets(workbook);
    if let Some(wanted) = &decoder.sheet {
        names = sheets_called(wanted, &names)?;
    }
    let mut found = Vec::new();
    let mut failures = Vec::new();
    for name in names {
        let top = top_rows(&mut SheetRows::of(workbook, &name, decoder)?, decoder)?;
        if top.is_empty() {
            continue;
        }
        match Header::of_sheet(&top, decoder, folders) {
            Ok((header, first_row)) => found.push(FoundSheet { name, header, first_row }),
            Err(error) => failures.push(error.at(format!("sheet {name:?}"))),
        }
    }
    match &found[..] {
        [] if failures.is_empty() => Ok(None),
        [] => Err(failures.remove(0)),
        [_] => Ok(found.pop()),
        [first, ..] => {
            let names = found.iter().map(|sheet| format!("{:?}", sheet.name)).join(", ");
            Err(Error::input(format!("several sheets could hold the rows: {names}"))
                .with_hint(format!("name one, such as sheet = {:?}", first.name)))
        }
    }
}

/// Those of `names` that `wanted` is, or that it matches as a glob.
fn sheets_called(wanted: &str, names: &[String]) -> Result<Vec<String>> {
    if let Some(name) = names.iter().find(|name| same_name(name.trim(), wanted.trim())) {
        return Ok(vec![name.clone()]);
    }
    let glob = Names(vec![wanted.trim().into()]).patterns("sheet")?;
    let matching: Vec<_> = names.iter().filter(|name| glob.matches(name.trim())).cloned().collect();
    if matching.is_empty() {
        return Err(Error::unknown("sheet", wanted, names));
    }
    Ok(matching)
}

/// The rows that could be the header, each with its number.
fn top_rows(rows: &mut SheetRows, decoder: &Decoder) -> Result<Vec<(i64, Vec<String>)>> {
    let mut top = Vec::new();
    let mut row = SheetRow::default();
    while top.len() < MAX_TITLE_ROWS && rows.read_next(&mut row)? {
        if row.number > decoder.csv.skip_rows as i64 {
            top.push((row.number, row.cells().map(str::to_owned).collect()));
        }
    }
    Ok(top)
}

fn unreadable(reason: impl std::fmt::Display) -> Error {
    Error::input(format!("this is a ZIP archive, and cannot be read as an .xlsx workbook: {reason}"))
        .with_hint("unpack an archive, and save any other workbook as .xlsx; if it is still being written, load again when it is complete")
}
