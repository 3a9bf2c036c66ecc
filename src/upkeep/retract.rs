//! `scd retract`: takes the changes from one file or folder back out of a journal and its dimensions.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::config::Format;
use crate::dimension::UpdateMode;
use crate::error::{Error, Result};
use crate::journal::{DeliveredChanges, Delivery, ExtractsLeft, Journal, JournalSnapshot};
use crate::load::{Withdrawal, extract_time_in_name};
use crate::model::budget::MemoryBudget;
use crate::model::time::format_micros;
use crate::source::{FileLedger, STANDARD_INPUT};
use crate::warehouse::{CommandContext, FeedReport, FeedTables, Intent, WriteMode, with_tables};

/// Returns how many changes came from `origin`. If they came in several loads, `since` names the first bad one.
pub fn retract(
    context: &CommandContext,
    feed: &str,
    origin: &str,
    since: Option<i64>,
) -> Result<(u64, FeedReport)> {
    let origin =
        if origin == "-" { STANDARD_INPUT } else { origin.trim_start_matches("./").trim_end_matches('/') };
    let mut retracted = None;
    let mut report =
        with_tables(context, &context.config.select_feed(feed)?, Intent::Continue, |tables, report| {
            // A race for a dimension can be lost after the journal's commit was won.
            if retracted.is_none() {
                let found = Retraction::find(tables, origin, since)?;
                if context.mode == WriteMode::DryRun {
                    retracted = Some(found.changes);
                    return Ok(());
                }
                found.apply(&mut tables.journal, context.budget)?;
                retracted = Some(found.changes);
                tables.clean_up_journal(context, report)?;
            }
            tables.update_dimensions(context, report, UpdateMode::CatchUp, |_| true)
        });
    match report.error.take() {
        Some(error) => Err(error),
        None => Ok((retracted.unwrap_or(0), report)),
    }
}

/// What there is to take back.
struct Retraction {
    origin: String,
    since: i64,
    changes: u64,
    /// Set if it holds extracts.
    extracts: Option<Withdrawal>,
}

impl Retraction {
    fn delivery(&self) -> Delivery<'_> {
        Delivery { origin: &self.origin, since: self.since }
    }

    fn apply(&self, journal: &mut Journal, budget: MemoryBudget) -> Result<()> {
        let delivery = self.delivery();
        match &self.extracts {
            Some(withdrawal) => {
                journal.retract(delivery, &withdrawal.extracts_left(), budget, |rows, new_ids| {
                    withdrawal.apply(rows, delivery, new_ids)
                })
            }
            None => {
                journal.retract(delivery, &ExtractsLeft::new(), budget, |rows, _| delivery.others_among(rows))
            }
        }
    }

    fn find(tables: &FeedTables, origin: &str, since: Option<i64>) -> Result<Self> {
        let journal = tables.journal.snapshot();
        let ledger = tables.journal.ledger()?;
        // A file that was renamed or copied has its changes under the name that it was loaded by.
        let origin = ledger.get(origin).and_then(|file| file.loaded_as.as_deref()).unwrap_or(origin);
        let mut found =
            Self { origin: origin.into(), since: since.unwrap_or(i64::MIN), changes: 0, extracts: None };
        let changes = journal.loads_of(found.delivery())?;
        let mut loads: BTreeMap<i64, u64> = changes.iter().map(|(&time, load)| (time, load.count)).collect();
        let mut extract_files = journal.state().extract_files.clone();
        extract_files.retain(|file| found.delivery().has_change(&file.origin, file.loaded_at));
        for file in &extract_files {
            loads.entry(file.loaded_at).or_default();
        }
        if loads.len() > 1 && since.is_none() {
            return Err(several_loads(origin, &loads));
        }
        found.changes = loads.values().sum();

        if !extract_files.is_empty() {
            found.extracts = Some(Withdrawal::of_files(&journal, tables.feed(), found.delivery())?);
        } else if tables.feed().format() == Format::Extract {
            let first_loads = first_loads_of_extracts(tables, &ledger, found.delivery(), &changes)?;
            if !first_loads.is_empty() {
                found.extracts =
                    Some(Withdrawal::of_times(&journal, tables.feed(), found.delivery(), &first_loads)?);
            }
        }
        match loads.keys().next() {
            Some(&first_load) => check_not_thinned(&journal, origin, first_load)?,
            None if found.extracts.is_none() => return Err(unknown_origin(tables.name(), origin, &ledger)),
            None => {}
        }
        Ok(found)
    }
}

/// For the time of each whole extract in the `delivery`: the first of its `loads` that changed anything.
fn first_loads_of_extracts(
    tables: &FeedTables,
    ledger: &FileLedger,
    delivery: Delivery,
    loads: &BTreeMap<i64, DeliveredChanges>,
) -> Result<BTreeMap<i64, Option<i64>>> {
    let mut first_loads = BTreeMap::new();
    for (&loaded_at, load) in loads {
        first_loads.entry(load.earliest_time).or_insert(Some(loaded_at));
    }
    // An extract that agreed with the one before it has no change under its own name.
    if loads.is_empty()
        && !tables.feed().has_scope_or_extract_by()
        && ledger.files().any(|(name, _)| delivery.has_file(name))
        && let Some(time) = extract_time_in_name(base_name(delivery.origin), tables.feed())
    {
        first_loads.insert(time?, None);
    }
    let state = tables.journal.state();
    first_loads.retain(|time, _| state.is_some_and(|state| state.extracts.contains_key(time)));
    Ok(first_loads)
}

/// `loads` has the number of changes at the time of each.
fn several_loads(origin: &str, loads: &BTreeMap<i64, u64>) -> Error {
    let latest = loads.iter().rev().take(5);
    let listed = latest.map(|(time, count)| format!("{count} at {}", format_micros(*time))).join(", ");
    Error::usage(format!("the changes from {origin} came in {} loads: {listed}", loads.len()))
        .with_hint("name the first bad one with --since TIME")
}

/// A thinned change counted on the one before it, which might be one of these.
fn check_not_thinned(journal: &JournalSnapshot, origin: &str, first_load: i64) -> Result<()> {
    if let Some(thinned) = &journal.state().thinned
        && thinned.has_dropped_any()
        && journal.last_change_id_at(first_load - 1)? < thinned.last_change_id
    {
        return Err(Error::input(format!(
            "{origin} is older than `retain`, and the journal has been thinned since"
        ))
        .with_hint("deliver corrections as new changes"));
    }
    Ok(())
}

fn unknown_origin(feed: &str, origin: &str, ledger: &FileLedger) -> Error {
    let similar = ledger
        .files()
        .map(|(name, _)| name)
        .rfind(|name| *name != origin && name.ends_with(base_name(origin)));
    Error::usage(format!("the journal has no change from {origin}")).with_hint(match similar {
        Some(name) => format!("did you mean {name}?"),
        None => format!("write it as `_origin` does in journal.{feed}, without the line"),
    })
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
