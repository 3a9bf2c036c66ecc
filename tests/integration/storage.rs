//! The two commits, the files that a load leaves, and other stores.

use object_store::ObjectStoreExt;
use serde_json::json;

use crate::support::{Scratch, load, query};

const FEED: &str = "sequence = 'seq'\ntypes = { id = 'int' }";

fn changes(keys: impl Iterator<Item = u32>, value: &str, sequence: u32) -> String {
    keys.fold("id,v,seen,seq\n".into(), |text, key| text + &format!("{key},{value},{sequence},{sequence}\n"))
}

fn counts(scratch: &Scratch) -> serde_json::Value {
    let sql = "SELECT count(*) AS versions, count(DISTINCT scd_id) AS ids, (SELECT count(*) FROM journal.source) AS changes FROM dim";
    query(&scratch.project(), &format!("{sql} GROUP BY changes")).remove(0)
}

#[test]
fn noise_writes_no_data_file_and_a_narrow_batch_few() {
    let scratch = Scratch::new(FEED, "noise = ['seen']");
    let project = scratch.project().with_memory((128 << 10) * rayon::current_num_threads());
    scratch.write("in/1.csv", changes(0..2000, "a", 1));
    load(&project);
    let before = scratch.data_files("warehouse/dim");
    assert!(before.len() > 5);
    scratch.write("in/2.csv", changes(0..2000, "a", 2));
    assert_eq!(load(&project).feeds[0].dimensions[0].counts.noise, 2000);
    assert_eq!(scratch.data_files("warehouse/dim"), before);
    scratch.write("in/3.csv", changes(1000..1001, "b", 3));
    load(&project);
    assert_eq!(scratch.data_files("warehouse/dim").len(), before.len() + 1);
}

#[test]
fn the_position_outlives_log_clean_up_and_files_do_not_pile_up() {
    let scratch = Scratch::new(FEED, "noise = ['seen']");
    for day in 0..35 {
        scratch.write(&format!("in/{day}.csv"), changes(0..3, &day.to_string(), day));
        load(&scratch.project());
    }
    for table in ["dim", "_journal/source"] {
        for version in 0..29 {
            std::fs::remove_file(scratch.path(&format!("warehouse/{table}/_delta_log/{version:020}.json")))
                .unwrap();
        }
    }
    assert_eq!(load(&scratch.project()).feeds[0].files, 0);
    assert_eq!(counts(&scratch), json!({ "versions": 105, "ids": 105, "changes": 105 }));
    let status: Vec<serde_json::Value> =
        serde_json::from_str(&scratch.ok(&["status", "--format", "json"])).unwrap();
    assert!(status[0]["files"].as_u64().unwrap() < 14 && status[1]["files"] == 1, "{status:?}");
    // The journal's files have been merged, and must still say what was known when.
    let known = scratch.ok(&[
        "as-of",
        "dim",
        "99",
        "0",
        "--known-at",
        "2030-01-01T00:00:00.000004Z",
        "--format",
        "csv",
    ]);
    assert_eq!(known.lines().nth(1), Some("13,0,4,4,,true"));
}

#[test]
fn a_load_that_stopped_between_its_commits_is_finished_by_the_next() {
    let scratch = Scratch::new(FEED, "");
    scratch.write("in/1.csv", changes(0..3, "a", 1));
    scratch.ok(&["load"]);
    scratch.write("in/2.csv", changes(0..3, "b", 2));
    scratch.ok(&["load"]);
    std::fs::remove_file(scratch.path(&format!("warehouse/dim/_delta_log/{:020}.json", 1))).unwrap();
    assert_eq!(counts(&scratch), json!({ "versions": 3, "ids": 3, "changes": 6 }));
    scratch.write("in/3.csv", "id,v,seen,seq\nbad,c,3,3\n");
    assert_eq!(scratch.run(&["load"]).code, 1);
    assert_eq!(counts(&scratch), json!({ "versions": 6, "ids": 6, "changes": 6 }));
}

#[test]
fn a_dimension_never_follows_another_journal() {
    let scratch = Scratch::new(FEED, "");
    scratch.write("in/1.csv", changes(0..3, "a", 1));
    scratch.ok(&["load"]);
    std::fs::remove_dir_all(scratch.path("warehouse/_journal")).unwrap();
    scratch.write("in/1.csv", changes(0..5, "b", 2));
    let ran = scratch.run(&["load"]);
    assert!(ran.code == 1 && ran.stderr.contains("another journal"), "{}", ran.stderr);
    assert_eq!(counts(&scratch)["versions"], 3);
    scratch.ok(&["rebuild"]);
    assert_eq!(counts(&scratch)["versions"], 5);
}

#[test]
fn expired_orphans_go_and_superseded_files_stay_for_their_readers() {
    let scratch = Scratch::new(FEED, "");
    scratch.write("in/1.csv", changes(0..3, "a", 1));
    scratch.ok(&["load"]);
    let orphan = format!("scd-{}.parquet", "0".repeat(32));
    scratch.write(&format!("warehouse/dim/{orphan}"), "left by a crash");
    scratch.write("warehouse/dim/scd-export.parquet", "not ours");
    scratch.write("warehouse/dim/theirs.parquet", "not ours");
    let mut kept = scratch.data_files("warehouse/dim");
    for name in &kept {
        scratch.make_old(&format!("warehouse/dim/{name}"));
    }
    scratch.write("in/2.csv", changes(0..3, "b", 2));
    scratch.ok(&["load"]);
    kept.remove(&orphan);
    let left = scratch.data_files("warehouse/dim");
    assert!(left.is_superset(&kept) && left.len() == kept.len() + 1, "{left:?}");
}

