//! Turns a full extract into its differences from what the journal says the table was at that time.
//!
//! Memory holds one 64-bit entry for each living key: a hash of the key and its values. A row of the
//! extract that has an entry is unchanged and is dropped as it is decoded. The rest are changes. An
//! entry that no row met, of a key without a change, is a delete.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int32Type;
use rayon::prelude::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::bootstrap::locate;
use super::capture::{Batch, Capture};
use super::read::Reading;
use crate::config::Share;
use crate::error::{Error, Result};
use crate::format::{self, Decoder};
use crate::journal::{Chunk, File, Journal, place_of};
use crate::model::arrays::{batch_of, column, column_names, find_column, from_integers, integers, same_name};
use crate::model::change::{
    CHANGE_ID, KNOWN, LINE, LOADED_AT, OP, ORIGIN, Op, ROW_HASH, SEQUENCE, TIME, is_own_column, source_fields,
};
use crate::model::expression::Expression;
use crate::model::fingerprint::fingerprints;
use crate::model::names::Patterns;
use crate::model::order::{self, describe};
use crate::model::sorted::{KeyRange, Sorted, Wanted, key_set, runs, seek};
use crate::model::time::format_micros;
use crate::model::types::timestamp;
use crate::source::SourceFile;

const DEFAULT_MAX_DELETES: Share = Share::Percent(50.0);

pub fn read(
    capture: &Capture,
    journal: &Journal,
    time: i64,
    files: &[SourceFile],
    batch: &mut Batch,
) -> Result<Decoder> {
    let name = if let [only] = files {
        only.name.as_str()
    } else {
        files[0].name.rsplit_once('/').map_or("", |(folder, _)| folder)
    };
    let decoder = Decoder::new(capture.feed, format::Reading::Extract(time))?;
    if let Some(latest) = batch.appender.state.bootstrap_time.filter(|&latest| time < latest) {
        return Err(Error::input(format!(
            "{name} is older than the bootstrap, which reaches to {}",
            format_micros(latest)
        ))
        .with_hint("the bootstrap comes before every extract; take this one out of the feed"));
    }
    let next = batch.appender.state.extracts.range(time + 1..).next().map(|(time, width)| (*time, *width));
    let past = Past::new(journal, time, next.map(|(time, _)| time), capture.run.budget.file_rows(1, 64))?;
    let (known, hasher) = (past.entries()?, RowHasher::new(capture, journal)?);

    let sieve = |changes: RecordBatch| {
        let key = capture
            .feed
            .key
            .iter()
            .filter_map(|name| Some(changes.column(find_column(changes.schema_ref(), name)?).clone()));
        let (keys, hashes) = (order::encode(&key.collect::<Vec<_>>())?, hasher.hash(&changes)?);
        let entries: Vec<_> =
            hashes.iter().enumerate().map(|(row, &hash)| entry(keys.value(row), hash)).collect();
        let places = known.find_all(&entries);
        if let Some(row) = places.iter().position(|place| place.is_some_and(|place| known.meet(place))) {
            return Err(repeated(
                name,
                format!("\n  key {} at {}", describe(keys.value(row)), place_of(&changes, row)),
            ));
        }
        let columns = column_names(changes.schema_ref()).into_iter().zip(changes.columns().iter().cloned());
        let hashes: ArrayRef =
            Arc::new(Int64Array::from_iter_values(hashes.into_iter().map(|hash| hash as i64)));
        let differs: BooleanArray = places.iter().map(|place| Some(place.is_none())).collect();
        Ok(filter_record_batch(&batch_of(columns.chain([(ROW_HASH.to_owned(), hashes)]))?, &differs)?)
    };
    Reading { decoder: &decoder, files, earlier: None, max_spills: usize::MAX, sieve: &sieve }
        .read_into(batch)?;
    if batch.rows_read == 0 && !capture.run.allows_deletes {
        return Err(Error::input(format!("{name} is empty, so it would delete every key"))
            .with_hint("replace or remove it; if the table really is empty, load with --allow-deletes"));
    }
    batch.appender.flush()?;

    let differences = past.compare(&known, batch, name)?;
    let deletes = differences.iter().map(|part| part.deleted.len()).sum::<usize>();
    check_deletes(capture, name, deletes, known.entries.len())?;
    for part in differences {
        add(batch, &part.deleted, Op::Delete, time, name)?;
        // The next extract stays as it was: where this one made a difference, that is undone there.
        if let Some((next_time, width)) = next {
            add(batch, &part.short_lived, Op::Delete, next_time, name)?;
            add(batch, &past.whole_rows(&part.restored, width)?, Op::Update, next_time, name)?;
        }
    }
    if batch.rejects.iter().any(|reject| reject.key.is_none()) {
        batch
            .warnings
            .push(format!("{name} deletes no key, because it has a bad record whose key cannot be read"));
    }
    let width = source_fields(&batch.appender.schema()).count();
    batch.appender.state.extracts.insert(time, width);
    Ok(decoder)
}

