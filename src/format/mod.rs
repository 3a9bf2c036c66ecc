//! Turns the bytes that a source delivers into changes that the journal can store.
//!
//! That takes three steps:
//!
//! 1. **Split.** [`split`] cuts a file into blocks of whole records, so that every core can decode one.
//! 2. **Parse.** A block becomes [`Records`](records::Records): its values as Arrow columns. Plain rows
//!    are parsed by [`csv`], [`json_records`] or [`parquet`], or come as Arrow [`batches`], and change
//!    events by their format's module in [`cdc`]. Avro files, and Parquet or Arrow with nested rows, are first translated to JSON,
//!    and a [`workbook`] to CSV. The feed's `unwrap` and `where` act in this step.
//! 3. **Normalize.** [`normalize`] applies the feed's options in one way for every format, and gives
//!    each change its operation, time and sequence.
//!
//! Start reading at [`DecodeContext::decode`], which runs the last two steps for one block.

mod arrow_json;
mod avro;
mod batches;
mod cdc;
mod collector;
mod column;
mod connect;
mod context;
mod convert;
mod csv;
mod decode;
mod decoder;
mod filter;
mod folders;
mod json;
mod json_records;
mod long_list;
mod members;
mod messages;
mod normalize;
mod pandas_index;
mod parquet;
mod parquet_sizes;
mod parse;
mod passed_over;
mod plain_rows;
mod records;
mod row_schema;
mod sample;
mod scalar;
mod split;
mod stored_columns;
mod table_filter;
mod text_file;
mod tombstone;
mod unwrap;
mod workbook;

#[cfg(feature = "cli")]
pub use arrow_json::NonFiniteAsWords;
pub use context::DecodeContext;
pub use convert::{parse_instants, parse_value, read_as};
pub use csv::condition_in_hint;
pub use decode::DecodedBlock;
pub use decoder::{Decoder, InputKind};
pub use normalize::{EndUnit, HistoryEnds};
pub use records::Reject;
pub use sample::FileSample;
pub use split::{Block, Container, FileExtent, FileSplitter};
