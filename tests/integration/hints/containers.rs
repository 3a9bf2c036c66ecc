//! The hints about Parquet, Avro, Arrow, workbooks and compressed files.

use std::io::Write;
use std::sync::Arc;

use arrow::array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow::array::{ArrayRef, Float64Array, Int32Array, RecordBatch, StringArray, UnionArray};
use arrow::datatypes::{DataType, Field, UnionFields};

use super::{Case, EXTRACT};
use crate::containers::{arrow_stream, avro_file, parquet_of_json, workbook};
use crate::support::{Scratch, assert_has};

const CSV: &str = "id,v\n1,Oslo\n";

fn parquet() -> Vec<u8> {
    parquet_of_json(r#"{"id":1,"v":"Oslo"}"#)
}

fn avro() -> Vec<u8> {
    let schema = r#"{"type":"record","name":"Row","fields":[{"name":"id","type":"int"},{"name":"v","type":"string"}]}"#;
    avro_file(schema, "snappy", [serde_json::json!({ "id": 1, "v": "Oslo" })])
}

fn sheet_with(v: &str) -> Vec<u8> {
    workbook(&[("Shops", &[&["id", "v"], &["1", v]])])
}

fn gzip() -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(CSV.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn rows_with(v: ArrayRef) -> RecordBatch {
    let id: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    RecordBatch::try_from_iter([("id", id), ("v", v)]).unwrap()
}

fn oslo() -> ArrayRef {
    Arc::new(StringArray::from(vec!["Oslo"]))
}

/// The file is refused with `hint`, and then written as that says.
#[track_caller]
fn replaced(refused: impl AsRef<[u8]>, hint: &str, mended: impl AsRef<[u8]>) -> Case {
    Case::new(EXTRACT).with_file("a", refused).hints(hint).with_file("a", mended)
}

#[test]
fn a_file_that_is_still_being_written() {
    for whole in [parquet(), avro(), sheet_with("Oslo"), gzip()] {
        let part = &whole[..whole.len() - 9];
        replaced(part, "load again when it is complete", &whole).gives("id, v", &["1,Oslo"]);
    }
    let whole = arrow_stream(&[rows_with(oslo())]);
    replaced(&whole[..whole.len() - 9], "closes its writer", &whole).gives("id, v", &["1,Oslo"]);
}

#[test]
fn a_kind_of_file_that_cannot_be_read() {
    for (start, hint, mended) in [
        (&b"\xD0\xCF\x11\xE0\xA1\xB1"[..], "save it as .xlsx", sheet_with("Oslo")),
        (b"ORC\x0A\x06", "write it as Parquet", parquet()),
        (b"\xFD7zXZ\0", "unpack it", CSV.into()),
        (b"BZh91AY&SY", "use gzip", gzip()),
        (b"PK\x03\x04", "unpack an archive", CSV.into()),
    ] {
        replaced(start, hint, mended).gives("id, v", &["1,Oslo"]);
    }
}

#[test]
fn an_unknown_codec_of_avro() {
    let mut file = avro();
    let codec = file.windows(6).position(|bytes| bytes == b"snappy").unwrap();
    file[codec..codec + 6].copy_from_slice(b"brotli");
    replaced(file, "write it with deflate, snappy", avro()).gives("id, v", &["1,Oslo"]);
}

#[test]
fn cells_whose_values_a_workbook_does_not_have() {
    for (cell, hint, mended, value) in [
        ("=B9", "open the workbook in a spreadsheet program", "Oslo", "Oslo"),
        ("12345678901234567", "export the column as text", "'12345678901234567", "12345678901234567"),
        ("@-400", "write it as text", "'1898-11-25", "1898-11-25"),
    ] {
        replaced(sheet_with(cell), hint, sheet_with(mended)).gives("v", &[value]);
    }
}

#[test]
fn a_sheet_is_named() {
    let sheets = workbook(&[("North", &[&["id"], &["1"]]), ("South", &[&["id"], &["2"]])]);
    Case::new("format = 'extract'\nsheet = 'Sout'")
        .with_file("a.xlsx", &sheets)
        .follow_with("did you mean `South`", "sheet = 'South'")
        .gives("id", &["2"]);

    let scratch = Scratch::empty();
    scratch.write("shops.xlsx", sheets);
    assert_has(&scratch.fails(2, &["init", "shops.xlsx"]), "name one with --sheet");
    scratch.ok(&["init", "shops.xlsx", "--sheet", "South"]);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM dim_shops"), ["2"]);
}

#[test]
fn a_column_twice() {
    let twice = parquet_of_json(r#"{"id":1,"v":"Oslo","V":"OSLO"}"#);
    replaced(twice, "have the writer leave one out", parquet()).gives("v", &["Oslo"]);
}

#[test]
fn a_union() {
    let fields = UnionFields::try_new([0], [Field::new("name", DataType::Utf8, true)]).unwrap();
    let union = UnionArray::try_new(fields, vec![0].into(), None, vec![oslo()]).unwrap();
    let refused = arrow_stream(&[rows_with(Arc::new(union))]);
    replaced(refused, "cast it to text", arrow_stream(&[rows_with(oslo())])).gives("v", &["Oslo"]);
}

#[test]
fn a_map_that_is_to_be_json() {
    let mut by_number = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    by_number.keys().append_value(7);
    by_number.values().append_value("Oslo");
    by_number.append(true).unwrap();
    let mut by_text = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    by_text.keys().append_value("7");
    by_text.values().append_value("Oslo");
    by_text.append(true).unwrap();
    Case::new("format = 'extract'\ntypes = { v = 'string' }")
        .with_file("a", arrow_stream(&[rows_with(Arc::new(by_number.finish()))]))
        .hints("write maps with text as their keys")
        .with_file("a", arrow_stream(&[rows_with(Arc::new(by_text.finish()))]))
        .gives("v ->> '7'", &["Oslo"]);
}

#[test]
fn a_pandas_index_of_other_rows() {
    let cities = RecordBatch::try_from_iter([("v", oslo())]).unwrap();
    let index = r#"{"index_columns":[{"kind":"range","name":"id","start":1,"stop":9,"step":1}]}"#;
    let schema =
        cities.schema().as_ref().clone().with_metadata([("pandas".to_owned(), index.to_owned())].into());
    let refused = arrow_stream(&[cities.with_schema(Arc::new(schema)).unwrap()]);
    replaced(refused, "make it a column", arrow_stream(&[rows_with(oslo())])).gives("id, v", &["1,Oslo"]);
}

#[test]
fn a_value_that_its_declared_type_would_change() {
    Case::new("format = 'extract'\ntypes = { v = 'float' }")
        .with_file("a", arrow_stream(&[rows_with(Arc::new(Float64Array::from(vec![1e300])))]))
        .follow_with("types`", "types = { v = 'double' }")
        .gives("v = 1e300", &["true"]);
    Case::new("format = 'extract'\ntypes = { floors = 'tinyint' }")
        .with_file("a", parquet_of_json(r#"{"id":1,"floors":300}"#))
        .follow_with("declare a wider type", "types = { floors = 'int' }")
        .gives("floors", &["300"]);
}

#[test]
fn a_double_that_is_declared_as_a_decimal() {
    Case::new("format = 'extract'\ntypes = { v = 'decimal(12,2)' }")
        .with_file("a", arrow_stream(&[rows_with(Arc::new(Float64Array::from(vec![98_765_432_109.87])))]))
        .follow_with("declare more digits", "types = { v = 'decimal(38,9)' }")
        .gives("v", &["98765432109.870000000"]);
}
