//! Expressions: their variables stay secret, and they give the same answer each time.

use crate::support::{Ran, Scratch, assert_has};

const SECRET: &str = "s3cret-pepper";

fn run(scratch: &Scratch, secret: &str, arguments: &[&str]) -> Ran {
    scratch.finish(scratch.command(arguments).env("PEPPER", secret), "")
}

fn with_rows(feed: &str, dimension: &str) -> Scratch {
    let scratch = Scratch::new(&format!("sequence = 'seq'\n{feed}"), dimension);
    scratch.write("in/1.csv", "id,v,seq\nann,a,1\n");
    scratch
}

#[test]
fn a_variable_in_an_expression_reaches_no_message() {
    for (feed, dimension) in [
        ("derive = { d = \"missing || '${PEPPER}'\" }", ""),
        ("derive = { d = \"v || ${PEPPER}\" }", ""),
        ("derive = { d = \"v || '${PEPPER}' (\" }", ""),
        ("derive = { d = \"CAST(v || '${PEPPER}' AS INT)\" }", ""),
        ("delete_when = \"CAST('${PEPPER}' AS INT) > 0\"", ""),
        ("", "apply_when = \"missing = '${PEPPER}'\""),
        ("", "apply_when = \"CAST(v || '${PEPPER}' AS INT) > 0\""),
    ] {
        let scratch = with_rows(feed, dimension);
        let ran = run(&scratch, SECRET, &["load"]);
        assert_ne!(ran.code, 0, "{feed}{dimension}");
        let shown = ran.stdout + &ran.stderr;
        assert!(!shown.contains("s3cret"), "{shown}");
        assert_eq!(scratch.traces_of("s3cret"), [""; 0], "{feed}{dimension}");
    }
}

#[test]
fn a_variable_in_a_rule_reaches_no_table_and_its_change_is_noticed() {
    let scratch =
        with_rows("derive = { d = \"md5(v || '${PEPPER}')\" }", "apply_when = \"v <> '${PEPPER}'\"");
    assert_eq!(run(&scratch, SECRET, &["load"]).code, 0);
    assert_eq!(scratch.traces_of(SECRET), [""; 0]);
    assert_eq!(run(&scratch, SECRET, &["verify"]).code, 0);
    assert_has(&run(&scratch, "another", &["load"]).stderr, "scd rebuild");
}

#[test]
fn a_rule_may_not_depend_on_the_clock_or_on_chance() {
    for function in ["now()", "random()", "current_date"] {
        let scratch = with_rows("", &format!("apply_when = '{function} IS NOT NULL'"));
        assert_has(&scratch.fails(2, &["load"]), "apply_when");
    }
}

#[test]
fn a_deep_expression_does_not_overflow_the_stack() {
    let casts = format!("v{}", "::text".repeat(660));
    let scratch = with_rows(&format!("derive = {{ d = '{casts}' }}"), &format!("apply_when = '{casts} = v'"));
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT d FROM dim"), ["a"]);
}

/// Storage format 1 stored a variable's value, as if it had been written in its place.
#[test]
fn a_stored_value_is_not_copied_into_later_commits() {
    let scratch = with_rows("", &format!("apply_when = \"v <> '{SECRET}'\""));
    scratch.ok(&["load"]);
    scratch.edit(
        "scd.toml",
        &format!("'{SECRET}'\""),
        "'${PEPPER}'\"\nproperties = { 'delta.checkpointInterval' = 50 }",
    );
    assert_eq!(run(&scratch, SECRET, &["load"]).code, 0);
    let commit = scratch.read(&format!("warehouse/dim/_delta_log/{:020}.json", 1));
    assert!(commit.contains("${PEPPER}") && !commit.contains(SECRET), "{commit}");
}

#[test]
fn a_bad_record_is_set_aside_without_the_original_of_a_masked_column() {
    let feed = "time = 'at'\non_error = 'quarantine'\nderive = { email = 'md5(email)' }";
    let scratch = Scratch::new(feed, "");
    scratch.write(
        "in/1.csv",
        "id,email,at\n1,a@secret.test,2024-03-01\n2,b@secret.test,never\n3,c@secret.test\n",
    );
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT line FROM rejects.source ORDER BY line"), ["3", "4"]);
    assert_eq!(scratch.traces_of("secret.test"), [""; 0]);
}

