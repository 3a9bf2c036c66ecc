//! `scd test`: loads each case's batches into a scratch warehouse, and compares the dimensions with
//! the case's snapshot.
//!
//! ```text
//! tests/<case>/<feed>/1.csv, 2.csv, ...   one load each, in natural name order
//! tests/<case>/<feed>/bootstrap.csv       in place of the feed's bootstrap
//! tests/<case>/expected.md                the dimensions of those feeds
//! ```

use std::fmt::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tempfile::TempDir;

use super::replays;
use crate::config::Config;
use crate::dimension::{Dimension, read_range};
use crate::error::{Error, Result};
use crate::load::{self, FeedReport, Run};
use crate::model::arrays::{column, integers};
use crate::model::budget::Budget;
use crate::model::change::HIDDEN_PREFIX;
use crate::model::order::encode_keys;
use crate::model::sorted::KeyRange;
use crate::model::text::{Texts, markdown_cell};
use crate::model::time::MICROS_PER_DAY;
use crate::rules::{SCD_ID, VALID_FROM};

const SNAPSHOT: &str = "expected.md";
/// The first load of a case happens on 2100-01-01 and each further one a day later, so that no
/// snapshot depends on the clock.
const FIRST_LOAD: i64 = 4_102_444_800_000_000;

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

/// One feed's input in a case.
pub struct Input {
    pub feed: String,
    pub batches: Vec<PathBuf>,
    bootstrap: Option<PathBuf>,
}

/// What is in `folder`, in natural name order.
fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries = std::fs::read_dir(folder)?
        .map_ok(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    let shown = entries
        .filter_ok(|(name, _)| !name.starts_with('.') && !name.to_lowercase().ends_with(".md"))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(shown.into_iter().sorted_by(|a, b| natord::compare(&a.0, &b.0)).collect())
}

/// Runs the cases in `names`, or all, and passes each report to `on_done`.
pub fn run_cases(
    config: &Config,
    budget: Budget,
    names: &[String],
    accepts: bool,
    mut on_done: impl FnMut(&CaseReport),
) -> Result<Vec<CaseReport>> {
    let folder = config.folder.join("tests");
    let mut cases = if folder.is_dir() { entries(&folder)? } else { Vec::new() };
    cases.retain(|(_, path)| path.is_dir());
    if cases.is_empty() {
        return Err(Error::usage(format!("there are no cases in {}", folder.display())).with_hint(
            "put input files in tests/<case>/<feed>/, one for each load, and run `scd test --accept`",
        ));
    }
    if let Some(name) = names.iter().find(|name| cases.iter().all(|(own, _)| own != *name)) {
        return Err(Error::unknown("case", name, cases.iter().map(|(name, _)| name)));
    }
    let chosen = cases.into_iter().filter(|(name, _)| names.is_empty() || names.contains(name));
    let reports = chosen.map(|(name, path)| {
        let mut replays = Vec::new();
        let verdict = run_case(config, budget, &path, accepts, &mut replays).unwrap_or_else(Verdict::Failed);
        CaseReport { name, verdict, replays }
    });
    Ok(reports.inspect(|report| on_done(report)).collect())
}

fn run_case(
    config: &Config,
    budget: Budget,
    folder: &Path,
    accepts: bool,
    replayed: &mut Vec<&'static str>,
) -> Result<Verdict> {
    let inputs = inputs(config, folder)?;
    let scratch = Scratch::new(config, budget, &inputs)?;
    for input in &inputs {
        scratch.load(input, input.batches.chunks(1), false)?;
    }
    let found = scratch.snapshot(&inputs)?;
    if let Some((how, other)) = replays::first_that_differs(&scratch, &inputs, &found, replayed)? {
        return Ok(Verdict::Differs {
            reason: format!("the result changes when the input is {how}"),
            expected: found,
            found: other,
        });
    }
    let expected = match std::fs::read_to_string(folder.join(SNAPSHOT)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        read => read?.replace("\r\n", "\n"),
    };
    Ok(if expected == found {
        Verdict::Passed
    } else if accepts {
        std::fs::write(folder.join(SNAPSHOT), found).map(|()| Verdict::Accepted)?
    } else {
        let reason = if expected.is_empty() {
            format!("there is no {SNAPSHOT} yet")
        } else {
            format!("the result differs from {SNAPSHOT}")
        };
        Verdict::Differs { reason, expected, found }
    })
}

/// With only one feed, its files may lie in the case's folder itself.
fn inputs(config: &Config, folder: &Path) -> Result<Vec<Input>> {
    let own = entries(folder)?;
    let feeds = match config.feeds.keys().exactly_one() {
        Ok(feed) if own.iter().all(|(name, _)| name != feed) => vec![(feed.clone(), own)],
        _ => own
            .iter()
            .map(|(name, path)| Ok((config.feed(name)?.0.clone(), entries(path)?)))
            .collect::<Result<_>>()?,
    };
    if feeds.iter().all(|(_, files)| files.is_empty()) {
        return Err(Error::usage("the case has no input").with_hint("put a file in it for each load"));
    }
    let inputs = feeds.into_iter().map(|(feed, files)| {
        let (bootstrap, batches): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|(name, _)| name.split('.').next() == Some("bootstrap"));
        Input {
            feed,
            batches: batches.into_iter().map(|(_, path)| path).collect(),
            bootstrap: bootstrap.into_iter().next().map(|(_, path)| path),
        }
    });
    Ok(inputs.collect())
}

