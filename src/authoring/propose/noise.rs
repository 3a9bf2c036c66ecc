//! Which columns should open no version?

use itertools::Itertools;

use super::overlap::Overlap;
use super::{Draft, Findings, time, tools};
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::SampleTable;
use crate::config::Format;
use crate::error::Result;
use crate::format::FileSample;
use crate::model::names::{is_glob, sounds_like_noise};

/// In fewer rows than this, a column may change in each by chance.
const ENOUGH_ROWS: usize = 10;

/// Whether the column is about the row's handling, and not a fact about what it stands for.
pub fn is_bookkeeping(column: &SampleColumn) -> bool {
    !column.is_stored()
        || sounds_like_noise(&column.source_name)
        || tools::prefix_of(column).is_some()
        || time::is_export_time(column)
}

pub fn propose(table: &SampleTable, draft: &mut Draft) -> Result<()> {
    let mut noise = Vec::new();
    if draft.extract_by.is_some() || (draft.format == Format::Rows && !draft.order.is_empty()) {
        noise = FileSample::date_folders(table.deliveries[0].files[0])?;
    }
    for column in table.columns.iter().filter(|column| column.is_stored()) {
        if let Some(prefix) = tools::prefix_of(column) {
            // A glob also takes the columns that later versions of the tool add.
            noise.push(format!("{prefix}*"));
        } else if (is_bookkeeping(column) || draft.noise.contains(&column.name))
            && !draft.is_read_by_feed(column)
            && !draft.key.contains(&column.name)
            && !is_glob(&column.name)
        {
            noise.push(column.name.clone());
        }
    }
    draft.noise = noise.into_iter().unique().collect();
    Ok(())
}

/// The columns that date each file, whatever their names. They would give every key a version each time.
pub fn export_stamps<'a>(
    findings: &Findings<'a>,
    series: &[&[usize]],
    overlap: &Overlap,
    doubts: &mut Vec<String>,
) -> Vec<&'a SampleColumn<'a>> {
    let mut stamps = Vec::new();
    if overlap.kept.len() < 2 {
        return stamps;
    }
    for column in findings.table.columns.iter().filter(|column| !is_bookkeeping(column)) {
        let values = column.hashes();
        if overlap.kept.iter().any(|kept| values[kept.previous] == values[kept.row]) {
            continue;
        }
        let is_one_per_file = series.iter().all(|rows| rows.iter().map(|&row| values[row]).all_equal());
        if is_one_per_file && column.holds_times() {
            stamps.push(column);
        } else if overlap.kept.len() >= ENOUGH_ROWS && !time::is_event_time(column) {
            doubts.push(format!(
                "`{}` changes in every row from one file to the next; if that is no news, add it to `noise`",
                column.source_name
            ));
        }
    }
    stamps
}
