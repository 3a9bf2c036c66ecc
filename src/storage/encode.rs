//! Encodes one column chunk, in the way that suits its values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, max, min, take};
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use crate::error::{Error, Result};
use crate::model::arrays::integers;
use crate::model::fingerprint::fingerprints;

/// A lookup of one key decodes one page of each column.
const PAGE_ROWS: usize = 16 << 10;
const SAMPLE_ROWS: usize = 512;

/// One chunk for each leaf of `field`. Text gets statistics only if it `is_key`, as they are slow to gather.
pub fn encode(field: &Field, array: &ArrayRef, is_key: bool) -> Result<Vec<ArrowColumnChunk>> {
    let is_text = matches!(field.data_type(), DataType::Utf8 | DataType::Binary);
    let statistics = if is_text && !is_key { EnabledStatistics::None } else { EnabledStatistics::Chunk };
    let properties = WriterProperties::builder()
        .set_statistics_enabled(statistics)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_write_batch_size(PAGE_ROWS / 4)
        .set_dictionary_enabled(false)
        .set_compression(Compression::SNAPPY);
    let properties = match choose(array)? {
        Some((encoding, compression)) => properties.set_encoding(encoding).set_compression(compression),
        None => properties.set_dictionary_enabled(true),
    };

    let schema = Arc::new(Schema::new(vec![field.clone()]));
    let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
    let nowhere = SerializedFileWriter::new(std::io::sink(), root, Arc::new(properties.build()))?;
    let writers = ArrowRowGroupWriterFactory::new(&nowhere, schema).create_column_writers(0)?;
    (writers.into_iter().zip(compute_leaves(field, array)?))
        .map(|(mut writer, leaf)| {
            writer.write(&leaf)?;
            Ok(writer.close()?)
        })
        .collect()
}

/// The encoding and compression that a sample of the values suggests; `None` for a dictionary.
fn choose(array: &ArrayRef) -> Result<Option<(Encoding, Compression)>> {
    let sampled = array.len().min(SAMPLE_ROWS);
    let rows = (0..sampled).map(|at| (at * array.len() / sampled) as u32).collect();
    let (sample, values) =
        (take(array, &UInt32Array::new(rows, None), None)?, array.len() - array.null_count());
    let pays = || Ok::<_, Error>(distinct_values(&sample)? * 8 <= values);
    Ok(match array.data_type() {
        DataType::Boolean => Some((Encoding::PLAIN, Compression::SNAPPY)),
        nested if nested.is_nested() => None,
        whole if whole.is_integer() || whole.is_temporal() => {
            let numbers = integers(&cast(&sample, &DataType::Int64)?)?;
            let is_narrow =
                max(&numbers).zip(min(&numbers)).is_none_or(|(max, min)| max.abs_diff(min) < 1 << 12);
            // Bit-packed differences are quick to write, and leave a compressor nothing to find.
            (is_narrow || !pays()?).then_some((Encoding::DELTA_BINARY_PACKED, Compression::UNCOMPRESSED))
        }
        _ if pays()? => None,
        DataType::Utf8 | DataType::Binary => {
            // With the lengths apart, values are read in one copy. Very short ones do not compress.
            let is_short = cast(&sample, &DataType::Binary)?.as_binary::<i32>().value_data().len()
                <= 6 * (sampled - sample.null_count());
            Some((
                Encoding::DELTA_LENGTH_BYTE_ARRAY,
                if is_short { Compression::UNCOMPRESSED } else { Compression::SNAPPY },
            ))
        }
        _ => Some((Encoding::PLAIN, Compression::SNAPPY)),
    })
}

/// Chao's estimate for the whole column, from how many of the sample's values come only once.
fn distinct_values(sample: &ArrayRef) -> Result<usize> {
    let mut values = fingerprints(sample.len(), [("", sample)])?;
    values.retain(|&value| value != 0);
    values.sort_unstable();
    let repeated = values.chunk_by(|a, b| a == b).filter(|same| same.len() > 1).count();
    let single = values.chunk_by(|a, b| a == b).filter(|same| same.len() == 1).count();
    Ok(repeated + single + single * single.saturating_sub(1) / (2 * (repeated + 1)))
}
