//! One story for each rule of docs/facts.md.

use super::{KEYS, customers, loaded_star, orders, star};
use crate::faults::Store;
use crate::support::{assert_has, load};

#[test]
fn facts_get_their_keys_when_the_dimension_catches_up() {
    let scratch = loaded_star("");
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,1", "c,-1"]);
    customers(&scratch, 2, "ann,pro,U,2024-05-06\nbob,free,I,2024-05-03");
    let report = load(&scratch.project());
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,2", "c,3"]);
    assert_eq!(report.feeds[1].dimensions[0].counts.moves, 2);
    let columns = scratch.ok(&["query", "--format", "csv", "SELECT * FROM fact LIMIT 1"]);
    assert_eq!(columns.lines().next(), Some("id,customer,amount,ordered_at,customer_sk"));
}

#[test]
fn a_dry_run_counts_the_keys_that_would_move() {
    let scratch = loaded_star("");
    customers(&scratch, 2, "ann,pro,U,2024-05-06\nbob,free,I,2024-05-03");
    let files = scratch.data_files("warehouse/dim");
    let options = delta_scd::LoadOptions { dry_run: true, ..Default::default() };
    let report = scratch.project().load(&options).unwrap();
    assert_eq!(report.feeds[1].dimensions[0].counts.moves, 2);
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,1", "c,-1"]);
    assert_eq!(scratch.data_files("warehouse/dim"), files);

    scratch.ok(&["load"]);
    scratch.edit("scd.toml", "type = 2", "type = 2\nnoise = 'plan'");
    let report = scratch.project().rebuild(&["dim".into()], true).unwrap();
    assert_eq!(report.feeds[1].dimensions[0].counts.moves, 1);
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,2", "c,3"]);
}

#[test]
fn facts_may_come_before_the_dimension_exists() {
    let scratch = star("");
    orders(&scratch, 1, "a,ann,10,2024-05-02,I,1\nb,,10,2024-05-02,I,2\nc,ann,10,,I,3");
    scratch.ok(&["load", "orders"]);
    assert_eq!(scratch.lines(KEYS), ["a,-1", "b,-1", "c,-1"]);
    customers(&scratch, 1, "ann,free,I,2024-05-01");
    scratch.ok(&["load", "customers"]);
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,-1", "c,-1"]);
}

#[test]
fn a_time_is_read_in_its_feeds_format() {
    let scratch = star("");
    scratch.edit("scd.toml", "sequence = 'seq'", "sequence = 'seq'\ncsv.date_format = '%d/%m/%Y'");
    customers(&scratch, 1, "ann,free,I,2024-05-01");
    orders(&scratch, 1, "a,ann,10,02/05/2024,I,1\nb,ann,10,05/02/2024,I,2");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,-1"]);
}

#[test]
fn a_change_that_falls_due_reaches_the_facts_after_it() {
    let mut scratch = loaded_star("");
    customers(&scratch, 2, "ann,pro,U,2031-01-01");
    orders(&scratch, 2, "d,ann,40,2031-06-01,I,4");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,1", "c,-1", "d,1"]);
    scratch.now = "2031-02-01T00:00:00Z".into();
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,1", "c,-1", "d,2"]);
}

#[test]
fn a_column_that_is_left_out_still_finds_its_dimension() {
    for option in ["noise = ['customer', '*_at']", "columns = ['amount']"] {
        let scratch = loaded_star(option);
        customers(&scratch, 2, "bob,free,I,2024-05-03");
        scratch.ok(&["load"]);
        let table = scratch.ok(&["query", "--format", "csv", "SELECT * FROM fact WHERE id = 'c'"]);
        assert_eq!(table, "id,amount,ordered_at,customer_sk\nc,30,2024-05-06,2\n");
    }
}

