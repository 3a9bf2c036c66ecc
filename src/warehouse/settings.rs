//! Sets a feed's options against those that its journal was written under.

use itertools::Itertools;

use super::CommandContext;
use super::open_dimension::OpenDimension;
use crate::config::{Feed, Format};
use crate::error::{Error, Result};
use crate::journal::{Journal, JournalState, Owner};
use crate::model::arrays::same_name;
use crate::rules::Layout;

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
    let columns = state.thinned.as_ref()?.lost.iter().filter(|name| is_read(name)).join(", ");
    if columns.is_empty() {
        return None;
    }
    Some(format!("`retain` has dropped old changes to {columns}, so their early history is not complete"))
}

/// Names what is no longer `noise` to the dimensions about to be `built`, where the journal has only the extracts' differences.
pub fn former_noise_warning(feed: &Feed, built: &[&OpenDimension]) -> Option<String> {
    if feed.format() != Format::Extract {
        return None;
    }
    let mut former_noise = Vec::new();
    for dimension in built {
        let old_noise = dimension.table().state().into_iter().flat_map(|state| state.rules.noise.iter());
        former_noise.extend(old_noise.filter(|name| !dimension.rules().noise.contains(name)).cloned());
        if let Some(old_columns) = dimension.table().state().and_then(|state| state.rules.columns.as_ref()) {
            match &dimension.rules().columns {
                Some(columns) => {
                    former_noise.extend(columns.iter().filter(|name| !old_columns.has(name)).cloned())
                }
                None => former_noise.push("what `columns` left out".into()),
            }
        }
    }
    let names = former_noise.into_iter().unique().join(", ");
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "extracts journal no change that is only noise, so the history of {names} may not be complete"
    ))
}
