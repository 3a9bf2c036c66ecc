//! Builds one Arrow column from parsed values, in a fixed type or in the one that the values suggest.
//!
//! Every value of a CSV or JSON feed passes through [`ColumnBuilder::push`]. How a value is read as a
//! type is up to [`scalar`](super::scalar); this module stores the results.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray, NullArray,
    NullBufferBuilder, StringArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::json::{JsonCursor, canonical};
use super::records::Problem;
use super::scalar::{Dialect, Value, boolean};
use crate::error::{Error, Result};
use crate::model::arrays::field;
use crate::model::number::{MAX_DIGITS, Number, exact_double};
use crate::model::time::format_time_of_day;
use crate::model::types::ColumnType;

pub struct ColumnBuilder {
    /// `None` to infer the type from the values, as in JSON without a schema.
    fixed_type: Option<ColumnType>,
    buffer: ValueBuffer,
    rows: usize,
    null_rows: Vec<u32>,
}

/// The values in the widest form of their kind. A NULL has a filler here.
enum ValueBuffer {
    /// Only NULLs so far.
    Untyped,
    Booleans(Vec<bool>),
    /// Dates and timestamps too.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Decimals(Vec<i128>),
    Bytes {
        offsets: Vec<i32>,
        bytes: Vec<u8>,
    },
    Lists {
        offsets: Vec<i32>,
        items: Box<ColumnBuilder>,
    },
}

impl ColumnBuilder {
    pub fn new(column_type: ColumnType) -> Self {
        let buffer = ValueBuffer::for_type(&column_type);
        Self { fixed_type: Some(column_type), buffer, rows: 0, null_rows: Vec::new() }
    }

    /// A column that infers its type, as if it had already seen values of the type `so_far`.
    pub fn inferring(so_far: Option<ColumnType>) -> Self {
        let buffer = so_far.as_ref().map_or(ValueBuffer::Untyped, ValueBuffer::for_type);
        Self { fixed_type: None, buffer, rows: 0, null_rows: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn reserve(&mut self, rows: usize, text_bytes: usize) {
        match &mut self.buffer {
            ValueBuffer::Integers(values) => values.reserve(rows),
            ValueBuffer::Floats(values) => values.reserve(rows),
            ValueBuffer::Bytes { offsets, bytes } => {
                offsets.reserve(rows);
                bytes.reserve(text_bytes);
            }
            _ => {}
        }
    }

    pub fn holds_text(&self) -> bool {
        matches!(self.buffer, ValueBuffer::Bytes { .. })
    }

    pub fn has_inferred_fractions(&self) -> bool {
        self.fixed_type.is_none() && matches!(self.buffer, ValueBuffer::Floats(_))
    }

    pub fn push_null(&mut self) {
        match &mut self.buffer {
            ValueBuffer::Untyped => {}
            ValueBuffer::Booleans(values) => values.push(false),
            ValueBuffer::Integers(values) => values.push(0),
            ValueBuffer::Floats(values) => values.push(0.0),
            ValueBuffer::Decimals(values) => values.push(0),
            ValueBuffer::Bytes { offsets, bytes } => offsets.push(bytes.len() as i32),
            ValueBuffer::Lists { offsets, items } => offsets.push(items.len() as i32),
        }
        self.null_rows.push(self.rows as u32);
        self.rows += 1;
    }

    /// Adds `value`. If it does not fit, adds a NULL in its place and says why.
    #[inline]
    pub fn push(&mut self, value: &Value, dialect: &Dialect) -> Result<()> {
        // Nearly every value is plain text or a plain integer, so only those cases are inlined.
        match (&mut self.buffer, value, &self.fixed_type) {
            (ValueBuffer::Bytes { offsets, bytes }, Value::Text(text), None | Some(ColumnType::Text)) => {
                bytes.extend_from_slice(text.as_bytes());
                offsets.push(bytes.len() as i32);
            }
            (ValueBuffer::Integers(values), Value::Number(text), None | Some(ColumnType::Integer(64)))
                if let Ok(number) = text.parse() =>
            {
                values.push(number);
            }
            (ValueBuffer::Integers(values), Value::Text(text), Some(ColumnType::Integer(64)))
                if let Ok(number) = text.parse() =>
            {
                values.push(number);
            }
            _ => return self.push_any(value, dialect),
        }
        self.rows += 1;
        Ok(())
    }

    fn push_any(&mut self, value: &Value, dialect: &Dialect) -> Result<()> {
        if self.means_null(value) {
            self.push_null();
            return Ok(());
        }
        let pushed = match &self.fixed_type {
            Some(column_type) => self.buffer.push_as(value, column_type, dialect),
            None => self.buffer.push_inferred(value, self.rows),
        };
        if pushed.is_ok() {
            self.rows += 1;
        } else {
            self.push_null();
        }
        pushed
    }

    /// Besides NULL itself: a blank where a number or date belongs, and MySQL's zero date.
    fn means_null(&self, value: &Value) -> bool {
        let Value::Text(text) = value else { return matches!(value, Value::Null | Value::Unsent) };
        match &self.fixed_type {
            None | Some(ColumnType::Text | ColumnType::Binary(_)) => false,
            Some(ColumnType::Date | ColumnType::Timestamp { .. }) => {
                text.starts_with("0000-00-00") || text.trim().is_empty()
            }
            Some(_) => text.trim().is_empty(),
        }
    }

    /// The values so far. The column is then empty again, but keeps the type that it has inferred.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let empty = match &self.fixed_type {
            Some(column_type) => Self::new(column_type.clone()),
            None => Self { buffer: self.buffer.emptied(), ..Self::inferring(None) },
        };
        let Self { fixed_type, buffer, rows, null_rows } = std::mem::replace(self, empty);
        let mut nulls = NullBufferBuilder::new_with_len(rows);
        for row in null_rows {
            nulls.set_bit(row as usize, false);
        }
        let data_type = fixed_type.as_ref().map(ColumnType::data_type);
        let array = buffer.into_array(rows, nulls.finish(), data_type.as_ref())?;
        match data_type {
            Some(data_type) => Ok(cast(&array, &data_type)?),
            None => Ok(array),
        }
    }
}

