//! PostgreSQL without its log: polling, a trigger's queue, and whole tables.

use super::database::Database;
use crate::support::{Scratch, assert_has, repository};

const VERSIONS: &str = "SELECT id, v, is_current FROM dim ORDER BY id, valid_from";

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn ties_and_late_commits_are_read_once() {
    let database = Database::new(
        "CREATE TABLE t (id int, v text, gone boolean, at timestamp);
         INSERT INTO t VALUES (1, 'a', false, '2024-01-01 09:00'), (2, 'a', false, '2024-01-01 12:00')",
    );
    let feed =
        "poll = 'at', lookback = '2 minutes', query = 'SELECT * FROM t -- all of it' }\ndelete_when = 'gone'";
    let scratch = Scratch::new(&format!("postgres = {{ url = '{}', {feed}", database.url()), "");
    scratch.ok(&["load"]);
    database.run(
        "INSERT INTO t VALUES (3, 'tie', false, '2024-01-01 12:00'), (4, 'late', false, '2024-01-01 11:59')",
    );
    scratch.ok(&["load"]);
    scratch.ok(&["load"]);
    database.run("UPDATE t SET gone = true, at = '2024-01-01 12:01' WHERE id = 1");
    assert_has(&scratch.ok(&["status"]), "1 row waiting");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "2,a,true", "3,tie,true", "4,late,true"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM journal.source"), ["5"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_transaction_that_has_only_read_holds_the_floor_even_for_another_user() {
    let database = Database::new(
        "CREATE TABLE t (id int, v text, at timestamptz DEFAULT now()); INSERT INTO t VALUES (1, 'a'), (2, 'a')",
    );
    // It cannot see when other users' transactions began.
    let reader = &database.name;
    database.run(&format!("CREATE USER {reader} PASSWORD 'not-a-secret'; GRANT SELECT ON t TO {reader}"));
    let url = database.url().replace("//test:", &format!("//{reader}:"));
    let scratch = Scratch::new(
        &format!("postgres = {{ url = '{url}', poll = 'at', lookback = '0s' }}\ntable = 't'"),
        "",
    );
    let slow = Database::connect(&database.name);
    slow.run("BEGIN");
    for value in ["b", "c"] {
        database.run(&format!("UPDATE t SET v = '{value}', at = now() WHERE id = 2"));
        scratch.ok(&["load"]);
    }
    slow.run("UPDATE t SET v = 'late', at = now() WHERE id = 1; COMMIT");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,late,true", "2,b,false", "2,c,true"]);

    database.run("UPDATE t SET v = 'unstamped' WHERE id = 1");
    scratch.ok(&["load"]);
    scratch.fails(1, &["verify", "dim", "--against"]);
    scratch.ok(&["load", "--resync", "source"]);
    scratch.ok(&["verify", "dim", "--against"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn only_a_time_or_a_number_can_be_polled() {
    let database = Database::new(
        "CREATE TABLE t (id int, span daterange, times timestamp(3)[], amounts numeric(5, 2)[], at timestamptz(3));
         INSERT INTO t (id, at) VALUES (1, '2024-01-01')",
    );
    let polling = |column: &str| {
        Scratch::new(
            &format!("postgres = {{ url = '{}', poll = '{column}' }}\ntable = 't'", database.url()),
            "",
        )
    };
    for column in ["span", "times", "amounts"] {
        assert_has(&polling(column).fails(2, &["load"]), "poll a timestamp, or a number");
    }
    polling("at").ok(&["load"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn the_example_s_queue_waits_for_a_transaction_with_a_lower_id() {
    let database =
        Database::new(&std::fs::read_to_string(repository("examples/postgres/setup.sql")).unwrap());
    let scratch = Scratch::copy_of("examples/postgres");
    scratch.edit("scd.toml", "${DATABASE_URL}", &database.url());
    scratch.edit("scd.toml", "slot = \"scd\"", &format!("slot = \"{}\"", database.name));
    let slow = Database::connect(&database.name);
    slow.run("BEGIN; SET LOCAL app.user_name = 'slow'; UPDATE customers SET plan = 'team' WHERE id = 1");
    for plan in ["pro", "free"] {
        database.run(&format!("UPDATE customers SET plan = '{plan}' WHERE id = 2"));
        scratch.ok(&["load", "queued"]);
    }
    slow.run("COMMIT; DELETE FROM customers WHERE id = 2");
    scratch.ok(&["load"]);
    scratch.ok(&["load"]);
    let history = "SELECT id, plan, is_current FROM dim_queued ORDER BY id, valid_from";
    assert_eq!(
        scratch.lines(history),
        ["1,free,false", "1,team,true", "2,free,false", "2,pro,false", "2,free,false"]
    );
    assert_eq!(
        scratch.lines("SELECT count(*), count(*) FILTER (WHERE _actor = 'slow') FROM journal.queued"),
        ["6,1"]
    );
    assert_eq!(scratch.lines("SELECT id, plan FROM dim_customer"), ["1,team"]);

    database.run("TRUNCATE customers");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM dim_queued WHERE is_current UNION ALL SELECT id FROM dim_customer WHERE is_current"), [""; 0]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_table_is_compared_as_an_extract() {
    let database =
        Database::new("CREATE TABLE t (id int, v text); INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a')");
    let scratch = Scratch::new(
        &format!("postgres = {{ url = '{}' }}\ntable = 't'\nformat = 'extract'", database.url()),
        "",
    );
    scratch.ok(&["load", "--as-of", "2020-05-06"]);
    assert_eq!(scratch.lines("SELECT DISTINCT valid_from FROM dim"), ["2020-05-06T00:00:00Z"]);
    database.run("UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2");
    scratch.ok(&["load"]);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,true", "2,a,false", "3,a,true"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM journal.source"), ["5"]);
    database.run("TRUNCATE t");
    assert_has(&scratch.fails(1, &["load"]), "public.t is empty");
}
