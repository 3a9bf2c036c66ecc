//! A feed's load from top to bottom.

use std::time::Instant;

use super::LoadContext;
use super::feed_loader::FeedLoader;
use super::input::Input;
use crate::dimension::UpdateMode;
use crate::erase::erase_due_keys;
use crate::error::{Error, Result};
use crate::model::threads::join;
use crate::warehouse::{FeedReport, FeedTables, OpenDimension, WriteMode, wait_for_lease_holder};

/// Loads what is new at a source into the feeds that read it. There are several only where they share
/// a PostgreSQL slot. A feed that fails has the error in its report, and takes no further part.
pub fn load_feeds<'a>(context: &LoadContext<'a>, feeds: &mut [FeedLoader<'a>], input: &mut Input<'a>) {
    let command = &context.command;

    // 1. Open the tables, which under `--follow` stay open from round to round. Then finish whatever
    //    an earlier command has left undone, so that this happens even if the new input is bad.
    for feed in feeds.iter_mut() {
        feed.open(context);
        feed.run_step(|tables, report| catch_up(context, tables, report));
    }

    // 2. Read the next batch. A large backlog makes several.
    input.begin_round();
    while let Some((index, batch)) = input.next_batch(context, feeds) {
        feeds[index].run_step(|tables, report| {
            let Some((append, summary)) = batch.finish(report)? else { return Ok(()) };

            // 3. Journal it, and 4. merge it into new files for each dimension. The merge reads the batch
            //    from memory, and mostly waits for the disk while encoding the journal does not, so the
            //    two run side by side.
            let changes = append.changes();
            let due = tables.dimensions.iter().filter(|dimension| is_due(context, dimension));
            let (journaled, merged) = side_by_side(
                || {
                    wait_for_lease_holder(tables.journal.location(), || context.is_stopping());
                    append.commit(&mut tables.journal).map(|()| Instant::now())
                },
                || due.map(|dimension| dimension.merge(command, &changes, UpdateMode::CatchUp)).collect(),
            )?;
            drop(changes);
            summary.add_to(report, journaled?, command.mode);

            // 5. Commit the dimensions. That had to wait for the journal, so that none is ever ahead of it.
            tables.commit_dimensions(merged, report)?;
            // A dry run has yet to count, and merged files would hide which times the dimensions reflect.
            if command.mode == WriteMode::DryRun {
                return Ok(());
            }
            tables.clean_up_journal(command, report)
        });
    }

    for feed in feeds {
        feed.run_step(|tables, report| {
            // A dry run moves no dimension, and so counts all its batches at once.
            if command.mode == WriteMode::DryRun {
                tables.update_dimensions(command, report, UpdateMode::CatchUp, |_| true)?;
            }
            if report.journaled > 0 {
                erase_due_keys(command, tables, report)?;
            }
            command.keep_journal(&tables.journal);
            Ok(())
        });
    }
}

/// Merges the journaled changes that a dimension still lacks.
fn catch_up(context: &LoadContext, tables: &mut FeedTables, report: &mut FeedReport) -> Result<()> {
    tables.update_dimensions(&context.command, report, UpdateMode::CatchUp, |dimension| {
        is_due(context, dimension)
    })
}

/// Under `--follow`, a dimension whose superseded files pile up takes several rounds' changes at once.
fn is_due(context: &LoadContext, dimension: &OpenDimension) -> bool {
    context.command.mode == WriteMode::Commit && !(context.will_go_on() && dimension.is_paused())
}

/// Runs `background` on threads of its own, since those of the main pool stall whenever the disk is behind.
fn side_by_side<A: Send, B>(
    background: impl FnOnce() -> A + Send,
    foreground: impl FnOnce() -> B,
) -> Result<(A, B)> {
    let threads = rayon::current_num_threads().div_ceil(2);
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .map_err(|error| Error::storage(error.to_string()))?;
    std::thread::scope(|scope| {
        let background = std::thread::Builder::new().spawn_scoped(scope, || pool.install(background))?;
        let foreground = foreground();
        Ok((join(background), foreground))
    })
}
