//! Column types: what users declare, what Delta can store, and which may widen into which.
//!
//! A [`ColumnType`] is declared in `types` or given by a record's schema, and says how to read a value.
//! Once read, values have one of the Arrow types that [`storable`] returns. When a later batch has
//! another type for a column, [`widest`] finds one for both and [`cast_exactly`] checks the conversion.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_comparator, new_null_array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{
    DataType, Field, Fields, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use serde::Deserialize;

use super::arrays::field;
use super::nested::{cast_nested, widest_fields};
use super::number::MAX_DIGITS;
use crate::error::Result;

/// Parsing recurses once for each level of a list, and this limits the depth.
const MAX_LIST_TYPE_LENGTH: usize = 100;

/// An instant, as Delta stores it.
pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// How decimals and bytes are spelled in text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    Base64,
    Hex,
    Text,
}

/// A column's type, with what it takes to read its values from text or JSON.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum ColumnType {
    Boolean,
    /// With this many bits.
    Integer(u8),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
        spelling: Option<Spelling>,
    },
    /// A decimal that no Delta decimal is sure to hold, kept as text. Its scale, if that is fixed.
    WideDecimal(Option<i32>),
    Text,
    Binary(Option<Spelling>),
    Date,
    /// A time of day, kept as text. The unit is that of values which come as numbers.
    Time(Option<TimeUnit>),
    Timestamp {
        zoned: bool,
        unit: Option<TimeUnit>,
    },
    List(Box<ColumnType>),
}

impl ColumnType {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer(8) => DataType::Int8,
            Self::Integer(16) => DataType::Int16,
            Self::Integer(32) => DataType::Int32,
            Self::Integer(_) => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale, .. } => DataType::Decimal128(*precision, *scale as i8),
            Self::Text | Self::Time(_) | Self::WideDecimal(_) => DataType::Utf8,
            Self::Binary(_) => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp { zoned: true, .. } => timestamp(),
            Self::Timestamp { zoned: false, .. } => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::List(item) => list_of(item.data_type()),
        }
    }

    /// The type that reads values for a stored column.
    pub fn reading(stored: &DataType) -> Option<Self> {
        Some(match stored {
            DataType::Boolean => Self::Boolean,
            DataType::Float32 => Self::Float,
            DataType::Float64 => Self::Double,
            DataType::Decimal128(precision, scale) => {
                Self::Decimal { precision: *precision, scale: u8::try_from(*scale).ok()?, spelling: None }
            }
            DataType::Utf8 => Self::Text,
            DataType::Binary => Self::Binary(None),
            DataType::Date32 => Self::Date,
            DataType::Timestamp(_, zone) => Self::Timestamp { zoned: zone.is_some(), unit: None },
            DataType::List(item) => Self::List(Box::new(Self::reading(item.data_type())?)),
            integer if integer.is_signed_integer() => Self::Integer(8 * integer.primitive_width()? as u8),
            _ => return None,
        })
    }

    fn parse(text: &str) -> Option<Self> {
        if let Some(item) = list_item(text) {
            if text.len() >= MAX_LIST_TYPE_LENGTH {
                return None;
            }
            return Some(Self::List(Box::new(Self::parse(item.trim())?)));
        }
        let (text, spelling) = split_spelling(text);
        let (name, sizes) = split_sizes(text)?;
        let unit = sizes.first().map(|digits| match digits {
            0 => TimeUnit::Second,
            1..=3 => TimeUnit::Millisecond,
            4..=6 => TimeUnit::Microsecond,
            _ => TimeUnit::Nanosecond,
        });
        Some(match name.trim() {
            "boolean" | "bool" => Self::Boolean,
            "tinyint" | "byte" => Self::Integer(8),
            "smallint" | "short" | "int16" => Self::Integer(16),
            "int" | "integer" | "int32" => Self::Integer(32),
            "bigint" | "long" | "int64" => Self::Integer(64),
            "float" | "real" | "float32" => Self::Float,
            "double" | "double precision" | "float64" => Self::Double,
            "decimal" | "numeric" => Self::decimal(&sizes, spelling)?,
            "string" | "text" | "varchar" | "uuid" | "json" => Self::Text,
            "binary" | "bytes" | "bytea" => Self::Binary(spelling),
            "date" => Self::Date,
            "time" => Self::Time(unit),
            "timestamp" | "timestamptz" => Self::Timestamp { zoned: true, unit },
            "timestamp_ntz" | "datetime" => Self::Timestamp { zoned: false, unit },
            _ => return None,
        })
    }

    /// `sizes` has the precision and the scale, as far as they were given.
    fn decimal(sizes: &[u16], spelling: Option<Spelling>) -> Option<Self> {
        let Some(&precision) = sizes.first() else { return Some(Self::WideDecimal(None)) };
        let precision = u8::try_from(precision).ok()?;
        let scale = u8::try_from(sizes.get(1).copied().unwrap_or(0)).ok()?;
        let is_valid = (1..=MAX_DIGITS).contains(&precision) && scale <= precision;
        if is_valid { Some(Self::Decimal { precision, scale, spelling }) } else { None }
    }
}

