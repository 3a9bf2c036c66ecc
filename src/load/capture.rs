//! The first of the two commits: a batch of a feed's new input goes into its journal.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use itertools::Itertools;

use super::read::Reading;
use super::report::{FeedReport, Stage};
use super::{Run, bootstrap, extract};
use crate::config::{Feed, Format};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{self, Decoded, Decoder, Reject};
use crate::journal::{Appender, Chunk, Journal, RecentLoad, rejects_schema};
use crate::model::arrays::{from_integers, same_name};
use crate::model::change::source_fields;
use crate::model::types::timestamp;
use crate::rules::Layout;
use crate::source::{Ledger, Seen, SourceFile, discover};

/// A backlog commits whenever it has filled the memory this many times and a file has ended.
const SPILLS_PER_COMMIT: usize = 8;
const RECENT_LOADS: usize = 10;

/// All that one commit to a journal will hold.
pub struct Batch<'a> {
    pub appender: Appender,
    pub key: &'a [String],
    pub loaded_at: i64,
    pub on_read: Arc<dyn Fn(u64) + Send + Sync>,
    /// The files that were read, and what the ledger is to say of each.
    pub files: Vec<(String, Seen)>,
    pub torn_lines: Vec<(String, i64)>,
    pub rejects: Vec<Reject>,
    pub warnings: Vec<String>,
    pub rows_read: u64,
    /// Tables in the feed that it does not take.
    other_tables: Vec<String>,
    /// Whether `table` picks the records, so that they may be of several tables.
    picks_table: bool,
}

impl Batch<'_> {
    /// Takes in what one block held.
    pub fn take(
        &mut self,
        decoded: Decoded,
        chunks: Vec<Chunk>,
        rows: usize,
        max_rejects: u64,
    ) -> Result<()> {
        let state = &mut self.appender.state;
        for (table, is_taken) in decoded.tables {
            if !is_taken {
                self.other_tables.extend((!self.other_tables.contains(&table)).then_some(table));
            } else if let known = state.source_table.get_or_insert_with(|| table.clone())
                && !self.picks_table
                && !same_name(known, &table)
            {
                return Err(Error::input(format!("the feed mixes the changes of the tables `{known}` and `{table}`"))
                    .with_hint(format!("give each its own feed with table = \"{known}\"; a glob such as \"{{{known},{table}}}\" takes several as one")));
            }
        }
        self.rejects.extend(decoded.rejects);
        if let Some(last) = self.rejects.get(max_rejects as usize) {
            let error = last.to_error();
            return Err(if max_rejects == 0 {
                error
            } else {
                error.at(format!("more than max_rejects = {max_rejects} records are bad, the last of them"))
            });
        }
        for name in decoded.excluded {
            state.excluded.extend((!state.excluded.contains(&name)).then_some(name));
        }
        self.rows_read += rows as u64;
        chunks.into_iter().try_for_each(|chunk| self.appender.add(chunk))
    }
}

/// One feed's way into its journal.
pub struct Capture<'a> {
    pub run: &'a Run<'a>,
    pub name: &'a str,
    pub feed: &'a Feed,
    ledger: Ledger,
    /// What is still to read, in order.
    files: Vec<SourceFile>,
    needs_bootstrap: bool,
    bootstrap_files: Vec<SourceFile>,
    on_read: Arc<dyn Fn(u64) + Send + Sync>,
}

impl<'a> Capture<'a> {
    /// Brings the journal in line with the feed's options, and with what other engines did to it.
    pub fn prepare(run: &Run, feed: &Feed, journal: &mut Journal) -> Result<()> {
        journal.adopt_foreign_files(run.budget)?;
        journal.rename_columns(&feed.rename.clone().into_iter().collect::<Vec<_>>(), run.budget)?;
        check_settings(feed, journal)?;
        let decoder = Decoder::new(feed, format::Reading::Changes)?;
        journal.retype_columns(&decoder.outdated_columns(&journal.table.schema), run.budget, |name, texts| {
            decoder.retype(name, texts)
        })
    }

