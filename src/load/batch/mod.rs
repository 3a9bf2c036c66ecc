//! A batch: all that one commit to a journal will hold.

mod finish;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use bytesize::ByteSize;

use super::LoadContext;
use super::decode::{
    BlockDecoder, BlockSource, Demand, Destination, PreparedBlock, bytes_of_reject, decode_into,
};
use super::extract::UnchangedRowFilter;
use super::file_blocks::{FileBlocks, FileRead, FinishedFiles};
use super::preflight::Sample;
use crate::config::Feed;
use crate::error::{Error, Result};
use crate::format::{Decoder, InputKind, Reject};
use crate::journal::{AdmissionCheck, Appender, JournalSnapshot, MostSkew, ScopeAtTime, SortedBlock};
use crate::model::arrays::same_name;
use crate::model::time::{MICROS_PER_DAY, format_micros, parse_instant};
use crate::source::{FileLedger, ReadListener, SourceFile, SourcePosition};
use crate::warehouse::FeedTables;

/// A backlog of files commits whenever it has filled the memory this many times and a file has ended.
const SPILLS_PER_COMMIT: usize = 8;

pub struct Batch<'a> {
    context: LoadContext<'a>,
    name: &'a str,
    feed: &'a Feed,
    began: Instant,
    appender: Appender,
    decoder: BlockDecoder,
    /// The decoder of the last records, whose options are checked against the columns in the end.
    last_used_decoder: Option<Arc<Decoder>>,
    on_read: ReadListener,
    files_read: u64,
    records_read: u64,
    passed_over: u64,
    rejects: Vec<Reject>,
    reject_bytes: usize,
    /// The file and number of each last line that is cut short, and is left for its writer to finish.
    unfinished_lines: Vec<(Arc<str>, i64)>,
    /// The files whose last line, without a line break, is among the rejects.
    rejected_open_lines: Vec<Arc<str>>,
    /// Tables in the feed that it does not take.
    skipped_tables: BTreeSet<String>,
    /// For extracts with `scope` or `extract_by`: the scopes that each file has rows of.
    scopes: BTreeMap<Arc<str>, BTreeSet<ScopeAtTime>>,
    warnings: Vec<String>,
}

impl<'a> Batch<'a> {
    /// `kind` says what the first records will stand for.
    pub fn new(context: &LoadContext<'a>, tables: &FeedTables<'a>, kind: InputKind) -> Result<Self> {
        Self::on(context, tables.name(), tables.journal.snapshot(), kind)
    }

    /// A batch that comes after the changes of `journal`.
    pub fn on(
        context: &LoadContext<'a>,
        feed_name: &str,
        journal: JournalSnapshot,
        kind: InputKind,
    ) -> Result<Self> {
        let (name, feed) = context.command.config.feed(feed_name)?;
        // Loads stay in order even if the clock does not.
        let last_load = journal.state().loads.last().map_or(i64::MIN, |load| load.loaded_at);
        if !context.options.trust_order {
            check_clock(context.command.now(), last_load)?;
        }
        let most_skew = if context.options.trust_order { None } else { Some(MostSkew::of(feed)) };
        let admission = Arc::new(AdmissionCheck::new(journal.clone(), most_skew)?);
        let decoder = BlockDecoder {
            decoder: new_decoder(context, feed, kind)?,
            unchanged_rows: None,
            admission: admission.clone(),
            schema: journal.schema().clone(),
            loaded_at: context.command.now().max(last_load + 1),
        };
        Ok(Self {
            context: context.clone(),
            name,
            feed,
            began: Instant::now(),
            appender: Appender::new(journal, feed, admission, context.command.budget),
            decoder,
            last_used_decoder: None,
            on_read: Arc::new(|_| ()),
            files_read: 0,
            records_read: 0,
            passed_over: 0,
            rejects: Vec::new(),
            reject_bytes: 0,
            unfinished_lines: Vec::new(),
            rejected_open_lines: Vec::new(),
            skipped_tables: BTreeSet::new(),
            scopes: BTreeMap::new(),
            warnings: Vec::new(),
        })
    }

