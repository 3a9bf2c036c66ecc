use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Decimal128Array, Float64Array, Int32Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::KeyValue;

use super::table_from;
use crate::support::Scratch;

fn parquet_file(rows: &RecordBatch, avro_schema: Option<&str>) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(rows).unwrap();
    if let Some(schema) = avro_schema {
        writer.append_key_value_metadata(KeyValue::new("parquet.avro.schema".into(), schema.to_owned()));
    }
    writer.into_inner().unwrap()
}

/// With the schema that the records suggest, so that what one of them lacks is NULL.
pub fn parquet_of_json(lines: &str) -> Vec<u8> {
    parquet_file(&rows_of_json(lines), None)
}

pub(super) fn rows_of_json(lines: &str) -> RecordBatch {
    let (schema, _) = arrow::json::reader::infer_json_schema(lines.as_bytes(), None).unwrap();
    let mut reader = arrow::json::ReaderBuilder::new(Arc::new(schema)).build(lines.as_bytes()).unwrap();
    reader.next().unwrap().unwrap()
}

/// In each, shop 1 opens in Oslo and moves to Bern, and then closes, on the first three days of March 2024.
pub(super) const EVENTS: [(&str, &str); 7] = [
    (
        "format = 'debezium'",
        r#"{"op":"d","before":{"id":1},"source":{"lsn":30,"ts_ms":1709424000000}}
{"op":"c","after":{"id":1,"city":"Oslo"},"source":{"lsn":10,"ts_ms":1709251200000}}
{"op":"u","after":{"id":1,"city":"Bern"},"source":{"lsn":20,"ts_ms":1709337600000}}"#,
    ),
    (
        "format = 'debezium'\nunwrap = 'data'",
        r#"{"specversion":"1.0","data":{"op":"c","after":{"id":1,"city":"Oslo"},"source":{"lsn":10,"ts_ms":1709251200000}}}
{"specversion":"1.0","data":{"op":"u","after":{"id":1,"city":"Bern"},"source":{"lsn":20,"ts_ms":1709337600000}}}
{"specversion":"1.0","data":{"op":"d","before":{"id":1},"source":{"lsn":30,"ts_ms":1709424000000}}}"#,
    ),
    (
        "format = 'maxwell'",
        r#"{"type":"insert","table":"shops","ts":1709251200,"data":{"id":1,"city":"Oslo"}}
{"type":"update","table":"shops","ts":1709337600,"data":{"id":1,"city":"Bern"},"old":{"city":"Oslo"}}
{"type":"delete","table":"shops","ts":1709424000,"data":{"id":1,"city":"Bern"}}"#,
    ),
    (
        "format = 'canal'",
        r#"{"type":"INSERT","isDdl":false,"es":1709251200000,"mysqlType":{"id":"int"},"data":[{"id":"1","city":"Oslo"}]}
{"type":"UPDATE","isDdl":false,"es":1709337600000,"mysqlType":{"id":"int"},"data":[{"id":"1","city":"Bern"}],"old":[{"city":"Oslo"}]}
{"type":"DELETE","isDdl":false,"es":1709424000000,"mysqlType":{"id":"int"},"data":[{"id":"1","city":"Bern"}]}"#,
    ),
    (
        "format = 'goldengate'",
        r#"{"op_type":"I","op_ts":"2024-03-01 00:00:00","pos":"1","after":{"id":1,"city":"Oslo","city_isMissing":false}}
{"op_type":"U","op_ts":"2024-03-01 12:00:00","pos":"2","after":{"id":1,"city":null,"city_isMissing":true}}
{"op_type":"U","op_ts":"2024-03-02 00:00:00","pos":"3","after":{"id":1,"city":"Bern","city_isMissing":false}}
{"op_type":"D","op_ts":"2024-03-03 00:00:00","pos":"4","before":{"id":1}}"#,
    ),
    (
        "format = 'wal2json'",
        r#"{"action":"I","lsn":"0/1","timestamp":"2024-03-01 00:00:00+00","columns":[{"name":"id","type":"integer","value":"1"},{"name":"city","type":"text","value":"Oslo"}]}
{"action":"U","lsn":"0/2","timestamp":"2024-03-02 00:00:00+00","columns":[{"name":"id","type":"integer","value":"1"},{"name":"city","type":"text","value":"Bern"}]}
{"action":"D","lsn":"0/3","timestamp":"2024-03-03 00:00:00+00","identity":[{"name":"id","type":"integer","value":"1"}]}"#,
    ),
    (
        "unwrap = 'row'\ntime = 'meta.at'\ndelete_when = 'meta.gone'",
        r#"{"meta":{"at":"2024-03-01","gone":false},"row":{"id":1,"city":"Oslo"}}
{"meta":{"at":"2024-03-02","gone":false},"row":{"id":1,"city":"Bern"}}
{"meta":{"at":"2024-03-03","gone":true},"row":{"id":1}}"#,
    ),
];

#[test]
fn every_format_gives_the_same_history_in_parquet_as_in_json() {
    let columns = "id, city, CAST(valid_from AS DATE) AS since, CAST(valid_to AS DATE) AS until";
    let expected = ["1,Oslo,2024-03-01,2024-03-02", "1,Bern,2024-03-02,2024-03-03"];
    for (feed, events) in EVENTS {
        assert_eq!(table_from(feed, "a.jsonl", events, columns), expected, "{feed}");
        assert_eq!(table_from(feed, "a.parquet", parquet_of_json(events), columns), expected, "{feed}");
    }
}

