//! The SQL functions that `scd` adds to DataFusion's.
//!
//! Those defined here serve the queries in `sql/` and the `shorthand`. A plan names its functions, so each
//! process of a cluster registers the same ones.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::corrections;
use crate::error::{Error, ErrorKind};
use crate::format::parse_instants;
use crate::model::order::describe;
use crate::model::text::as_texts;
use crate::model::types::timestamp;

/// Adds ours, those that corrected plans call, and those for JSON.
pub fn register(registry: &mut dyn FunctionRegistry) -> Result<()> {
    let defined_here = [
        ToText::function(Input::AnyValue),
        ToText::function(Input::Encoded),
        ToInstant(Signature::any(2, Volatility::Immutable)).into(),
    ];
    for function in defined_here.into_iter().chain(corrections::scalar_functions()) {
        registry.register_udf(Arc::new(function))?;
    }
    for function in corrections::aggregate_functions() {
        registry.register_udaf(Arc::new(function))?;
    }
    registry.register_expr_planner(Arc::new(corrections::SignedDifferences))?;
    datafusion_functions_json::register_all(registry)
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Input {
    /// `scd_text(value)` prints a value of any type.
    AnyValue,
    /// `scd_decode(bytes)` prints an encoded key or sequence.
    Encoded,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToText {
    input: Input,
    signature: Signature,
}

impl ToText {
    fn function(input: Input) -> ScalarUDF {
        Self { input, signature: Signature::any(1, Volatility::Immutable) }.into()
    }
}

impl ScalarUDFImpl for ToText {
    fn name(&self) -> &str {
        match self.input {
            Input::AnyValue => "scd_text",
            Input::Encoded => "scd_decode",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let texts: StringArray = match self.input {
            Input::AnyValue => as_texts(&values)?,
            Input::Encoded => {
                let encoded = cast(&values, &DataType::Binary)?;
                encoded.as_binary::<i32>().iter().map(|bytes| bytes.map(describe)).collect()
            }
        };
        Ok(ColumnarValue::Array(Arc::new(texts)))
    }
}

/// `scd_instant(time, zone)` reads a fact's time as a feed in that zone would. The zone is empty if
/// the feeds differ.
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
        Ok(ColumnarValue::Array(parse_instants(&call.args[0].to_array(call.number_rows)?, zone, None)?))
    }
}
