//! What do `time` and `sequence` come to, given the deletes?

use super::time::{self, ask_for_time};
use super::{Draft, Findings, names_of, sequence, tools};
use crate::authoring::init::InitOptions;
use crate::authoring::sample_column::{SampleColumn, listed};
use crate::authoring::sample_table::{combine, repeats};
use crate::config::Format;
use crate::error::{Error, Result};

/// The name of the derived column that orders the changes, where no column of the source does.
const DERIVED_NAME: &str = "change_order";

#[derive(Default)]
pub struct Order {
    /// A column or an expression.
    pub time: Option<String>,
    pub sequence: Vec<String>,
    pub derived: Option<DerivedColumn>,
}

pub struct DerivedColumn {
    pub name: String,
    pub expression: String,
}

impl Order {
    pub fn is_empty(&self) -> bool {
        self.time.is_none() && self.sequence.is_empty()
    }

    /// Whether the column is the time or part of the sequence, just as it is.
    pub fn reads_plainly(&self, column: &SampleColumn) -> bool {
        self.sequence.contains(&column.name) || self.time == Some(column.sql())
    }

    fn add_derived(&mut self, expression: String) {
        self.sequence.push(DERIVED_NAME.into());
        self.derived = Some(DerivedColumn { name: DERIVED_NAME.into(), expression });
    }
}

pub fn propose(findings: &Findings, options: &InitOptions, draft: &mut Draft) -> Result<()> {
    match draft.format {
        Format::Rows => return order_changes(findings, options, draft),
        Format::Extract => {
            draft.order.time = findings.times.changed().map(|column| row_time(findings, column, draft))
        }
        _ => draft.order.time = findings.times.changed().map(SampleColumn::sql),
    }
    if draft.order.time.is_none() && draft.format == Format::SqlServer {
        draft.order.time = Some("now()".into());
        draft.doubts.push(
            "the export seems to have no commit time, so all changes of one load count as one instant; --time names one".into(),
        );
    }
    if draft.order.time.is_none() && draft.format == Format::Dms {
        draft.doubts.push(
            "no column seems to be DMS's TimestampColumnName, so changes take their file's time; --time names one".into(),
        );
    }
    Ok(())
}

fn order_changes(findings: &Findings, options: &InitOptions, draft: &mut Draft) -> Result<()> {
    let Findings { table, deletes, times, .. } = findings;
    let mut changed = times.changed().or(times.synced).or(times.exported);
    if let Some(column) = changed
        && options.time.is_none()
        && leaves_deletes_undated(findings, column)
    {
        let reason = format!("`{}` stays as it was when a row is deleted", column.source_name);
        if !table.is_dated_by_names() || first_repeat_in_file(findings).is_some() {
            let hint = format!(
                "name a column that dates deletes too with --time; to accept the loss, use --time {:?}",
                column.source_name
            );
            return Err(
                Error::usage(format!("{reason}, so the row's last version would be lost")).with_hint(hint)
            );
        }
        draft.doubts.push(format!("{reason}, so each change takes the date of its file"));
        changed = None;
    }

    let sequence = sequence::find(findings, changed);
    draft.order.sequence = names_of(&sequence);
    // The name of a binlog file is no number.
    if let [file, _] = sequence[..]
        && file.instants().is_none()
    {
        draft.types.insert(file.name.clone(), "string".into());
    }
    if let Some(operation) = deletes.operation
        && deletes.is_delta_change_feed()
        && !sequence.is_empty()
    {
        // A commit's rows come in any order, and those that it removes must go first.
        let is_added = format!("{} IN ('insert', 'update_postimage')", operation.sql());
        draft.order.add_derived(format!("CASE WHEN {is_added} THEN 1 ELSE 0 END"));
    }
    match changed {
        Some(column) => date_changes(findings, column, draft),
        None if sequence.is_empty() => check_dated_by_files(findings, draft)?,
        None => {}
    }
    if let Some(column) = changed
        && sequence.is_empty()
    {
        note_ties(findings, column, draft);
    }
    Ok(())
}

/// The time of a row's last change, with a stand-in where the column has none.
fn row_time(findings: &Findings, changed: &SampleColumn, draft: &mut Draft) -> String {
    let times = &findings.times;
    let mut time = changed.sql();
    // Some of Airbyte's sources date the rows of their first snapshot at the start of 1970.
    let has_zero = changed.instants().is_some_and(|instants| instants.contains(&Some(0)));
    if has_zero && times.synced.is_some() {
        time = format!("nullif({time}, TIMESTAMP '1970-01-01T00:00:00Z')");
    } else if !changed.has_nulls() {
        return time;
    }
    let stand_in =
        if times.is_certain { times.synced.or(times.created) } else { times.created.or(times.synced) };
    let Some(stand_in) = stand_in else { return changed.sql() };
    declare_times(&[changed, stand_in], draft);
    format!("coalesce({time}, {})", stand_in.sql())
}

