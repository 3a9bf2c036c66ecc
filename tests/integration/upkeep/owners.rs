//! Erasures whose keys come back, are spelled another way, or had another key before.

use crate::support::{Scratch, assert_has};

const FORGETS: &str = "time = 'at'\ndelete_when = \"op = 'D'\"\non_delete = 'forget'";

#[test]
fn a_row_that_shares_its_owners_key_comes_back_with_it() {
    let profiles = "[feeds.profiles]\npath = 'profiles/'\ntime = 'at'\ndelete_when = \"op = 'D'\"\n\
                    owned_by = { feed = 'source', key = 'id' }\n[dimensions.dim_profile]\nfeed = 'profiles'";
    let steps = ["1,old-secret,I,2024-03-01", "1,,D,2024-03-02", "1,new,I,2024-03-03"];
    // Each step in a load of its own, and then the last two in one.
    for loads in [&[0..1, 1..2, 2..3][..], &[0..1, 1..3]] {
        let scratch = Scratch::new(FORGETS, profiles);
        std::fs::create_dir(scratch.path("profiles")).unwrap();
        for (number, range) in loads.iter().enumerate() {
            for (folder, name) in [("in", "source"), ("profiles", "profiles")] {
                let rows = steps[range.clone()].join("\n");
                scratch.write(&format!("{folder}/{number}.csv"), format!("id,v,op,at\n{rows}\n"));
                scratch.ok(&["load", name]);
            }
        }
        assert_eq!(scratch.lines("SELECT id, v FROM dim_profile"), ["1,new"]);
        let traces = scratch.traces_of("old-secret");
        assert!(traces.iter().all(|file| file.ends_with("profiles/0.csv")), "{traces:?}");
        scratch.ok(&["verify"]);
    }
}

#[test]
fn an_erased_key_is_in_no_move() {
    let joined = "first_valid_from = 1900-01-01\n[feeds.plans]\npath = 'plans.csv'\ntime = 'at'\n\
                  [dimensions.joined]\nfirst_valid_from = 1900-01-01\njoin = [{ feed = 'plans', on = { v = 'id' } }]";
    let scratch = Scratch::new(FORGETS, joined);
    scratch.write("plans.csv", "id,price,at\na,5,2024-01-01\n");
    scratch.write("in/1.csv", "id,v,op,at\neve-secret,a,I,2024-03-01\nbob,a,I,2024-03-02\n");
    scratch.ok(&["load"]);
    scratch.write("in/2.csv", "id,v,op,at\neve-secret,,D,2024-03-05\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.traces_of("eve-secret"), [""; 0]);
}

#[test]
fn a_uuid_is_forgotten_in_either_case() {
    let scratch = Scratch::new("time = 'at'", "");
    scratch.write("in/1.csv", "id,at\n5d3c0a1e-77aa-4b1f-9c2d-0e1f2a3b4c5d,2024-03-01\nbob,2024-03-01\n");
    scratch.ok(&["load"]);
    scratch.ok(&["forget", "source", "5D3C0A1E-77AA-4B1F-9C2D-0E1F2A3B4C5D", "--yes"]);
    assert_eq!(scratch.lines("SELECT id FROM dim"), ["bob"]);
    assert_has(
        &scratch.ok(&["forget", "source", "Bob", "--dry-run"]),
        "journal.source does not have this one",
    );
}

#[test]
fn a_load_names_the_former_key_of_one_that_it_erases() {
    let scratch = Scratch::new("format = 'maxwell'\non_delete = 'forget'", "");
    let event = |kind: &str, time: u32, rest: &str| {
        format!(r#"{{"database":"d","table":"t","type":"{kind}","ts":17100000{time},{rest}}}"#) + "\n"
    };
    let insert = event("insert", 10, r#""data":{"id":1,"v":"a"}"#);
    let key_change = event("update", 20, r#""data":{"id":2,"v":"a"},"old":{"id":1}"#);
    let delete = event("delete", 30, r#""data":{"id":2,"v":"a"}"#);
    scratch.write("in/1.json", insert + &key_change + &delete);
    assert_has(
        &scratch.run(&["load"]).stderr,
        "`scd forget` can erase the keys of source that an erased one",
    );
    scratch.ok(&["forget", "source", "1", "--yes"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM dim"), ["0"]);
}

#[test]
fn a_misspelt_owner_column_is_refused_before_the_owner_is_loaded() {
    let orders = "[feeds.orders]\npath = 'orders.csv'\nowned_by = { feed = 'source', key = 'custmer' }";
    let scratch = Scratch::new(FORGETS, orders);
    scratch.write("orders.csv", "id,customer\n1,7\n");
    assert_has(&scratch.fails(2, &["load", "orders"]), "did you mean `customer`");
    scratch.edit("scd.toml", "custmer", "customer");
    scratch.ok(&["load", "orders"]);
}
