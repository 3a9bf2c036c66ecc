//! Stops the shell's output after each screenful, until a key is pressed.
//!
//! A result is computed as it is printed, so one that is left early costs only what was seen.

use std::io::{self, Write};

use console::{Key, Term};

const PROMPT: &str = "-- Space: page, Enter: line, a: all, q: stop --";

pub struct Pager {
    terminal: Term,
    /// How many more rows of the screen may be filled; `None` once the user has asked for all.
    room: Option<usize>,
    /// The start of a line that is not yet whole.
    line: Vec<u8>,
    was_left: bool,
}

impl Pager {
    pub fn new() -> Self {
        let mut pager = Self { terminal: Term::stdout(), room: None, line: Vec::new(), was_left: false };
        pager.room = Some(pager.page_rows());
        pager
    }

    /// Whether the user has stopped the output.
    pub fn was_left(&self) -> bool {
        self.was_left
    }

    /// One row is the prompt's.
    fn page_rows(&self) -> usize {
        usize::from(self.terminal.size().0).max(2) - 1
    }

    pub fn write(&mut self, bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if part.ends_with(b"\n") {
                self.write_line(out)?;
            }
        }
        Ok(())
    }

    fn write_line(&mut self, out: &mut impl Write) -> io::Result<()> {
        let line = std::mem::take(&mut self.line);
        if self.room == Some(0) {
            out.flush()?;
            self.ask()?;
        }
        if let Some(room) = self.room {
            let width = console::measure_text_width(String::from_utf8_lossy(&line).trim_end());
            let rows = width.div_ceil(usize::from(self.terminal.size().1).max(1)).max(1);
            self.room = Some(room.saturating_sub(rows));
        }
        out.write_all(&line)
    }

    fn ask(&mut self) -> io::Result<()> {
        self.terminal.write_str(PROMPT)?;
        while self.room == Some(0) && !self.was_left {
            match self.terminal.read_key_raw()? {
                Key::Char(' ') | Key::PageDown => self.room = Some(self.page_rows()),
                Key::Enter | Key::ArrowDown => self.room = Some(1),
                Key::Char('a') => self.room = None,
                Key::Char('q') | Key::Escape | Key::CtrlC => self.was_left = true,
                _ => {}
            }
        }
        self.terminal.clear_line()?;
        if self.was_left { Err(io::Error::other("the output was stopped")) } else { Ok(()) }
    }
}
