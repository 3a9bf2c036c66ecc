//! Feeds from real connectors must give the states that their databases went through.

use serde_json::Value;

use crate::support::{Scratch, assert_snapshot, load, query, repository};

const SHOP: &str = "examples/shop/feeds/customers/0001.jsonl";
const DEBEZIUM: &str = "format = 'debezium'";

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

/// Loads the feed whole, in small files, and in small files from last to first.
fn check(name: &str, feed: &str, path: &str, truth: &str) {
    let expected: Vec<Value> = read(&format!("tests/recorded/{truth}.versions.jsonl"))
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    let columns = expected[0].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(", ");
    let text = read(path);
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    for (size, is_reversed) in [(lines.len(), false), (5, false), (4, true)] {
        let scratch = Scratch::new(feed, "noise = ['last_viewed_*']");
        let mut files: Vec<_> = lines.chunks(size).map(<[_]>::concat).collect();
        if is_reversed {
            files.reverse();
        }
        for (number, file) in files.iter().enumerate() {
            scratch.write(&format!("in/{number}.jsonl"), file);
            load(&scratch.project());
        }
        let found = query(&scratch.project(), &format!("SELECT {columns} FROM dim ORDER BY id, valid_from"));
        assert_eq!(found, expected, "in files of {size} lines");
        if files.len() == 1 {
            let table = scratch.ok(&["query", "SELECT * FROM dim ORDER BY id, valid_from"]);
            let sql =
                if table.contains("bio") { "SELECT * REPLACE (left(bio, 20) AS bio)" } else { "SELECT *" };
            let table = scratch.ok(&["query", &format!("{sql} FROM dim ORDER BY id, valid_from")]);
            assert_snapshot(
                &format!("recorded/{name}"),
                &format!("{path}, with noise = [\"last_viewed_*\"]\n\n{table}"),
            );
        }
    }
}

#[test]
fn debezium_postgres() {
    check("debezium-postgres", DEBEZIUM, SHOP, "pg-customers");
}

#[test]
fn debezium_mysql() {
    check("debezium-mysql", DEBEZIUM, "tests/recorded/mysql-customers.jsonl", "mysql-customers");
}

#[test]
fn debezium_mysql_with_swapped_keys_and_transactions_that_come_again() {
    let tables: Vec<Vec<String>> = read("tests/recorded/mysql-seats.tables.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let text = read("tests/recorded/mysql-seats.jsonl");
    let time_of = |line: &str| line.parse::<Value>().unwrap()["source"]["ts_us"].as_i64();
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    for key in ["id", "code"] {
        let scratch = Scratch::new(&format!("{DEBEZIUM}\nkey = '{key}'"), "");
        for (number, transaction) in lines.chunk_by(|a, b| time_of(a) == time_of(b)).enumerate() {
            scratch.write(&format!("in/{number}.jsonl"), transaction.concat().repeat(2));
        }
        load(&scratch.project());
        scratch.write("in/again.jsonl", &text);
        load(&scratch.project());

        let rows = scratch.lines(
            "WITH times AS (SELECT valid_from AS t FROM dim UNION SELECT valid_to FROM dim WHERE NOT is_current) \
             SELECT t, id, code, holder FROM times LEFT JOIN dim ON valid_from <= t AND (is_current OR t < valid_to) ORDER BY t, id",
        );
        let rows: Vec<_> = rows.iter().map(|row| row.split_once(',').unwrap()).collect();
        let mut found: Vec<Vec<&str>> = Vec::new();
        for table in rows.chunk_by(|a, b| a.0 == b.0) {
            found.push(table.iter().map(|(_, row)| *row).filter(|row| *row != ",,").collect());
        }
        assert_eq!(found, tables, "by {key}");
    }
}

#[test]
fn debezium_update_with_a_lower_lsn_than_its_snapshot() {
    check("debezium-snapshot-race", DEBEZIUM, "tests/recorded/pg-snapshot-race.jsonl", "pg-snapshot-race");
}

#[test]
fn debezium_flattened() {
    check("debezium-flattened", DEBEZIUM, "tests/recorded/pg-unwrapped.jsonl", "pg-unwrapped");
}

#[test]
fn wal2json_after_a_dump() {
    let dump = repository("tests/recorded/wal2json-initial.json");
    let feed = format!(
        "format = 'wal2json'\nbootstrap = {{ path = {dump:?}, time = 2026-01-01 }}\ntypes = {{ last_viewed_at = 'timestamp' }}"
    );
    check("wal2json", &feed, "tests/recorded/wal2json-customers.jsonl", "pg-customers");
}

#[test]
fn declared_types_give_what_the_schema_does() {
    let types = "[feeds.source.types]\nid = 'int'\nc_smallint = 'smallint'\nc_int = 'int'\nc_numeric = 'decimal(12,2)'\n\
        c_numeric_free = 'decimal'\nc_real = 'float'\nc_date = 'date'\nc_time = 'time'\nc_timestamp = 'timestamp_ntz'\n\
        c_timestamptz = 'timestamp'\nc_bytea = 'binary'\nc_int_array = 'int[]'\nc_text_array = 'string[]'";
    let [with_schema, bare] = [("schema", ""), ("bare", types)].map(|(name, types)| {
        let scratch = Scratch::new(&format!("{DEBEZIUM}\n{types}"), "");
        scratch.write("in/1.jsonl", read(&format!("tests/recorded/pg-types-{name}.jsonl")));
        scratch.ok(&["load"]);
        let values = scratch.ok(&[
            "query",
            "--format",
            "jsonl",
            "SELECT * EXCLUDE (valid_from, valid_to) FROM dim ORDER BY id, scd_id",
        ]);
        scratch.ok(&["query", "DESCRIBE dim"]) + &values
    });
    assert_eq!(bare, with_schema);
    assert_snapshot("recorded/debezium-types", &with_schema);
}
