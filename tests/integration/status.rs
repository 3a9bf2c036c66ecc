//! `scd status` for schedulers and dashboards: `--check`, its fields and its metrics.

use serde_json::{Value, json};

use crate::bucket::Bucket;
use crate::support::{Scratch, assert_has, assert_snapshot, wait_until};

fn loaded(feed: &str, dimension: &str) -> Scratch {
    let scratch = Scratch::new(&format!("sequence = 'seq'\n{feed}"), dimension);
    scratch.write("in/1.csv", "id,v,seq\n1,a,1\n");
    scratch.ok(&["load"]);
    scratch
}

fn status(scratch: &Scratch) -> Vec<Value> {
    serde_json::from_str(&scratch.ok(&["status", "--format", "json"])).unwrap()
}

/// Also checks that `--check` and the field `healthy` agree with them.
#[track_caller]
fn assert_states(scratch: &Scratch, expected: &[&str]) {
    let rows = status(scratch);
    assert_eq!(rows.iter().map(|row| &row["state"]).collect::<Vec<_>>(), expected, "{rows:?}");
    let is_healthy = expected.iter().all(|state| ["ok", "waiting"].contains(state));
    assert_eq!(rows.iter().all(|row| row["healthy"] == true), is_healthy);
    assert_eq!(scratch.run(&["status", "--check"]).code, i32::from(!is_healthy));
}

#[test]
fn input_that_waits_for_the_next_load_is_no_fault() {
    let scratch = loaded("", "");
    assert_states(&scratch, &["ok", "ok"]);
    scratch.write("in/2.csv", "id,v,seq\n1,b,2\n");
    assert_states(&scratch, &["waiting", "ok"]);
    assert_eq!(status(&scratch)[0]["lag"], 1);
    assert_eq!(status(&scratch)[0]["lag_unit"], "files");
}

#[test]
fn a_feed_fails_the_check_until_a_load_succeeds_even_with_nothing_new() {
    let scratch = loaded("", "");
    scratch.write("in/2.csv", "id,v,seq\n,b,2\n");
    let of_load = scratch.fails(1, &["load"]);
    assert_states(&scratch, &["failing", "ok"]);
    let feed = &status(&scratch)[0];
    let error = feed["error"].as_str().unwrap();
    assert_has(&of_load, &format!("source: {error}\nhint: {}", feed["hint"].as_str().unwrap()));
    assert_eq!(feed["failed_at"], scratch.now);
    assert_has(&scratch.fails(1, &["status", "--check"]), &format!("source: failing: {error}"));

    std::fs::remove_file(scratch.path("in/2.csv")).unwrap();
    scratch.ok(&["load", "--dry-run"]);
    assert_states(&scratch, &["failing", "ok"]);
    scratch.ok(&["load"]);
    scratch.write("in/3.csv", "id,v,seq\n1,c,3\n");
    assert_states(&scratch, &["waiting", "ok"]);
    assert_has(&scratch.ok(&["status", "--loads"]), "2.csv");
}

#[test]
fn a_followed_feed_recovers_too() {
    let scratch = loaded("", "");
    scratch.write("in/2.csv", "id,v,seq\n,b,2\n");
    let _following = scratch.follow();
    let check_gives = |code| scratch.run(&["status", "--check"]).code == code;
    wait_until(|| check_gives(1), || scratch.read("log"));
    std::fs::remove_file(scratch.path("in/2.csv")).unwrap();
    wait_until(|| check_gives(0), || scratch.read("log"));
}

#[test]
fn a_source_that_cannot_be_read_and_a_first_load_that_fails_are_noticed() {
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", "id,v,seq\n,a,1\n");
    scratch.fails(1, &["load"]);
    assert_states(&scratch, &["not_loaded", "not_loaded"]);
    std::fs::remove_dir_all(scratch.path("in")).unwrap();
    assert_states(&scratch, &["failing", "not_loaded"]);
}

#[test]
fn a_dimension_is_behind_until_a_load_and_blocked_until_a_rebuild() {
    let scratch = loaded("", "[dimensions.other]\ntype = 1");
    scratch.write("in/2.csv", "id,v,seq\n1,b,2\n");
    scratch.ok(&["load", "other"]);
    assert_states(&scratch, &["ok", "behind", "ok"]);
    assert_has(&scratch.fails(1, &["status", "--check"]), "dim: 1 change behind\nhint: `scd load`");
    scratch.ok(&["load"]);
    assert_states(&scratch, &["ok", "ok", "ok"]);

    scratch.edit("scd.toml", "type = 1", "type = 2");
    assert_states(&scratch, &["ok", "ok", "blocked"]);
    assert_has(status(&scratch)[2]["hint"].as_str().unwrap(), "`scd rebuild other`");
    scratch.ok(&["rebuild", "other"]);
    assert_states(&scratch, &["ok", "ok", "ok"]);
}

