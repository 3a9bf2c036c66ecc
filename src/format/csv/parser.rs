//! Checks the rows of one block against the header, and reads their cells in their columns' types.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use super::Header;
use super::rows::{QuoteFault, Row, for_each_row};
use super::trailer::{self, Label, MOST_TRAILERS};
use crate::error::{Error, Result};
use crate::format::column::ColumnBuilder;
use crate::format::context::DecodeContext;
use crate::format::decoder::Decoder;
use crate::format::filter::{Pass, Verdict};
use crate::format::records::{ParsedBlock, Problem, Records, UnreadableRecord, batch_with_rows};
use crate::format::scalar::{Dialect, Value};
use crate::format::split::Block;
use crate::format::workbook::cell_error;
use crate::model::types::ColumnType;

pub fn parse(
    text: &str,
    block: &Block,
    header: &Header,
    context: &DecodeContext,
    pass: Pass,
) -> Result<ParsedBlock> {
    let mut parser = BlockParser::new(text, block.first_line, header, context, pass);
    let mut unread = "";
    for_each_row(text, header.syntax, |row| {
        parser.push_row(&row);
        if !parser.has_too_many_rejects() {
            return ControlFlow::Continue(());
        }
        unread = &text[row.end..];
        ControlFlow::Break(())
    });
    let mut totals = Vec::new();
    if block.is_last && header.syntax.has_no_values(unread.as_bytes()) {
        totals.extend(parser.trailers());
    }
    totals.extend(parser.first_subtotal.take());
    totals.sort_by_key(|(line, _)| *line);
    totals.dedup_by_key(|(line, _)| *line);
    if let Some(&(first_line, _)) = totals.first() {
        let labels: Vec<_> = totals.into_iter().map(|(_, label)| label).collect();
        return Err(trailer::refusal(&labels, context.decoder).at(format!("{} {first_line}", block.unit())));
    }
    parser.finish()
}

struct BlockParser<'a> {
    text: &'a str,
    first_line: i64,
    header: &'a Header,
    decoder: &'a Decoder,
    dialect: Dialect,
    pass: Pass<'a>,
    has_nameless_columns: bool,
    has_space_after_delimiter: bool,

    /// The rows so far, and those of them that were neither blank nor a header.
    rows_met: i64,
    rows_judged: usize,
    /// The line and text of the last few rows that `where` has kept.
    last_kept: VecDeque<(i64, &'a str)>,
    /// The line and label of the first kept row that is a subtotal.
    first_subtotal: Option<(i64, Label)>,
    columns: Vec<Column<'a>>,
    lines: Vec<i64>,
    starts: Vec<u32>,
    bad: Vec<(usize, Problem)>,
    unreadable: Vec<UnreadableRecord>,
    reject_count: u64,
}

struct Column<'a> {
    name: &'a str,
    /// Which of a row's cells it takes.
    index: usize,
    /// Whether `""` is a value, and not NULL.
    has_empty_text: bool,
    values: ColumnBuilder,
}

impl<'a> BlockParser<'a> {
    fn new(
        text: &'a str,
        first_line: i64,
        header: &'a Header,
        context: &DecodeContext<'a>,
        pass: Pass<'a>,
    ) -> Self {
        let decoder = context.decoder;
        let tells_empty_from_null = !header.is_quoted && !decoder.nulls.iter().any(String::is_empty);
        let mut columns = Vec::new();
        for (index, name) in header.names().iter().enumerate() {
            if name.is_empty() || !pass.takes_column(name) {
                continue;
            }
            let column_type = context.csv_type(name);
            let has_empty_text = tells_empty_from_null && column_type == ColumnType::Text;
            columns.push(Column { name, index, has_empty_text, values: ColumnBuilder::new(column_type) });
        }
        Self {
            text,
            first_line,
            header,
            decoder,
            dialect: Dialect { point_is_ambiguous: header.point_is_ambiguous(), ..decoder.dialect.clone() },
            pass,
            has_nameless_columns: header.names().iter().any(String::is_empty),
            has_space_after_delimiter: header.has_space_after_delimiter(),
            rows_met: 0,
            rows_judged: 0,
            last_kept: VecDeque::with_capacity(MOST_TRAILERS),
            first_subtotal: None,
            columns,
            lines: Vec::new(),
            starts: Vec::new(),
            bad: Vec::new(),
            unreadable: Vec::new(),
            reject_count: 0,
        }
    }

