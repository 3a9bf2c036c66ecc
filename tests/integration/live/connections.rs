//! Reaching PostgreSQL: through a pooler, under idle timeouts, and with the URLs of hosted providers.

use super::database::{Database, url};
use super::slot::{TABLE, VERSIONS, options};
use crate::support::{Scratch, assert_has, wait_until};

#[test]
#[ignore = "needs the PgBouncer that tests/run starts"]
fn nothing_stays_behind_in_a_pooled_session() {
    let database = Database::new(
        "CREATE TYPE letter AS ENUM ('a', 'b');
         CREATE TABLE t (id int, v letter, price numeric(5, 2), at timestamptz DEFAULT '2024-02-03 00:00Z');
         INSERT INTO t VALUES (1, 'a', 1.5)",
    );
    let pooled = format!("{}?pgbouncer=true", url("SCD_TEST_PGBOUNCER", &database.name));
    // The pool has one session, so this client gets the very one that the loads had.
    let neighbour = Database::connect_to("SCD_TEST_PGBOUNCER", &database.name);
    let session = "SELECT pg_backend_pid(), current_setting('row_security'), current_setting('bytea_output'), \
                   (SELECT count(*) FROM pg_prepared_statements WHERE name NOT LIKE 'PGBOUNCER%')";
    let before = neighbour.run(session);

    let polled = Scratch::new(&format!("postgres = {{ url = '{pooled}', poll = 'at' }}\ntable = 't'"), "");
    let compared = Scratch::new(
        &format!("postgres = {{ url = '{pooled}', query = 'TABLE t' }}\nformat = 'extract'"),
        "",
    );
    polled.ok(&["load"]);
    compared.ok(&["load"]);
    database
        .run("ALTER TABLE t ALTER price TYPE numeric(8, 2); UPDATE t SET v = 'b', at = '2024-02-04 00:00Z'");
    for scratch in [polled, compared] {
        scratch.ok(&["load"]);
        scratch.ok(&["verify", "dim", "--against"]);
        assert_eq!(scratch.lines("SELECT v, price FROM dim ORDER BY valid_from"), ["a,1.50", "b,1.50"]);
    }
    assert_eq!(neighbour.run(session), before);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_first_load_outlasts_the_server_s_idle_timeouts() {
    let database = Database::new(TABLE);
    // Making the slot waits for this transaction, while the load's other connection is idle.
    let writer = Database::connect(&database.name);
    writer.run("BEGIN; INSERT INTO t VALUES (1, 'a')");
    for setting in ["idle_session_timeout", "idle_in_transaction_session_timeout"] {
        database.run(&format!("ALTER DATABASE {} SET {setting} = '500ms'", database.name));
    }
    let scratch = Scratch::new(&options(&database, "t"), "");
    std::thread::scope(|scope| {
        scope.spawn(|| scratch.ok(&["load"]));
        let connections = "SELECT backend_type FROM pg_stat_activity \
                           WHERE datname = current_database() AND application_name = 'scd'";
        wait_until(|| database.run(connections) == ["walsender"], || database.run(connections).join(", "));
        writer.run("COMMIT");
    });
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn hosted_providers_urls_work_and_still_verify_the_server() {
    let database = Database::new(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
    let root = std::env::var("SCD_TEST_CERTIFICATE").unwrap();
    let scratch = Scratch::new(&options(&database, "t").replace(&database.url(), "${URL}"), "");
    let load = |query: &str, roots: Option<&str>| {
        let mut command = scratch.command(&["load", "--resync", "source"]);
        command.env("URL", format!("{}?{query}", database.url()));
        command.envs(roots.map(|roots| ("SSL_CERT_FILE", roots)));
        scratch.finish(&mut command, "")
    };
    for query in ["sslmode=require&channel_binding=require", "sslrootcert=system", "sslmode=verify-full"] {
        assert_has(&load(query, None).stderr, "check `sslmode` and `sslrootcert`");
        assert_eq!(load(query, Some(&root)).code, 0, "{query}");
    }
    for query in [
        &format!("channel_binding=require&sslrootcert={root}"),
        "sslmode=require&supa=base-pooler.x&sslnegotiation=direct&gssencmode=disable",
        "ssl=true&options=-c%20search_path%3Dpublic&connect_timeout=15",
    ] {
        let ran = load(query, None);
        assert_eq!(ran.code, 0, "{query}: {}", ran.stderr);
    }
    assert_has(&load("sslmod=require", None).stderr, "sslmod");
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
}
