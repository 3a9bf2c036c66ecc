//! Erases keys: those that `scd forget` names, those that their source deletes, and all that they own.
//!
//! The journal commits first, with the hashes that keep the keys out. Its dimensions and the feeds
//! that it owns follow from those hashes, so the next load finishes an erasure that was stopped.

mod due;
mod joined;
mod receipt;

use arrow::array::RecordBatch;
use itertools::Itertools;

use self::due::OwningFeed;
pub use self::receipt::{Erased, Receipt};
use crate::config::{self, OnDelete};
use crate::dimension::{Replay, horizon_at};
use crate::error::{Error, Result};
use crate::journal::{Erasure, ErasurePlan, Journal, JournalSnapshot, Reach};
use crate::model::arrays::same_name;
use crate::model::order::{OrderedBytes, describe};
use crate::warehouse::{CommandContext, FactTables, FeedReport, FeedTables, Intent, WriteMode, with_tables};

const RELATED_KEYS: &str = "that an erased one was changed from or to";

/// Erases one key for good. `encode_key` gives it, in the types of the journal.
pub fn forget(
    context: &CommandContext,
    feed: &str,
    encode_key: impl Fn(&Journal) -> Result<OrderedBytes>,
) -> Result<Receipt> {
    let mut receipt = Receipt::default();
    let mut is_journaled = false;
    let report = with_tables(context, &context.config.select_feed(feed)?, Intent::Erase, |tables, report| {
        // A race for a dimension can be lost after the journal's commit was won.
        if !is_journaled {
            let erasure = Erasure { key: encode_key(&tables.journal)?, reach: Reach::ForGood };
            erase_in_journal(context, tables, &[erasure], &mut receipt)?;
            if receipt.tables.iter().all(|erased| erased.rows == 0) {
                receipt.note_unreached(format!(
                    "the key under any other spelling: journal.{} does not have this one",
                    tables.name()
                ));
            }
            is_journaled = true;
        }
        finish_erasure(context, tables, report, &mut receipt)
    });
    if let Some(error) = report.error {
        return Err(error);
    }
    joined::erase_in_joined_dimensions(context, feed, &mut receipt)?;
    note_facts_that_stay(context, &mut receipt);
    receipt.note_unreached("the feeds' own files, topics and databases".into());
    for name in context.config.tables.keys() {
        receipt.note_unreached(format!("the table {name}, which scd only reads"));
    }
    receipt.note_unreached("backups, exports, older versions that an object store keeps, and dimensions that scd.toml no longer has".into());
    Ok(receipt)
}

/// A fact table whose feed is not owned by the erased key only loses that key's ids.
fn note_facts_that_stay(context: &CommandContext, receipt: &mut Receipt) {
    for (name, fact) in context.config.facts() {
        let has_lost_ids =
            receipt.tables.iter().any(|erased| erased.rows > 0 && fact.refers_to(&erased.table));
        let was_searched = receipt.tables.iter().any(|erased| erased.table == *name);
        if has_lost_ids && !was_searched {
            receipt.note_unreached(format!(
                "the rows of {name} and journal.{} that refer to an erased key: they get the id -1 and keep \
                 their other values, unless that feed has `owned_by`",
                fact.feed
            ));
        }
    }
}

/// Takes the ids of the erased rows out of the fact tables.
pub fn update_facts(context: &CommandContext, receipt: &mut Receipt) {
    let changed: Vec<_> = receipt.tables.iter().map(|erased| erased.table.as_str()).collect();
    for report in FactTables::update_those_of(context, &changed) {
        receipt.errors.extend(report.errors().map(|(name, error)| error.clone().at(name)));
    }
}

