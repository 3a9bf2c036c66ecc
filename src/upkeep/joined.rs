//! The part that joined dimensions have in `rebuild`, `retract` and `maintain`. It comes after that of their feeds.

use super::Maintained;
use crate::dimension::{self, UpdateMode};
use crate::error::Result;
use crate::warehouse::{CommandContext, FeedReport, Intent, JoinedTables, with_joined_tables};

pub fn rebuild_joined(context: &CommandContext, name: &str) -> FeedReport {
    with_joined_tables(context, name, Intent::Rebuild, |mut tables, report| {
        tables.run(|tables| tables.rebuild(context, report))
    })
}

pub fn catch_up_joined(context: &CommandContext, name: &str) -> FeedReport {
    with_joined_tables(context, name, Intent::Continue, |mut tables, report| {
        tables.run(|tables| tables.catch_up(context, report))
    })
}

pub fn maintain_joined(context: &CommandContext, name: &str) -> (Vec<Maintained>, FeedReport) {
    let mut maintained = Vec::new();
    let report = with_joined_tables(context, name, Intent::Continue, |mut tables, report| {
        maintained = Vec::from_iter(tables.run(|tables| maintain(context, tables, report))?);
        Ok(())
    });
    (maintained, report)
}

/// The columns of the `feed` that joined dimensions depend on. `None` if one of them is missing or out of step.
pub(super) fn columns_read_by_joins(context: &CommandContext, feed: &str) -> Option<Vec<String>> {
    let mut columns = Vec::new();
    for (name, _) in context.config.joined_dimensions().filter(|(_, dimension)| dimension.reads(feed)) {
        let mut read = None;
        with_joined_tables(context, name, Intent::Continue, |tables, _| {
            if tables.dimension.was_built_under_its_rules() {
                read = Some(tables.feeds.columns_compared_in(feed)?);
            }
            Ok(())
        });
        columns.extend(read?);
    }
    Some(columns)
}

/// The joined journal is no table of the user's, so the files that it loses count as the dimension's.
fn maintain(
    context: &CommandContext,
    tables: &mut JoinedTables,
    report: &mut FeedReport,
) -> Result<Option<Maintained>> {
    if tables.journal.state().is_none() {
        return Ok(None);
    }
    // On a full disk nothing else could be written, so this comes first.
    let mut removed = tables.journal.table_mut().free_space().deleted;
    removed += tables.dimension.table_mut().free_space().deleted;
    tables.catch_up(context, report)?;
    tables.journal.merge_runs(context.budget)?;

    let dimension = &mut tables.dimension;
    let files_before = dimension.table().files().len();
    if dimension::is_scattered(dimension.table()) {
        dimension.update(context, &tables.journal.snapshot(), UpdateMode::Compact, report)?;
    }
    for clean_up in [tables.journal.table_mut().maintain()?, dimension.table_mut().maintain()?] {
        removed += clean_up.deleted;
        report.warnings.extend(clean_up.warnings);
    }
    let files = (files_before, dimension.table().files().len());
    Ok(Some(Maintained { table: dimension.name().into(), files, thinned: 0, removed }))
}
