//! `scd maintain` and `scd retract`.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Run;
use super::extract::names::time_of;
use super::report::FeedReport;
use super::tables::Tables;
use crate::config::Format;
use crate::dimension;
use crate::error::{Error, Result};
use crate::journal::Delivery;
use crate::model::arrays::find_column;
use crate::model::change::source_fields;
use crate::model::time::format_micros;
use crate::rules::Layout;

/// What upkeep did to one table.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Maintained {
    /// As SQL names it.
    pub table: String,
    /// Its data files before and after.
    pub files: (usize, usize),
    /// Changes that `retain` dropped.
    pub thinned: u64,
    /// Expired and orphaned files that were deleted.
    pub removed: usize,
}

/// The report must have all of the feed's dimensions.
pub fn maintain(run: &Run, tables: &mut Tables, report: &mut FeedReport) -> Result<Vec<Maintained>> {
    tables.follow(run, report, false)?;
    let Some(rows) = tables.journal.state().map(|state| state.rows) else { return Ok(Vec::new()) };
    let before = tables.journal.table.files.len();
    let removed = match tables.feed.retain.zip(ignored_columns(tables)?) {
        Some((retain, ignored)) => {
            let before = run.now().saturating_sub(retain.as_micros().try_into().unwrap_or(i64::MAX));
            tables.journal.thin(before, ignored, run.budget)?
        }
        None => tables.journal.merge_runs(run.budget)?,
    };
    let journal = &mut tables.journal;
    let mut done = vec![Maintained {
        table: format!("journal.{}", tables.name),
        removed: removed + journal.table.maintain()?,
        files: (before, journal.table.files.len()),
        thinned: rows - journal.state().map_or(0, |state| state.rows),
    }];
    for (follower, report) in tables.followers.iter_mut().zip(&report.dimensions) {
        let Some(follower) = follower else { continue };
        let before = follower.table.files.len();
        if dimension::is_scattered(&follower.table) {
            let mode = dimension::Mode {
                rebuilds: true,
                budget: run.budget,
                now: run.now(),
                executors: None,
                on_progress: &|_, _| (),
            };
            dimension::update(&mut follower.table, journal, &follower.rules, mode)?;
        }
        let removed = follower.table.maintain()?;
        done.push(Maintained {
            table: report.name.clone(),
            files: (before, follower.table.files.len()),
            thinned: 0,
            removed,
        });
    }
    Ok(done)
}

/// The columns that no dimension reads. `None` if the journal is not to be thinned: an extract's has
/// only real changes, and a dimension that is missing or out of step may need any column.
fn ignored_columns(tables: &Tables) -> Result<Option<Vec<String>>> {
    let (schema, feed) = (&tables.journal.table.schema, tables.feed);
    let followers: Option<Vec<_>> = tables.followers.iter().map(Option::as_ref).collect();
    let (Some(state), Some(followers @ [_, ..]), false) =
        (tables.journal.state(), followers.as_deref(), feed.format() == Format::Extract)
    else {
        return Ok(None);
    };
    let layouts = followers
        .iter()
        .map(|own| Layout::new(&own.rules, &state.key, schema))
        .collect::<Result<Vec<_>>>()?;
    let is_read = |name: &String| {
        layouts.iter().any(|own| find_column(&own.input, name).is_some())
            || feed.owned_by.iter().any(|owner| owner.key.has(name))
    };
    Ok(Some(source_fields(schema).map(|field| field.name().clone()).filter(|name| !is_read(name)).collect()))
}

/// Takes back the changes from `origin`, and returns how many they are. A dry run only counts.
pub fn retract(run: &Run, tables: &mut Tables, origin: &str, since: Option<i64>) -> Result<u64> {
    let origin = origin.trim_start_matches("./").trim_end_matches('/');
    let (delivery, journal) = (Delivery { origin, since: since.unwrap_or(i64::MIN) }, &mut tables.journal);
    let (is_extract, mut loads) = (tables.feed.format() == Format::Extract, journal.loads_of(delivery)?);
    // An extract that agreed with the one before it has no change under its own name.
    if is_extract && loads.is_empty() && journal.ledger()?.0.keys().any(|name| delivery.has(name, i64::MAX)) {
        let time = time_of(origin.rsplit('/').next().unwrap_or(origin), tables.feed).transpose()?;
        let time = time.filter(|time| journal.state().is_some_and(|state| state.extracts.contains_key(time)));
        loads.extend(time.map(|time| (i64::MAX, (0, time))));
    }
    let Some(first) = loads.keys().next().copied() else {
        let files = journal
            .ledger()?
            .0
            .into_keys()
            .filter(|name| name != origin && name.ends_with(origin.rsplit('/').next().unwrap_or(origin)));
        return Err(Error::usage(format!("the journal has no change from {origin}")).with_hint(match files
            .into_iter()
            .next_back()
        {
            Some(name) => format!("did you mean {name}?"),
            None => format!("write it as `_origin` does in journal.{}, without the line", tables.name),
        }));
    };
    if loads.len() > 1 && since.is_none() {
        let latest = loads
            .iter()
            .rev()
            .take(5)
            .map(|(time, (count, _))| format!("{count} at {}", format_micros(*time)))
            .join(", ");
        return Err(Error::usage(format!(
            "the changes from {origin} came in {} loads: {latest}",
            loads.len()
        ))
        .with_hint("name the first bad one with --since TIME"));
    }
    // A thinned change counted on the one before it, which might be one of these.
    if let Some(thinned) = journal.state().and_then(|state| state.thinned.as_ref())
        && journal.position_at(first - 1)? < thinned.position
    {
        return Err(Error::input(format!(
            "{origin} is older than `retain`, and the journal has been thinned since"
        ))
        .with_hint("deliver corrections as new changes"));
    }
    if !run.is_rehearsal {
        let known =
            |time: &i64| is_extract && journal.state().is_some_and(|state| state.extracts.contains_key(time));
        let extracts: BTreeSet<_> = loads.values().map(|(_, time)| *time).filter(known).collect();
        journal.retract(delivery, &extracts, run.budget)?;
    }
    Ok(loads.values().map(|(count, _)| count).sum())
}
