//! The hints about object stores, damaged files and other writers.

use std::io::Write;

use crate::bucket::Bucket;
use crate::support::{Scratch, assert_has};

const ROWS: &str = "SELECT id, v FROM dim";

fn with_one_row(dimension: &str) -> Scratch {
    let scratch = Scratch::new("time = 'at'", dimension);
    scratch.write("in/1.csv", "id,v,at\n1,a,2024-03-01\n");
    scratch
}

#[test]
fn credentials_in_a_location() {
    let scratch = with_one_row("");
    let bucket = Bucket::serve(&scratch, "warehouse");
    scratch.edit("bucket.toml", "s3://", "s3://test:not-a-secret@");
    assert_has(&bucket.run(&["load"]).stderr, "put credentials in the environment");
    scratch.edit("bucket.toml", "test:not-a-secret@", "");
    assert_eq!(bucket.run(&["load"]).code, 0);
    assert_eq!(scratch.lines(ROWS), ["1,a"]);
}

#[test]
fn an_endpoint_without_tls() {
    let scratch = with_one_row("");
    let bucket = Bucket::serve(&scratch, "warehouse");
    let mut load = scratch.command(&["load", "--config", "bucket.toml"]);
    load.env("AWS_ENDPOINT", &bucket.endpoint);
    load.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "not-a-secret");
    assert_has(&scratch.finish(&mut load, "").stderr, "needs AWS_ALLOW_HTTP");
    assert_eq!(scratch.finish(load.env("AWS_ALLOW_HTTP", "true"), "").code, 0);
    assert_eq!(scratch.lines(ROWS), ["1,a"]);
}

#[test]
fn a_result_that_is_to_go_to_a_store() {
    let scratch = with_one_row("[tables]\nresult = 'result'");
    let bucket = Bucket::serve(&scratch, "warehouse");
    scratch.ok(&["load"]);
    let save_at = |url| bucket.run(&["query", ROWS, "--output", url]);
    assert_has(&save_at("s3://bucket/result").stderr, "end the URL with /");
    assert_eq!(save_at("s3://bucket/result/").code, 0);
    assert_eq!(scratch.lines("SELECT id, v FROM result"), ["1,a"]);
}

/// Overwrites the first values in the table's file. Returns its name and what it held.
fn damage(scratch: &Scratch, table: &str) -> (String, Vec<u8>) {
    let name = format!("{table}/{}", scratch.data_files(table).pop_first().unwrap());
    let intact = std::fs::read(scratch.path(&name)).unwrap();
    let mut damaged = intact.clone();
    damaged[4..200].fill(7);
    scratch.write(&name, damaged);
    (name, intact)
}

#[test]
fn a_damaged_journal_is_put_back() {
    let scratch = with_one_row("");
    scratch.ok(&["load"]);
    let (name, backup) = damage(&scratch, "warehouse/_journal/source");
    assert_has(&scratch.fails(1, &["rebuild"]), "put the file back from a backup");
    scratch.write(&name, backup);
    scratch.ok(&["rebuild"]);
    assert_eq!(scratch.lines(ROWS), ["1,a"]);
}

#[test]
fn a_damaged_journal_of_a_join_is_made_anew() {
    let scratch = with_one_row(
        "join = [{ feed = 'towns', on = { id = 'id' }, prefix = 'town_' }]\n[feeds.towns]\ntime = 'at'",
    );
    scratch.ok(&["load"]);
    damage(&scratch, "warehouse/_joined/dim");
    assert_has(
        &scratch.fails(1, &["verify"]),
        "delete [project]/warehouse/_joined/dim and run `scd rebuild dim`",
    );
    std::fs::remove_dir_all(scratch.path("warehouse/_joined/dim")).unwrap();
    scratch.ok(&["rebuild", "dim"]);
    scratch.ok(&["verify"]);
    assert_eq!(scratch.lines("SELECT id, town_v FROM dim"), ["1,a"]);
}

#[test]
fn a_damaged_dimension_is_verified_and_rebuilt() {
    let scratch = with_one_row("[tables]\nshops = 'warehouse/dim'");
    scratch.ok(&["load"]);
    damage(&scratch, "warehouse/dim");
    assert_has(&scratch.fails(1, &["query", "SELECT * FROM shops"]), "`scd verify` says what to do");
    assert_has(&scratch.fails(1, &["verify"]), "`scd rebuild dim`");
    scratch.ok(&["rebuild", "dim"]);
    assert_eq!(scratch.lines(ROWS), ["1,a"]);
}

#[test]
fn a_load_from_standard_input_that_loses_a_race() {
    let scratch = Scratch::new("path = '-'\ntime = 'at'", "");
    let rows = format!("id,v,at\n1,{},2024-03-01\n", "a".repeat(1 << 20));
    let mut slow = scratch.command(&["load"]).spawn().unwrap();
    // That is more than a pipe holds, so the load has opened its tables and begun to read.
    slow.stdin.as_mut().unwrap().write_all(rows.as_bytes()).unwrap();
    assert_eq!(scratch.finish(&mut scratch.command(&["load"]), "id,v,at\n2,b,2024-03-01\n").code, 0);
    assert_has(&String::from_utf8(slow.wait_with_output().unwrap().stderr).unwrap(), "run the command again");
    assert_eq!(scratch.finish(&mut scratch.command(&["load"]), rows).code, 0);
    assert_eq!(scratch.lines("SELECT id FROM dim ORDER BY id"), ["1", "2"]);
}
