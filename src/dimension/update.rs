//! Moves a dimension to its journal's position: reads, runs the rules, writes, and commits once.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Int64Array, RecordBatch, UInt32Array, new_null_array,
};
use arrow::compute::{concat_batches, take_record_batch};
use rayon::prelude::*;

use super::Dimension;
use super::late::{Frontier, Past};
use super::rewrite::{Rewrite, RowEdit, Twin};
use super::shards::{self, Shard, Sizes, stretches};
use super::state::{Facts, File, Kind, State, moves_schema};
use super::stored::{Finder, Place};
use crate::error::Result;
use crate::journal::{self, Journal};
use crate::model::arrays::from_integers;
use crate::model::budget::Budget;
use crate::model::sorted::{Sorted, Wanted, key_set};
use crate::model::types::{timestamp, widest};
use crate::rules::{
    self, Counts, Edit, IS_CURRENT, Input, Layout, Merged, Replayed, Rules, SCD_ID, Scope, Truncates,
    UNKNOWN_MEMBER_ID, Unsent, VALID_TO,
};
use crate::storage::{Commit, DataFile, FileWriter, Uploads, side};

#[derive(Clone, Copy)]
pub struct Mode<'a> {
    /// Whether to replay the whole journal into new files, whatever the table holds.
    pub rebuilds: bool,
    pub budget: Budget,
    pub now: i64,
    /// Hears how many of how many shards are done.
    pub on_progress: &'a (dyn Fn(u64, u64) + Sync),
}

/// What the shards have in common.
struct Job<'a> {
    dimension: &'a Dimension,
    journal: &'a Journal,
    layout: &'a Layout,
    uploads: &'a Uploads,
    sizes: Sizes,
    /// The last change id that the table reflects.
    position: i64,
    /// Whether all the table's files are to go.
    replaces: bool,
    /// Whether the table's ids are of this journal, and so worth comparing with the new ones.
    is_comparable: bool,
    replays_all: bool,
    /// The journal's files with changes to apply.
    incoming: Vec<&'a journal::File>,
    truncates: Truncates,
    new_truncates: Truncates,
    horizon: Option<i64>,
}

/// What one shard comes to.
#[derive(Default)]
struct Done {
    counts: Counts,
    added: Vec<File>,
    /// The live file that was replaced.
    replaced: Option<String>,
    /// Edits to history files, which other shards may edit too, and the rows that they draw on.
    past_edits: Option<(Vec<RowEdit>, RecordBatch)>,
    moves: Option<RecordBatch>,
}

/// Does nothing if the table is up to date. In a rehearsal it only counts.
pub fn update(dimension: &mut Dimension, journal: &Journal, rules: &Rules, mode: Mode) -> Result<Counts> {
    let Some(source) = journal.state() else { return Ok(Counts::default()) };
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
    let done = run(dimension, journal, &layout, &uploads, (position, replaces, is_comparable), mode)?;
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
    let state = State {
        journal: source.id.clone(),
        revision: source.revision,
        position: source.position,
        key: source.key.clone(),
        rules: rules.clone(),
        updated_at: mode.now,
        moves: moves.clone(),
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
    dimension.tidy(moves.iter().map(|file| file.name.as_str()))?;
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

fn run(
    dimension: &Dimension,
    journal: &Journal,
    layout: &Layout,
    uploads: &Uploads,
    (position, replaces, is_comparable): (i64, bool, bool),
    mode: Mode,
) -> Result<Vec<Done>> {
    let (reader, files) = (journal.reader(), &journal.table.files);
    let earlier: Vec<_> = files.iter().filter(|file| file.facts.ids.0 <= position).collect();
    let frontier = Frontier::of_files(&earlier);
    let truncates = journal.state().map(|state| state.truncates.clone()).unwrap_or_default();
    let (old_truncates, new_truncates): (Vec<_>, Vec<_>) =
        truncates.iter().cloned().partition(|truncate| truncate.id <= position);
    // A late truncate concerns every key.
    let is_late = |truncate: &crate::model::change::Truncate| {
        frontier.is_some_and(|frontier| frontier.covers(&truncate.sequence, truncate.time))
    };
    let replays_all = replaces || new_truncates.iter().any(is_late);
    let after = if replays_all { 0 } else { position };
    let incoming: Vec<_> = files.iter().filter(|file| file.facts.ids.1 > after).collect();

    let (rows, bytes) =
        files.iter().fold((0, 0), |(rows, bytes), file| (rows + file.facts.rows, bytes + file.facts.bytes));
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

    let (mut done, finished) = (Vec::new(), std::sync::atomic::AtomicU64::new(0));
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
                (mode.on_progress)(
                    finished.fetch_add(1, std::sync::atomic::Ordering::Relaxed) + 1,
                    shards.len() as u64,
                );
                done
            });
            done.extend(merged.collect::<Result<Vec<_>>>()?);
        }
    }
    let edited = job.edit_history(&done)?;
    done.extend(edited);
    Ok(done)
}

