//! Sets an extract's columns against those that the journal has.

use itertools::Itertools;

use super::renamed::refuse_renamed_columns;
use crate::error::Result;
use crate::journal::{Appender, JournalSnapshot};
use crate::load::batch::Batch;
use crate::model::arrays::same_name;

pub struct ColumnChanges {
    added: Vec<String>,
    missing: Vec<String>,
}

impl ColumnChanges {
    /// `appender` has taken the extract's rows, and nothing else.
    pub fn of(appender: &Appender) -> Self {
        Self { added: appender.added_columns(), missing: appender.missing_columns() }
    }

    /// Refuses a column that was plainly renamed, and warns once of one that has gone.
    pub fn check(self, extract: &str, changes: &JournalSnapshot, batch: &mut Batch) -> Result<()> {
        if batch.records_read() == 0 {
            return Ok(());
        }
        let feed = batch.feed();
        let is_declared =
            |name: &str| feed.types.keys().chain(feed.derive.keys()).any(|known| same_name(known, name));
        let undeclared =
            self.added.iter().map(String::as_str).filter(|name| !is_declared(name)).collect_vec();
        let missing = self.missing.iter().map(String::as_str).collect_vec();
        if !undeclared.is_empty() && !missing.is_empty() {
            refuse_renamed_columns(batch.appender().base(), changes, &undeclared, &missing)
                .map_err(|error| error.at(extract))?;
        }

        let missing_before = &batch.appender().state().missing_columns;
        let newly_missing = self.missing.iter().filter(|name| !missing_before.contains(name)).join(", ");
        // The warning of new columns names the missing ones too.
        if !newly_missing.is_empty() && self.added.is_empty() {
            batch.warn(format!("{extract} lacks columns that other extracts have: {newly_missing}"));
        }
        batch.appender_mut().state_mut().missing_columns = self.missing;
        Ok(())
    }
}
