//! The hints about input, options and queries that are too large.

use itertools::Itertools;

use super::{Case, EXTRACT};
use crate::support::{Scratch, assert_has};

/// A record with its `id`, and a field for each of the numbers.
fn record_with_fields(numbers: std::ops::Range<usize>) -> String {
    let fields = numbers.map(|number| format!("\"day_{number}\":1")).join(",");
    format!("{{\"id\":1,{fields}}}\n")
}

#[test]
fn field_names_that_carry_data() {
    let nested = r#"{"id":1,"days":{"day_1":1,"day_2000":1}}"#;
    Case::new(EXTRACT)
        .with_file("a.jsonl", record_with_fields(0..2001))
        .hints("field names do not carry data")
        .with_file("a.jsonl", nested)
        .gives("days ->> 'day_2000'", &["1"]);
    Case::new(EXTRACT)
        .with_file("2024-03-01.jsonl", record_with_fields(0..10))
        .loaded()
        .with_file("2024-03-02.jsonl", record_with_fields(10..2005))
        .hints("field names do not carry data")
        .with_file("2024-03-02.jsonl", nested)
        .gives("days ->> 'day_2000'", &["", "1"]);
}

#[test]
fn joins_with_too_many_columns() {
    let joins =
        (1..=20).map(|number| format!("{{ feed = 'days', on = {{ id = 'id' }}, prefix = 'j{number}_' }}"));
    let scratch = Scratch::new("", &format!("join = [{}]\n[feeds.days]\npath = 'days/'", joins.format(", ")));
    scratch.write("in/1.jsonl", r#"{"id":1}"#);
    scratch.write("days/1.jsonl", record_with_fields(0..101));
    assert_has(&scratch.fails(2, &["load"]), "in each join's `columns`");
    scratch.edit("scd.toml", "prefix =", "columns = ['day_7'], prefix =");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id, j20_day_7 FROM dim WHERE is_current"), ["1,1"]);
}

#[test]
fn a_value_that_nests_too_deeply() {
    let value = "[".repeat(300) + &"]".repeat(300);
    Case::new(EXTRACT)
        .with_file("a.jsonl", format!("{{\"id\":1,\"v\":{value}}}\n"))
        .hints("send the value as a string")
        .with_file("a.jsonl", format!("{{\"id\":1,\"v\":\"{value}\"}}\n"))
        .gives("v", &[&value]);
}

#[test]
fn a_record_that_is_a_long_list_of_rows() {
    let note = "x".repeat(1 << 20);
    let rows = (0..80).map(|id| format!("{{\"id\":{id},\"note\":\"{note}\"}}")).join(",");
    Case::new("format = 'extract'\nexclude = ['note']\nwhere = 'id = 79'")
        .with_file("a.json", format!("{{\"items\":[{rows}]}}"))
        .follow_with("name that in `unwrap`", "unwrap = 'items'")
        .gives("id", &["79"]);
}

#[test]
fn an_expression_that_is_too_long() {
    let among = |ids: std::ops::Range<u32>| format!("id IN ('{}')", ids.format("', '"));
    let [first, second] = [among(1000..1300), among(1300..1600)];
    Case::new(&format!("time = 'at'\ndelete_when = \"{first} OR {second}\""))
        .with_file("a.csv", "id,at\n1400,2024-03-01\n7,2024-03-01\n")
        .follow_with(
            "compute part of it in `derive`",
            &format!("derive = {{ is_early = \"{first}\" }}\ndelete_when = \"is_early OR {second}\""),
        )
        .gives("id", &["7"]);
}

#[test]
fn a_query_that_needs_more_memory() {
    let scratch = Scratch::new("", "");
    let sql = "SELECT length(string_agg(repeat('x', 1000000), '')) FROM range(40)";
    assert_has(&scratch.fails(1, &["query", sql, "--memory", "16MiB"]), "allow more with --memory");
    assert_has(&scratch.ok(&["query", sql, "--memory", "1GiB"]), "40000000");
}
