//! Turns a full extract into its differences from what the journal says the table was at that time.
//!
//! Memory holds one 64-bit hash for each living key, of the key and its values. A row of the extract
//! with such a hash is [`unchanged`], and is dropped as it is decoded. The rest are changes. A key whose
//! hash no row had, and that has no change, is a delete; [`past`] works those out.
//!
//! If the extract is late, [`reconcile`] finds what keeps the later ones as they were. It also does all the
//! comparing for a file with [`several`] extracts. A [`withdrawal`] takes extracts back out.

mod columns;
mod compared;
mod implied;
mod names;
mod past;
mod period_names;
mod reconcile;
mod renamed;
mod repeated_key;
mod respelled;
mod row_hashes;
mod scope;
mod series;
mod several;
mod shared_times;
mod unchanged;
mod withdrawal;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::columns::ColumnChanges;
pub use self::compared::LatestExtract;
use self::implied::{Insertion, NewRows, Place, add_changes};
pub use self::names::{
    extract_of, hold_back_unfinished, time_in_name, times_of_changed_rows, whole_extracts,
};
use self::past::{Differences, TableAtTime};
use self::reconcile::DeleteCount;
use self::repeated_key::{places_of_key, repeated_key};
use self::respelled::respelled_keys_warning;
use self::scope::Scope;
use self::series::Coverage;
pub use self::shared_times::TimesInFiles;
#[cfg(feature = "cluster")]
pub use self::unchanged::RowFingerprinter;
pub use self::unchanged::UnchangedRowFilter;
pub use self::withdrawal::Withdrawal;
use super::LoadContext;
use super::batch::Batch;
use super::decode::{BlockSource, Demand, NextBlock};
use super::file_blocks::{FileRead, FinishedFiles};
use crate::config::{Postgres, Share};
use crate::error::{Error, Result};
use crate::format::{Block, InputKind};
use crate::journal::{JournalSnapshot, RepeatedExtract};
use crate::model::change::{Op, source_fields};
use crate::model::order::describe;
use crate::model::time::format_micros;
use crate::source::{SourceFile, TableCopy};
use crate::warehouse::{FeedReport, FeedTables};

const DEFAULT_MAX_DELETES: Share = Share::Percent(50.0);

/// Takes the files of the earliest extract out of `files`, and reads them.
pub fn read_earliest(
    files: &mut Vec<SourceFile>,
    times: &mut TimesInFiles,
    batch: &mut Batch,
) -> Result<FinishedFiles> {
    if let Some(column) = &batch.feed().extract_by {
        let group = times.take_first_group(column, files, batch)?;
        return several::read(column, &group, batch);
    }
    let (time, files) = names::take_earliest(files, batch)?;
    let name = names::name_of(&files);
    let extract = Extract { files: &files, ..Extract::begin(&name, time, batch)? };
    let finished = batch.read_files(FileRead { files: &files, ledger: None })?;
    batch.record_extract_files()?;
    extract.finish(batch)?;
    Ok(finished)
}

/// Reads a database's table as it is now. `None` if it is as the journal has it.
pub fn read_table<'a>(
    context: &LoadContext<'a>,
    tables: &FeedTables<'a>,
    options: &Postgres,
    report: &mut FeedReport,
) -> Result<Option<Batch<'a>>> {
    let mut batch = Batch::new(context, tables, InputKind::Changes)?;
    let time = time_of_table(&batch)?;
    let mut table = TableCopy::start(context.command.config, options, tables.feed())?;
    let name = table.name();
    let extract = Extract::begin(&name, time, &mut batch)?;
    batch.read_blocks(&mut table)?;
    extract.finish(&mut batch)?;
    // No extract of a table comes late, so the list of their times would only grow.
    let state = batch.appender_mut().state_mut();
    state.extracts.retain(|known, _| *known == time);
    state.extract_scopes.retain(|known, _| *known == time);
    if batch.appender().added_changes() == 0 && batch.rejects().is_empty() {
        report.read += batch.records_read();
        return Ok(None);
    }
    Ok(Some(batch))
}

