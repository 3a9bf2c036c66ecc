//! A table that DMS has loaded in full once more.
//!
//! Nothing in a `LOAD` file says which changes came before it, so a reload needs an entry in `epochs`. Its
//! rows are dated at the start of that epoch, right after a truncate. So the keys that it lacks are deleted,
//! and those that it has unchanged keep their versions.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray, new_null_array};

use super::batch::Batch;
use crate::config::Feed;
use crate::error::{Error, Result};
use crate::model::arrays::{batch_of, column, from_integers, integers};
use crate::model::change::{LOADED_AT, OP, ORIGIN, Op, SEQUENCE, TIME};
use crate::model::order::{encode_rows, push_epoch};
use crate::model::types::timestamp;
use crate::source::{FileLedger, SourceFile};

/// A file of an earlier epoch's full load that nothing has written since, if its rows have no time to show that.
pub fn find_leftover(listed: &[SourceFile], ledger: &FileLedger, feed: &Feed) -> Option<String> {
    if feed.time.is_some() {
        return None;
    }
    let is_left_over = |file: &&SourceFile| {
        let Some(earlier) = ledger.get(&file.name) else { return false };
        earlier.epochs < feed.epochs.len() && earlier.version == file.version
    };
    let mut full_load = listed.iter().filter(|file| feed.format().is_full_load(&file.name));
    full_load.find(is_left_over).map(|file| file.name.clone())
}

/// Its rows would count as a part of the reload, and bring back keys that were deleted since.
pub fn leftover_error(name: &str) -> Error {
    Error::input(format!("{name} is from before DMS reloaded the table"))
        .with_hint("remove it if the reload has fewer files, or else load again once DMS has written it")
}

/// Whether the `new` files show a reload. If so, the `ledger` forgets the last full load, since a part of
/// this one may have the very same bytes.
pub fn begin(new: &[SourceFile], ledger: &mut FileLedger, feed: &Feed) -> Result<bool> {
    let format = feed.format();
    let mut is_reloaded = false;
    for file in new.iter().filter(|file| format.is_full_load(&file.name)) {
        let Some(earlier) = ledger.get(&file.name) else { continue };
        if earlier.content().is_none_or(|content| earlier.retracted.contains(&content)) {
            continue;
        }
        if earlier.epochs >= feed.epochs.len() {
            let message = format!("{} has been replaced, so DMS seems to have reloaded the table", file.name);
            return Err(Error::input(message).with_hint(
                "add the time at which the reload began to the feed's `epochs`, as in epochs = [2026-03-01T09:30:00Z]; \
                 if the file only corrects the earlier one, take that back with `scd retract` first",
            ));
        }
        is_reloaded = true;
    }
    if is_reloaded {
        ledger.forget(|name, progress| format.is_full_load(name) && progress.epochs < feed.epochs.len());
    }
    Ok(is_reloaded)
}

/// Adds a truncate at the start of each epoch whose full load the batch is the first to have rows of.
pub fn add_truncates(batch: &mut Batch) -> Result<()> {
    let epoch_starts = batch.feed().epoch_starts()?;
    let changes = batch.appender_mut().flush()?;
    let found = changes.search(&[OP, TIME, ORIGIN], |_, rows| {
        let ops = column(&rows.batch, OP)?.as_string::<i32>();
        let times = integers(column(&rows.batch, TIME)?)?;
        let origins = column(&rows.batch, ORIGIN)?.as_string::<i32>();
        let mut origin_by_epoch = BTreeMap::new();
        for row in (0..rows.len()).filter(|&row| Op::named(ops.value(row)) == Op::Read) {
            let epoch = epoch_starts.partition_point(|&start| start <= times.value(row));
            origin_by_epoch.entry(epoch).or_insert_with(|| origins.value(row).to_owned());
        }
        Ok(Vec::from_iter(origin_by_epoch))
    })?;
    for (epoch, origin) in BTreeMap::from_iter(found).into_iter().filter(|(epoch, _)| *epoch > 0) {
        // An epoch without a position comes before every change in it.
        let sequence = encode_rows(1, |out, _| push_epoch(out, epoch))?;
        if changes.truncates().any(|truncate| *truncate.sequence == *sequence.value(0)) {
            continue;
        }
        let instant = |micros| from_integers(Int64Array::from_value(micros, 1), &timestamp());
        let key = changes.columns(&[])?;
        let mut columns: Vec<(&str, ArrayRef)> = Vec::new();
        for field in key.fields() {
            columns.push((field.name(), new_null_array(field.data_type(), 1)));
        }
        columns.extend([
            (OP, Op::to_array(&[Op::Truncate])?),
            (TIME, instant(epoch_starts[epoch - 1])?),
            (SEQUENCE, Arc::new(sequence)),
            (ORIGIN, Arc::new(StringArray::from(vec![origin]))),
            (LOADED_AT, instant(batch.loaded_at())?),
        ]);
        batch.add_changes(batch_of(columns)?)?;
    }
    Ok(())
}