impl Job<'_> {
    fn merge_shard(&self, shard: &Shard, parts: &[Sorted], late: BinaryArray) -> Result<Done> {
        let (layout, location) = (self.layout, &self.dimension.location);
        let concerns_all = self.replays_all || !self.new_truncates.is_empty();
        if parts.is_empty() && !concerns_all && !shard.shares_file {
            return Ok(Done::default());
        }
        let linked = self.journal.link(
            Sorted::merge(&layout.input, parts)?,
            &layout.input,
            self.journal.position(),
        )?;
        let (changes, late) = (&linked.changes, key_set(late.iter().chain(&linked.completed).flatten()));
        let unsent = Unsent::of(layout, &changes.batch)?;

        let touched = if concerns_all { Wanted::Range(&shard.range) } else { Wanted::Keys(&changes.keys) };
        let live = shard.live.map(|file| file.open(location)).transpose()?;
        let schema = match self.replaces && self.is_comparable {
            true => layout.identity_columns(&self.dimension.schema),
            false => layout.stored_columns(&unsent.names(&changes.batch)),
        };
        let mut finder = Finder::new(&schema, &layout.key);
        live.iter().try_for_each(|data| finder.search(data, LIVE, touched))?;
        self.search_other_files(
            &mut finder,
            if self.replays_all || layout.rewrites_past() { touched } else { Wanted::Keys(&late) },
        )?;
        let (stored, places) = finder.finish()?;

        let input = Input {
            layout,
            changes,
            unsent: &unsent,
            stored: &stored,
            replayed: if self.replays_all { Replayed::All } else { Replayed::Keys(&late) },
            donors: &linked.donors,
            truncates: &self.truncates,
            new_truncates: &self.new_truncates,
            position: self.position,
        };
        let mut merged = rules::merge(
            &input,
            &Scope { range: &shard.range, replaces: self.replaces, horizon: self.horizon },
        )?;
        let mut done = Done { counts: merged.counts, moves: merged.moves.take(), ..Done::default() };
        if !self.dimension.is_rehearsal {
            self.write_shard(shard, live.as_ref(), &input, &places, &merged, &mut done)?;
        }
        Ok(done)
    }

    /// Searches the history files, or all files if the table is being replaced.
    fn search_other_files(&self, finder: &mut Finder, wanted: Wanted) -> Result<()> {
        if !self.is_comparable && self.replaces {
            return Ok(());
        }
        let location = &self.dimension.location;
        for (number, file) in self.dimension.files.iter().enumerate() {
            if (self.replaces || file.facts.kind == Kind::History) && file.facts.may_hold(wanted) {
                finder.search(&file.open(location)?, number, wanted)?;
            }
        }
        self.dimension.foreign.iter().try_for_each(|file| finder.search(&file.open(location)?, LIVE, wanted))
    }

    fn write_shard(
        &self,
        shard: &Shard,
        live: Option<&DataFile>,
        input: &Input,
        places: &[Place],
        merged: &Merged,
        done: &mut Done,
    ) -> Result<()> {
        let (mut added, mut edits, mut past_edits, mut past_rows) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let ends = input.stored.batch.column_by_name(VALID_TO);
        for edit in &merged.edits {
            let (stored, change) = match *edit {
                Edit::Add { fresh } => {
                    added.push(fresh);
                    continue;
                }
                Edit::Change { stored, fresh, parts } => (stored as usize, Some((fresh, parts))),
                Edit::Remove { stored } => (stored as usize, None),
            };
            let edit = RowEdit {
                place: places[stored],
                change,
                was_closed: ends.is_some_and(|ends| ends.is_valid(stored)),
            };
            if edit.place.file == LIVE {
                edits.push(edit);
            } else {
                past_edits.push(RowEdit {
                    change: change.map(|(_, parts)| (past_rows.len() as u32, parts)),
                    ..edit
                });
                past_rows.extend(change.map(|(fresh, _)| fresh));
            }
        }
        if !past_edits.is_empty() {
            done.past_edits =
                Some((past_edits, take_record_batch(&merged.fresh, &UInt32Array::from(past_rows))?));
        }
        if added.is_empty() && edits.is_empty() && !shard.shares_file {
            return Ok(());
        }
        let (reader, batch) = (self.journal.reader(), &input.changes.batch);
        let twin = reader.file_of(&self.incoming, batch).filter(|file| live.is_none() && file.is_written());
        let twin = twin.map(|file| file.open(reader.location)).transpose()?.map(|file| Twin { file, batch });
        let (layout, uploads, sizes, old) = (self.layout, self.uploads, self.sizes, shard.live.zip(live));
        done.added =
            Rewrite { layout, uploads, sizes, old, edits, fresh: &merged.fresh, added, twin }.live(shard)?;
        done.replaced = shard.live.map(|file| file.name.clone());
        Ok(())
    }

    /// Rewrites each history file that a shard has edits for.
    fn edit_history(&self, done: &[Done]) -> Result<Vec<Done>> {
        let mut by_file: BTreeMap<usize, Vec<(&RecordBatch, Vec<RowEdit>)>> = BTreeMap::new();
        for (edits, rows) in done.iter().filter_map(|done| done.past_edits.as_ref()) {
            for (file, edits) in
                itertools::Itertools::into_group_map_by(edits.iter().copied(), |edit| edit.place.file)
            {
                by_file.entry(file).or_default().push((rows, edits));
            }
        }
        let rewritten = by_file.into_par_iter().map(|(number, parts)| {
            let (mut edits, mut batches, mut count) = (Vec::new(), Vec::new(), 0..);
            for (rows, own) in parts {
                batches.push(take_record_batch(
                    rows,
                    &own.iter().filter_map(|edit| Some(edit.change?.0)).collect::<UInt32Array>(),
                )?);
                edits.extend(own.into_iter().map(|edit| RowEdit {
                    change: edit.change.and_then(|(_, parts)| Some((count.next()?, parts))),
                    ..edit
                }));
            }
            let (file, fresh) =
                (&self.dimension.files[number], concat_batches(&self.layout.schema, &batches)?);
            let data = file.open(&self.dimension.location)?;
            let (layout, uploads, sizes, old) = (self.layout, self.uploads, self.sizes, Some((file, &data)));
            let added =
                Rewrite { layout, uploads, sizes, old, edits, fresh: &fresh, added: Vec::new(), twin: None }
                    .history()?;
            Ok(Done {
                added: added.into_iter().collect(),
                replaced: Some(file.name.clone()),
                ..Done::default()
            })
        });
        rewritten.collect()
    }
}

/// The number that a shard's own live file has in a [`Place`].
const LIVE: usize = usize::MAX;
