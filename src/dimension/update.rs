//! Brings a dimension up to its journal: merges every shard, and gathers what they wrote into one commit.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use super::history::{compact_unchanged_shards, edit_history_files};
use super::marks::Marks;
use super::new_rows::merge_files;
use super::next_state::{kept_moves, next_state};
use super::plan::{MergePlan, MergeSettings, ShardRunner, Strategy};
use super::shard_merge::ShardResult;
use super::shards::Shard;
use super::state::{DimensionState, FileStats};
use super::strategy::settings;
use super::{DimensionTable, FactKeys, Replay, change_feed, id_log, moves, unknown_member};
use crate::error::{Error, ErrorKind, Result};
use crate::journal::JournalSnapshot;
use crate::model::arrays::same_name;
use crate::model::budget::MemoryBudget;
use crate::model::sorted::{KeySelection, SortedBatch};
use crate::rules::{Counts, Rules};
use crate::storage::{Commit, FileRef, Operation, Uploads, with_waiting_threads};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UpdateMode {
    /// Apply the changes that the table lacks.
    CatchUp,
    /// Replay the whole journal into new files, whatever the table holds.
    Rebuild,
    /// The same, for a table that is up to date and only scattered.
    Compact,
}

#[derive(Clone, Copy)]
pub struct UpdateOptions<'a> {
    pub mode: UpdateMode,
    pub budget: MemoryBudget,
    pub now: i64,
    /// Where shards are merged, if not here.
    pub runner: Option<&'a dyn ShardRunner>,
    /// Whether a fact table holds ids of this table.
    pub has_facts: bool,
    /// Only for a fact table.
    pub fact_keys: Option<&'a FactKeys<'a>>,
    /// Hears how many of how many shards are done.
    pub on_progress: &'a (dyn Fn(u64, u64) + Sync),
}

/// A merge whose files are written. Dropping it deletes them.
pub struct PendingUpdate {
    pub commit: Commit<DimensionState, FileStats>,
    pub counts: Counts,
    /// The damage that a rebuild has repaired.
    pub damage: Vec<Error>,
    /// Whether to tell the user about deletion vectors, which happens only once.
    pub suggests_vectors: bool,
}

/// Merges the journal's changes and writes the new files. `None` if the table is up to date.
pub fn prepare_update(
    table: &DimensionTable,
    journal: &JournalSnapshot,
    rules: &Rules,
    options: UpdateOptions,
) -> Result<Option<PendingUpdate>> {
    let Some(settings) = settings(table, journal, rules, options)? else { return Ok(None) };
    let threads = options.budget.files_at_once(settings.sizes.file_rows * journal.bytes_per_row());
    let attempt = |settings, old_rows| {
        with_waiting_threads(table.location(), threads, || {
            let plan =
                MergePlan { fact_keys: options.fact_keys, ..MergePlan::new(table, journal, settings)? };
            write_update(&plan, old_rows, options)
        })
    };
    match attempt(settings.clone(), OldRowsFrom::Files) {
        // If it is the journal that is damaged, this fails in the same way.
        Err(damage) if damage.kind() == ErrorKind::Damaged && options.mode == UpdateMode::Rebuild => {
            let mut update =
                attempt(MergeSettings { strategy: Strategy::Discard, ..settings }, OldRowsFrom::Replay)?;
            update.damage.push(damage);
            Ok(Some(update))
        }
        prepared => prepared.map(Some),
    }
}

/// What [`prepare_update`] would come to. It writes nothing.
pub fn count_update(
    table: &DimensionTable,
    journal: &JournalSnapshot,
    rules: &Rules,
    options: UpdateOptions,
) -> Result<Counts> {
    let Some(settings) = settings(table, journal, rules, options)? else { return Ok(Counts::default()) };
    let plan = MergePlan { fact_keys: options.fact_keys, ..MergePlan::new(table, journal, settings)? };
    Ok(total(&merge_here(&plan, &plan.shards()?, None, options)?))
}

