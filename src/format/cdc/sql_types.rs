//! The column types that hold the values of MySQL's and PostgreSQL's. Any other is text.

use crate::model::types::ColumnType;

const CLOCK: ColumnType = ColumnType::Timestamp { zoned: false, unit: None };

fn decimal(own: &str) -> ColumnType {
    let sizes = own.find('(').zip(own.find(')')).and_then(|(open, close)| own.get(open..=close));
    sizes.and_then(|sizes| format!("decimal{sizes}").parse().ok()).unwrap_or(ColumnType::WideDecimal(None))
}

fn first_word(own: &str) -> &str {
    own.split(['(', ' ']).next().unwrap_or_default()
}

pub fn mysql(own: &str) -> ColumnType {
    let own = own.to_lowercase();
    let is_unsigned = own.contains("unsigned");
    let whole = |bits: u8| ColumnType::Integer(if is_unsigned { 2 * bits } else { bits });
    match first_word(&own) {
        "bool" | "boolean" => ColumnType::Boolean,
        "tinyint" => whole(8),
        "smallint" | "year" => whole(16),
        "mediumint" => ColumnType::Integer(32),
        "int" | "integer" => whole(32),
        "bigint" if !is_unsigned => ColumnType::Integer(64),
        "bigint" | "serial" => decimal("(20,0)"),
        "float" => ColumnType::Float,
        "double" | "real" => ColumnType::Double,
        "decimal" | "numeric" | "fixed" | "dec" => decimal(&own),
        "date" => ColumnType::Date,
        "datetime" | "timestamp" => CLOCK,
        name if name.ends_with("binary") || name.ends_with("blob") => ColumnType::Binary(None),
        _ => ColumnType::Text,
    }
}

pub fn postgres(own: &str) -> ColumnType {
    match first_word(own) {
        _ if own.ends_with("[]") => ColumnType::Text,
        "smallint" | "int2" => ColumnType::Integer(16),
        "integer" | "int4" => ColumnType::Integer(32),
        "bigint" | "int8" | "oid" => ColumnType::Integer(64),
        "real" | "float4" => ColumnType::Float,
        "double" | "float8" => ColumnType::Double,
        "numeric" => decimal(own),
        "boolean" | "bool" => ColumnType::Boolean,
        "date" => ColumnType::Date,
        "timestamp" if !own.contains("with time zone") => CLOCK,
        "timestamp" | "timestamptz" => ColumnType::Timestamp { zoned: true, unit: None },
        "bytea" => ColumnType::Binary(None),
        _ => ColumnType::Text,
    }
}
