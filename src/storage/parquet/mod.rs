//! A table's Parquet files, handled one column chunk at a time.
//!
//! That is what makes a load cheap: a file's successor copies the chunks that did not change, byte for
//! byte, and encodes only the others. A search for a few keys reads only their pages. Whatever is decoded
//! or copied is first checked against the checksums in the footer.

mod bounds;
mod bytes;
mod checksums;
mod columns;
mod encode;
mod find;
mod pages;
mod read;
mod selection;
mod stats;
#[cfg(test)]
mod tests;
mod write;

pub use self::bounds::{LoggedStats, ValueBounds};
pub use self::checksums::ChunkChecksums;
pub use self::read::{DataFile, reader_metadata, without_panic};
pub use self::selection::RowSelection;
pub use self::write::{ColumnSource, FileWriter};
