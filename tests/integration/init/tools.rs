//! What `scd init` makes of the files of replication tools.

use super::Sample;
use crate::support::assert_has;

/// Shop 7 moves on 2 May, and shop 8 closes on 4 May.
const HISTORY: [&str; 3] = ["7,Linz,05-01,05-02", "7,Graz,05-02,", "8,Wels,05-01,05-04"];

fn assert_history(files: &[(&str, &str)], options: &str) -> Sample {
    let sample = Sample::of(files);
    sample.init(options);
    assert_eq!(sample.versions("id, town"), HISTORY, "{}", sample.config());
    sample
}

#[test]
fn dms_is_dated_by_its_timestamp_column_under_any_name() {
    let load = "seen,id,town,updated_at\n2026-05-01 00:00:00.000000,7,Linz,2020-01-01\n2026-05-01 00:00:00.000000,8,Wels,2020-01-01\n";
    let changes = "Op,seen,id,town,updated_at\nU,2026-05-02 00:00:00.000000,7,Graz,2026-05-02\nD,2026-05-04 00:00:00.000000,8,NULL,NULL\n";
    assert_history(&[("LOAD0000000A.csv", load), ("20260505-000000000.csv", changes)], "");
}

#[test]
fn dms_files_without_a_header_need_their_columns() {
    let files = [
        ("LOAD00000001.csv", "2026-05-01 00:00:00.000000,7,Linz\n2026-05-01 00:00:00.000000,8,Wels\n"),
        ("20260505-000000000.csv", "U,2026-05-02 00:00:00.000000,7,Graz\nD,2026-05-04 00:00:00.000000,8,\n"),
    ];
    assert_has(&Sample::of(&files).asks(), "--columns");
    assert_history(&files, "--columns at,id,town");
}

#[test]
fn a_delta_change_feed_may_change_keys_and_overwrite_rows() {
    let rows = "id,town,_change_type,_commit_version,_commit_timestamp\n7,Linz,insert,1,2026-05-01\n8,Wels,insert,1,2026-05-01\n\
                7,Graz,insert,2,2026-05-02\n7,Linz,delete,2,2026-05-02\n\
                9,Wels,update_postimage,3,2026-05-04\n8,Wels,update_preimage,3,2026-05-04\n\
                9,Enns,update_postimage,10,2026-05-06\n9,Wels,update_preimage,10,2026-05-06\n";
    let sample = Sample::of(&[("1.csv", rows)]);
    sample.init("");
    assert_eq!(
        sample.versions("id, town"),
        [&HISTORY[..], &["9,Wels,05-04,05-06", "9,Enns,05-06,"]].concat()
    );
}

#[test]
fn airbyte_cdc_goes_by_the_log_and_not_by_its_own_ids() {
    let rows = "_airbyte_raw_id,_airbyte_extracted_at,id,town,_ab_cdc_log_file,_ab_cdc_log_pos,_ab_cdc_updated_at,_ab_cdc_deleted_at\n\
                a,1777593600000,7,Linz,bin.000009,900,1970-01-01T00:00:00Z,\n\
                b,1777593600000,8,Wels,bin.000009,900,1970-01-01T00:00:00Z,\n\
                c,1777939200000,7,Graz,bin.000010,100,2026-05-02T00:00:00Z,\n\
                d,1777939200000,7,Enns,bin.000010,20,2026-05-02T00:00:00Z,\n\
                e,1777939200000,7,Graz,bin.000010,200,2026-05-03T00:00:00Z,\n\
                f,1777939200000,8,,bin.000010,300,2026-05-04T00:00:00Z,2026-05-04T00:00:00Z\n";
    assert_history(&[("1.csv", rows)], "");
}

#[test]
fn fivetran_dates_a_delete_by_its_sync() {
    let rows = "id,town,updated_at,_fivetran_deleted,_fivetran_synced\n7,Linz,2026-05-01,false,2026-05-01 06:00\n\
                8,Wels,2026-05-01,false,2026-05-01 06:00\n7,Graz,2026-05-02,false,2026-05-04\n8,Wels,2026-05-01,true,2026-05-04\n";
    assert_history(&[("1.csv", rows)], "");
    let rows = "ID,TOWN,_FIVETRAN_DELETED,_FIVETRAN_SYNCED\n7,Linz,false,2026-05-01\n8,Wels,false,2026-05-01\n\
                7,Graz,false,2026-05-02\n8,Wels,true,2026-05-04\n";
    let sample = Sample::of(&[("1.csv", rows)]);
    sample.init("");
    assert_eq!(sample.versions("id, town"), HISTORY);
}

