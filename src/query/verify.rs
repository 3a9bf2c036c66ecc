//! `verify`: reads every file of a feed's tables against its checksums, checks the invariants of the journal
//! and of each dimension, and sets each dimension against a replay of its journal.

use std::collections::HashMap;

use arrow::array::{Array, RecordBatch, new_null_array};
use arrow::datatypes::DataType;
use itertools::Itertools;
use rayon::prelude::*;

use crate::config::{Config, FeedSelection};
use crate::dimension::{self, DimensionTable, Replay, read_range};
use crate::error::{Error, ErrorKind, Result};
use crate::fact::{Dimensions, Resolvers};
use crate::join::JoinedFeeds;
use crate::journal::{Failure, Journal};
use crate::model::arrays::{integers, value_at, with_column};
use crate::model::budget::MemoryBudget;
use crate::model::change::CHANGE_ID;
use crate::model::fingerprint::fingerprints;
use crate::model::order::describe;
use crate::model::sorted::{SortedBatch, key_groups};
use crate::rules::{AddedColumns, UNKNOWN_MEMBER_ID};
use crate::storage::RowSelection;

/// An erasure deletes the files of the version that is being checked. The check then starts over.
const ATTEMPTS: usize = 5;
const FILES_CHECK: &str = "files are intact";
const FAILURES_CHECK: &str = "list of failed loads is intact";

/// The outcome of one check of one table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Check {
    /// As SQL names it.
    pub table: String,
    /// What should hold.
    pub check: &'static str,
    /// How many keys or ids it does not hold for.
    pub faults: usize,
    /// One of those, or why the check could not be made.
    pub example: Option<String>,
    /// What to do about it.
    pub hint: Option<String>,
}

/// The faults of one check so far.
#[derive(Default)]
struct Faults {
    count: usize,
    example: Option<String>,
    hint: Option<String>,
}

impl Faults {
    fn add(&mut self, example: impl FnOnce() -> String) {
        self.count += 1;
        self.example.get_or_insert_with(example);
    }

    fn of_repeats(mut ids: Vec<i64>, name: &str) -> Self {
        ids.par_sort_unstable();
        let mut faults = Self::default();
        for (_, id) in ids.into_iter().dedup_with_count().filter(|(count, _)| *count > 1) {
            faults.add(|| format!("{name} {id}"));
        }
        faults
    }

    fn of_error(error: &Error) -> Self {
        Self { count: 1, example: Some(error.message().into()), hint: error.hint().map(str::to_owned) }
    }
}

/// The checks of one table, each by what should hold.
type Findings = Vec<(&'static str, Faults)>;

/// Checks the feed's journal and the selected dimensions. A table that cannot be read fails a check of its own.
pub fn verify(config: &Config, budget: MemoryBudget, selection: &FeedSelection) -> Vec<Check> {
    let feed = &selection.feed;
    let restore = "RESTORE the journal to a version that passes, or put it back from a backup";
    let mut checks = into_checks(&format!("journal.{feed}"), restore, || {
        check_journal(&Journal::open(&config.journal_location(feed)?)?)
    });
    // A rebuild would carry the journal's faults into the dimension, which may be the only right copy left.
    let is_journal_sound = checks.iter().all(|check| check.faults == 0 || check.check == FAILURES_CHECK);
    for name in &selection.dimensions {
        let rebuild = format!(
            "`scd load` repairs what another engine changed, and `scd rebuild {name}` writes the table anew"
        );
        let mut found = into_checks(name, &rebuild, || check_dimension(config, budget, name));
        if !is_journal_sound {
            for check in &mut found {
                check.hint = None;
            }
        }
        checks.extend(found);
    }
    checks
}

/// Checks a joined dimension against its own journal, and that against the join of its feeds' journals.
pub fn verify_joined(config: &Config, budget: MemoryBudget, name: &str) -> Vec<Check> {
    let rebuild = format!("`scd rebuild {name}` works the join out again, and writes the table anew");
    let mut checks = into_checks(name, &rebuild, || check_dimension(config, budget, name));
    checks.extend(into_checks(name, &rebuild, || check_join(config, budget, name)));
    checks
}

fn check_join(config: &Config, budget: MemoryBudget, name: &str) -> Result<Findings> {
    let table = DimensionTable::open(&config.dimension_location(name)?)?;
    let journal = Journal::open(&config.joined_journal_location(name)?)?;
    let Some(state) = table.state().filter(|state| state.rules.is_joined()) else { return Ok(Vec::new()) };
    let mut findings = check_journal(&journal)?;
    findings.retain(|(_, faults)| faults.count > 0);
    if !findings.is_empty() {
        return Ok(findings);
    }
    let feeds = JoinedFeeds::open(config, &config.dimension(name)?.1.feed, &state.rules)?;
    let mut unlike = Faults::default();
    match feeds.verify(&journal, budget, |key| unlike.add(|| format!("key {}", describe(&key)))) {
        Err(error) if feeds.is_stale() || journal.table().is_stale() => {
            Err(error.of_kind(ErrorKind::Conflict))
        }
        outcome => outcome.map(|()| vec![("equals the join of its feeds", unlike)]),
    }
}

fn into_checks(table: &str, usual_hint: &str, check: impl Fn() -> Result<Findings>) -> Vec<Check> {
    let mut findings = check();
    for _ in 1..ATTEMPTS {
        if findings.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict) {
            findings = check();
        }
    }
    let findings = findings.unwrap_or_else(|error| vec![("can be checked", Faults::of_error(&error))]);
    let into_check = |(check, faults): (&'static str, Faults)| Check {
        table: table.into(),
        check,
        faults: faults.count,
        example: faults.example,
        hint: if faults.count == 0 { None } else { faults.hint.or(Some(usual_hint.into())) },
    };
    findings.into_iter().map(into_check).collect()
}

