//! Sets the page encoder against Parquet's own writer: both files must read the same.

use arrow::array::{Array, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::{cast, concat_batches, nullif};
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Encoding;
use parquet::file::metadata::ColumnChunkMetaData;

use super::*;
use crate::model::arrays::field;
use crate::model::types::timestamp;

/// What the library reads from a file with the one chunk in `chunks`.
fn read_back(column: &Field, mut chunks: Vec<EncodedChunk>) -> (RecordBatch, ColumnChunkMetaData) {
    let schema = Arc::new(Schema::new(vec![column.clone()]));
    let root = ArrowSchemaConverter::new().convert(&schema).unwrap().root_schema_ptr();
    let mut file = SerializedFileWriter::new(Vec::new(), root, Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    chunks.remove(0).append_to(&mut group).unwrap();
    group.close().unwrap();
    let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file.into_inner().unwrap())).unwrap();
    let chunk = reader.metadata().row_group(0).column(0).clone();
    let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
    (concat_batches(&schema, &batches).unwrap(), chunk)
}

fn assert_agrees_with_library(array: &ArrayRef, integers: IntegerEncoding) {
    let column = field("c", array.data_type().clone());
    let options = ColumnOptions { integers, is_key: true };
    let (ours, our_chunk) = read_back(&column, encode(&column, array, options).unwrap());
    let (theirs, their_chunk) = read_back(&column, encode_with_library(&column, array, options).unwrap());
    assert_eq!(ours.column(0).to_data(), array.to_data(), "{column}");
    assert_eq!(ours.column(0).to_data(), theirs.column(0).to_data(), "{column}");

    let our_stats = our_chunk.statistics().unwrap();
    let their_stats = their_chunk.statistics().unwrap();
    assert_eq!(our_stats.null_count_opt(), their_stats.null_count_opt(), "{column}");
    if !column.data_type().is_floating() && their_stats.max_is_exact() {
        assert_eq!(our_stats.min_bytes_opt(), their_stats.min_bytes_opt(), "{column}");
        assert_eq!(our_stats.max_bytes_opt(), their_stats.max_bytes_opt(), "{column}");
    }
    for encoding in our_chunk.encodings() {
        let is_plain = matches!(encoding, Encoding::PLAIN | Encoding::RLE | Encoding::RLE_DICTIONARY);
        assert!(is_plain || (encoding, integers) == (Encoding::DELTA_BINARY_PACKED, IntegerEncoding::Packed));
    }
}

#[test]
fn every_type_width_and_pattern_of_nulls() {
    use DataType::{Binary, Boolean, Date32, Float32, Float64, Int8, Int16, Int32, Utf8};
    let mut random = fastrand::Rng::with_seed(7);
    for bits in 0..=64_u32 {
        let rows = [1, 2, 33, 129, 1000, MOST_PAGE_ROWS + 300][bits as usize % 6] + 3;
        let distinct: Vec<i64> = (0..[1, 3, 400, rows][random.usize(..4)])
            .map(|_| random.i64(..).checked_shr(64 - bits).unwrap_or(0))
            .collect();
        let numbers: Int64Array = (0..rows).map(|_| Some(distinct[random.usize(..distinct.len())])).collect();
        let numbers: ArrayRef = Arc::new(numbers);
        let mut arrays = vec![
            numbers.clone(),
            cast(&cast(&numbers, &Int32).unwrap(), &Date32).unwrap(),
            cast(&cast(&numbers, &Utf8).unwrap(), &Binary).unwrap(),
        ];
        arrays.extend(
            [Int8, Int16, Int32, Float32, Float64, Boolean, Utf8, timestamp()]
                .map(|to| cast(&numbers, &to).unwrap()),
        );
        let precision = [1, 2, 9, 10, 18, 19][bits as usize / 11];
        arrays.push(cast(&numbers, &DataType::Decimal128(precision, 1)).unwrap());
        for array in arrays {
            let percent = [0, 0, 30, 100][random.usize(..4)];
            let array =
                nullif(&array, &(0..rows).map(|_| Some(random.u8(..100) < percent)).collect()).unwrap();
            let integers = [IntegerEncoding::Plain, IntegerEncoding::Packed][random.usize(..2)];
            assert_agrees_with_library(&array.slice(3, rows - 3), integers);
        }
    }
}

#[test]
fn a_dictionary_keeps_near_values_apart() {
    let long = "x".repeat(100);
    let texts = ["", "\0", "a", "a\0", &long[..15], &long[..16], &long];
    let texts: StringArray = texts.into_iter().cycle().take(700).map(Some).collect();
    let floats: Float64Array =
        [0.0, -0.0, f64::NAN, f64::INFINITY].into_iter().cycle().take(700).map(Some).collect();
    for array in [Arc::new(texts) as ArrayRef, Arc::new(floats)] {
        assert_agrees_with_library(&array, IntegerEncoding::Plain);
    }
}
