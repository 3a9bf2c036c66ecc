//! `scd maintain`: thins and compacts a feed's tables, and deletes what has expired.

use super::joined::columns_read_by_joins;
use crate::config::Format;
use crate::dimension::{self, UpdateMode};
use crate::error::Result;
use crate::model::arrays::{find_column, same_name};
use crate::model::change::source_fields;
use crate::rules::Layout;
use crate::warehouse::{CommandContext, FeedReport, FeedTables, Intent, with_tables};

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

/// Maintains the feed's journal and all its dimensions.
pub fn maintain(context: &CommandContext, feed: &str) -> Result<(Vec<Maintained>, FeedReport)> {
    let selection = context.config.select_feed(feed)?;
    // On a full disk nothing else could be written, so this comes first. Any error shows again below.
    let freed = FeedTables::free_space(context, &selection);
    let mut maintained = Vec::new();
    let report = with_tables(context, &selection, Intent::Continue, |tables, report| {
        maintained.clear();
        if tables.journal.state().is_none() {
            return Ok(());
        }
        tables.update_dimensions(context, report, UpdateMode::CatchUp, |_| true)?;
        maintained.push(maintain_journal(context, tables, report)?);
        maintained.extend(maintain_dimensions(context, tables, report)?);
        Ok(())
    });
    for table in &mut maintained {
        table.removed += freed.get(&table.table).unwrap_or(&0);
    }
    Ok((maintained, report))
}

fn maintain_journal(
    context: &CommandContext,
    tables: &mut FeedTables,
    report: &mut FeedReport,
) -> Result<Maintained> {
    let before = tables.journal.snapshot();
    if let Some(retain) = tables.feed().retain
        && let Some(ignored) = ignored_columns(context, tables, report)?
    {
        let cutoff = context.now().saturating_sub(retain.as_micros().try_into().unwrap_or(i64::MAX));
        tables.journal.thin(cutoff, ignored, context.budget)?;
    } else {
        tables.journal.merge_runs(context.budget)?;
    }
    let clean_up = tables.journal.table_mut().maintain()?;
    report.warnings.extend(clean_up.warnings);
    let after = tables.journal.snapshot();
    Ok(Maintained {
        table: format!("journal.{}", tables.name()),
        files: (before.segments().count(), after.segments().count()),
        thinned: before.state().rows - after.state().rows,
        removed: clean_up.deleted,
    })
}

fn maintain_dimensions(
    context: &CommandContext,
    tables: &mut FeedTables,
    report: &mut FeedReport,
) -> Result<Vec<Maintained>> {
    let changes = tables.journal.snapshot();
    let mut maintained = Vec::new();
    tables.for_each_dimension(report, |dimension, report| {
        let files_before = dimension.table().files().len();
        if dimension::is_scattered(dimension.table()) {
            dimension.update(context, &changes, UpdateMode::Compact, report)?;
        }
        let clean_up = dimension.table_mut().maintain()?;
        report.warnings.extend(clean_up.warnings);
        let files = (files_before, dimension.table().files().len());
        maintained.push(Maintained {
            table: dimension.name().into(),
            files,
            thinned: 0,
            removed: clean_up.deleted,
        });
        Ok(())
    })?;
    Ok(maintained)
}

/// The columns that no dimension reads. `None` if the journal is not to be thinned: an extract's has
/// only real changes, and a dimension that is missing or out of step may need any column.
fn ignored_columns(
    context: &CommandContext,
    tables: &FeedTables,
    report: &FeedReport,
) -> Result<Option<Vec<String>>> {
    let feed = tables.feed();
    let has_readers = !tables.dimensions.is_empty() || context.config.is_joined(tables.name());
    let has_every_dimension = has_readers && tables.dimensions.len() == report.dimensions.len();
    if !has_every_dimension || feed.format() == Format::Extract {
        return Ok(None);
    }
    let Some(read_by_joins) = columns_read_by_joins(context, tables.name()) else { return Ok(None) };
    let journal = tables.journal.snapshot();
    let mut layouts = Vec::new();
    for dimension in &tables.dimensions {
        layouts.push(Layout::new(dimension.rules(), journal.key(), journal.schema())?);
    }
    let is_read = |name: &String| {
        layouts.iter().any(|layout| find_column(&layout.input, name).is_some())
            || read_by_joins.iter().any(|read| same_name(read, name))
            || feed.owned_by.as_ref().is_some_and(|owner| owner.key.has(name))
    };
    let names = source_fields(journal.schema()).map(|field| field.name().clone());
    Ok(Some(names.filter(|name| !is_read(name)).collect()))
}