/// Where the Change Data Feed gets the rows as they were.
#[derive(Clone, Copy)]
enum OldRowsFrom {
    Files,
    /// The files are damaged, so the journal must say what they held.
    Replay,
}

fn write_update(plan: &MergePlan, old_rows: OldRowsFrom, options: UpdateOptions) -> Result<PendingUpdate> {
    let uploads = Uploads::new(plan.table.location());
    let shards = plan.shards()?;
    let mut results = match options.runner {
        // Other processes cannot read changes that are still only in this one's memory.
        Some(runner) if plan.incoming.segments().all(|segment| segment.file().is_some()) => {
            runner.merge_shards(plan, &shards, &uploads, options.budget)?
        }
        _ => merge_here(plan, &shards, Some(&uploads), options)?,
    };
    results.extend(compact_unchanged_shards(plan, &shards, &results, &uploads)?);
    results.extend(edit_history_files(plan, &results, &uploads)?);
    if plan.settings.marks_rows() && results.iter().any(|result| result.edits > 0) {
        results.extend(apply_marks(plan, &results, &uploads)?);
    }

    let replaces_all = plan.settings.strategy != Strategy::Patch;
    let is_erasure =
        plan.table.state().is_some_and(|state| state.erasures != plan.journal.state().erasures.count);
    let mut damage = Vec::new();
    let mut state = next_state(plan, options.now)?;
    let suggests_vectors = !state.has_suggested_vectors && would_gain_from_vectors(plan, &results);
    state.has_suggested_vectors |= suggests_vectors;
    state.id_log = id_log::extended(plan, &results, &state, &uploads)?;
    state.moves = kept_moves(plan, is_erasure, &uploads, &mut damage)?;
    let new_moves: Vec<_> = results.iter().filter_map(|result| Some(&result.moves.as_ref()?.0)).collect();
    moves::append_moves(&uploads, &mut state.moves, plan, &new_moves, options.now)?;

    let mut commit = Commit::new(operation(plan, options.mode), plan.layout.schema.clone(), state, uploads);
    let replaced: HashSet<_> = results.iter().flat_map(|result| &result.replaced).collect();
    commit.removed = plan
        .table
        .all_files()
        .filter(|file| replaces_all || replaced.contains(&file.name))
        .cloned()
        .collect();
    commit.added = results.iter().flat_map(|result| result.added.clone()).collect();
    for file in commit.added.iter_mut().filter(|file| file.file.deletion_vector.is_none()) {
        file.stats.last_change_id = Some(commit.state.last_change_id);
    }
    if replaces_all && plan.settings.rules.unknown_member {
        commit.added.push(unknown_member::write(&plan.layout, &plan.settings.rules, &commit.uploads)?);
    }
    commit.renamed = plan.journal.state().renamed.clone();
    commit.is_repair = replaces_all;
    commit.is_erasure = is_erasure || masks_stored_column(plan);

    // Files that are only added speak for themselves, and an erased row must not come back as a change.
    if plan.settings.lists_keys
        && !commit.removed.is_empty()
        && !commit.is_erasure
        && change_feed::can_compare(plan)
    {
        commit.change_files = write_change_files(plan, &shards, &results, old_rows, &commit)?;
        if commit.change_files.is_empty() {
            commit.operation = Operation::Optimize("no row has changed");
        }
    }
    Ok(PendingUpdate { commit, counts: total(&results), damage, suggests_vectors })
}

/// Whether `derive` now takes the place of a column whose originals the table has. They must not outlast the
/// rebuild in its earlier versions, nor reach its change files.
fn masks_stored_column(plan: &MergePlan) -> bool {
    let Some(old) = plan.table.state() else { return false };
    let was_derived = |name: &str| old.rules.derive.iter().any(|(derived, _)| same_name(derived, name));
    let mut stored = plan.table.schema().fields().iter().map(|field| field.name());
    stored.any(|name| plan.layout.derived.has(name) && !was_derived(name))
}

