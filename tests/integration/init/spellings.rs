//! Samples as spreadsheets and scripts write them. Each is read rightly, or a message names the cause.

use super::Sample;
use crate::containers::{parquet_of_json, workbook};
use crate::support::assert_has;

fn extract(text: &str) -> Sample {
    Sample::of(&[("2026-05-01.csv", text)])
}

#[test]
fn a_key_with_a_point_is_the_same_key_without() {
    let sample = extract("id,town\n7.0,Linz\n");
    sample.init("");
    sample.add("2026-05-02.csv", "id,town\n7,Linz\n");
    assert_eq!(sample.versions("id, town"), ["7,Linz,05-01,"]);
}

#[test]
fn exponents_are_numbers_and_codes_are_not() {
    let sample = extract("id,area,bin\n7,1.25E+03,12E4\n");
    sample.init("");
    assert_eq!(sample.versions("area, bin"), ["1250.0,12E4,05-01,"]);
}

#[test]
fn a_column_that_one_value_keeps_as_text_is_pointed_out() {
    for [usual, stray] in
        [["4.5", "(2.5)"], ["4.5", "2.5-"], ["4.5", "−2.5"], ["4.5", "about 2"], ["2026-01-01", "soon"]]
    {
        let sample = extract(&format!("id,v\n1,{usual}\n2,{stray}\n3,{usual}\n"));
        assert_has(&sample.init(""), &format!("`v` stays text, since it has {stray:?}"));
    }
}

#[test]
fn serial_numbers_for_times_lose_no_version() {
    let sample = Sample::of(&[("1.csv", "id,op,updated_at\n7,I,46143.5\n7,D,46144.25\n")]);
    assert_has(&sample.asks(), "`updated_at` cannot date the changes, since \"46143.5\" is no time");
}

#[test]
fn a_first_column_without_a_name_does_not_make_a_row_the_header() {
    let message = extract(",code,town\na,K1,Linz\nb,K2,Graz\n").0.fails(1, &["init", "shops"]);
    assert_has(&message, "line 2: the row has a value in a column without a name");
}

#[test]
fn the_names_of_files_can_show_the_order_of_day_and_month() {
    let sample = Sample::of(&[("02-05-2026.csv", "id\n1\n2\n"), ("14-05-2026.csv", "id\n1\n")]);
    sample.init("");
    assert_eq!(sample.versions("id"), ["1,05-02,", "2,05-02,05-14"]);
}

#[test]
fn a_workbook_of_several_sheets_needs_one_named() {
    let sample = Sample::of(&[]);
    let sheets = workbook(&[
        ("Notes", &[&["Draft"], &["Not checked"]]),
        ("Shops", &[&["id", "town"], &["7", "Linz"]]),
    ]);
    sample.0.write("shops/2026-05-01.xlsx", sheets);
    assert_has(&sample.asks(), "--sheet");
    sample.init("--sheet Shops");
    assert_eq!(sample.versions("id, town"), ["7,Linz,05-01,"]);
}

#[test]
fn change_events_and_wrapped_rows_are_recognised_in_parquet() {
    for record in [
        r#"{"after":{"id":7,"town":"Linz"},"op":"c","source":{"connector":"postgresql","ts_ms":1777593600000,"lsn":1}}"#,
        r#"{"id":7,"town":"Linz","__op":"c","__deleted":"false","__source_ts_ms":1777593600000}"#,
        r#"{"_airbyte_extracted_at":1777593600000,"_airbyte_data":{"id":7,"town":"Linz"}}"#,
    ] {
        let sample = Sample::of(&[]);
        sample.0.write("shops/1.parquet", parquet_of_json(record));
        sample.init("");
        assert_eq!(sample.versions("id, town"), ["7,Linz,05-01,"], "{record}");
    }
}
