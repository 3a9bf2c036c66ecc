//! A feed's input that is no stream: its bootstrap, its new files, or a database's table as an extract.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::batch::Batch;
use super::file_blocks::{FileRead, FinishedFiles};
use super::new_files::{NewFiles, TimeSource, find_new_files, progress_of_copy};
use super::{LoadContext, bootstrap, extract, reload};
use crate::config::{Bootstrap, Feed, Format, Postgres, Source};
use crate::error::{Error, Result};
use crate::format::InputKind;
use crate::source::{
    FileLedger, FileVersion, Listing, ReadListener, SourceFile, discover, fetch_ahead, list,
};
use crate::storage::with_waiting_threads;
use crate::warehouse::{FeedReport, FeedTables, Stage};

#[derive(Default)]
pub struct FileInput<'a> {
    /// What is still to read in this round, once that has been looked up.
    backlog: Option<Backlog<'a>>,
    /// The new extracts as of the last round. While they keep changing, they are being written.
    last_listing: Vec<(String, FileVersion)>,
    has_used_standard_input: bool,
}

impl<'a> FileInput<'a> {
    pub fn begin_round(&mut self) {
        self.backlog = None;
    }

    pub fn has_used_standard_input(&self) -> bool {
        self.has_used_standard_input
    }

    /// `None` once all has been read.
    pub fn next_batch(
        &mut self,
        context: &LoadContext<'a>,
        tables: &mut FeedTables<'a>,
        report: &mut FeedReport,
    ) -> Result<Option<Batch<'a>>> {
        if context.is_stopping() {
            return Ok(None);
        }
        let backlog = match &mut self.backlog {
            Some(backlog) => backlog,
            None => {
                let mut backlog = Backlog::find(context, tables, report)?;
                // Half an extract would delete the other half of the keys.
                if context.follow.is_some() && tables.feed().format() == Format::Extract {
                    let listing: Vec<_> =
                        backlog.files.iter().map(|file| (file.name.clone(), file.version.clone())).collect();
                    if listing != self.last_listing {
                        backlog.files.clear();
                    }
                    self.last_listing = listing;
                }
                self.has_used_standard_input |= backlog.files.iter().any(SourceFile::is_standard_input);
                self.backlog.insert(backlog)
            }
        };
        backlog.next_batch(context, tables, report)
    }
}

struct Backlog<'a> {
    ledger: FileLedger,
    /// Whether the ledger has news that no batch has taken along yet.
    has_changed_ledger: bool,
    bootstrap: Option<(&'a Bootstrap, Vec<SourceFile>)>,
    files: Vec<SourceFile>,
    times_in_files: extract::TimesInFiles,
    /// The files that repeat one of those, each with that one's name.
    copies: Vec<(SourceFile, String)>,
    table: Option<&'a Postgres>,
    on_read: ReadListener,
}

impl<'a> Backlog<'a> {
    fn find(context: &LoadContext, tables: &FeedTables<'a>, report: &mut FeedReport) -> Result<Self> {
        let feed = tables.feed();
        let config = context.command.config;
        let journal = &tables.journal;
        let list_files = || match &feed.path {
            Some(path) => list(path, &config.folder, &config.stores),
            None => Ok(Listing::default()),
        };
        let (mut ledger, listing) = with_waiting_threads(journal.location(), 2, || {
            let (ledger, listing) = rayon::join(|| journal.ledger(), list_files);
            Ok((ledger?, listing?))
        })?;
        // An object store has no folders, so a mistyped one looks like an empty one.
        if let Some(path) = &feed.path
            && listing.files.is_empty()
            && ledger.is_empty()
            && context.follow.is_none()
        {
            report.warn(format!("there are no files at \"{path}\""));
        }
        let new = files_to_read(context, feed, listing, &mut ledger)?;
        for warning in new.warnings {
            report.warn(warning);
        }
        let bootstrap = bootstrap_to_read(context, tables, &ledger)?;
        let all_files = new.files.iter().chain(bootstrap.iter().flat_map(|(_, files)| files));
        let on_read =
            progress_listener(context, tables.name(), all_files.map(|file| file.version.size).sum());
        let table = if let Source::Table(options) = feed.source()? { Some(options) } else { None };
        Ok(Self {
            ledger,
            has_changed_ledger: new.has_changed_ledger,
            bootstrap,
            files: new.files,
            times_in_files: extract::TimesInFiles::default(),
            copies: new.copies,
            table,
            on_read,
        })
    }

