//! PostgreSQL's log.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;

use super::database::Database;
use crate::model::seeds;
use crate::support::{Scratch, assert_has, assert_snapshot};

pub const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE PUBLICATION \"All\" FOR ALL TABLES;";
pub const VERSIONS: &str = "SELECT id, v, is_current FROM dim ORDER BY id, valid_from";

pub fn options(database: &Database, table: &str) -> String {
    format!(
        "postgres = {{ url = '{}', slot = '{}', publication = 'All' }}\ntable = '{table}'",
        database.url(),
        database.name
    )
}

pub fn add_feed(scratch: &Scratch, database: &Database, table: &str) {
    let more = format!(
        "[feeds.{table}]\n{}\n[dimensions.dim_{table}]\nfeed = '{table}'\n",
        options(database, table)
    );
    scratch.write("scd.toml", scratch.read("scd.toml") + &more);
}

/// Runs the SQL in the first hint of a load that fails. It must begin with `start`.
pub fn follow_hint(scratch: &Scratch, database: &Database, start: &str) {
    let messages = scratch.fails(1, &["load"]);
    let sql = messages.lines().find_map(|line| line.strip_prefix("hint: run ")).unwrap_or_default();
    assert!(sql.starts_with(start), "{messages}");
    database.run(sql);
}

fn has_passed(database: &Database, position: &str) -> bool {
    let sql = format!(
        "SELECT confirmed_flush_lsn >= '{position}' FROM pg_replication_slots WHERE slot_name = current_database()"
    );
    database.run(&sql) == ["t"]
}

/// A trigger writes down what the table goes through. `big` is stored out of line.
const WATCHED: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v text, big text);
    ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
    CREATE TABLE truth (step serial, tx bigint DEFAULT txid_current(), id int, state text);
    CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF TG_OP = 'TRUNCATE' THEN INSERT INTO truth (id) SELECT id FROM t; END IF;
        IF TG_OP IN ('UPDATE', 'DELETE') THEN INSERT INTO truth (id) VALUES (OLD.id); END IF;
        IF TG_OP IN ('INSERT', 'UPDATE') THEN INSERT INTO truth (id, state) VALUES (NEW.id, NEW.v || md5(NEW.big)); END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER rows AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION watch();
    CREATE TRIGGER whole BEFORE TRUNCATE ON t EXECUTE FUNCTION watch();
    CREATE PUBLICATION \"All\" FOR TABLE t;
    INSERT INTO t SELECT n, 'first', repeat('x', 3000) FROM generate_series(0, 29) AS n;";

fn random_transaction(random: &mut Rng) -> String {
    let statements = (0..random.usize(1..5)).map(|_| {
        let id = random.u8(..40); let other = random.u8(..40); let v = random.u8(..3);
        match random.u16(..400) {
            0 => "TRUNCATE t;".into(),
            1..40 => format!("DELETE FROM t WHERE id = {id};"),
            40..80 => format!("UPDATE t SET id = {other} WHERE id = {id} AND NOT EXISTS (SELECT FROM t WHERE id = {other});"),
            80..120 => format!("SAVEPOINT s; UPDATE t SET v = 'undone' WHERE id = {id}; ROLLBACK TO s;"),
            120..260 => format!("UPDATE t SET v = '{v}' WHERE id IN ({id}, {other});"),
            _ => format!("INSERT INTO t VALUES ({id}, '{v}', repeat('{other}', 3000)) ON CONFLICT (id) DO UPDATE SET big = excluded.big;"),
        }
    });
    let statements: String = statements.collect();
    format!(
        "BEGIN; {statements} SELECT pg_sleep(0.01); {}",
        if random.u8(..6) == 0 { "ROLLBACK" } else { "COMMIT" }
    )
}

