//! Transports: where a feed's bytes come from, and how far they have been read.

mod files;
mod ledger;
mod text;

pub use files::{Content, SourceFile, discover};
pub use ledger::{Ledger, Seen};
pub use text::TextReader;
