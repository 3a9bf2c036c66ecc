//! Encodes one column chunk, in the way that suits its values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use crate::error::Result;
use crate::model::arrays::gather;
use crate::model::fingerprint::fingerprints;

/// A lookup of one key decodes one page of each column.
const PAGE_ROWS: usize = 16 << 10;
const SAMPLE_ROWS: usize = 512;

/// One chunk for each leaf of `field`. Text gets statistics only if it `is_key`, as they are slow to gather.
pub fn encode(field: &Field, array: &ArrayRef, is_key: bool) -> Result<Vec<ArrowColumnChunk>> {
    let is_text = matches!(field.data_type(), DataType::Utf8 | DataType::Binary);
    let is_integer = field.data_type().is_integer() || field.data_type().is_temporal();
    let statistics = if is_text && !is_key { EnabledStatistics::None } else { EnabledStatistics::Chunk };
    let properties = WriterProperties::builder()
        .set_statistics_enabled(statistics)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_write_batch_size(PAGE_ROWS / 4)
        .set_dictionary_enabled(false)
        .set_compression(Compression::SNAPPY);
    let properties = match () {
        () if field.data_type().is_nested() || repeats_values(array)? => {
            properties.set_dictionary_enabled(true)
        }
        // Bit-packed differences leave a compressor nothing to find.
        () if is_integer => {
            properties.set_encoding(Encoding::DELTA_BINARY_PACKED).set_compression(Compression::UNCOMPRESSED)
        }
        () => properties,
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

/// Whether a dictionary would pay, judged by how often the values of a sample meet again.
fn repeats_values(array: &ArrayRef) -> Result<bool> {
    let sampled = array.len().min(SAMPLE_ROWS);
    let rows = (0..sampled).map(|at| (at * array.len() / sampled) as u32).collect();
    let sample = gather(std::slice::from_ref(array), Some(&rows))?;
    if sample.as_boolean_opt().is_some() {
        return Ok(false);
    }
    let mut values = fingerprints(sampled, [("", &sample)])?;
    values.retain(|&value| value != 0);
    values.sort_unstable();

    let repeated = values.chunk_by(|a, b| a == b).filter(|same| same.len() > 1).count();
    let single = values.chunk_by(|a, b| a == b).filter(|same| same.len() == 1).count();
    // Chao's estimate of the number of distinct values.
    let distinct = repeated + single + single * single.saturating_sub(1) / (2 * (repeated + 1));
    Ok(distinct * 8 <= array.len() - array.null_count())
}