/// The user's rules over a temporary warehouse and temporary feed folders.
pub struct Scratch<'a> {
    original: &'a Config,
    pub config: Config,
    pub budget: Budget,
    _folder: TempDir,
}

impl<'a> Scratch<'a> {
    fn new(original: &'a Config, budget: Budget, inputs: &[Input]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut config =
            Config { folder: folder.path().into(), warehouse: "_warehouse".into(), ..original.clone() };
        config.dimensions.values_mut().for_each(|dimension| dimension.location = None);
        for input in inputs {
            let feed = &mut config.feeds[&input.feed];
            std::fs::create_dir(folder.path().join(&input.feed))?;
            feed.read_files_from(&input.feed);
            feed.bootstrap = match (feed.bootstrap.take(), &input.bootstrap) {
                (None, Some(_)) => {
                    return Err(Error::usage(format!(
                        "the case has a bootstrap, and the feed `{}` has none",
                        input.feed
                    ))
                    .with_hint("rename the file"));
                }
                (dump, path) => dump.zip(path.as_ref()).map(|(dump, path)| crate::config::Bootstrap {
                    path: path.to_string_lossy().as_ref().into(),
                    ..dump
                }),
            };
        }
        Ok(Self { original, config, budget, _folder: folder })
    }

    /// Another, empty one with the same rules.
    pub fn fresh(&self, inputs: &[Input]) -> Result<Self> {
        Self::new(self.original, self.budget, inputs)
    }

    /// Drops each group of files into the feed's folder, and loads after each.
    pub fn load<'p>(
        &self,
        input: &Input,
        groups: impl Iterator<Item = &'p [PathBuf]>,
        allows_deletes: bool,
    ) -> Result<()> {
        for (day, group) in (0..).zip(groups.pad_using(1, |_| &[])) {
            for entry in group
                .iter()
                .flat_map(|path| walkdir::WalkDir::new(path).into_iter().map_ok(move |entry| (path, entry)))
            {
                let (top, entry) = entry.map_err(std::io::Error::from)?;
                let relative = entry.path().strip_prefix(top.parent().unwrap_or(top)).unwrap_or(entry.path());
                let target = self.config.folder.join(&input.feed).join(relative);
                if entry.file_type().is_dir() {
                    std::fs::create_dir_all(target)?
                } else {
                    std::fs::write(target, std::fs::read(entry.path())?)?
                }
            }
            self.catch_up(&input.feed, FIRST_LOAD + day * MICROS_PER_DAY, allows_deletes)?;
        }
        Ok(())
    }

    pub fn catch_up(&self, feed: &str, now: i64, allows_deletes: bool) -> Result<()> {
        let run = Run {
            clock: Some(now),
            allows_deletes,
            trusts_order: true,
            ..Run::new(&self.config, self.budget)
        };
        let wanted = FeedReport::whole(&self.config, feed)?;
        load::load(&run, vec![wanted])?.into_result().map(drop)
    }

    /// The dimensions as Markdown tables. They leave out `scd_id`, which depends on the order of arrival.
    pub fn snapshot(&self, inputs: &[Input]) -> Result<String> {
        let mut sections = Vec::new();
        for (name, _) in inputs.iter().flat_map(|input| self.config.dimensions_of(&input.feed)) {
            let dimension = Dimension::open(&self.config.dimension_location(name)?)?;
            let table = dimension
                .state
                .as_ref()
                .map_or(Ok("No rows.\n".into()), |state| markdown(&dimension, &state.key))?;
            sections.push(format!("## {name}\n\n{table}"));
        }
        Ok(sections.join("\n"))
    }
}

fn markdown(dimension: &Dimension, key: &[String]) -> Result<String> {
    let rows = read_range(dimension, key, &KeyRange::default())?;
    let (keys, starts) = (encode_keys(&rows, key)?, integers(column(&rows, VALID_FROM)?)?);
    let order: Vec<_> =
        (0..rows.num_rows()).sorted_by_key(|&row| (keys.value(row), starts.value(row))).collect();
    let mut columns = Vec::new();
    for (field, array) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if field.name() != SCD_ID && !field.name().starts_with(HIDDEN_PREFIX) {
            let texts = Texts::of(array)?;
            let cells = order.iter().map(|&row| markdown_cell(texts.get(row).as_deref()));
            columns.push(
                [markdown_cell(Some(field.name())), "---".into()]
                    .into_iter()
                    .chain(cells)
                    .collect::<Vec<_>>(),
            );
        }
    }
    let widths: Vec<_> = columns
        .iter()
        .map(|cells| cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0).min(40))
        .collect();
    let mut table = String::new();
    for line in 0..order.len() + 2 {
        let _ = writeln!(
            table,
            "| {} |",
            columns.iter().zip(&widths).map(|(cells, width)| format!("{:width$}", cells[line])).join(" | ")
        );
    }
    Ok(table)
}
