//! Each command and option on a joined dimension.

use super::{shop, versions};
use crate::faults::{Fault, Store, at_every_call, in_the_cloud};
use crate::support::{Scratch, assert_has, load};

const RENAMED: &str = "id,label,at\ns,Slight,2026-03-04\n";
const AFTER_RENAME: [&str; 3] = ["ann,Small,1", "ann,Slight,4", "bob,Topmost,1"];

fn csv(scratch: &Scratch, arguments: &[&str]) -> String {
    scratch.ok(&[arguments, &["--format", "csv"]].concat())
}

#[test]
fn a_renamed_segment_touches_only_its_customers_and_audit_names_it() {
    let scratch = shop("");
    load(&scratch.project());
    scratch.write("in/segments/2.csv", RENAMED);
    let counts = load(&scratch.project()).feeds[0].dimensions[0].counts;
    assert_eq!([counts.read, counts.new_versions], [1, 1]);
    assert_eq!(versions(&scratch), AFTER_RENAME);

    let audit: Vec<serde_json::Value> =
        serde_json::from_str(&scratch.ok(&["audit", "dim", "ann", "--format", "json"])).unwrap();
    let causes =
        audit.iter().map(|row| format!("{} {} {}", row["feed"], row["feed_change_id"], row["origin"]));
    assert_eq!(
        causes.collect::<Vec<_>>(),
        [r#""customers" 1 "in/customers/1.csv:2""#, r#""segments" 3 "in/segments/2.csv:2""#]
    );
    assert_has(&csv(&scratch, &["history", "dim", "ann"]), "Slight");
    assert_has(&csv(&scratch, &["as-of", "dim", "2026-03-03"]), "Small");
}

#[test]
fn a_correction_keeps_its_id_and_what_was_known_before() {
    let mut scratch = shop("");
    load(&scratch.project());
    let ids = scratch.lines("SELECT scd_id FROM dim ORDER BY id");
    scratch.now = "2030-02-01T00:00:00Z".into();
    scratch.write("in/segments/2.csv", "id,label,at\ns,Slight,2026-03-01\n");
    load(&scratch.project());
    assert_eq!(versions(&scratch), ["ann,Slight,1", "bob,Topmost,1"]);
    assert_eq!(scratch.lines("SELECT scd_id FROM dim ORDER BY id"), ids);
    let known_before = ["as-of", "dim", "2026-03-02", "--known-at", "2030-01-15"];
    assert_has(&csv(&scratch, &known_before), "Small");

    scratch.ok(&["retract", "segments", "--origin", "in/segments/2.csv", "--yes"]);
    assert_eq!(versions(&scratch), ["ann,Small,1", "bob,Topmost,1"]);
    assert_eq!(scratch.lines("SELECT scd_id FROM dim ORDER BY id"), ids);
    assert_has(&scratch.run(&known_before).stderr, "the join was worked out anew at 2030-02-01");
}

#[test]
fn a_feed_that_fails_leaves_the_dimension_as_it_was() {
    let scratch = shop("");
    scratch.ok(&["load"]);
    scratch.write("in/customers/2.csv", "id,segment,at\nann,u,2026-03-05\n");
    scratch.write("in/segments/2.csv", "id,label,at\nu,New,never\n");
    assert_has(&scratch.run(&["load"]).stderr, "since the feed `segments` has failed");
    assert_eq!(versions(&scratch), ["ann,Small,1", "bob,Topmost,1"]);
    assert_has(&csv(&scratch, &["status"]), "dim,behind,false,2,1,changes,[customers],");

    scratch.edit("in/segments/2.csv", "never", "2026-03-05");
    scratch.ok(&["load", "dim"]);
    assert_eq!(versions(&scratch), ["ann,Small,1", "ann,New,5", "bob,Topmost,1"]);
    assert_has(&csv(&scratch, &["status"]), "dim,ok,true,");
}

#[test]
fn it_waits_for_a_feed_that_has_had_no_change() {
    let scratch = shop("");
    scratch.write("in/segments/1.csv", "id,label,at\n");
    assert_has(&scratch.run(&["load"]).stderr, "dim waits for the first changes of segments");
    assert_has(&scratch.ok(&["status"]), "waits for the first changes of segments");
    scratch.write("in/segments/2.csv", RENAMED);
    scratch.ok(&["load"]);
    assert_eq!(versions(&scratch), ["ann,,1", "ann,Slight,4", "bob,,1"]);
}

#[test]
fn forget_leaves_no_trace_of_a_key_of_either_feed() {
    let scratch = shop("properties = { 'delta.enableChangeDataFeed' = true }");
    scratch.write(
        "in/customers/2.csv",
        "id,segment,at\nevelyn,hidden,2026-03-01\nevelyn,s,2026-03-09\nbob,hidden,2026-03-05\n",
    );
    scratch.write("in/segments/2.csv", "id,label,at\nhidden,first-secret,2026-03-01\n");
    scratch.ok(&["load"]);
    // One of these corrects what was joined, and the other moves time to a new id.
    scratch.write(
        "in/segments/3.csv",
        "id,label,at\nhidden,second-secret,2026-03-01\nhidden,third-secret,2026-03-03\n",
    );
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT DISTINCT id FROM moves.dim"), ["evelyn"]);

    scratch.ok(&["forget", "segments", "hidden", "--yes"]);
    assert_eq!(scratch.traces_of("-secret"), [""; 0]);
    scratch.ok(&["forget", "customers", "evelyn", "--yes"]);
    assert_eq!(scratch.traces_of("evelyn"), [""; 0]);
    assert_eq!(versions(&scratch), ["ann,Small,1", "bob,Topmost,1", "bob,,5"]);
    scratch.ok(&["verify"]);
}

#[test]
fn on_delete_and_a_rebuild_that_is_due_do_not_keep_an_erasure_out() {
    let scratch = shop("");
    scratch.edit(
        "scd.toml",
        "path = 'in/segments'",
        "path = 'in/segments'\non_delete = 'forget'\ndelete_when = 'gone'",
    );
    scratch.write(
        "in/segments/1.csv",
        "id,label,gone,at\ns,Small,false,2026-03-01\nt,Topmost,false,2026-03-01\n",
    );
    scratch.ok(&["load"]);
    scratch.write("in/segments/2.csv", "id,label,gone,at\ns,,true,2026-03-04\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.traces_of("Small"), [""; 0]);

    scratch.edit("scd.toml", "'id' } }", "'id' }, prefix = 'segment_' }");
    scratch.ok(&["forget", "segments", "t", "--yes"]);
    assert_eq!(versions(&scratch), ["ann,,1", "bob,,1"]);
}

#[test]
fn another_join_needs_a_rebuild_which_keeps_the_ids() {
    let scratch = shop("");
    scratch.ok(&["load"]);
    let ids = scratch.lines("SELECT scd_id FROM dim ORDER BY id");
    scratch.edit("scd.toml", "'id' } }", "'id' }, where = \"label <> 'Topmost'\" }");
    assert_has(&scratch.fails(2, &["load"]), "scd rebuild dim");
    scratch.ok(&["rebuild", "dim", "--dry-run"]);
    assert_eq!(versions(&scratch), ["ann,Small,1", "bob,Topmost,1"]);
    scratch.ok(&["rebuild", "dim"]);
    assert_eq!(versions(&scratch), ["ann,Small,1", "bob,,1"]);
    assert_eq!(scratch.lines("SELECT scd_id FROM dim ORDER BY id"), ids);

    std::fs::remove_dir_all(scratch.path("warehouse/_joined")).unwrap();
    assert_has(&scratch.fails(1, &["load"]), "scd rebuild dim");
    scratch.ok(&["rebuild", "dim"]);
    assert_eq!(scratch.lines("SELECT scd_id FROM dim ORDER BY id"), ["3", "4"]);
}

#[test]
fn options_use_the_joined_names_and_the_future_waits() {
    let mut scratch =
        shop("previous = ['label']\nversion = 'n'\ndeleted = 'gone'\nderive = { loud = 'upper(label)' }");
    scratch.edit(
        "scd.toml",
        "path = 'in/customers'",
        "path = 'in/customers'\nend = \"CASE id WHEN 'bob' THEN '2030-03-01' END\"",
    );
    scratch.write("in/segments/2.csv", "id,label,at\ns,Slight,2030-02-01\n");
    let sql = "SELECT id, n, loud, previous_label, gone FROM dim WHERE is_current ORDER BY id";
    load(&scratch.project());
    assert_eq!(scratch.lines(sql), ["ann,1,SMALL,,false", "bob,1,TOPMOST,,false"]);
    scratch.now = "2030-04-01T00:00:00Z".into();
    load(&scratch.project());
    assert_eq!(scratch.lines(sql), ["ann,2,SLIGHT,Small,false", "bob,2,TOPMOST,,true"]);
}

#[test]
fn a_joined_feed_may_gain_a_column_and_widen_one() {
    let scratch = shop("");
    scratch.write(
        "in/segments/2.jsonl",
        r#"{"id":"s","label":"Small","rate":1,"at":"2026-03-02"}"#.to_owned() + "\n",
    );
    scratch.ok(&["load"]);
    scratch.write(
        "in/segments/3.jsonl",
        r#"{"id":"s","label":"Small","rate":1.5,"tier":2,"at":"2026-03-03"}"#.to_owned() + "\n",
    );
    scratch.ok(&["load"]);
    let sql = "SELECT CAST(rate * 10 AS INT), tier FROM dim WHERE id = 'ann' ORDER BY valid_from";
    assert_eq!(scratch.lines(sql), [",", "10,", "15,2"]);
    scratch.ok(&["verify"]);
}

#[test]
fn a_row_that_takes_its_values_through_a_key_change_still_matches() {
    let scratch = shop("");
    scratch.edit("scd.toml", "on = { segment = 'id' }", "on = { segment = 'code' }, columns = 'label'");
    scratch.edit("scd.toml", "time = 'at'\n[feeds.customers]", "[feeds.customers]\ntime = 'at'");
    scratch.edit("scd.toml", "path = 'in/segments'", "path = 'in/segments/*.jsonl'\nformat = 'wal2json'");
    let change = |action: &str, day: u32, rest: &str| {
        format!(
            r#"{{"action":"{action}","timestamp":"2026-03-0{day} 00:00:00+00","lsn":"0/{day}0","table":"s",{rest}}}"#
        ) + "\n"
    };
    let row = |id: u32, label: &str| {
        format!(
            r#""columns":[{{"name":"id","value":{id}}},{{"name":"code","value":"s"}},{{"name":"label","value":"{label}"}}]"#
        )
    };
    let new_key = r#""columns":[{"name":"id","value":2}],"identity":[{"name":"id","value":1}]"#;
    scratch.write("in/segments/1.jsonl", change("I", 1, &row(1, "Small")) + &change("U", 5, new_key));
    scratch.ok(&["load"]);
    assert_eq!(versions(&scratch), ["ann,Small,1", "bob,,1"]);

    let late = format!(r#"{},"identity":[{{"name":"id","value":1}}]"#, row(1, "Slight"));
    scratch.write("in/segments/2.jsonl", change("U", 3, &late));
    scratch.ok(&["load"]);
    assert_eq!(versions(&scratch), ["ann,Small,1", "ann,Slight,3", "bob,,1"]);
}

#[test]
fn text_matches_whole_numbers() {
    for (typed_feed, types) in [("segments", "id = 'int'"), ("customers", "segment = 'int'")] {
        let scratch = shop("");
        let path = format!("path = 'in/{typed_feed}'");
        scratch.edit("scd.toml", &path, &format!("{path}\ntypes = {{ {types} }}"));
        scratch.write("in/customers/1.csv", "id,segment,at\nann,7,2026-03-01\nbob,8,2026-03-01\n");
        scratch.write("in/segments/1.csv", "id,label,at\n7,Small,2026-03-01\n8,Topmost,2026-03-01\n");
        scratch.ok(&["load"]);
        scratch.write("in/segments/2.csv", "id,label,at\n7,Slight,2026-03-04\n");
        scratch.ok(&["load"]);
        assert_eq!(versions(&scratch), AFTER_RENAME);
        scratch.ok(&["forget", "segments", "8", "--yes"]);
        assert_eq!(scratch.traces_of("Topmost"), [""; 0]);
    }
}

#[test]
fn dry_runs_count_it_and_change_nothing() {
    let scratch = shop("");
    let dry_run = delta_scd::LoadOptions { dry_run: true, ..Default::default() };
    let counts = || scratch.project().load(&dry_run).unwrap().feeds[0].dimensions[0].counts;
    assert_eq!(counts().new_keys, 2);
    assert!(!scratch.path("warehouse").exists());
    scratch.ok(&["load"]);
    scratch.write("in/segments/2.csv", RENAMED);
    assert_eq!(counts().new_versions, 1);

    let receipt = scratch.project().forget("customers", &["bob".into()], true).unwrap();
    assert_eq!(receipt.tables.iter().find(|erased| erased.table == "dim").unwrap().rows, 1);
    assert_eq!(versions(&scratch), ["ann,Small,1", "bob,Topmost,1"]);
    scratch.ok(&["verify"]);
}

#[test]
fn retain_drops_only_what_the_join_does_not_depend_on() {
    let mut scratch = shop("noise = ['visits', 'segment']");
    scratch.edit("scd.toml", "'id' } }", "'id' }, columns = 'label' }");
    scratch.write(
        "in/customers/1.csv",
        "id,segment,visits,at\nann,s,1,2026-03-01\nann,s,2,2026-03-02\nann,t,3,2026-03-03\nann,t,4,2026-03-09\n",
    );
    scratch.write(
        "in/segments/2.csv",
        "id,label,size,at\nt,Tall,1,2026-03-04\nt,Tall,2,2026-03-05\nt,Top,3,2026-03-06\nt,Top,4,2026-03-07\n",
    );
    scratch.ok(&["load"]);
    let sql = "SELECT scd_id, label, date_part('day', valid_from) FROM dim ORDER BY valid_from";
    let rows = scratch.lines(sql);
    assert_eq!(versions(&scratch), ["ann,Small,1", "ann,Topmost,3", "ann,Tall,4", "ann,Top,6"]);

    scratch.edit("scd.toml", "time = 'at'", "time = 'at'\nretain = '1 day'");
    scratch.now = "2030-02-01T00:00:00Z".into();
    for command in ["maintain", "verify", "rebuild"] {
        scratch.ok(&[command]);
        assert_eq!(scratch.lines(sql), rows);
    }
    assert_eq!(scratch.lines("SELECT visits FROM journal.customers ORDER BY 1"), ["1", "3", "4"]);
    assert_eq!(
        scratch.lines("SELECT size FROM journal.segments WHERE size > '' ORDER BY 1"),
        ["1", "3", "4"]
    );

    scratch.edit("scd.toml", "'visits', ", "");
    assert_has(&scratch.run(&["rebuild"]).stderr, "`retain` has dropped old changes to visits");
    scratch.ok(&["verify"]);
}

#[test]
fn several_matches_are_counted() {
    let scratch = shop("");
    scratch.edit("scd.toml", "on = { segment = 'id' }", "on = { segment = 'code' }, columns = 'label'");
    scratch.write("in/segments/1.csv", "id,code,label,at\n9,s,Early,2026-03-01\n1,s,Late,2026-03-02\n");
    assert_has(&scratch.run(&["load"]).stderr, "several rows of `segments` match at once: 1, such as ann");
    assert_eq!(versions(&scratch), ["ann,Early,1", "ann,Late,2", "bob,,1"]);
}

#[test]
fn it_follows_both_feeds() {
    let scratch = shop("");
    let running = scratch.follow();
    let sql = "SELECT label FROM dim WHERE is_current ORDER BY id";
    scratch.wait_for(sql, &["Small", "Topmost"]);
    scratch.write("in/segments/2.csv", RENAMED);
    scratch.wait_for(sql, &["Slight", "Topmost"]);
    scratch.write("in/customers/2.csv", "id,segment,at\nbob,s,2026-03-06\n");
    scratch.wait_for(sql, &["Slight", "Slight"]);
    assert_eq!(running.terminate(), Some(0));
}

#[test]
fn a_test_case_has_a_folder_for_each_feed() {
    let scratch = shop("");
    scratch.write("tests/rename/customers/1.csv", scratch.read("in/customers/1.csv"));
    scratch.write("tests/rename/segments/1.csv", scratch.read("in/segments/1.csv"));
    scratch.write("tests/rename/segments/2.csv", RENAMED);
    scratch.ok(&["test", "--accept"]);
    assert_has(&scratch.read("tests/rename/expected.md"), "| ann | s       | Slight  | 2026-03-04");
    scratch.ok(&["test"]);
}

fn renamed_in_the_cloud() -> (Scratch, Store) {
    let scratch = shop("");
    scratch.ok(&["load"]);
    scratch.write("in/segments/2.csv", RENAMED);
    let store = in_the_cloud(&scratch);
    (scratch, store)
}

#[test]
fn a_load_that_fails_at_any_write_to_a_store_is_finished_by_the_next() {
    let (scratch, store) = renamed_in_the_cloud();
    let calls = at_every_call(&scratch, &store, Fault::Landed, &["load"], |has_succeeded| {
        if !has_succeeded {
            load(&scratch.project());
        }
        assert_eq!(versions(&scratch), AFTER_RENAME);
    });
    assert!(calls >= 6);
}

#[test]
fn an_erasure_that_fails_at_any_write_to_a_store_is_finished_by_the_next_load() {
    let (scratch, store) = renamed_in_the_cloud();
    let calls = at_every_call(
        &scratch,
        &store,
        Fault::Landed,
        &["forget", "segments", "t", "--yes"],
        |has_succeeded| {
            load(&scratch.project());
            let is_erased = scratch.lines("SELECT id FROM journal.segments WHERE id = 't'").is_empty();
            assert!(is_erased || !has_succeeded);
            assert_eq!(scratch.traces_of("Topmost").is_empty(), is_erased);
        },
    );
    assert!(calls >= 8);
}

#[test]
fn facts_follow_a_joined_dimension() {
    let scratch = shop(
        "[feeds.orders]\npath = 'in/orders'\n[facts.sales]\nfeed = 'orders'\ntime = 'at'\n\
         keys.sk = { dimension = 'dim', on = { customer = 'id' } }",
    );
    scratch.write("in/orders/1.csv", "id,customer,at\n1,ann,2026-03-02\n2,ann,2026-03-06\n");
    let sql =
        "SELECT label, date_part('day', valid_from) FROM sales JOIN dim ON sk = scd_id ORDER BY sales.id";
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(sql), ["Small,1", "Small,1"]);
    scratch.write("in/segments/2.csv", RENAMED);
    scratch.ok(&["load", "segments"]);
    assert_eq!(scratch.lines(sql), ["Small,1", "Slight,4"]);
    scratch.ok(&["retract", "segments", "--origin", "in/segments/2.csv", "--yes"]);
    assert_eq!(scratch.lines(sql), ["Small,1", "Small,1"]);

    let running = scratch.follow();
    scratch.write("in/segments/3.csv", "id,label,at\ns,Slim,2026-03-05\n");
    scratch.wait_for(sql, &["Small,1", "Slim,5"]);
    assert_eq!(running.terminate(), Some(0));
    scratch.ok(&["forget", "segments", "s", "--yes"]);
    assert_eq!(scratch.lines(sql), [",1", ",1"]);
    scratch.ok(&["verify"]);
}