    fn next_batch(
        &mut self,
        context: &LoadContext<'a>,
        tables: &mut FeedTables<'a>,
        report: &mut FeedReport,
    ) -> Result<Option<Batch<'a>>> {
        while self.bootstrap.is_some() || !self.files.is_empty() || self.has_changed_ledger {
            let mut batch = Batch::new(context, tables, InputKind::Changes)?;
            batch.listen(self.on_read.clone());
            let bootstrap = self.bootstrap.clone();
            let finished = self.read_into(&mut batch)?;
            if let Some((name, line)) = finished.torn_lines.first() {
                // Its writer was in the middle of that line. Take the half back, and read again.
                drop(batch);
                if let Some(progress) = self.ledger.get_mut(name) {
                    progress.leave_open_line();
                }
                tables.journal.retract_line(name, *line, &self.ledger, context.command.budget)?;
                self.bootstrap = bootstrap;
                continue;
            }
            self.record(finished);
            batch.set_ledger(&self.ledger)?;
            return Ok(Some(batch));
        }
        match self.table.take() {
            Some(options) => extract::read_table(context, tables, options, report),
            None => Ok(None),
        }
    }

    /// Reads one commit's worth.
    fn read_into(&mut self, batch: &mut Batch) -> Result<FinishedFiles> {
        let is_extract = batch.feed().format() == Format::Extract;
        let mut finished = FinishedFiles::default();
        if let Some((options, files)) = self.bootstrap.take() {
            finished = bootstrap::read(options, &files, self.files.first(), batch)?;
            // An extract is set against the journal, so that must hold the bootstrap first.
            if is_extract {
                return Ok(finished);
            }
        }
        if self.files.is_empty() {
            return Ok(finished);
        }
        // Extracts and dated files are read one by one, which would be too late for this.
        if batch.context().remote_decoder.is_none() {
            fetch_ahead(&mut self.files)?;
        }
        if is_extract {
            return extract::read_earliest(&mut self.files, &mut self.times_in_files, batch);
        }
        let changes = if batch.feed().is_dated_by_name() {
            self.read_dated_changes(batch)?
        } else {
            self.read_changes(batch)?
        };
        if changes.torn_lines.is_empty() {
            self.files.drain(..changes.files.len());
        }
        finished.files.extend(changes.files);
        finished.torn_lines = changes.torn_lines;
        Ok(finished)
    }

    fn read_changes(&self, batch: &mut Batch) -> Result<FinishedFiles> {
        let feed = batch.feed();
        batch.set_input_kind(InputKind::Changes)?;
        let mut finished = batch.read_files(FileRead { files: &self.files, ledger: Some(&self.ledger) })?;
        let mut has_reload = false;
        for (_, progress) in finished.files.iter_mut().filter(|(name, _)| feed.format().is_full_load(name)) {
            progress.epochs = feed.epochs.len();
            has_reload |= progress.epochs > 0;
        }
        if has_reload {
            reload::add_truncates(batch)?;
        }
        Ok(finished)
    }

    /// For files whose records all have the time of the file.
    fn read_dated_changes(&self, batch: &mut Batch) -> Result<FinishedFiles> {
        let mut finished = FinishedFiles::default();
        for times in extract::times_of_changed_rows(&self.files, batch)?.chunk_by(i64::eq) {
            let files = &self.files[finished.files.len()..][..times.len()];
            batch.set_input_kind(InputKind::ChangesAt(times[0]))?;
            let part = batch.read_files(FileRead { files, ledger: Some(&self.ledger) })?;
            let is_cut_short = part.files.len() < files.len();
            finished.files.extend(part.files);
            finished.torn_lines.extend(part.torn_lines);
            if is_cut_short || batch.is_due() {
                break;
            }
        }
        Ok(finished)
    }

    fn record(&mut self, finished: FinishedFiles) {
        self.has_changed_ledger = false;
        let names: HashSet<_> = finished.files.iter().map(|(name, _)| name.clone()).collect();
        for (name, progress) in finished.files {
            self.ledger.record(name, progress);
        }
        for (copy, original) in self.copies.extract_if(.., |(_, original)| names.contains(original)) {
            // If the original has grown meanwhile, the next load looks at the copy again.
            if let Some(progress) = self.ledger.get(&original)
                && progress.version.size == copy.version.size
            {
                let progress = progress_of_copy(&copy, &original, progress);
                self.ledger.record(copy.name, progress);
            }
        }
    }
}

