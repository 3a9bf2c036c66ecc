//! The temporary warehouse that a test case is loaded into.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use tempfile::TempDir;

use super::fact_snapshot::with_ids_spelled_out;
use crate::config::Config;
use crate::dimension::{DimensionState, DimensionTable, read_range};
use crate::error::{Error, Result};
use crate::load::{self, LoadContext, LoadOptions};
use crate::model::arrays::same_name;
use crate::model::budget::MemoryBudget;
use crate::model::change::HIDDEN_PREFIX;
use crate::model::order::encode_keys;
use crate::model::sorted::KeyRange;
use crate::model::text::{ColumnFormatter, markdown_cell};
use crate::model::time::MICROS_PER_DAY;
use crate::warehouse::CommandContext;

/// The first load of a case happens on 2100-01-01 and each further one a day later, so that no
/// snapshot depends on the clock.
const FIRST_LOAD: i64 = 4_102_444_800_000_000;

/// One feed's input in a case.
pub struct Input {
    pub feed: String,
    pub batches: Vec<PathBuf>,
    pub bootstrap: Option<PathBuf>,
}

impl Input {
    pub fn time_of_last_load(&self) -> i64 {
        FIRST_LOAD + self.batches.len().saturating_sub(1) as i64 * MICROS_PER_DAY
    }
}

/// Whether a load takes an extract that deletes more than `max_deletes`.
#[derive(Clone, Copy, PartialEq)]
pub enum MassDeletes {
    Refused,
    Allowed,
}

/// The user's rules over a temporary warehouse and temporary feed folders.
pub struct Scratch<'a> {
    original: &'a Config,
    pub config: Config,
    pub budget: MemoryBudget,
    _folder: TempDir,
}

impl<'a> Scratch<'a> {
    pub fn new(original: &'a Config, budget: MemoryBudget, inputs: &[Input]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut config =
            Config { folder: folder.path().into(), warehouse: "_warehouse".into(), ..original.clone() };
        for dimension in config.dimensions.values_mut() {
            dimension.location = None;
        }
        for input in inputs {
            let feed = &mut config.feeds[&input.feed];
            std::fs::create_dir(folder.path().join(&input.feed))?;
            feed.read_files_from(&input.feed);
            let Some(path) = &input.bootstrap else {
                feed.bootstrap = None;
                continue;
            };
            let Some(bootstrap) = &mut feed.bootstrap else {
                let message = format!("the case has a bootstrap, and the feed `{}` has none", input.feed);
                return Err(Error::usage(message).with_hint("rename the file"));
            };
            bootstrap.path = path.to_string_lossy().as_ref().into();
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
        deletes: MassDeletes,
    ) -> Result<()> {
        for (day, group) in (0..).zip(groups.pad_using(1, |_| &[])) {
            for path in group {
                copy_into(path, &self.config.folder.join(&input.feed))?;
            }
            self.catch_up(&input.feed, FIRST_LOAD + day * MICROS_PER_DAY, deletes)?;
        }
        Ok(())
    }

    pub fn catch_up(&self, feed: &str, now: i64, deletes: MassDeletes) -> Result<()> {
        let allow_deletes = deletes == MassDeletes::Allowed;
        let options = LoadOptions { allow_deletes, trust_order: true, ..LoadOptions::default() };
        let command = CommandContext { clock: Some(now), ..CommandContext::new(&self.config, self.budget) };
        load::load(&LoadContext::new(command, &options), vec![self.config.select_feed(feed)?])?
            .into_result()?;
        Ok(())
    }

    /// The dimensions as Markdown tables. They leave out `scd_id`, which depends on the order of arrival.
    pub fn snapshot(&self, inputs: &[Input]) -> Result<String> {
        let mut sections = Vec::new();
        let plain = inputs.iter().flat_map(|input| self.config.dimensions_of(&input.feed));
        let has_input = |feed: &String| inputs.iter().any(|input| same_name(&input.feed, feed));
        let joined =
            self.config.joined_dimensions().filter(|(_, dimension)| dimension.feeds().all(has_input));
        for (name, _) in plain.chain(joined) {
            let dimension = DimensionTable::open(&self.config.dimension_location(name)?)?;
            let table = match dimension.state() {
                Some(state) => markdown(&self.config, &dimension, state)?,
                None => "No rows.\n".into(),
            };
            sections.push(format!("## {name}\n\n{table}"));
        }
        Ok(sections.join("\n"))
    }
}

/// Copies a file, or a folder with all that is in it, into `folder`.
fn copy_into(path: &Path, folder: &Path) -> std::io::Result<()> {
    for entry in walkdir::WalkDir::new(path) {
        let entry = entry?;
        let target =
            folder.join(entry.path().strip_prefix(path.parent().unwrap_or(path)).unwrap_or(entry.path()));
        if entry.file_type().is_dir() {
            std::fs::create_dir_all(target)?;
        } else {
            std::fs::write(target, std::fs::read(entry.path())?)?;
        }
    }
    Ok(())
}

fn markdown(config: &Config, dimension: &DimensionTable, state: &DimensionState) -> Result<String> {
    let key = &state.key;
    let added = state.rules.added_columns();
    let rows = with_ids_spelled_out(config, &state.rules, read_range(dimension, key, &KeyRange::default())?)?;
    let keys = encode_keys(&rows, key)?;
    let starts = added.starts(&rows)?;
    let order: Vec<_> =
        (0..rows.num_rows()).sorted_by_key(|&row| (keys.value(row), starts.value(row))).collect();
    let mut columns = Vec::new();
    for (field, array) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if *field.name() != added.id && !field.name().starts_with(HIDDEN_PREFIX) {
            let texts = ColumnFormatter::of(array)?;
            let mut cells = vec![markdown_cell(Some(field.name())), "---".into()];
            cells.extend(order.iter().map(|&row| markdown_cell(texts.get(row).as_deref())));
            columns.push(cells);
        }
    }
    Ok(aligned_lines(&columns, order.len() + 2))
}

/// The first `count` cells of each column, as the lines of a Markdown table.
fn aligned_lines(columns: &[Vec<String>], count: usize) -> String {
    // A longer cell pushes the rest of its own line along, and widens no other.
    const MAX_PADDED_WIDTH: usize = 40;
    let widest = |cells: &Vec<String>| cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = columns.iter().map(|cells| widest(cells).min(MAX_PADDED_WIDTH)).collect();
    let mut table = String::new();
    for line in 0..count {
        let mut padded = columns.iter().zip(&widths).map(|(cells, width)| format!("{:width$}", cells[line]));
        table += &format!("| {} |\n", padded.join(" | "));
    }
    table
}
