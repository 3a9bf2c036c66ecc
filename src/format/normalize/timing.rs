//! The step of normalizing that gives each change its time and its sequence.
//!
//! The time says from when a version is valid, and the sequence orders the changes of one key. For
//! both, the feed's options win over what the format says. A change with no time at all gets that of
//! its file or of the load, and one with no log position is ordered by its time.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, new_null_array};
use arrow::datatypes::DataType;

use super::Normalizer;
use crate::config::{Format, is_load_time};
use crate::error::{Error, Result};
use crate::format::convert::INSTANT;
use crate::format::decoder::InputKind;
use crate::format::records::Problem;
use crate::model::arrays::{find_column, from_integers, integers, value_at};
use crate::model::change::{END_NOT_SENT, Op};
use crate::model::gather::repeated;
use crate::model::order::{self, Note, sequence_at};
use crate::model::time::{MICROS_PER_DAY, format_micros};
use crate::model::types::{ColumnType, timestamp};

/// When each change happened, and its place in the order.
pub struct Timing {
    pub times: ArrayRef,
    pub sequences: BinaryArray,
}

impl Timing {
    /// The same for all rows, as in an extract. `axis` is the type that validity is counted in.
    pub fn uniform(time: i64, axis: &DataType, sequence: &[u8], rows: usize) -> Result<Self> {
        let sequences = repeated(&BinaryArray::from_iter_values([sequence]), rows)?;
        let times = repeated(&from_integers(vec![time].into(), axis)?, rows)?;
        Ok(Self { times, sequences: sequences.as_binary().clone() })
    }
}

/// What validity is counted in.
#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Time,
    /// The numbers of a `sequence` column, in a feed that has no times.
    Sequence,
}

impl Axis {
    pub fn column_type(self) -> ColumnType {
        match self {
            Self::Time => INSTANT,
            Self::Sequence => ColumnType::Integer(64),
        }
    }

    pub fn data_type(self) -> DataType {
        self.column_type().data_type()
    }
}

/// The times that the records' values give.
struct TimeColumn<'a> {
    /// The column or expression, for messages.
    name: &'a str,
    axis: Axis,
    values: Int64Array,
}

impl<'a> Normalizer<'a> {
    pub(super) fn time_changes(&mut self) -> Result<Timing> {
        let sequence_columns = self.sequence_columns();
        let time_column = self.time_column(&sequence_columns)?;
        let axis = time_column.as_ref().map_or(Axis::Time, |column| column.axis);
        let default_time = match self.decoder.reading {
            InputKind::ChangesAt(time) => time,
            _ => self.loaded_at,
        };
        let mut times: Vec<_> = (0..self.rows())
            .map(|row| self.time_of(row, time_column.as_ref()).unwrap_or(default_time))
            .collect();
        if self.decoder.format == Format::Dms {
            self.date_reloads_at_their_epoch(&mut times);
        }
        let sequences = self.encode_sequences(&sequence_columns, &times, axis)?;
        if !self.is_ordered_by_time() {
            self.reject_future_times(&times, time_column.map_or("time", |column| column.name));
        }
        Ok(Timing { times: from_integers(times.into(), &axis.data_type())?, sequences })
    }

    /// For the rows of the extract at `time`.
    pub(super) fn time_extract(&mut self, time: i64) -> Result<Timing> {
        self.read_own_times()?;
        Timing::uniform(time, &timestamp(), &sequence_at(time), self.rows())
    }

    /// For the rows of several extracts, whose times are in the column `name`.
    pub(super) fn time_extracts(&mut self, name: &str) -> Result<Timing> {
        self.read_own_times()?;
        let values = self.column(name);
        let values = self.converter(name).convert(&values, &INSTANT)?;
        let error = Error::input("the time of the row's extract is NULL or missing")
            .with_hint("give every row one, or check `extract_by`");
        let problem = self.missing_value(name, error);
        self.reject_nulls(&values, |_| true, &problem);
        self.extract_times = Some(integers(&values)?);
        let times: Vec<_> = integers(&values)?.iter().map(|time| time.unwrap_or(self.loaded_at)).collect();
        self.reject_future_times(&times, name);
        let sequences = order::encode_rows(times.len(), |out, row| order::push_instant(out, times[row]))?;
        Ok(Timing { times: from_integers(times.into(), &timestamp())?, sequences })
    }