    pub fn context(&self) -> &LoadContext<'a> {
        &self.context
    }

    pub fn feed_name(&self) -> &'a str {
        self.name
    }

    pub fn feed(&self) -> &'a Feed {
        self.feed
    }

    pub fn loaded_at(&self) -> i64 {
        self.decoder.loaded_at
    }

    /// The time that `--as-of` gives.
    pub fn as_of(&self) -> Result<Option<i64>> {
        as_of(&self.context, self.feed)
    }

    /// Whether it should commit, though there is more to read.
    pub fn is_due(&self) -> bool {
        self.context.is_batch_due(self.began)
    }

    pub fn appender(&self) -> &Appender {
        &self.appender
    }

    pub fn appender_mut(&mut self) -> &mut Appender {
        &mut self.appender
    }

    pub fn into_appender(self) -> Appender {
        self.appender
    }

    /// Adds changes that no record holds as they are.
    pub fn add_changes(&mut self, changes: RecordBatch) -> Result<()> {
        self.appender.add(SortedBlock::new(changes, &self.feed.key)?)?;
        if self.appender.waiting_bytes() >= self.context.command.budget.sort_bytes() {
            self.appender.spill()?;
        }
        Ok(())
    }

    /// Takes the changes so far out of the batch. They can be read for as long as the result is kept.
    pub fn take_changes(&mut self) -> Result<Appender> {
        let budget = self.context.command.budget;
        let mut empty =
            Appender::new(self.appender.base().clone(), self.feed, self.decoder.admission.clone(), budget);
        empty.state_mut().excluded.clone_from(&self.appender.state().excluded);
        // The batch is about to fill its memory again.
        if self.appender.waiting_bytes() > budget.sort_bytes() / 2 {
            self.appender.spill()?;
        }
        Ok(std::mem::replace(&mut self.appender, empty))
    }

    /// Notes in the journal which scopes each file has had since they were last taken.
    pub fn record_extract_files(&mut self) -> Result<()> {
        for (origin, scopes) in &self.scopes {
            self.appender.add_extract_file(origin, self.decoder.loaded_at, scopes)?;
        }
        Ok(())
    }

    /// The hashes of the scopes in the extract of each time.
    pub fn take_scopes(&mut self) -> BTreeMap<i64, BTreeSet<u64>> {
        let mut by_time: BTreeMap<i64, BTreeSet<u64>> = BTreeMap::new();
        for (time, scope) in std::mem::take(&mut self.scopes).into_values().flatten() {
            by_time.entry(time).or_default().insert(scope);
        }
        by_time
    }

    pub fn records_read(&self) -> u64 {
        self.records_read
    }

    pub fn rejects(&self) -> &[Reject] {
        &self.rejects
    }

    pub fn has_records(&self) -> bool {
        self.records_read > 0 || !self.rejects.is_empty()
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub fn listen(&mut self, on_read: ReadListener) {
        self.on_read = on_read;
    }

    /// Says what the records from here on stand for.
    pub fn set_input_kind(&mut self, kind: InputKind) -> Result<()> {
        self.decoder.decoder = new_decoder(&self.context, self.feed, kind)?;
        Ok(())
    }

    pub fn set_filter(&mut self, unchanged_rows: Option<Arc<UnchangedRowFilter>>) {
        self.decoder.unchanged_rows = unchanged_rows;
    }

    pub fn set_source_position(&mut self, position: SourcePosition) -> Result<()> {
        self.appender.set_source_position(position)
    }

    pub fn set_ledger(&mut self, ledger: &FileLedger) -> Result<()> {
        self.appender.set_ledger(ledger)
    }

    pub fn read_blocks(&mut self, source: &mut dyn BlockSource) -> Result<()> {
        let memory = self.context.command.budget.sort_bytes();
        if self.context.takes_sample {
            return decode_into(&mut Sample(source), self, memory);
        }
        decode_into(source, self, memory)
    }

    /// Reads the files, or of a large backlog of changes the first few.
    pub fn read_files(&mut self, read: FileRead) -> Result<FinishedFiles> {
        let mut finished = match self.context.remote_decoder {
            Some(remote) if !read.files.iter().any(SourceFile::is_standard_input) => {
                remote.read_files(read, self)?
            }
            _ => self.read_files_here(read)?,
        };
        for (name, progress) in &mut finished.files {
            progress.open_line_was_bad |= self.rejected_open_lines.iter().any(|file| **file == **name);
            if let Some((_, line)) = self.unfinished_lines.iter().find(|(file, _)| **file == **name) {
                progress.leave_open_line();
                self.warnings.push(format!(
                    "{name}, line {line}: the last record is not complete, so it is left for the next load"
                ));
            }
        }
        self.files_read += finished.files.len() as u64;
        Ok(finished)
    }

    fn read_files_here(&mut self, read: FileRead) -> Result<FinishedFiles> {
        let context = self.context.clone();
        let began = self.began;
        let is_enough = |demand: Demand| {
            read.ledger.is_some() && (demand.spills >= SPILLS_PER_COMMIT || context.is_batch_due(began))
        };
        let decoder = self.decoder.decoder.clone();
        let mut blocks = FileBlocks::new(read, &decoder, self.on_read.clone(), &is_enough);
        self.read_blocks(&mut blocks)?;
        Ok(blocks.into_finished())
    }

    /// Notes which source table the records are of, and refuses a feed that mixes several unasked.
    fn note_table(&mut self, table: String, is_taken: bool) -> Result<()> {
        if !is_taken {
            self.skipped_tables.insert(table);
            return Ok(());
        }
        let known = self.appender.state_mut().source_table.get_or_insert_with(|| table.clone());
        // Some records, and older journals, name a table without its schema.
        let lacks_schema_of = |bare: &str, qualified: &str| {
            qualified.split_once('.').is_some_and(|(_, name)| same_name(bare, name))
        };
        if lacks_schema_of(known, &table) {
            known.clone_from(&table);
        }
        if self.feed.table.is_some() || same_name(known, &table) || lacks_schema_of(&table, known) {
            return Ok(());
        }
        Err(Error::input(format!("the feed mixes the changes of the tables `{known}` and `{table}`")).with_hint(format!(
            "give each its own feed with table = \"{known}\"; a glob such as \"{{{known},{table}}}\" takes several as one"
        )))
    }

    fn add_rejects(&mut self, rejects: Vec<Reject>) -> Result<()> {
        self.reject_bytes += rejects.iter().map(bytes_of_reject).sum::<usize>();
        self.rejects.extend(rejects);
        let most = self.decoder.decoder.max_rejects;
        match self.rejects.get(most as usize) {
            None => self.check_size_of_rejects(),
            Some(first) if most == 0 => Err(first.to_error()),
            Some(last) => Err(last
                .to_error()
                .at(format!("more than max_rejects = {most} records are bad, the last of them"))),
        }
    }

    fn check_size_of_rejects(&self) -> Result<()> {
        let most = self.context.command.budget.undivided_bytes();
        if self.reject_bytes <= most {
            return Ok(());
        }
        let place = format!(
            "the bad records take more than {}, which is all that --memory allows them; the first of them",
            ByteSize(most as u64)
        );
        let hint = "correct the records or the feed's options, or load with more --memory";
        Err(self.rejects[0].to_error().at(place).with_hint(hint))
    }
}