    /// Finds out what is new.
    pub fn plan(run: &'a Run<'a>, name: &'a str, feed: &'a Feed, journal: &mut Journal) -> Result<Self> {
        Self::prepare(run, feed, journal)?;
        let (ledger, folder) = (journal.ledger()?, &run.config.folder);
        let mut files =
            feed.path.as_ref().map(|path| discover(path, folder)).transpose()?.unwrap_or_default();
        if feed.format() == Format::Extract {
            files = extract::names::with_news(files, &ledger);
        } else {
            files.retain(|file| ledger.has_news(file));
        }
        let dump =
            feed.bootstrap.as_ref().filter(|_| journal.state().is_none_or(|state| !state.is_bootstrapped));
        let bootstrap_files = dump.map(|dump| discover(&dump.path, folder)).transpose()?.unwrap_or_default();

        let total = files.iter().chain(&bootstrap_files).map(|file| file.size).sum();
        let (progress, own_name, done) = (run.progress.clone(), name.to_owned(), AtomicU64::new(0));
        let on_read = Arc::new(move |bytes| {
            progress(Stage::Reading, &own_name, done.fetch_add(bytes, Ordering::Relaxed) + bytes, total)
        });
        Ok(Self { run, name, feed, ledger, files, needs_bootstrap: dump.is_some(), bootstrap_files, on_read })
    }

    /// Names the options that have changed since the journal's changes were read under them.
    pub fn warning(&self, journal: &Journal) -> Option<String> {
        let (was, is) = (&journal.state()?.meaning, self.feed.meaning());
        let changed = was
            .keys()
            .chain(is.keys())
            .unique()
            .filter(|option| was.get(*option) != is.get(*option))
            .join(", ");
        (!changed.is_empty()).then(|| format!("the change to {changed} applies only to new input; to apply it to the past, load the source as a new feed"))
    }

    pub fn is_done(&self) -> bool {
        self.files.is_empty() && !self.needs_bootstrap
    }

    /// Commits the next batch. See [`Appender::commit_during`] for `meanwhile`.
    pub fn step(
        &mut self,
        journal: &mut Journal,
        report: &mut FeedReport,
        meanwhile: impl FnOnce(&Journal),
    ) -> Result<()> {
        let feed = self.feed;
        // Loads stay in order even if the clock does not.
        let last_load =
            journal.state().and_then(|state| state.loads.last()).map_or(i64::MIN, |load| load.loaded_at);
        let mut batch = Batch {
            appender: Appender::new(journal, &feed.key, feed.order(), self.run.budget),
            key: &feed.key,
            loaded_at: self.run.now.max(last_load + 1),
            on_read: self.on_read.clone(),
            files: Vec::new(),
            torn_lines: Vec::new(),
            rejects: Vec::new(),
            warnings: Vec::new(),
            rows_read: 0,
            other_tables: Vec::new(),
            picks_table: feed.table.is_some(),
        };
        let is_extract = feed.format() == Format::Extract;
        let mut decoder = None;
        if let Some(dump) = feed.bootstrap.as_ref().filter(|_| self.needs_bootstrap) {
            decoder = Some(bootstrap::read(self, dump, &self.bootstrap_files, &self.files, &mut batch)?);
        }
        // An extract is set against the journal, so that must hold the bootstrap first.
        if is_extract && decoder.is_none() {
            let (time, files) =
                extract::names::take_earliest(&mut self.files, feed, self.run.as_of, batch.loaded_at)?;
            decoder = Some(extract::read(self, journal, time, &files, &mut batch)?);
        } else if !is_extract && !self.files.is_empty() {
            let changes = Decoder::new(feed, format::Reading::Changes)?;
            let reading = Reading {
                decoder: &changes,
                files: &self.files,
                earlier: Some(&self.ledger),
                max_spills: SPILLS_PER_COMMIT,
                sieve: &Ok,
            };
            let (before, count) = (batch.rows_read, reading.read_into(&mut batch)?);
            self.files.drain(..count);
            decoder = if batch.rows_read > before { Some(changes) } else { decoder };
        }
        self.needs_bootstrap = false;
        self.commit(batch, decoder.as_ref(), journal, report, meanwhile)
    }

