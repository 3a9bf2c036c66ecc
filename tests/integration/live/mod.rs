//! Kafka, PostgreSQL and Delta as sources, and `--follow`.

mod applications;
mod connections;
mod database;
mod delta;
mod failover;
mod foreign_keys;
mod kafka;
mod lagging_broker;
mod ownership;
mod polling;
mod postgres_options;
mod recopy;
mod server;
mod server_hints;
mod slot;
mod star;

use crate::support::{Scratch, assert_has, wait_until};

#[test]
fn a_followed_folder_outlasts_a_bad_file_and_ends_on_sigterm() {
    let scratch = Scratch::new("sequence = 'seq'\ntypes = { id = 'int' }", "");
    let deliver = |name: &str, rows: &str| {
        scratch.write("in/.next", format!("id,v,seq\n{rows}\n"));
        std::fs::rename(scratch.path("in/.next"), scratch.path(name)).unwrap();
    };
    let following = scratch.follow();
    deliver("in/1.csv", "1,a,1");
    scratch.wait_for("SELECT v FROM dim", &["a"]);
    deliver("in/2.csv", "one,b,2");
    wait_until(|| scratch.read("log").contains("is not a whole number"), || scratch.read("log"));
    deliver("in/2.csv", "1,b,2");
    scratch.wait_for("SELECT v FROM dim ORDER BY valid_from", &["a", "b"]);
    assert_eq!(following.terminate(), Some(0));

    let events: Vec<serde_json::Value> =
        scratch.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().any(|event| event["message"] == "merged" && event["new_versions"] == 1));
    assert!(events.iter().any(|event| event["level"] == "ERROR" && event["kind"] == "Input"));
}

#[test]
fn following_gives_up_on_what_only_the_configuration_can_mend() {
    let scratch = Scratch::new("sequence = 'seq'\npath = '-'", "");
    assert_has(&scratch.fails(2, &["load", "--follow"]), "standard input cannot be followed");
}

#[test]
fn a_source_is_checked_before_it_is_reached() {
    for (feed, message) in [
        ("path = 'in'\ndelta = 'table'", "only one of"),
        ("kafka = { topic = 't' }", "needs `brokers` and `topic`"),
        ("postgres = { url = 'u', slot = 's' }", "needs a `publication`"),
        ("postgres = { url = 'u' }\ntable = 't'", "nothing says how to read"),
        ("postgres = { url = 'u', poll = 'at' }", "`table` or a `query`"),
        ("delta = 'table'\nformat = 'debezium'", "a format of its own"),
        ("postgres = { url = 'postgres://u:hunter2@[', poll = 'at' }\ntable = 't'", "cannot use the `url`"),
        (
            "kafka = { brokers = '127.0.0.1:1', topic = 't', properties = { sasl.pasword = 'hunter2' } }",
            "sasl.pasword is unknown",
        ),
        (
            "kafka = { brokers = '127.0.0.1:1', topic = 't', properties = { enable.auto.commit = true } }",
            "cannot be changed",
        ),
    ] {
        let messages = Scratch::new(feed, "").fails(2, &["load"]);
        assert_has(&messages, message);
        assert!(!messages.contains("hunter2"));
    }
}

#[test]
fn a_test_case_stands_in_for_a_log_with_plain_rows() {
    let scratch =
        Scratch::new("postgres = { url = 'unused', slot = 's', publication = 'p' }\ntable = 't'", "");
    scratch.write("tests/gone/source.csv", "id,v,_op,_time\n1,a,insert,2024-01-01\n1,,delete,2024-01-02\n");
    scratch.ok(&["test", "--accept"]);
    assert_has(&scratch.read("tests/gone/expected.md"), "2024-01-02");
}
