//! Reads a file or folder that holds several extracts, told apart by the column `extract_by`.
//!
//! All its rows are sorted by key first. Then each key goes through the extracts in the order of their times,
//! so the file is read once however many it holds, and they commit together.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::columns::ColumnChanges;
use super::implied::{Insertion, NewRows};
use super::row_hashes::RowHashes;
use super::scope::Scope;
use super::series::Coverage;
use super::{
    UnchangedRowFilter, check_after_bootstrap, check_deletes, names, record_extract, warn_of_unknown_keys,
};
use crate::error::{Error, Result};
use crate::format::InputKind;
use crate::load::batch::Batch;
use crate::load::file_blocks::{FileRead, FinishedFiles};
use crate::model::time::format_micros;
use crate::source::SourceFile;

/// Reads `files` that together hold their extracts whole.
pub fn read(column: &str, files: &[SourceFile], batch: &mut Batch) -> Result<FinishedFiles> {
    let name = names::name_of(files);
    batch.set_input_kind(InputKind::Extracts(column.into()))?;
    let finished = read_all_rows(files, batch)?;
    let mut all_rows = batch.take_changes()?;
    batch.record_extract_files()?;

    let mut scopes = BTreeMap::new();
    let mut extracts = BTreeMap::new();
    for (time, values) in batch.take_scopes() {
        let scope = Scope::new(batch.feed(), values);
        check_after_bootstrap(&extract_in(&name, time), time, batch)?;
        extracts.insert(time, Coverage::new(scope.clone(), time, batch.rejects()));
        scopes.insert(time, scope);
    }
    if extracts.is_empty() {
        batch.warn(format!("{name} has no rows, and so holds no extract"));
        return Ok(finished);
    }
    let rows = all_rows.flush()?;
    ColumnChanges::of(&all_rows).check(&name, &rows, batch)?;
    let insertion = Insertion::new(&name, NewRows::All, extracts, batch)?;
    for (time, count) in insertion.run(&rows, batch)? {
        check_deletes(&extract_in(&name, time), count, batch).map_err(hint_at_parts)?;
    }
    warn_of_unknown_keys(&name, batch);
    for (time, scope) in scopes {
        record_extract(time, scope, batch)?;
    }
    Ok(finished)
}

pub fn read_all_rows(files: &[SourceFile], batch: &mut Batch) -> Result<FinishedFiles> {
    keep_all_rows(batch)?;
    let finished = batch.read_files(FileRead { files, ledger: None })?;
    batch.set_filter(None);
    Ok(finished)
}

/// Has the batch take unchanged rows too, and note their times and scopes.
pub fn keep_all_rows(batch: &mut Batch) -> Result<()> {
    let config = batch.context().command.config;
    let no_rows = RowHashes::new(Vec::new());
    let filter = UnchangedRowFilter::new(config, batch.feed_name(), batch.appender().base(), no_rows)?;
    batch.set_filter(Some(Arc::new(filter)));
    Ok(())
}

fn extract_in(name: &str, time: i64) -> String {
    format!("the extract of {} in {name}", format_micros(time))
}

fn hint_at_parts(error: Error) -> Error {
    let hint = format!(
        "{}; files that each hold a part of it belong in a subfolder together",
        error.hint().unwrap_or_default()
    );
    error.with_hint(hint)
}
