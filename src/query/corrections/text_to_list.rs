//! `CAST(tags AS TEXT[])` reads an array that is stored as text: PostgreSQL's `{a,"b c",NULL}`, or JSON's.
//!
//! DataFusion would make a list with the whole text as its one item.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, ListBuilder, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TryCast, Volatility,
};
use serde_json::value::RawValue;

use super::refusal;

/// The items of one array, with inner arrays as text.
type Items = Vec<Option<String>>;

pub fn parsed(expression: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let (text, target, on_bad_text) = match expression {
        Expr::Cast(Cast { expr, field }) => (expr, field, OnBadText::Fail),
        Expr::TryCast(TryCast { expr, field }) => (expr, field, OnBadText::Null),
        _ => return Ok(None),
    };
    if !matches!(target.data_type(), DataType::List(_)) || !text.get_type(schema)?.is_string() {
        return Ok(None);
    }
    let mut list = text.as_ref().clone();
    let mut level = target.data_type();
    while let DataType::List(item) = level {
        list = function(on_bad_text).call(vec![list]);
        level = item.data_type();
    }
    let expr = Box::new(list);
    let field = target.clone();
    Ok(Some(match on_bad_text {
        OnBadText::Fail => Expr::Cast(Cast { expr, field }),
        OnBadText::Null => Expr::TryCast(TryCast { expr, field }),
    }))
}

pub fn functions() -> [ScalarUDF; 2] {
    [function(OnBadText::Fail), function(OnBadText::Null)]
}

/// What comes of text that is no array.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum OnBadText {
    /// As in CAST.
    Fail,
    /// As in TRY_CAST.
    Null,
}

/// Splits the innermost texts of its argument into lists.
fn function(on_bad_text: OnBadText) -> ScalarUDF {
    Split { on_bad_text, signature: Signature::any(1, Volatility::Immutable) }.into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Split {
    on_bad_text: OnBadText,
    signature: Signature,
}

impl ScalarUDFImpl for Split {
    fn name(&self) -> &str {
        match self.on_bad_text {
            OnBadText::Fail => "scd_list",
            OnBadText::Null => "scd_try_list",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let item = match &arguments[0] {
            DataType::List(inner) => self.return_type(&[inner.data_type().clone()])?,
            _ => DataType::Utf8,
        };
        Ok(DataType::new_list(item, true))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Array(self.split(&call.args[0].to_array(call.number_rows)?)?))
    }
}

impl Split {
    fn split(&self, values: &ArrayRef) -> Result<ArrayRef> {
        if let Some(lists) = values.as_list_opt::<i32>() {
            let (_, offsets, items, nulls) = lists.clone().into_parts();
            let items = self.split(&items)?;
            let item = arrow::datatypes::Field::new_list_field(items.data_type().clone(), true);
            return Ok(Arc::new(ListArray::try_new(Arc::new(item), offsets, items, nulls)?));
        }
        let mut lists = ListBuilder::new(StringBuilder::new());
        for text in cast(values, &DataType::Utf8View)?.as_string_view() {
            let items = text.and_then(|text| postgres_items(text).or_else(|| json_items(text)));
            if self.on_bad_text == OnBadText::Fail
                && items.is_none()
                && let Some(text) = text
            {
                let hint = "an array is written {1,2} or [1,2]; TRY_CAST gives NULL for other text";
                return Err(refusal(format!("{text:?} is not an array"), hint));
            }
            lists.append_option(items);
        }
        Ok(Arc::new(lists.finish()))
    }
}

fn json_items(text: &str) -> Option<Items> {
    let items: Vec<Option<&RawValue>> = serde_json::from_str(text).ok()?;
    let unquoted =
        |item: &RawValue| serde_json::from_str(item.get()).unwrap_or_else(|_| item.get().to_owned());
    Some(items.into_iter().map(|item| item.map(unquoted)).collect())
}

fn postgres_items(text: &str) -> Option<Items> {
    let mut text = text.trim();
    // An array that does not count from 1 begins with its bounds, as in `[0:1]={a,b}`.
    if text.starts_with('[') {
        text = text.split_once("]=")?.1;
    }
    let inner = text.strip_prefix('{')?.strip_suffix('}')?;
    if inner.trim().is_empty() {
        return Some(Vec::new());
    }
    let mut items = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    let mut is_quoted = false;
    let mut bytes = inner.bytes().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next()?,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'{' => depth += 1,
            b'}' => depth = depth.checked_sub(1)?,
            b',' if depth == 0 => {
                items.push(postgres_item(&inner[start..index])?);
                start = index + 1;
            }
            _ => {}
        }
    }
    items.push(postgres_item(&inner[start..])?);
    if is_quoted || depth > 0 { None } else { Some(items) }
}

/// `None` if it is malformed, and `Some(None)` for NULL.
fn postgres_item(written: &str) -> Option<Option<String>> {
    let written = written.trim_ascii();
    if written.eq_ignore_ascii_case("NULL") {
        return Some(None);
    }
    if written.starts_with('{') {
        return Some(Some(written.into()));
    }
    let escaped = match written.strip_prefix('"') {
        Some(rest) => rest.strip_suffix('"')?,
        None if written.is_empty() => return None,
        None => written,
    };
    let mut item = String::with_capacity(escaped.len());
    let mut characters = escaped.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => item.push(characters.next()?),
            '"' => return None,
            _ => item.push(character),
        }
    }
    Some(Some(item))
}
