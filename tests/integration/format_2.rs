//! The warehouse in `tests/format-2` opens whole, and loads carry on from it.

use crate::support::Scratch;

const ORDERS: &str = "SELECT f.id, c.plan, p.price FROM fact_orders f
    LEFT JOIN dim_customer c USING (customer_sk) LEFT JOIN dim_priced p ON p.scd_id = f.priced_sk ORDER BY f.id";
const VERSIONS: &str =
    "SELECT customer_sk, plan, valid_from, n FROM dim_customer WHERE id = '1' ORDER BY valid_from";

#[test]
fn it_is_read_as_it_was_written() {
    let scratch = Scratch::copy_of("tests/format-2");
    scratch.ok(&["verify"]);
    assert_eq!(scratch.lines(ORDERS), ["a,pro,9.50", "b,pro,9.50", "c,,"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,free,2024-01-01T00:00:00Z,1", "2,pro,2024-01-04T00:00:00Z,2"]);
    assert_eq!(scratch.lines("SELECT count(*), count(*) FILTER (WHERE gone) FROM dim_customer"), ["404,1"]);
    assert_eq!(scratch.lines("SELECT line FROM rejects.customers"), ["4"]);
    assert_eq!(scratch.lines("SELECT old_scd_id, new_scd_id FROM moves.dim_customer"), ["1,2"]);
}

#[test]
fn a_load_carries_on_from_it() {
    let scratch = Scratch::copy_of("tests/format-2");
    // A late change, one of the forgotten key, and an extract between the two that were loaded.
    scratch.write("customers/3.csv", "id,plan,ends,at\n2,free,2024-01-09,2024-01-03\n3,pro,,2024-01-02\n");
    scratch.write("plans/2024-01-05.csv", "id,region,price\nfree,north,0\npro,north,11\n");
    scratch.ok(&["load"]);
    scratch.ok(&["verify"]);
    assert_eq!(scratch.lines(ORDERS), ["a,pro,11.00", "b,free,0.00", "c,,"]);
    assert_eq!(scratch.lines(VERSIONS)[2], "406,free,2024-06-01T00:00:00Z,3");
    assert_eq!(scratch.lines("SELECT count(*) FROM journal.customers"), ["406"]);
}