/// Merges the files that are due, and gives deletion vectors to the others in which `results` have marked rows.
fn apply_marks(plan: &MergePlan, results: &[ShardResult], uploads: &Uploads) -> Result<Vec<ShardResult>> {
    let mut marks = Marks::default();
    for result in results {
        marks.add_all(&result.marks);
    }
    let mut merged = merge_files(plan, &marks, uploads)?;
    let gone: HashSet<_> = merged.iter().flat_map(|result| &result.replaced).map(String::as_str).collect();
    let replaced = marks.names().cloned().collect();
    let added = marks.write(plan.table.files().iter().filter(|file| !gone.contains(file.name())), uploads)?;
    merged.push(ShardResult { added, replaced, ..ShardResult::default() });
    Ok(merged)
}

/// Whether the load has copied a great deal for few changes.
fn would_gain_from_vectors(plan: &MergePlan, results: &[ShardResult]) -> bool {
    const LEAST_BYTES: u64 = 256_000_000;
    const ROWS_PER_EDIT: usize = 100;
    let written = || results.iter().flat_map(|result| &result.added);
    let edits: usize = results.iter().map(|result| result.edits).sum();
    plan.settings.strategy == Strategy::Patch
        && !plan.settings.marks_rows()
        && written().map(|file| file.file.size).sum::<u64>() > LEAST_BYTES
        && written().map(|file| file.stats.rows).sum::<usize>() > ROWS_PER_EDIT * edits
}

fn merge_here(
    plan: &MergePlan,
    shards: &[Shard],
    uploads: Option<&Uploads>,
    options: UpdateOptions,
) -> Result<Vec<ShardResult>> {
    let finished = AtomicU64::new(0);
    let on_done = || (options.on_progress)(finished.fetch_add(1, Ordering::Relaxed) + 1, shards.len() as u64);
    plan.merge(shards, uploads, options.budget, &on_done)
}

fn total(results: &[ShardResult]) -> Counts {
    let mut counts = Counts::default();
    for result in results {
        counts += result.counts;
    }
    counts
}

fn operation(plan: &MergePlan, mode: UpdateMode) -> Operation {
    match mode {
        _ if plan.table.state().is_none() => Operation::Append,
        UpdateMode::Rebuild => Operation::Overwrite("rebuild"),
        UpdateMode::Compact => Operation::Optimize("scattered rows"),
        UpdateMode::CatchUp if plan.settings.strategy == Strategy::Patch => Operation::Merge,
        UpdateMode::CatchUp if plan.table.was_altered() => Operation::Overwrite("another engine's changes"),
        UpdateMode::CatchUp
            if plan.table.has_deletion_vectors() && !plan.table.next_properties().has_deletion_vectors() =>
        {
            Operation::Overwrite("deletion vectors were turned off")
        }
        UpdateMode::CatchUp => Operation::Overwrite("the journal was rewritten"),
    }
}

fn write_change_files(
    plan: &MergePlan,
    shards: &[Shard],
    results: &[ShardResult],
    old_rows: OldRowsFrom,
    commit: &Commit<DimensionState, FileStats>,
) -> Result<Vec<FileRef>> {
    let write = |old_rows: &change_feed::OldRows| {
        change_feed::write_change_files(plan, shards, results, old_rows, &commit.added, &commit.uploads)
    };
    if matches!(old_rows, OldRowsFrom::Replay)
        && let Some(state) = plan.table.state()
    {
        let replay = Replay::new(plan.journal.clone(), &state.rules)?.limited_to(state);
        return write(&|shard, _| {
            SortedBatch::sort(replay.rows(&shard.range)?, &state.key)?.with_columns(&plan.layout.schema)
        });
    }
    let removed: HashSet<_> = commit.removed.iter().map(|file| file.name.as_str()).collect();
    let files: Vec<_> = plan.table.files().iter().filter(|file| removed.contains(file.name())).collect();
    let foreign: Vec<_> = plan.table.foreign_files().collect();
    write(&|_, wanted: KeySelection| change_feed::rows_in(plan, &files, &foreign, wanted))
}