    /// Whether there are so many bad rows that the load is sure to stop.
    fn has_too_many_rejects(&self) -> bool {
        self.reject_count > self.decoder.max_rejects
    }

    #[inline]
    fn push_row(&mut self, row: &Row) {
        let line = self.first_line + if self.header.is_sheet { self.rows_met } else { row.lines_before };
        self.rows_met += 1;
        let is_blank = row.cells.iter().all(|cell| cell.trim_start().is_empty());
        if (is_blank && row.fault.is_none()) || self.header.is_repeated_by(row.cells) {
            return;
        }
        // Such a row may have swallowed others, so `where` has no say on it.
        if let Some(fault) = row.fault {
            return self.reject(row, line, self.misquoted(fault, row));
        }
        if self.lines.is_empty() {
            self.reserve_for_rows_like(row);
        }
        let problems_before = self.bad.len();
        match self.pass {
            Pass::Everything => {}
            Pass::FilterInputs(_) => return self.push_cells(row, line),
            Pass::Kept(verdicts) => {
                self.rows_judged += 1;
                match &verdicts[self.rows_judged - 1] {
                    Verdict::Keep => {}
                    Verdict::PassOver => return,
                    Verdict::Fail(problem) => self.bad.push((self.lines.len(), problem.as_ref().clone())),
                }
            }
        }
        if self.last_kept.len() == MOST_TRAILERS {
            self.last_kept.pop_front();
        }
        self.last_kept.push_back((line, &self.text[row.start..row.end]));
        if self.first_subtotal.is_none()
            && let Some(label) = trailer::label_of_inner_row(row.cells, self.header, self.decoder)
        {
            self.first_subtotal = Some((line, label));
        }
        if !self.fits_header(row.cells) {
            self.bad.truncate(problems_before);
            return self.reject(row, line, self.wrong_cell_count(row.cells));
        }
        self.push_cells(row, line);
        self.reject_count += u64::from(self.bad.len() > problems_before);
    }

    /// Growing by doubling would touch twice the memory, and the rows of a block are much alike.
    fn reserve_for_rows_like(&mut self, row: &Row) {
        // Rows that are bad or passed over leave the columns empty, and must not each count the lines.
        if self.rows_judged > 0 || !self.unreadable.is_empty() {
            return;
        }
        let line_count = memchr::memchr_iter(b'\n', self.text.as_bytes()).count();
        let estimate = self.text.len() / (row.end - row.start) * 5 / 4;
        let rows = line_count.min(estimate) + 1;
        for column in &mut self.columns {
            let bytes = row.cells.get(column.index).map_or(0, |cell| cell.len());
            column.values.reserve(rows, rows * (bytes + 2));
        }
    }

    /// Every named column needs a cell, and any other cell must be blank.
    #[inline]
    fn fits_header(&self, cells: &[&str]) -> bool {
        if cells.len() < self.header.width() {
            return false;
        }
        if cells.len() == self.header.width() && !self.has_nameless_columns {
            return true;
        }
        let has_name = |index: usize| self.header.names().get(index).is_some_and(|name| !name.is_empty());
        cells.iter().enumerate().all(|(index, cell)| has_name(index) || cell.trim().is_empty())
    }

