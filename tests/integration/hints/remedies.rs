//! Each entry of `tests/hints/*.toml` is a load that fails, and the remedy that its hint describes.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Table;

use super::Case;
use crate::support::repository;

/// By their paths in the project.
type Files = IndexMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    /// Laid over format "rows" and key ["id"].
    feed: Table,
    /// What is loaded beforehand, without a fault.
    earlier: Files,
    /// What the load that fails has besides those: files, and other options.
    files: Files,
    later_feed: Table,
    /// A part of its hint.
    hint: String,
    remedy: Remedy,
    /// The `id` and `v` of the current rows afterwards.
    rows: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Remedy {
    feed: Table,
    remove: Vec<String>,
    files: Files,
    arguments: Vec<String>,
}

fn write(case: &Case, files: &Files) {
    for (name, content) in files {
        case.0.write(name, content);
    }
}

fn follow(name: &str, entry: Entry) {
    let mut case = Case::new("").with_option(entry.feed);
    if !entry.earlier.is_empty() {
        write(&case, &entry.earlier);
        case = case.loaded();
    }
    write(&case, &entry.files);
    let case = case.with_option(entry.later_feed);
    let failed = case.0.run(&["load"]);
    let hint = failed.stderr.split_once("hint:").unwrap_or_default().1;
    assert!(failed.code != 0 && hint.contains(&entry.hint), "{name} has another hint: {}", failed.stderr);

    let case = case.with_option(entry.remedy.feed);
    for file in &entry.remedy.remove {
        std::fs::remove_file(case.0.path(file)).unwrap();
    }
    write(&case, &entry.remedy.files);
    let mut arguments = vec!["load"];
    arguments.extend(entry.remedy.arguments.iter().map(String::as_str));
    let mended = case.0.run(&arguments);
    assert_eq!(mended.code, 0, "the hint of {name} does not work: {}", mended.stderr);
    assert_eq!(case.0.lines("SELECT id, v FROM dim WHERE is_current ORDER BY id"), entry.rows, "{name}");
}

fn follow_all(topic: &str) {
    let file = std::fs::read_to_string(repository(&format!("tests/hints/{topic}.toml"))).unwrap();
    let entries: IndexMap<String, Entry> = toml::from_str(&file).unwrap();
    assert!(!entries.is_empty());
    for (name, entry) in entries {
        follow(&name, entry);
    }
}

#[test]
fn values() {
    follow_all("values");
}

#[test]
fn records() {
    follow_all("records");
}

#[test]
fn change_logs() {
    follow_all("change_logs");
}

#[test]
fn extracts() {
    follow_all("extracts");
}

#[test]
fn bootstraps() {
    follow_all("bootstraps");
}
