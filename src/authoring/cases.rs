//! `scd test`: loads each case's batches into a scratch warehouse, and compares the dimensions with
//! the case's snapshot.
//!
//! ```text
//! tests/<case>/<feed>/1.csv, 2.csv, ...   one load each, in natural name order
//! tests/<case>/<feed>/bootstrap.csv       in place of the feed's bootstrap
//! tests/<case>/expected.md                the dimensions of those feeds
//! ```

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::replays;
use super::scratch::{Input, MassDeletes, Scratch};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::model::budget::MemoryBudget;

const SNAPSHOT: &str = "expected.md";

/// What came of one case of `scd test`.
#[derive(Debug)]
#[non_exhaustive]
pub struct CaseReport {
    /// The name of its folder.
    pub name: String,
    /// Whether it passed.
    pub verdict: Verdict,
    /// The other deliveries of its changes that gave the same dimensions.
    pub replays: Vec<&'static str>,
}

/// Whether a case passed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Verdict {
    /// The dimensions are as the snapshot says, however the changes are delivered.
    Passed,
    /// The snapshot was written anew.
    Accepted,
    /// The dimensions are not as they should be.
    Differs {
        /// What was compared with what.
        reason: String,
        /// The tables as they should be.
        expected: String,
        /// The tables as they are.
        found: String,
    },
    /// The case could not be loaded.
    Failed(Error),
}

/// Runs the cases in `names`, or all, and passes each report to `on_done`. With `accept`, a result that
/// differs from its snapshot replaces it.
pub fn run_cases(
    config: &Config,
    budget: MemoryBudget,
    names: &[String],
    accept: bool,
    mut on_done: impl FnMut(&CaseReport),
) -> Result<Vec<CaseReport>> {
    let mut reports = Vec::new();
    for case in find_cases(config, names)? {
        let mut replays = Vec::new();
        let verdict =
            run_case(config, budget, &case.path, accept, &mut replays).unwrap_or_else(Verdict::Failed);
        let report = CaseReport { name: case.name, verdict, replays };
        on_done(&report);
        reports.push(report);
    }
    Ok(reports)
}

/// The folders of the cases in `names`, or of all.
fn find_cases(config: &Config, names: &[String]) -> Result<Vec<Entry>> {
    let folder = config.folder.join("tests");
    let mut cases = if folder.is_dir() { list_folder(&folder)? } else { Vec::new() };
    cases.retain(|case| case.path.is_dir());
    if cases.is_empty() {
        return Err(Error::usage(format!("there are no cases in {}", folder.display())).with_hint(
            "put input files in tests/<case>/<feed>/, one for each load, and run `scd test --accept`",
        ));
    }
    for name in names {
        if !cases.iter().any(|case| case.name == *name) {
            return Err(Error::unknown("case", name, cases.iter().map(|case| &case.name)));
        }
    }
    if !names.is_empty() {
        cases.retain(|case| names.contains(&case.name));
    }
    Ok(cases)
}

/// Adds each replay that gives the same result to `passed_replays`, even if the case then fails.
fn run_case(
    config: &Config,
    budget: MemoryBudget,
    folder: &Path,
    accept: bool,
    passed_replays: &mut Vec<&'static str>,
) -> Result<Verdict> {
    let inputs = find_inputs(config, folder)?;
    let scratch = Scratch::new(config, budget, &inputs)?;
    for input in &inputs {
        scratch.load(input, input.batches.chunks(1), MassDeletes::Refused)?;
    }
    let found = scratch.snapshot(&inputs)?;
    if let Some((how, replayed)) = replays::first_that_differs(&scratch, &inputs, &found, passed_replays)? {
        return Ok(Verdict::Differs {
            reason: format!("the result changes when the input is {how}"),
            expected: found,
            found: replayed,
        });
    }
    compare_with_snapshot(found, &folder.join(SNAPSHOT), accept)
}

fn compare_with_snapshot(found: String, snapshot: &Path, accept: bool) -> Result<Verdict> {
    let expected = match std::fs::read_to_string(snapshot) {
        Ok(text) => text.replace("\r\n", "\n"),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        Err(error) => return Err(error.into()),
    };
    if expected == found {
        return Ok(Verdict::Passed);
    }
    if accept {
        std::fs::write(snapshot, found)?;
        return Ok(Verdict::Accepted);
    }
    let reason = if expected.is_empty() {
        format!("there is no {SNAPSHOT} yet")
    } else {
        format!("the result differs from {SNAPSHOT}")
    };
    Ok(Verdict::Differs { reason, expected, found })
}

/// The files of each feed in a case. With only one feed, they may lie in the case's folder itself.
fn find_inputs(config: &Config, folder: &Path) -> Result<Vec<Input>> {
    let entries = list_folder(folder)?;
    let mut inputs = Vec::new();
    if let Ok(only_feed) = config.feeds.keys().exactly_one()
        && !entries.iter().any(|entry| entry.name == *only_feed)
    {
        inputs.push(feed_input(only_feed, entries));
    } else {
        for entry in entries {
            let (feed, _) = config.feed(&entry.name)?;
            inputs.push(feed_input(feed, list_folder(&entry.path)?));
        }
    }
    if inputs.iter().all(|input| input.batches.is_empty() && input.bootstrap.is_none()) {
        return Err(Error::usage("the case has no input").with_hint("put a file in it for each load"));
    }
    Ok(inputs)
}

fn feed_input(feed: &str, files: Vec<Entry>) -> Input {
    let mut input = Input { feed: feed.into(), batches: Vec::new(), bootstrap: None };
    for file in files {
        let is_bootstrap = file.name.split('.').next() == Some("bootstrap");
        if !is_bootstrap {
            input.batches.push(file.path);
        } else if input.bootstrap.is_none() {
            input.bootstrap = Some(file.path);
        }
    }
    input
}

/// A file or folder.
struct Entry {
    name: String,
    path: PathBuf,
}

/// What is in `folder`, in natural name order, without hidden files and Markdown.
fn list_folder(folder: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && !name.to_lowercase().ends_with(".md") {
            entries.push(Entry { name, path: entry.path() });
        }
    }
    entries.sort_by(|a, b| natord::compare(&a.name, &b.name));
    Ok(entries)
}
