//! Gives each change its time, and its place among the changes of its key.

use arrow::array::Array;
use arrow::datatypes::DataType;

use super::{Placed, Shaping};
use crate::config::Format;
use crate::error::{Error, Result};
use crate::format::convert::INSTANT;
use crate::format::records::Problem;
use crate::model::arrays::{from_integers, integers, value_at};
use crate::model::order::{self};
use crate::model::time::{MICROS_PER_DAY, format_micros};
use crate::model::types::{ColumnType, timestamp};

impl Shaping<'_> {
    pub fn place(&mut self) -> Result<Placed> {
        let (decoder, rows, loaded_at) = (self.context.decoder, self.lines.len(), self.context.loaded_at);
        // Plain rows from a topic have their message's time, and tombstones among them.
        let (is_rows, is_plain) = (decoder.format == Format::Rows, self.envelope.is_none());
        let order_by: Vec<_> = decoder.sequence.iter().map(|name| self.column(name)).collect();
        for (name, array) in decoder.sequence.iter().zip(&order_by) {
            let error = Error::input("the sequence is NULL or missing")
                .with_hint("every change needs its place in the order; check `sequence`");
            // A format's deletes carry only their key, and then go by arrival.
            self.require(
                array,
                |op| is_plain || op.has_values(),
                Problem::in_column(name, self.unless_absent(name, error)),
            );
        }

        let (name, written) = match (&decoder.time, &order_by[..]) {
            (Some(time), _) if time.text().trim().eq_ignore_ascii_case("now()") => ("", None),
            (Some(time), _) => (
                time.text(),
                Some(time.evaluate(&self.values).map_err(|error| self.discreetly(time, error))?),
            ),
            (None, [only]) if is_plain || (is_rows && only.data_type().is_temporal()) => {
                (decoder.sequence[0].as_str(), Some(only.clone()))
            }
            _ => ("", None),
        };
        let counts =
            decoder.time.is_none() && written.as_ref().is_some_and(|array| array.data_type().is_numeric());
        let written = match written {
            Some(array) if counts => Some(self.converter(name).convert(&array, &ColumnType::Integer(64))?),
            Some(array) => Some(self.converter(name).convert(&array, &INSTANT)?),
            None => None,
        };
        if let Some(array) = written.as_ref().filter(|_| is_rows) {
            let error = Error::input("the time is NULL or missing").with_hint(
                "give every change a time, for example with time = \"coalesce(updated_at, created_at)\"",
            );
            self.require(
                array,
                |op| is_plain || op.has_values(),
                Problem::in_column(name, self.unless_absent(name, error)),
            );
        }
        let written = written.map(|array| integers(&array)).transpose()?;
        let envelope = self.envelope.as_ref();
        let time_of = |row| {
            written
                .as_ref()
                .and_then(|times| value_at(times, row))
                .or_else(|| envelope?.times[row])
                .unwrap_or(loaded_at)
        };
        let times: Vec<i64> = (0..rows).map(time_of).collect();

        let columns = order_by.iter().map(order::Column::of).collect::<Result<Vec<_>>>()?;
        let logged = envelope.map(|envelope| &envelope.sequences);
        let missing: Vec<_> = order_by.iter().filter_map(|array| array.logical_nulls()).collect();
        // Where scd reads the log itself, nothing of an earlier epoch can come again.
        let (starts, is_own_log) =
            (&decoder.epoch_starts, matches!(decoder.format, Format::Postgres | Format::Delta));
        let sequences = order::encode_rows(rows, |out, row| {
            let logged = logged.filter(|logged| logged.is_valid(row)).map(|logged| logged.value(row));
            if missing.iter().any(|nulls| nulls.is_null(row)) || (logged == Some(&[]) && columns.is_empty()) {
                return;
            }
            order::push_epoch(
                out,
                starts.partition_point(|&start| is_own_log || counts || start <= times[row]),
            );
            match logged {
                _ if !columns.is_empty() => columns.iter().for_each(|column| column.push(out, row)),
                Some(logged) => out.extend_from_slice(logged),
                None => order::push_instant(out, times[row]),
            }
        })?;

        let is_ordered_by_time = match &decoder.sequence[..] {
            [] => is_rows,
            [only] => decoder.is_time(only) || (is_plain && decoder.time.is_none()),
            _ => false,
        };
        for row in (0..rows).filter(|&row| !is_ordered_by_time && times[row] > loaded_at + MICROS_PER_DAY) {
            let error = Error::input(
                "is more than a day in the future, and would hold back every later change of its key",
            );
            let problem = Problem::with_value(
                if name.is_empty() { "time" } else { name },
                format_micros(times[row]),
                error.with_hint("correct the time, or check its unit and zone"),
            );
            self.bad.push((row, problem));
        }
        Ok(Placed {
            times: from_integers(times.into(), &if counts { DataType::Int64 } else { timestamp() })?,
            sequences,
        })
    }
}
