//! A star that is built from PostgreSQL's log while transactions go on.

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;

use super::database::Database;
use super::slot::options;
use crate::support::{Scratch, assert_has};

const TABLES: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, plan int);
    CREATE TABLE orders (id serial PRIMARY KEY, customer_id int REFERENCES customers, plan_then int, ordered_at timestamptz);
    CREATE PUBLICATION \"All\" FOR ALL TABLES;
    INSERT INTO customers SELECT n, 0 FROM generate_series(0, 9) AS n;
    INSERT INTO orders (customer_id, plan_then, ordered_at) VALUES (NULL, NULL, now());";

/// An order notes its customer's plan under a lock, so the version that held at its time must have that plan.
fn random_transaction(random: &mut Rng) -> String {
    let customer = random.u8(..10);
    match random.u8(..8) {
        0 => format!("BEGIN; UPDATE customers SET plan = -1 WHERE id = {customer}; ROLLBACK;"),
        1..4 => format!("UPDATE customers SET plan = plan + 1 WHERE id = {customer}"),
        _ => format!(
            "BEGIN; SELECT FROM customers WHERE id = {customer} FOR SHARE;
             INSERT INTO orders (customer_id, plan_then, ordered_at)
             SELECT id, plan, clock_timestamp() FROM customers WHERE id = {customer}; COMMIT;"
        ),
    }
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn each_order_finds_the_plan_that_it_was_placed_under() {
    let database = Database::new(TABLES);
    let mut scratch = Scratch::empty();
    // The changes are dated by the server's clock, and none is to wait.
    scratch.now = "2999-01-01T00:00:00Z".into();
    let config = format!(
        "[defaults.feed]\nkey = 'id'\n[feeds.customers]\n{}\n[feeds.orders]\n{}\n\
         [dimensions.dim]\nfeed = 'customers'\ntype = 2\nfirst_valid_from = 1900-01-01\n\
         [facts.fact]\nfeed = 'orders'\ntime = 'ordered_at'\n\
         keys.customer_sk = {{ dimension = 'dim', on = {{ customer_id = 'id' }} }}\n",
        options(&database, "customers"),
        options(&database, "orders")
    );
    scratch.write("scd.toml", config);
    scratch.edit("scd.toml", "customer_id = 'id'", "ordered_at = 'id'");
    assert_has(&scratch.fails(2, &["load"]), "cannot match `id` of `dim`");
    assert!(!scratch.path("warehouse").exists());
    scratch.edit("scd.toml", "ordered_at = 'id'", "customer_id = 'id'");
    scratch.ok(&["load"]);

    let is_done = AtomicBool::new(false);
    let name = &database.name;
    let loads = std::thread::scope(|scope| {
        for seed in 0..3 {
            let is_done = &is_done;
            scope.spawn(move || {
                let session = Database::connect(name);
                let mut random = Rng::with_seed(seed);
                for count in 0.. {
                    if count >= 50 && is_done.load(Ordering::Relaxed) {
                        break;
                    }
                    session.run(&random_transaction(&mut random));
                    std::thread::sleep(std::time::Duration::from_millis(2));
                }
            });
        }
        let loads: Vec<_> = (0..3).map(|_| scratch.run(&["load"])).collect();
        is_done.store(true, Ordering::Relaxed);
        loads
    });
    for load in loads {
        assert_eq!(load.code, 0, "{}", load.stderr);
    }
    scratch.ok(&["load"]);

    let found = scratch.lines(
        "SELECT f.id, d.id AS customer, d.plan FROM fact f JOIN dim d ON d.scd_id = f.customer_sk ORDER BY f.id",
    );
    assert!(found.len() > 20);
    assert_eq!(found, database.run("SELECT id, customer_id, plan_then FROM orders WHERE id > 1 ORDER BY id"));
    scratch.ok(&["verify"]);
    database.drop_slot();
}
