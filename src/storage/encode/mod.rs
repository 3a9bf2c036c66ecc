//! Encodes one column chunk, in the way that suits its values.
//!
//! Parquet's own writer takes values one at a time, and that was half the cost of a first load or a
//! Type 1 load. So the flat types are encoded here a page at a time, straight from Arrow's buffers.
//! Page headers, footers, decimals and nested types remain the library's work.

mod bits;
mod pages;
mod values;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};

use self::values::Values;
use crate::error::Result;

/// A lookup of one key decodes one page of each column.
const PAGE_ROWS: usize = 8 << 10;

/// Appends the column to `group`. Text gets its bounds only if it `is_key`, as they are slow to find.
pub fn encode(
    field: &Field,
    array: &ArrayRef,
    is_key: bool,
    group: &mut SerializedRowGroupWriter<Vec<u8>>,
) -> Result<()> {
    let schema = Arc::new(Schema::new(vec![field.clone()]));
    let descriptor = ArrowSchemaConverter::new().convert(&schema)?;
    if let Some(values) = Values::of(array)? {
        let (bytes, chunk) = pages::write(descriptor.column(0), array, &values, is_key)?;
        return Ok(group.append_column(&bytes, chunk)?);
    }
    let properties = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_dictionary_enabled(field.data_type().is_nested())
        .set_compression(Compression::SNAPPY);
    let nowhere = SerializedFileWriter::new(
        std::io::sink(),
        descriptor.root_schema_ptr(),
        Arc::new(properties.build()),
    )?;
    let writers = ArrowRowGroupWriterFactory::new(&nowhere, schema).create_column_writers(0)?;
    for (mut writer, leaf) in writers.into_iter().zip(compute_leaves(field, array)?) {
        writer.write(&leaf)?;
        writer.close()?.append_to_row_group(group)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, Float64Array, Int64Array, RecordBatch, StringArray};
    use arrow::compute::{cast, concat_batches, nullif};
    use arrow::datatypes::DataType;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

    use super::*;
    use crate::model::arrays::batch_of;
    use crate::model::types::timestamp;

    fn round_trip(array: &ArrayRef) -> (RecordBatch, RecordBatch) {
        let batch = batch_of([("c", array.clone())]).unwrap();
        let root = ArrowSchemaConverter::new().convert(batch.schema_ref()).unwrap().root_schema_ptr();
        let mut file = SerializedFileWriter::new(Vec::new(), root, Default::default()).unwrap();
        let mut group = file.next_row_group().unwrap();
        encode(batch.schema_ref().field(0), array, true, &mut group).unwrap();
        group.close().unwrap();
        let reader =
            ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(file.into_inner().unwrap())).unwrap();
        let read: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
        (concat_batches(batch.schema_ref(), &read).unwrap(), batch)
    }

    #[test]
    fn the_library_reads_back_every_type_width_and_pattern_of_nulls() {
        use DataType::{Binary, Boolean, Date32, Decimal128, Float32, Float64, Int8, Int16, Int32, Utf8};
        let mut random = fastrand::Rng::with_seed(7);
        for bits in 0..=64_u32 {
            let rows = [1, 2, 33, 129, 1000, PAGE_ROWS + 300][bits as usize % 6] + 3;
            let distinct: Vec<i64> = (0..[3, 400, rows][random.usize(..3)])
                .map(|_| random.i64(..).checked_shr(64 - bits).unwrap_or(0))
                .collect();
            let numbers: ArrayRef = Arc::new(
                (0..rows).map(|_| Some(distinct[random.usize(..distinct.len())])).collect::<Int64Array>(),
            );
            let small = cast(&numbers, &Int32).unwrap();
            let mut arrays = vec![
                numbers.clone(),
                cast(&small, &Date32).unwrap(),
                cast(&cast(&numbers, &Utf8).unwrap(), &Binary).unwrap(),
                small,
            ];
            arrays.extend(
                [Int8, Int16, Float32, Float64, Boolean, Utf8, timestamp(), Decimal128(20, 0)]
                    .map(|to| cast(&numbers, &to).unwrap()),
            );
            for array in arrays {
                let percent = [0, 0, 30, 100][random.usize(..4)];
                let array =
                    nullif(&array, &(0..rows).map(|_| Some(random.u8(..100) < percent)).collect()).unwrap();
                let (read, written) = round_trip(&array.slice(3, rows - 3));
                assert_eq!(read, written, "{bits} bits as {}", array.data_type());
            }
        }
    }

    #[test]
    fn a_dictionary_keeps_near_values_apart() {
        let long = "x".repeat(100);
        let texts: StringArray = ["", "\0", "a", "a\0", &long[..15], &long[..16], &long]
            .into_iter()
            .cycle()
            .take(700)
            .map(Some)
            .collect();
        let floats: Float64Array =
            [0.0, -0.0, f64::NAN, f64::INFINITY].into_iter().cycle().take(700).map(Some).collect();
        for array in [Arc::new(texts) as ArrayRef, Arc::new(floats)] {
            let (read, written) = round_trip(&array);
            assert_eq!(read.column(0).to_data(), written.column(0).to_data());
        }
    }
}