#[test]
fn a_flattened_event_keeps_the_types_of_its_file() {
    let rent = Decimal128Array::from(vec![1050]).with_precision_and_scale(8, 2).unwrap();
    let time: ArrayRef =
        Arc::new(TimestampMicrosecondArray::from(vec![1_709_251_200_000_007]).with_timezone("UTC"));
    let rows = RecordBatch::try_from_iter([
        ("id", Arc::new(Int32Array::from(vec![1])) as ArrayRef),
        ("rent", Arc::new(rent)),
        ("logo", Arc::new(BinaryArray::from_vec(vec![b"\xD3\x1F"]))),
        ("score", Arc::new(Float64Array::from(vec![f64::INFINITY]))),
        ("opened", time.clone()),
        ("__op", Arc::new(StringArray::from(vec!["c"]))),
        ("__source_ts_ms", time),
    ]);
    let columns = "rent, logo, score, opened, valid_from";
    assert_eq!(
        table_from("format = 'debezium'", "a.parquet", parquet_file(&rows.unwrap(), None), columns),
        ["10.50,d31f,inf,2024-03-01T00:00:00.000007Z,2024-03-01T00:00:00Z"]
    );
}

#[test]
fn a_number_is_a_date_if_the_sink_s_avro_schema_or_types_says_so() {
    let rows = rows_of_json(r#"{"id":1,"opened":19783,"__op":"c","__source_ts_ms":1709251200000}"#);
    let schema = r#"{"type":"record","name":"Value","fields":[{"name":"id","type":"long"},
        {"name":"opened","type":["null",{"type":"int","connect.name":"io.debezium.time.Date"}]}]}"#;
    let by_schema =
        table_from("format = 'debezium'", "a.parquet", parquet_file(&rows, Some(schema)), "opened");
    assert_eq!(by_schema, ["2024-03-01"]);
    let feed = "format = 'debezium'\ntypes = { opened = 'date' }";
    assert_eq!(table_from(feed, "a.parquet", parquet_file(&rows, None), "opened"), by_schema);
}

#[test]
fn a_struct_may_gain_lose_and_reorder_fields() {
    let scratch = Scratch::new("format = 'extract'\nwhere = \"site.town <> 'Nowhere'\"", "");
    let days = [
        r#"{"id":1,"site":{"town":"Oslo","floor":1},"doors":[{"width":1}]}
{"id":2,"site":{"town":"Nowhere","floor":1},"doors":[]}"#,
        r#"{"id":1,"site":{"zone":null,"floor":1.0,"town":"Oslo"},"doors":[{"width":1,"side":null}]}"#,
        r#"{"id":1,"site":{"town":"Oslo","zone":"A"},"doors":[{"side":"left","width":1}]}"#,
    ];
    for (day, rows) in (1..).zip(days) {
        scratch.write(&format!("in/2024-03-0{day}.parquet"), parquet_of_json(rows));
        scratch.ok(&["load"]);
    }
    let sql =
        "SELECT site['floor'], site['zone'], doors[1]['side'], CAST(valid_from AS DATE) FROM dim ORDER BY 4";
    assert_eq!(scratch.lines(sql), ["1.0,,,2024-03-01", ",A,left,2024-03-03"]);
    scratch.ok(&["verify"]);
}

#[test]
fn a_column_that_never_had_a_value_takes_another_type() {
    let file = |note: ArrayRef| {
        let id: ArrayRef = Arc::new(Int32Array::from(vec![1]));
        parquet_file(&RecordBatch::try_from_iter([("id", id), ("note", note)]).unwrap(), None)
    };
    let scratch = Scratch::new("format = 'extract'", "");
    scratch.write("in/2024-03-01.parquet", file(Arc::new(Float64Array::new_null(1))));
    scratch.ok(&["load"]);
    scratch.write("in/2024-03-02.parquet", file(Arc::new(StringArray::from(vec!["shut"]))));
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id, note FROM dim ORDER BY valid_from"), ["1,", "1,shut"]);
    scratch.ok(&["verify"]);

    scratch.write("in/2024-03-03.parquet", file(Arc::new(Float64Array::from(vec![2.5]))));
    assert!(scratch.fails(1, &["load"]).contains("the column's earlier values are string"));
}

#[test]
fn a_field_or_a_list_without_values_says_nothing_about_its_type() {
    let scratch = Scratch::new("format = 'extract'", "");
    let days = [
        r#"{"id":1,"site":{"floor":null,"rooms":2},"doors":[]}"#,
        r#"{"id":1,"site":{"floor":3,"rooms":null},"doors":[90]}"#,
        r#"{"id":1,"site":{"floor":null,"rooms":4},"doors":[]}"#,
    ];
    for (day, rows) in (1..).zip(days) {
        scratch.write(&format!("in/2024-03-0{day}.parquet"), parquet_of_json(rows));
        scratch.ok(&["load"]);
    }
    let sql = "SELECT site['floor'] + 1, site['rooms'] + 1, doors[1] + 1 FROM dim ORDER BY valid_from";
    assert_eq!(scratch.lines(sql), [",3,", "4,,91", ",5,"]);
    scratch.ok(&["verify"]);
}
