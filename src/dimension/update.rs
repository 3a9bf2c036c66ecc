//! Moves a dimension to its journal's position: reads, runs the rules, writes, and commits once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use rayon::prelude::*;

use super::Dimension;
use super::job::{Done, Job};
use super::late::{Frontier, Past};
use super::shards::{self, Sizes, stretches};
use super::state::{Facts, File, Kind, State, moves_schema};
use crate::error::Result;
use crate::journal::Journal;
use crate::model::arrays::from_integers;
use crate::model::budget::Budget;
use crate::model::change::Truncate;
use crate::model::sorted::{Wanted, key_set};
use crate::model::types::{timestamp, widest};
use crate::rules::{Counts, IS_CURRENT, Layout, Rules, SCD_ID, Truncates, UNKNOWN_MEMBER_ID};
use crate::storage::{Commit, FileWriter, Uploads, side};

#[derive(Clone, Copy)]
pub struct Mode<'a> {
    /// Whether to replay the whole journal into new files, whatever the table holds.
    pub rebuilds: bool,
    pub budget: Budget,
    pub now: i64,
    /// Hears how many of how many shards are done.
    pub on_progress: &'a (dyn Fn(u64, u64) + Sync),
}

/// Does nothing if the table is up to date. In a rehearsal it only counts.
pub fn update(dimension: &mut Dimension, journal: &Journal, rules: &Rules, mode: Mode) -> Result<Counts> {
    let Some(source) = journal.state() else { return Ok(Counts::default()) };
    super::purge::catch_up(dimension, journal)?;
    let layout = Layout::new(rules, &source.key, &journal.table.schema)?;
    let stored = dimension.state.as_ref().filter(|state| state.journal == source.id);
    let replaces = mode.rebuilds
        || dimension.was_altered
        || stored.is_none_or(|state| state.revision != source.revision)
        || !fits(dimension, &layout);
    let position = stored.map_or(0, |state| state.position);
    if !replaces && position == source.position && dimension.schema == layout.schema {
        return Ok(Counts::default());
    }

    let uploads = Uploads::new(&dimension.location);
    let is_comparable =
        stored.is_some_and(|state| state.key == source.key) && has_same_keys(dimension, &layout);
    let done = run(dimension, journal, &layout, &uploads, Start { position, replaces, is_comparable }, mode)?;
    let mut counts = Counts::default();
    done.iter().for_each(|done| counts += done.counts);
    if dimension.is_rehearsal {
        return Ok(counts);
    }

    let mut moves = stored.filter(|_| is_comparable).map(|state| state.moves.clone()).unwrap_or_default();
    if counts.moves > 0 {
        let parts: Vec<_> = done.iter().filter_map(|done| done.moves.as_ref()).collect();
        let mut columns = concat_batches(parts[0].schema_ref(), parts.iter().copied())?.into_parts().1;
        columns.push(from_integers(Int64Array::from_value(mode.now, counts.moves as usize), &timestamp())?);
        let rows = RecordBatch::try_new(moves_schema(&layout.schema, &layout.key)?, columns)?;
        side::append(&dimension.location, &uploads, &mut moves, &rows)?;
    }
    let replaced: std::collections::HashSet<_> =
        done.iter().filter_map(|done| done.replaced.as_ref()).collect();
    let removed =
        dimension.all_files().into_iter().filter(|file| replaces || replaced.contains(&file.name)).collect();
    let mut added: Vec<_> = done.into_iter().flat_map(|done| done.added).collect();
    if replaces && rules.unknown_member {
        added.push(unknown_member(&layout, &uploads)?);
    }
    let is_same_history = stored.is_some_and(|own| own.revision == source.revision && own.rules == *rules);
    let state = State {
        journal: source.id.clone(),
        revision: source.revision,
        position: source.position,
        loaded_at: source.loads.last().map(|load| load.loaded_at),
        key: source.key.clone(),
        rules: rules.clone(),
        updated_at: mode.now,
        moves,
        erasures: source.erasures.count,
        generation: dimension.state.as_ref().map_or(0, |own| own.generation + u64::from(!is_same_history)),
    };
    journal.wait_until_durable()?;
    dimension.commit(Commit {
        schema: layout.schema.clone(),
        state,
        added,
        removed,
        changes_data: true,
        uploads: &uploads,
    })?;
    dimension.tidy()?;
    Ok(counts)
}

/// Whether the table's files can stay: each of its columns is still there, in the same type.
fn fits(dimension: &Dimension, layout: &Layout) -> bool {
    dimension.schema.fields().iter().all(|stored| {
        let now = layout.schema.field_with_name(stored.name());
        now.is_ok_and(|now| stored.data_type().is_null() || stored.data_type() == now.data_type())
    })
}

/// Whether the key's values still sort as they did, which they do not once text has become numbers.
fn has_same_keys(dimension: &Dimension, layout: &Layout) -> bool {
    layout.key.iter().all(|name| {
        let [stored, now] =
            [&dimension.schema, &layout.schema].map(|schema| schema.field_with_name(name).ok());
        stored.zip(now).is_some_and(|(stored, now)| widest(stored.data_type(), now.data_type()).is_some())
    })
}

