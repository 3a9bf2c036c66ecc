//! Erasure.

use crate::support::{Scratch, assert_has, assert_snapshot};

const SHOP: &str = r#"
    [defaults.feed]
    format = "rows"
    key = "id"
    time = "at"
    [feeds.customers]
    path = "in/customers"
    on_error = "quarantine"
    delete_when = "name = 'gone'"
    [feeds.orders]
    path = "in/orders"
    owned_by = { feed = "customers", key = "customer" }
    types = { id = "int" }
    [feeds.lines]
    path = "in/lines"
    owned_by = { feed = "orders", key = "order_id" }
    [dimensions]
    dim_customer = { feed = "customers", type = 2, keep = "name", previous = "name" }
    customer_now = { feed = "customers", type = 1, keep = "name" }
    dim_order = { feed = "orders", type = 2 }
    dim_line = { feed = "lines", type = 2 }
"#;
const EVERYONE: &str = "SELECT id FROM dim_customer UNION SELECT id::TEXT FROM dim_order UNION SELECT id FROM dim_line ORDER BY 1";

/// The one to forget has the lowest key and the highest values, so that statistics hold them too.
fn shop(customers: &str) -> Scratch {
    let scratch = Scratch::empty();
    scratch.write("scd.toml", SHOP.replace("[feeds.customers]", &format!("[feeds.customers]\n{customers}")));
    scratch.write(
        "in/orders/1.csv",
        "id,customer,street,at\n1,aQ7-key,zz-secret-street,2024-01-01\n2,bob,Main St,2024-01-01\n",
    );
    scratch.write(
        "in/lines/1.csv",
        "id,order_id,item,at\nl1,1,zz-secret-item,2024-01-01\nl2,2,pen,2024-01-01\n",
    );
    // Enough loads for a checkpoint and a merge of the journal's files, and each is late.
    for day in (10..24).rev() {
        scratch.write(
            &format!("in/customers/{day}.csv"),
            format!("id,name,at\naQ7-key,zz-secret-{day},2024-01-{day}\nbob,Bob {day},2024-01-{day}\n"),
        );
        scratch.ok(&["load"]);
    }
    scratch.write(
        "in/customers/bad.csv",
        "id,name,at\naQ7-key,zz-secret-bad,never\naQ7-key,zz-secret-short\nbob,Bob,never\n",
    );
    scratch.ok(&["load"]);
    scratch
}

fn assert_erased(scratch: &Scratch) {
    for text in ["aQ7-key", "zz-secret"] {
        assert_eq!(scratch.traces_of(text), [""; 0], "{text}");
    }
    assert_eq!(scratch.lines(EVERYONE), ["2", "bob", "l2"]);
    scratch.ok(&["verify"]);
}

#[test]
fn no_byte_of_a_forgotten_key_is_left_and_it_stays_out() {
    let scratch = shop("");
    let bobs = "SELECT * FROM dim_customer WHERE id = 'bob' ORDER BY scd_id";
    let arguments = ["forget", "customers", "aQ7-key"];
    let before = scratch.lines(bobs);
    let traces = scratch.traces_of("aQ7-key");
    assert!(
        ["checkpoint", ".json", "_scd/", "dim_order/scd-"]
            .iter()
            .all(|kind| traces.iter().any(|name| name.contains(kind))),
        "{traces:?}"
    );
    assert_has(&scratch.fails(2, &arguments), "--yes");
    let rehearsed = scratch.ok(&[&arguments[..], &["--dry-run"]].concat());
    assert_eq!(scratch.traces_of("aQ7-key"), traces);
    assert_snapshot(
        "upkeep/forget",
        &(rehearsed + "\n" + &scratch.ok(&[&arguments[..], &["--yes"]].concat())),
    );
    assert_erased(&scratch);
    assert_eq!(scratch.lines(bobs), before);
    assert_eq!(
        scratch.lines("SELECT record FROM rejects.customers ORDER BY line"),
        ["(erased)", "\"bob,Bob,never\""]
    );

    // A redelivery, news of the key, and an order that was still on its way.
    scratch.write(
        "in/customers/again.csv",
        scratch.read("in/customers/10.csv") + "aQ7-key,zz-secret,2025-01-01\naQ7-key,zz-secret,never\n",
    );
    scratch.write("in/orders/2.csv", scratch.read("in/orders/1.csv") + "3,aQ7-key,zz-secret,2024-01-02\n");
    scratch.write("in/lines/2.csv", "id,order_id,item,at\nl3,3,zz-secret,2024-01-02\n");
    scratch.ok(&["load"]);
    assert_erased(&scratch);
}

#[test]
fn a_delete_at_the_source_erases_that_life_only() {
    let scratch = shop("on_delete = 'forget'");
    scratch.write(
        "in/customers/gone.csv",
        "id,name,at\naQ7-key,gone,2024-02-01\nbob,gone,2024-02-01\nbob,Bob 23,2024-02-01\n",
    );
    scratch.ok(&["load", "customers"]);
    assert_erased(&scratch);

    scratch
        .write("in/customers/back.csv", scratch.read("in/customers/10.csv") + "aQ7-key,Another,2024-03-01\n");
    scratch.write("in/orders/2.csv", "id,customer,street,at\n3,aQ7-key,New St,2024-03-02\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT name FROM dim_customer WHERE id <> 'bob'"), ["Another"]);
    assert_eq!(scratch.lines(EVERYONE), ["2", "3", "aQ7-key", "bob", "l2"]);
    assert_eq!(scratch.traces_of("zz-secret"), [""; 0]);
}