/// One finding for each file that cannot be read, or else one that passes and those of the `other_checks`.
fn with_files_checked(
    damage: Vec<Error>,
    is_stale: impl Fn() -> bool,
    other_checks: impl FnOnce() -> Result<Findings>,
) -> Result<Findings> {
    let findings = if damage.is_empty() {
        other_checks().map(|others| [(FILES_CHECK, Faults::default())].into_iter().chain(others).collect())
    } else {
        Ok(damage.iter().map(|error| (FILES_CHECK, Faults::of_error(error))).collect())
    };
    match damage.first().or(findings.as_ref().err()) {
        Some(error) if error.kind() == ErrorKind::Damaged && is_stale() => {
            Err(error.clone().of_kind(ErrorKind::Conflict))
        }
        _ => findings,
    }
}

fn check_journal(journal: &Journal) -> Result<Findings> {
    let Some(state) = journal.state() else { return Ok(Vec::new()) };
    let table = journal.table();
    let mut findings = with_files_checked(
        table.check_files(),
        || table.is_stale(),
        || check_change_ids(journal, state.rows),
    )?;
    if let Err(error) = Failure::read_all(journal.location()) {
        findings.push((FAILURES_CHECK, Faults::of_error(&error)));
    }
    Ok(findings)
}

fn check_change_ids(journal: &Journal, journaled: u64) -> Result<Findings> {
    let table = journal.table();
    let field = journal.schema().field_with_name(CHANGE_ID)?;
    let files: Vec<_> = table.all_files().collect();
    let ids = files.into_par_iter().map(|file| {
        let data = table.open_file(file)?;
        let mut ids = Vec::new();
        for group in data.groups() {
            ids.extend_from_slice(integers(&data.column(group, field, RowSelection::All)?)?.values());
        }
        Ok(ids)
    });
    let ids = ids.collect::<Result<Vec<_>>>()?.concat();
    let mut missing = Faults { count: (ids.len() as u64).abs_diff(journaled) as usize, ..Faults::default() };
    if missing.count > 0 {
        missing.example = Some(format!("{} changes, and {journaled} were journaled", ids.len()));
    }
    Ok(vec![("has every change", missing), ("unique ids", Faults::of_repeats(ids, CHANGE_ID))])
}

fn check_dimension(config: &Config, budget: MemoryBudget, name: &str) -> Result<Findings> {
    // In this order, the table is never ahead of the journal.
    let table = DimensionTable::open(&config.dimension_location(name)?)?;
    let journal = Journal::open(&config.journal_location_of(name)?)?;
    if table.state().is_none() && journal.state().is_none() {
        return Ok(Vec::new());
    }
    let dimensions = Dimensions::open(config, &super::loaded_dimension::loaded(&table, name)?.rules, budget)?;
    let is_stale = || table.is_stale() || journal.table().is_stale() || dimensions.is_stale();
    with_files_checked(table.check_files(), is_stale, || {
        check_rows(&table, name, &journal, &dimensions, budget)
    })
}

