//! How a query reads a dimension or a journal, in this process or on a cluster.
//!
//! A [`StoredTable`] is the list of a table's files. Its scan, a [`ScanExec`], takes over the query's
//! conditions. Where the statistics give a `verdict`, it skips a file, a row group or a page, or else
//! does not test the condition there. What remains is read a `piece` at a time: first the columns of
//! the conditions, and then the others for the rows that pass and that no deletion vector marks. Where a
//! `condition` asks for some text, the pages that lack its bytes are not even decoded.
//!
//! The scan gives its rows as the files have them, or on request in `key_order`.

mod condition;
mod exec;
mod key_order;
mod piece;
mod request;
mod table;
mod verdict;

pub use self::exec::{KeyColumns, ScanExec};
#[cfg(feature = "cluster")]
pub use self::request::Request;
pub use self::table::StoredTable;