fn repeated(name: &str, places: String) -> Error {
    Error::input(format!("{name} repeats a key:{places}"))
        .with_hint("an extract has each key once; check `key`, or remove the extra row")
}

fn check_deletes(capture: &Capture, name: &str, deletes: usize, keys: usize) -> Result<()> {
    let (is_too_many, limit) = match capture.feed.max_deletes.unwrap_or(DEFAULT_MAX_DELETES) {
        Share::Keys(most) => (deletes as u64 > most, most.to_string()),
        Share::Percent(most) => (100.0 * deletes as f64 > most * keys as f64, format!("\"{most}%\"")),
    };
    if is_too_many && !capture.run.allows_deletes {
        return Err(Error::input(format!(
            "{name} would delete {deletes} of {keys} keys, which is more than max_deletes = {limit}"
        ))
        .with_hint("check that the extract is complete; if it is, load with --allow-deletes"));
    }
    Ok(())
}

/// Adds `rows` as changes that the extract called `origin` implies.
fn add(batch: &mut Batch, rows: &Sorted, op: Op, time: i64, origin: &str) -> Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    let instant = |micros| from_integers(Int64Array::from_value(micros, rows.len()), &timestamp());
    let sequences = Arc::new(BinaryArray::new_repeated(sequence_at(time), rows.len()));
    let own = [
        (OP, Op::to_array(&vec![op; rows.len()])?),
        (TIME, instant(time)?),
        (SEQUENCE, sequences),
        (ORIGIN, Arc::new(StringArray::new_repeated(origin, rows.len()))),
        (LINE, Arc::new(Int64Array::new_null(rows.len()))),
        (LOADED_AT, instant(batch.loaded_at)?),
    ];
    let fields = rows.batch.schema_ref().fields().iter().map(|field| field.name().as_str());
    let kept: Vec<_> = fields
        .zip(rows.batch.columns().iter().cloned())
        .filter(|(name, _)| own.iter().all(|(own, _)| own != name))
        .collect();
    let is_filled = |(name, array): &(&str, ArrayRef)| *name != KNOWN || array.null_count() < array.len();
    batch.appender.add(Chunk::new(batch_of(kept.into_iter().filter(is_filled).chain(own))?, batch.key)?)?;
    if batch.appender.room() == 0 { batch.appender.spill() } else { Ok(()) }
}

fn sequence_at(time: i64) -> Vec<u8> {
    let mut sequence = Vec::new();
    order::push_instant(&mut sequence, time);
    sequence
}

fn entry(key: &[u8], row_hash: u64) -> u64 {
    xxh3_64_with_seed(key, row_hash)
}

/// Fingerprints the columns that are not noise to every dimension of the feed.
struct RowHasher {
    /// Each dimension's `noise`, and the columns that its `apply_when` reads all the same.
    noise: Vec<(Patterns, Vec<String>)>,
    key: Vec<String>,
    journal_columns: Vec<String>,
    /// Changes with the noise lists, so that no hash from before such a change passes for a match.
    salt: u64,
}

