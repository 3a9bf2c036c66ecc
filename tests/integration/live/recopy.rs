//! What PostgreSQL's log does not carry, `--resync`, and `verify --against` a live table.

use std::time::Duration;

use fastrand::Rng;

use super::database::Database;
use super::slot::{TABLE, VERSIONS, add_feed, follow_hint, options};
use crate::model::seeds;
use crate::support::{Scratch, assert_has};

const PARTITIONED: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE middle PARTITION OF t FOR VALUES FROM (10) TO (20) PARTITION BY RANGE (id);
    CREATE TABLE lower_middle PARTITION OF middle FOR VALUES FROM (10) TO (15);
    CREATE PUBLICATION \"All\" FOR TABLE t WITH (publish_via_partition_root = true);
    INSERT INTO t VALUES (1, 'a'), (11, 'a');";

fn loaded(database: &Database, more_options: &str) -> Scratch {
    let scratch = Scratch::new(&format!("{}\n{more_options}", options(database, "t")), "");
    scratch.ok(&["load"]);
    scratch
}

/// Runs the statements, each in a transaction of its own, and a load, after which the dimension must be as the
/// table is. Returns the load's warnings.
fn load_after(scratch: &Scratch, database: &Database, statements: &[&str]) -> String {
    for statement in statements {
        database.run(statement);
    }
    let ran = scratch.run(&["load"]);
    assert_eq!(ran.code, 0, "{statements:?}: {}", ran.stderr);
    scratch.ok(&["verify", "dim", "--against"]);
    ran.stderr
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_rewrite_follows_the_logged_changes_and_journals_only_differences() {
    let database = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v int, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
         CREATE PUBLICATION \"All\" FOR TABLE t;
         INSERT INTO t VALUES (1, 1, repeat('x', 3000)), (2, 0, repeat('y', 3000)), (3, 5, NULL)",
    );
    let scratch = loaded(&database, "");
    let warnings = load_after(
        &scratch,
        &database,
        &[
            "UPDATE t SET v = 2 WHERE id = 1",
            "UPDATE t SET id = 4 WHERE id = 2",
            "ALTER TABLE t ALTER v TYPE int USING v * 10",
            "UPDATE t SET v = 7 WHERE id = 3",
        ],
    );
    assert_has(&warnings, "public.t was copied again, because it was rewritten");
    assert_eq!(
        scratch.lines(VERSIONS),
        ["1,1,false", "1,2,false", "1,20,true", "2,0,false", "3,5,false", "3,7,true", "4,0,true"]
    );
    let copied = "SELECT id, v FROM journal.source WHERE _op = 'read' AND _change_id > 3";
    assert_eq!(scratch.lines(copied), ["1,20"]);

    load_after(&scratch, &database, &["VACUUM FULL t"]);
    assert_eq!(scratch.lines(copied), ["1,20"]);
    assert_eq!(load_after(&scratch, &database, &["UPDATE t SET v = 8"]), "");
    scratch.ok(&["verify"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn columns_that_change_outside_the_log_are_copied() {
    let database = Database::new(&format!(
        "{TABLE} CREATE TYPE size AS ENUM ('small'); ALTER TABLE t ADD size size; INSERT INTO t VALUES (1, 'a', 'small')"
    ));
    let scratch = loaded(&database, "");
    let harmless =
        ["ALTER TABLE t ADD note text", "ALTER TYPE size ADD VALUE 'large'", "CREATE INDEX ON t (v)"];
    assert_eq!(load_after(&scratch, &database, &harmless), "");
    for (statement, reason) in [
        (
            "ALTER TABLE t ADD zone text DEFAULT 'north'; ALTER TABLE t ALTER zone DROP DEFAULT",
            "`zone` has values",
        ),
        ("ALTER TABLE t ADD number serial", "rewritten"),
        ("ALTER TYPE size RENAME VALUE 'small' TO 'tiny'", "columns were altered"),
        ("ALTER TABLE t DROP v; ALTER TABLE t ADD v text", "columns were altered"),
        ("ALTER TABLE t DROP number", "columns were altered"),
    ] {
        assert_has(&load_after(&scratch, &database, &[statement]), reason);
    }
    assert_eq!(
        scratch.lines("SELECT v, size, zone, number FROM dim ORDER BY valid_from"),
        ["a,small,,", "a,small,north,", "a,small,north,1", "a,tiny,north,1", ",tiny,north,1"]
    );
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn partitions_that_come_and_go_are_copied() {
    let database = Database::new(PARTITIONED);
    let scratch = loaded(&database, "");
    let high = "CREATE TABLE high PARTITION OF t FOR VALUES FROM (20) TO (30)";
    assert_eq!(load_after(&scratch, &database, &[high]), "");
    assert_eq!(load_after(&scratch, &database, &["INSERT INTO t VALUES (21, 'a')"]), "");

    let brief = "CREATE TABLE brief PARTITION OF t FOR VALUES FROM (30) TO (40)";
    let changes: [&[&str]; 6] = [
        &["TRUNCATE lower_middle"],
        &["DROP TABLE high"],
        &[
            "ALTER TABLE t DETACH PARTITION low",
            "UPDATE low SET v = 'b'",
            "ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)",
        ],
        &[brief, "INSERT INTO t VALUES (31, 'a')", "DROP TABLE brief"],
        &[brief, "INSERT INTO t VALUES (32, 'a')", "TRUNCATE brief"],
        &[
            "CREATE TABLE filled (v text, id int PRIMARY KEY); INSERT INTO filled VALUES ('a', 16)",
            "ALTER TABLE middle ATTACH PARTITION filled FOR VALUES FROM (15) TO (20)",
        ],
    ];
    for statements in changes {
        assert_has(&load_after(&scratch, &database, statements), "was copied again");
    }
    assert_eq!(load_after(&scratch, &database, &[]), "");
    assert_eq!(
        scratch.lines(VERSIONS),
        ["1,a,false", "1,b,true", "11,a,false", "16,a,true", "21,a,false", "31,a,false", "32,a,false"]
    );
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_changed_publication_is_copied_even_if_the_change_was_undone() {
    let create = "CREATE PUBLICATION \"All\" FOR TABLE t";
    let database = Database::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE other (); {create}; INSERT INTO t VALUES (1, 'a'), (2, 'a')"
    ));
    let scratch = loaded(&database, "");
    assert_eq!(load_after(&scratch, &database, &["ALTER PUBLICATION \"All\" ADD TABLE other"]), "");
    let changes: [&[&str]; 5] = [
        &[
            "ALTER PUBLICATION \"All\" SET (publish = 'insert')",
            "UPDATE t SET v = 'b' WHERE id = 1",
            "ALTER PUBLICATION \"All\" SET (publish = 'insert, update, delete, truncate')",
        ],
        &[
            "ALTER PUBLICATION \"All\" DROP TABLE t",
            "UPDATE t SET v = 'c' WHERE id = 1",
            "ALTER PUBLICATION \"All\" ADD TABLE t",
        ],
        &["ALTER PUBLICATION \"All\" SET TABLE t WHERE (id < 2)"],
        // Before version 18, PostgreSQL cannot decode a change from while there was no publication.
        &[
            "UPDATE t SET v = 'd' WHERE id = 1",
            "DROP PUBLICATION \"All\"",
            "UPDATE t SET v = 'e' WHERE id = 1",
            create,
        ],
        &["ALTER PUBLICATION \"All\" SET TABLES IN SCHEMA public"],
    ];
    for statements in changes {
        assert_has(&load_after(&scratch, &database, statements), "its publication");
    }
    assert_eq!(load_after(&scratch, &database, &["UPDATE t SET v = 'f' WHERE id = 1"]), "");
    assert_eq!(
        scratch.lines(VERSIONS),
        [
            "1,a,false",
            "1,b,false",
            "1,c,false",
            "1,d,false",
            "1,e,false",
            "1,f,true",
            "2,a,false",
            "2,a,true"
        ]
    );
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn following_copies_only_the_table_that_needs_it() {
    let database = Database::new(&format!(
        "{PARTITIONED} CREATE TABLE u (id int PRIMARY KEY, v text); ALTER PUBLICATION \"All\" ADD TABLE u"
    ));
    let scratch = Scratch::new(&options(&database, "t"), "");
    add_feed(&scratch, &database, "u");
    let following = scratch.follow();
    scratch.wait_for(VERSIONS, &["1,a,true", "11,a,true"]);
    database.run("INSERT INTO u VALUES (1, 'a'); TRUNCATE low");
    scratch.wait_for(VERSIONS, &["1,a,false", "11,a,true"]);
    database.run("UPDATE t SET v = 'b'; UPDATE u SET v = 'b'");
    scratch.wait_for(VERSIONS, &["1,a,false", "11,a,false", "11,b,true"]);
    assert_eq!(following.terminate(), Some(0));
    assert_eq!(scratch.lines("SELECT v FROM dim_u ORDER BY valid_from"), ["a", "b"]);
    assert_eq!(scratch.read("log").matches("was copied again").count(), 1, "{}", scratch.read("log"));
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_copy_keeps_the_feed_s_times_soft_deletes_and_bad_records() {
    let database = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v text, gone boolean, at timestamptz DEFAULT '2020-01-01 00:00Z');
         CREATE PUBLICATION \"All\" FOR TABLE t; INSERT INTO t VALUES (1, '1', false), (2, '2', false), (3, '3', false), (4, '4', true)",
    );
    let scratch =
        loaded(&database, "time = 'at'\ndelete_when = 'gone'\ntypes.v = 'int'\non_error = 'quarantine'");
    database.run(
        "ALTER TABLE t ALTER v TYPE text USING CASE id WHEN 1 THEN '10' WHEN 2 THEN 'bad' ELSE v END,
         ALTER gone TYPE boolean USING id > 2",
    );
    scratch.ok(&["load"]);
    // An update that leaves the time alone must not replace the version before it either.
    database.run("UPDATE t SET v = '11' WHERE id = 1");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,1,false", "1,10,false", "1,11,true", "2,2,true", "3,3,false"]);
    assert_eq!(
        scratch.lines("SELECT id FROM journal.source WHERE _change_id > 4 ORDER BY id"),
        ["1", "1", "3"]
    );
    assert_eq!(scratch.lines("SELECT count(*) FROM rejects.source"), ["1"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_copy_larger_than_the_memory_finds_its_few_differences() {
    let database = Database::new(&format!(
        "{TABLE} INSERT INTO t SELECT n, repeat('x', 300) FROM generate_series(1, 60000) AS n"
    ));
    let scratch = loaded(&database, "");
    database.run("ALTER TABLE t ALTER id TYPE bigint USING CASE WHEN id % 20000 = 0 THEN -id ELSE id END");
    scratch.ok(&["load", "--dry-run"]);
    scratch.ok(&["load", "--memory", "16MiB"]);
    assert_eq!(
        scratch.lines("SELECT id, _op FROM journal.source WHERE _change_id > 60000 ORDER BY id"),
        ["-60000,read", "-40000,read", "-20000,read", "20000,delete", "40000,delete", "60000,delete"]
    );
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn resync_repairs_what_verify_finds_and_passes_over_a_gap() {
    let database = Database::new(&format!("{TABLE} INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a')"));
    let scratch = loaded(&database, "");
    database
        .run("UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 'a')");
    database.drop_slot();
    let differences = scratch.run(&["verify", "dim", "--against", "--format", "csv"]);
    assert_eq!(differences.code, 1);
    assert_eq!(
        differences.stdout,
        "difference,id,column,in_dimension,in_source\ndiffers,1,v,a,b\nonly in dimension,2,,,\nonly in source,4,,,\n"
    );
    assert_has(&scratch.fails(1, &["load"]), "run `scd load --resync source`");
    scratch.ok(&["load", "--resync", "source"]);
    load_after(&scratch, &database, &["UPDATE t SET v = 'c' WHERE id = 1"]);

    database.run("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (3, 'a')");
    assert_has(&scratch.fails(1, &["load"]), "public.t was made anew");
    scratch.ok(&["load", "--resync", "source"]);
    assert_eq!(
        scratch.lines(VERSIONS),
        ["1,a,false", "1,b,false", "1,c,false", "2,a,false", "3,a,true", "4,a,false"]
    );

    // Without a gap, the log's changes come first.
    database.run("UPDATE t SET v = 'b'; INSERT INTO t VALUES (5, 'a')");
    database.run("DELETE FROM t WHERE id = 5");
    scratch.edit("scd.toml", "table = 't'", "table = 't'\nderive.loud = 'upper(v)'");
    scratch.ok(&["load", "--resync", "source"]);
    assert_eq!(scratch.lines("SELECT id, loud FROM dim WHERE loud IS NOT NULL ORDER BY id"), ["3,B", "5,A"]);
}

#[test]
fn only_postgres_can_be_read_again_or_compared_live() {
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", "id,seq\n1,1\n");
    assert_has(&scratch.fails(2, &["load", "--resync", "source"]), "--resync is for PostgreSQL");
    scratch.ok(&["load"]);
    assert_has(&scratch.fails(2, &["verify", "dim", "--against"]), "--against FILE");
    scratch.ok(&["verify", "dim", "--against", "in/1.csv"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn the_hints_reach_every_table_and_every_partition() {
    let database = Database::new(
        "CREATE TABLE t (id int, v text) PARTITION BY LIST (v); CREATE TABLE u (id int PRIMARY KEY);
         CREATE TABLE first PARTITION OF t FOR VALUES IN ('a'); CREATE TABLE others PARTITION OF t DEFAULT;
         INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    );
    let scratch = Scratch::new(&options(&database, "t"), "");
    add_feed(&scratch, &database, "u");
    follow_hint(&scratch, &database, "CREATE PUBLICATION \"All\" FOR TABLE public.t, public.u");
    follow_hint(
        &scratch,
        &database,
        "ALTER TABLE public.first REPLICA IDENTITY FULL; ALTER TABLE public.others",
    );
    scratch.ok(&["load"]);
    load_after(&scratch, &database, &["DELETE FROM t WHERE id = 2"]);

    database.run("ALTER PUBLICATION \"All\" SET (publish_via_partition_root = false)");
    follow_hint(&scratch, &database, "ALTER PUBLICATION \"All\" SET (publish_via_partition_root = true)");
    load_after(&scratch, &database, &[]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true", "2,b,false"]);
    database.run("ALTER TABLE others SET UNLOGGED");
    assert_has(&scratch.fails(1, &["load"]), "the log has no changes of public.others");
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_delete_that_was_logged_without_its_key_does_not_stall_the_slot() {
    let database = Database::new(
        "CREATE TABLE t (id int, v text PRIMARY KEY) PARTITION BY LIST (v);
         CREATE PUBLICATION \"All\" FOR TABLE t WITH (publish_via_partition_root = true);
         ALTER TABLE t REPLICA IDENTITY FULL",
    );
    let scratch = loaded(&database, "");
    database
        .run("CREATE TABLE others PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')");
    database.run("DELETE FROM t WHERE id = 1");
    follow_hint(&scratch, &database, "ALTER TABLE public.others REPLICA IDENTITY FULL");
    load_after(&scratch, &database, &[]);

    let unseen = [
        "ALTER TABLE others REPLICA IDENTITY DEFAULT",
        "UPDATE t SET id = 4 WHERE id = 2",
        "ALTER TABLE others REPLICA IDENTITY FULL",
    ];
    assert_has(&load_after(&scratch, &database, &unseen), "its replica identity lacked the key");
    assert_eq!(load_after(&scratch, &database, &["DELETE FROM t WHERE id = 3"]), "");
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "2,b,false", "3,c,false", "4,b,true"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_column_that_becomes_text_can_be_declared_so() {
    let database = Database::new(&format!(
        "{TABLE} ALTER TABLE t ALTER v TYPE int USING 0; INSERT INTO t VALUES (1, 10), (2, 20)"
    ));
    let scratch = loaded(&database, "");
    database.run("ALTER TABLE t ALTER v TYPE text; UPDATE t SET v = 'ten' WHERE id = 1");
    let messages = scratch.fails(1, &["load"]);
    assert_has(&messages, "public.t, commit ");
    assert_has(&messages, "\"string\"");
    scratch.edit("scd.toml", "table = 't'", "table = 't'\ntypes = { v = 'string' }");
    load_after(&scratch, &database, &[]);
    assert_eq!(scratch.lines(VERSIONS), ["1,10,false", "1,ten,true", "2,20,true"]);
}

fn random_change(random: &mut Rng) -> String {
    let id = random.u8(..20);
    let value = random.u8(..100);
    match random.u8(..12) {
        0 => "TRUNCATE low".into(),
        1 => "ALTER TABLE t DETACH PARTITION low; UPDATE low SET v = v || 'd'; \
              ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)"
            .into(),
        2 => "DROP TABLE high; CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20)".into(),
        3 => "ALTER TABLE t ALTER v TYPE text USING v || 'r'".into(),
        4 => format!("DELETE FROM t WHERE id = {id}"),
        _ => format!("INSERT INTO t VALUES ({id}, '{value}') ON CONFLICT (id) DO UPDATE SET v = excluded.v"),
    }
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn the_dimension_ends_as_the_table_whenever_loads_are_killed() {
    for seed in seeds(0..1) {
        let database = Database::new(&format!(
            "{PARTITIONED} DROP TABLE middle; CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20)"
        ));
        let scratch = Scratch::new(&options(&database, "t"), "");
        let mut random = Rng::with_seed(seed);
        for _ in 0..5 {
            let following = scratch.follow();
            for _ in 0..random.u8(5..25) {
                // It may lose a deadlock with a copy's locks.
                let _ = database.attempt(&random_change(&mut random));
                std::thread::sleep(Duration::from_millis(random.u64(..80)));
            }
            drop(following);
            load_after(&scratch, &database, &[]);
        }
        scratch.ok(&["verify"]);
        database.drop_slot();
    }
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_new_copy_is_compared_with_rows_that_have_an_end() {
    let database = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, until date); CREATE PUBLICATION \"All\" FOR TABLE t;
        INSERT INTO t VALUES (1, '2090-01-01'), (2, '2090-01-01')",
    );
    let scratch = loaded(&database, "end = 'until'");
    let journaled = scratch.lines("SELECT count(*) FROM journal.source");
    scratch.ok(&["load", "--resync", "source"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM journal.source"), journaled);
}
