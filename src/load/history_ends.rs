//! Finds out how a bootstrap's history ends its versions: where the next one starts, or a day, a second or less before.

use std::collections::BTreeMap;

use chrono::Timelike;
use chrono_tz::Tz;

use super::batch::Batch;
use super::file_blocks::FileRead;
use crate::config::Bootstrap;
use crate::error::{Error, Result};
use crate::format::{EndUnit, HistoryEnds, InputKind};
use crate::model::change::TIME;
use crate::model::order::describe;
use crate::model::sorted::{KeySelection, SortedBatch, key_groups};
use crate::rules::ChangeOrder;
use crate::source::SourceFile;

/// About what a row takes in memory with only its key and its place in the order.
pub const NARROW_ROW_BYTES: usize = 128;

/// Reads the `files` once for this alone, unless the options settle it.
pub fn find(options: &Bootstrap, files: &[SourceFile], batch: &Batch) -> Result<HistoryEnds> {
    if options.inclusive_end == Some(false) {
        return Ok(HistoryEnds::Exclusive);
    }
    if files.iter().any(SourceFile::is_standard_input) {
        return match options.inclusive_end {
            Some(_) => Err(Error::usage(
                "a history with `inclusive_end` is read twice, which standard input cannot be",
            )
            .with_hint("save it in a file, and name that in the bootstrap's `path`")),
            None => Ok(HistoryEnds::Exclusive),
        };
    }
    let survey = Survey::of(options, files, batch)?;
    if options.inclusive_end == Some(true) {
        return Ok(HistoryEnds::Inclusive(survey.unit()));
    }
    match survey.sign_of_inclusive_ends() {
        Some(sign) => Err(Error::input(format!("the history's ends seem to be inclusive: {sign}")).with_hint(
            "if `valid_to` is the last day or second of a version, give the bootstrap inclusive_end = true; \
             if the key really was deleted then, inclusive_end = false",
        )),
        None => Ok(HistoryEnds::Exclusive),
    }
}

pub fn input_kind(options: &Bootstrap, ends: HistoryEnds) -> InputKind {
    InputKind::History {
        valid_from: options.valid_from.clone().unwrap_or_default(),
        valid_to: options.valid_to.clone().unwrap_or_default(),
        id: options.id.clone(),
        keeps_ids: options.keep_ids && ends != HistoryEnds::Unknown,
        ends,
    }
}

struct Survey {
    zone: Tz,
    /// The units that every end so far is a whole number of, the largest first.
    units: Vec<EndUnit>,
    /// How many versions end where the next one starts.
    adjoining: usize,
    /// Those that end one unit before that.
    gaps: BTreeMap<EndUnit, Gaps>,
    /// The key of a version that ends in the last second of a day.
    ends_before_midnight: Option<String>,
}

struct Gaps {
    count: usize,
    first_key: String,
}

impl Survey {
    fn of(options: &Bootstrap, files: &[SourceFile], batch: &Batch) -> Result<Self> {
        let journal = batch.appender().base().without_changes();
        let kind = input_kind(options, HistoryEnds::Unknown);
        let mut scratch = Batch::on(batch.context(), batch.feed_name(), journal, kind)?;
        scratch.read_files(FileRead { files, ledger: None })?;
        let changes = scratch.appender_mut().flush()?;
        let mut survey = Self {
            zone: batch.feed().timezone.unwrap_or_default(),
            units: EndUnit::ALL.into(),
            adjoining: 0,
            gaps: BTreeMap::new(),
            ends_before_midnight: None,
        };
        if changes.is_empty() {
            return Ok(survey);
        }
        if changes.schema().field_with_name(TIME)?.data_type().is_integer() {
            survey.units = vec![EndUnit::Microsecond];
        }
        let candidates = survey.units.clone();
        let schema = changes.columns(&ChangeOrder::COLUMNS)?;
        for range in
            changes.key_ranges(batch.context().command.budget.small_read_bytes() / NARROW_ROW_BYTES)?
        {
            survey.add(&changes.read(&schema, KeySelection::Range(&range))?, &candidates)?;
        }
        Ok(survey)
    }

    fn add(&mut self, changes: &SortedBatch, candidates: &[EndUnit]) -> Result<()> {
        let order = ChangeOrder::of(&changes.batch)?;
        for key_rows in key_groups(&changes.keys) {
            let key = changes.keys.value(key_rows.start);
            let (starts, ends): (Vec<_>, Vec<_>) =
                order.sorted(key_rows).into_iter().partition(|change| change.op.has_values());
            for (version, delete) in ends.iter().enumerate() {
                let end = HistoryEnds::as_written(delete.time);
                self.note_end(key, end, candidates);
                let Some(next) = starts.get(version + 1) else { continue };
                if next.time == end {
                    self.adjoining += 1;
                } else if let Some(&unit) =
                    candidates.iter().find(|unit| unit.after(end, self.zone) == next.time)
                {
                    let gaps =
                        self.gaps.entry(unit).or_insert_with(|| Gaps { count: 0, first_key: describe(key) });
                    gaps.count += 1;
                }
            }
        }
        Ok(())
    }

    fn note_end(&mut self, key: &[u8], end: i64, candidates: &[EndUnit]) {
        let zone = self.zone;
        self.units.retain(|unit| unit.divides(end, zone));
        let time = chrono::DateTime::from_timestamp_micros(end).map(|time| time.with_timezone(&zone).time());
        let is_last_second = time.is_some_and(|time| time.num_seconds_from_midnight() == 86_399);
        if is_last_second && candidates.contains(&EndUnit::Day) {
            self.ends_before_midnight.get_or_insert_with(|| describe(key));
        }
    }

    fn commonest_gap(&self) -> Option<(&EndUnit, &Gaps)> {
        self.gaps.iter().max_by_key(|(_, gaps)| gaps.count)
    }

    /// The gap between versions, or where no key has two, the precision of the ends.
    fn unit(&self) -> EndUnit {
        match self.commonest_gap() {
            Some((unit, _)) => *unit,
            None => self.units.first().copied().unwrap_or(EndUnit::Microsecond),
        }
    }

    fn sign_of_inclusive_ends(&self) -> Option<String> {
        if let Some((_, Gaps { count, first_key })) = self.commonest_gap()
            && *count > self.adjoining
        {
            return Some(format!(
                "{count} of its versions end just before the next starts, as one of key {first_key} does"
            ));
        }
        if self.adjoining != 0 {
            return None;
        }
        let key = self.ends_before_midnight.as_ref()?;
        Some(format!("a version of key {key} ends in the last second of a day"))
    }
}