fn unknown_member(layout: &Layout, uploads: &Uploads) -> Result<File> {
    let columns = layout.schema.fields().iter().map(|field| -> ArrayRef {
        match field.name().as_str() {
            SCD_ID => Arc::new(Int64Array::from(vec![UNKNOWN_MEMBER_ID])),
            IS_CURRENT if layout.keeps_history => Arc::new(BooleanArray::from(vec![true])),
            _ => new_null_array(field.data_type(), 1),
        }
    });
    let mut writer = FileWriter::new(&layout.schema, &layout.key, 0)?;
    writer.add_batch(&RecordBatch::try_new(layout.schema.clone(), columns.collect())?)?;
    writer.finish(
        uploads,
        Facts { kind: Kind::UnknownMember, keys: Default::default(), rows: 1, closed: 0, appended: 0 },
    )
}

/// Where the table stands; see [`Job`].
struct Start {
    position: i64,
    replaces: bool,
    is_comparable: bool,
}

/// Merges the shards, reading the journal for as many at a time as memory allows.
fn run(
    dimension: &Dimension,
    journal: &Journal,
    layout: &Layout,
    uploads: &Uploads,
    start: Start,
    mode: Mode,
) -> Result<Vec<Done>> {
    let Start { position, replaces, is_comparable } = start;
    let (reader, files) = (journal.reader(), &journal.table.files);
    let earlier: Vec<_> = files.iter().filter(|file| file.facts.ids.0 <= position).collect();
    let frontier = Frontier::of_files(&earlier);
    let truncates = journal.state().map(|state| state.truncates.clone()).unwrap_or_default();
    let (old_truncates, new_truncates): (Vec<_>, Vec<_>) =
        truncates.iter().cloned().partition(|truncate| truncate.id <= position);
    // A late truncate concerns every key.
    let is_late = |truncate: &Truncate| {
        frontier.is_some_and(|frontier| frontier.covers(&truncate.sequence, truncate.time))
    };
    let replays_all = replaces || new_truncates.iter().any(is_late);
    let after = if replays_all { 0 } else { position };
    let incoming: Vec<_> = files.iter().filter(|file| file.facts.ids.1 > after).collect();

    let (rows, bytes) = journal.size();
    let sizes = Sizes { file_rows: mode.budget.file_rows(rows, bytes) };
    let shards = shards::plan(
        if replaces { &[] } else { &dimension.files },
        &reader.sample(&incoming, sizes.most_rows())?,
        sizes,
    );
    let first_sequence = incoming.iter().map(|file| &file.facts.sequences.0).min().filter(|_| !replays_all);
    let heirs = first_sequence
        .map(|sequence| journal.heirs_since(sequence, position))
        .transpose()?
        .unwrap_or_default();
    let heirs = key_set(heirs.iter().map(|key| &**key));
    let stored_keys: usize = dimension.files.iter().map(|file| file.facts.rows - file.facts.closed).sum();
    let job = Job {
        dimension,
        journal,
        layout,
        uploads,
        sizes,
        position,
        replaces,
        is_comparable,
        replays_all,
        incoming,
        truncates: Truncates::new(truncates),
        new_truncates: Truncates::new(new_truncates),
        horizon: frontier.filter(|_| is_comparable).map(|frontier| frontier.time),
    };

    let (mut done, finished) = (Vec::new(), AtomicU64::new(0));
    for (window, range) in
        stretches(&shards, mode.budget.window(), |shard| shard.changes * (bytes / rows.max(1)))
    {
        let new = reader.read(&job.incoming, &layout.input, Wanted::Range(&range), after + 1..)?;
        let past = Past {
            reader,
            files: if replays_all { &[] } else { &earlier },
            position,
            truncates: &old_truncates,
            heirs: &range.slice(&heirs),
        };
        let late = past.late_keys(layout, &new)?;
        let bytes_per_key = bytes / stored_keys.max(late.len()).max(1);
        for (stretch, range) in stretches(window, mode.budget.small_window(), |shard| {
            shard.range.rows_of(&late).len() * bytes_per_key
        }) {
            let old =
                reader.read(past.files, &layout.input, Wanted::Keys(&range.slice(&late)), ..=position)?;
            let merged = stretch.par_iter().with_max_len(1).map(|shard| {
                let parts: Vec<_> =
                    old.iter().chain(&new).filter_map(|part| part.within(&shard.range)).collect();
                let done = job.merge_shard(shard, &parts, shard.range.slice(&late));
                (mode.on_progress)(finished.fetch_add(1, Ordering::Relaxed) + 1, shards.len() as u64);
                done
            });
            done.extend(merged.collect::<Result<Vec<_>>>()?);
        }
    }
    done.extend(job.carry_over(&shards, &done)?);
    done.extend(job.edit_history(&done)?);
    Ok(done)
}
