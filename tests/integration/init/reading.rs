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
    assert_has(&sample.init(""), "`updated_at` does not date the changes");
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
