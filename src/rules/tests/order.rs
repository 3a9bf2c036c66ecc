//! The order of a key's changes: ties, snapshots, missing positions, tombstones and truncates.

use arrow::datatypes::DataType;

use super::notation::{Change, JournalFormat};
use super::versions;
use crate::rules::ChangeOrder;

#[test]
fn of_changes_that_tie_the_last_to_arrive_wins() {
    assert_eq!(versions("A@1 B@1"), "B[1,)");
    assert_eq!(versions("B@1 | A@1"), "A[1,)");
}

#[test]
fn bootstrap_rows_come_first() {
    assert_eq!(versions("B@1/5 | bootstrap:A@/2"), "A[2,5) B[5,)");
}

#[test]
fn a_snapshot_row_comes_before_the_changes_at_its_position() {
    assert_eq!(versions("B@5/20 | read:A@5/10"), "A[10,20) B[20,)");
}

#[test]
fn a_snapshot_row_comes_after_the_changes_committed_before_it() {
    assert_eq!(versions("snapshot:B@5/5000000000 | A@4/10"), "A[10,5000000000) B[5000000000,)");
}

#[test]
fn a_snapshot_row_comes_before_a_transaction_that_was_still_open() {
    assert_eq!(versions("snapshot:A@5/10 | B@4/20"), "A[10,20) B[20,)");
}

#[test]
fn an_exact_snapshot_position_is_trusted_over_the_clock() {
    assert_eq!(versions("read:A@5/10 | B@4/20"), "A[20,)");
}

#[test]
fn a_row_without_a_position_follows_the_changes_from_before_its_time() {
    assert_eq!(versions("A@1/10 C@2/30 | B@/20"), "A[10,20) B[20,30) C[30,)");
}

#[test]
fn a_row_without_a_position_comes_before_a_change_at_its_own_time() {
    assert_eq!(versions("B@1/10 | A@/10"), "B[10,)");
}

#[test]
fn rows_without_a_position_go_by_their_times() {
    assert_eq!(versions("A@1/10 C@/30 B@/20"), "A[10,20) B[20,30) C[30,)");
}

#[test]
fn a_tombstone_follows_the_change_that_arrived_before_it() {
    assert_eq!(versions("A@1/10 tombstone@/20 B@2/30"), "A[10,20) B[30,)");
}

#[test]
fn a_tombstone_with_a_later_time_does_not_delete_the_next_change() {
    assert_eq!(versions("A@1/10 tombstone@/35 B@2/30"), "A[10,35) B[35,)");
}

#[test]
fn a_tombstone_after_a_delete_only_echoes_it() {
    assert_eq!(versions("A@1/10 delete@2/20 | tombstone@/40 B@3/30"), "A[10,20) B[30,)");
    assert_eq!(versions("A@1/10 delete@2/20 B@3/30 | tombstone@/21"), "A[10,20) B[30,)");
    assert_eq!(versions("A@1/10 | tombstone@/21 | delete@2/20"), "A[10,20)");
}

#[test]
fn a_tombstone_can_be_all_that_is_left_of_a_second_delete() {
    assert_eq!(versions("A@1/10 delete@2/20 B@3/30 | tombstone@/4000000"), "A[10,20) B[30,4000000)");
}

#[test]
fn a_tombstone_does_not_delay_a_truncate() {
    assert_eq!(versions("A@1/10 truncate@2/20 tombstone@/40 B@3/30"), "A[10,20) B[30,)");
}

#[test]
fn a_row_without_a_position_follows_the_truncates_from_before_its_time() {
    assert_eq!(versions("A@1/10 truncate@2/20 | B@/30 2:C@/30"), "A[10,20) B[30,) 2:C[30,)");
    assert_eq!(versions("B@/30 | truncate@2/20 truncate@3/40"), "B[30,40)");
}

#[test]
fn a_truncate_deletes_every_key() {
    assert_eq!(versions("A@1 2:A@2 | truncate@3 | B@4"), "A[1,3) B[4,) 2:A[2,3)");
}

#[test]
fn a_late_truncate_deletes_only_what_was_before_it() {
    assert_eq!(versions("A@1 A@3 2:B@4 | truncate@2"), "A[1,2) A[3,) 2:B[4,)");
}

#[test]
fn a_late_change_is_ended_by_an_earlier_load_s_truncate() {
    assert_eq!(versions("truncate@2 | A@1"), "A[1,2)");
}