/// That of `--as-of`, or else of the load.
fn time_of_table(batch: &Batch) -> Result<i64> {
    let Some(time) = batch.as_of()? else { return Ok(batch.loaded_at()) };
    match batch.appender().state().extracts.keys().next_back() {
        Some(&last) if time < last => Err(Error::usage(format!(
            "--as-of is before the table's last extract, which is of {}",
            format_micros(last)
        ))
        .with_hint("give a later time, or none")),
        _ => Ok(time),
    }
}

impl BlockSource for TableCopy {
    fn next_block(&mut self, demand: Demand) -> Result<NextBlock> {
        if demand.is_hopeless {
            return Ok(NextBlock::End);
        }
        match TableCopy::next_block(self)? {
            Some(raw) => Ok(NextBlock::Block { destination: 0, block: Ok(Block::from(raw)) }),
            None => Ok(NextBlock::End),
        }
    }
}

/// One extract while it is being read into a batch.
struct Extract<'a> {
    name: &'a str,
    /// None if it is not from files.
    files: &'a [SourceFile],
    time: i64,
    past: TableAtTime,
    filter: Arc<UnchangedRowFilter>,
}

impl<'a> Extract<'a> {
    /// Has the batch take only the rows that differ from the journal's.
    fn begin(name: &'a str, time: i64, batch: &mut Batch) -> Result<Self> {
        batch.set_input_kind(InputKind::Extract(time))?;
        check_after_bootstrap(name, time, batch)?;
        let journal = batch.appender().base();
        let command = &batch.context().command;
        let past = TableAtTime::new(journal.clone(), time, command.budget)?;
        let filter = UnchangedRowFilter::new(command.config, batch.feed_name(), journal, past.row_hashes()?)?;
        let filter = Arc::new(filter);
        batch.set_filter(Some(filter.clone()));
        Ok(Self { name, files: &[], time, past, filter })
    }

    /// Adds the changes that the extract implies: its deletes, and what keeps later extracts as they were.
    fn finish(self, batch: &mut Batch) -> Result<()> {
        let name = self.name;
        let feed = batch.feed();
        batch.set_filter(None);
        if batch.records_read() == 0 && feed.scope.is_empty() && !batch.context().options.allow_deletes {
            return Err(Error::input(format!("{name} is empty, so it would delete every key"))
                .with_hint("replace or remove it; if the table really is empty, load with --allow-deletes"));
        }
        let scope = Scope::new(feed, batch.take_scopes().remove(&self.time).unwrap_or_default());
        let coverage = Coverage::new(scope.clone(), self.time, batch.rejects());
        let changed = batch.appender_mut().flush()?;
        ColumnChanges::of(batch.appender()).check(name, &changed, batch)?;
        let differences = self.past.compare(&changed, &self.filter, &coverage, &feed.scope)?;
        if let Some(key) = &differences.repeated_key {
            return Err(self.repeated_key(key, &changed, batch)?);
        }
        check_deletes(name, differences.count(), batch)
            .map_err(|error| with_hint_at_other_keys(error, &differences, &changed))?;
        if let Some(warning) = respelled_keys_warning(name, &differences.deleted, &changed)? {
            batch.warn(warning);
        }
        for keys in &differences.deleted {
            add_changes(&keys.batch, Op::Delete, &vec![self.time; keys.len()], Place::Implied(name), batch)?;
        }
        let is_late =
            batch.appender().state().extracts.keys().next_back().is_some_and(|&last| last > self.time);
        if is_late {
            let extracts = BTreeMap::from([(self.time, coverage)]);
            let changes = batch.appender_mut().flush()?;
            Insertion::new(name, NewRows::Differences, extracts, batch)?.run(&changes, batch)?;
        }
        warn_of_unknown_keys(name, batch);
        self.record_if_repeated(batch);
        record_extract(self.time, scope, batch)
    }