/// Sets `time`. A soft delete takes effect when the row was deleted, and comes after the row's other changes.
fn date_changes(findings: &Findings, changed: &SampleColumn, draft: &mut Draft) {
    let Findings { table, deletes, times, .. } = findings;
    let mut time = row_time(findings, changed, draft);
    let is_commit_time = tools::commit_time(table).is_some_and(|column| column.name == changed.name);
    let is_own_time = deletes.operation.is_some() && time::is_event_time(changed);
    if let Some(deleted) = deletes.time
        && !is_commit_time
        && !is_own_time
    {
        declare_times(&[changed, deleted], draft);
        let latest = format!("greatest({time}, {})", deleted.sql());
        let of_delete = match deletes.flag {
            Some(flag) if !deletes.is_flagged_by_tool() => {
                format!("CASE WHEN {} = true THEN {} END", flag.sql(), deleted.sql())
            }
            _ => deleted.sql(),
        };
        let is_ordered = !draft.order.sequence.is_empty();
        if is_ordered || is_updated_after_delete(findings, changed, deleted) {
            time = format!("coalesce({of_delete}, {time})");
            if !is_ordered {
                draft.order.add_derived(latest);
            }
        } else {
            time = latest;
        }
    }
    if let Some(flag) = deletes.flag
        && deletes.is_flagged_by_tool()
        && let Some(synced) = times.synced.filter(|synced| synced.name != changed.name)
    {
        declare_times(&[changed, synced], draft);
        time = format!("CASE WHEN {} = true THEN {} ELSE {time} END", flag.sql(), synced.sql());
    }
    draft.order.time = Some(time);
}

/// An expression computes with its columns as they are, and in CSV they are text.
fn declare_times(columns: &[&SampleColumn], draft: &mut Draft) {
    for column in columns {
        draft.types.insert(column.name.clone(), "timestamp".into());
    }
}

fn is_updated_after_delete(findings: &Findings, changed: &SampleColumn, deleted: &SampleColumn) -> bool {
    let updates = changed.instants().unwrap_or_default();
    let mut rows = deleted.instants().unwrap_or_default().iter().zip(updates).enumerate();
    rows.any(|(row, (deleted, updated))| {
        findings.deletes.is_delete(row) && deleted.is_some() && updated > deleted
    })
}

/// Whether each delete of the sample has the very time of the row that it ends, and no better one.
fn leaves_deletes_undated(findings: &Findings, changed: &SampleColumn) -> bool {
    let deletes = &findings.deletes;
    if findings.times.is_certain
        || deletes.time.is_some()
        || deletes.is_flagged_by_tool()
        || time::is_event_time(changed)
    {
        return false;
    }
    let times = changed.hashes();
    let ends: Vec<_> = repeats(&findings.key_hashes)
        .filter(|repeat| deletes.is_delete(repeat.row) && !deletes.is_delete(repeat.previous))
        .collect();
    !ends.is_empty()
        && ends.iter().all(|end| times[end.row] == times[end.previous] || changed.is_null(end.row))
}

/// A row whose key has another, different row in the same file.
fn first_repeat_in_file(findings: &Findings) -> Option<usize> {
    let table = findings.table;
    table.clashes(&combine(&table.delivery_of_row, &findings.key_hashes)).first().copied()
}

/// Without a time or sequence, a key can change only once in each file.
fn check_dated_by_files(findings: &Findings, draft: &mut Draft) -> Result<()> {
    let table = findings.table;
    if let Some(row) = first_repeat_in_file(findings) {
        if let Some(column) = findings.times.unreadable {
            return Err(Error::usage(time::why_unreadable(column)).with_hint(
                "export it like 2026-03-01 09:30:00, say how it is written with --date-format, or name another column with --time",
            ));
        }
        let reason = format!(
            "{} has several rows with {}",
            table.deliveries[table.delivery_of_row[row] as usize].name,
            describe_key(findings, row)
        );
        if findings.deletes.operation.is_none() || table.columns.iter().any(SampleColumn::holds_times) {
            return Err(ask_for_time(
                table,
                &format!("{reason}, and no column is named like the time of a change"),
            ));
        }
        draft.doubts.push(format!("{reason}, and without a time only the last of them counts"));
    }
    if !table.is_dated_by_names() {
        draft.doubts.push(
            "neither the rows nor the files' names have a time, so changes take that of their load".into(),
        );
    }
    Ok(())
}

fn note_ties(findings: &Findings, changed: &SampleColumn, draft: &mut Draft) {
    let table = findings.table;
    let mut dating = vec![changed];
    dating.extend(findings.deletes.time);
    if let Some(&row) = table.clashes(&combine(&findings.key_hashes, &table.hashes_of(&dating))).first() {
        draft.doubts.push(format!(
            "different rows with {} have the same `{}`, and only the last of them counts; check the key and the time",
            describe_key(findings, row),
            changed.source_name
        ));
    }
}

fn describe_key(findings: &Findings, row: usize) -> String {
    let values: Vec<_> = findings.key.iter().map(|column| column.show(row)).collect();
    format!("{} = {}", listed(&findings.key), values.join(", "))
}
