//! The row for facts that match no version. It lies in a file of its own, which merges never read.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::Field;

use super::state::{DimensionFile, FileKind, FileStats};
use crate::error::Result;
use crate::format::parse_value;
use crate::model::arrays::from_integers;
use crate::rules::{Layout, Role, Rules, UNKNOWN_MEMBER_ID};
use crate::storage::{FileWriter, Uploads};

pub fn row(layout: &Layout, rules: &Rules) -> Result<RecordBatch> {
    let columns = layout.columns().map(|(field, role)| value(layout, rules, field, role));
    Ok(RecordBatch::try_new(layout.schema.clone(), columns.collect::<Result<_>>()?)?)
}

pub fn write(layout: &Layout, rules: &Rules, uploads: &Uploads) -> Result<DimensionFile> {
    let mut writer = FileWriter::new(&layout.schema, &layout.key, 0)?;
    writer.add_batch(&row(layout, rules)?)?;
    let stats = FileStats {
        kind: FileKind::UnknownMember,
        keys: Default::default(),
        rows: 1,
        closed: 0,
        appended: 0,
        last_change_id: None,
    };
    writer.finish()?.upload(uploads, stats)
}

fn value(layout: &Layout, rules: &Rules, field: &Field, role: &Role) -> Result<ArrayRef> {
    let data_type = field.data_type();
    Ok(match role {
        Role::Id => Arc::new(Int64Array::from(vec![UNKNOWN_MEMBER_ID])),
        Role::ValidTo => from_integers(layout.added.with_open_end(Int64Array::new_null(1)), data_type)?,
        Role::IsCurrent => Arc::new(BooleanArray::from(vec![true])),
        Role::IsDeleted => Arc::new(BooleanArray::from(vec![false])),
        _ => match rules.unknown_value(field.name()) {
            // A column that has had only NULLs has no type yet, and cannot hold a value.
            Some(text) if !data_type.is_null() => {
                parse_value(text, data_type, layout.timezone).map_err(|error| {
                    error
                        .at(format!("`unknown_member`, column `{}`", field.name()))
                        .with_hint("give it a value of the column's type, or leave the column out")
                })?
            }
            _ => new_null_array(data_type, 1),
        },
    })
}
