//! How `scd init` finds deletes, and dates them and the other changes.

use super::Sample;
use crate::support::assert_has;

fn changes(text: &str) -> Sample {
    Sample::of(&[("1.csv", text)])
}

#[test]
fn a_soft_delete_takes_effect_when_it_happened() {
    for delete in
        ["7,Graz,2026-05-02,2026-05-09", "7,Graz,2026-05-09,2026-05-09", "7,Graz,2026-05-12,2026-05-09"]
    {
        let sample = changes(&format!(
            "id,town,Modified On,Deleted On\n{delete}\n7,Linz,2026-05-01,\n7,Graz,2026-05-02,\n"
        ));
        sample.init("");
        assert_eq!(sample.versions("id, town"), ["7,Linz,05-01,05-02", "7,Graz,05-02,05-09"], "{delete}");
    }
}

#[test]
fn a_delete_that_is_dated_before_the_last_update_still_ends_the_key() {
    let sample = changes(
        "id,town,updated_at,deleted_at\n7,Linz,2026-05-01 09:00,\n7,Linz,2026-05-01 17:00,2026-05-01\n",
    );
    sample.init("");
    assert_eq!(sample.versions("id, town"), [""; 0]);
}

#[test]
fn a_sample_without_a_delete_prepares_for_one() {
    let sample = changes(
        "id,town,created_at,updated_at,deleted_at\n7,Linz,2026-05-01,NULL,NULL\n8,Wels,2026-05-01,2026-05-03,NULL\n",
    );
    sample.init("");
    sample.add("2.csv", "id,town,created_at,updated_at,deleted_at\n7,Linz,2026-05-01,NULL,2026-05-08\n");
    assert_eq!(sample.versions("id, town"), ["7,Linz,05-01,05-08", "8,Wels,05-03,"]);
}

#[test]
fn a_restored_row_lives_though_it_keeps_its_time_of_deletion() {
    let sample = changes(
        "id,is_deleted,deleted_at,updated_at\n7,N,,2026-05-01\n7,Y,2026-05-04,2026-05-01\n7,N,2026-05-04,2026-05-06\n",
    );
    sample.init("");
    assert_eq!(sample.versions("id"), ["7,05-01,05-04", "7,05-06,"]);
}

#[test]
fn columns_that_only_sound_like_deletes_end_no_key() {
    let sample = changes("id,deleted_items,deleted_at,type,updated_at\n7,1,9999-12-31,D,2026-05-01\n");
    assert_has(&sample.init(""), "`deleted_at` may mark deletes");
    assert_eq!(sample.versions("id"), ["7,05-01,"]);
}

#[test]
fn a_delete_without_a_time_of_its_own_takes_that_of_its_file() {
    let header = "id,town,op,updated_at\n";
    let insert = "7,Linz,I,2026-05-01\n";
    let delete = "7,Linz,D,2026-05-01\n";
    let sample = Sample::of(&[
        ("2026-05-02.csv", &format!("{header}{insert}")),
        ("2026-05-09.csv", &format!("{header}{delete}")),
    ]);
    assert_has(&sample.init(""), "each change takes the date of its file");
    assert_eq!(sample.versions("id, town"), ["7,Linz,05-02,05-09"]);

    assert_has(
        &changes(&format!("{header}{insert}{delete}")).asks(),
        "`updated_at` stays as it was when a row is deleted",
    );
}

#[test]
fn the_time_of_an_event_wins_over_that_of_its_row() {
    let sample = changes(
        "id,password_changed_at,updated_at,action,event_time\n7,2020-01-01,2026-04-30,created,2026-05-01\n",
    );
    sample.init("");
    sample.add(
        "2.csv",
        "id,password_changed_at,updated_at,action,event_time\n7,2020-01-01,2026-04-30,deleted,2026-05-09\n",
    );
    assert_eq!(sample.versions("id"), ["7,05-01,05-09"]);
}

#[test]
fn two_likely_times_are_asked_about() {
    let sample = changes(
        "id,town,updated_at,modified_at\n7,Linz,2026-05-01,2026-04-01\n7,Graz,2026-05-02,2026-04-02\n",
    );
    sample.follow_hint("--time");
    assert_eq!(sample.versions("id, town"), ["7,Linz,05-01,05-02", "7,Graz,05-02,"]);
}

#[test]
fn a_version_breaks_ties_and_does_not_outrank_the_time() {
    let sample = changes(
        "id,town,version,updated_at\n7,Graz,2,2026-05-01\n7,Linz,1,2026-05-01\n7,Wels,1,2026-05-05\n",
    );
    sample.init("");
    assert_eq!(sample.versions("id, town"), ["7,Graz,05-01,05-05", "7,Wels,05-05,"]);
}

#[test]
fn a_code_t_with_a_key_does_not_empty_the_table() {
    let sample = changes("id,op,ts\n7,I,2026-05-01\n8,I,2026-05-01\n8,T,2026-05-02\n");
    assert_has(&sample.init(""), "the code T in `op`");
    assert_eq!(sample.versions("id"), ["7,05-01,", "8,05-01,"]);
}