    /// For rows that a dimension is compared with. They need not have the column `extract_by`.
    pub(super) fn time_comparison(&mut self, axis: &DataType) -> Result<Timing> {
        let decoder = self.decoder;
        match &decoder.extract_by {
            Some(name) if find_column(self.values.schema_ref(), name).is_some() => self.time_extracts(name),
            _ => Timing::uniform(i64::MAX, axis, &[], self.rows()),
        }
    }

    /// An extract's row may lack its own time, and then has that of the extract.
    fn read_own_times(&mut self) -> Result<()> {
        let decoder = self.decoder;
        if let Some(time) = &decoder.time {
            let values = self.evaluate(time)?;
            self.own_times = Some(self.converter(time.text()).convert(&values, &INSTANT)?);
        } else if !decoder.scope.is_empty() {
            self.own_times = Some(new_null_array(&timestamp(), self.rows()));
        }
        Ok(())
    }

    /// Reads the feed's `end`, if it has one.
    pub(super) fn read_ends(&mut self, timing: &Timing) -> Result<()> {
        /// The start of the year 9999. Sources use dates from then on for "no end".
        const NEVER: i64 = 253_370_764_800_000_000;
        let Some(end) = &self.decoder.end else { return Ok(()) };
        if !timing.times.data_type().is_temporal() {
            return Err(Error::usage("`end` is a time, and the feed counts validity in its sequence")
                .with_hint("give the feed a `time`"));
        }
        let values = self.evaluate(end)?;
        let values = integers(&self.converter(end.text()).convert(&values, &INSTANT)?)?;
        let unsent: Vec<_> = end.columns().iter().map(|column| self.unsent_rows(column)).collect();
        let end_of = |row: usize| {
            if !self.ops[row].is_some_and(Op::has_values) {
                return None;
            }
            if unsent.iter().any(|rows| rows.value(row)) {
                return Some(END_NOT_SENT);
            }
            value_at(&values, row).filter(|&end| end < NEVER).map(|end| end.max(END_NOT_SENT + 1))
        };
        self.lapse_times = Some(from_integers((0..self.rows()).map(end_of).collect(), &timestamp())?);
        Ok(())
    }

    /// All of a reload takes effect at one instant, together with the deletes of the keys that it lacks.
    fn date_reloads_at_their_epoch(&self, times: &mut [i64]) {
        for (time, op) in times.iter_mut().zip(&self.ops) {
            if *op == Some(Op::Read)
                && let Some(&start) = self.decoder.epoch_starts.iter().rfind(|&&start| start <= *time)
            {
                *time = start;
            }
        }
    }

    fn sequence_columns(&mut self) -> Vec<ArrayRef> {
        let decoder = self.decoder;
        let mut columns = Vec::new();
        for name in decoder.sequence.iter() {
            let column = self.column(name);
            let hint = if decoder.is_polled {
                "polling needs a value in every row, so fill that column in the database"
            } else {
                "every change needs its place in the order; check `sequence`"
            };
            let error = Error::input("the sequence is NULL or missing").with_hint(hint);
            self.require_ordering_value(name, &column, error);
            columns.push(column);
        }
        columns
    }