impl RowHasher {
    fn new(capture: &Capture, journal: &Journal) -> Result<Self> {
        let mut noise = Vec::new();
        for (_, dimension) in capture.run.config.dimensions_of(capture.name) {
            let rules = dimension.rules(capture.feed)?;
            let condition =
                rules.apply_when.as_deref().map(|text| Expression::parse("apply_when", text)).transpose()?;
            let named =
                [&rules.untracked, &rules.overwrite, &rules.fixed].into_iter().flat_map(|names| names.iter());
            noise.push((
                rules.noise.patterns("noise")?,
                condition.iter().flat_map(Expression::columns).chain(named).cloned().collect::<Vec<_>>(),
            ));
        }
        let journal_columns: Vec<_> =
            source_fields(&journal.table.schema).map(|field| field.name().clone()).collect();
        let lists: std::collections::BTreeSet<_> =
            noise.iter().map(|(noise, read)| (&noise.names.0, read)).collect();
        let salt = xxh3_64(&serde_json::to_vec(&lists)?);
        Ok(Self { noise, key: capture.feed.key.to_vec(), journal_columns, salt })
    }

    fn counts(&self, name: &str) -> bool {
        let is_in = |names: &[String]| names.iter().any(|own| same_name(own, name));
        let is_noise = !self.noise.is_empty()
            && self.noise.iter().all(|(noise, read)| noise.matches(name) && !is_in(read));
        !is_own_column(name) && !is_noise && !is_in(&self.key)
    }

    fn hash(&self, rows: &RecordBatch) -> Result<Vec<u64>> {
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let mut hashes =
            fingerprints(rows.num_rows(), names.zip(rows.columns()).filter(|(name, _)| self.counts(name)))?;
        // A column that a header lacks keeps its value, which is not the same as being NULL.
        let lacking = self.journal_columns.iter().filter(|name| {
            rows.column_by_name(KNOWN).is_some()
                && self.counts(name)
                && find_column(rows.schema_ref(), name).is_none()
        });
        let salt = lacking.fold(self.salt, |salt, name| salt ^ xxh3_64(name.to_lowercase().as_bytes()));
        hashes.iter_mut().for_each(|hash| *hash ^= salt);
        Ok(hashes)
    }
}

/// The entries of the living keys, sorted, with a mark for each that a row has met.
struct Known {
    entries: Vec<u64>,
    /// Where the entries that start with each run of top bits begin.
    starts: Vec<u32>,
    shift: u32,
    met: Vec<AtomicU64>,
}

impl Known {
    fn new(mut entries: Vec<u64>) -> Self {
        entries.par_sort_unstable();
        let bits = (entries.len() / 4).max(2).ilog2();
        let (shift, mut starts) = (64 - bits, vec![0; (1 << bits) + 1]);
        entries.iter().for_each(|entry| starts[(entry >> shift) as usize + 1] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        Self {
            met: (0..entries.len().div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
            entries,
            starts,
            shift,
        }
    }

    /// The place of each of `wanted`. Each step is a loop of its own, so that its cache misses overlap.
    fn find_all(&self, wanted: &[u64]) -> Vec<Option<usize>> {
        let bucket = |entry: &u64| {
            (
                self.starts[(entry >> self.shift) as usize] as usize,
                self.starts[(entry >> self.shift) as usize + 1] as usize,
            )
        };
        let mut places = Vec::with_capacity(wanted.len());
        for wanted in wanted.chunks(256) {
            let buckets: Vec<_> = wanted.iter().map(bucket).collect();
            let touched = buckets.iter().filter_map(|(start, end)| {
                self.entries[*start..*end].first().zip(self.entries[*start..*end].last())
            });
            std::hint::black_box(touched.fold(0, |sum, (first, last)| sum ^ first ^ last));
            places.extend(
                wanted
                    .iter()
                    .zip(buckets)
                    .map(|(entry, (start, end))| (start..end).find(|&at| self.entries[at] == *entry)),
            );
        }
        places
    }

    /// Marks the entry, and says whether it was marked before.
    fn meet(&self, place: usize) -> bool {
        self.met[place / 64].fetch_or(1 << (place % 64), Relaxed) & 1 << (place % 64) != 0
    }

    fn is_met(&self, place: usize) -> bool {
        self.met[place / 64].load(Relaxed) & 1 << (place % 64) != 0
    }
}

/// The journal as of an extract's time, one range of keys at a time.
struct Past<'a> {
    journal: &'a Journal,
    files: Vec<&'a File>,
    ranges: Vec<KeyRange>,
    sequence: Vec<u8>,
    next_sequence: Option<Vec<u8>>,
    range_rows: usize,
}

/// The keys of one range that are alive at the extract's time, each as the change that made it so.
struct Living {
    rows: Sorted,
    entries: Vec<u64>,
    /// The keys, alive or not, that have a change of their own at the next extract's time.
    changed_next: BinaryArray,
}

/// What an extract does to one range of keys, besides the changes that it holds.
struct Differences {
    deleted: Sorted,
    /// Keys that only this extract has, and that the next one must delete again.
    short_lived: Sorted,
    /// The changes that the next extract must repeat to undo this one's, with their ids.
    restored: Sorted,
}

impl<'a> Past<'a> {
    fn new(journal: &'a Journal, time: i64, next_time: Option<i64>, range_rows: usize) -> Result<Self> {
        let files: Vec<_> = journal.table.files.iter().collect();
        // A range reads a stretch of each run, so the more runs there are, the longer it should be.
        let ranges = if files.is_empty() {
            Vec::new()
        } else {
            journal.reader().ranges(&files, range_rows * (1 + files.len() / 100))?
        };
        Ok(Self {
            journal,
            files,
            ranges,
            sequence: sequence_at(time),
            next_sequence: next_time.map(sequence_at),
            range_rows,
        })
    }

