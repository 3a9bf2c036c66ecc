//! Reads the rows of a Delta table's Change Data Feed.
//!
//! They come as Arrow already, so all that is left is to turn the feed's three own columns into an
//! envelope. The table's version is the log position.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::error::Result;
use crate::format::context::DecodeContext;
use crate::format::parquet::records_of;
use crate::format::records::{Envelope, Records};
use crate::model::arrays::integers;
use crate::model::change::Op;
use crate::model::order::encode_rows;
use crate::model::types::timestamp;
use crate::source::CommitStamp;

/// The last three columns of `rows` are each change's type, version and time.
pub fn parse_changes(rows: &RecordBatch, context: &DecodeContext) -> Result<Records> {
    let table_columns = rows.num_columns() - 3;
    let change_types = cast(rows.column(table_columns), &DataType::Utf8)?;
    let versions = integers(&cast(rows.column(table_columns + 1), &DataType::Int64)?)?;
    let times = integers(&cast(rows.column(table_columns + 2), &timestamp())?)?;
    let ops = change_types.as_string::<i32>().iter().map(|change_type| change_type.map(op_of)).collect();
    let sequences = encode_rows(rows.num_rows(), |out, row| {
        out.extend(CommitStamp { time: 0, commit: versions.value(row), step: 0 }.sequence());
    })?;
    let envelope = Envelope::new(ops, times.iter().collect(), sequences);
    let values = rows.project(&(0..table_columns).collect::<Vec<_>>())?;
    let records = records_of(&values, versions.values().to_vec(), context)?;
    Ok(Records { envelope: Some(envelope), ..records })
}

fn op_of(change_type: &str) -> Op {
    match change_type {
        "snapshot" => Op::Read,
        "insert" => Op::Insert,
        "update_postimage" => Op::Update,
        // The source passes on an `update_preimage` only if its key is gone.
        _ => Op::Delete,
    }
}
