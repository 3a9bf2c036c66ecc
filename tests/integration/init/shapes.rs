//! How `scd init` tells extracts, changes and histories apart.

use super::Sample;
use crate::support::assert_has;

#[test]
fn files_that_repeat_unchanged_rows_are_extracts() {
    let sample = Sample::of(&[
        ("2026-05-01.csv", "id,town,updated_at\n1,Linz,2026-02-01\n2,Graz,2026-01-01\n3,Wels,2026-03-01\n"),
        ("2026-05-08.csv", "id,town,updated_at\n1,Enns,2026-05-04\n2,Graz,2026-01-01\n"),
    ]);
    assert_eq!(sample.init(""), "");
    assert_eq!(
        sample.versions("id, town"),
        ["1,Linz,02-01,05-04", "1,Enns,05-04,", "2,Graz,01-01,", "3,Wels,03-01,05-08"]
    );
}

#[test]
fn files_of_changed_rows_delete_nothing() {
    let sample = Sample::of(&[
        ("2026-05-01.csv", "id,town\n1,Linz\n2,Graz\n"),
        ("2026-05-08.csv", "id,town\n1,Enns\n"),
    ]);
    assert_has(&sample.init(""), "taken for changes");
    assert_eq!(sample.versions("id, town"), ["1,Linz,05-01,05-08", "1,Enns,05-08,", "2,Graz,05-01,"]);
}

#[test]
fn files_of_the_last_days_changes_are_no_extracts() {
    let sample = Sample::of(&[]);
    for last in 13..17 {
        let rows: String = (last - 2..=last).map(|day| format!("{day},2026-05-{day}\n")).collect();
        sample.add(&format!("2026-05-{last}.csv"), &format!("id,updated_at\n{rows}"));
    }
    assert_has(&sample.init(""), "recent changes");
    assert!(sample.versions("id").iter().all(|version| version.ends_with(',')));
}

#[test]
fn one_file_is_judged_by_its_name_and_the_age_of_its_rows() {
    for (name, date, format, other) in [
        ("2026-05-01.csv", "2025-01-01", "extract", "rows"),
        ("2026-05-01.csv", "2026-04-30", "rows", "extract"),
        ("full_2026-05-01.csv", "2026-04-30", "extract", "rows"),
        ("changes_2026-05-01.csv", "2025-01-01", "rows", "extract"),
    ] {
        let sample = Sample::of(&[(name, &format!("id,updated_at\n1,{date}\n2,{date}\n"))]);
        assert_has(&sample.init(""), &format!("set format = \"{other}\""));
        sample.0.edit("scd.toml", &format!("\nformat = \"{format}\""), &format!("\nformat = \"{other}\""));
        assert_eq!(sample.versions("id").len(), 2);
    }
}

#[test]
fn a_column_that_dates_the_file_opens_no_version() {
    let sample = Sample::of(&[
        ("2026-05-01.csv", "id,town,stand\n1,Linz,2026-05-01\n2,Graz,2026-05-01\n3,Wels,2026-05-01\n"),
        ("2026-05-02.csv", "id,town,stand\n1,Linz,2026-05-02\n2,Graz,2026-05-02\n"),
    ]);
    sample.init("");
    assert_eq!(sample.versions("id"), ["1,05-01,", "2,05-01,", "3,05-01,05-02"]);
}

#[test]
fn several_extracts_in_a_file_are_dated_by_their_column() {
    let rows = "snapshot_date,id,town\n2026-05-01,1,Linz\n2026-05-01,2,Graz\n2026-05-01,3,Wels\n\
                2026-05-02,1,Linz\n2026-05-02,2,Enns\n";
    let sample = Sample::of(&[("1.csv", rows)]);
    sample.init("");
    assert_eq!(
        sample.versions("id, town"),
        ["1,Linz,05-01,", "2,Graz,05-01,05-02", "2,Enns,05-02,", "3,Wels,05-01,05-02"]
    );
}

#[test]
fn extracts_of_one_region_leave_the_others_alone() {
    let sample = Sample::of(&[
        ("east_2026-05-01.csv", "id,region\n1,east\n2,east\n3,east\n"),
        ("west_2026-05-01.csv", "id,region\n4,west\n5,west\n"),
    ]);
    sample.init("");
    sample.add("east_2026-05-02.csv", "id,region\n1,east\n2,east\n");
    assert_eq!(sample.versions("id"), ["1,05-01,", "2,05-01,", "3,05-01,05-02", "4,05-01,", "5,05-01,"]);
}

#[test]
fn dumps_that_keep_their_deleted_rows_date_the_deletes_themselves() {
    let sample = Sample::of(&[
        ("2026-05-01.csv", "id,updated_at,deleted_at\n1,2026-01-01,\n2,2026-01-01,\n"),
        ("2026-05-08.csv", "id,updated_at,deleted_at\n1,2026-01-01,\n2,2026-01-01,2026-05-03\n"),
    ]);
    sample.init("");
    assert_eq!(sample.versions("id"), ["1,01-01,", "2,01-01,05-03"]);
}

#[test]
fn a_table_of_versions_becomes_a_bootstrap() {
    let rows = "shop_sk,shop_id,town,valid_from,valid_to,is_current\n1,7,Linz,2026-01-01,2026-03-31,false\n\
                2,7,Graz,2026-04-01,9999-12-31,true\n";
    let sample = Sample::of(&[("dim.csv", rows)]);
    assert_has(&sample.init(""), "a table of versions");
    assert_eq!(sample.versions("shop_id, town"), ["7,Linz,01-01,04-01", "7,Graz,04-01,"]);
    assert_eq!(sample.0.lines("SELECT count(*) FROM old_ids.dim_shops"), ["2"]);
}

#[test]
fn the_term_of_a_contract_is_no_history() {
    let sample =
        Sample::of(&[("2026-05-01.csv", "id,start_date,end_date\n1,2026-01-01,2026-02-01\n2,2026-02-01,\n")]);
    sample.init("");
    assert_eq!(sample.versions("id"), ["1,05-01,", "2,05-01,"]);
}
