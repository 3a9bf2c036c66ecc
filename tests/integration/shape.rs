//! Commands follow the options that shape a dimension, and mistakes in those options are refused.

use crate::support::{Scratch, assert_has};

const FEED: &str = "time = 'at'\ndelete_when = \"op = 'D'\"";
const SHAPE: &str = "names = { scd_id = 'SK', valid_from = 'starts', valid_to = 'ends', is_current = 'active' }\n\
                     open_end = 9999-12-31\ndeleted = 'gone'\nversion = 'n'";

/// Key 1 moves and is then deleted. Its move comes late.
fn loaded(options: &str) -> Scratch {
    let scratch = Scratch::new(FEED, options);
    scratch.write("in/1.csv", "id,city,op,at\n1,Oslo,I,2026-03-01\n2,Riga,I,2026-03-01\n1,,D,2026-03-05\n");
    scratch.ok(&["load"]);
    scratch.write("in/2.csv", "id,city,op,at\n1,Bern,U,2026-03-03\n");
    scratch.ok(&["load"]);
    scratch
}

fn csv(scratch: &Scratch, arguments: &[&str]) -> String {
    scratch.ok(&[arguments, &["--format", "csv"]].concat()).replace("T00:00:00Z", "")
}

#[test]
fn commands_follow_the_names_the_open_end_and_the_flag() {
    let scratch = loaded(SHAPE);
    assert_eq!(
        csv(&scratch, &["history", "dim", "1"]),
        "SK,id,city,starts,ends,active,n,gone,_changed\n\
         1,1,Oslo,2026-03-01,2026-03-03,false,1,false,\n\
         4,1,Bern,2026-03-03,2026-03-05,false,2,false,city\n\
         3,1,Bern,2026-03-05,9999-12-31,true,3,true,gone\n"
    );
    assert_has(&scratch.ok(&["history", "dim", "1"]), "2026-03-05  current");
    assert_has(&csv(&scratch, &["as-of", "dim", "9999-12-31", "2"]), "2,2,Riga");
    assert_has(&csv(&scratch, &["diff", "dim", "2026-03-04", "2026-03-06"]), "removed,1,city,Bern,");
    assert_has(&csv(&scratch, &["changes", "dim", "--since", "3"]), "insert,4,1,Bern");
    assert_has(&csv(&scratch, &["noise", "dim"]), "city,1,1");
    assert_has(&csv(&scratch, &["query", "SELECT starts, ends FROM moves.dim"]), "2026-03-03,2026-03-05");
    scratch.ok(&["verify"]);
    scratch.write("source.csv", "id,city\n2,Riga\n");
    scratch.ok(&["verify", "dim", "--against", "source.csv"]);
}

#[test]
fn valid_at_uses_the_names_of_the_dimension_behind_each_alias() {
    let scratch = loaded(&format!("{SHAPE}\n[dimensions.plain]"));
    let sql = "WITH shaped AS (SELECT * FROM dim) \
               SELECT s.city, p.city, a.n FROM shaped s JOIN plain p ON p.id = s.id JOIN as_of('dim', '2026-03-09') a ON a.id = s.id \
               WHERE valid_at(s, '2026-03-04') AND valid_at(p, '2026-03-02') AND s.id = 1";
    assert_eq!(scratch.lines(&sql.replace("p.city", "p.city AS earlier")), ["Bern,Oslo,3"]);
}

#[test]
fn a_rebuild_changes_the_shape_and_keeps_ids_and_moves() {
    let scratch = loaded("properties = { 'delta.enableChangeDataFeed' = true }");
    scratch.edit("scd.toml", "[dimensions.dim]", &format!("[dimensions.dim]\n{SHAPE}"));
    assert_has(&scratch.fails(2, &["load"]), "the rules have changed");
    scratch.ok(&["rebuild"]);
    assert_eq!(scratch.lines("SELECT sk FROM dim ORDER BY id, n"), ["1", "4", "3", "2"]);
    assert_eq!(
        csv(&scratch, &["query", "SELECT starts, ends, new_scd_id FROM moves.dim ORDER BY starts"]),
        "starts,ends,new_scd_id\n2026-03-03,2026-03-05,4\n2026-03-05,9999-12-31,3\n"
    );
    scratch.edit("scd.toml", SHAPE, "");
    scratch.ok(&["rebuild"]);
    assert_eq!(scratch.lines("SELECT scd_id FROM dim WHERE valid_to IS NULL"), ["2"]);
    scratch.ok(&["verify"]);
}

