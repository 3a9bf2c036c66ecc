//! Parses delimited text into columns.
//!
//! The splitter finds the file's [`Header`] once, and cuts the rest into blocks at [`last_boundary`].
//! [`parse`] then takes the rows of one block from [`rows`], checks each against the header, and reads
//! its cells in their columns' types.

mod header;
mod parser;
mod quoted;
mod rows;
mod trailer;
mod unquoted;

pub use self::header::{Header, MAX_TITLE_ROWS};
pub use self::parser::parse;
pub use self::rows::{first_record, last_boundary};
pub use self::trailer::{condition_in_hint, hint_to_pass_over};
use crate::error::Error;

pub fn not_utf8() -> Error {
    Error::input("the text is not UTF-8").with_hint(
        "name the file's encoding, such as csv = { encoding = \"windows-1252\" }, \
         or with --encoding for `scd init`",
    )
}