#[test]
fn a_change_that_concerns_no_fact_reads_none_of_their_rows() {
    let scratch = star("");
    scratch.edit("scd.toml", "sequence = 'seq'", "sequence = 'seq'\ntypes = { ordered_at = 'timestamp' }");
    customers(&scratch, 1, "ann,free,I,2024-05-01");
    orders(&scratch, 1, "a,ann,10,2024-05-02,I,1");
    scratch.ok(&["load"]);
    // The pages are spoilt and the footer is not, so any read of a row would fail.
    let file = scratch.path("warehouse/fact").join(scratch.data_files("warehouse/fact").first().unwrap());
    let mut bytes = std::fs::read(&file).unwrap();
    let footer = parquet::file::metadata::ParquetMetaDataReader::new()
        .parse_and_finish(&bytes::Bytes::from(bytes.clone()))
        .unwrap();
    for chunk in footer.row_group(0).columns() {
        bytes[chunk.byte_range().0 as usize] ^= 0xff;
    }
    std::fs::write(&file, bytes).unwrap();

    customers(&scratch, 2, "ann,pro,U,2024-05-03");
    scratch.ok(&["load"]);
    customers(&scratch, 3, "ann,team,U,2024-05-02");
    assert_has(&scratch.fails(1, &["load"]), "scd rebuild fact");
    scratch.ok(&["rebuild", "fact"]);
    assert_eq!(scratch.lines(KEYS), ["a,3"]);
}

#[test]
fn a_feed_that_fails_leaves_its_facts_as_they_were() {
    let scratch = loaded_star("");
    customers(&scratch, 2, "bob,free,I,soon");
    orders(&scratch, 2, "d,bob,40,2024-05-07,I,4");
    assert_has(&scratch.fails(1, &["load"]), "fact stays as it was, because customers has failed");
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,1", "c,-1"]);
    assert_has(&scratch.ok(&["status"]), "1 change behind");

    customers(&scratch, 2, "bob,free,I,2024-05-03");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,1", "c,2", "d,2"]);
}

#[test]
fn status_names_the_dimension_that_a_fact_table_has_yet_to_follow() {
    let scratch = loaded_star("");
    customers(&scratch, 2, "bob,free,I,2024-05-03");
    orders(&scratch, 2, ",bob,40,2024-05-07,I,4");
    scratch.fails(1, &["load"]);
    assert_has(&scratch.ok(&["status"]), "behind dim");
    scratch.ok(&["verify"]);
}

#[test]
fn forgetting_a_customer_reaches_the_orders_that_they_own() {
    let scratch = star("deletion_vectors = true");
    let owned = "sequence = 'seq'\nowned_by = { feed = 'customers', key = 'customer' }";
    scratch.edit("scd.toml", "sequence = 'seq'", owned);
    customers(&scratch, 1, "ann-secret,free,I,2024-05-01\nbob,free,I,2024-05-01");
    orders(&scratch, 1, "a,ann-secret,10,2024-05-02,I,1\nb,bob,20,2024-05-02,I,2");
    scratch.ok(&["load"]);
    customers(&scratch, 2, "ann-secret,pro,U,2024-05-02");
    scratch.ok(&["load"]);
    scratch.ok(&["forget", "customers", "ann-secret", "--yes"]);
    assert_eq!(scratch.lines(KEYS), ["b,2"]);
    assert_eq!(scratch.traces_of("ann-secret"), [""; 0]);
    scratch.ok(&["verify"]);
}

#[test]
fn an_erasure_does_not_wait_for_a_dimension_that_fails() {
    let scratch = star("");
    scratch.edit("scd.toml", "sequence = 'seq'", "sequence = 'seq'\non_delete = 'forget'");
    customers(&scratch, 1, "ann,free,I,2024-05-01");
    orders(&scratch, 1, "a,ann,secret-amount,2024-05-02,I,1\nb,ann,20,2024-05-02,I,2");
    scratch.ok(&["load"]);
    customers(&scratch, 2, "bob,free,I,soon");
    orders(&scratch, 2, "a,,,,D,3");
    scratch.fails(1, &["load"]);
    assert_eq!(scratch.lines(KEYS), ["b,1"]);
    assert_eq!(scratch.traces_of("secret-amount"), [""; 0]);
}