fn check_rows(
    table: &DimensionTable,
    name: &str,
    journal: &Journal,
    dimensions: &Dimensions,
    budget: MemoryBudget,
) -> Result<Findings> {
    let state = super::loaded_dimension::loaded(table, name)?;
    dimension::check(table, name, &journal.snapshot(), &state.rules)?;
    let replay = Replay::of_journal(journal, &state.rules, None)?.limited_to(state);
    let added = &replay.layout().added;
    let resolvers = Resolvers::new(replay.layout(), dimensions)?;
    // A fact table's ids are not expected to agree with a dimension that it has yet to follow.
    let ahead = dimensions.ahead_of(state);
    let unsettled: Vec<_> =
        state.rules.surrogate_keys.iter().filter(|key| ahead.contains(&&key.dimension)).collect();
    let without_unsettled = |mut rows: RecordBatch| {
        for key in &unsettled {
            rows = with_column(&rows, &key.column, new_null_array(&DataType::Int64, rows.num_rows()))?;
        }
        SortedBatch::sort(rows, &state.key)
    };
    let mut current = Faults::default();
    let mut overlaps = Faults::default();
    let mut unlike = Faults::default();
    let mut ids = Vec::new();
    for ranges in replay.ranges(budget)?.chunks(ranges_at_once()) {
        let compared = ranges.par_iter().map(|range| {
            let stored = without_unsettled(read_range(table, &state.key, range)?)?;
            let replayed = without_unsettled(resolvers.fill(replay.rows(range)?)?)?;
            let ids = added.ids(&stored.batch)?;
            let stored = stored.filter(|row| ids.value(row) != UNKNOWN_MEMBER_ID)?;
            Ok((unlike_keys(&stored, &replayed)?, stored))
        });
        for (keys, stored) in compared.collect::<Result<Vec<_>>>()? {
            check_versions(&stored, added, &mut current, &mut overlaps)?;
            ids.extend_from_slice(added.ids(&stored.batch)?.values());
            for key in keys {
                unlike.add(|| format!("key {}", describe(&key)));
            }
        }
    }
    Ok(vec![
        ("one current row per key", current),
        ("no overlaps", overlaps),
        ("unique ids", Faults::of_repeats(ids, &added.id)),
        ("equals its journal's replay", unlike),
    ])
}

/// How many of a replay's key ranges to work on side by side. Each takes a part of the memory.
pub(super) fn ranges_at_once() -> usize {
    rayon::current_num_threads().min(4)
}

fn check_versions(
    rows: &SortedBatch,
    added: &AddedColumns,
    current: &mut Faults,
    overlaps: &mut Faults,
) -> Result<()> {
    let starts = added.starts(&rows.batch)?;
    let ends = added.ends(&rows.batch)?;
    let flags = added.current_flags(&rows.batch);
    let end = |row| ends.as_ref().and_then(|ends| value_at(ends, row));
    let mut spans = Vec::new();
    for key_rows in key_groups(&rows.keys) {
        let key = || format!("key {}", describe(rows.keys.value(key_rows.start)));
        let is_mislabelled =
            |row| flags.is_some_and(|flags| flags.is_null(row) || flags.value(row) != end(row).is_none());
        if key_rows.clone().filter(|&row| end(row).is_none()).count() > 1
            || key_rows.clone().any(is_mislabelled)
        {
            current.add(key);
        }
        spans.clear();
        for row in key_rows.clone() {
            // An open end comes after every time, even the greatest.
            spans.push(i128::from(starts.value(row))..end(row).map_or(i128::MAX, i128::from));
        }
        spans.sort_unstable_by_key(|span| span.start);
        let has_empty_span = spans.iter().any(|span| span.is_empty());
        if has_empty_span || spans.iter().tuple_windows().any(|(earlier, later)| earlier.end > later.start) {
            overlaps.add(key);
        }
    }
    Ok(())
}

/// A fingerprint of each row, over all of its columns.
pub(super) fn whole_rows(rows: &RecordBatch) -> Result<Vec<u64>> {
    fingerprints(
        rows.num_rows(),
        rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns()),
    )
}

/// The keys whose rows are not the same on both sides, in order.
fn unlike_keys(stored: &SortedBatch, replayed: &SortedBatch) -> Result<Vec<Vec<u8>>> {
    let mut balance: HashMap<&[u8], u64, foldhash::fast::RandomState> = HashMap::default();
    // A row's fingerprint is a sum over its columns. Hashed again, values cannot be swapped between rows unseen.
    let rehash = |fingerprint: u64| xxhash_rust::xxh3::xxh3_64(&fingerprint.to_le_bytes());
    // Stored rows are added and replayed ones subtracted, so a key with the same rows comes to zero.
    for (row, fingerprint) in whole_rows(&stored.batch)?.into_iter().enumerate() {
        let sum = balance.entry(stored.keys.value(row)).or_default();
        *sum = sum.wrapping_add(rehash(fingerprint));
    }
    for (row, fingerprint) in whole_rows(&replayed.batch)?.into_iter().enumerate() {
        let sum = balance.entry(replayed.keys.value(row)).or_default();
        *sum = sum.wrapping_sub(rehash(fingerprint));
    }
    Ok(balance.into_iter().filter(|(_, sum)| *sum != 0).map(|(key, _)| key.to_vec()).sorted().collect())
}