#[test]
fn a_dimension_that_a_load_could_not_write_is_blocked() {
    let mut scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", "id,v,seq\n1,a,1\n");
    assert_eq!(Bucket::serve(&scratch, "warehouse").run(&["load"]).code, 0);
    scratch.now = "2030-01-02T00:00:00Z".into();
    scratch.write("in/2.csv", "id,v,seq\n1,b,2\n");
    let bucket = Bucket::serve(&scratch, "warehouse");
    bucket.refuse(|request| request.method == "PUT" && request.path.contains("/dim/"));
    assert_eq!(bucket.run(&["load"]).code, 1);
    assert_states(&scratch, &["ok", "blocked"]);
    assert_has(status(&scratch)[1]["error"].as_str().unwrap(), "403");
}

#[test]
fn a_dimension_that_an_erasure_has_not_reached_is_behind() {
    let scratch = loaded("", "");
    scratch.edit("scd.toml", "[dimensions.dim]", "[dimensions.other]");
    scratch.ok(&["forget", "source", "1", "--yes"]);
    scratch.edit("scd.toml", "[dimensions.other]", "[dimensions.dim]");
    assert_states(&scratch, &["ok", "behind"]);
    scratch.ok(&["load"]);
    assert_states(&scratch, &["ok", "ok"]);
}

#[test]
fn upkeep_leaves_every_table_healthy() {
    let scratch = loaded("", "");
    scratch.write("in/2.csv", "id,v,seq\n2,b,2\n3,c,3\n");
    for command in [
        &["load"][..],
        &["maintain"],
        &["forget", "source", "2", "--yes"],
        &["retract", "source", "--origin", "in/2.csv", "--yes"],
    ] {
        scratch.ok(command);
        assert_states(&scratch, &["ok", "ok"]);
    }
}

#[test]
fn only_a_load_with_changes_makes_a_feed_fresh() {
    let mut scratch = loaded("fresh_within = '26 hours'", "");
    scratch.now = "2030-01-02T02:00:00Z".into();
    assert_states(&scratch, &["ok", "ok"]);
    scratch.now = "2030-01-02T02:00:01Z".into();
    // More of them than the journal lists.
    for number in 2..24 {
        scratch.write(&format!("in/{number}.csv"), format!("id,v,seq{}", "\n".repeat(number)));
        scratch.ok(&["load"]);
    }
    assert_states(&scratch, &["stale", "ok"]);
    assert_eq!(status(&scratch)[0]["changed_at"], "2030-01-01T00:00:00Z");
    assert_has(
        &scratch.fails(1, &["status", "--check"]),
        "source: stale: it has had no changes since 2030-01-01",
    );

    scratch.write("in/24.csv", "id,v,seq\n1,b,2\n");
    scratch.ok(&["load"]);
    assert_states(&scratch, &["ok", "ok"]);
}

#[test]
fn a_fact_table_names_the_dimension_that_it_waits_for() {
    let fact = "[facts.fact]\nfeed = 'sales'\ntime = 'at'\nkeys.sk = { dimension = 'dim', on = { customer = 'id' } }";
    let scratch =
        Scratch::new("time = 'at'", &format!("[feeds.sales]\npath = 'sales/'\ntime = 'at'\n{fact}"));
    scratch.write("in/1.csv", "id,v,at\n1,a,2024-01-01\n");
    scratch.write("sales/1.csv", "id,customer,at\n1,1,2024-02-01\n");
    scratch.ok(&["load"]);
    assert_states(&scratch, &["ok", "ok", "ok", "ok"]);
    scratch.write("in/2.csv", "id,v,at\n1,b,2024-01-15\n");
    scratch.write("sales/2.csv", "id,customer,at\n2,1,never\n");
    scratch.fails(1, &["load"]);
    assert_states(&scratch, &["ok", "ok", "failing", "behind"]);
    assert_eq!(status(&scratch)[3]["waits_for"], json!(["dim"]));

    scratch.edit("sales/2.csv", "never", "2024-02-02");
    scratch.ok(&["load"]);
    scratch.ok(&["forget", "source", "1", "--yes"]);
    assert_states(&scratch, &["ok", "ok", "ok", "ok"]);
}

#[test]
fn metrics_replace_their_file_and_leave_nothing_beside_it() {
    let scratch = loaded("fresh_within = '26 hours'", "");
    scratch.write("in/2.csv", "id,v,seq\n1,b,2\n");
    let printed = scratch.ok(&["status", "--prometheus"]);
    scratch.write("metrics/scd.prom", "old");
    assert_eq!(scratch.ok(&["status", "--check", "--prometheus", "metrics/scd.prom"]), "");
    assert_eq!(scratch.read("metrics/scd.prom"), printed);
    assert_eq!(std::fs::read_dir(scratch.path("metrics")).unwrap().count(), 1);
    // Sizes depend on the version of the Parquet library.
    insta::with_settings!({ filters => vec![(r"(?m)^(\w+_size_bytes\S+) \d+", "$1 0")] }, {
        assert_snapshot("commands/prometheus", &printed);
    });
}