fn traces_in_dimension(scratch: &Scratch, text: &str) -> Vec<String> {
    scratch.traces_of(text).into_iter().filter(|path| !path.contains("_journal")).collect()
}

#[test]
fn a_masked_value_is_only_in_the_journal() {
    const FEED: &str = "properties = { 'delta.enableChangeDataFeed' = true }";
    let scratch =
        loaded(&format!("{FEED}\nderive.city = 'sha256(city)'\nprevious = ['city']\ndeleted = 'gone'"));
    assert!(!scratch.traces_of("Oslo").is_empty());
    assert_eq!(traces_in_dimension(&scratch, "Oslo"), [""; 0]);
    scratch.write("source.csv", "id,city\n2,Riga\n");
    scratch.ok(&["verify", "dim", "--against", "source.csv"]);

    let scratch = loaded(FEED);
    scratch.edit("scd.toml", FEED, &format!("{FEED}\nderive.city = 'sha256(city)'"));
    scratch.ok(&["rebuild"]);
    assert_eq!(traces_in_dimension(&scratch, "Oslo"), [""; 0]);
}

#[test]
fn a_salt_stays_out_of_the_table_and_another_asks_for_a_rebuild() {
    let scratch = Scratch::new(FEED, "derive.city = \"md5('${SALT}' || city)\"");
    scratch.write("in/1.csv", "id,city,op,at\n1,Oslo,I,2026-03-01\n");
    let load = |salt| scratch.finish(scratch.command(&["load"]).env("SALT", salt), "");
    assert_eq!(load("pepper").code, 0);
    assert_eq!(scratch.traces_of("pepper"), [""; 0]);
    assert_has(&load("cumin").stderr, "a variable in derive");
}