#[test]
fn a_followed_star_keeps_its_keys_right() {
    let scratch = loaded_star("");
    let following = scratch.follow();
    customers(&scratch, 2, "bob,free,I,2024-05-03");
    scratch.wait_for(KEYS, &["a,1", "b,1", "c,2"]);
    orders(&scratch, 2, "a,bob,10,2024-05-04,U,4\nb,,,,D,5");
    scratch.wait_for(KEYS, &["a,2", "c,2"]);
    assert_eq!(following.terminate(), Some(0));
}

#[test]
fn a_fact_table_may_lie_in_an_object_store() {
    let scratch = star("location = 'gs://bucket/fact'\ndeletion_vectors = true");
    let store = Store::serve(scratch.path("site"));
    let run =
        |arguments: &[&str]| scratch.finish(scratch.command(arguments).envs(store.variables.clone()), "");
    customers(&scratch, 1, "ann,free,I,2024-05-01");
    orders(&scratch, 1, "a,ann,10,2024-05-02,I,1\nb,ann,20,2024-05-06,I,2");
    assert_eq!(run(&["load"]).code, 0);
    customers(&scratch, 2, "ann,pro,U,2024-05-04");
    store.plan.lock().unwrap().is_down = true;
    assert_eq!(run(&["load"]).code, 1);
    store.plan.lock().unwrap().is_down = false;
    assert_eq!(run(&["load"]).code, 0);
    assert_eq!(run(&["query", "--format", "csv", KEYS]).stdout, "id,customer_sk\na,1\nb,2\n");
}

#[test]
fn facts_follow_a_joined_dimension() {
    let scratch = star("[feeds.plans]\npath = 'in/plans/'\ntime = 'at'");
    scratch.edit("scd.toml", "type = 2", "type = 2\njoin = [{ feed = 'plans', on = { plan = 'id' } }]");
    let tiers = "SELECT f.id, d.tier FROM fact f LEFT JOIN dim d ON d.scd_id = f.customer_sk ORDER BY 1";
    scratch.write("in/plans/1.csv", "id,tier,op,at\nfree,low,I,2024-01-01\n");
    customers(&scratch, 1, "ann,free,I,2024-05-01\nbob,free,I,2024-05-01");
    orders(&scratch, 1, "a,ann,10,2024-05-02,I,1\nb,ann,20,2024-05-06,I,2\nc,bob,30,2024-05-06,I,3");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(tiers), ["a,low", "b,low", "c,low"]);

    scratch.write("in/plans/2.csv", "id,tier,op,at\nfree,high,U,2024-05-04\n");
    scratch.ok(&["load", "plans"]);
    assert_eq!(scratch.lines(tiers), ["a,low", "b,high", "c,high"]);
    scratch.ok(&["forget", "customers", "bob", "--yes"]);
    assert_eq!(scratch.lines("SELECT id FROM fact WHERE customer_sk = -1"), ["c"]);
    scratch.ok(&["retract", "plans", "--origin", "in/plans/2.csv", "--yes"]);
    assert_eq!(scratch.lines(tiers), ["a,low", "b,low", "c,"]);

    let following = scratch.follow();
    super::deliver(&scratch, "in/plans/3.csv", "id,tier,op,at\nfree,top,U,2024-05-05\n");
    scratch.wait_for(tiers, &["a,low", "b,top", "c,"]);
    assert_eq!(following.terminate(), Some(0));
    scratch.ok(&["verify"]);
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn the_change_data_feed_has_the_facts_whose_keys_moved() {
    for has_vectors in [false, true] {
        let options =
            format!("deletion_vectors = {has_vectors}\nproperties.delta.enableChangeDataFeed = true");
        let scratch = loaded_star(&options);
        customers(&scratch, 2, "bob,free,I,2024-05-03");
        scratch.ok(&["load"]);
        scratch.python(
            "import glob, pyarrow.parquet as pq\n\
             rows = pq.read_table(glob.glob('warehouse/fact/_change_data/*')).to_pylist()\n\
             found = [(row['id'], row['amount'], row['customer_sk'], row['_change_type']) for row in rows]\n\
             assert found == [('c', '30', -1, 'update_preimage'), ('c', '30', 2, 'update_postimage')], found",
        );
    }
}