#[test]
fn a_column_that_is_excluded_later_is_not_carried_into_new_versions() {
    for feed in ["format = 'extract'", "format = 'rows'"] {
        let scratch = Scratch::new(feed, "");
        scratch.write("in/2024-03-01.csv", "id,plan,ssn\n1,a,123\n");
        scratch.ok(&["load"]);
        scratch.edit("scd.toml", "[feeds.source]", "[feeds.source]\nexclude = ['ssn']");
        scratch.write("in/2024-03-02.csv", "id,plan,ssn\n1,b,456\n");
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines("SELECT plan, ssn FROM dim ORDER BY valid_from"), ["a,123", "b,"]);
    }
}

#[test]
fn a_column_that_is_excluded_later_is_not_carried_on_where_it_is_not_sent() {
    for (feed, rows) in [
        ("format = 'extract'", "id,plan,town\n1,b,Oslo\n"),
        ("partial = true", "id,plan,town,ssn\n1,b,,456\n"),
    ] {
        let scratch = Scratch::new(feed, "");
        scratch.write("in/2024-03-01.csv", "id,plan,town,ssn\n1,a,Oslo,123\n");
        scratch.ok(&["load"]);
        scratch.edit("scd.toml", "[feeds.source]", "[feeds.source]\nexclude = ['ss*']");
        scratch.write("in/2024-03-02.csv", rows);
        scratch.ok(&["load"]);
        assert_eq!(
            scratch.lines("SELECT plan, town, ssn FROM dim ORDER BY valid_from"),
            ["a,Oslo,123", "b,Oslo,"]
        );
    }
}

#[test]
fn a_mask_gives_the_same_value_in_each_load_of_json() {
    let scratch =
        Scratch::new("format = 'extract'\nderive = { phone = 'sha256(phone)', email = 'sha256(email)' }", "");
    for day in 1..=2 {
        scratch.write(
            &format!("in/2024-03-0{day}.jsonl"),
            r#"{"id":1,"phone":"100020003000","email":"a@b.test"}"#,
        );
        scratch.ok(&["load"]);
    }
    assert_eq!(scratch.lines("SELECT phone = sha256('100020003000') FROM dim"), ["true"]);
}

#[test]
fn a_masked_column_is_not_stored_under_a_new_name() {
    let mask = "derive = { email = 'md5(email)' }";
    for (feed, dimension) in [(mask, ""), ("", mask)] {
        let scratch = Scratch::new(feed, dimension);
        scratch.write("in/2024-03-01.csv", "id,email\n1,a@b.test\n");
        scratch.ok(&["load"]);
        scratch.write("in/2024-03-02.csv", "id,mail\n1,c@d.test\n");
        let message = scratch.fails(2, &["load"]);
        assert_has(&message, r#"rename = { mail = "email" }"#);
        assert_has(&message, r#"types = { mail = "string" }"#);
        let config = scratch.read("scd.toml");
        scratch.edit("scd.toml", "[feeds.source]", "[feeds.source]\ntypes = { mail = 'string' }");
        scratch.ok(&["load", "--dry-run"]);
        scratch.write(
            "scd.toml",
            config.replace("[feeds.source]", "[feeds.source]\nrename = { mail = 'email' }"),
        );
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines("SELECT email = md5('c@d.test') FROM dim WHERE is_current"), ["true"]);
    }
}

#[test]
fn a_new_column_stops_no_load_in_which_nothing_has_gone() {
    let helper = "derive = { upper_name = 'upper(name)' }\nexclude = ['upper_name']";
    let partial = "partial = true\nderive = { name = 'md5(name)' }";
    for (feed, rows) in [(helper, "id,name,city\n1,a,Oslo\n"), (partial, "id,city\n1,Oslo\n")] {
        let scratch = Scratch::new(feed, "");
        scratch.write("in/2024-03-01.csv", "id,name\n1,a\n");
        scratch.ok(&["load"]);
        scratch.write("in/2024-03-02.csv", rows);
        scratch.ok(&["load"]);
    }
}

#[test]
fn an_excluded_column_that_is_gone_for_good_is_taken_out() {
    let scratch = Scratch::new("exclude = ['ssn']", "");
    scratch.write("in/2024-03-01.csv", "id,ssn\n1,123\n");
    scratch.ok(&["load"]);
    scratch.write("in/2024-03-02.csv", "id,city\n1,Oslo\n");
    assert_has(&scratch.fails(2, &["load"]), "if it is gone for good, take it out of scd.toml");
    scratch.edit("scd.toml", "exclude = ['ssn']", "");
    scratch.ok(&["load"]);
}
