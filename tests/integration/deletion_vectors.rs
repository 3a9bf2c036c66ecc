//! What is particular to tables with deletion vectors. The random tests draw the option too.

use std::time::{Duration, UNIX_EPOCH};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use serde_json::Value;

use crate::support::{Scratch, assert_has, load, query};

const FEED: &str = "sequence = 'seq'\ntypes = { id = 'int' }";
const TABLE: &str = "warehouse/dim";
const ALL_ROWS: &str = "SELECT * FROM dim ORDER BY id, valid_from";

fn deliver(scratch: &Scratch, keys: impl Iterator<Item = u32>, value: &str, sequence: u32) {
    let lines: String = keys.map(|key| format!("{key},{value}-{key},{sequence}\n")).collect();
    scratch.write(&format!("in/{sequence}-{value}.csv"), format!("id,v,seq\n{lines}"));
}

/// With 100 keys, of which the second load has changed every tenth.
fn marked_table(options: &str) -> Scratch {
    let scratch = Scratch::new(FEED, options);
    deliver(&scratch, 0..100, "first", 10);
    scratch.ok(&["load"]);
    deliver(&scratch, (0..100).step_by(10), "second", 20);
    scratch.ok(&["load"]);
    scratch
}

/// The actions of one kind in the table's last commit.
fn last_actions(scratch: &Scratch, kind: &str) -> Vec<Value> {
    let entries = std::fs::read_dir(scratch.path(&format!("{TABLE}/_delta_log"))).unwrap();
    let commits =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("json".as_ref()));
    let text = std::fs::read_to_string(commits.max().unwrap()).unwrap();
    let actions = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()[kind].take());
    actions.filter(|action| !action.is_null()).collect()
}

fn marked_rows(scratch: &Scratch) -> u64 {
    last_actions(scratch, "add").iter().filter_map(|add| add["deletionVector"]["cardinality"].as_u64()).sum()
}

fn vector_files(scratch: &Scratch) -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir(scratch.path(&format!("{TABLE}/_scd"))).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().contains("deletion_vector_")).collect()
}

#[test]
fn a_small_load_marks_rows_and_writes_only_their_successors() {
    for (kind, written_rows) in [("type = 1", 10), ("type = 2", 20), ("type = 3\nprevious = ['v']", 10)] {
        let scratch = marked_table(&format!("{kind}\ndeletion_vectors = true"));
        assert_eq!(marked_rows(&scratch), 10, "{kind}");
        let new_files =
            last_actions(&scratch, "add").into_iter().filter(|add| add["deletionVector"].is_null());
        let stats =
            new_files.map(|add| serde_json::from_str::<Value>(add["stats"].as_str().unwrap()).unwrap());
        assert_eq!(
            stats.map(|stats| stats["numRecords"].as_u64().unwrap()).sum::<u64>(),
            written_rows,
            "{kind}"
        );
        assert_eq!(scratch.lines(ALL_ROWS), marked_table(kind).lines(ALL_ROWS), "{kind}");
        assert_eq!(scratch.rows("SELECT count(*) AS n FROM dim")[0]["n"], 90 + written_rows);
        scratch.ok(&["verify"]);
    }
}

#[test]
fn the_table_property_turns_them_on_too() {
    assert_eq!(marked_rows(&marked_table("properties = { 'delta.enableDeletionVectors' = true }")), 10);
    assert_eq!(marked_rows(&marked_table("")), 0);
}

#[test]
fn turning_them_off_writes_the_table_without_any() {
    let scratch = marked_table("deletion_vectors = true");
    let rows = scratch.lines(ALL_ROWS);
    scratch.edit("scd.toml", "deletion_vectors = true", "");
    scratch.ok(&["load"]);
    assert_eq!(last_actions(&scratch, "remove").len(), 3);
    assert_eq!(marked_rows(&scratch), 0);
    assert_eq!(scratch.lines(ALL_ROWS), rows);
}

#[test]
fn an_erasure_reaches_rows_that_are_only_marked() {
    let scratch = marked_table("type = 1\ndeletion_vectors = true");
    assert!(scratch.traces_of("first-70").iter().any(|file| file.contains(TABLE)));
    scratch.ok(&["forget", "source", "70", "--yes"]);
    assert_eq!(scratch.traces_of("first-70"), Vec::<String>::new());
    assert_eq!(scratch.traces_of("second-70"), Vec::<String>::new());
    assert_eq!(scratch.lines("SELECT count(*), count(*) FILTER (WHERE v LIKE 'second%') FROM dim"), ["99,9"]);
}

#[test]
fn a_damaged_vector_stops_a_load_and_a_rebuild_repairs_it() {
    let scratch = marked_table("deletion_vectors = true");
    let rows = scratch.lines(ALL_ROWS);
    let file = vector_files(&scratch).remove(0);
    let mut bytes = std::fs::read(&file).unwrap();
    let last_row = bytes.len() - 6;
    bytes[last_row] ^= 1;
    std::fs::write(&file, bytes).unwrap();

    assert_has(&scratch.fails(1, &["query", ALL_ROWS]), "hecksum");
    deliver(&scratch, 1..2, "first", 30);
    assert_has(&scratch.fails(1, &["load"]), "the checksum of a deletion vector does not match");
    scratch.ok(&["rebuild", "dim"]);
    assert_eq!(scratch.lines(ALL_ROWS), rows);
}

#[test]
fn files_and_marks_do_not_pile_up() {
    let marking = Scratch::new(FEED, "deletion_vectors = true");
    let copying = Scratch::new(FEED, "");
    let mut random = fastrand::Rng::with_seed(1);
    let mut most_files = 0;
    for day in 0..60 {
        let keys: Vec<_> = if day == 0 { (0..3000).collect() } else { random.choose_multiple(0..3100, 20) };
        // Every tenth load is late, and so edits closed rows.
        let sequence = if day % 10 == 9 { 10 * day - 45 } else { 10 * day };
        for scratch in [&marking, &copying] {
            deliver(scratch, keys.iter().copied(), &format!("day{day}"), sequence);
            load(&scratch.project().with_memory((512 << 10) * rayon::current_num_threads()));
        }
        let status = marking.project().status().unwrap();
        most_files = most_files.max(status["files"].as_primitive::<Int64Type>().value(1));
    }
    assert_eq!(query(&marking.project(), ALL_ROWS), query(&copying.project(), ALL_ROWS));
    assert!(most_files < 60, "{most_files}");
    assert!((1..600).contains(&marked_rows(&marking)));
}

#[test]
fn a_vector_stays_while_a_version_within_the_retention_needs_it() {
    let scratch = marked_table("deletion_vectors = true");
    let in_use = vector_files(&scratch).remove(0);
    let age_the_table = || {
        for entry in walkdir::WalkDir::new(scratch.path(TABLE)).into_iter().map(Result::unwrap) {
            // A commit comes after its files.
            let is_commit = entry.path().extension() == Some("json".as_ref());
            let time = UNIX_EPOCH + Duration::from_secs(is_commit.into());
            std::fs::File::open(entry.path()).unwrap().set_modified(time).unwrap();
        }
    };
    age_the_table();
    deliver(&scratch, 1..2, "third", 30);
    scratch.ok(&["load"]);
    scratch.ok(&["maintain"]);
    assert!(in_use.exists());

    age_the_table();
    scratch.ok(&["maintain"]);
    assert!(!in_use.exists());
    scratch.ok(&["verify"]);
}
