//! Reads another Delta table's Change Data Feed as a [`LiveSource`].
//!
//! A feed without a position first reads a snapshot of the table, and then the changes of each later
//! version. Both come from DataFusion as rows with the three extra columns of a Change Data Feed.

mod table;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::{SessionConfig, SessionContext};
use deltalake::DeltaTable;
use deltalake::delta_datafusion::DeltaCdfTableProvider;
use futures::TryStreamExt;
use itertools::Itertools;

use self::table::{SourceTable, has_change_feed};
use super::position::{SourcePosition, TableVersion};
use super::raw_block::{Columns, CommitStamp, Payload, RawBlock};
use super::stream::{LiveSource, Subscriber, SubscriberBlock, gap, source_kind_changed};
use crate::config::{Config, Feed, Template};
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
use crate::model::sql_template::{fill, quote};
use crate::storage::block_on;

/// One scan covers at most this many versions, so that a long backlog can commit between scans.
const VERSIONS_PER_SCAN: u64 = 100;
const ROWS_PER_BLOCK: usize = 32 << 10;
const AFTER_GAP: &str = "the next load then copies the table again, and records the differences";

pub struct ChangeFeed {
    origin: Arc<str>,
    feed: Feed,
    /// As of the start of the round.
    table: SourceTable,
    /// The last version that has been read, or that the scan in progress covers.
    read_version: Option<u64>,
    journal_has_changes: bool,
    scan: Option<SendableRecordBatchStream>,
}

impl ChangeFeed {
    pub fn open(config: &Config, url: &Template, subscriber: &Subscriber) -> Result<Self> {
        let location = config.location(&url.expand()?)?;
        let position = match subscriber.resume_position() {
            None => None,
            Some(SourcePosition::Delta(position)) => Some(position.clone()),
            Some(_) => return Err(source_kind_changed()),
        };
        let origin: Arc<str> = url.to_string().into();
        let table = SourceTable::open(location)?.ok_or_else(|| no_table(&origin))?;
        check_table(&table, &origin, position.as_ref())?;
        Ok(Self {
            origin,
            feed: subscriber.feed.clone(),
            table,
            read_version: position.map(|position| position.version),
            journal_has_changes: subscriber.has_changes,
            scan: None,
        })
    }

    fn table_version(&self) -> Option<TableVersion> {
        Some(TableVersion { table: self.table.id()?.to_owned(), version: self.read_version? })
    }

    /// The number of versions that are still to be read.
    pub fn lag(&self) -> i64 {
        let next_version = self.read_version.map_or(0, |version| version + 1);
        (self.table.latest_version() + 1 - next_version) as i64
    }

    /// Starts to scan the initial snapshot, and returns the truncate that must come before it, if any.
    fn start_snapshot_scan(&mut self) -> Result<Option<RawBlock>> {
        // An old snapshot would reach back into the time that the journal's changes cover.
        let snapshot = if self.journal_has_changes {
            self.table.latest().clone()
        } else {
            self.table.oldest_complete_snapshot()?
        };
        let version = snapshot.version().unwrap_or(0);
        let commit_millis = self.table.commit_millis(version)?;
        let millis = commit_millis.or(snapshot.snapshot()?.metadata().created_time()).unwrap_or(0);
        let sql = format!(
            "SELECT *, 'snapshot' AS _change_type, {version} AS _commit_version, to_timestamp_millis({millis}) AS _commit_timestamp FROM source"
        );
        let context = self.session();
        let provider = block_on(snapshot.table_provider().with_session(Arc::new(context.state())).build())?;
        self.scan = Some(execute(&context, &sql, Arc::new(provider))?);
        self.read_version = Some(version);

        if !self.journal_has_changes {
            return Ok(None);
        }
        let stamp = CommitStamp::of_snapshot(millis.saturating_mul(1000), version as i64).before_snapshot();
        Ok(Some(self.block(Payload::Truncate { columns: Columns::default(), stamp })))
    }

    /// Starts to scan the changes of the versions from `first` on.
    fn start_change_scan(&mut self, first: u64) -> Result<()> {
        let last = self.table.latest_version().min(first + VERSIONS_PER_SCAN - 1);
        for version in first..=last {
            if let Some(why) = self.table.why_changes_are_lost(version)? {
                let message =
                    format!("the changes of version {version} of \"{}\" are gone: {why}", self.origin);
                return Err(gap(message, AFTER_GAP));
            }
        }
        let snapshot = self.table.at_version(last)?;
        let sql = change_feed_sql(&snapshot, &self.feed)?;
        let changes = snapshot.scan_cdf().with_starting_version(first).with_ending_version(last);
        let context = self.session();
        let provider = DeltaCdfTableProvider::try_new(changes)?;
        self.scan = Some(execute(&context, &sql, Arc::new(provider))?);
        self.read_version = Some(last);
        Ok(())
    }

