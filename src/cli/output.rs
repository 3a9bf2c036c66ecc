//! Standard output, in the format that the user chose.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use super::args::{Arguments, Format};
use super::screen::Screen;
use super::{formats, table};
use crate::model::text::printable;
use crate::{Result, Rows};

pub struct Output {
    pub format: Format,
    /// Whether the user chose the format.
    pub is_chosen: bool,
    pub is_verbatim: bool,
    pub screen: Screen,
    /// The exit code, should the reader go away before the command is done.
    pub code_so_far: u8,
    stdout: BufWriter<Stdout>,
    is_closed: bool,
}

impl Output {
    pub fn new(arguments: &Arguments) -> Self {
        let stdout = io::stdout();
        let measured = || {
            stdout
                .is_terminal()
                .then(terminal_size::terminal_size)
                .flatten()
                .map(|(width, _)| usize::from(width.0))
        };
        let width = std::env::var("COLUMNS").ok().and_then(|width| width.parse().ok()).or_else(measured);
        Self {
            format: arguments.format.unwrap_or(Format::Table),
            is_chosen: arguments.format.is_some(),
            is_verbatim: arguments.verbatim,
            screen: Screen {
                width: width.map(|width: usize| width.max(20)),
                has_color: anstream::AutoStream::choice(&stdout) != anstream::ColorChoice::Never,
            },
            code_so_far: 0,
            stdout: BufWriter::with_capacity(1 << 16, stdout),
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

    pub fn rows(&mut self, rows: impl Into<Rows>) -> Result<()> {
        match self.format {
            Format::Table => table::write_rows(rows.into(), self.screen, self)?,
            Format::Csv if self.stdout.get_ref().is_terminal() => {
                formats::write(rows.into(), Format::Csv, self.is_verbatim, &mut Harmless(self))?
            }
            format => formats::write(rows.into(), format, self.is_verbatim, self)?,
        }
        Ok(self.flush()?)
    }

    fn watch<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.is_closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.stdout.write(bytes);
        self.watch(result)
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = self.stdout.flush();
        self.watch(result)
    }
}

/// CSV holds text as it is, but a terminal would obey its control characters. Each write is whole lines.
struct Harmless<'a>(&'a mut Output);

impl Write for Harmless<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let lines: Vec<_> = String::from_utf8_lossy(bytes).split('\n').map(printable).collect();
        self.0.write_all(lines.join("\n").as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