/// The `int` of `int[]` or `array<int>`.
fn list_item(text: &str) -> Option<&str> {
    text.strip_suffix("[]").or_else(|| text.strip_prefix("array<")?.strip_suffix('>'))
}

/// Takes the spelling off a type such as `binary as hex`.
fn split_spelling(text: &str) -> (&str, Option<Spelling>) {
    match text.split_once(" as ") {
        Some((text, "base64")) => (text, Some(Spelling::Base64)),
        Some((text, "hex")) => (text, Some(Spelling::Hex)),
        Some((text, "text")) => (text, Some(Spelling::Text)),
        _ => (text, None),
    }
}

/// Splits a type such as `decimal(12,2)` into its name and its numbers.
fn split_sizes(text: &str) -> Option<(&str, Vec<u16>)> {
    let Some((name, rest)) = text.split_once('(') else { return Some((text, Vec::new())) };
    let sizes = rest.strip_suffix(')')?.split(',').map(|size| size.trim().parse().ok());
    Some((name, sizes.collect::<Option<_>>()?))
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text.trim().to_lowercase().as_str()).ok_or_else(|| {
            format!(
                "`{text}` is not a type; use string, boolean, int, bigint, double, decimal(12,2) with up to \
                 38 digits, date, time, timestamp, timestamp_ntz, binary, or a list such as int[]"
            )
        })
    }
}

impl TryFrom<String> for ColumnType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A type as users write it in `types`.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Boolean => "boolean".into(),
        DataType::Int8 => "tinyint".into(),
        DataType::Int16 => "smallint".into(),
        DataType::Int32 => "int".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Utf8 | DataType::Null => "string".into(),
        DataType::Binary => "binary".into(),
        DataType::Date32 => "date".into(),
        DataType::Timestamp(_, Some(_)) => "timestamp".into(),
        DataType::Timestamp(_, None) => "timestamp_ntz".into(),
        DataType::List(item) => format!("{}[]", type_name(item.data_type())),
        DataType::Struct(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|field| format!("{} {}", field.name(), type_name(field.data_type())))
                .collect();
            format!("struct({})", fields.join(", "))
        }
        other => other.to_string(),
    }
}

/// A column's name as users write it in `types`.
pub fn toml_key(name: &str) -> String {
    let is_bare =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    if is_bare { name.into() } else { serde_json::Value::from(name).to_string() }
}

/// An entry of `types` for a column that came in this type. A nested one can be declared only as text.
pub fn types_entry(name: &str, data_type: &DataType) -> String {
    let declared = if data_type.is_nested() { "string".into() } else { type_name(data_type) };
    format!("{} = \"{declared}\"", toml_key(name))
}

pub fn list_of(item: DataType) -> DataType {
    DataType::List(Arc::new(field("element", item)))
}

/// The Delta type that holds every value of an Arrow type. `Null` stands for "not known yet".
pub fn storable(data_type: &DataType) -> DataType {
    use DataType::*;
    let inner = |data_type: &DataType| if data_type.is_null() { Utf8 } else { storable(data_type) };
    match data_type {
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | Duration(_) => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal256(precision, scale)
            if *precision <= MAX_DIGITS =>
        {
            Decimal128(*precision, *scale)
        }
        LargeUtf8 | Utf8View | Time32(_) | Time64(_) | Interval(_) | Decimal256(..) => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Timestamp(_, Some(_)) => timestamp(),
        Timestamp(_, None) => Timestamp(TimeUnit::Microsecond, None),
        Dictionary(_, values) => storable(values),
        RunEndEncoded(_, values) => storable(values.data_type()),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            list_of(inner(item.data_type()))
        }
        Struct(fields) => {
            Struct(fields.iter().map(|part| field(part.name(), inner(part.data_type()))).collect())
        }
        Map(entries, _) => {
            let Struct(parts) = entries.data_type() else { return data_type.clone() };
            let key = Field::new("key", inner(parts[0].data_type()), false);
            let parts = Fields::from(vec![key, field("value", inner(parts[1].data_type()))]);
            Map(Arc::new(Field::new("key_value", Struct(parts), false)), false)
        }
        other => other.clone(),
    }
}

