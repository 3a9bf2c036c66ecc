//! Each way of reading a column must give the rows that were written.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take_record_batch;

use super::{DataFile, FileWriter, RowSelection};
use crate::model::arrays::batch_of;
use crate::storage::{Location, Stores, Uploads};

const ROWS: u32 = 20_000;

fn texts(text_of: impl Fn(u32) -> Option<String>) -> ArrayRef {
    Arc::new((0..ROWS).map(text_of).collect::<StringArray>())
}

fn rows_to_write() -> RecordBatch {
    let prices = Decimal128Array::from_iter_values((0..ROWS).map(|row| i128::from(row) * 37 - 5000));
    let columns: [(&str, ArrayRef); 7] = [
        ("constant_number", Arc::new(Int64Array::from_value(-7, ROWS as usize))),
        ("constant_text", texts(|_| Some("same".into()))),
        ("constant_or_null", texts(|row| if row % 3 > 0 { Some("same".into()) } else { None })),
        ("all_but_one", texts(|row| Some(if row == 12_341 { "odd" } else { "same" }.into()))),
        ("few_texts", texts(|row| if row % 11 > 0 { Some(format!("city {}", row % 50)) } else { None })),
        ("many_texts", texts(|row| Some(format!("name {row}")))),
        ("price", Arc::new(prices.with_precision_and_scale(9, 2).unwrap())),
    ];
    batch_of(columns).unwrap()
}

#[test]
fn any_selection_of_rows_reads_as_it_was_written() {
    let folder = tempfile::tempdir().unwrap();
    let location = Location::parse(".", folder.path(), &Stores::default()).unwrap();
    let written = rows_to_write();
    let uploads = Uploads::new(&location);
    let mut writer = FileWriter::new(written.schema_ref(), &[], 0).unwrap();
    writer.add_batch(&written).unwrap();
    let entry = writer.finish().unwrap().upload(&uploads, ()).unwrap();
    uploads.wait().unwrap();
    let file = DataFile::open(&location, &entry.file).unwrap();
    let read = |rows| file.batch(0, written.schema_ref(), rows).unwrap();

    assert_eq!(read(RowSelection::All), written);
    let ranges = [12_000..12_500, 12_500..13_000];
    assert_eq!(read(RowSelection::Ranges(&ranges)), written.slice(12_000, 1000));
    let selections =
        [1, 7, 500].map(|step| UInt32Array::from_iter_values((12_341 % step..ROWS).step_by(step as usize)));
    for rows in &selections {
        assert_eq!(read(RowSelection::Rows(rows)), take_record_batch(&written, rows).unwrap());
    }
}