#[test]
fn turning_on_delete_on_erases_earlier_deletes_and_a_dry_run_says_so() {
    let scratch = Scratch::new("sequence = 'seq'\ndelete_when = \"v = 'gone'\"", "");
    for (name, rows) in [("1", "ann,zz-secret,1\nann,gone,2"), ("2", "bob,kept,1")] {
        scratch.write(&format!("in/{name}.csv"), format!("id,v,seq\n{rows}\n"));
        scratch.ok(&["load"]);
    }
    scratch.edit("scd.toml", "[feeds.source]", "[feeds.source]\non_delete = 'forget'");
    assert_has(&scratch.ok(&["load", "--dry-run", "--format", "jsonl"]), "\"forgotten\":1");
    assert!(!scratch.traces_of("zz-secret").is_empty());
    scratch.ok(&["load"]);
    assert_eq!(scratch.traces_of("zz-secret"), [""; 0]);
    let extracts = Scratch::new("format = 'extract'\non_delete = 'forget'", "");
    assert_has(&extracts.fails(2, &["load"]), "set `max_deletes`");
}

#[test]
fn neither_the_next_extract_nor_a_late_one_brings_a_key_back() {
    let scratch = Scratch::new("format = 'extract'", "");
    for day in [2, 3, 1] {
        scratch.write(&format!("in/2024-01-0{day}.csv"), format!("id,v\nann,zz-secret\nbob,{day}\n"));
        scratch.ok(&["load"]);
        if day == 2 {
            scratch.ok(&["forget", "source", "ann", "--yes"]);
        }
        assert_eq!(scratch.traces_of("zz-secret"), [""; 0]);
    }
    assert_eq!(scratch.lines("SELECT v FROM dim ORDER BY valid_from"), ["1", "2", "3"]);
}

#[test]
fn a_key_keeps_what_it_took_over_from_a_forgotten_one() {
    let scratch = Scratch::new("format = 'debezium'", "");
    let line = |lsn: u32, rest: &str| {
        format!("{{{rest},\"source\":{{\"lsn\":{lsn},\"ts_ms\":170000000{lsn}000}}}}\n")
    };
    let feed = line(1, r#""op":"c","after":{"id":"old-Q7","bio":"long text"}"#)
        + &line(2, r#""op":"d","before":{"id":"old-Q7"}"#)
        + &line(2, r#""op":"c","after":{"id":"new","bio":"__debezium_unavailable_value"}"#);
    scratch.write("in/1.jsonl", &feed);
    scratch.ok(&["load"]);
    assert_has(&scratch.ok(&["forget", "source", "old-Q7", "--yes"]), "changed from or to: new");
    scratch.write("in/2.jsonl", &feed);
    scratch.ok(&["load"]);
    scratch.ok(&["rebuild"]);
    assert_eq!(scratch.lines("SELECT id, bio FROM dim"), ["new,long text"]);
    assert_eq!(scratch.traces_of("old-Q7"), [""; 0]);
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn files_that_another_engine_wrote_are_erased_too() {
    let scratch = shop("");
    let tables = "from deltalake import DeltaTable\nfor path in ['warehouse/dim_customer', 'warehouse/_journal/customers']:\n";
    scratch.python(&format!("{tables}    DeltaTable(path).optimize.z_order(['name'])"));
    scratch.ok(&["forget", "customers", "aQ7-key", "--yes"]);
    assert_erased(&scratch);
    scratch.python(&format!("{tables}    assert DeltaTable(path).to_pyarrow_table().num_rows == 14"));
    scratch.ok(&["load"]);
    assert_erased(&scratch);
}

#[test]
fn an_owner_is_known_however_its_key_is_spelled() {
    let orders = "[feeds.orders]\npath = 'orders.csv'\nsequence = 'seq'\nowned_by = { feed = 'source', key = 'customer' }";
    let scratch = Scratch::new("sequence = 'seq'\ntypes.id = 'decimal(20,2)'", orders);
    scratch.write("in/1.csv", "id,seq\n1,1\n2,1\n");
    scratch.write("orders.csv", "id,customer,seq\na,1,1\nb,01,1\nc,2,1\nd,none,1\n");
    scratch.ok(&["load"]);
    scratch.ok(&["forget", "source", "1", "--yes"]);
    assert_eq!(scratch.lines("SELECT id FROM journal.orders ORDER BY 1"), ["c", "d"]);
}

#[test]
fn a_consumer_starts_over_after_a_deleted_key_is_forgotten() {
    let scratch = Scratch::new("sequence = 'seq'\ndelete_when = \"v = 'gone'\"", "type = 1");
    for (name, rows) in [("1", "ann,a,1\nbob,b,1"), ("2", "ann,gone,2")] {
        scratch.write(&format!("in/{name}.csv"), format!("id,v,seq\n{rows}\n"));
        scratch.ok(&["load"]);
    }
    scratch.ok(&["forget", "source", "ann", "--yes"]);
    assert_has(&scratch.fails(1, &["changes", "dim", "--since", "2"]), "--since 0");
}

#[test]
fn the_parts_of_another_engine_s_checkpoint_are_erased_too() {
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", "id,v,seq\nerased-key,a,1\nkept,a,1\n");
    scratch.ok(&["load"]);
    scratch.write("warehouse/dim/_delta_log/_sidecars/part.parquet", "statistics with erased-key");
    scratch.ok(&["forget", "source", "erased-key", "--yes"]);
    assert_eq!(scratch.traces_of("erased-key"), [""; 0]);
}