/// The narrowest type that holds the values of both, if there is one.
///
/// Integers and doubles give doubles, though a very large integer does not fit one. [`cast_exactly`]
/// finds those.
pub fn widest(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let fits_double = |data_type: &DataType| data_type.is_integer() || data_type.is_floating();
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (List(a), List(b)) => list_of(widest(a.data_type(), b.data_type())?),
        (Struct(a), Struct(b)) => Struct(widest_fields(a, b)?),
        (Map(a, _), Map(b, _)) => {
            let entry = a.as_ref().clone().with_data_type(widest(a.data_type(), b.data_type())?);
            Map(Arc::new(entry), false)
        }
        _ if a.is_integer() && b.is_integer() => {
            std::cmp::max_by_key(a, b, |integer| integer.primitive_width()).clone()
        }
        _ if fits_double(a) && fits_double(b) => Float64,
        _ => {
            let a = Digits::of(a)?;
            let b = Digits::of(b)?;
            let scale = a.fraction.max(b.fraction);
            let precision = (a.whole.max(b.whole) + scale) as u8;
            Decimal128(precision.min(MAX_DIGITS), scale)
        }
    })
}

/// How many digits an integer or decimal type has on each side of the point.
struct Digits {
    whole: i8,
    fraction: i8,
}

impl Digits {
    fn of(data_type: &DataType) -> Option<Self> {
        Some(match *data_type {
            DataType::Int8 => Self { whole: 3, fraction: 0 },
            DataType::Int16 => Self { whole: 5, fraction: 0 },
            DataType::Int32 => Self { whole: 10, fraction: 0 },
            DataType::Int64 => Self { whole: 19, fraction: 0 },
            DataType::Decimal128(precision, scale) => {
                Self { whole: precision as i8 - scale, fraction: scale }
            }
            _ => return None,
        })
    }
}

/// Casts `array`, and lists the rows whose value did not survive.
pub fn cast_exactly(array: &ArrayRef, to: &DataType) -> Result<(ArrayRef, Vec<usize>)> {
    let from = array.data_type();
    if from == to {
        return Ok((array.clone(), Vec::new()));
    }
    if array.logical_null_count() == array.len() {
        return Ok((new_null_array(to, array.len()), Vec::new()));
    }
    if let Some(nested) = cast_nested(array, to) {
        return nested;
    }
    if let DataType::Timestamp(TimeUnit::Nanosecond, zone) = from
        && matches!(to, DataType::Timestamp(..))
    {
        // Delta has only microseconds, so the digits after them do not count as lost.
        let nanos = array.as_primitive::<TimestampNanosecondType>();
        let micros = nanos.unary::<_, TimestampMicrosecondType>(|nanos| nanos.div_euclid(1000));
        return cast_exactly(&(Arc::new(micros.with_timezone_opt(zone.clone())) as ArrayRef), to);
    }
    let result = cast(array, to)?;
    let is_lossless =
        *to == DataType::Utf8 || (from.is_integer() && to.is_integer()) || storable(from) == *to;
    // Arrow casts a value that is out of range to NULL.
    if is_lossless && result.null_count() == array.logical_null_count() {
        return Ok((result, Vec::new()));
    }
    let cast_back = cast(&result, from)?;
    let compare = make_comparator(array, &cast_back, SortOptions::default())?;
    let lost = (0..array.len()).filter(|&row| compare(row, row).is_ne()).collect();
    Ok((result, lost))
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn types_widen_only_within_their_family() {
        let data_type = |name: &str| name.parse::<ColumnType>().unwrap().data_type();
        let wide = |a: &str, b: &str| widest(&data_type(a), &data_type(b)).as_ref().map(type_name);
        assert_eq!(wide("int", "BIGINT").as_deref(), Some("bigint"));
        assert_eq!(wide("decimal(12,2)", "decimal(6, 4)").as_deref(), Some("decimal(14,4)"));
        assert_eq!(wide("int[]", "double[]").as_deref(), Some("double[]"));
        assert_eq!(wide("int", "string"), None);
        assert_eq!(wide("decimal(12,2)", "double"), None);
        assert_eq!(wide("timestamp", "timestamp_ntz"), None);
    }

    #[test]
    fn a_cast_names_the_rows_that_it_would_change() {
        let values: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some(9_007_199_254_740_993)]));
        assert_eq!(cast_exactly(&values, &DataType::Float64).unwrap().1, [2]);
        assert_eq!(cast_exactly(&values, &DataType::Int32).unwrap().1, [2]);
    }
}
