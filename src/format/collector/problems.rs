//! What the collector finds wrong with records.

use itertools::Itertools;

use crate::error::Error;
use crate::format::decoder::Decoder;
use crate::format::records::Problem;
use crate::model::types::toml_key;

#[cold]
pub fn truncate_of_one_table() -> Problem {
    Error::input("this truncate is of one table, and would delete the keys of all that `table` takes")
        .with_hint(
            "give each table its own feed, or set on_error = \"quarantine\" to go on without the truncate",
        )
        .into()
}

#[cold]
pub fn repeated_field(name: &str) -> Problem {
    let error = Error::input("the record has this field twice")
        .with_hint("names ignore letter case; have the writer leave one out, or give it another name");
    Problem::in_column(name, error)
}

/// SQL divides and prints 7 and 7.0 differently, and which of them a 7 is would depend on its batch.
pub fn ambiguous_number_types(names: &[String], decoder: &Decoder) -> Error {
    let is_replaced = names.iter().any(|name| decoder.derives(name));
    let first_step = if is_replaced { "derive under another name, and " } else { "" };
    let types = names.iter().unique().map(|name| format!("{} = \"double\"", toml_key(name))).join(", ");
    let listed = names.iter().unique().map(|name| format!("`{name}`")).join(", ");
    let verb = if names.iter().all_equal() { "has" } else { "have" };
    Error::usage(format!("`derive` computes with {listed}, which {verb} fractions and no declared type"))
        .with_hint(format!("{first_step}add types = {{ {types} }}, or a decimal such as \"decimal(12,2)\""))
}