    fn living(&self, range: &KeyRange) -> Result<Option<Living>> {
        let reader = self.journal.reader();
        if self.files.is_empty() {
            return Ok(None);
        }
        let has_hashes = reader.schema.field_with_name(ROW_HASH).is_ok();
        let schema = reader.columns(&[CHANGE_ID, OP, SEQUENCE, ROW_HASH][..3 + usize::from(has_hashes)])?;
        let parts = self
            .files
            .iter()
            .filter_map(|file| reader.read_file(file, &schema, Wanted::Range(range)).transpose());
        let all = Sorted::merge(&schema, &parts.collect::<Result<Vec<_>>>()?)?;
        let (ops, sequences) =
            (column(&all.batch, OP)?.as_string::<i32>(), column(&all.batch, SEQUENCE)?.as_binary::<i32>());
        let (ids, hashes) = (
            integers(column(&all.batch, CHANGE_ID)?)?,
            all.batch.column_by_name(ROW_HASH).map(|hashes| integers(hashes)).transpose()?,
        );

        let (mut rows, mut entries, mut changed_next) = (Vec::new(), Vec::new(), Vec::new());
        for run in runs(&all.keys) {
            if self
                .next_sequence
                .as_ref()
                .is_some_and(|next| run.clone().any(|row| sequences.value(row) == next))
            {
                changed_next.push(all.keys.value(run.start));
            }
            let last = run
                .filter(|&row| *sequences.value(row) <= *self.sequence)
                .max_by_key(|&row| (sequences.value(row), ids.value(row)));
            if let Some(row) = last.filter(|&row| Op::named(ops.value(row)).has_values()) {
                rows.push(row as u32);
                entries.push(entry(
                    all.keys.value(row),
                    hashes
                        .as_ref()
                        .filter(|hashes| hashes.is_valid(row))
                        .map_or(0, |hashes| hashes.value(row) as u64),
                ));
            }
        }
        let changed_next = BinaryArray::from_iter_values(changed_next);
        Ok(Some(Living {
            rows: all.with_columns(&reader.columns(&[CHANGE_ID])?)?.take(&rows.into())?,
            entries,
            changed_next,
        }))
    }

    fn entries(&self) -> Result<Known> {
        let all =
            std::sync::Mutex::new(Vec::with_capacity(self.files.iter().map(|file| file.facts.rows).sum()));
        self.ranges.par_iter().try_for_each(|range| {
            let entries = self.living(range)?.map(|living| living.entries).unwrap_or_default();
            all.lock().unwrap_or_else(std::sync::PoisonError::into_inner).extend(entries);
            Ok::<_, Error>(())
        })?;
        Ok(Known::new(all.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner)))
    }

