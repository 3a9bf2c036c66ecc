//! Arrow in and out. What Polars, pandas and DuckDB make of it is in `tests/python`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};

use super::parquet::{EVENTS, rows_of_json};
use super::table_from;
use crate::support::{Ran, Scratch, assert_has};

const END_MARKER_BYTES: usize = 8;

pub fn arrow_stream(batches: &[RecordBatch]) -> Vec<u8> {
    let mut writer = StreamWriter::try_new(Vec::new(), batches[0].schema_ref()).unwrap();
    for batch in batches {
        writer.write(batch).unwrap();
    }
    writer.into_inner().unwrap()
}

fn arrow_file(rows: &RecordBatch) -> Vec<u8> {
    let mut writer = FileWriter::try_new(Vec::new(), rows.schema_ref()).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

fn shops(ids: std::ops::Range<i64>, city: &str) -> RecordBatch {
    let cities = StringViewArray::from_iter_values(ids.clone().map(|_| city));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
    RecordBatch::try_from_iter([("id", ids), ("city", Arc::new(cities))]).unwrap()
}

fn pipe(scratch: &Scratch, input: &[u8]) -> Ran {
    scratch.finish(&mut scratch.command(&["load", "--stdin", "--allow-deletes"]), input)
}

#[test]
fn every_format_gives_the_same_history_in_arrow_as_in_json() {
    let columns = "id, city, valid_from, valid_to";
    for (feed, events) in EVENTS {
        let expected = table_from(feed, "a.jsonl", events, columns);
        let rows = rows_of_json(events);
        assert_eq!(table_from(feed, "a.feather", arrow_file(&rows), columns), expected, "{feed}");
        let stream = arrow_stream(&[rows]);
        assert_eq!(table_from(feed, "a.arrows", &stream, columns), expected, "{feed}");

        let scratch = Scratch::new(&format!("path = '-'\n{feed}"), "");
        assert_eq!(pipe(&scratch, &stream).stderr, "");
        assert_eq!(scratch.lines(&format!("SELECT {columns} FROM dim ORDER BY valid_from")), expected);
    }
}

#[test]
fn a_stream_that_is_not_whole_loads_nothing() {
    for format in ["extract", "rows"] {
        let scratch = Scratch::new(&format!("path = '-'\nformat = '{format}'\non_error = 'quarantine'"), "");
        assert_eq!(pipe(&scratch, &arrow_stream(&[shops(0..4, "Oslo")])).code, 0);

        let batches = [shops(0..3, "Bern"), shops(3..4, "Bern")];
        let whole = arrow_stream(&batches);
        let after_first_batch = arrow_stream(&batches[..1]).len() - END_MARKER_BYTES;
        let after_last_batch = whole.len() - END_MARKER_BYTES;
        for length in [4, 30, after_first_batch - 1, after_first_batch, after_last_batch, whole.len() - 1] {
            let ran = pipe(&scratch, &whole[..length]);
            assert_eq!(ran.code, 1);
            assert_has(&ran.stderr, "standard input: cannot read the Arrow data: the stream stops before");
        }
        assert_has(&pipe(&scratch, &whole.repeat(2)).stderr, "more follows the end of the stream");
        assert_eq!(scratch.lines("SELECT city, count(*) FROM journal.source GROUP BY 1"), ["Oslo,4"]);

        assert_eq!(pipe(&scratch, &whole).code, 0);
        assert_eq!(scratch.lines("SELECT city, count(*) FROM dim WHERE is_current GROUP BY 1"), ["Bern,4"]);
    }
}

#[test]
fn no_input_at_all_is_not_an_empty_extract() {
    let scratch = Scratch::new("path = '-'\nformat = 'extract'", "");
    for empty_table in [b"id,city\n".to_vec(), arrow_stream(&[shops(0..0, "")])] {
        assert_eq!(pipe(&scratch, &arrow_stream(&[shops(0..4, "Oslo")])).code, 0);
        assert_has(&pipe(&scratch, b"").stderr, "send a CSV header");
        assert_eq!(scratch.lines("SELECT count(*) FROM dim WHERE is_current"), ["4"]);
        assert_eq!(pipe(&scratch, &empty_table).stderr, "");
        assert_eq!(scratch.lines("SELECT count(*) FROM dim WHERE is_current"), ["0"]);
    }
}

#[test]
fn a_damaged_stream_or_file_gives_an_error_and_no_crash() {
    let rows = shops(0..3, "a city with a long name");
    for content in [arrow_file(&rows), arrow_stream(&[rows])] {
        let scratch = Scratch::new("format = 'extract'", "");
        let project = scratch.project();
        let dry_run = delta_scd::LoadOptions { dry_run: true, ..Default::default() };
        let mut refusals = 0;
        // The fifth byte of a length of 64 bits makes it a terabyte.
        for at in (4..content.len()).step_by(8) {
            let mut damaged = content.clone();
            damaged[at] ^= 0xFF;
            scratch.write("in/a", damaged);
            refusals += project.load(&dry_run).unwrap().errors().count();
        }
        assert!(refusals > 10);
    }
}

#[test]
fn rows_keep_their_numbers_when_a_large_batch_is_cut() {
    let scratch = Scratch::new("format = 'extract'", "");
    scratch.write("in/a.arrows", arrow_stream(&[shops(1..3, "Oslo"), shops(3..41, &"x".repeat(1 << 20))]));
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines("SELECT count(*) FROM journal.source WHERE _origin = 'in/a.arrows:' || id"),
        ["40"]
    );
    assert_has(&scratch.ok(&["load", "--format", "json"]), r#""files":0,"#);
}

#[test]
fn standard_input_goes_to_exactly_one_feed() {
    let scratch = Scratch::new("", "[feeds.first]\npath = '-'\n[feeds.second]\npath = '-'");
    assert_has(&scratch.fails(2, &["load"]), "as in `scd load first`");
    assert_has(&scratch.fails(2, &["load", "dim", "--stdin"]), "none of the feeds to load takes them");
    let ran = scratch.finish(&mut scratch.command(&["load", "first"]), arrow_stream(&[shops(0..2, "Oslo")]));
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert_eq!(scratch.lines("SELECT count(*) FROM journal.first"), ["2"]);
}

#[test]
fn a_damaged_size_in_compressed_data_is_an_error() {
    let rows = shops(0..1234, "Oslo");
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME)).unwrap();
    let mut stream =
        StreamWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options.clone()).unwrap();
    stream.write(&rows).unwrap();
    let mut file = FileWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options).unwrap();
    file.write(&rows).unwrap();

    for whole in [stream.into_inner().unwrap(), file.into_inner().unwrap()] {
        let size_of_ids = (8 * 1234_i64).to_le_bytes();
        let position = whole.windows(8).position(|bytes| bytes == size_of_ids).unwrap();
        let mut damaged = whole.clone();
        damaged[position + 7] = 0x40;

        let scratch = Scratch::new("format = 'extract'", "");
        scratch.write("in/2026-01-01.arrow", damaged);
        assert_has(&scratch.fails(1, &["load"]), "it is damaged");
        scratch.write("in/2026-01-01.arrow", whole);
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines("SELECT count(*) FROM dim"), ["1234"]);
    }
}

