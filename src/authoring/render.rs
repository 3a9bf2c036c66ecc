//! Writes the options that `scd init` proposes for files as the text of an `scd.toml`.

use super::propose::{DbtShape, Draft, History};
use super::toml_writer::{TomlWriter, array, inline_table, string};
use crate::config::Format;

/// A configuration with one feed and one dimension.
pub fn render(feed_name: &str, path: &str, draft: &Draft) -> String {
    let mut toml = TomlWriter::default();
    toml.comment("Proposed from a sample. Check the key above all, then run `scd load`.");
    for doubt in &draft.doubts {
        toml.comment(&format!("Unsure: {doubt}."));
    }
    toml.set("warehouse", &string("warehouse"));
    toml.blank_line();
    toml.table(&["feeds", feed_name]);
    match &draft.history {
        Some(history) => write_bootstrap(&mut toml, feed_name, path, history),
        None => {
            toml.option("A file, folder or glob. Each load reads what is new there.", "path", &string(path))
        }
    }
    write_format(&mut toml, draft);
    write_reading_options(&mut toml, draft);
    write_key_and_order(&mut toml, draft);
    write_steering(&mut toml, draft);
    write_columns(&mut toml, feed_name, draft);
    write_dimension(&mut toml, feed_name, draft);
    toml.text
}

fn write_bootstrap(toml: &mut TomlWriter, feed_name: &str, path: &str, history: &History) {
    toml.comment("The sample is a table of versions. It is read once, before any change.");
    toml.set_within("bootstrap", "path", &string(path));
    toml.set_within("bootstrap", "valid_from", &string(&history.valid_from));
    toml.set_within("bootstrap", "valid_to", &string(&history.valid_to));
    if let Some(id) = &history.id {
        toml.set_within("bootstrap", "id", &string(id));
    }
    if history.keeps_ids {
        toml.set_within("bootstrap", "keep_ids", "true");
    }
    if history.has_inclusive_end {
        toml.set_within("bootstrap", "inclusive_end", "true");
    }
    let later_files = string(&format!("{feed_name}_extract_*"));
    toml.option("Where the source's data arrives from now on.", "path", &later_files);
}

fn write_format(toml: &mut TomlWriter, draft: &Draft) {
    let comment = match draft.format {
        Format::Extract if draft.extract_by.is_some() => {
            "The files hold the whole table. Keys that an extract lacks are deleted."
        }
        Format::Extract => {
            "Each file is the whole table, at the date in its name. Keys that it lacks are deleted."
        }
        Format::Rows if draft.order.is_empty() => {
            "Each record is one change, at the date in its file's name."
        }
        Format::Rows => "Each record is one change.",
        _ => "Recognised from the sample's records.",
    };
    toml.option(comment, "format", &string(&draft.format.name()));
    if let Some(column) = &draft.extract_by {
        toml.option("The column that dates each row's extract.", "extract_by", &string(column));
    }
    if let Some(column) = &draft.scope {
        toml.option(
            "An extract deletes only keys that share its value in this column.",
            "scope",
            &array(&[column]),
        );
    }
}

fn write_reading_options(toml: &mut TomlWriter, draft: &Draft) {
    let reading = &draft.reading;
    if let Some(table) = &reading.table {
        toml.option("The source table to take.", "table", &string(table.as_written()));
    }
    if let Some(sheet) = &reading.sheet {
        toml.option("The sheet to read.", "sheet", &string(sheet));
    }
    if let Some(member) = &reading.unwrap {
        toml.option("The member that holds the rows.", "unwrap", &string(member));
    }
    if let Some(condition) = &reading.filter {
        toml.option("Other records are passed over.", "where", &string(condition.as_written()));
    }

    let csv = &reading.csv;
    let character = |value: char| string(&value.to_string());
    let options = [
        ("columns", if csv.columns.is_empty() { None } else { Some(array(&csv.columns)) }),
        ("encoding", csv.encoding.as_deref().map(string)),
        ("escape", csv.escape.map(character)),
        ("date_format", csv.date_format.as_deref().map(string)),
        ("decimal", csv.decimal.map(character)),
        ("null", csv.null.as_deref().map(array)),
    ];
    if options.iter().any(|(_, value)| value.is_some()) {
        toml.comment("How the sample is written.");
    }
    for (name, value) in options {
        if let Some(value) = value {
            toml.set_within("csv", name, &value);
        }
    }
}

fn write_key_and_order(toml: &mut TomlWriter, draft: &Draft) {
    toml.option("The columns that identify a row.", "key", &array(&draft.key));
    let order = &draft.order;
    if let Some(time) = &order.time {
        toml.option("When each change happened.", "time", &string(time));
    }
    if !order.sequence.is_empty() {
        toml.option("What orders the changes of one key.", "sequence", &array(&order.sequence));
    }
    if let Some(derived) = &order.derived {
        toml.set_within("derive", &derived.name, &string(&derived.expression));
    }
}

fn write_steering(toml: &mut TomlWriter, draft: &Draft) {
    if let Some(condition) = &draft.delete_when {
        toml.option("Which records are deletes.", "delete_when", &string(condition));
    }
    if let Some(condition) = &draft.truncate_when {
        toml.option("Which records empty the whole table.", "truncate_when", &string(condition));
    }
    if let Some(actor) = &draft.actor {
        toml.option("Who made each change, for `scd audit`.", "actor", &string(actor));
    }
}

fn write_columns(toml: &mut TomlWriter, feed_name: &str, draft: &Draft) {
    if !draft.renames.is_empty() {
        toml.option(
            "The tables need these names for themselves, or Spark cannot alter a table that has them.",
            "rename",
            &inline_table(&draft.renames),
        );
    }
    if draft.types.is_empty() {
        return;
    }
    toml.blank_line();
    toml.comment(
        "Other columns keep the type that they come with. In CSV that is text, so codes keep their zeros.",
    );
    toml.table(&["feeds", feed_name, "types"]);
    for (column, type_name) in &draft.types {
        toml.set(column, &string(type_name));
    }
}

fn write_dimension(toml: &mut TomlWriter, feed_name: &str, draft: &Draft) {
    toml.blank_line();
    toml.table(&["dimensions", &format!("dim_{feed_name}")]);
    toml.set("feed", &string(feed_name));
    toml.option(
        "2 keeps every version, 1 only the current row, and 3 that row with `previous` values.",
        "type",
        "2",
    );
    toml.comment("Columns to leave out, so that they open no versions. `scd noise` finds more.");
    toml.set("noise", &array(&draft.noise));
    let Some(history) = &draft.history else { return };
    if history.keeps_ids
        && let Some(id) = &history.id
    {
        toml.comment("Facts keep their keys, since the history's ids stay.");
        toml.set_within("names", "scd_id", &string(id.strip_prefix("source_").unwrap_or(id)));
    }
    if let Some(dbt) = &history.dbt {
        write_dbt_shape(toml, history, dbt);
    }
}

fn write_dbt_shape(toml: &mut TomlWriter, history: &History, dbt: &DbtShape) {
    toml.comment("The snapshot's own columns, so that the models that read it keep working.");
    toml.set_within("names", "valid_from", &string(&history.valid_from));
    toml.set_within("names", "valid_to", &string(&history.valid_to));
    if let Some(time) = &dbt.open_end {
        toml.set("open_end", time);
    }
    if let Some(column) = &dbt.deleted {
        toml.set("deleted", &string(column));
    }
    if let Some(column) = &dbt.updated_at {
        toml.set("keep", &array(&[column]));
    }
    for (name, expression) in &dbt.derived {
        toml.set_within("derive", name, &string(expression));
    }
}
