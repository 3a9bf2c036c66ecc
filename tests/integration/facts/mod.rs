//! Fact tables: by example, and against a model under late changes, upkeep, kills and races.

mod examples;
mod mistakes;
mod model;
mod random;

use crate::support::Scratch;

pub const KEYS: &str = "SELECT id, customer_sk FROM fact ORDER BY id";

/// With the feeds `customers` and `orders`, a Type 2 dimension `dim` and a fact table `fact`, which has these options too.
pub fn star(fact_options: &str) -> Scratch {
    let scratch = Scratch::empty();
    let config = format!(
        "[defaults.feed]\nformat = 'rows'\nkey = 'id'\ndelete_when = \"op = 'D'\"\n\
         [feeds.customers]\npath = 'in/customers/'\ntime = 'at'\n\
         [feeds.orders]\npath = 'in/orders/'\nsequence = 'seq'\n\
         [dimensions.dim]\nfeed = 'customers'\ntype = 2\n\
         [facts.fact]\nfeed = 'orders'\ntime = 'ordered_at'\n\
         keys.customer_sk = {{ dimension = 'dim', on = {{ customer = 'id' }} }}\n{fact_options}\n"
    );
    scratch.write("scd.toml", config);
    for feed in ["customers", "orders"] {
        std::fs::create_dir_all(scratch.path(&format!("in/{feed}"))).unwrap();
    }
    scratch
}

/// Ann has been on `free` since the 1st, with the id 1. Bob has an order, and is yet to come.
pub fn loaded_star(fact_options: &str) -> Scratch {
    let scratch = star(fact_options);
    customers(&scratch, 1, "ann,free,I,2024-05-01");
    orders(&scratch, 1, "a,ann,10,2024-05-02,I,1\nb,ann,20,2024-05-06,I,2\nc,bob,30,2024-05-06,I,3");
    scratch.ok(&["load"]);
    scratch
}

pub fn customers(scratch: &Scratch, number: usize, rows: &str) {
    deliver(scratch, &format!("in/customers/{number}.csv"), &format!("id,plan,op,at\n{rows}\n"));
}

pub fn orders(scratch: &Scratch, number: usize, rows: &str) {
    let text = format!("id,customer,amount,ordered_at,op,seq\n{rows}\n");
    deliver(scratch, &format!("in/orders/{number}.csv"), &text);
}

/// At once, since a load may be running.
fn deliver(scratch: &Scratch, name: &str, text: &str) {
    scratch.write("in/next", text);
    std::fs::rename(scratch.path("in/next"), scratch.path(name)).unwrap();
}