    fn commit(
        &mut self,
        mut batch: Batch,
        decoder: Option<&Decoder>,
        journal: &mut Journal,
        report: &mut FeedReport,
        meanwhile: impl FnOnce(&Journal),
    ) -> Result<()> {
        let (feed, schema) = (self.feed, batch.appender.schema());
        if batch.appender.state.position == 0 {
            // Without a change there is no journal to make, and the files will be looked at again.
            if let (Some(table), false) = (&feed.table, batch.other_tables.is_empty()) {
                batch.warnings.push(format!(
                    "no record is of the table \"{table}\"; the feed has {}",
                    batch.other_tables.join(", ")
                ));
            } else if batch.warnings.is_empty() && batch.rejects.is_empty() {
                batch.warnings.push("its files hold no changes, so there are no tables yet".into());
            }
            report.warnings.extend(batch.warnings);
            return batch
                .rejects
                .first()
                .map_or(Ok(()), |reject| Err(reject.to_error().at("every record is bad")));
        }
        let seen: Vec<_> = source_fields(&schema)
            .map(|field| field.name().clone())
            .chain(batch.appender.state.excluded.clone())
            .collect();
        decoder.iter().try_for_each(|decoder| decoder.check_names(&seen))?;
        for (name, dimension) in self.run.config.dimensions_of(self.name) {
            Layout::new(&dimension.rules(feed)?, &batch.appender.key(), &schema)
                .map_err(|error| error.at(format!("[dimensions.{name}]")))?;
        }
        if let Some((origin, line)) = batch.torn_lines.first() {
            // Its writer was in the middle of that line. Take the half back, and start over.
            journal.retract_line(origin, *line, self.run.budget)?;
            let appender = Appender::new(journal, &feed.key, feed.order(), self.run.budget);
            self.ledger.0.get_mut(origin).into_iter().for_each(Seen::leave_open_line);
            appender.commit(journal, self.ledger.to_bytes()?)?;
            return Err(Error::new(ErrorKind::Conflict, format!("{origin} grew within its last line")));
        }

        let added = source_fields(&schema)
            .skip(source_fields(&journal.table.schema).count())
            .map(|field| field.name())
            .join(", ");
        if journal.state().is_some() && !added.is_empty() {
            batch.warnings.push(format!(
                "new columns: {added}; if one is an old column under a new name, say so in `rename`"
            ));
        }
        let load = RecentLoad {
            loaded_at: batch.loaded_at,
            files: batch.files.len() as u64,
            changes: (batch.appender.state.position - journal.position()) as u64,
            rejects: batch.rejects.len() as u64,
        };
        if !batch.rejects.is_empty() {
            batch.appender.add_rejects(&rejects_table(&batch.rejects, batch.loaded_at)?)?;
            let (count, first) = (load.rejects, batch.rejects[0].to_error());
            let rest = if self.run.is_rehearsal {
                String::new()
            } else {
                format!("; the table rejects.{} has them all", self.name)
            };
            batch
                .warnings
                .push(format!("bad records set aside: {count}, starting with {}{rest}", first.message()));
        }
        let state = &mut batch.appender.state;
        state.loads.drain(..state.loads.len().saturating_sub(RECENT_LOADS - 1));
        state.loads.push(load);
        state.meaning = feed.meaning();
        state.renamed = feed.rename.iter().map(|(old, new)| (old.to_lowercase(), new.clone())).collect();
        self.ledger.0.extend(batch.files);
        batch.appender.commit_during(journal, self.ledger.to_bytes()?, meanwhile)?;

        report.files += load.files;
        report.read += batch.rows_read;
        report.journaled += load.changes;
        report.rejected += load.rejects;
        report.warnings.extend(batch.warnings);
        journal.tidy()
    }
}

/// A journal's changes belong together only while the key and the order stay the same.
fn check_settings(feed: &Feed, journal: &Journal) -> Result<()> {
    let Some(state) = journal.state() else { return Ok(()) };
    let has_same_key =
        feed.key.len() == state.key.len() && feed.key.iter().zip(&state.key).all(|(a, b)| same_name(a, b));
    let (was, is) = match () {
        () if !has_same_key => (format!("key = {:?}", state.key), format!("key = {:?}", feed.key.0)),
        () if feed.order() != state.order => {
            (format!("changes ordered by {}", state.order), format!("changes ordered by {}", feed.order()))
        }
        () => return Ok(()),
    };
    Err(Error::usage(format!("the journal was made with {was}, and the configuration now has {is}"))
        .with_hint(
            "change it back (`rename` can follow a column's new name), or load the source as a new feed",
        ))
}

fn rejects_table(rejects: &[Reject], loaded_at: i64) -> Result<RecordBatch> {
    let text = |of: fn(&Reject) -> Option<String>| {
        Arc::new(rejects.iter().map(of).collect::<StringArray>()) as ArrayRef
    };
    let columns = vec![
        text(|reject| Some(reject.origin.to_string())),
        Arc::new(Int64Array::from_iter_values(rejects.iter().map(|reject| reject.line))),
        text(|reject| reject.problem.column.clone()),
        text(|reject| Some(reject.problem.reason())),
        text(|reject| reject.record.clone()),
        from_integers(Int64Array::from_value(loaded_at, rejects.len()), &timestamp())?,
    ];
    Ok(RecordBatch::try_new(rejects_schema(), columns)?)
}