fn files_to_read(
    context: &LoadContext,
    feed: &Feed,
    listing: Listing,
    ledger: &mut FileLedger,
) -> Result<NewFiles> {
    let mut listed = listing.files;
    if listed.iter().any(SourceFile::is_standard_input) {
        listed = in_place_of_standard_input(context, listed)?;
    }
    let leftover = reload::find_leftover(&listed, ledger, feed);
    let mut new = find_new_files(&listed, ledger, feed, TimeSource::of(feed)?)?;
    if reload::begin(&new.files, ledger, feed)? {
        if let Some(name) = leftover {
            return Err(reload::leftover_error(&name));
        }
        new = find_new_files(&listed, ledger, feed, TimeSource::of(feed)?)?;
    }
    if feed.format() == Format::Extract {
        new.files = extract::whole_extracts(listed, &new.files);
        let waiting = extract::hold_back_unfinished(&mut new.files, &listing.unfinished);
        // Under `--follow` that is usual, and would be said in every round.
        if context.follow.is_none() {
            new.warnings.extend(waiting);
        }
    }
    Ok(new)
}

fn bootstrap_to_read<'a>(
    context: &LoadContext,
    tables: &FeedTables<'a>,
    ledger: &FileLedger,
) -> Result<Option<(&'a Bootstrap, Vec<SourceFile>)>> {
    let feed = tables.feed();
    let state = tables.journal.state();
    let Some(options) = &feed.bootstrap else { return Ok(None) };
    if state.is_some_and(|state| state.is_bootstrapped) {
        return Ok(None);
    }
    let config = context.command.config;
    let files = discover(&options.path, &config.folder, &config.stores)?;
    // One that was retracted stays out until it changes.
    let was_retracted = state.is_some_and(|state| state.bootstrap_time.is_some());
    if was_retracted
        && find_new_files(&files, &mut ledger.clone(), feed, TimeSource::Records)?.files.is_empty()
    {
        return Ok(None);
    }
    Ok(Some((options, files)))
}

/// What a feed whose `path` is "-" reads in this load.
fn in_place_of_standard_input(context: &LoadContext, listed: Vec<SourceFile>) -> Result<Vec<SourceFile>> {
    if context.skips_standard_input()? {
        return Ok(Vec::new());
    }
    if context.follow.is_some() {
        return Err(Error::usage("standard input cannot be followed").with_hint("load it without --follow"));
    }
    match &context.batches {
        Some(batches) => Ok(vec![SourceFile::of_batches(batches.clone())]),
        None => Ok(listed),
    }
}

fn progress_listener(context: &LoadContext, feed: &str, total_bytes: u64) -> ReadListener {
    let progress = context.command.progress.clone();
    let feed = feed.to_owned();
    let done = AtomicU64::new(0);
    Arc::new(move |bytes| {
        progress(Stage::Reading, &feed, done.fetch_add(bytes, Ordering::Relaxed) + bytes, total_bytes)
    })
}
