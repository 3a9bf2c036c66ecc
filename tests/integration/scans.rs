//! What a query reads of a table, and what it does when memory is short.
//!
//! `tests/engines/test_queries.py` checks the answers against DuckDB's.

use std::fmt::Write;

use itertools::Itertools;

use crate::support::{Scratch, assert_has};

/// 40,000 keys in several files. A second load gives every hundredth key another plan, by a deletion vector.
pub fn marked_table() -> Scratch {
    let scratch = Scratch::new("time = 'at'\ntypes = { id = 'bigint' }", "deletion_vectors = true");
    for (day, plan, step) in [(1, "free", 1), (2, "pro", 100)] {
        let mut rows = String::from("id,plan,note,at\n");
        for id in (0..40_000).step_by(step) {
            writeln!(rows, "{id},{plan},{id:0>200},2024-01-0{day}").unwrap();
        }
        scratch.write(&format!("in/{day}.csv"), rows);
        scratch.ok(&["load", "--memory", "32MiB", "--threads", "2"]);
    }
    let vectors = std::fs::read_dir(scratch.path("warehouse/dim/_scd")).unwrap();
    assert!(vectors.map(Result::unwrap).any(|file| file.path().extension().unwrap() == "bin"));
    scratch
}

/// Each with its one row.
pub const QUESTIONS: [(&str, &str); 5] = [
    ("SELECT count(*), count(valid_to), count(DISTINCT id) FROM dim", "40400,400,40000"),
    ("SELECT plan, count(*) FROM as_of('dim', '2024-01-01') GROUP BY plan", "free,40000"),
    ("SELECT string_agg(plan, ' ' ORDER BY valid_from) FROM dim WHERE id = 20000", "free pro"),
    ("SELECT count(*) FROM journal.source WHERE ('{\"a\":\"' || plan || '\"}') ->> 'a' = 'pro'", "400"),
    (
        "SELECT count(*) FROM (SELECT plan, lag(plan) OVER (PARTITION BY id ORDER BY valid_from) AS old FROM dim) \
         WHERE old <> plan",
        "400",
    ),
];

#[test]
fn marked_rows_are_left_out_and_the_stored_order_is_used() {
    let scratch = marked_table();
    for (sql, row) in QUESTIONS {
        assert_eq!(scratch.lines(sql), [row], "{sql}");
    }
    let plan = |sql: &str| scratch.ok(&["query", "--threads", "2", &format!("EXPLAIN {sql}")]);
    assert_has(
        &plan("SELECT * FROM dim WHERE id = 20001 AND is_current AND valid_from < '2024-01-02'"),
        "ScanExec: files=1,",
    );
    for sql in ["SELECT * FROM dim ORDER BY id", "SELECT id, count(*) FROM dim GROUP BY id", QUESTIONS[4].0] {
        let plan = plan(sql);
        assert_has(&plan, "in key order");
        assert!(!plan.contains("SortExec") && !plan.contains("Hash("), "{plan}");
    }
}

#[test]
fn many_facts_are_joined_by_look_up_and_few_by_hashing() {
    let scratch = marked_table();
    let join = |count: usize| {
        format!(
            "SELECT count(*), count(d.plan), count(*) FILTER (WHERE d.plan = 'pro') \
             FROM (SELECT id, valid_from AS ordered_at FROM dim WHERE id < {count}) f \
             LEFT JOIN dim d ON d.id = f.id - 100 AND valid_at(d, f.ordered_at)"
        )
    };
    let plan = |sql: &str| scratch.ok(&["query", &format!("EXPLAIN {sql}")]);
    assert_has(&plan(&join(40_000)), "LookupJoinExec");
    assert_eq!(scratch.lines(&join(40_000)), ["40400,40299,399"]);
    assert_has(&plan(&join(20)), "HashJoinExec");
}