#[test]
fn fivetrans_history_mode_is_a_bootstrap_without_gaps() {
    let rows = "id,town,_fivetran_start,_fivetran_end,_fivetran_active,_fivetran_synced\n\
                7,Linz,2026-05-01,2026-05-01T23:59:59.999Z,false,2026-05-05\n\
                7,Graz,2026-05-02,9999-12-31T23:59:59.999Z,true,2026-05-05\n\
                8,Wels,2026-05-01,2026-05-03T23:59:59.999Z,false,2026-05-05\n";
    assert_history(&[("1.csv", rows)], "");
}

#[test]
fn singer_dates_a_delete_by_its_own_column() {
    let rows = r#"{"id":7,"town":"Linz","_sdc_extracted_at":"2026-05-01","_sdc_deleted_at":null,"_sdc_sequence":1}
{"id":8,"town":"Wels","_sdc_extracted_at":"2026-05-01","_sdc_deleted_at":null,"_sdc_sequence":2}
{"id":7,"town":"Graz","_sdc_extracted_at":"2026-05-02","_sdc_deleted_at":null,"_sdc_sequence":3}
{"id":7,"town":"Graz","_sdc_extracted_at":"2026-05-05","_sdc_deleted_at":null,"_sdc_sequence":4}
{"id":8,"_sdc_extracted_at":"2026-05-05","_sdc_deleted_at":"2026-05-04","_sdc_sequence":5}
"#;
    assert_history(&[("1.jsonl", rows)], "");
}

/// The changes behind [`HISTORY`] as JSON Lines, from a `record` with `$id`, `$town`, `$time`, `$gone` and `$op` in it.
fn json_lines(record: &str) -> String {
    let changes = [
        ["7", "Linz", "01", "I"],
        ["8", "Wels", "01", "I"],
        ["7", "Graz", "02", "U"],
        ["8", "Wels", "04", "D"],
    ];
    let line = |[id, town, day, op]: [&str; 4]| {
        let time = format!("\"2026-05-{day}T00:00:00Z\"");
        let filled =
            record.replace("$id", id).replace("$town", town).replace("$time", &time).replace("$op", op);
        let deleted_at = if op == "D" { time.as_str() } else { "null" };
        filled.replace("$gone", &(op == "D").to_string()).replace("$deleted_at", deleted_at) + "\n"
    };
    changes.map(line).concat()
}

#[test]
fn wrapped_rows_are_dated_and_deleted_by_the_members_around_them() {
    for record in [
        r#"{"_airbyte_raw_id":"r$id$op","_airbyte_extracted_at":1778000000000,"_airbyte_meta":{"changes":[]},"_airbyte_data":{"id":$id,"town":"$town","_ab_cdc_updated_at":$time,"_ab_cdc_deleted_at":$deleted_at}}"#,
        r#"{"uuid":"u$id$op","source_timestamp":$time,"source_metadata":{"is_deleted":$gone},"payload":{"id":$id,"town":"$town"}}"#,
        r#"{"event_id":"e$id$op","op":"$op","ts":$time,"data":{"id":$id,"town":"$town"}}"#,
    ] {
        assert_history(&[("1.jsonl", &json_lines(record))], "");
    }
}

#[test]
fn singers_other_messages_are_passed_over() {
    let records = json_lines(
        r#"{"type":"RECORD","stream":"shops","time_extracted":$time,"record":{"id":$id,"town":"$town","type":"kiosk","_sdc_deleted_at":$deleted_at}}"#,
    );
    let schema = r#"{"type":"SCHEMA","stream":"shops","schema":{"properties":{}},"key_properties":["id"]}"#;
    let others = r#"{"type":"RECORD","stream":"staff","record":{"id":7}}
{"type":"STATE","value":{"shops":4}}"#;
    assert_history(&[("1.jsonl", &format!("{schema}\n{records}{others}\n"))], "");
}