/// Erases what the feed's `on_delete` and `owned_by` call for, as each load does.
pub fn erase_due_keys<'a>(
    context: &CommandContext<'a>,
    tables: &mut FeedTables<'a>,
    report: &mut FeedReport,
) -> Result<()> {
    let feed = tables.feed();
    let Some(state) = tables.journal.state() else { return Ok(()) };
    let owned_by = feed.owned_by.as_ref().map(|owner| (&owner.feed, &owner.key.0));
    let options = serde_json::to_string(&(feed.on_delete == OnDelete::Forget, owned_by))?;
    // Under other options, every change must be looked at again.
    let searched_until = if state.erasures.options == options { state.erasures.searched_until } else { 0 };

    let mut erasures = Vec::new();
    let mut settled_until = state.last_change_id;
    if feed.on_delete == OnDelete::Forget {
        let journal = tables.journal.snapshot();
        let horizon = horizon_at(&journal, context.now());
        erasures = due::deleted_keys(&journal, searched_until, horizon)?;
        // A file with a pending change is searched again until that has fallen due.
        let waiting = journal.stats().filter(|stats| stats.times.max > horizon);
        settled_until = waiting.map(|stats| stats.ids.min - 1).fold(settled_until, i64::min);
    }
    let mut owner_count = 0;
    if let Some(owned_by) = &feed.owned_by {
        let owner = OwningFeed::of(Journal::open(&context.journal_location(&owned_by.feed)?)?.snapshot())?;
        owner_count = owner.erasure_count();
        let searched_until = if state.erasures.owner_count == owner_count { searched_until } else { 0 };
        erasures.extend(due::owned_keys(&tables.journal.snapshot(), feed, &owner, searched_until)?.erasures);
    }
    tables.journal.note_erasure_search(settled_until, options, owner_count);
    if erasures.is_empty() {
        return Ok(());
    }
    let mut receipt = Receipt::default();
    erase_in_journal(context, tables, &erasures, &mut receipt)?;
    report.forgotten += erasures.len() as u64;
    finish_erasure(context, tables, report, &mut receipt)?;
    for place in receipt.unreached.iter().filter(|place| place.contains(RELATED_KEYS)) {
        report.warn(format!("`scd forget` can erase {place}"));
    }
    match receipt.errors.into_iter().next() {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// The commit that makes an erasure certain.
fn erase_in_journal(
    context: &CommandContext,
    tables: &mut FeedTables,
    erasures: &[Erasure],
    receipt: &mut Receipt,
) -> Result<()> {
    let name = tables.name();
    let changes = tables.journal.snapshot();
    let plan = ErasurePlan::new(&changes, erasures)?;
    if !erasures.is_empty() {
        tables.journal.erase(&plan, &whole_successors(changes, tables.feed(), &plan)?, context.budget)?;
        if context.mode == WriteMode::Commit {
            tracing::info!(feed = name, keys = erasures.len(), changes = plan.changes, "erased");
        }
    }
    receipt.note_rows(format!("journal.{name}"), plan.changes);
    if plan.rejects > 0 {
        receipt.note_rows(format!("rejects.{name}"), plan.rejects);
    }
    let related_keys = plan.successors.iter().map(|successor| &successor.key).chain(&plan.former_keys);
    let related_keys = related_keys.map(|key| describe(key)).unique().join("; ");
    if !related_keys.is_empty() {
        receipt.note_unreached(format!("the keys of {name} {RELATED_KEYS}: {related_keys}"));
    }
    Ok(())
}

/// All that follows from the journal's erasures: its earlier versions go, and then the keys in its
/// dimensions and in the feeds that it owns.
fn finish_erasure<'a>(
    context: &CommandContext<'a>,
    tables: &mut FeedTables<'a>,
    report: &mut FeedReport,
    receipt: &mut Receipt,
) -> Result<()> {
    receipt.note_scrub(format!("journal.{}", tables.name()), tables.journal.scrub()?);
    let changes = tables.journal.snapshot();
    tables.for_each_dimension(report, |dimension, _| {
        let purged = dimension.purge(context, &changes)?;
        receipt.note_rows(dimension.name().into(), purged.rows);
        receipt.note_scrub(dimension.name().into(), purged.scrubbed);
        Ok(())
    })?;
    let failed =
        report.dimensions.iter().filter_map(|dimension| Some(dimension.error.clone()?.at(&dimension.name)));
    receipt.errors.extend(failed);

    let owner = OwningFeed::of(changes)?;
    for (name, feed) in &context.config.feeds {
        if feed.owned_by.as_ref().is_some_and(|owned_by| same_name(&owned_by.feed, tables.name())) {
            erase_in_owned_feed(context, name, &owner, receipt)?;
        }
    }
    Ok(())
}

fn erase_in_owned_feed(
    context: &CommandContext,
    name: &str,
    owner: &OwningFeed,
    receipt: &mut Receipt,
) -> Result<()> {
    let report = with_tables(context, &context.config.select_feed(name)?, Intent::Erase, |tables, report| {
        let Some(state) = tables.journal.state() else { return Ok(()) };
        if !state.rejects.is_empty() {
            receipt.note_unreached(format!("rejects.{name}, for keys that were never loaded"));
        }
        let owned = due::owned_keys(&tables.journal.snapshot(), tables.feed(), owner, 0)?;
        if !owned.passed_on.is_empty() {
            let keys = owned.passed_on.iter().map(|key| describe(key)).join("; ");
            receipt.note_unreached(format!(
                "the keys of {name} that passed from an erased owner to another: {keys}"
            ));
        }
        erase_in_journal(context, tables, &owned.erasures, receipt)?;
        finish_erasure(context, tables, report, receipt)
    });
    receipt.errors.extend(report.error.map(|error| error.at(name)));
    Ok(())
}

/// Each successor's change with all its values, since the key that it inherits them from is about to go.
fn whole_successors(
    changes: JournalSnapshot,
    feed: &config::Feed,
    plan: &ErasurePlan,
) -> Result<Vec<RecordBatch>> {
    if plan.successors.is_empty() {
        return Ok(Vec::new());
    }
    let replay = Replay::new(changes, &config::Dimension::of_no_column().rules(feed)?)?;
    let mut rows = Vec::new();
    for successor in &plan.successors {
        let (explained, states) = replay.explain(&successor.key)?;
        let row =
            explained.iter().find(|change| change.id == successor.change_id).and_then(|change| change.row);
        let row = row.ok_or_else(|| Error::storage("a key change is missing from the journal"))?;
        rows.push(states.slice(row as usize, 1));
    }
    Ok(rows)
}
