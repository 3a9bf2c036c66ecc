//! Tables for people to read. One that is too wide for the screen has its long cells cut, and if
//! that is not enough it becomes a list of records.

use std::io::Write;

use anstyle::Style;
use arrow::array::RecordBatch;
use itertools::Itertools;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::screen::{BOLD, DIM, Screen};
use crate::model::arrays::column_names;
use crate::model::text::{Texts, printable};
use crate::{Result, Rows};

/// Column widths are set by this many rows, so that a long result starts at once.
const MEASURED_ROWS: usize = 1000;
/// Cutting cells to less than this would hide too much.
const MIN_CUT_WIDTH: usize = 28;
const GAP: &str = "  ";

#[derive(Debug, Clone, Default)]
pub struct Cell {
    pub text: String,
    pub style: Style,
}

impl Cell {
    pub fn new(text: &str, style: Style) -> Self {
        Self { text: printable(text), style }
    }

    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::new(text.as_ref(), Style::new())
    }
}

pub struct Table {
    pub header: Vec<String>,
    pub is_number: Vec<bool>,
    pub rows: Vec<Vec<Cell>>,
}

/// `text` in at most `width` columns, ending in an ellipsis if it was longer.
pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

fn cells(batch: &RecordBatch) -> Result<Vec<Vec<Cell>>> {
    let columns = batch.columns().iter().map(|array| Texts::of(array)).collect::<Result<Vec<_>>>()?;
    let cell = |column: &Texts, row| column.get(row).map_or_else(|| Cell::new("NULL", DIM), Cell::plain);
    Ok((0..batch.num_rows()).map(|row| columns.iter().map(|column| cell(column, row)).collect()).collect())
}

impl Table {
    pub fn of(batch: &RecordBatch) -> Result<Self> {
        let header = column_names(batch.schema_ref()).iter().map(|name| printable(name)).collect();
        Ok(Self {
            header,
            is_number: batch.columns().iter().map(|array| array.data_type().is_numeric()).collect(),
            rows: cells(batch)?,
        })
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.header.iter().rposition(|own| own == name)
    }

    /// Takes a column out, and returns its cells.
    pub fn remove(&mut self, name: &str) -> Vec<Cell> {
        let Some(at) = self.position(name) else { return Vec::new() };
        self.header.remove(at);
        self.is_number.remove(at);
        self.rows.iter_mut().map(|row| row.remove(at)).collect()
    }

    pub fn insert(&mut self, at: usize, name: &str, cells: impl IntoIterator<Item = Cell>) {
        self.header.insert(at, name.into());
        self.is_number.insert(at, false);
        self.rows.iter_mut().zip(cells).for_each(|(row, cell)| row.insert(at, cell));
    }

    /// Shows NULLs as nothing, in a report where they only mean "does not apply".
    pub fn without_nulls(mut self) -> Self {
        self.rows
            .iter_mut()
            .flatten()
            .filter(|cell| cell.style == DIM && cell.text == "NULL")
            .for_each(|cell| *cell = Cell::default());
        self
    }

    /// The width of each column, or `None` if the table cannot be made to fit.
    pub fn widths(&self, screen: Screen) -> Option<Vec<usize>> {
        let natural: Vec<_> = (self.header.iter().enumerate())
            .map(|(at, name)| self.rows.iter().map(|row| row[at].text.width()).fold(name.width(), usize::max))
            .collect();
        let Some(room) = screen.width else { return Some(natural) };
        let limited = |limit: usize| natural.iter().map(move |&width| width.min(limit));
        let fits = |limit: &usize| {
            limited(*limit).sum::<usize>() + GAP.len() * natural.len().saturating_sub(1) <= room
        };
        (MIN_CUT_WIDTH..=room.max(MIN_CUT_WIDTH)).rev().find(fits).map(|limit| limited(limit).collect())
    }

    fn write_line(
        &self,
        cells: &[Cell],
        widths: &[usize],
        screen: Screen,
        out: &mut impl Write,
    ) -> Result<()> {
        let padded = cells.iter().zip(widths).zip(&self.is_number).map(|((cell, &width), &is_number)| {
            // A number is never cut, as its start would pass for another number.
            let text =
                if screen.width.is_some() && !is_number { cut(&cell.text, width) } else { cell.text.clone() };
            let (padding, text) =
                (" ".repeat(width.saturating_sub(text.width())), screen.paint(cell.style, &text));
            if is_number { padding + &text } else { text + &padding }
        });
        Ok(writeln!(out, "{}", padded.format(GAP).to_string().trim_end())?)
    }

    fn write_head(&self, widths: &[usize], screen: Screen, out: &mut impl Write) -> Result<()> {
        self.write_line(
            &self.header.iter().map(|name| Cell::new(name, BOLD)).collect::<Vec<_>>(),
            widths,
            screen,
            out,
        )?;
        self.write_line(
            &widths.iter().map(|&width| Cell::new(&"─".repeat(width), DIM)).collect::<Vec<_>>(),
            widths,
            screen,
            out,
        )
    }

    fn write_body(&self, widths: Option<&[usize]>, screen: Screen, out: &mut impl Write) -> Result<()> {
        let label_width = self.header.iter().map(|name| name.width()).max().unwrap_or(0);
        for row in &self.rows {
            if let Some(widths) = widths {
                self.write_line(row, widths, screen, out)?;
                continue;
            }
            writeln!(out, "{}", screen.paint(DIM, &"─".repeat(screen.width.unwrap_or(0).min(60))))?;
            for (name, cell) in self.header.iter().zip(row).filter(|(_, cell)| !cell.text.is_empty()) {
                let padding = " ".repeat(label_width - name.width());
                writeln!(
                    out,
                    "{}{padding}{GAP}{}",
                    screen.paint(BOLD, name),
                    screen.paint(cell.style, &cell.text)
                )?;
            }
        }
        Ok(())
    }

    /// Returns the widths that it used.
    pub fn write(&self, screen: Screen, out: &mut impl Write) -> Result<Option<Vec<usize>>> {
        let widths = self.widths(screen);
        widths.iter().try_for_each(|widths| self.write_head(widths, screen, out))?;
        self.write_body(widths.as_deref(), screen, out)?;
        Ok(widths)
    }
}

pub fn write_rows(mut rows: Rows, screen: Screen, out: &mut impl Write) -> Result<()> {
    let mut table = Table::of(&RecordBatch::new_empty(rows.schema()))?;
    if table.header.is_empty() {
        return rows.try_for_each(|batch| batch.map(drop));
    }
    while table.rows.len() < MEASURED_ROWS
        && let Some(batch) = rows.next()
    {
        table.rows.extend(cells(&batch?)?);
    }
    // A plan is many lines in one cell.
    if table.header == ["plan_type", "plan"] {
        return table.rows.iter().try_for_each(|row| {
            Ok(writeln!(out, "{}\n{}", screen.paint(BOLD, &row[0].text), row[1].text.replace("\\n", "\n"))?)
        });
    }
    let (widths, mut count) = (table.write(screen, out)?, table.rows.len());
    for batch in rows {
        table.rows = cells(&batch?)?;
        count += table.rows.len();
        // These rows had no say in the widths, so they overflow and are not cut.
        table.write_body(
            widths.as_deref(),
            Screen { width: screen.width.filter(|_| widths.is_none()), ..screen },
            out,
        )?;
    }
    Ok(writeln!(
        out,
        "{}",
        screen.paint(DIM, &format!("({count} {})", if count == 1 { "row" } else { "rows" }))
    )?)
}
