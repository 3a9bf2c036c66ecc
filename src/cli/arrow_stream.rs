//! `--format arrow`: writes a result as an Arrow IPC stream, in types that Polars, pandas and DuckDB all take.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;

use crate::model::arrays::{field, strict_cast};
use crate::model::number::MAX_DIGITS;
use crate::model::text::as_texts;
use crate::{Result, Rows};

pub fn write(rows: Rows, out: impl Write) -> Result<()> {
    let schema = portable_schema(&rows.schema());
    let mut writer = StreamWriter::try_new(OneByteBehind { out, last: None }, &schema)?;
    for batch in rows {
        writer.write(&convert(&batch?, &schema)?)?;
    }
    Ok(writer.into_inner()?.finish()?)
}

/// Readers take a stream that stops between two batches for a whole one. This holds back the last byte
/// so far, so that a stream stops within a batch however the command fails, even if it is killed.
struct OneByteBehind<W> {
    out: W,
    last: Option<u8>,
}

impl<W: Write> OneByteBehind<W> {
    fn finish(mut self) -> io::Result<()> {
        self.out.write_all(self.last.as_slice())
    }
}

impl<W: Write> Write for OneByteBehind<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some((last, others)) = bytes.split_last() {
            self.out.write_all(self.last.replace(*last).as_slice())?;
            self.out.write_all(others)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Data frames need distinct names, so a second `id` becomes `id_1`.
fn portable_schema(schema: &Schema) -> SchemaRef {
    let mut taken: HashSet<_> = schema.fields().iter().map(|column| column.name().clone()).collect();
    let mut seen = HashSet::new();
    let mut fields = Vec::new();
    for column in schema.fields() {
        let mut name = column.name().clone();
        if !seen.insert(column.name()) {
            let mut numbered = (1..).map(|number| format!("{}_{number}", column.name()));
            name = numbered.find(|name| !taken.contains(name)).unwrap_or(name);
            taken.insert(name.clone());
        }
        fields.push(field(name, portable_type(column.data_type())));
    }
    Arc::new(Schema::new(fields))
}

/// A type that depends on the values alone, and not on how the query happened to hold them.
fn portable_type(data_type: &DataType) -> DataType {
    use DataType::*;
    let part = |part: &FieldRef| -> FieldRef {
        Arc::new(part.as_ref().clone().with_data_type(portable_type(part.data_type())))
    };
    match data_type {
        Dictionary(_, values) => portable_type(values),
        RunEndEncoded(_, values) => portable_type(values.data_type()),
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal256(precision, scale)
            if *precision <= MAX_DIGITS =>
        {
            Decimal128(*precision, *scale)
        }
        Utf8View | Decimal256(..) | Interval(_) | Union(..) => Utf8,
        BinaryView => Binary,
        Date64 => Date32,
        // Polars knows zones only by their names.
        Timestamp(unit, Some(zone)) if zone.starts_with(['+', '-']) => Timestamp(*unit, Some("UTC".into())),
        List(item) | ListView(item) => List(part(item)),
        LargeList(item) | LargeListView(item) => LargeList(part(item)),
        FixedSizeList(item, length) => FixedSizeList(part(item), *length),
        Struct(members) => Struct(members.iter().map(part).collect()),
        Map(entries, is_sorted) => Map(part(entries), *is_sorted),
        other => other.clone(),
    }
}

fn convert(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (values, column) in batch.columns().iter().zip(schema.fields()) {
        columns.push(convert_column(values, column.data_type())?);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

fn convert_column(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    // These get the same text as in every other format.
    if matches!(values.data_type(), DataType::Interval(_) | DataType::Union(..)) {
        return Ok(Arc::new(as_texts(values)?));
    }
    Ok(strict_cast(values, to)?)
}
