//! A feed's options on each way of reading PostgreSQL, and the hints about them.

use super::database::Database;
use super::slot::{VERSIONS, follow_hint, options};
use crate::support::{Scratch, assert_has};

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v text, n serial, at timestamp DEFAULT '2024-03-01');
    CREATE PUBLICATION \"All\" FOR ALL TABLES; INSERT INTO t VALUES (1, 'a');";
const CURRENT: &str = "SELECT id, v FROM dim WHERE is_current ORDER BY id";

fn polling(database: &Database, column: &str) -> String {
    format!("postgres = {{ url = '{}', poll = '{column}' }}\ntable = 't'", database.url())
}

fn comparing(database: &Database) -> String {
    format!("postgres = {{ url = '{}' }}\nformat = 'extract'\ntable = 't'", database.url())
}

fn each_way(database: &Database) -> [String; 3] {
    [options(database, "t"), polling(database, "n"), comparing(database)]
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn where_passes_over_rows_of_a_copy_and_of_later_changes() {
    let database = Database::new(&format!("{TABLE} INSERT INTO t VALUES (2, 'test')"));
    let projects =
        each_way(&database).map(|feed| Scratch::new(&format!("{feed}\nwhere = \"v <> 'test'\""), ""));
    for scratch in &projects {
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines(CURRENT), ["1,a"]);
    }
    database
        .run("INSERT INTO t VALUES (3, 'test'), (4, 'a'); UPDATE t SET v = 'b', n = DEFAULT WHERE id = 2");
    for scratch in &projects {
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines(CURRENT), ["1,a", "2,b", "4,a"]);
        scratch.ok(&["verify", "dim", "--against"]);
    }

    // The log's deletes have only their keys, and are kept all the same.
    let from_log = &projects[0];
    database.run("DELETE FROM t WHERE id = 4");
    from_log.ok(&["load"]);
    from_log.ok(&["load", "--resync", "source"]);
    assert_eq!(from_log.lines(CURRENT), ["1,a", "2,b"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_column_of_json_is_read_by_paths_and_not_by_unwrap() {
    let database =
        Database::new(&format!(r#"{TABLE} ALTER TABLE t ADD body jsonb DEFAULT '{{"town": "Oslo"}}'"#));
    for feed in each_way(&database) {
        let scratch = Scratch::new(&format!("{feed}\nunwrap = 'body'"), "");
        assert_has(&scratch.fails(2, &["load"]), "derive = { name = \"body.name\" }");
        scratch.edit("scd.toml", "unwrap = 'body'", "derive = { town = 'body.town' }");
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines("SELECT id, town FROM dim"), ["1,Oslo"]);
    }
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn the_hints_about_a_slot_s_options_work() {
    let database = Database::new(TABLE);
    let feed = options(&database, "t");
    let slot = format!("slot = '{}'", database.name);
    let other_plugin = format!("{}_text", database.name);
    database
        .run(&format!("SELECT pg_create_logical_replication_slot('{other_plugin}', 'test_decoding', true)"));
    let scratch = Scratch::new(&feed, "");
    for (right, wrong, hint) in [
        ("postgres://", "postgres:/[", "write it like postgres://"),
        ("table = 't'", "table = '\"T\"'", "write `table` as in SQL"),
        (&slot, "slot = 'My-Slot'", "use only lower-case letters"),
        (&slot, &format!("slot = '{other_plugin}'"), "give `slot` a name of its own"),
    ] {
        scratch.edit("scd.toml", right, wrong);
        assert_has(&scratch.run(&["load"]).stderr, hint);
        scratch.edit("scd.toml", wrong, right);
    }
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(CURRENT), ["1,a"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_table_that_the_log_cannot_serve_is_polled_or_compared() {
    for statement in [
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE",
        "ALTER TABLE t SET UNLOGGED",
    ] {
        let database = Database::new(&format!("{TABLE} {statement}"));
        let from_log = options(&database, "t");
        for instead in [polling(&database, "n"), comparing(&database)] {
            let scratch = Scratch::new(&from_log, "");
            assert_has(&scratch.fails(1, &["load"]), "use `poll` or format = \"extract\" in place of `slot`");
            scratch.edit("scd.toml", &from_log, &instead);
            scratch.ok(&["load"]);
            assert_eq!(scratch.lines(CURRENT), ["1,a"]);
        }
    }
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn an_epoch_lets_a_feed_poll_another_column_or_move_to_the_log() {
    let database = Database::new(&format!("{TABLE} ALTER TABLE t ADD m serial"));
    let steering = "time = 'at'\nsequence = 'n'";
    let scratch = Scratch::new(&format!("{}\n{steering}\nepochs = []", polling(&database, "n")), "");
    scratch.ok(&["load"]);
    for (before, after, value, epoch) in [
        (polling(&database, "n"), polling(&database, "m"), "b", "2024-03-02"),
        (polling(&database, "m"), options(&database, "t"), "c", "2024-03-03"),
    ] {
        database.run(&format!("UPDATE t SET v = '{value}', at = '{epoch}', n = DEFAULT"));
        scratch.edit("scd.toml", &before, &after);
        assert_has(&scratch.fails(1, &["load"]), "add the present time to the feed's `epochs`");
        scratch.edit("scd.toml", "]\n[dimensions", &format!("{epoch}T00:00:00Z, ]\n[dimensions"));
        scratch.ok(&["load"]);
    }
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,false", "1,c,true"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn polling_a_local_time_looks_back_over_the_hour_that_repeats() {
    let database = Database::new(&format!("{TABLE} UPDATE t SET at = '2024-03-01 12:00'"));
    let scratch = Scratch::new(&format!("{}\ntimezone = 'Europe/Oslo'", polling(&database, "at")), "");
    scratch.ok(&["load"]);
    database.run("INSERT INTO t (id, v, at) VALUES (2, 'a', '2024-03-01 11:00')");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(CURRENT), ["1,a", "2,a"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_table_is_not_compared_as_of_a_time_before_its_last_extract() {
    let database = Database::new(TABLE);
    let scratch = Scratch::new(&comparing(&database), "");
    scratch.ok(&["load", "--as-of", "2024-03-02"]);
    database.run("UPDATE t SET v = 'b'");
    assert_has(&scratch.fails(2, &["load", "--as-of", "2024-03-01"]), "give a later time, or none");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(CURRENT), ["1,b"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn the_hints_about_the_ways_to_read_a_table_work() {
    let database = Database::new(TABLE);
    let [from_log, polled, compared] = each_way(&database);
    let url = format!("url = '{}', ", database.url());
    for (right, part, wrong_part, hint) in [
        (&polled, &*url, "", "write url = "),
        (&polled, "test:not-a-secret@", "", "write it like postgres://user:password@"),
        (&polled, "table = 't'", "", "write table = "),
        (&polled, "table = 't'", "table = 't'\nformat = 'debezium'", "remove `format`"),
        (&polled, "poll = 'n'", "poll = 'v'", "poll a timestamp, or a number"),
        (&polled, "poll = 'n'", "poll = 'nr'", "choose from id, v, n, at"),
        (&compared, "format = 'extract'", "", "or set format = \"extract\""),
        (&compared, "table = 't'", "table = 't'\nextract_by = 'at'", "remove it"),
        (&from_log, "slot =", "poll = 'n', slot =", "keep one of the two ways"),
        (&from_log, ", publication = 'All'", "", "make one with CREATE PUBLICATION"),
        (&from_log, "table = 't'", "table = 't'\nformat = 'debezium'", "remove `format`"),
        (&from_log, "table = 't'", "table = 't'\nkey = ['nr']", "choose from id, v, n, at"),
    ] {
        let wrong = right.replace(part, wrong_part);
        let scratch = Scratch::new(&wrong, "");
        assert_has(&scratch.fails(2, &["load"]), hint);
        scratch.edit("scd.toml", &wrong, right);
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines(CURRENT), ["1,a"], "{wrong}");
        if *right == from_log {
            database.drop_slot();
        }
    }
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn the_hints_of_init_about_a_database_work() {
    let database = Database::new("CREATE TABLE t (id int, v text); INSERT INTO t VALUES (1, 'a')");
    let scratch = Scratch::empty();
    assert_has(&scratch.fails(2, &["init", &database.url(), "--key", "id"]), "leave out --key and --time");
    assert_has(&scratch.fails(1, &["init", &database.url()]), "shows how to name a key yourself");

    let by_hand = Scratch::new(&options(&database, "t"), "");
    follow_hint(&by_hand, &database, "CREATE PUBLICATION");
    follow_hint(&by_hand, &database, "ALTER TABLE public.t REPLICA IDENTITY FULL");
    by_hand.ok(&["load"]);
    assert_eq!(by_hand.lines(CURRENT), ["1,a"]);

    database.run("ALTER TABLE t ADD PRIMARY KEY (id)");
    scratch.ok(&["init", &database.url()]);
    assert_has(&scratch.read("scd.toml"), "key = [\"id\"]");
}
