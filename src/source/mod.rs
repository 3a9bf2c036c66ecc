//! Transports: where a feed's records come from, and how far they have been read.
//!
//! Files are found by [`discover`] and remembered in a [`FileLedger`]. Kafka, PostgreSQL and Delta
//! tables are each a [`LiveSource`], which has a [`SourcePosition`] to read on from.

pub mod arrow_ipc;
mod catalog_table;
mod delta;
mod discover;
mod fetch_ahead;
mod file;
mod given_batches;
#[cfg(feature = "kafka")]
mod kafka;
mod ledger;
#[cfg(not(all(feature = "kafka", feature = "postgres")))]
mod left_out;
mod position;
#[cfg(feature = "postgres")]
mod postgres;
mod raw_block;
mod standard_input;
mod stream;
mod text;
#[cfg(any(feature = "kafka", feature = "postgres"))]
mod tls_roots;

pub use arrow_ipc::BatchReader;
pub use catalog_table::{CatalogTable, ForeignKey};
pub use discover::{Listing, discover, list};
pub use fetch_ahead::fetch_ahead;
pub use file::{Content, FileVersion, LocalFile, ReadListener, SourceFile, changed_while_read};
pub use given_batches::GivenBatches;
pub use ledger::{ContentId, FileLedger, FileProgress, TextOffset};
pub use position::SourcePosition;
pub use postgres::{TableCopy, catalog_tables};
pub use raw_block::{Columns, CommitStamp, Datum, Message, Payload, RawBlock, RegisteredSchema, WalChange};
pub use standard_input::{STANDARD_INPUT, is_standard_input_redirected};
pub use stream::{Access, LiveSource, StartedCopy, Subscriber};
pub use text::TextReader;

#[cfg(not(feature = "kafka"))]
use self::left_out::kafka;
#[cfg(not(feature = "postgres"))]
use self::left_out::postgres;
use crate::config::{Config, Feed, Source};
use crate::error::Result;

/// Connects to the source of the `subscribers`, if it is a live one. There are several only where feeds
/// share a slot.
pub fn connect(
    config: &Config,
    subscribers: &[Subscriber],
    access: Access,
) -> Result<Option<Box<dyn LiveSource>>> {
    let Some(first) = subscribers.first() else { return Ok(None) };
    Ok(Some(match first.feed.source()? {
        Source::Files(_) | Source::Table(_) => return Ok(None),
        Source::Kafka(options) => Box::new(kafka::Topic::open(options, first)?),
        Source::Slot(options) => Box::new(postgres::Slot::open(config, options, subscribers, access)?),
        Source::Poll(options) => Box::new(postgres::Poll::open(config, options, first)?),
        Source::Delta(url) => Box::new(delta::ChangeFeed::open(config, url, first)?),
    }))
}

/// How much of a source is still to read.
pub struct Lag {
    /// `None` where only a load can tell.
    pub amount: Option<i64>,
    pub unit: LagUnit,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LagUnit {
    Files,
    Messages,
    /// Of the database's whole log.
    Bytes,
    Rows,
    Versions,
    /// Those of a journal that a dimension lacks.
    Changes,
}

impl LagUnit {
    pub fn plural(self) -> &'static str {
        match self {
            Self::Files => "files",
            Self::Messages => "messages",
            Self::Bytes => "bytes",
            Self::Rows => "rows",
            Self::Versions => "versions",
            Self::Changes => "changes",
        }
    }
}

/// Of a live source. Which files are new is for `load` to say.
pub fn lag(config: &Config, feed: &Feed, position: Option<SourcePosition>) -> Result<Lag> {
    let subscriber = Subscriber {
        name: "",
        feed,
        position,
        starts_afresh: false,
        resyncs: false,
        has_changes: false,
        columns: Vec::new(),
    };
    let (amount, unit) = match feed.source()? {
        Source::Files(_) => (None, LagUnit::Files),
        Source::Kafka(options) => (Some(kafka::Topic::open(options, &subscriber)?.lag()?), LagUnit::Messages),
        Source::Slot(options) => (postgres::Slot::lag(config, options, &subscriber)?, LagUnit::Bytes),
        Source::Poll(options) => {
            (Some(postgres::Poll::open(config, options, &subscriber)?.lag()?), LagUnit::Rows)
        }
        Source::Table(_) => (None, LagUnit::Rows),
        Source::Delta(url) => {
            (Some(delta::ChangeFeed::open(config, url, &subscriber)?.lag()), LagUnit::Versions)
        }
    };
    Ok(Lag { amount, unit })
}
