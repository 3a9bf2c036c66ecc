//! The SQL functions that the files in `sql/` use.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::model::order::describe;
use crate::model::text::Texts;

const TEXT: &str = "scd_text";
const DECODE: &str = "scd_decode";

/// `scd_text` prints a value of any type, and `scd_decode` an encoded key or sequence.
pub fn all() -> [ScalarUDF; 2] {
    [TEXT, DECODE].map(|name| ToText { name, signature: Signature::any(1, Volatility::Immutable) }.into())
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
