//! Sets a feed's options against those that its journal was written under.

use itertools::Itertools;

use super::open_dimension::OpenDimension;
use super::{CommandContext, FeedTables};
use crate::config::{Feed, Format};
use crate::error::{Error, Result};
use crate::journal::{Journal, JournalState, Owner};
use crate::model::arrays::same_name;
use crate::model::change::source_fields;
use crate::rules::{Layout, NoiseColumns};

/// Refuses a journal that another project's feed fills.
pub fn check_owner(context: &CommandContext, name: &str, journal: &Journal) -> Result<()> {
    let Some(recorded) = journal.state().and_then(|state| state.owner.as_ref()) else { return Ok(()) };
    if context.takes_over || Owner::of(context.config, name)?.is_same_project(recorded, journal.location()) {
        return Ok(());
    }
    Err(Error::usage(format!(
        "{} is filled by another project's feed, last from {}",
        journal.location(),
        recorded.folder(journal.location()).display()
    ))
    .with_hint("give this feed another name or `warehouse`; if it is the same feed, moved or rewritten, load once with --take-over"))
}

/// A journal's changes belong together only while the key and the order stay the same.
pub fn check_key_and_order(feed: &Feed, state: &JournalState) -> Result<()> {
    let refuse = |was: String, is: String| {
        Err(Error::usage(format!("the journal was made with {was}, and the configuration now has {is}"))
            .with_hint(
                "change it back (`rename` can follow a column's new name), or load the source as a new feed",
            ))
    };
    if feed.key.len() != state.key.len() || !feed.key.iter().zip(&state.key).all(|(a, b)| same_name(a, b)) {
        return refuse(format!("key = {:?}", state.key), format!("key = {:?}", feed.key.0));
    }
    if feed.order() != state.order {
        return refuse(
            format!("changes ordered by {}", state.order),
            format!("changes ordered by {}", feed.order()),
        );
    }
    if feed.epochs.len() < state.epochs {
        return Err(Error::usage(format!(
            "the journal has had {} `epochs`, and the configuration now has fewer",
            state.epochs
        ))
        .with_hint("put them back; new changes would sort before old ones"));
    }
    Ok(())
}

/// Names the options that have changed since the journal's changes were read under them.
pub fn changed_options_warning(feed: &Feed, state: &JournalState) -> Option<String> {
    let meaning = feed.meaning();
    let options = state.meaning.keys().chain(meaning.keys()).unique();
    let changed = options.filter(|option| state.meaning.get(*option) != meaning.get(*option)).join(", ");
    if changed.is_empty() {
        return None;
    }
    Some(format!(
        "the change to {changed} applies only to new input; to apply it to the past, load the source as a new feed"
    ))
}

/// Names the columns that dimensions about to be `built` read, though `retain` has dropped changes to them.
pub fn thinned_columns_warning(journal: &Journal, built: &[&OpenDimension]) -> Option<String> {
    let state = journal.state().filter(|state| state.thinned.is_some())?;
    let layouts: Vec<_> = built
        .iter()
        .filter_map(|dimension| Layout::new(dimension.rules(), &state.key, journal.schema()).ok())
        .collect();
    lost_columns_warning(state, |name| {
        layouts.iter().any(|layout| layout.input.field_with_name(name).is_ok())
    })
}

/// The same for any reader of a journal in this `state`.
pub fn lost_columns_warning(state: &JournalState, is_read: impl Fn(&str) -> bool) -> Option<String> {
    let thinned = state.thinned.as_ref().filter(|thinned| thinned.has_dropped_any())?;
    let columns = thinned.lost.iter().filter(|name| is_read(name)).join(", ");
    if columns.is_empty() {
        return None;
    }
    Some(format!("`retain` has dropped old changes to {columns}, so their early history is not complete"))
}

/// Names the columns that the dimensions about to be `built` track, and that were noise to all dimensions so far.
/// Of extracts, the journal has no changes to those.
pub fn former_noise_warning(
    context: &CommandContext,
    tables: &FeedTables,
    built: &[&OpenDimension],
) -> Result<Option<String>> {
    let feed = tables.feed();
    if feed.format() != Format::Extract || built.is_empty() || context.config.is_joined(tables.name()) {
        return Ok(None);
    }
    let mut old_rules = Vec::new();
    for (name, options) in context.config.dimensions_of(tables.name()) {
        match tables.dimensions.iter().find(|open| open.name() == name) {
            Some(open) => old_rules.extend(open.table().state().map(|state| state.rules.clone())),
            None => old_rules.push(options.rules(feed)?),
        }
    }
    if old_rules.is_empty() {
        return Ok(None);
    }
    let mut former_noise: Vec<_> = source_fields(tables.journal.schema()).map(|field| field.name()).collect();
    former_noise.retain(|name| !feed.key.has(name) && !feed.scope.has(name));
    for rules in &old_rules {
        let noise = NoiseColumns::of(rules)?;
        let is_noise = noise.matcher()?;
        former_noise.retain(|name| is_noise(name));
    }
    let mut now_tracked = Vec::new();
    for dimension in built {
        let noise = NoiseColumns::of(dimension.rules())?;
        let is_noise = noise.matcher()?;
        now_tracked.extend(former_noise.extract_if(.., |name| !is_noise(name)));
    }
    if now_tracked.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!(
        "extracts journal no change that is only noise, so the history of {} may not be complete, \
         nor its values current until the next extract",
        now_tracked.iter().join(", ")
    )))
}
