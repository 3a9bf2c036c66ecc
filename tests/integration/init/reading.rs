//! How `scd init` reads a sample: its wrappers, its last line, and the spelling of its values.

use super::Sample;
use crate::support::assert_has;

/// The values of the column `v`, in the order of `id`.
fn values(text: &str) -> Vec<String> {
    let sample = Sample::of(&[("2026-05-01.csv", text)]);
    sample.init("");
    sample.0.ok(&["load"]);
    sample.0.lines("SELECT v FROM dim_shops ORDER BY id")
}

#[test]
fn a_comma_starts_a_fraction_only_where_the_sample_shows_it() {
    assert_eq!(values("id,v\n1,5\n2,\"3,7\"\n3,8\n"), ["5", "\"3,7\"", "8"]);
    assert_eq!(values("id;v\n1;5\n2;3,7\n3;8\n"), ["5.00", "3.70", "8.00"]);
    assert_eq!(values("id,v\n1,\"1,250\"\n2,\"2,000.5\"\n"), ["1250.00", "2000.50"]);
    assert_eq!(values("id;v\n1;1.250\n2;7,5\n"), ["1250.00", "7.50"]);
    assert_eq!(values("id;v\n1;1.250\n2;7\n"), ["1.250", "7"]);
}

#[test]
fn an_open_order_of_day_and_month_is_asked_about() {
    let sample = Sample::of(&[("1.csv", "id,town,updated_at\n7,Linz,01/05/2026\n7,Graz,02/05/2026\n")]);
    sample.follow_hint("--date-format");
    assert_eq!(sample.versions("id, town"), ["7,Linz,05-01,05-02", "7,Graz,05-02,"]);
}

#[test]
fn a_time_that_cannot_be_read_is_not_passed_over_in_silence() {
    let sample = Sample::of(&[("2026-05-09.csv", "id,updated_at\n7,46143\n")]);
    assert_has(&sample.init(""), "`updated_at` cannot date the changes");
}

#[test]
fn names_that_are_words_of_sql_are_quoted() {
    let sample = Sample::of(&[("1.csv", "id,true,deleted_at\n7,2026-05-01,\n7,2026-05-01,2026-05-03\n")]);
    sample.init("--time true");
    assert_eq!(sample.versions("id"), ["7,05-01,05-03"]);
}

#[test]
fn a_marker_that_may_be_a_value_is_left_to_the_user() {
    let sample = Sample::of(&[("2026-05-01.csv", "id,land,staff\n1,NA,4\n2,AT,NA\n")]);
    assert_has(&sample.init(""), "`staff` stays text, since it has \"NA\" among its numbers");
    assert_eq!(sample.versions("id, land"), ["1,NA,05-01,", "2,AT,05-01,"]);
}

#[test]
fn totals_and_trailers_get_a_where() {
    let sample = Sample::of(&[(
        "2026-05-01.csv",
        "Shop No,town,takings\n1,Linz,4.50\n2,Graz,5.25\nTotal,,9.75\n2 rows\n",
    )]);
    assert_has(&sample.init(""), "\"Total\" looks like a total or trailer");
    sample.add("2026-05-02.csv", "Shop No,town,takings\n1,Linz,4.50\nTotal,,4.50\n1 rows\n");
    assert_eq!(sample.versions("shop_no, takings"), ["1,4.50,05-01,", "2,5.25,05-01,05-02"]);
}

#[test]
fn quotes_after_a_backslash_get_their_escape() {
    assert_eq!(values("id,v\n1,\"a \\\"b\\\" c\"\n"), ["\"a \"\"b\"\" c\""]);
}

#[test]
fn rows_are_taken_out_of_a_response() {
    for response in [
        r#"{"request_id":"r1","shops":[{"id":1,"town":"Linz"},{"id":2,"town":"Graz"}],"links":[{"a":1}]}"#,
        r#"{"data":{"count":2,"items":[{"id":1,"town":"Linz"},{"id":2,"town":"Graz"}]}}"#,
        "{\"items\":[{\"id\":1,\"town\":\"Linz\"}]}\n{\"items\":[{\"id\":2,\"town\":\"Graz\"}]}\n",
    ] {
        let sample = Sample::of(&[("2026-05-01.json", response)]);
        sample.init("");
        assert_eq!(sample.versions("id, town"), ["1,Linz,05-01,", "2,Graz,05-01,"]);
    }
}

#[test]
fn a_row_with_a_nested_list_stays_a_row() {
    let sample = Sample::of(&[("2026-05-01.json", r#"{"id":7,"items":[{"id":1},{"id":2}]}"#)]);
    sample.init("");
    assert_eq!(sample.versions("id"), ["7,05-01,"]);
}

#[test]
fn folders_of_dates_open_no_version() {
    let sample = Sample::of(&[
        ("dt=2026-05-01/region=east/1.csv", "id,op,ts\n7,I,2026-05-01\n"),
        ("dt=2026-05-02/region=east/1.csv", "id,op,ts\n7,U,2026-05-02\n"),
    ]);
    sample.init("");
    assert_eq!(sample.versions("id, region"), ["7,east,05-01,"]);
}
