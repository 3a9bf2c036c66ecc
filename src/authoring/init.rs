//! `scd init`: a commented `scd.toml` from a sample of the feed.

use std::path::Path;

use itertools::Itertools;

use super::propose::{Proposal, propose};
use crate::config::Format;
use crate::error::{Error, Result};
use crate::format::Sample;
use crate::model::names::{is_glob, words};
use crate::source::discover;

/// The text of a configuration that is to lie in `folder` and load the file or folder at `sample`.
pub fn init(sample: &Path, folder: &Path) -> Result<String> {
    let (absolute, folder) = (std::path::absolute(sample)?, std::path::absolute(folder)?);
    let path = match absolute.strip_prefix(&folder) {
        _ if sample.to_string_lossy().contains("://") => sample.to_string_lossy(),
        Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
        relative => relative.unwrap_or(&absolute).to_string_lossy(),
    };
    let files = discover(&path.as_ref().into(), &folder)?;
    if files.iter().any(|file| file.is_standard_input()) {
        return Err(
            Error::usage("the sample cannot be standard input").with_hint("save some of it to a file")
        );
    }
    let mut sample = Sample::read(&files, None)?;
    let table = sample.tables.first().cloned();
    if sample.tables.len() > 1 {
        sample = Sample::read(&files, table.as_deref())?;
    }
    let name = feed_name(table.as_deref().unwrap_or(&path));
    let first_file = (files.len() > 1).then(|| Sample::read(&files[..1], table.as_deref()).ok()).flatten();
    Ok(write(
        &name,
        &with_successors(&path, absolute.is_file()),
        &sample,
        &propose(&sample, first_file.as_ref().unwrap_or(&sample), &name)?,
    ))
}

/// A file with a date or number in its name will be followed by others, so that part becomes a glob.
fn with_successors(path: &str, is_file: bool) -> String {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |at| at + 1));
    let (stem, extension) = name.split_at(name.find('.').unwrap_or(name.len()));
    let (start, end) = (stem.find(|c: char| c.is_ascii_digit()), stem.rfind(|c: char| c.is_ascii_digit()));
    match start.zip(end).filter(|_| is_file && !is_glob(path)) {
        Some((start, end))
            if !stem[..start].ends_with(char::is_alphabetic)
                && !stem[start..end].contains(char::is_lowercase) =>
        {
            format!("{folder}{}[0-9]*{}{extension}", &stem[..start], &stem[end + 1..])
        }
        _ => path.into(),
    }
}

/// The last part of `path` that has letters, without its extension and its numbers.
fn feed_name(path: &str) -> String {
    let name_in = |part: &str| {
        words(part.split('.').next().unwrap_or_default())
            .into_iter()
            .filter(|word| word.starts_with(char::is_alphabetic))
            .join("_")
    };
    path.rsplit('/').map(name_in).find(|name| !name.is_empty()).unwrap_or_else(|| "source".into())
}

fn text(value: &str) -> String {
    toml::Value::from(value).to_string()
}

fn texts(values: &[String]) -> String {
    format!("[{}]", values.iter().map(|value| text(value)).join(", "))
}

fn bare(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { name.into() } else { serde_json::Value::from(name).to_string() }
}

fn write(name: &str, path: &str, sample: &Sample, proposal: &Proposal) -> String {
    let mut lines = vec![
        "# Proposed from a sample. Check the key above all, then run `scd load`.".to_owned(),
        "warehouse = \"warehouse\"".into(),
        String::new(),
        format!("[feeds.{}]", bare(name)),
    ];
    let mut option = |comment: &str, name: &str, value: Option<String>| {
        lines.extend(
            value.into_iter().flat_map(|value| [format!("# {comment}"), format!("{name} = {value}")]),
        );
    };
    let quoted = |value: &Option<String>| value.as_deref().map(text);
    let renamed = |name: &String| {
        proposal.rename.iter().find(|(old, _)| old == name).map_or(name, |(_, new)| new).clone()
    };
    option("A file, folder or glob. Each load reads what is new there.", "path", Some(text(path)));
    let (format, meaning) = match sample.format {
        Format::Rows if proposal.is_extract => (
            Format::Extract,
            "Each file is the whole table, at the date in its name. Keys that it lacks are deleted.",
        ),
        Format::Rows => (
            Format::Rows,
            "Each record is one change. If each file is the whole table, use \"extract\" without `time` and `sequence`.",
        ),
        format => (format, "Recognised from the sample's records."),
    };
    option(meaning, "format", Some(text(&format.name())));
    option(
        "The sample mixes several tables. Give each of the others a feed of its own.",
        "table",
        sample.tables.first().filter(|_| sample.tables.len() > 1).map(|table| text(table)),
    );
    option(
        "The columns that identify a row.",
        "key",
        Some(texts(&proposal.key.iter().map(renamed).collect::<Vec<_>>())),
    );
    let time = proposal.time.as_ref().map(|name| {
        if renamed(name).chars().all(|c| c.is_alphanumeric() || " _".contains(c)) {
            renamed(name)
        } else {
            format!("\"{name}\"")
        }
    });
    option("When each change happened.", "time", quoted(&time));
    option(
        "The export has no commit time. Add one, or all changes of one load count as one instant.",
        "time",
        (format == Format::SqlServer && time.is_none()).then(|| text("now()")),
    );
    option(
        "What orders the changes of one key.",
        "sequence",
        proposal.sequence.as_ref().map(|name| texts(&[renamed(name)])),
    );
    option("Which records are deletes.", "delete_when", quoted(&proposal.delete_when));
    option("Which records empty the whole table.", "truncate_when", quoted(&proposal.truncate_when));
    option("Who made each change, for `scd audit`.", "actor", quoted(&proposal.actor));
    option(
        "The sample has dates that fit only this order.",
        "csv",
        proposal.date_format.map(|format| format!("{{ date_format = {} }}", text(format))),
    );
    let renames =
        proposal.rename.iter().map(|(old, new)| format!("{} = {}", bare(old), text(new))).join(", ");
    option(
        "The journal or the dimension needs these names for itself.",
        "rename",
        (!renames.is_empty()).then(|| format!("{{ {renames} }}")),
    );

    if !proposal.types.is_empty() || !proposal.ambiguous.is_empty() {
        lines.extend([String::new(), "# Other columns keep the type that they come with. In CSV that is text, so codes keep their zeros.".into()]);
        lines.push(format!("[feeds.{}.types]", bare(name)));
        lines.extend(
            proposal.types.iter().map(|(name, own_type)| format!("{} = {}", bare(name), text(own_type))),
        );
        lines.extend(proposal.ambiguous.iter().map(|name| {
            format!(
                "# {} can be read in two ways; give it a type along with `csv.date_format` or `csv.decimal`.",
                bare(name)
            )
        }));
    }
    lines.extend([
        String::new(),
        format!("[dimensions.{}]", bare(&format!("dim_{name}"))),
        format!("feed = {}", text(name)),
        "# 2 keeps every version, 1 only the current row, and 3 that row with `previous` values.".into(),
        "type = 2".into(),
        "# Columns to leave out, so that they open no versions. `scd noise` finds more.".into(),
        format!("noise = {}", texts(&proposal.noise)),
    ]);
    lines.join("\n") + "\n"
}
