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
    take_up_proposal(&scratch, &database, &["join = [", " { feed", "]"]);
    let proposed = scratch.read("scd.toml");
    assert_has(
        &proposed,
        r#"# keys."segment_sk" = { dimension = "dim_segments", on = { segment_id = "id" } }"#,
    );
    assert_has(&proposed, r#"# time = "joined_at""#);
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

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_proposed_star_follows_transactions_and_erasures() {
    let database = Database::new(
        "CREATE TABLE customers (id int PRIMARY KEY, plan text, last_login_at timestamptz, password_hash text);
         CREATE TABLE shops (id int PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE all_shops PARTITION OF shops FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         CREATE TABLE cards (id int PRIMARY KEY, shop_id int REFERENCES shops, customer_id int REFERENCES customers);
         CREATE TABLE invoices (id int PRIMARY KEY, customer_id int REFERENCES customers ON DELETE SET NULL);
         CREATE TABLE addresses (id int PRIMARY KEY, customer_id int REFERENCES customers, city text);
         CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customers ON DELETE CASCADE,
             ordered_at timestamptz DEFAULT now());
         INSERT INTO customers VALUES (7, 'free', NULL, 'very-secret'); INSERT INTO shops VALUES (1);
         INSERT INTO cards VALUES (1, 1, 7); INSERT INTO invoices VALUES (1, 7); INSERT INTO addresses VALUES (1, 7, 'Oslo');
         INSERT INTO orders VALUES (1, 7)",
    );
    let mut scratch = Scratch::empty();
    // The changes are dated by the server's clock, and none is to wait.
    scratch.now = "2999-01-01T00:00:00Z".into();
    let starts = ["join = [", " { feed", "]", "owned_by", "[facts", "feed", "time", "keys"];
    take_up_proposal(&scratch, &database, &starts);
    scratch.ok(&["load"]);
    database.run("BEGIN; INSERT INTO orders VALUES (2, 7); UPDATE customers SET plan = 'pro'; COMMIT");
    database.run("UPDATE customers SET plan = 'team'");
    database.run("UPDATE orders SET ordered_at = ordered_at - interval '1 hour'");
    scratch.ok(&["load"]);
    let sql = "SELECT f.id, plan, customer_addresses_city FROM fact_orders f
               JOIN dim_customers d ON d.scd_id = f.customer_sk ORDER BY f.id";
    assert_eq!(scratch.lines(sql), ["1,free,Oslo", "2,pro,Oslo"]);
    scratch.ok(&["verify"]);
    assert_eq!(scratch.traces_of("very-secret"), [""; 0]);
    database.run("UPDATE customers SET last_login_at = now()");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM dim_cards"), ["3"]);

    scratch.ok(&["forget", "customers", "7", "--yes"]);
    assert_eq!(scratch.lines("SELECT id FROM dim_invoices WHERE is_current"), ["1"]);
    for table in ["fact_orders", "dim_addresses", "dim_cards"] {
        assert_eq!(scratch.lines(&format!("SELECT count(*) FROM {table}")), ["0"]);
    }
    database.drop_slot();
}

/// Runs `scd init` and its statement, and takes the `#` off the lines with these `starts`.
fn take_up_proposal(scratch: &Scratch, database: &Database, starts: &[&str]) {
    scratch.ok(&["init", &database.url()]);
    let proposed = scratch.read("scd.toml");
    let statement: Vec<_> = proposed.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    database.run(&statement.join("\n"));
    let slot = format!("{}\", slot = \"{}", database.url(), database.name);
    scratch.edit("scd.toml", "${DATABASE_URL}\", slot = \"scd", &slot);
    for start in starts {
        scratch.edit("scd.toml", &format!("\n# {start}"), &format!("\n{start}"));
    }
}
