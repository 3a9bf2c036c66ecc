//! The SQL functions that the files in `sql/` use.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::error::{Error, ErrorKind};
use crate::format::parse_instants;
use crate::model::order::describe;
use crate::model::text::Texts;
use crate::model::types::timestamp;

const TEXT: &str = "scd_text";
const DECODE: &str = "scd_decode";

/// `scd_text` prints a value of any type, and `scd_decode` an encoded key or sequence.
pub fn all() -> Vec<ScalarUDF> {
    let texts = [TEXT, DECODE]
        .map(|name| ToText { name, signature: Signature::any(1, Volatility::Immutable) }.into());
    texts.into_iter().chain([ToInstant(Signature::any(2, Volatility::Immutable)).into()]).collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToText {
    name: &'static str,
    signature: Signature,
}

impl ScalarUDFImpl for ToText {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let texts: StringArray = if self.name == DECODE {
            cast(&values, &DataType::Binary)?
                .as_binary::<i32>()
                .iter()
                .map(|bytes| bytes.map(describe))
                .collect()
        } else {
            let texts = Texts::of(&values)?;
            (0..values.len()).map(|row| texts.get(row)).collect()
        };
        Ok(ColumnarValue::Array(Arc::new(texts)))
    }
}

/// `scd_instant(time, zone)` reads a fact's time as a feed in that zone would. The zone is empty if the feeds differ.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ToInstant(Signature);

fn needs_zone(time: &DataType) -> bool {
    time.is_string() || matches!(time, DataType::Date32 | DataType::Timestamp(_, None))
}

impl ScalarUDFImpl for ToInstant {
    fn name(&self) -> &str {
        "scd_instant"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(if needs_zone(&arguments[0]) { timestamp() } else { arguments[0].clone() })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if !needs_zone(&call.args[0].data_type()) {
            return Ok(call.args[0].clone());
        }
        let zone = match &call.args[1] {
            ColumnarValue::Scalar(zone) => zone.to_string().parse().ok(),
            ColumnarValue::Array(_) => None,
        };
        let zone = zone.ok_or_else(|| {
            Error::new(
                ErrorKind::Query,
                "the time in `valid_at` names no zone, and the feeds have different ones",
            )
            .with_hint("give it one, as in ordered_at AT TIME ZONE 'Europe/Oslo'")
        })?;
        Ok(ColumnarValue::Array(parse_instants(&call.args[0].to_array(call.number_rows)?, zone)?))
    }
}
