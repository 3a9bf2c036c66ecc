//! Which columns need another name?

use indexmap::IndexMap;
use itertools::Itertools;

use crate::model::arrays::same_name;
use crate::model::change::is_metadata_column;
use crate::model::names::UNSAFE_IN_NAMES;
use crate::rules::{IS_CURRENT, SCD_ID, VALID_FROM, VALID_TO};

/// New names for the columns whose names are reserved, or give Spark trouble. None is a name that is taken.
pub fn renames(columns: &[String]) -> IndexMap<String, String> {
    let mut renames = IndexMap::new();
    for column in columns {
        // The point of an abbreviation, as in "Item No.", would need quotes in SQL.
        let parts = column.split(UNSAFE_IN_NAMES).map(|part| part.trim_end_matches('.'));
        let mut name = parts.filter(|part| !part.is_empty()).join("_");
        if is_reserved(&name) {
            name = format!("source_{}", name.trim_start_matches('_'));
        }
        let is_taken = || columns.iter().chain(renames.values()).any(|other| same_name(other, &name));
        if name != *column && !name.is_empty() && !is_taken() {
            renames.insert(column.clone(), name);
        }
    }
    renames
}

fn is_reserved(name: &str) -> bool {
    let added_columns = [SCD_ID, VALID_FROM, VALID_TO, IS_CURRENT];
    is_metadata_column(name) || added_columns.iter().any(|added| same_name(added, name))
}