#[test]
fn a_test_case_shows_the_version_that_each_fact_has() {
    let scratch = star("");
    scratch.write("tests/late/customers/1.csv", "id,plan,op,at\nann,pro,U,2024-05-04\n");
    scratch.write("tests/late/customers/2.csv", "id,plan,op,at\nann,free,I,2024-05-01\n");
    let rows = "a,ann,2024-05-02,I,1\nb,ann,2024-05-05,I,2\nc,bob,2024-05-05,I,3";
    scratch.write("tests/late/orders/1.csv", format!("id,customer,ordered_at,op,seq\n{rows}\n"));
    scratch.ok(&["test", "--accept"]);
    let expected = scratch.read("tests/late/expected.md");
    for cell in ["| ann from 2024-05-01", "| ann from 2024-05-04", "| -1 "] {
        assert_has(&expected, cell);
    }
    scratch.ok(&["test"]);
}

#[test]
fn a_fact_can_be_dated_by_its_insert() {
    let scratch = star("");
    scratch.edit("scd.toml", "sequence = 'seq'", "time = 'ordered_at'");
    scratch.edit("scd.toml", "'orders'\ntime = 'ordered_at'", "'orders'\ntime = 'Inserted()'");
    customers(&scratch, 1, "ann,free,I,2024-05-01\nann,pro,U,2024-05-05\nann,team,U,2024-05-09");
    orders(&scratch, 1, "a,ann,10,2024-05-05,I,1\nb,ann,10,2024-05-06,U,2\nc,ann,10,2024-05-02,I,3");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(KEYS), ["a,2", "b,2", "c,1"]);

    // An update leaves the time alone. A late insert moves it back, and an insert after a delete moves it on.
    orders(
        &scratch,
        2,
        "a,ann,20,2024-05-10,U,4\nb,ann,10,2024-05-02,I,2\nc,ann,10,2024-05-08,D,5\nc,ann,10,2024-05-09,I,3",
    );
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(KEYS), ["a,2", "b,1", "c,3"]);
    customers(&scratch, 2, "ann,trial,U,2024-05-02");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(KEYS), ["a,2", "b,4", "c,3"]);
    scratch.ok(&["verify"]);
    let columns = scratch.ok(&["query", "--format", "csv", "SELECT * FROM fact LIMIT 1"]);
    assert_eq!(columns.lines().next(), Some("id,customer,amount,seq,customer_sk"));

    scratch.edit("scd.toml", "'Inserted()'", "'ordered_at'");
    assert_has(&scratch.run(&["load"]).stderr, r#"(keys.customer_sk.time: "inserted()" -> "ordered_at")"#);
    scratch.ok(&["rebuild"]);
    assert_eq!(scratch.lines(KEYS), ["a,3", "b,2", "c,3"]);
}

#[test]
fn the_receipt_of_an_erasure_names_the_facts_that_stay() {
    let scratch = loaded_star("");
    let receipt = scratch.ok(&["forget", "customers", "ann", "--dry-run"]);
    assert_has(&receipt, "the rows of fact and journal.orders that refer to an erased key");
    let owned = "sequence = 'seq'\nowned_by = { feed = 'customers', key = 'customer' }";
    scratch.edit("scd.toml", "sequence = 'seq'", owned);
    let receipt = scratch.ok(&["forget", "customers", "ann", "--yes"]);
    assert!(!receipt.contains("the rows of fact"), "{receipt}");
    assert_eq!(scratch.lines(KEYS), ["c,-1"]);
}
