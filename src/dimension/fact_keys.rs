//! What a merge does besides for a fact table: it fills in the surrogate keys of the rows that it writes.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, UInt32Array};

use crate::error::Result;
use crate::model::arrays::{batch_of, column, with_column};
use crate::model::gather::{gather, unless_identity};
use crate::rules::{ColumnGroups, Edit, INSERTED_AT, Layout, MergeOutput};

/// What a fact table's merge needs to know of its dimensions.
pub struct FactKeys<'a> {
    /// The content hash of each, by its name.
    pub dimensions: BTreeMap<String, u64>,
    /// The keys of the stored rows that hold an id which is no longer right, sorted.
    pub stale_keys: BinaryArray,
    pub look_up: &'a LookUp<'a>,
}

/// Gives each surrogate key's values for some rows, which have the columns that those depend on.
pub type LookUp<'a> = dyn Fn(&RecordBatch) -> Result<Vec<ArrayRef>> + Sync + 'a;

impl FactKeys<'_> {
    /// Gives the fresh rows their ids. `stored` has the rows that the edits refer to.
    pub(super) fn fill(&self, layout: &Layout, output: &mut MergeOutput, stored: &RecordBatch) -> Result<()> {
        let fresh_rows = output.fresh.num_rows();
        // The rules leave out the values that stay as they are. The stored rows are numbered after the fresh ones.
        let mut sources: Vec<u32> = (0..fresh_rows as u32).collect();
        for edit in &output.edits {
            if let Edit::Change { stored, fresh, groups } = *edit
                && !groups.has(ColumnGroups::TRACKED)
            {
                sources[fresh as usize] = fresh_rows as u32 + stored;
            }
        }
        let sources = unless_identity(UInt32Array::from(sources), fresh_rows);

        let mut inputs = Vec::new();
        for field in layout.surrogate_key_inputs() {
            let fresh_values = column(&output.fresh, field.name())?.clone();
            // The rules give this one for every row.
            if field.name() == INSERTED_AT {
                inputs.push((field.name(), fresh_values));
                continue;
            }
            let mut parts = vec![fresh_values];
            if sources.is_some() {
                parts.push(column(stored, field.name())?.clone());
            }
            inputs.push((field.name(), gather(&parts, sources.as_ref())?));
        }
        for (key, ids) in layout.surrogate_keys.iter().zip((self.look_up)(&batch_of(inputs)?)?) {
            output.fresh = with_column(&output.fresh, &key.column, ids)?;
        }
        Ok(())
    }
}
