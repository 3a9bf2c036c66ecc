//! What `scd init` proposes from foreign keys works once it is no longer a comment.

use super::database::Database;
use crate::support::{Scratch, assert_has};

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_proposed_join_follows_both_tables_of_a_slot() {
    let database = Database::new(
        "CREATE TABLE segments (id int PRIMARY KEY, label text);
         CREATE TABLE customers (id int PRIMARY KEY, segment_id bigint REFERENCES segments, start_date date,
             joined_at timestamptz, credit numeric);
         INSERT INTO segments VALUES (1, 'Small'); INSERT INTO customers VALUES (7, 1, '2026-03-01', '2026-03-01', 9.5)",
    );
    let scratch = Scratch::empty();
    scratch.ok(&["init", &database.url()]);
    let proposed = scratch.read("scd.toml");
    assert_has(
        &proposed,
        r#"# keys."segment_sk" = { dimension = "dim_segments", on = { segment_id = "id" } }"#,
    );
    assert_has(&proposed, r#"# time = "joined_at""#);
    let statement: Vec<_> = proposed.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    database.run(&statement.join("\n"));
    let slot = format!("{}\", slot = \"{}", database.url(), database.name);
    scratch.edit("scd.toml", "${DATABASE_URL}\", slot = \"scd", &slot);
    for start in ["join = [", " { feed", "]"] {
        scratch.edit("scd.toml", &format!("# {start}"), start);
    }
    scratch.ok(&["load"]);
    database.run(
        "BEGIN; INSERT INTO segments VALUES (2, 'Large'); UPDATE customers SET segment_id = 2;
         UPDATE segments SET label = 'Larger' WHERE id = 2; COMMIT",
    );
    scratch.ok(&["load"]);
    let sql = "SELECT id, segment_label FROM dim_customers ORDER BY valid_from";
    assert_eq!(scratch.lines(sql), ["7,Small", "7,Larger"]);
    assert_eq!(scratch.lines("SELECT sum(credit)::int FROM dim_customers"), ["19"]);
}