impl ValueBuffer {
    fn for_type(column_type: &ColumnType) -> Self {
        match column_type {
            ColumnType::Boolean => Self::Booleans(Vec::new()),
            ColumnType::Integer(_) | ColumnType::Date | ColumnType::Timestamp { .. } => {
                Self::Integers(Vec::new())
            }
            ColumnType::Float | ColumnType::Double => Self::Floats(Vec::new()),
            ColumnType::Decimal { .. } => Self::Decimals(Vec::new()),
            ColumnType::List(item_type) => {
                let items = ColumnBuilder::new(item_type.as_ref().clone());
                Self::Lists { offsets: vec![0], items: Box::new(items) }
            }
            _ => Self::Bytes { offsets: vec![0], bytes: Vec::new() },
        }
    }

    /// An empty buffer of the same kind. Lists are never inferred.
    fn emptied(&self) -> Self {
        match self {
            Self::Untyped | Self::Lists { .. } => Self::Untyped,
            Self::Booleans(_) => Self::Booleans(Vec::new()),
            Self::Integers(_) => Self::Integers(Vec::new()),
            Self::Floats(_) => Self::Floats(Vec::new()),
            Self::Decimals(_) => Self::Decimals(Vec::new()),
            Self::Bytes { .. } => Self::Bytes { offsets: vec![0], bytes: Vec::new() },
        }
    }

    fn push_as(&mut self, value: &Value, column_type: &ColumnType, dialect: &Dialect) -> Result<()> {
        match self {
            Self::Booleans(values) => values.push(boolean(value)?),
            Self::Integers(values) => values.push(match column_type {
                ColumnType::Integer(bits) => dialect.integer(value, *bits)?,
                ColumnType::Timestamp { zoned, unit } => dialect.timestamp(value, *zoned, *unit)?,
                _ => dialect.date(value)?,
            }),
            Self::Floats(values) if matches!(column_type, ColumnType::Float) => {
                values.push(dialect.float::<f32>(value)?)
            }
            Self::Floats(values) => values.push(dialect.float::<f64>(value)?),
            Self::Decimals(values)
                if let ColumnType::Decimal { precision, scale, spelling } = column_type =>
            {
                values.push(dialect.decimal(value, *precision, *scale, *spelling)?);
            }
            Self::Bytes { offsets, bytes } => {
                append_bytes(bytes, value, column_type, dialect)?;
                offsets.push(bytes.len() as i32);
            }
            Self::Lists { offsets, items } => {
                append_items(items, value.text(), dialect).map_err(not_a_list)?;
                offsets.push(items.len() as i32);
            }
            Self::Untyped | Self::Decimals(_) => {
                return Err(Error::storage("a column was built for another type"));
            }
        }
        Ok(())
    }

    /// The first value sets the type, and integers widen when a later number needs it.
    fn push_inferred(&mut self, value: &Value, rows_before: usize) -> Result<()> {
        match (&mut *self, value) {
            (Self::Untyped, _) => {
                *self = Self::nulls_before(value, rows_before);
                return self.push_inferred(value, rows_before);
            }
            (Self::Booleans(values), Value::Bool(flag)) => values.push(*flag),
            (Self::Bytes { .. }, Value::Text(_) | Value::Json(_)) => {
                return self.push_as(value, &ColumnType::Text, &Dialect::default());
            }
            (Self::Integers(values), Value::Number(text)) => match text.parse() {
                Ok(number) => values.push(number),
                Err(_) => {
                    *self = Self::widened(values, text)?;
                    return self.push_inferred(value, rows_before);
                }
            },
            (Self::Decimals(values), Value::Number(text)) => {
                let whole = Number::parse(text).and_then(|number| number.fit(MAX_DIGITS, 0));
                values.push(whole.ok_or_else(loses_digits)?);
            }
            (Self::Floats(values), _) if let Some(number) = non_finite(value.text()) => values.push(number),
            (Self::Floats(values), Value::Number(text)) => {
                values.push(exact_double(text).ok_or_else(loses_digits)?);
            }
            (Self::Booleans(_), _) => return Err(unlike_earlier_values("true or false")),
            (Self::Bytes { .. }, _) => return Err(unlike_earlier_values("text")),
            _ => return Err(unlike_earlier_values("a number")),
        }
        Ok(())
    }

