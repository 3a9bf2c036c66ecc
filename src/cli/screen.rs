//! What the terminal can do, and the colours to do it in.

use anstyle::{AnsiColor, Style};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();

/// How to lay out and colour text.
#[derive(Debug, Clone, Copy, Default)]
pub struct Screen {
    /// `None` where lines may be of any length.
    pub width: Option<usize>,
    pub has_color: bool,
}

impl Screen {
    pub fn paint(self, style: Style, text: &str) -> String {
        if self.has_color && !text.is_empty() { format!("{style}{text}{style:#}") } else { text.into() }
    }
}
