//! The step of normalizing that notices a column which the options name, and which the source seems to have renamed.
//!
//! The options would silently stop applying: an excluded or masked column would be stored under its new name, and
//! `delete_when` would delete nothing.

use itertools::Itertools;

use super::Normalizer;
use crate::config::Format;
use crate::error::{Error, Result};
use crate::format::members::root_of;
use crate::model::arrays::{column_names, find_column};
use crate::model::names::is_glob;
use crate::model::types::{toml_key, types_entry};

impl Normalizer<'_> {
    /// Refuses records that have a new column, and lack one that the options depend on.
    pub(super) fn check_for_lost_columns(&self) -> Result<()> {
        if self.stored.fields().is_empty() || !self.has_every_column() {
            return Ok(());
        }
        let mut new_columns = column_names(self.values.schema_ref());
        new_columns.retain(|name| self.is_unforeseen(name));
        let Some(first_new) = new_columns.first() else { return Ok(()) };
        let Some(lost) = self.columns_depended_on().into_iter().find(|name| self.lacks(name)) else {
            return Ok(());
        };
        let mut declarations =
            new_columns.iter().map(|name| types_entry(name, self.column(name).data_type()));
        Err(Error::usage(format!(
            "scd.toml names the column `{lost}`, which is missing, and there are new columns: {}",
            new_columns.join(", ")
        ))
        .with_hint(format!(
            "if it was renamed, say so, as in rename = {{ {} = {} }}; if it is gone for good, take it out of scd.toml; \
             otherwise declare the new ones with types = {{ {} }}",
            toml_key(first_new),
            serde_json::Value::from(lost),
            declarations.join(", ")
        )))
    }

    /// Otherwise a few records may well lack one column and bring another.
    fn has_every_column(&self) -> bool {
        let decoder = self.decoder;
        let leaves_values_out = decoder.partial
            || matches!(decoder.format, Format::GoldenGate | Format::Maxwell | Format::Wal2Json);
        let is_plain_json = decoder.reading.is_changes() && !self.absent_means_unsent;
        decoder.reading.is_regular() && !leaves_values_out && !is_plain_json
    }

    fn is_stored(&self, name: &str) -> bool {
        find_column(self.stored, name).is_some()
    }

    fn lacks(&self, name: &str) -> bool {
        find_column(self.values.schema_ref(), name).is_none()
    }

    fn is_unforeseen(&self, name: &String) -> bool {
        let decoder = self.decoder;
        let is_in_options =
            decoder.declared(name).is_some() || decoder.excludes(name) || decoder.derives(name);
        !self.is_stored(name) && !is_in_options && !self.hidden.contains(name) && !decoder.reads(name)
    }

    fn columns_depended_on(&self) -> Vec<String> {
        let decoder = self.decoder;
        let excluded =
            decoder.exclude.names.iter().filter(|name| !is_glob(name)).map(|name| decoder.name_of(name));
        // One that is declared may be yet to come, and one that is derived never comes.
        let mut names =
            excluded.filter(|name| decoder.declared(name).is_none() && !decoder.derives(name)).collect_vec();
        let masked = decoder.derive.iter().filter(|derived| derived.reads_itself());
        names.extend(masked.map(|derived| derived.name.clone()));
        // Where a missing field means NULL, records may well lack one such as `deleted_at`.
        if self.absent_means_unsent {
            let read = decoder.read_names.iter().chain(&decoder.read_by_tables).map(|name| root_of(name));
            names.extend(
                read.filter(|name| self.is_stored(name) && !decoder.derives(name)).map(str::to_owned),
            );
        }
        names
    }
}