#[test]
fn a_join_by_look_up_takes_keys_far_apart_and_keys_with_many_versions() {
    let scratch =
        Scratch::new("time = 'at'\ntypes = { id = 'bigint', n = 'bigint' }", "unknown_member = true");
    let mut rows = format!("id,n,at\n{},0,2024-01-01\n{},0,2024-01-01\n", i64::MIN, i64::MAX);
    for n in 0..200 {
        writeln!(rows, "7,{n},{}-01-01", 1800 + n).unwrap();
    }
    scratch.write("in/1.csv", rows);
    scratch.ok(&["load"]);
    let join = "SELECT count(*), sum(b.n) FROM dim a JOIN dim b ON a.id = b.id AND a.n <= b.n";
    assert_has(&scratch.ok(&["query", &format!("EXPLAIN {join}")]), "LookupJoinExec");
    assert_eq!(scratch.lines(join), ["20102,2666600"]);
}

#[test]
fn text_is_found_in_whichever_page_it_lies() {
    let scratch = marked_table();
    for id in [0, 101, 20_000, 39_999] {
        let found = scratch.lines(&format!("SELECT DISTINCT id FROM dim WHERE note = '{id:0>200}'"));
        assert_eq!(found, [id.to_string()]);
    }
    assert_eq!(scratch.lines("SELECT count(*) FROM dim WHERE note LIKE '%0_999'"), ["10"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM dim WHERE note LIKE '000%' AND plan = 'pro'"), ["400"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM dim WHERE plan = 'fre'"), ["0"]);
}

#[test]
fn a_row_that_one_condition_rules_out_cannot_fail_the_next() {
    let scratch = crate::queries::four_hundred_keys();
    assert_eq!(scratch.lines("SELECT count(*) FROM dim WHERE id <> 7 AND 10 / (id - 7) > 4"), ["2"]);
}

#[test]
fn sorts_and_joins_larger_than_the_memory_spill() {
    let scratch = marked_table();
    let lines = |sql| scratch.ok(&["query", "--memory", "64MiB", "--threads", "2", "--format", "csv", sql]);
    let wide = "(SELECT id, repeat(note, 10) AS text FROM dim WHERE is_current)";
    let join = format!(
        "SELECT count(*), max(length(a.text) + length(b.text)) FROM {wide} a JOIN {wide} b ON a.id = b.id + 1"
    );
    assert_has(&lines(&join), "\n39999,4000\n");
    let sort = format!("SELECT id FROM {wide} ORDER BY text DESC");
    assert_eq!(lines(&sort).lines().count(), 40_001);
}

#[test]
fn not_in_and_a_join_that_follows_other_rows_spill_too() {
    let scratch = marked_table();
    let lines =
        |sql: &str| scratch.ok(&["query", "--memory", "16MiB", "--threads", "2", "--format", "csv", sql]);
    let many = "(SELECT id * 20 + value AS id FROM dim, range(20) WHERE is_current)";
    let not_in = format!("SELECT count(*) FROM {many} WHERE id NOT IN (SELECT id + 5 FROM {many})");
    assert_has(&lines(&not_in), "\n5\n");
    let join = "SELECT a.id FROM dim a JOIN dim b ON a.note = b.note AND a.plan > b.plan AND a.valid_from > b.valid_from";
    assert_eq!(lines(&format!("SELECT -1 AS id UNION ALL {join}")).lines().count(), 402);
}

#[test]
fn as_of_takes_two_thousand_columns_in_little_memory() {
    let scratch = Scratch::new("time = 'at'", "");
    let columns = 0..1990;
    let mut rows = format!("id,at,{}\n", columns.clone().map(|column| format!("c{column}")).join(","));
    for id in 0..1000 {
        writeln!(rows, "{id},2024-01-01,{}", columns.clone().map(|column| (id + column) % 10).join(","))
            .unwrap();
    }
    scratch.write("in/1.csv", rows);
    scratch.ok(&["load"]);
    let found = scratch.ok(&[
        "as-of",
        "dim",
        "2024-02-01",
        "--memory",
        "256MiB",
        "--threads",
        "2",
        "--format",
        "csv",
    ]);
    assert_eq!(found.lines().count(), 1001);
}
