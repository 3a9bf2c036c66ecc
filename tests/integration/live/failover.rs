//! PostgreSQL's standbys, and a server that takes over from the one that was read.

use super::server::Server;
use super::slot::{TABLE, VERSIONS, options};
use crate::support::{Scratch, assert_has};

/// The project has read a last change that the server which is returned never got.
fn after_a_failover() -> (Server, Scratch) {
    let primary = Server::new("");
    primary.connect().run(&format!("{TABLE} INSERT INTO t VALUES (1, 'a'), (2, 'a')"));
    let scratch = Scratch::new(&options(&primary.connect(), "t"), "");
    scratch.ok(&["load"]);
    let standby = primary.standby();
    primary.connect().run("UPDATE t SET v = repeat('lost', 2) WHERE id = 1; CREATE TABLE more AS SELECT generate_series(1, 5000)");
    scratch.ok(&["load"]);
    standby.promote();
    scratch.edit("scd.toml", &primary.connect().url(), &standby.connect().url());
    (standby, scratch)
}

const AFTER_THE_COPY: [&str; 5] = ["1,a,false", "1,lostlost,false", "1,a,true", "2,a,false", "2,b,true"];

#[test]
#[ignore = "needs the PostgreSQL programs that tests/run finds"]
fn a_new_timeline_that_still_has_the_slot_is_copied_again() {
    let (server, scratch) = after_a_failover();
    let database = server.connect();
    // This has a position that the journal has passed. Only then does the new log overtake the old one.
    database.run("UPDATE t SET v = 'b' WHERE id = 2");
    database.run("CREATE TABLE more AS SELECT generate_series(1, 50000)");
    assert_has(&scratch.run(&["load"]).stderr, "its server has failed over or was restored");
    assert_eq!(scratch.lines(VERSIONS), AFTER_THE_COPY);

    database.run("UPDATE t SET v = 'c' WHERE id = 2");
    assert_eq!(scratch.run(&["load"]).stderr, "");
    scratch.ok(&["verify", "dim", "--against"]);
}

#[test]
#[ignore = "needs the PostgreSQL programs that tests/run finds"]
fn a_server_that_is_behind_the_journal_needs_an_epoch() {
    let (server, scratch) = after_a_failover();
    let database = server.connect();
    database.run("UPDATE t SET v = 'b' WHERE id = 2");
    assert_has(&scratch.fails(1, &["load"]), "add the present time to the feed's `epochs`");
    let now = database.run("SELECT to_json(now())").remove(0);
    scratch.edit("scd.toml", "table = 't'", &format!("table = 't'\nepochs = [{now}]"));
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), AFTER_THE_COPY);

    database.run("UPDATE t SET v = 'c' WHERE id = 2");
    scratch.ok(&["load"]);
    scratch.ok(&["verify", "dim", "--against"]);
}

#[test]
#[ignore = "needs the PostgreSQL programs that tests/run finds"]
fn on_a_standby_only_a_time_can_be_polled() {
    let primary = Server::new("");
    primary.connect().run(
        "CREATE TABLE t (id int, v text, n serial, at timestamptz DEFAULT '2024-03-01'); INSERT INTO t VALUES (1, 'a')",
    );
    let standby = primary.standby();
    let standby_url = standby.connect().url();
    for (from, to) in [("poll = 'n'", "poll = 'at'"), (&standby_url, &primary.connect().url())] {
        let scratch =
            Scratch::new(&format!("postgres = {{ url = '{standby_url}', poll = 'n' }}\ntable = 't'"), "");
        assert_has(&scratch.fails(2, &["load"]), "poll the primary, or a timestamp");
        scratch.edit("scd.toml", from, to);
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
    }
}

#[test]
#[ignore = "needs the PostgreSQL programs that tests/run finds"]
fn the_log_is_read_on_the_primary() {
    // A standby of such a primary decodes nothing, even in PostgreSQL 16 and later.
    let primary = Server::new("wal_level = replica");
    primary.connect().run(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
    // Each of the two takes this up at its next start.
    primary.connect().run("ALTER SYSTEM SET wal_level = logical");
    let standby = primary.standby();
    let scratch = Scratch::new(&options(&standby.connect(), "t"), "");
    assert_has(&scratch.run(&["load"]).stderr, "give `url` the primary's address");
    scratch.edit("scd.toml", &standby.connect().url(), &primary.connect().url());
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
}
