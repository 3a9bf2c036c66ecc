//! Polls a PostgreSQL table as a [`LiveSource`]. Each round reads the rows whose `poll` column, a time or
//! a rising number, is at or above a floor.
//!
//! A transaction can commit late with a low value. So the floor rises to a value only once every
//! transaction that was open when that value was the highest has ended, and for times it stays
//! `lookback` below that. Rows above the floor are read again each round, and skipped by their hash.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_64;

use super::copy::CopyReader;
use super::database::{Database, Relation, literal};
use crate::config::{Config, Feed, Postgres};
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
use crate::model::sql_template::quote;
use crate::source::position::{PendingFloor, SourcePosition, Watermark};
use crate::source::stream::{LiveSource, Subscriber, SubscriberBlock, gap, source_kind_changed};

const DEFAULT_LOOKBACK: Duration = Duration::from_secs(120);
/// A local clock goes back by this much when summer time ends.
const REPEATED_HOUR: Duration = Duration::from_secs(3600);
/// Most transactions end within this, and then the floor need not wait for the next round.
const WAIT_FOR_TRANSACTIONS: Duration = Duration::from_millis(500);
/// How COPY writes a first column that is true. One that is false is as long.
const TRUE_FIELD: &[u8] = b"t\t";

pub struct Poll {
    database: Database,
    relation: Relation,
    column: PollColumn,
    watermark: Watermark,
    /// `None` between rounds.
    round: Option<Round>,
}

struct Round {
    reader: CopyReader,
    /// The hashes of the rows that the round before has delivered.
    seen_before: BTreeSet<u64>,
}

impl Poll {
    pub fn open(config: &Config, options: &Postgres, subscriber: &Subscriber) -> Result<Self> {
        let mut database = Database::connect(&config.folder, options)?;
        let relation = database.relation_of(options, subscriber.feed)?;
        let column = PollColumn::find(&mut database, &relation, options, subscriber.feed)?;
        if column.kind == ColumnKind::Number && database.value("SELECT pg_is_in_recovery()", &[])? {
            return Err(Error::usage(
                "a standby does not show which numbers open transactions may still commit",
            )
            .with_hint("poll the primary, or a timestamp"));
        }
        let watermark = stored_watermark(subscriber, &column.name)?;
        Ok(Self { database, relation, column, watermark, round: None })
    }

    /// The number of rows above the highest value that has been read.
    pub fn lag(&self) -> Result<i64> {
        let is_new = self.column.condition(">", self.watermark.highest.as_deref());
        self.database.value(&format!("SELECT count(*) FROM {} WHERE {is_new}", self.relation.sql), &[])
    }

    /// Raises the floor for the next round as far as is safe, and returns the one that this round reads from.
    fn raise_floor(&mut self) -> Result<Option<String>> {
        let Some(row) = self.database.row(&self.highest_value_query(), &[])? else {
            return Ok(self.watermark.floor.clone());
        };
        let new_floor: String = row.try_get(1)?;
        let has_fallen: bool = row.try_get(2)?;
        self.watermark.highest = Some(row.try_get(0)?);
        if has_fallen {
            match self.column.kind {
                ColumnKind::Time { .. } => return Ok(self.watermark.floor.clone()),
                // The numbers may have started over, so any row may be new.
                ColumnKind::Number => {
                    self.watermark.floor = None;
                    self.watermark.pending = None;
                }
            }
        }
        let round_floor = self.watermark.floor.clone();
        if round_floor.as_ref() != Some(&new_floor) {
            self.raise_floor_towards(new_floor)?;
        }
        Ok(round_floor)
    }

    /// Selects the column's highest value, the floor that it allows, and whether that is below the
    /// present floor. There is no row if the column has no values.
    fn highest_value_query(&self) -> String {
        let column = quote(&self.column.name);
        let new_floor = self.column.floor_expression();
        let has_fallen = match &self.watermark.floor {
            Some(floor) => format!("{new_floor} < {}", self.column.typed_literal(floor)),
            None => "false".into(),
        };
        format!(
            "SELECT max({column})::text, ({new_floor})::text, {has_fallen} FROM {} HAVING max({column}) IS NOT NULL",
            self.relation.sql
        )
    }

    /// Makes `new_floor` the floor if the open transactions end soon, and else leaves it pending on them.
    fn raise_floor_towards(&mut self, new_floor: String) -> Result<()> {
        let transactions = self.wait_for_transactions()?;
        let pending = self.watermark.pending.take();
        if transactions.is_empty() {
            self.watermark.floor = Some(new_floor);
            return Ok(());
        }
        if let Some(pending) = pending {
            // Only one floor can be pending. If newer ones replaced it, a busy table might never reach any.
            if !self.open_transactions(Some(&pending.transactions))?.is_empty() {
                self.watermark.pending = Some(pending);
                return Ok(());
            }
            self.watermark.floor = Some(pending.floor);
        }
        self.watermark.pending = Some(PendingFloor { floor: new_floor, transactions });
        Ok(())
    }

    /// Gives the open transactions a moment to end, and returns those that have not.
    fn wait_for_transactions(&self) -> Result<Vec<String>> {
        let mut transactions = self.open_transactions(None)?;
        let began = Instant::now();
        while !transactions.is_empty() && began.elapsed() < WAIT_FOR_TRANSACTIONS {
            std::thread::sleep(Duration::from_millis(5));
            transactions = self.open_transactions(Some(&transactions))?;
        }
        Ok(transactions)
    }

    /// The open transactions: all of them, or those `among` some earlier ones.
    fn open_transactions(&self, among: Option<&Vec<String>>) -> Result<Vec<String>> {
        self.database
            .value(include_str!("../../../sql/postgres/open_transactions.sql"), &[(&among, Type::TEXT_ARRAY)])
    }
}