    /// The next block of the scan in progress, if there is one.
    fn next_scanned_block(&mut self) -> Result<Option<RawBlock>> {
        let Some(scan) = &mut self.scan else { return Ok(None) };
        let rows = block_on(scan.try_next()).map_err(|error| Error::from(error).at(&self.origin))?;
        let Some(rows) = rows else {
            self.scan = None;
            return Ok(None);
        };
        Ok(Some(self.block(Payload::DeltaChanges(rows))))
    }

    fn session(&self) -> SessionContext {
        let context = SessionContext::new_with_config(SessionConfig::new().with_batch_size(ROWS_PER_BLOCK));
        let location = self.table.location();
        context.register_object_store(location.url(), location.store());
        context
    }

    fn block(&self, payload: Payload) -> RawBlock {
        RawBlock { origin: self.origin.clone(), payload }
    }
}

impl LiveSource for ChangeFeed {
    fn begin(&mut self) -> Result<()> {
        let position = self.table_version();
        if !self.table.update()? {
            return Err(no_table(&self.origin));
        }
        check_table(&self.table, &self.origin, position.as_ref())
    }

    fn next(&mut self, wants_pause: bool) -> Result<Option<SubscriberBlock>> {
        loop {
            if let Some(block) = self.next_scanned_block()? {
                return Ok(Some(SubscriberBlock { subscriber: 0, block: Ok(block) }));
            }
            if wants_pause || self.is_caught_up() {
                return Ok(None);
            }
            if let Some(version) = self.read_version {
                self.start_change_scan(version + 1)?;
            } else if let Some(truncate) = self.start_snapshot_scan()? {
                return Ok(Some(SubscriberBlock { subscriber: 0, block: Ok(truncate) }));
            }
        }
    }

    fn is_caught_up(&self) -> bool {
        self.read_version == Some(self.table.latest_version())
    }

    fn position(&self, _subscriber: usize) -> Option<SourcePosition> {
        self.table_version().map(SourcePosition::Delta)
    }
}

fn no_table(origin: &str) -> Error {
    Error::input(format!("there is no Delta table at \"{origin}\""))
        .with_hint("a relative path starts at the folder of scd.toml")
}

/// Fails unless the table's changes after `position` can be read.
fn check_table(table: &SourceTable, origin: &str, position: Option<&TableVersion>) -> Result<()> {
    if !has_change_feed(table.latest())? {
        return Err(Error::input(format!("\"{origin}\" has no change data feed"))
            .with_hint("run ALTER TABLE ... SET TBLPROPERTIES (delta.enableChangeDataFeed = true)"));
    }
    if let Some(feature) = table.unreadable_feature()? {
        return Err(Error::input(format!(
            "\"{origin}\" uses the table feature {feature}, with which scd cannot read its change data feed"
        ))
        .with_hint("have the table's writer export it as Parquet files, and load those as a new feed with `path` and format = \"extract\""));
    }
    if let Some(position) = position
        && (table.id() != Some(position.table.as_str()) || table.latest_version() < position.version)
    {
        return Err(gap(format!("the table \"{origin}\" was made anew"), AFTER_GAP));
    }
    Ok(())
}

/// Starts a query that reads from a table named `source`.
fn execute(
    context: &SessionContext,
    sql: &str,
    source: Arc<dyn TableProvider>,
) -> Result<SendableRecordBatchStream> {
    context.register_table("source", source)?;
    Ok(block_on(async { context.sql(sql).await?.execute_stream().await })?)
}

/// The query that reduces the table's Change Data Feed to one change for each key and version.
fn change_feed_sql(table: &DeltaTable, feed: &Feed) -> Result<String> {
    let columns: Vec<_> = table.snapshot()?.schema().fields().map(|field| field.name().clone()).collect();
    let mut key_conditions = Vec::new();
    for key_column in feed.key_inputs()? {
        let Some(column) = columns.iter().find(|column| same_name(feed.renamed(column), &key_column)) else {
            return Err(Error::unknown("column", &key_column, &columns).at("`key`"));
        };
        let column = quote(column);
        key_conditions.push(format!("gone.{column} = kept.{column}"));
    }
    let column_list = columns.iter().map(|name| quote(name)).join(", ");
    let same_key = key_conditions.join(" AND ");
    Ok(fill(
        include_str!("../../../sql/change_feed.sql"),
        &[("columns", &column_list), ("same_key", &same_key)],
    ))
}