impl Destination for Batch<'_> {
    fn block_decoder(&self) -> BlockDecoder {
        BlockDecoder { schema: self.appender.schema(), ..self.decoder.clone() }
    }

    fn accept(&mut self, changes: PreparedBlock) -> Result<()> {
        if changes.is_open_line
            && changes.records == 0
            && let Some(bad) = changes.diagnostics.rejects.first()
        {
            if bad.problem.is_cut_short && changes.may_grow {
                self.unfinished_lines.push((bad.origin.clone(), bad.line));
                return Ok(());
            }
            self.rejected_open_lines.push(bad.origin.clone());
        }
        for (table, is_taken) in changes.diagnostics.tables {
            self.note_table(table, is_taken)?;
        }
        let excluded = &mut self.appender.state_mut().excluded;
        for name in changes.diagnostics.excluded {
            if !excluded.contains(&name) {
                excluded.push(name);
            }
        }
        self.add_rejects(changes.diagnostics.rejects)?;
        if !changes.scopes.is_empty() {
            self.scopes.entry(changes.origin).or_default().extend(changes.scopes);
        }
        self.passed_over += changes.diagnostics.passed_over;
        if changes.records > 0 || changes.diagnostics.passed_over > 0 {
            self.records_read += changes.records as u64;
            self.last_used_decoder = Some(self.decoder.decoder.clone());
        }
        changes.sorted.into_iter().try_for_each(|block| self.appender.add(block))
    }

    fn held_bytes(&self) -> usize {
        self.appender.waiting_bytes()
    }

    fn spill(&mut self) -> Result<()> {
        self.appender.spill()
    }
}

/// Where `time` is `now()`, the time of `--as-of` takes the place of the load's.
fn new_decoder(context: &LoadContext, feed: &Feed, mut kind: InputKind) -> Result<Arc<Decoder>> {
    if matches!(kind, InputKind::Changes)
        && feed.is_dated_by_load()
        && let Some(time) = as_of(context, feed)?
    {
        kind = InputKind::ChangesAt(time);
    }
    Ok(Arc::new(Decoder::new(feed, kind)?))
}

fn as_of(context: &LoadContext, feed: &Feed) -> Result<Option<i64>> {
    let Some(text) = &context.options.as_of else { return Ok(None) };
    let time = parse_instant(text, None, feed.timezone.unwrap_or_default())
        .map_err(|error| Error::usage(format!("--as-of {text:?} {}", error.message())))?;
    if time > context.command.now() + MICROS_PER_DAY {
        return Err(Error::usage(format!("--as-of {text:?} is more than a day in the future"))
            .with_hint("give the time at which the rows were read from their source"));
    }
    Ok(Some(time))
}

/// Whatever has no time of its own would be dated after the last load, however wrong its clock was.
fn check_clock(now: i64, last_load: i64) -> Result<()> {
    if now >= last_load.saturating_sub(MICROS_PER_DAY) {
        return Ok(());
    }
    let now = format_micros(now);
    let last_load = format_micros(last_load);
    Err(Error::input(format!(
        "the clock says {now}, which is more than a day before the last load at {last_load}"
    ))
    .with_hint(
        "correct the clock; if it was wrong at the last load, --trust-order goes on from that load's time",
    ))
}