    /// A buffer for values like `first`, with the fillers of the NULLs that came before it.
    fn nulls_before(first: &Value, rows: usize) -> Self {
        match first {
            Value::Bool(_) => Self::Booleans(vec![false; rows]),
            Value::Number(_) => Self::Integers(vec![0; rows]),
            _ => Self::Bytes { offsets: vec![0; rows + 1], bytes: Vec::new() },
        }
    }

    /// The `integers` in a form that can also hold the number `next`.
    fn widened(integers: &[i64], next: &str) -> Result<Self> {
        // `N` and `I` are for NaN and Infinity.
        let is_whole = !next.contains(['.', 'e', 'E', 'N', 'I']);
        if is_whole {
            return Ok(Self::Decimals(integers.iter().copied().map(i128::from).collect()));
        }
        let mut doubles = Vec::with_capacity(integers.len());
        for &integer in integers {
            let double = integer as f64;
            if double as i128 != i128::from(integer) {
                return Err(loses_digits());
            }
            doubles.push(double);
        }
        Ok(Self::Floats(doubles))
    }

    /// The `data_type` is needed only where a later cast could not give it.
    fn into_array(
        self,
        rows: usize,
        nulls: Option<NullBuffer>,
        data_type: Option<&DataType>,
    ) -> Result<ArrayRef> {
        Ok(match self {
            Self::Untyped => Arc::new(NullArray::new(rows)),
            Self::Booleans(values) => Arc::new(BooleanArray::new(values.into(), nulls)),
            Self::Integers(values) => Arc::new(Int64Array::new(values.into(), nulls)),
            Self::Floats(values) => Arc::new(Float64Array::new(values.into(), nulls)),
            Self::Decimals(values) => {
                let data_type = data_type.cloned().unwrap_or(DataType::Decimal128(MAX_DIGITS, 0));
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(data_type))
            }
            Self::Bytes { offsets, mut bytes } => {
                bytes.shrink_to_fit();
                let offsets = OffsetBuffer::new(offsets.into());
                if data_type == Some(&DataType::Binary) {
                    Arc::new(BinaryArray::try_new(offsets, bytes.into(), nulls)?)
                } else {
                    Arc::new(StringArray::try_new(offsets, bytes.into(), nulls)?)
                }
            }
            Self::Lists { offsets, mut items } => {
                let items = items.finish()?;
                let item_field = Arc::new(field("element", items.data_type().clone()));
                Arc::new(ListArray::try_new(item_field, OffsetBuffer::new(offsets.into()), items, nulls)?)
            }
        })
    }
}

fn append_bytes(out: &mut Vec<u8>, value: &Value, column_type: &ColumnType, dialect: &Dialect) -> Result<()> {
    match column_type {
        ColumnType::Binary(spelling) => out.extend(dialect.binary(value, *spelling)?),
        ColumnType::Time(unit) => {
            let micros = dialect.time_of_day(value, *unit)?;
            out.extend(format_time_of_day(micros).bytes());
        }
        ColumnType::WideDecimal(scale) => out.extend(dialect.wide_decimal(value, *scale)?.bytes()),
        _ if let Value::Json(json) = value => out.extend(canonical(json)?.bytes()),
        _ => out.extend_from_slice(value.text().as_bytes()),
    }
    Ok(())
}

fn append_items(items: &mut ColumnBuilder, list: &str, dialect: &Dialect) -> Result<(), Problem> {
    let mut json = JsonCursor::new(list);
    json.array(|json| Ok(items.push(&json.value()?, dialect)?))?;
    json.finish()
}

/// JSON has no spelling for these numbers, so they come as words.
fn non_finite(text: &str) -> Option<f64> {
    match text {
        "NaN" | "Infinity" | "-Infinity" => text.parse().ok(),
        _ => None,
    }
}

fn not_a_list(problem: Problem) -> Error {
    Error::input(format!("is not a list of its type: {}", problem.reason()))
        .with_hint("write a list as JSON, such as [1, 2]")
}

fn loses_digits() -> Error {
    Error::input("cannot share a double with the column's other values without losing digits")
        .with_hint("declare the column in `types`, as decimal(38,9) for example, or as string")
}

fn unlike_earlier_values(expected: &str) -> Error {
    Error::input(format!("is not {expected} in JSON, as the column's earlier values are")).with_hint(
        "correct it or an earlier value, or declare the column's type in `types`; \"string\" holds any value",
    )
}
