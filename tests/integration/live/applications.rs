//! What applications and their migrations do to a PostgreSQL table.

use super::database::Database;
use super::slot::options;
use crate::support::{Scratch, assert_has};

const PUBLICATION: &str = "CREATE PUBLICATION \"All\" FOR ALL TABLES;";
/// Too long and too random to stay in its row.
const TOASTED: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) AS n)";

/// The changes are dated by the server's clock, and none is to wait.
fn on_slot(database: &Database, feed: &str, dimension: &str) -> Scratch {
    let mut scratch = Scratch::new(&format!("{}\n{feed}", options(database, "t")), dimension);
    scratch.now = "2999-01-01T00:00:00Z".into();
    scratch.ok(&["load"]);
    scratch
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_row_whose_soft_delete_is_undone_has_its_long_values() {
    let database = Database::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, bio text, gone boolean, n int); {PUBLICATION}
         INSERT INTO t SELECT id, {TOASTED}, id = 4, 0 FROM generate_series(1, 4) AS id"
    ));
    let others = "[dimensions.flagged]\ndeleted = 'is_gone'\n[dimensions.latest]\ntype = 1";
    let scratch = on_slot(&database, "delete_when = 'gone'", others);
    database.run("UPDATE t SET gone = true WHERE id IN (1, 2)");
    database.run("UPDATE t SET n = 1 WHERE id = 2");
    scratch.ok(&["load"]);
    database.run("UPDATE t SET gone = true WHERE id = 3");
    database.run("UPDATE t SET gone = false");
    scratch.ok(&["load"]);
    for table in ["dim WHERE is_current", "flagged WHERE is_current", "latest"] {
        assert_eq!(scratch.lines(&format!("SELECT length(bio) FROM {table}")), ["6400"; 4], "{table}");
    }
    scratch.ok(&["verify"]);
    database.drop_slot();
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_renamed_column_that_an_option_names_stops_the_load() {
    let database = Database::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, ssn text, gone boolean); {PUBLICATION}
         INSERT INTO t VALUES (1, 'very-secret', false), (2, 'very-secret', false)"
    ));
    let scratch = on_slot(&database, "exclude = ['ssn']\ndelete_when = 'gone'", "");
    database.run("ALTER TABLE t RENAME ssn TO tax_id; UPDATE t SET gone = true WHERE id = 2");
    let rename = r#"rename = { tax_id = "ssn" }"#;
    assert_has(&scratch.fails(2, &["load"]), rename);
    scratch.edit("scd.toml", "exclude =", &format!("{rename}\nexclude ="));
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM dim WHERE is_current"), ["1"]);
    assert_eq!(scratch.traces_of("very-secret"), [""; 0]);

    database.run("ALTER TABLE t RENAME gone TO discarded");
    assert_has(&scratch.fails(2, &["load"]), r#"rename = { discarded = "gone" }"#);
    database.drop_slot();
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_column_that_is_dropped_and_added_again_is_empty() {
    let database = Database::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, tag text); {PUBLICATION} INSERT INTO t VALUES (1, 'old')"
    ));
    let scratch = on_slot(&database, "", "");
    for change in ["DROP tag", "ADD tag text"] {
        database.run(&format!("ALTER TABLE t {change}"));
        scratch.ok(&["load"]);
    }
    assert_eq!(scratch.lines("SELECT id, tag FROM dim ORDER BY valid_from"), ["1,old", "1,"]);
    database.drop_slot();
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_polled_change_that_leaves_the_time_alone_is_dated_by_its_load() {
    let database = Database::new(
        "CREATE TABLE t (id int, plan text, gone boolean, at timestamptz);
         INSERT INTO t SELECT id, 'free', false, '2024-01-01Z' FROM generate_series(1, 3) AS id",
    );
    let source = format!("postgres = {{ url = '{}', poll = 'at' }}\ntable = 't'", database.url());
    let mut scratch = Scratch::new(&format!("{source}\ndelete_when = 'gone'"), "");
    scratch.now = "2024-02-01T00:00:00Z".into();
    scratch.ok(&["load"]);
    database.run("UPDATE t SET gone = true WHERE id = 1; UPDATE t SET plan = 'pro' WHERE id = 2");
    scratch.now = "2024-03-01T00:00:00Z".into();
    scratch.ok(&["load", "--resync", "source"]);
    database.run("UPDATE t SET plan = 'team', at = '2024-03-05Z' WHERE id > 1");
    scratch.now = "2024-04-01T00:00:00Z".into();
    scratch.ok(&["load"]);
    let versions =
        "SELECT id, plan, valid_from::date AS starts, valid_to::date AS ends FROM dim ORDER BY 1, 3";
    let expected = [
        "1,free,2024-01-01,2024-03-01",
        "2,free,2024-01-01,2024-03-01",
        "2,pro,2024-03-01,2024-03-05",
        "2,team,2024-03-05,",
        "3,free,2024-01-01,2024-03-05",
        "3,team,2024-03-05,",
    ];
    assert_eq!(scratch.lines(versions), expected);

    // A row that is put back with its old time leaves the versions since as they are.
    database.run("UPDATE t SET plan = 'free', at = '2024-01-01Z' WHERE id = 3");
    scratch.now = "2024-05-01T00:00:00Z".into();
    scratch.ok(&["load", "--resync", "source"]);
    assert_eq!(scratch.lines(versions), expected);
    scratch.ok(&["verify"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_polled_row_needs_its_time() {
    let database = Database::new("CREATE TABLE t (id int, at timestamptz); INSERT INTO t VALUES (1, NULL)");
    let scratch =
        Scratch::new(&format!("postgres = {{ url = '{}', poll = 'at' }}\ntable = 't'", database.url()), "");
    assert_has(&scratch.fails(1, &["load"]), "fill that column in the database");
    database.run("UPDATE t SET at = '2024-01-01Z'");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM dim"), ["1"]);
}
