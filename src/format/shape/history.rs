//! An existing history, such as a dbt snapshot, as changes that come before all others.
//!
//! Each version becomes a change at its start and a delete at its end. Where the next version starts
//! at that very instant the delete comes to nothing, so only gaps remain as deletes.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;

use super::{Placed, Shaping};
use crate::error::{Error, Result};
use crate::format::convert::INSTANT;
use crate::format::records::Problem;
use crate::model::arrays::{column_names, from_integers, integers, same_name, value_at};
use crate::model::change::{OLD_ID, Op};
use crate::model::names::check_columns;
use crate::model::order::{self, BOOTSTRAP};
use crate::model::text::show;
use crate::model::time::MICROS_PER_DAY;
use crate::model::types::{ColumnType, timestamp};

/// The start of the year 2099. Histories use dates from then on for "still current".
const FOREVER: i64 = 4_070_908_800_000_000;

pub fn unfold(
    shaping: &mut Shaping,
    valid_from: &str,
    valid_to: &str,
    id: Option<&str>,
    extra: &mut Vec<(String, ArrayRef)>,
) -> Result<Placed> {
    let named: Vec<_> = [valid_from, valid_to].into_iter().chain(id).map(str::to_owned).collect();
    check_columns("bootstrap", &named, &column_names(shaping.values.schema_ref()))?;
    let is_dbt = valid_from.to_lowercase().starts_with("dbt_");
    let id = id.unwrap_or(if is_dbt { "dbt_scd_id" } else { "scd_id" });

    let decoder = shaping.context.decoder;
    let first = shaping.column(valid_from);
    let first = shaping.converter(valid_from).parse_sequence(&first)?;
    let counts = decoder.time.is_none() && decoder.sequence.len() == 1 && first.data_type().is_integer();
    let (to_type, axis) =
        if counts { (ColumnType::Integer(64), DataType::Int64) } else { (INSTANT, timestamp()) };
    let starts = shaping.converter(valid_from).convert(&first, &to_type)?;
    let ends = shaping.column(valid_to);
    let ends = shaping.converter(valid_to).convert(&ends, &to_type)?;
    let error = Error::input("the version has no start").with_hint("give every row of the history one");
    shaping.require(&starts, |_| true, Problem::in_column(valid_from, error));

    let marks = cast(&shaping.column("dbt_is_deleted"), &DataType::Boolean)?;
    let (from, to) = (integers(&starts)?, integers(&ends)?);
    let end_of = |row| value_at(&to, row).filter(|&end| counts || end < FOREVER);
    let rows = shaping.lines.len();
    for row in 0..rows {
        if end_of(row).is_some_and(|end| end < from.value(row)) {
            let error = Error::input("is before the version's start").with_hint("correct the row");
            shaping.bad.push((row, Problem::with_value(valid_to, show(&ends, row), error)));
        } else if !counts
            && end_of(row).unwrap_or(from.value(row)) > shaping.context.loaded_at + MICROS_PER_DAY
        {
            let (name, times) = if end_of(row).is_some() { (valid_to, &ends) } else { (valid_from, &starts) };
            let error = Error::input("is in the future, and would hold back every change of its key")
                .with_hint("leave the current version without an end");
            shaping.bad.push((row, Problem::with_value(name, show(times, row), error)));
        } else if end_of(row) == Some(from.value(row))
            || (marks.is_valid(row) && marks.as_boolean().value(row))
        {
            shaping.ops[row] = None;
        }
    }

    let closed = (0..rows).filter(|&row| end_of(row).is_some());
    let picks: UInt32Array = (0..rows).chain(closed).map(|row| row as u32).collect();
    let times: Vec<_> = picks
        .values()
        .iter()
        .enumerate()
        .map(|(at, &row)| if at < rows { &from } else { &to }.value(row as usize))
        .collect();
    extra.push((OLD_ID.into(), take(&cast(&shaping.column(id), &DataType::Utf8)?, &picks, None)?));
    let is_bookkeeping = |name: &str| {
        [valid_from, valid_to, id, "is_current"].iter().any(|own| same_name(own, name))
            || (is_dbt && name.to_lowercase().starts_with("dbt_"))
    };
    shaping.rearrange(&picks, |name| !is_bookkeeping(name))?;
    shaping.ops[rows..].iter_mut().for_each(|op| *op = op.map(|_| Op::Delete));

    let sequences = order::encode_rows(times.len(), |out, at| {
        out.push(BOOTSTRAP);
        if counts {
            order::push_integer(out, times[at])
        } else {
            order::push_instant(out, times[at])
        }
        order::push_integer(out, i64::from(at < rows));
    })?;
    Ok(Placed { times: from_integers(Int64Array::from(times), &axis)?, sequences })
}