fn read_output(scratch: &Scratch, arguments: &[&str]) -> Result<Vec<RecordBatch>, arrow::error::ArrowError> {
    let output = scratch.command(arguments).args(["--format", "arrow"]).output().unwrap();
    StreamReader::try_new(output.stdout.as_slice(), None)?.collect()
}

#[test]
fn every_command_with_rows_writes_them_as_arrow() {
    let scratch = Scratch::copy_of("examples/shop");
    for command in [
        "load",
        "history dim_customer 4",
        "as-of dim_customer now",
        "diff dim_customer 2020-01-01 now",
        "audit dim_customer 4",
        "trend dim_customer",
        "noise dim_customer",
        "status",
        "changes dim_customer --since 0",
        "verify",
        "maintain",
        "rebuild --dry-run",
        "forget customers 4 --dry-run",
    ] {
        let mut arguments: Vec<_> = command.split(' ').collect();
        let batches = read_output(&scratch, &arguments).unwrap();
        arguments.extend(["--format", "jsonl"]);
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        assert_eq!(rows, scratch.ok(&arguments).lines().count(), "{command}");
    }
}

#[test]
fn a_failed_query_is_no_short_result() {
    let scratch = Scratch::new("", "");
    let failing = "SELECT 1 / (value - 50000) FROM generate_series(1, 60000)";
    assert!(read_output(&scratch, &["query", failing, "--threads", "1"]).is_err());
    assert!(read_output(&scratch, &["query", &format!("SELECT 1; {failing}")]).is_err());
    assert!(read_output(&scratch, &["query", &format!("{failing}; SELECT 1")]).is_err());

    let batches = read_output(&scratch, &["query", "SELECT 1 AS first; SELECT 2 AS last"]).unwrap();
    assert_eq!(batches[0].schema().field(0).name(), "last");
}
