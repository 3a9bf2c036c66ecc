//! A source that delivers its last changes again, in order, alters nothing.

use super::{Dimension, versions};

#[test]
fn a_source_may_go_back_to_a_value_however_its_changes_are_batched() {
    assert_eq!(versions("A@1 B@1 A@1"), "A[1,)");
    assert_eq!(versions("A@1 B@1 | A@1"), "A[1,)");
}

#[test]
fn a_redelivery_of_the_whole_feed_writes_nothing() {
    let dimension = Dimension::type_2().load("A@1 B@2 C@2 | A@1 B@2 C@2");
    assert_eq!(dimension.versions(), "A[1,2) C[2,)");
    assert_eq!(dimension.ids(), [1, 3]);
    assert!(dimension.edits().is_empty());
}

#[test]
fn a_snapshot_row_stays_before_the_transaction_that_was_open() {
    assert_eq!(versions("snapshot:A@5/10 B@4/20 | snapshot:A@5/10 B@4/20"), "A[10,20) B[20,)");
}

#[test]
fn a_tombstone_does_not_delete_the_next_life() {
    assert_eq!(versions("A@1/10 tombstone@/20 B@2/30 | tombstone@/20"), "A[10,20) B[30,)");
}

#[test]
fn a_tombstone_that_is_sent_again_with_a_new_time_moves_nothing() {
    assert_eq!(versions("A@1/10 tombstone@/20 B@2/30 | A@1/10 tombstone@/90 B@2/30"), "A[10,20) B[30,)");
    assert_eq!(versions("A@1/10 tombstone@/20 | tombstone@/90 B@2/30"), "A[10,20) B[30,)");
    assert_eq!(
        versions("A@1/10 tombstone@/20 B@2/30 | tombstone@/90 B@2/30 C@3/40"),
        "A[10,20) B[30,40) C[40,)"
    );
}

#[test]
fn two_tombstones_may_have_one_time() {
    assert_eq!(versions("A@1/10 tombstone@/40 B@2/30 tombstone@/40"), "A[10,40)");
}

#[test]
fn a_change_that_is_copied_alone_keeps_its_tombstone() {
    let feed = "A@1/10~11 tombstone@/20 B@2/30~31 tombstone@/40";
    assert_eq!(versions(&format!("{feed} | B@2/30~31")), "A[10,20) B[30,40)");
}

#[test]
fn a_change_that_is_sent_anew_shows_that_the_tombstone_before_it_was_too() {
    let feed = "A@1/10~11 tombstone@/20 B@2/30~31";
    assert_eq!(versions(&format!("{feed} | tombstone@/90 B@2/30~91 | B@2/30~31")), "A[10,20) B[30,)");
}

#[test]
fn a_tombstone_from_before_a_change_s_message_is_not_its_delete() {
    let feed = "A@1/10~11 delete@2/20 B@3/30~9000000";
    assert_eq!(versions(&format!("{feed} | tombstone@/8000000 B@3/30~9000000")), "A[10,20) B[30,)");
}

#[test]
fn a_redelivery_may_begin_between_the_rows_of_a_swap() {
    let swap = "A@1/10 | move:B@2/20#1 delete@2/20#2";
    assert_eq!(versions(&format!("{swap} | delete@2/20#2")), "A[10,20) B[20,)");
    assert_eq!(versions(&format!("{swap} C@2/20 | delete@2/20#2 C@2/20 | delete@2/20#2")), "A[10,20) C[20,)");
    assert_eq!(versions("A@1/10 | move:B@2/20 delete@2/20 | delete@2/20"), "A[10,20) B[20,)");
}

#[test]
fn the_delete_of_another_row_at_a_swap_s_position_is_no_repeat() {
    let changes = "move:B@2/20#1 delete@2/20#2 delete@2/20#3";
    assert_eq!(versions(&format!("A@1/10 | {changes} | {changes}")), "A[10,20)");
}

#[test]
fn a_row_that_passes_through_a_key_is_no_swap_when_it_comes_again() {
    assert_eq!(versions("move:A@2/20#1 B@2/20 | move:A@2/20#1 B@2/20 delete@2/20#2"), "");
}