#[test]
fn a_truncate_that_ties_goes_by_arrival() {
    assert_eq!(versions("A@1 truncate@1 2:B@1"), "2:B[1,)");
}

#[test]
fn every_truncate_moves_the_clock() {
    assert_eq!(versions("A@1/10 truncate@2/20 truncate@3/40 B@4/30"), "A[10,20) B[40,)");
}

#[test]
fn the_order_needs_only_its_own_columns() {
    let changes = [Change::parse("C@3", 1, 100), Change::parse("A@1", 2, 100), Change::parse("B@1", 3, 200)];
    let batch = JournalFormat { city_type: DataType::Utf8 }.batch(&changes).batch;
    let indices = ChangeOrder::COLUMNS.map(|name| batch.schema_ref().index_of(name).unwrap());
    let order = ChangeOrder::of(&batch.project(&indices).unwrap()).unwrap();
    let ids: Vec<_> = order.sorted(0..3).iter().map(|change| change.id).collect();
    assert_eq!(ids, [2, 3, 1]);
}

#[test]
fn a_change_that_arrives_after_a_snapshot_row_may_be_older_than_its_stamp() {
    assert_eq!(versions("snapshot:A@5/20 B@4/10 | snapshot:A@5/20 B@4/10"), "B[20,)");
    assert_eq!(versions("read:A@/20 B@4/10 | read:A@/20"), "B[20,)");
    assert_eq!(versions("A@4/10 snapshot:B@5/20 | A@4/10"), "A[10,20) B[20,)");
}

#[test]
fn an_insert_that_waited_follows_the_delete_that_freed_its_key() {
    assert_eq!(versions("A@1/10 | delete@3/20 insert:B@2/30"), "A[10,20) B[30,)");
    assert_eq!(versions("A@1/10 | insert:B@2/30 | delete@3/20"), "A[10,20) B[30,)");
    assert_eq!(versions("A@1/10 | delete@3/20 insert:B@2/20"), "A[10,20) B[20,)");
    assert_eq!(versions("delete@3/20 insert:B@2/30 | delete@3/20 insert:B@2/30"), "B[30,)");
    assert_eq!(versions("insert:A@2/20 delete@3/20 insert:B@1/30"), "B[30,)");
}

#[test]
fn a_clock_that_steps_back_does_not_undo_a_delete() {
    assert_eq!(versions("insert:A@1/20 delete@2/10 | insert:A@1/20 delete@2/10"), "");
}

#[test]
fn a_swap_whose_rows_share_a_position_may_come_again() {
    let swap = "move:B@2/20 delete@2/20";
    assert_eq!(versions(&format!("A@1/10 | {swap} | {swap} | {swap}")), "A[10,20) B[20,)");
    assert_eq!(versions(&format!("A@1/10 | move:B@2/20 | {swap} delete@3/20")), "A[10,20)");
}

#[test]
fn keys_may_be_swapped_in_one_statement() {
    let swap = "delete@2/20 2:move:A@2/20 2:delete@3/20 move:B@3/20";
    let expected = "A[10,20) B[20,) 2:B[10,20) 2:A[20,)";
    assert_eq!(versions(&format!("A@1/10 2:B@1/10 | {swap} | {swap}")), expected);
}

#[test]
fn a_key_that_a_row_only_passes_through_stays_deleted() {
    assert_eq!(versions("move:A@2/20 delete@3/20 | move:A@2/20 delete@3/20"), "");
}

#[test]
fn a_snapshot_row_without_a_time_still_makes_a_version() {
    assert_eq!(versions("read:A@0/? B@1/20 | read:A@0/?"), "A[19,20) B[20,)");
}

#[test]
fn a_time_that_stands_in_for_a_position_does_not_outrank_one() {
    assert_eq!(versions("read:A@t10/10 | B@1/20 | C@2/30"), "A[10,20) B[20,30) C[30,)");
    assert_eq!(versions("A@t10/10 delete@t20/20 | B@1/20"), "A[10,20) B[20,)");
    assert_eq!(versions("read:A@t10/10 | truncate@1/20"), "A[10,20)");
}

#[test]
fn an_update_that_leaves_the_time_column_alone_is_dated_by_its_commit() {
    assert_eq!(versions("A@1c11/10 | B@2c20/10 | C@3c31/30"), "A[10,20) B[20,30) C[30,)");
    assert_eq!(versions("A@1c11/10 B@2c11/10"), "B[10,)");
}
