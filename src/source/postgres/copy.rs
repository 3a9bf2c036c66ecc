//! Reads the result of a query through `COPY ... TO STDOUT`, a block at a time.
//!
//! [`CopyReader`] serves a slot's snapshots and each round of polling. [`TableCopy`] is one with
//! a connection of its own, for a feed that compares the whole table at each load.

use std::pin::Pin;
use std::sync::Arc;

use futures::TryStreamExt;
use tokio_postgres::CopyOutStream;

use super::database::Database;
use super::slot::Publication;
use crate::config::{Config, Feed, Postgres};
use crate::error::Result;
use crate::source::raw_block::{BLOCK_BYTES, Columns, CommitStamp, Payload, RawBlock};
use crate::storage::block_on;

pub struct CopyReader {
    origin: Arc<str>,
    columns: Columns,
    stamp: Option<CommitStamp>,
    stream: Pin<Box<CopyOutStream>>,
    rows_kept: i64,
    is_done: bool,
}

impl CopyReader {
    /// Each block will have this `origin`, these `columns` and this `stamp`.
    pub fn start(
        database: &Database,
        origin: &str,
        columns: Columns,
        query: &str,
        stamp: Option<CommitStamp>,
    ) -> Result<Self> {
        let stream = Box::pin(database.copy_out(query)?);
        Ok(Self { origin: origin.into(), columns, stamp, stream, rows_kept: 0, is_done: false })
    }

    pub fn next_block(&mut self) -> Result<Option<RawBlock>> {
        self.next_filtered_block(|row| Some(row))
    }

    /// The next block, with only the part of each row that `keep` returns, if any.
    pub fn next_filtered_block(
        &mut self,
        mut keep: impl FnMut(&[u8]) -> Option<&[u8]> + Send,
    ) -> Result<Option<RawBlock>> {
        if self.is_done {
            return Ok(None);
        }
        let rows_before = self.rows_kept;
        let mut text = Vec::new();
        block_on(async {
            while text.len() < BLOCK_BYTES {
                // The server sends each row as a message of its own.
                let Some(row) = self.stream.try_next().await? else {
                    self.is_done = true;
                    break;
                };
                if let Some(kept) = keep(&row) {
                    text.extend_from_slice(kept);
                    self.rows_kept += 1;
                }
            }
            Ok::<_, tokio_postgres::Error>(())
        })?;
        let payload =
            Payload::CopyRows { columns: self.columns.clone(), text, rows_before, stamp: self.stamp };
        Ok(Some(RawBlock { origin: self.origin.clone(), payload }))
    }
}

/// All rows of a table or query, as of one moment.
pub struct TableCopy {
    reader: CopyReader,
    database: Database,
}

impl TableCopy {
    /// For a feed that reads the log, these are the rows and columns of its publication.
    pub fn start(config: &Config, options: &Postgres, feed: &Feed) -> Result<Self> {
        let mut database = Database::connect(&config.folder, options)?;
        database.begin()?;
        let relation = database.relation_of(options, feed)?;
        let query = match options.slot {
            Some(_) => Publication::new(options, [feed])?.table_of(&database, feed)?.query,
            None => format!("SELECT * FROM {}", relation.sql),
        };
        let columns = database.columns_of(&query)?;
        let reader = CopyReader::start(&database, &relation.name, columns, &query, None)?;
        Ok(Self { reader, database })
    }

    pub fn name(&self) -> Arc<str> {
        self.reader.origin.clone()
    }

    pub fn next_block(&mut self) -> Result<Option<RawBlock>> {
        let block = self.reader.next_block()?;
        if block.is_none() {
            self.database.end()?;
        }
        Ok(block)
    }
}