impl LiveSource for Poll {
    fn begin(&mut self) -> Result<()> {
        let round_floor = self.raise_floor()?;
        let is_in_this_round = self.column.condition(">=", round_floor.as_deref());
        let is_in_next_round = self.column.condition(">=", self.watermark.floor.as_deref());
        // The extra first column says whether to remember the row's hash. `next` takes it off again.
        let query =
            format!("SELECT {is_in_next_round}, * FROM {} WHERE {is_in_this_round}", self.relation.sql);
        // The transaction keeps the columns as they are until the copy is done.
        self.database.begin()?;
        let columns = self.database.columns_of(&query)?[1..].into();
        let reader = CopyReader::start(&self.database, &self.relation.name, columns, &query, None)?;
        self.round = Some(Round { reader, seen_before: std::mem::take(&mut self.watermark.seen) });
        Ok(())
    }

    fn next(&mut self, _wants_pause: bool) -> Result<Option<SubscriberBlock>> {
        let Some(Round { reader, seen_before }) = &mut self.round else { return Ok(None) };
        let block = reader.next_filtered_block(|line| {
            let (is_in_next_round, row) = line.split_at_checked(TRUE_FIELD.len())?;
            let hash = xxh3_64(row);
            if is_in_next_round == TRUE_FIELD {
                self.watermark.seen.insert(hash);
            }
            if seen_before.contains(&hash) { None } else { Some(row) }
        })?;
        let Some(block) = block else {
            self.round = None;
            self.database.end()?;
            return Ok(None);
        };
        Ok(Some(SubscriberBlock { subscriber: 0, block: Ok(block) }))
    }

    fn is_caught_up(&self) -> bool {
        self.round.is_none()
    }

    fn position(&self, _subscriber: usize) -> Option<SourcePosition> {
        Some(SourcePosition::Poll(self.watermark.clone()))
    }
}

/// The subscriber's watermark, which must be of this `column`, or a blank one if it has none.
fn stored_watermark(subscriber: &Subscriber, column: &str) -> Result<Watermark> {
    let blank = Watermark { column: column.into(), ..Watermark::default() };
    match subscriber.resume_position() {
        None => Ok(blank),
        Some(SourcePosition::Poll(watermark)) => {
            if subscriber.feed.renamed(&watermark.column) != subscriber.feed.renamed(column) {
                let message = format!("the journal's watermark is of the column `{}`", watermark.column);
                return Err(gap(message, "the next load then reads every row"));
            }
            Ok(if subscriber.resyncs { blank } else { watermark.clone() })
        }
        Some(_) => Err(source_kind_changed()),
    }
}

/// The column that `poll` names. Its methods write the SQL that depends on its type.
struct PollColumn {
    name: String,
    type_name: String,
    kind: ColumnKind,
}

#[derive(Clone, Copy, PartialEq)]
enum ColumnKind {
    Time { lookback: Duration },
    Number,
}

impl PollColumn {
    fn find(database: &mut Database, relation: &Relation, options: &Postgres, feed: &Feed) -> Result<Self> {
        let columns = database.columns_of(&format!("SELECT * FROM {}", relation.sql))?;
        let wanted = options.poll.clone().unwrap_or_default();
        let Some((name, type_name)) = columns.iter().find(|(name, _)| same_name(name, &wanted)) else {
            return Err(Error::unknown("column", &wanted, columns.iter().map(|(name, _)| name)).at("`poll`"));
        };
        let kind = match without_precision(type_name).as_str() {
            "timestamp without time zone" if feed.timezone.is_some_and(|zone| zone != chrono_tz::UTC) => {
                ColumnKind::Time { lookback: options.lookback.unwrap_or(DEFAULT_LOOKBACK + REPEATED_HOUR) }
            }
            "date" | "timestamp with time zone" | "timestamp without time zone" => {
                ColumnKind::Time { lookback: options.lookback.unwrap_or(DEFAULT_LOOKBACK) }
            }
            "smallint" | "integer" | "bigint" | "numeric" => ColumnKind::Number,
            _ => {
                return Err(Error::usage(format!("the `poll` column `{name}` is {type_name}"))
                    .with_hint("poll a timestamp, or a number that rises across the whole table"));
            }
        };
        Ok(Self { name: name.clone(), type_name: type_name.clone(), kind })
    }

    fn typed_literal(&self, value: &str) -> String {
        // A date's floor has a time of day once the look-back is taken off.
        let type_name = if self.type_name == "date" { "timestamp" } else { &self.type_name };
        format!("{}::{type_name}", literal(value))
    }

    /// Compares the column with `value`. A row with NULL always passes, as does every row if there is no value.
    fn condition(&self, operator: &str, value: Option<&str>) -> String {
        let Some(value) = value else { return "true".into() };
        let column = quote(&self.name);
        format!("({column} {operator} {} OR {column} IS NULL)", self.typed_literal(value))
    }

    /// An aggregate for the highest floor that the table's rows allow.
    fn floor_expression(&self) -> String {
        let column = quote(&self.name);
        let ColumnKind::Time { lookback } = self.kind else { return format!("max({column})") };
        // A row from the future must not lift the floor above the present.
        let now = if self.type_name.ends_with("with time zone") { "now()" } else { "localtimestamp" };
        let cast = if self.type_name == "date" { "::date" } else { "" };
        format!("(least(max({column}), {now}) - interval '{} microseconds'){cast}", lookback.as_micros())
    }
}

/// As `timestamp with time zone` for `timestamp(3) with time zone`.
fn without_precision(type_name: &str) -> String {
    let Some((before, rest)) = type_name.split_once('(') else { return type_name.into() };
    let after = rest.split_once(')').map_or("", |(_, after)| after);
    format!("{before}{after}")
}