#[test]
fn a_later_storage_format_is_refused() {
    let scratch = Scratch::new(FEED, "");
    scratch.write("in/1.csv", changes(0..1, "a", 1));
    scratch.ok(&["load"]);
    scratch.edit(
        &format!("warehouse/dim/_delta_log/{:020}.json", 0),
        r#""scd.format":"2""#,
        r#""scd.format":"3""#,
    );
    assert!(scratch.run(&["load"]).stderr.contains("upgrade scd"));
}

/// Starts several loads at once, round after round. Each change must be journaled exactly once.
fn race(scratch: &Scratch, variables: &[(&str, String)], deliver: impl Fn(&str, String)) {
    for round in 0..3 {
        deliver(&format!("in/{round}.csv"), changes(0..50, &round.to_string(), round));
        let loads: Vec<_> =
            (0..3).map(|_| scratch.command(&["load"]).envs(variables.to_vec()).spawn().unwrap()).collect();
        for output in loads.into_iter().map(|load| load.wait_with_output().unwrap()) {
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
    }
    let sql = "SELECT count(*), count(DISTINCT scd_id), sum(is_current::INT) FROM dim UNION ALL SELECT count(*), count(DISTINCT _change_id), 50 FROM journal.source";
    let ran =
        scratch.finish(scratch.command(&["query", "--format", "csv", sql]).envs(variables.to_vec()), "");
    assert_eq!(ran.stdout.lines().skip(1).collect::<Vec<_>>(), ["150,150,50"; 2], "{}", ran.stderr);
}

#[test]
fn racing_loads_journal_each_change_once() {
    let scratch = Scratch::new(FEED, "");
    race(&scratch, &[], |name, text| scratch.write(name, text));
}

#[test]
#[ignore = "needs the S3 server that tests/run starts"]
fn racing_loads_on_s3() {
    let endpoint = std::env::var("SCD_TEST_S3").expect("tests/run sets SCD_TEST_S3");
    assert!(endpoint.starts_with("http://127.0.0.1:"));
    let variables = [
        ("AWS_ENDPOINT", &*endpoint),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "not-a-secret"),
        ("AWS_ALLOW_HTTP", "true"),
    ];
    let builder = object_store::aws::AmazonS3Builder::new().with_bucket_name("test");
    let store = variables
        .iter()
        .fold(builder, |builder, (name, value)| {
            builder.with_config(name.to_lowercase().parse().unwrap(), *value)
        })
        .build()
        .unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let prefix = uuid::Uuid::new_v4();

    let scratch = Scratch::new(&format!("{FEED}\npath = 's3://test/{prefix}/in/*.csv'"), "");
    scratch.write(
        "scd.toml",
        format!("warehouse = 's3://test/{prefix}/warehouse'\n{}", scratch.read("scd.toml")),
    );
    let variables = variables.map(|(name, value)| (name, value.to_owned()));
    race(&scratch, &variables, |name, text| {
        drop(runtime.block_on(store.put(&format!("{prefix}/{name}").into(), text.into())).unwrap())
    });
    let history =
        scratch.finish(scratch.command(&["history", "dim", "7", "--format", "csv"]).envs(variables), "");
    assert_eq!(history.stdout.lines().count(), 4, "{}", history.stderr);
    assert!(!scratch.path("warehouse").exists());
}

#[test]
fn a_dimension_s_properties_add_to_the_defaults() {
    let scratch = Scratch::new(FEED, "properties = { delta.logRetentionDuration = 'interval 9 days' }");
    let defaults = "[defaults.dimension]\nproperties = { delta.enableChangeDataFeed = true }";
    scratch.edit("scd.toml", "[defaults.dimension]", defaults);
    scratch.write("in/1.csv", changes(0..1, "a", 1));
    scratch.ok(&["load"]);
    let commit = scratch.read(&format!("warehouse/dim/_delta_log/{:020}.json", 0));
    assert!(commit.contains(r#""delta.enableChangeDataFeed":"true""#), "{commit}");
    assert!(commit.contains(r#""delta.logRetentionDuration":"interval 9 days""#), "{commit}");
}

#[test]
fn a_change_that_is_a_load_late_needs_none_of_the_older_journal() {
    let scratch = Scratch::new(FEED, "noise = ['seen']");
    scratch.write("in/1.csv", changes(0..3, "a", 10));
    load(&scratch.project());
    let oldest = scratch.data_files("warehouse/_journal/source");
    scratch.write("in/2.csv", changes(0..3, "b", 20));
    load(&scratch.project());
    for name in oldest {
        std::fs::remove_file(scratch.path(&format!("warehouse/_journal/source/{name}"))).unwrap();
    }
    // The first splits a version, and the second takes back the change that ended one.
    scratch.write("in/3.csv", "id,v,seen,seq\n0,late,0,15\n1,a,0,20\n");
    assert_eq!(load(&scratch.project()).feeds[0].dimensions[0].counts.late, 1);
    assert_eq!(
        scratch.lines("SELECT id, v, valid_from, valid_to FROM dim WHERE id < 2 ORDER BY id, valid_from"),
        ["0,a,10,15", "0,late,15,20", "0,b,20,", "1,a,10,"]
    );
    assert_eq!(
        scratch.lines("SELECT id, valid_from, valid_to FROM moves.dim ORDER BY id"),
        ["0,15,20", "1,20,"]
    );
}