    /// Sets the extract's changes, which `batch` has written, against the journal.
    fn compare(&self, known: &Known, batch: &Batch, name: &str) -> Result<Vec<Differences>> {
        let (reader, written) = (batch.appender.reader(), batch.appender.files.iter().collect::<Vec<_>>());
        if written.is_empty() && self.files.is_empty() {
            return Ok(Vec::new());
        }
        let key_columns = reader.columns(&[])?;
        let written_rows: usize = written.iter().map(|file| file.facts.rows).sum();
        let ranges = match written_rows > self.ranges.len() * self.range_rows / 2 {
            true => reader.ranges(
                &[&self.files[..], &written[..]].concat(),
                self.range_rows * (1 + written.len() / 100),
            )?,
            false => self.ranges.clone(),
        };
        // A row that was set aside is no delete. If not even its key could be read, any key may be its.
        let spared: Option<HashSet<_>> = batch.rejects.iter().map(|reject| reject.key.as_deref()).collect();

        let compare = |range: &KeyRange| -> Result<Option<Differences>> {
            let parts = written
                .iter()
                .filter_map(|file| reader.read_file(file, &key_columns, Wanted::Range(range)).transpose());
            let changed = Sorted::merge(&key_columns, &parts.collect::<Result<Vec<_>>>()?)?;
            if let Some(run) = runs(&changed.keys).find(|run| run.len() > 1) {
                return Err(repeated(name, locate(&reader, &written, changed.keys.value(run.start))?));
            }
            let Some(living) = self.living(range)? else { return Ok(None) };
            let is_unchanged_next = |key: &[u8]| {
                self.next_sequence.is_some() && !Wanted::Keys(&living.changed_next).contains(key)
            };
            let (mut deleted, mut restored, mut next) = (Vec::new(), Vec::new(), 0);
            for (row, place) in known.find_all(&living.entries).into_iter().enumerate() {
                let key = living.rows.keys.value(row);
                next = seek(&changed.keys, next, key);
                match (
                    place.is_some_and(|place| known.is_met(place)),
                    next < changed.len() && changed.keys.value(next) == key,
                ) {
                    (true, true) => return Err(repeated(name, locate(&reader, &written, key)?)),
                    (true, false) => continue,
                    (false, false) if spared.as_ref().is_none_or(|spared| spared.contains(key)) => continue,
                    (false, false) => deleted.push(row as u32),
                    (false, true) => {}
                }
                restored.extend(is_unchanged_next(key).then_some(row as u32));
            }
            let was_alive = |key: &[u8]| Wanted::Keys(&living.rows.keys).contains(key);
            Ok(Some(Differences {
                deleted: living
                    .rows
                    .take(&deleted.into())?
                    .with_columns(&self.journal.reader().columns(&[])?)?,
                short_lived: changed.filter(|row| {
                    is_unchanged_next(changed.keys.value(row)) && !was_alive(changed.keys.value(row))
                })?,
                restored: living.rows.take(&restored.into())?,
            }))
        };
        ranges.par_iter().map(compare).filter_map(Result::transpose).collect()
    }

    /// The changes that `chosen` names by key and id, as an extract with `width` columns would repeat them.
    fn whole_rows(&self, chosen: &Sorted, width: usize) -> Result<Sorted> {
        let reader = self.journal.reader();
        let ids: HashSet<_> = integers(column(&chosen.batch, CHANGE_ID)?)?.values().iter().copied().collect();
        let keys = key_set(chosen.keys.iter().flatten());
        let all =
            Sorted::merge(reader.schema, &reader.read(&self.files, reader.schema, Wanted::Keys(&keys), ..)?)?;
        let own = integers(column(&all.batch, CHANGE_ID)?)?;
        let Sorted { batch, keys } = all.filter(|row| ids.contains(&own.value(row)))?;
        let (schema, mut columns, _) = batch.into_parts();
        let known = &mut columns[schema.index_of(KNOWN)?];
        *known = Arc::new(known.as_primitive::<Int32Type>().unary::<_, Int32Type>(|_| width as i32));
        Ok(Sorted { batch: RecordBatch::try_new(schema, columns)?, keys })
    }
}