    /// That of `time`, or else a single `sequence` column.
    fn time_column(&mut self, sequence_columns: &[ArrayRef]) -> Result<Option<TimeColumn<'a>>> {
        let decoder = self.decoder;
        if let Some(time) = &decoder.time {
            // The load's one time stands in, so that all of its blocks agree.
            if is_load_time(time.text()) {
                return Ok(None);
            }
            let values = self.evaluate(time)?;
            return self.read_times(time.text(), &values, Axis::Time).map(Some);
        }
        if let [sequence] = sequence_columns
            && self.can_serve_as_time(sequence)
        {
            let axis = if sequence.data_type().is_numeric() { Axis::Sequence } else { Axis::Time };
            return self.read_times(&decoder.sequence[0], sequence, axis).map(Some);
        }
        Ok(None)
    }

    /// Plain rows from a topic have their message's time, which only a column of times replaces.
    fn can_serve_as_time(&self, sequence: &ArrayRef) -> bool {
        self.envelope.is_none() || (self.decoder.format == Format::Rows && sequence.data_type().is_temporal())
    }

    fn read_times(&mut self, name: &'a str, values: &ArrayRef, axis: Axis) -> Result<TimeColumn<'a>> {
        let values = self.converter(name).convert(values, &axis.column_type())?;
        // The other formats have a time of their own to fall back on.
        if self.decoder.format == Format::Rows {
            let error = Error::input("the time is NULL or missing").with_hint(
                "give every change a time, for example with time = \"coalesce(updated_at, created_at)\"",
            );
            self.require_ordering_value(name, &values, error);
        }
        Ok(TimeColumn { name, axis, values: integers(&values)? })
    }

    /// A delete with an envelope carries only its key, so it may lack the value. So may DMS's full load.
    fn require_ordering_value(&mut self, name: &str, array: &ArrayRef, error: Error) {
        let is_plain_row = self.envelope.is_none();
        let is_dms = self.decoder.format == Format::Dms;
        let needs_value = |op: Op| is_plain_row || (op.has_values() && !(is_dms && op == Op::Read));
        let problem = self.missing_value(name, error);
        self.reject_nulls(array, needs_value, &problem);
    }

    #[inline]
    fn time_of(&self, row: usize, time_column: Option<&TimeColumn>) -> Option<i64> {
        time_column
            .and_then(|column| value_at(&column.values, row))
            .or_else(|| self.envelope.as_ref()?.times[row])
    }

    /// From the `sequence` columns, or else the log position, or else the time.
    fn encode_sequences(
        &self,
        sequence_columns: &[ArrayRef],
        times: &[i64],
        axis: Axis,
    ) -> Result<BinaryArray> {
        let columns = sequence_columns.iter().map(order::Column::of).collect::<Result<Vec<_>>>()?;
        let null_buffers: Vec<_> =
            sequence_columns.iter().filter_map(|array| array.logical_nulls()).collect();
        let log_positions = self.envelope.as_ref().map(|envelope| &envelope.sequences);
        let epoch_starts = &self.decoder.epoch_starts;
        // Where scd reads the log itself, nothing of an earlier epoch can come again.
        let reads_log = matches!(self.decoder.format, Format::Postgres | Format::Delta);
        let is_latest_epoch = reads_log || axis == Axis::Sequence;
        let is_dated_by_column = self.decoder.format == Format::Postgres && self.decoder.time.is_some();
        let commit_times = match &self.envelope {
            Some(envelope) if is_dated_by_column => Some(&envelope.times),
            _ => None,
        };

        let is_polled_by_time =
            self.decoder.is_polled && matches!(sequence_columns, [only] if only.data_type().is_temporal());

        order::encode_rows(self.rows(), |out, row| {
            let log_position = match log_positions {
                Some(positions) if positions.is_valid(row) => Some(positions.value(row)),
                _ => None,
            };
            // Such a change keeps an empty sequence, and the rules place it by its time or arrival.
            let lacks_sequence = if columns.is_empty() {
                log_position.is_some_and(<[u8]>::is_empty)
            } else {
                null_buffers.iter().any(|nulls| nulls.is_null(row))
            };
            let epoch = epoch_starts.partition_point(|&start| is_latest_epoch || start <= times[row]);
            if lacks_sequence {
                if self.decoder.format == Format::Dms && self.ops[row] == Some(Op::Read) {
                    // A full load comes before every change of its epoch.
                    order::push_epoch(out, epoch);
                    order::push_null(out);
                }
                return;
            }
            order::push_epoch(out, epoch);
            if !columns.is_empty() {
                for column in &columns {
                    column.push(out, row);
                }
                if is_polled_by_time {
                    // A row that changes and keeps its time did so by now, and must not replace its last version.
                    Note::Committed(self.loaded_at).push(out);
                }
            } else if let Some(position) = log_position {
                out.extend_from_slice(position);
                if let Some(commit) = commit_times.and_then(|times| times[row]) {
                    Note::Committed(commit).push(out);
                }
            } else {
                order::push_instant(out, times[row]);
            }
        })
    }

    /// If so, a time in the future only puts its change last, and holds back no other.
    fn is_ordered_by_time(&self) -> bool {
        let decoder = self.decoder;
        match &decoder.sequence[..] {
            [] => decoder.format == Format::Rows,
            [only] => decoder.is_time(only) || (self.envelope.is_none() && decoder.time.is_none()),
            [first, ..] => decoder.is_time(first),
        }
    }

    fn reject_future_times(&mut self, times: &[i64], name: &str) {
        let latest = self.loaded_at + MICROS_PER_DAY;
        for (row, &time) in times.iter().enumerate() {
            if time > latest {
                let error = Error::input(
                    "is more than a day in the future, and would hold back every later change of its key",
                )
                .with_hint("correct the time, or check its unit and zone");
                self.bad.push((row, Problem::with_value(name, format_micros(time), error)));
            }
        }
    }
}
