//! The options that add columns and rows, or move a version's start.

use serde_json::json;

use super::Dimension;
use crate::rules::FIRST_IMPLIED_ID;

#[test]
fn a_late_change_renumbers_the_versions_after_it() {
    let dimension = Dimension::type_2().with("version", "n").load("A@1 C@5 | B@3");
    assert_eq!(dimension.column("n"), "1 2 3");
}

#[test]
fn numbers_go_on_in_a_later_life() {
    let dimension = Dimension::type_2().with("version", "n").load("A@1 delete@2 | A@3");
    assert_eq!(dimension.column("n"), "1 2");
}

#[test]
fn the_time_after_a_delete_is_a_row_with_the_last_values() {
    let dimension = Dimension::type_2().with("deleted", "gone").load("A@1 B@2 | delete@3 | delete@4 | B@5");
    assert_eq!(dimension.versions(), "A[1,2) B[2,3) B[3,5) B[5,)");
    assert_eq!(dimension.column("gone"), "false false true false");
    assert_eq!(dimension.ids(), [1, 2, 3, 5]);
}

#[test]
fn a_value_that_was_not_sent_does_not_come_from_a_flagged_row() {
    let dimension = Dimension::type_2().with("deleted", "gone").load("A,gold@1 delete@2 | B,_@3");
    assert_eq!(dimension.versions(), "A,gold[1,2) A,gold[2,3) B[3,)");
}

#[test]
fn the_flagged_rows_of_a_truncate_have_ids_of_their_own() {
    let dimension = Dimension::type_2().with("deleted", "gone").load("A@1 2:A@2 | truncate@3 | delete@4");
    assert_eq!(dimension.ids(), [1, FIRST_IMPLIED_ID + 1, 2, FIRST_IMPLIED_ID + 2]);
}

#[test]
fn in_type_1_a_flagged_row_keeps_its_id_even_when_the_key_returns() {
    let dimension = Dimension::type_1().with("deleted", "gone").load("A@1 | delete@2");
    assert_eq!(dimension.versions(), "A[2,)");
    assert_eq!(dimension.column("gone"), "true");
    let dimension = dimension.load("B@3");
    assert_eq!(dimension.ids(), [1]);
    assert_eq!(dimension.column("gone"), "false");
}

#[test]
fn only_the_first_version_of_the_first_life_is_backdated() {
    let dimension = Dimension::type_2().with("first_valid_from", json!({ "time": 0 }));
    assert_eq!(dimension.load("B@5 delete@6 | B@7 | A@3").versions(), "A[0,5) B[5,6) B[7,)");
}

#[test]
fn backdating_a_new_key_is_a_move() {
    let dimension = Dimension::type_2().with("first_valid_from", json!({ "time": 0 })).load("2:A@1 | A@5");
    assert_eq!(dimension.moves(), "[0,):null->2");
}

#[test]
fn a_derived_column_sees_the_values_that_were_not_sent() {
    let dimension = Dimension::type_2().with("derive", json!([["both", "city || plan"]]));
    assert_eq!(dimension.load("A,gold@1 | B,_@2").column("both"), "Agold Bgold");
}

#[test]
fn a_column_derived_from_the_start_follows_a_late_change() {
    let dimension = Dimension::type_2().with("derive", json!([["began", "valid_from * 10"]]));
    assert_eq!(dimension.load("A@1 B@5 | B@3").column("began"), "10 30");
}
