//! Each entry of `tests/hints/*.toml` is a command that fails, and the remedy that its hint describes.
//! A file's `[defaults]` apply to all its entries.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Table;

use super::change::{Change, Files, lay_over};
use crate::support::{Ran, Scratch, assert_has, repository, words};

const CURRENT_ROWS: &str = "SELECT id, v FROM dim WHERE is_current ORDER BY id";

/// The steps of an entry, in their order. The project starts as that of [`Scratch::new`].
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    /// Options, as in a [`Change`].
    feed: Table,
    dimension: Table,
    config: Table,
    /// What is loaded beforehand, without a fault.
    earlier: Files,
    /// What the command that fails has besides those.
    files: Files,
    /// Commands that succeed before the fault.
    run: Vec<String>,
    fault: Change,
    /// The command that fails. Default: `load`.
    command: Option<String>,
    /// A part of its hint.
    hint: String,
    /// After it the command must succeed, or the one that it names.
    remedy: Change,
    /// A part of what that prints.
    output: Option<String>,
    /// Default: the `id` and `v` of the current rows.
    query: Option<String>,
    rows: Option<Vec<String>>,
}

fn hint_of(failed: &Ran) -> &str {
    assert_ne!(failed.code, 0, "the command succeeds: {}{}", failed.stdout, failed.stderr);
    // `scd test` reports a case's error among its results.
    let parts = failed.stderr.split_once("hint:").or(failed.stdout.split_once("hint:"));
    parts.unwrap_or_else(|| panic!("no hint in: {}", failed.stderr)).1
}

fn follow(entry: Entry) {
    let scratch = Scratch::new("", "");
    let mut environment = IndexMap::new();
    let has_earlier_load = !entry.earlier.is_empty();
    let start = Change {
        feed: entry.feed,
        dimension: entry.dimension,
        config: entry.config,
        files: entry.earlier,
        run: if has_earlier_load { vec!["load".into()] } else { Vec::new() },
        ..Change::default()
    };
    start.apply(&scratch, &mut environment);
    Change { files: entry.files, run: entry.run, ..Change::default() }.apply(&scratch, &mut environment);

    entry.fault.apply(&scratch, &mut environment);
    let command = entry.command.as_deref().unwrap_or("load");
    let failed = scratch.finish(scratch.command(&words(command)).envs(&environment), "");
    assert!(!entry.hint.is_empty());
    assert!(hint_of(&failed).contains(&entry.hint), "it has another hint: {}", failed.stderr);

    let remedy = entry.remedy;
    remedy.apply(&scratch, &mut environment);
    let mut mended = scratch.command(&words(remedy.command.as_deref().unwrap_or(command)));
    let mended = scratch.finish(mended.args(&remedy.arguments).envs(&environment), &remedy.input);
    assert_eq!(mended.code, 0, "the hint does not work: {}{}", failed.stderr, mended.stderr);
    if let Some(output) = &entry.output {
        assert_has(&mended.stdout, output);
    } else {
        let query = entry.query.as_deref().unwrap_or(CURRENT_ROWS);
        let mut query = scratch.command(&["query", "--format", "csv", "--verbatim", query]);
        let result = scratch.finish(query.envs(&environment), "");
        assert_eq!(result.code, 0, "{}", result.stderr);
        assert_eq!(result.stdout.lines().skip(1).collect::<Vec<_>>(), entry.rows.unwrap());
    }
}

fn follow_all(topic: &str) {
    let file = std::fs::read_to_string(repository(&format!("tests/hints/{topic}.toml"))).unwrap();
    let mut entries: IndexMap<String, Table> = toml::from_str(&file).unwrap();
    let defaults = entries.shift_remove("defaults").unwrap_or_default();
    assert!(!entries.is_empty());
    let mut failed = Vec::new();
    for (name, own) in entries {
        let mut entry = defaults.clone();
        lay_over(&mut entry, &own);
        // A thread of its own puts the entry's name on its panic, and lets the others run.
        let thread = std::thread::Builder::new().name(format!("{topic}.{name}"));
        if thread.spawn(|| follow(entry.try_into().unwrap())).unwrap().join().is_err() {
            failed.push(name);
        }
    }
    assert_eq!(failed, [""; 0]);
}

macro_rules! topics {
    ($($topic:ident),* $(,)?) => {$(
        #[test]
        fn $topic() {
            follow_all(stringify!($topic));
        }
    )*};
}

topics!(
    bootstraps,
    cases,
    change_logs,
    dimension_options,
    extracts,
    facts,
    feed_options,
    init,
    joins,
    queries,
    questions,
    records,
    upkeep,
    values,
);
