//! Carries an erasure on to the joined dimensions.

use super::Receipt;
use crate::error::Result;
use crate::journal::Journal;
use crate::warehouse::{CommandContext, Intent, with_joined_tables};

/// Comes after the feeds' own erasures, which `owned_by` may have spread from `feed` to others.
pub fn erase_in_joined_dimensions(context: &CommandContext, feed: &str, receipt: &mut Receipt) -> Result<()> {
    for (name, dimension) in &context.config.dimensions {
        if dimension.is_joined() {
            erase_in(context, feed, name, receipt);
        } else {
            note_journal_left_behind(context, name, receipt)?;
        }
    }
    Ok(())
}

fn erase_in(context: &CommandContext, feed: &str, name: &str, receipt: &mut Receipt) {
    let report = with_joined_tables(context, name, Intent::Erase, |mut tables, report| {
        let is_concerned =
            context.config.dimensions[name].reads(feed) || tables.feeds.has_erasures_for(&tables.journal);
        let purged = tables.run(|tables| tables.erase(context, report))?;
        if is_concerned {
            receipt.note_rows(name.into(), purged.rows);
            receipt.note_scrub(name.into(), purged.scrubbed);
        }
        Ok(())
    });
    receipt.errors.extend(report.errors().map(|(name, error)| error.clone().at(name)));
}

fn note_journal_left_behind(context: &CommandContext, name: &str, receipt: &mut Receipt) -> Result<()> {
    let location = context.config.joined_journal_location(name)?;
    if Journal::open(&location)?.state().is_some() {
        receipt.note_unreached(format!(
            "{location}, which is left from when {name} was joined, and can be deleted"
        ));
    }
    Ok(())
}