    /// A cell that the row lacks is NULL.
    #[inline]
    fn push_cells(&mut self, row: &Row, line: i64) {
        let nulls = self.decoder.nulls.as_slice();
        let strips_space = self.has_space_after_delimiter;
        let is_sheet = self.header.is_sheet;
        for Column { name, index, has_empty_text, values } in &mut self.columns {
            let cell = row.cells.get(*index).copied().unwrap_or_default();
            let cell = if strips_space { cell.strip_prefix(' ').unwrap_or(cell) } else { cell };
            let is_null = if cell.is_empty() {
                !(*has_empty_text && row.is_quoted.get(*index) == Some(&true))
            } else {
                nulls.iter().any(|null| null == cell)
            };
            if is_null {
                values.push_null();
            } else if is_sheet
                && let Some(error) = cell_error(cell)
                && !self.decoder.ignores(name)
            {
                values.push_null();
                self.bad.push((self.lines.len(), Problem::with_value(name, cell, error)));
            } else if let Err(error) = values.push(&Value::Text(cell.into()), &self.dialect) {
                self.bad.push((self.lines.len(), Problem::with_value(name, cell, error)));
            }
        }
        self.lines.push(line);
        if self.decoder.max_rejects > 0 {
            self.starts.push(row.start as u32);
        }
    }

    fn reject(&mut self, row: &Row, line: i64, problem: Problem) {
        let text = self.text[row.start..row.end].trim_end().into();
        self.unreadable.push(UnreadableRecord { line, text, problem });
        self.reject_count += 1;
    }

    fn misquoted(&self, fault: QuoteFault, row: &Row) -> Problem {
        let text = &self.text[row.start..row.end];
        let hint = if self.header.syntax.escape.is_none() && text.contains("\\\"") {
            r#"if a backslash escapes the quotes, set `csv.escape`: csv = { escape = "\\" }"#
        } else {
            "close each quote at the end of its cell; within quotes, write a quote twice"
        };
        match fault {
            QuoteFault::TextAfterQuote => {
                Error::input("text follows a cell's closing quote").with_hint(hint).into()
            }
            QuoteFault::NeverClosed => {
                let lines = text.lines().count();
                let message = format!("a quoted cell is never closed, and takes in the last {lines} lines");
                Problem::cut_short(Error::input(message).with_hint(hint))
            }
        }
    }

    fn wrong_cell_count(&self, cells: &[&str]) -> Problem {
        let width = self.header.width();
        let count = cells.len();
        if count >= width {
            let message = if count > width {
                format!("the row has {count} cells, and the header has {width}")
            } else {
                "the row has a value in a column without a name".into()
            };
            let hint = "put quotes around a value that holds the delimiter or a line break, and give every column a name";
            return Error::input(message).with_hint(hint).into();
        }
        let mut hint =
            String::from("give it a cell for every column, and put quotes around a value with a line break");
        if let Some(name) =
            self.header.names().first().filter(|name| !name.is_empty() && !self.decoder.excludes(name))
            && cells[0].contains(char::is_alphabetic)
        {
            hint = format!(
                "{hint}; if it is no row, {}",
                trailer::hint_to_pass_over(name, cells[0], self.decoder)
            );
        }
        let noun = if count == 1 { "cell" } else { "cells" };
        Problem::cut_short(
            Error::input(format!("the row has {count} {noun}, and the header has {width}")).with_hint(hint),
        )
    }

    /// The line and label of each total or trailer that the rows end with.
    fn trailers(&self) -> Vec<(i64, Label)> {
        let mut trailers: Vec<(i64, Label)> = Vec::new();
        for &(line, text) in &self.last_kept {
            let follows_total = trailers.iter().any(|(_, label)| label.is_grand_total());
            let mut label = None;
            for_each_row(text, self.header.syntax, |row| {
                label = trailer::label_of_last_row(row.cells, self.header, self.decoder);
                if label.is_none() && follows_total {
                    label = trailer::label_of_row_after_total(row.cells, self.header, self.decoder);
                }
                ControlFlow::Break(())
            });
            match label {
                Some(label) => trailers.push((line, label)),
                None => trailers.clear(),
            }
        }
        trailers
    }

    fn finish(self) -> Result<ParsedBlock> {
        let mut columns = Vec::new();
        for mut column in self.columns {
            columns.push((column.name, column.values.finish()?));
        }
        let values = batch_with_rows(columns, self.lines.len())?;
        let records = Records { starts: self.starts, ..Records::plain(values, self.lines, self.bad) };
        Ok(ParsedBlock { unreadable: self.unreadable, ..ParsedBlock::of(vec![records]) })
    }
}
