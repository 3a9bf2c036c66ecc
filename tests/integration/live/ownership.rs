//! A slot belongs to one warehouse.

use super::database::Database;
use super::slot::{TABLE, VERSIONS, options};
use crate::support::{Scratch, assert_has};

const WITH_A_ROW: &str = "INSERT INTO t VALUES (1, 'a')";
const SLOT_POSITION: &str =
    "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = current_database()";

/// Neither kind of load may move the slot.
fn assert_refused(scratch: &Scratch, database: &Database, reason: &str) {
    let position = database.run(SLOT_POSITION);
    assert_has(&scratch.fails(1, &["load"]), reason);
    assert_has(&scratch.fails(1, &["load", "--resync", "source"]), reason);
    assert_eq!(database.run(SLOT_POSITION), position);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn another_warehouse_gets_a_slot_of_its_own() {
    let database = Database::new(&format!("{TABLE} {WITH_A_ROW}"));
    let production = Scratch::new(&options(&database, "t"), "");
    let development = Scratch::new(&options(&database, "t"), "");
    production.ok(&["load"]);
    database.run("UPDATE t SET v = 'b'");
    database.run("UPDATE t SET v = 'c'");
    assert_refused(&development, &database, "this warehouse has not read it before");

    let shared = format!("slot = '{}'", database.name);
    let own = format!("slot = '{}_development'", database.name);
    development.edit("scd.toml", &shared, &own);
    development.ok(&["load"]);
    assert_eq!(development.lines(VERSIONS), ["1,c,true"]);
    // Its journal is now ahead of production's slot.
    development.edit("scd.toml", &own, &shared);
    assert_refused(&development, &database, "has read another slot");

    production.ok(&["load"]);
    assert_eq!(production.lines(VERSIONS), ["1,a,false", "1,b,false", "1,c,true"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_warehouse_keeps_its_slot_when_it_moves_and_a_copy_must_take_it_over() {
    let database = Database::new(&format!("{TABLE} {WITH_A_ROW}"));
    let original = Scratch::new(&options(&database, "t"), "");
    original.ok(&["load"]);
    std::fs::rename(original.path("warehouse"), original.path("moved")).unwrap();
    original.write("scd.toml", format!("warehouse = 'moved'\n{}", original.read("scd.toml")));
    database.run("UPDATE t SET v = 'b'");
    original.ok(&["load"]);

    let copy = Scratch::copy_of(original.path("").to_str().unwrap());
    database.run("UPDATE t SET v = 'c'");
    assert_refused(&copy, &database, "this journal was copied or moved from");
    copy.ok(&["load", "--take-over"]);
    copy.ok(&["load"]);
    assert_eq!(copy.lines(VERSIONS), ["1,a,false", "1,b,false", "1,c,true"]);
    assert_refused(&original, &database, "read by another since this warehouse's last load");
}

/// As on a development machine that has the project where production has it.
#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_copy_at_the_same_path_does_not_get_the_slot() {
    let database = Database::new(&format!("{TABLE} {WITH_A_ROW}"));
    let scratch = Scratch::new(&options(&database, "t"), "");
    scratch.ok(&["load"]);
    database.run("UPDATE t SET v = 'b'");
    std::fs::rename(scratch.path("warehouse"), scratch.path("production")).unwrap();
    let copy = Scratch::copy_of(scratch.path("production").to_str().unwrap());
    std::fs::rename(copy.path(""), scratch.path("warehouse")).unwrap();
    assert_refused(&scratch, &database, "this journal was copied or moved from");

    std::fs::remove_dir_all(scratch.path("warehouse")).unwrap();
    std::fs::rename(scratch.path("production"), scratch.path("warehouse")).unwrap();
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,true"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_first_load_that_fails_keeps_only_the_slot_that_it_made() {
    let database = Database::new(&format!("{TABLE} {WITH_A_ROW}"));
    let failing = format!("{}\ntypes.v = 'int'", options(&database, "t"));
    let first = Scratch::new(&failing, "");
    assert_has(&first.fails(1, &["load"]), "is not a whole number");
    database.drop_slot();

    let second = Scratch::new(&failing, "");
    assert_has(&second.fails(1, &["load"]), "is not a whole number");
    assert_refused(&first, &database, "has not read it before");
    second.edit("scd.toml", "'int'", "'string'");
    second.ok(&["load"]);
    assert_eq!(second.lines(VERSIONS), ["1,a,true"]);
}
