//! Record batches as the input of a load.

use std::error::Error as _;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use arrow::error::ArrowError;
use delta_scd::{ErrorKind, LoadOptions, LoadReport, Project};
use serde_json::json;

use crate::support::{Scratch, assert_has, query};

const COUNT: &str = "SELECT count(*) AS n FROM dim WHERE is_current";

fn rows(ids: std::ops::Range<i64>, value: &str) -> RecordBatch {
    let values: ArrayRef = Arc::new(StringArray::from_iter_values(ids.clone().map(|_| value)));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
    RecordBatch::try_from_iter([("id", ids), ("v", values)]).unwrap()
}

fn load_as_of(
    project: &Project,
    day: &str,
    batches: impl IntoIterator<Item = Result<RecordBatch, ArrowError>>,
) -> delta_scd::Result<LoadReport> {
    let reader = RecordBatchIterator::new(batches, rows(0..0, "").schema());
    let options = LoadOptions { as_of: Some(day.into()), allow_deletes: true, ..LoadOptions::default() };
    project.load_batches(reader, &options)?.into_result()
}

fn extracts() -> Scratch {
    Scratch::new("path = '-'\nformat = 'extract'", "")
}

#[test]
fn all_batches_make_one_extract_and_their_reader_may_borrow() {
    let scratch = extracts();
    let project = scratch.project();
    let not_send = Rc::new("a");
    load_as_of(&project, "2024-01-01", [0..2, 2..3].into_iter().map(|ids| Ok(rows(ids, &not_send)))).unwrap();
    load_as_of(&project, "2024-01-02", [Ok(rows(0..1, "a")), Ok(rows(1..2, "b"))]).unwrap();
    assert_eq!(
        scratch.lines("SELECT id, v, is_current FROM dim ORDER BY id, valid_from"),
        ["0,a,true", "1,a,false", "1,b,true", "2,a,false"]
    );
}

#[test]
fn a_reader_that_fails_or_panics_loads_nothing() {
    let scratch = extracts();
    let project = scratch.project();
    load_as_of(&project, "2024-01-01", [Ok(rows(0..3, "a"))]).unwrap();

    let failing = [Ok(rows(0..1, "b")), Err(ArrowError::ComputeError("the cursor is gone".into()))];
    let error = load_as_of(&project, "2024-01-02", failing).unwrap_err();
    assert_has(error.message(), "the cursor is gone");
    assert!(error.source().unwrap().is::<ArrowError>());

    let panicking = (0..2).map(|id| if id == 0 { Ok(rows(0..1, "b")) } else { panic!("the reader's bug") });
    std::panic::catch_unwind(AssertUnwindSafe(|| load_as_of(&project, "2024-01-02", panicking))).unwrap_err();
    assert_eq!(query(&project, COUNT), [json!({"n": 3})]);
    assert_eq!(scratch.lines("SELECT DISTINCT v FROM journal.source"), ["a"]);
}

#[test]
fn a_reader_may_use_the_threads_that_the_load_uses() {
    let scratch = extracts();
    let batches = (0..20).map(|number| Ok(rayon::join(|| rows(number..number + 1, "a"), || ()).0));
    load_as_of(&scratch.project(), "2024-01-01", batches).unwrap();
    assert_eq!(query(&scratch.project(), COUNT), [json!({"n": 20})]);
}

#[test]
fn a_bad_row_ends_an_endless_reader() {
    let scratch = Scratch::new("path = '-'\nformat = 'extract'\ntypes = { v = 'int' }", "");
    let endless = std::iter::repeat_with(|| Ok(rows(0..1000, "no number")));
    let error = load_as_of(&scratch.project(), "2024-01-01", endless).unwrap_err();
    assert_has(error.message(), "record batches, row 1");
}

#[test]
fn batches_that_no_feed_would_read_are_refused() {
    let scratch = Scratch::new("format = 'extract'", "");
    let error = load_as_of(&scratch.project(), "2024-01-01", [Ok(rows(0..1, "a"))]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
}

#[test]
fn more_than_the_memory_goes_to_disk_while_it_is_read() {
    let scratch = extracts();
    let project = scratch.project().with_memory(32 << 20);
    let long = "x".repeat(10_000);
    let batches = (0..100).map(|number| {
        if number == 99 {
            assert!(!scratch.data_files("warehouse/_journal/source").is_empty());
        }
        Ok(rows(number * 100..(number + 1) * 100, &long))
    });
    load_as_of(&project, "2024-01-01", batches).unwrap();
    assert_eq!(query(&scratch.project(), COUNT), [json!({"n": 10_000})]);
}