#[test]
fn a_derived_column_follows_a_wider_type() {
    let scratch = Scratch::new("time = 'at'", "derive.is_large = 'size / 2 > 1'\ncolumns = ['is_large']");
    scratch.write("in/1.jsonl", r#"{"id":1,"size":3,"at":"2026-03-01"}"#);
    scratch.ok(&["load"]);
    scratch.write("in/2.jsonl", r#"{"id":2,"size":0.5,"at":"2026-03-02"}"#);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT is_large FROM dim ORDER BY id"), ["true", "false"]);
}

#[test]
fn extracts_journal_the_columns_that_are_derived_from_and_no_others() {
    let scratch = Scratch::new("format = 'extract'", "derive.first = 'left(city, 1)'\ncolumns = ['first']");
    for (day, row) in [(1, "Oslo,a"), (2, "Oslo,b"), (3, "Riga,b")] {
        scratch.write(&format!("in/2026-03-0{day}.csv"), format!("id,city,note\n1,{row}\n"));
        scratch.ok(&["load"]);
    }
    assert_eq!(scratch.lines("SELECT first FROM dim ORDER BY valid_from"), ["O", "R"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM journal.source"), ["2"]);

    scratch.edit("scd.toml", "['first']", "['first', 'note']");
    assert_has(&scratch.run(&["rebuild"]).stderr, "the history of note may not be complete");
}

#[test]
fn the_unknown_member_has_its_values_in_their_columns_types() {
    let scratch = Scratch::new(
        "time = 'at'",
        &format!("{SHAPE}\nunknown_member = {{ id = -1, City = 'Unknown', since = 5 }}"),
    );
    scratch.write("in/1.jsonl", r#"{"id":1,"city":"Oslo","since":null,"at":"2026-03-01"}"#);
    scratch.ok(&["load"]);
    scratch.write("in/2.jsonl", r#"{"id":2,"city":"Riga","since":2001,"at":"2026-03-02"}"#);
    scratch.ok(&["load"]);
    let sql = "SELECT id, city, since, starts, ends, active, gone FROM dim WHERE sk = -1";
    assert_eq!(scratch.lines(sql), ["-1,Unknown,5,,9999-12-31T00:00:00Z,true,false"]);
    scratch.ok(&["verify"]);
}

#[test]
fn erasing_an_earlier_life_makes_the_next_one_the_first() {
    let scratch = Scratch::new(
        &format!("{FEED}\non_delete = 'forget'"),
        &format!("{SHAPE}\nfirst_valid_from = 1900-01-01"),
    );
    scratch.write(
        "in/1.csv",
        "id,city,op,at\n1,Oslo,I,2026-03-01\n1,,D,2026-03-02\n1,Bern,I,2026-03-03\n2,Riga,I,2026-03-01\n",
    );
    scratch.ok(&["load"]);
    scratch.write("in/2.csv", "id,city,op,at\n2,,D,2026-03-04\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT city, n, starts FROM dim"), ["Bern,1,1900-01-01T00:00:00Z"]);
    assert_eq!(scratch.traces_of("Oslo"), [""; 0]);
    scratch.ok(&["verify"]);
}

#[test]
fn a_first_start_is_read_in_the_feeds_zone_and_a_bad_one_can_be_passed_over() {
    let scratch = Scratch::new("time = 'at'\ntimezone = 'Europe/Oslo'", "first_valid_from = 'since'");
    scratch.write("in/1.csv", "id,since,at\n1,2020-01-02,2026-03-01\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT valid_from FROM dim"), ["2020-01-01T23:00:00Z"]);

    scratch.write("in/2.csv", "id,since,at\n2,long ago,2026-03-02\n");
    let message = scratch.fails(1, &["load"]);
    let option = &message[message.find("derive =").unwrap()..=message.rfind('}').unwrap()];
    scratch.edit("scd.toml", "[dimensions.dim]", &format!("[dimensions.dim]\n{option}"));
    scratch.ok(&["rebuild"]);
    assert_eq!(
        scratch.lines("SELECT valid_from FROM dim ORDER BY id"),
        ["2020-01-01T23:00:00Z", "2026-03-01T23:00:00Z"]
    );
}

#[test]
fn mistakes_are_refused_before_anything_is_written() {
    for (options, message) in [
        ("names = { valid_form = 'x' }", "did you mean `valid_from`?"),
        ("names = { valid_from = 'x' }\nversion = 'X'", "two columns called `X`"),
        ("deleted = '_scd_gone'", "cannot name a column"),
        ("version = 'city'", "the source has a column `city`"),
        ("open_end = 'never'", "`open_end`: \"never\""),
        ("open_end = 99", "`open_end` is a number"),
        ("first_valid_from = 'citty'", "did you mean `city`?"),
        ("columns = ['citty']", "did you mean `city`?"),
        ("columns = []\nprevious = ['city']", "add it to `columns`"),
        ("derive.id = 'upper(id)'", "part of the key"),
        ("derive.seen = 'now()'", "calls now()"),
        ("derive.both = 'concat(city, valid_from)'", "can read only id, valid_from"),
        ("unknown_member = { citty = 'x' }", "did you mean `city`?"),
    ] {
        let scratch = Scratch::new("time = 'at'", options);
        scratch.write("in/1.csv", "id,city,at\n1,Oslo,2026-03-01\n");
        assert_has(&scratch.fails(2, &["load"]), message);
        assert!(!scratch.path("warehouse/_journal/source/_delta_log").exists(), "{options}");
    }
}

const KEEP_IDS: &str =
    "bootstrap = { path = 'old.csv', valid_from = 'from', valid_to = 'to', id = 'sk', keep_ids = true }";

#[test]
fn kept_ids_stay_and_no_other_row_takes_one() {
    let scratch = Scratch::new(&format!("{FEED}\n{KEEP_IDS}"), "deleted = 'gone'");
    scratch.write(
        "old.csv",
        "sk,id,city,from,to\n4,1,Oslo,2026-01-01,2026-02-01\n0,1,Bern,2026-02-05,\n70,2,Riga,2026-01-01,\n",
    );
    scratch.write("in/1.csv", "id,city,op,at\n1,Bern,U,2026-03-01\n2,Graz,U,2026-03-01\n");
    scratch.ok(&["load"]);
    let expected = ["4", "4503599627370500", "0", "70", "72"];
    assert_eq!(scratch.lines("SELECT scd_id FROM dim ORDER BY id, valid_from"), expected);
    scratch.ok(&["rebuild"]);
    assert_eq!(scratch.lines("SELECT scd_id FROM dim ORDER BY id, valid_from"), expected);
    scratch.ok(&["verify"]);
}

#[test]
fn init_keeps_the_integer_keys_of_a_history() {
    let scratch = Scratch::empty();
    scratch.write(
        "customers.csv",
        "customer_sk,id,city,valid_from,valid_to,is_current\n\
         40,1,Oslo,2026-01-01,2026-02-01,false\n17,1,Bern,2026-02-01,,true\n23,2,Riga,2026-01-01,,true\n",
    );
    scratch.ok(&["init", "customers.csv"]);
    scratch.write("customers_extract_2026-03-01.csv", "id,city\n1,Bern\n2,Graz\n");
    scratch.ok(&["load"]);
    let sql = "SELECT least(customer_sk, 41) FROM dim_customers ORDER BY id, valid_from";
    assert_eq!(scratch.lines(sql), ["40", "17", "23", "41"]);
}

#[test]
fn a_test_case_is_shown_in_its_shape_and_with_its_future() {
    let scratch = Scratch::new(&format!("{FEED}\n{KEEP_IDS}"), SHAPE);
    scratch.write("tests/moving/bootstrap.csv", "sk,id,city,from,to\n2,1,Oslo,2026-01-01,\n");
    scratch.write("tests/moving/1.csv", "id,city,op,at\n1,Bern,U,2026-03-01\n1,,D,2050-01-01\n");
    scratch.ok(&["test", "--accept"]);
    assert_has(
        &scratch.read("tests/moving/expected.md"),
        "| 2050-01-01T00:00:00Z | 9999-12-31T00:00:00Z | true   | 3   | true",
    );
}

#[test]
fn ids_that_cannot_be_kept_are_refused() {
    for (id, message) in [
        ("7", "the id 7 more than once"),
        ("", "has no id"),
        ("a1", "whole numbers"),
        ("-1", "not between 0"),
    ] {
        let scratch = Scratch::new(&format!("time = 'at'\n{KEEP_IDS}"), "");
        scratch.write("old.csv", format!("sk,id,from,to\n7,1,2026-01-01,\n{id},2,2026-01-01,\n"));
        assert_has(&scratch.fails(1, &["load"]), message);
    }
    let scratch = loaded("");
    scratch.edit("scd.toml", FEED, &format!("{FEED}\n{KEEP_IDS}"));
    scratch.write("old.csv", "sk,id,from,to\n1,9,2026-01-01,\n");
    assert_has(&scratch.fails(2, &["load"]), "`keep_ids` comes too late");
}

#[test]
fn an_expectation_names_the_reason_and_passes_nulls_deletes_and_unsent_values() {
    let expect = "types.age = 'int'\nexpect = { adult = 'age >= 18', named = 'name IS NOT NULL' }";
    let scratch = Scratch::new(&format!("{FEED}\n{expect}"), "");
    scratch.write(
        "in/1.csv",
        "id,name,age,op,at\n1,A,,I,2026-03-01\n2,B,17,I,2026-03-01\n3,,,D,2026-03-01\n4,,30,I,2026-03-01\n",
    );
    scratch.write("in/2.csv", "id,age,op,at\n1,40,U,2026-03-02\n");
    assert_has(&scratch.fails(1, &["load"]), "in/1.csv, line 3: adult");
    scratch.edit("scd.toml", FEED, &format!("{FEED}\non_error = 'quarantine'"));
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines("SELECT line, reason FROM rejects.source ORDER BY line"),
        ["3,adult", "5,named"]
    );
    assert_eq!(scratch.lines("SELECT name, age FROM dim WHERE is_current"), ["A,40"]);
}