    /// Such a file keeps its extract's rows in force when the one before it is retracted.
    fn record_if_repeated(&self, batch: &mut Batch) {
        let is_repeated = batch.appender().state().extracts.contains_key(&self.time)
            && batch.appender().added_changes() == 0;
        if is_repeated && batch.feed().scope.is_empty() {
            let file =
                RepeatedExtract { time: self.time, origin: self.name.into(), loaded_at: batch.loaded_at() };
            let files = &mut batch.appender_mut().state_mut().repeated_extracts;
            files.retain(|earlier| earlier.time != file.time || earlier.origin != file.origin);
            files.push(file);
        }
    }

    fn repeated_key(&self, key: &[u8], changed: &JournalSnapshot, batch: &Batch) -> Result<Error> {
        let can_read_again = !self.files.is_empty() && !self.files.iter().any(SourceFile::is_standard_input);
        if can_read_again {
            return Ok(repeated_key(self.name, key, &places_of_key(key, self.files, batch)?));
        }
        let mut places = changed.places_of(key)?;
        if places.len() == 1 {
            places.push("and in a row that has not changed".into());
        }
        Ok(repeated_key(self.name, key, &places))
    }
}

fn check_after_bootstrap(name: &str, time: i64, batch: &Batch) -> Result<()> {
    let Some(latest) = batch.appender().state().bootstrap_time.filter(|&latest| time < latest) else {
        return Ok(());
    };
    Err(Error::input(format!("{name} is older than the bootstrap, which reaches to {}", format_micros(latest)))
        .with_hint("the bootstrap comes before every extract; take this one out of the feed, or put its time of day in its name"))
}

fn check_deletes(name: &str, count: DeleteCount, batch: &Batch) -> Result<()> {
    let DeleteCount { living, deleted } = count;
    let max_deletes = batch.feed().max_deletes.unwrap_or(DEFAULT_MAX_DELETES);
    let is_too_many = match max_deletes {
        Share::Keys(most) => deleted as u64 > most,
        Share::Percent(most) => 100.0 * deleted as f64 > most * living as f64,
    };
    if !is_too_many || batch.context().options.allow_deletes {
        return Ok(());
    }
    let limit = match max_deletes {
        Share::Keys(most) => most.to_string(),
        Share::Percent(most) => format!("\"{most}%\""),
    };
    let keys = if batch.feed().scope.is_empty() { "keys" } else { "keys in its scope" };
    Err(Error::input(format!(
        "{name} would delete {deleted} of {living} {keys}, which is more than max_deletes = {limit}"
    ))
    .with_hint("check that the extract is complete; if it is, load with --allow-deletes"))
}

/// Where every key goes and others come, they are more likely written another way than replaced.
fn with_hint_at_other_keys(error: Error, differences: &Differences, changed: &JournalSnapshot) -> Error {
    let DeleteCount { living, deleted } = differences.count();
    let old_key = differences.deleted.iter().flat_map(|part| &part.keys).flatten().next();
    let new_key = changed.stats().map(|stats| &stats.keys.min).min();
    if deleted == living
        && let Some(old_key) = old_key
        && let Some(new_key) = new_key
    {
        return error.with_hint(format!(
            "it has keys such as {:?} in place of {:?}; check that they are written as before, and if the keys really are new, load with --allow-deletes",
            describe(new_key),
            describe(old_key)
        ));
    }
    error
}

fn warn_of_unknown_keys(name: &str, batch: &mut Batch) {
    if batch.rejects().iter().any(|reject| reject.key.is_none()) {
        batch.warn(format!("{name} deletes no key, because it has a bad record whose key cannot be read"));
    }
}

/// Notes the extract in the journal's state, for those that come late.
fn record_extract(time: i64, mut scope: Scope, batch: &mut Batch) -> Result<()> {
    if batch.appender().state().extracts.contains_key(&time) {
        scope = scope.union(Scope::stored(batch.appender().base(), batch.feed(), time)?);
    }
    let appender = batch.appender_mut();
    let source_columns = source_fields(&appender.schema()).count();
    appender.state_mut().extracts.insert(time, source_columns);
    match scope {
        Scope::WholeTable => {
            appender.state_mut().extract_scopes.remove(&time);
        }
        Scope::Values(values) => appender.set_scope_of_extract(time, values)?,
    }
    Ok(())
}
