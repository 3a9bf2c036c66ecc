//! Standard output, which every command prints its results through.
//!
//! [`Output`] knows the format that the user chose. It also notices a closed pipe, as in
//! `scd query ... | head`, so that the command can end quietly.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use super::args::{Arguments, Format};
use super::formats::{self, Formulas};
use super::pager::Pager;
use super::table;
use super::terminal::Terminal;
use crate::model::text::printable;
use crate::{Error, Result, Rows};

pub struct Output {
    pub format: Format,
    /// Whether the format comes from `--format`, and is not the default.
    pub is_format_explicit: bool,
    pub formulas: Formulas,
    pub terminal: Terminal,
    /// The exit code to use if the pipe is closed before the command is done.
    pub exit_code_so_far: u8,
    stdout: BufWriter<Stdout>,
    pager: Option<Pager>,
    is_closed: bool,
}

impl Output {
    pub fn new(arguments: &Arguments) -> Self {
        let stdout = io::stdout();
        Self {
            format: arguments.format.unwrap_or(Format::Table),
            is_format_explicit: arguments.format.is_some(),
            formulas: if arguments.verbatim { Formulas::Verbatim } else { Formulas::Escaped },
            terminal: Terminal::detect(&stdout),
            exit_code_so_far: 0,
            stdout: BufWriter::with_capacity(1 << 16, stdout),
            pager: None,
            is_closed: false,
        }
    }

    /// Whether the output is laid out for a person, and not in a format for programs.
    pub fn is_for_reading(&self) -> bool {
        self.format == Format::Table
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Fails if the format is binary and would go to a terminal.
    pub fn check_format(&self) -> Result<()> {
        if self.format == Format::Arrow && self.stdout.get_ref().is_terminal() {
            return Err(Error::usage("the arrow format is binary, so it is not written to a terminal")
                .with_hint("pipe it to a program, redirect it to a file, or choose another format"));
        }
        Ok(())
    }

    /// Prints a result in the chosen format, and flushes it.
    pub fn rows(&mut self, rows: impl Into<Rows>) -> Result<()> {
        self.check_format()?;
        let rows = rows.into();
        match self.format {
            Format::Table => table::write_rows(rows, self.terminal, self)?,
            Format::Csv if self.stdout.get_ref().is_terminal() => {
                formats::write(rows, Format::Csv, self.formulas, &mut EscapingWriter(self))?;
            }
            format => formats::write(rows, format, self.formulas, self)?,
        }
        Ok(self.flush()?)
    }

    /// Runs `print` for the terminal as it is now, with a stop after each screenful.
    pub fn paged(&mut self, print: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.terminal = Terminal::detect(self.stdout.get_ref());
        if self.stdout.get_ref().is_terminal() {
            self.pager = Some(Pager::new());
        }
        let printed = print(self);
        self.flush()?;
        if self.pager.take().is_some_and(|pager| pager.was_left()) { Ok(()) } else { printed }
    }

    fn notice_closed_pipe(&mut self, error: &io::Error) {
        if error.kind() == io::ErrorKind::BrokenPipe {
            self.is_closed = true;
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(pager) = &mut self.pager {
            pager.write(bytes, &mut self.stdout)?;
            return Ok(bytes.len());
        }
        self.stdout.write(bytes).inspect_err(|error| self.notice_closed_pipe(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush().inspect_err(|error| self.notice_closed_pipe(error))
    }
}

/// Escapes control characters, which CSV holds as they are and a terminal would obey. Each write must be
/// whole lines, so that no character is split.
struct EscapingWriter<'a>(&'a mut Output);

impl Write for EscapingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let lines: Vec<_> = String::from_utf8_lossy(bytes).split('\n').map(printable).collect();
        self.0.write_all(lines.join("\n").as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