/// Each key's states in order, from lines of `key,state`. A gap is an empty state.
fn states(lines: Vec<String>) -> BTreeMap<String, Vec<String>> {
    let mut states: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (key, state) in lines.iter().map(|line| line.split_once(',').unwrap()) {
        states.entry(key.to_owned()).or_default().push(state.to_owned());
    }
    states.values_mut().for_each(Vec::dedup);
    states
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn history_is_what_the_database_went_through_while_loads_are_killed() {
    for seed in seeds(0..1) {
        let database = Database::new(WATCHED);
        let mut random = Rng::with_seed(seed);
        let stop = AtomicBool::new(false);
        let scratch = Scratch::new(&options(&database, "t"), "");
        let copied_at = std::thread::scope(|scope| {
            for mut random in [random.fork(), random.fork(), random.fork()] {
                let writer = Database::connect(&database.name);
                let stop = &stop;
                scope.spawn(move || {
                    // The bound ends the writers if the test fails.
                    for _ in (0..5000).take_while(|_| !stop.load(Ordering::Relaxed)) {
                        // Deadlocks and duplicate keys are part of the game.
                        writer
                            .attempt(&random_transaction(&mut random))
                            .or_else(|_| writer.attempt("ROLLBACK"))
                            .unwrap();
                    }
                });
            }
            scratch.kill_after(&["load"], random.u64(..150_000));
            scratch.ok(&["load"]);
            let copied_at = database.run("SELECT max(step) FROM truth").remove(0);
            for _ in 0..12 {
                let follows = ["load", "--follow", "--interval", "10ms"];
                scratch.kill_after(&follows[..if random.bool() { 1 } else { 4 }], random.u64(..500_000));
            }
            stop.store(true, Ordering::Relaxed);
            copied_at
        });
        scratch.ok(&["load"]);

        let truth = |since: &str| {
            let last_in_each = "SELECT DISTINCT ON (id, tx) * FROM truth ORDER BY id, tx, step DESC";
            states(database.run(&format!(
                "SELECT id, state FROM ({last_in_each}) AS own WHERE step > {since} ORDER BY step"
            )))
        };
        let found = states(scratch.lines(
            "SELECT id, state FROM (SELECT id, v || md5(big) AS state, valid_from AS at, 1 AS rank FROM dim UNION ALL \
             SELECT id, NULL, valid_to, 0 FROM dim WHERE NOT is_current AND NOT EXISTS \
             (SELECT 1 FROM dim AS next WHERE next.id = dim.id AND next.valid_from = dim.valid_to)) ORDER BY at, rank",
        ));
        let all = truth("0");
        let recent = truth(&copied_at);
        let none = Vec::new();
        assert!(recent.values().map(Vec::len).sum::<usize>() > 20);
        for (key, all) in &all {
            let found = found.get(key).unwrap_or(&none);
            let recent = recent.get(key).unwrap_or(&none);
            let recent = recent.strip_prefix(&[String::new()]).unwrap_or(recent);
            assert!(
                all.ends_with(found) && found.ends_with(recent),
                "seed {seed}, key {key}:\n{found:?}\n{all:?}"
            );
        }
        let current = "SELECT id, v, md5(big) FROM";
        assert_eq!(
            scratch.lines(&format!("{current} dim WHERE is_current ORDER BY id")),
            database.run(&format!("{current} t ORDER BY id"))
        );
        assert_eq!(
            scratch.lines("SELECT id FROM journal.source GROUP BY id, _sequence HAVING count(*) > 1"),
            none
        );
        database.drop_slot();
    }
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn the_copy_and_the_log_give_the_same_exact_values_over_tls() {
    let database = Database::new(
        r#"CREATE DOMAIN price AS numeric(12, 2); CREATE TYPE mood AS ENUM ('fine');
        CREATE TABLE "Odd table" (id bigint PRIMARY KEY, "Small" smallint, amount price, wide numeric, ratio float8, single real,
            flag boolean, day date, clock timestamp(3), instant timestamptz, span interval, bytes bytea, words text, padded char(4),
            doc jsonb, tags int[], feeling mood, token uuid, twice bigint GENERATED ALWAYS AS (id * 2) STORED);
        CREATE PUBLICATION "All" FOR TABLE "Odd table";
        INSERT INTO "Odd table" VALUES (1, -3, 1234.50, 123456789012345678901234567890123456789012.500, 0.1 + 0.2::float8, 'NaN', true,
            '2024-02-03', '2024-02-03 04:05:06.789', '2024-02-03 04:05:06.123456+01', '1 day 2 hours', '\x00ff5c', E'a\tb\\N\n"é"', 'ab',
            '{"a": [1.10]}', '{1,NULL}', 'fine', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11');
        INSERT INTO "Odd table" (id, words, ratio, wide) VALUES (2, '', '-Infinity', 'NaN');"#,
    );
    let secure = format!(
        "{}?sslmode=verify-full&sslrootcert={}",
        database.url(),
        std::env::var("SCD_TEST_CERTIFICATE").unwrap()
    );
    let scratch = Scratch::new(&options(&database, "\"Odd table\"").replace(&database.url(), &secure), "");
    scratch.ok(&["load"]);
    database.run(r#"UPDATE "Odd table" SET flag = flag"#);
    assert_has(&scratch.ok(&["load", "--format", "json"]), r#""noise":2"#);
    database.run(r#"ALTER TABLE "Odd table" ADD note text, ALTER "Small" TYPE int; UPDATE "Odd table" SET note = 'new', "Small" = 70000 WHERE id = 2"#);
    assert_has(&scratch.run(&["load"]).stderr, "new columns: note");
    let rows = scratch.ok(&[
        "query",
        "--format",
        "jsonl",
        "SELECT * EXCLUDE (valid_from, valid_to) FROM dim ORDER BY scd_id",
    ]);
    assert_snapshot("live/postgres_types", &(scratch.ok(&["query", "DESCRIBE dim"]) + &rows));

    scratch.edit("scd.toml", "&sslrootcert=", "&application_name=");
    assert_has(&scratch.fails(1, &["load"]), "check `sslmode` and `sslrootcert`");
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_shared_slot_moves_only_as_far_as_all_of_its_feeds() {
    let database =
        Database::new(&format!("{TABLE} CREATE TABLE u (LIKE t INCLUDING ALL); CREATE TABLE other (n int);"));
    let scratch = Scratch::new(&options(&database, "t"), "");
    scratch.ok(&["load", "--dry-run"]);
    assert_eq!(
        database.run("SELECT 1 FROM pg_replication_slots WHERE slot_name = current_database()"),
        [""; 0]
    );
    // An empty table must get a position, or its first changes would be seen only in a later copy.
    scratch.ok(&["load"]);
    database.run("INSERT INTO t VALUES (1, 'a'); INSERT INTO u VALUES (1, '1')");
    database.run("UPDATE t SET v = 'b'");
    add_feed(&scratch, &database, "u");
    scratch.edit(
        "scd.toml",
        "table = 'u'",
        "table = 'u'\ntypes = { v = 'int' }\nderive = { checked = '10 / v' }",
    );
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,true"]);

    let position = database
        .run("UPDATE u SET v = '0'; UPDATE t SET v = 'c'; SELECT pg_current_wal_insert_lsn()")
        .remove(0);
    assert_has(&scratch.fails(1, &["load"]), "error: u:");
    assert_eq!(scratch.lines("SELECT v FROM dim WHERE is_current"), ["c"]);
    assert!(!has_passed(&database, &position));
    scratch.edit("scd.toml", "10 / v", "10 / nullif(v, 0)");
    scratch.ok(&["load", "source"]);
    assert!(has_passed(&database, &position));
    assert_eq!(scratch.lines("SELECT v FROM journal.u ORDER BY _change_id"), ["1", "0"]);
    assert_eq!(scratch.lines("SELECT count(v) FROM journal.source"), ["3"]);

    let position = database.run("INSERT INTO other VALUES (1); SELECT pg_current_wal_insert_lsn()").remove(0);
    assert_has(&scratch.ok(&["status"]), "log bytes waiting");
    scratch.ok(&["load"]);
    assert!(has_passed(&database, &position));
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_transaction_larger_than_the_memory_is_one_commit() {
    let database = Database::new(TABLE);
    let scratch = Scratch::new(&options(&database, "t"), "");
    scratch.ok(&["load"]);
    for start in [0, 30_000] {
        database.run(&format!(
            "INSERT INTO t SELECT {start} + n, repeat('x', 300) FROM generate_series(1, 30000) AS n"
        ));
    }
    scratch.ok(&["load", "--memory", "16MiB"]);
    assert_eq!(
        scratch.lines("SELECT count(*) FROM journal.source WHERE id > 0 GROUP BY _loaded_at"),
        ["30000"; 2]
    );
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn following_reconnects_and_acknowledges_on_sigterm() {
    let database = Database::new(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
    let scratch = Scratch::new(&options(&database, "t"), "");
    let following = scratch.follow();
    scratch.wait_for(VERSIONS, &["1,a,true"]);
    database.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'scd'");
    let position = database.run("UPDATE t SET v = 'b'; SELECT pg_current_wal_insert_lsn()").remove(0);
    scratch.wait_for(VERSIONS, &["1,a,false", "1,b,true"]);
    assert_eq!(following.terminate(), Some(0));
    assert!(has_passed(&database, &position));
    assert!(!scratch.read("log").contains("not-a-secret"));
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_lost_slot_stops_the_load_until_a_new_epoch_is_declared() {
    let database = Database::new(&format!("{TABLE} INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a')"));
    let scratch = Scratch::new(&options(&database, "t"), "");
    scratch.ok(&["load"]);
    database.run("UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2");
    database.drop_slot();
    assert_has(&scratch.fails(1, &["load"]), "is gone");
    database.run("SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')");
    assert_has(&scratch.fails(1, &["load"]), "made anew or read by another");
    assert_has(&scratch.fails(1, &["load", "--take-over"]), "the slot was made anew");
    scratch.edit("scd.toml", "table = 't'", "table = 't'\nepochs = [2026-01-01T00:00:00Z]");
    scratch.ok(&["load", "--take-over"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,true", "2,a,false", "3,a,true"]);
    database.run("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, v text)");
    assert_has(&scratch.fails(1, &["load"]), "public.t was made anew");
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn each_fault_of_the_set_up_names_its_fix() {
    let database = Database::new("CREATE TABLE t (id int, v text)");
    let scratch = Scratch::new(&options(&database, "t"), "");
    // Each message has the statement that leads to the next.
    let fix = |start: &str| follow_hint(&scratch, &database, start);
    fix("CREATE PUBLICATION");
    database
        .run("ALTER PUBLICATION \"All\" DROP TABLE t; ALTER PUBLICATION \"All\" SET (publish = 'insert')");
    fix("ALTER PUBLICATION \"All\" ADD TABLE");
    fix("ALTER PUBLICATION \"All\" SET");
    fix("ALTER TABLE public.t REPLICA IDENTITY FULL");
    database.run("ALTER TABLE t ADD CONSTRAINT swaps UNIQUE (id) DEFERRABLE");
    assert_has(&scratch.fails(1, &["load"]), "under a deferrable constraint");
    database.run("ALTER TABLE t DROP CONSTRAINT swaps");
    scratch.ok(&["load"]);

    scratch.edit("scd.toml", "not-a-secret", "hunter2");
    let messages = scratch.fails(1, &["load"]);
    assert!(
        messages.contains("password authentication failed") && !messages.contains("hunter2"),
        "{messages}"
    );
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn init_proposes_every_table_and_odd_values_have_a_way_in() {
    let database = Database::new(
        r#"CREATE TABLE "Price List" (shop int, sku text, valid_to date, ends timestamptz, exact timestamptz, amount numeric(5, 2),
            last_seen text, PRIMARY KEY (sku, shop));
        CREATE TABLE t (id int PRIMARY KEY, name text); CREATE TABLE keyless (id int);
        CREATE UNLOGGED TABLE cache (id int PRIMARY KEY); CREATE TABLE seats (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE mute (id int PRIMARY KEY); ALTER TABLE mute REPLICA IDENTITY NOTHING;
        INSERT INTO "Price List" VALUES (1, 'NaN', 'infinity', '-infinity', 'infinity', 'NaN', 'x'); INSERT INTO t VALUES (1, 'Ann'), (2, 'Bob');"#,
    );
    let scratch = Scratch::empty();
    scratch.ok(&["init", &database.url()]);
    let proposed = scratch.read("scd.toml");
    assert_snapshot("live/init", &proposed);
    let statement: Vec<_> = proposed.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    database.run(&statement.join("\n"));
    scratch.edit(
        "scd.toml",
        "${DATABASE_URL}\", slot = \"scd",
        &format!("{}\", slot = \"{}", database.url(), database.name),
    );
    assert_has(&scratch.fails(1, &["load"]), "csv = { null = \"NaN\" }");
    scratch.edit(
        "scd.toml",
        "[feeds.price_list]",
        "[feeds.price_list]\ncsv.null = 'NaN'\ntypes.exact = 'string'",
    );
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines("SELECT sku, source_valid_to, ends, exact, amount FROM dim_price_list"),
        ["NaN,9999-12-31,0001-01-01T00:00:00Z,infinity,"]
    );

    // A scheduled load meets a renamed column before anyone has said so.
    database.run("ALTER TABLE t RENAME name TO full_name; UPDATE t SET full_name = 'Anna' WHERE id = 1");
    scratch.ok(&["load"]);
    scratch.edit("scd.toml", "[feeds.t]", "[feeds.t]\nrename.name = 'full_name'");
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines("SELECT * EXCLUDE (valid_from, valid_to) FROM dim_t ORDER BY 1"),
        ["1,1,Ann,false", "2,2,Bob,true", "3,1,Anna,true"]
    );
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn the_log_is_journaled_while_the_dimension_waits_for_a_rebuild() {
    let database = Database::new(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
    let scratch = Scratch::new(&options(&database, "t"), "");
    scratch.ok(&["load"]);
    scratch.edit("scd.toml", "[dimensions.dim]", "[dimensions.dim]\nprevious = ['v']");
    let position = database.run("UPDATE t SET v = 'b'; SELECT pg_current_wal_insert_lsn()").remove(0);
    assert_has(&scratch.fails(2, &["load"]), "scd rebuild dim");
    assert!(has_passed(&database, &position));

    let following = scratch.follow();
    for (value, journaled) in [("c", "3"), ("d", "4")] {
        database.run(&format!("UPDATE t SET v = '{value}'"));
        scratch.wait_for("SELECT count(*) FROM journal.source", &[journaled]);
    }
    scratch.ok(&["rebuild", "dim"]);
    database.run("UPDATE t SET v = 'e'");
    scratch.wait_for("SELECT v FROM dim ORDER BY valid_from", &["a", "b", "c", "d", "e"]);
    assert_eq!(following.terminate(), Some(0));
}
