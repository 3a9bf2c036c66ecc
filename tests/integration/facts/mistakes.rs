//! What a fact table refuses, and that the hints work.

use super::{KEYS, customers, loaded_star, orders, star};
use crate::support::assert_has;

#[test]
fn a_mistake_in_the_options_stops_everything() {
    for (right, wrong, message) in [
        ("dimension = 'dim'", "dimension = 'dmi'", "dmi"),
        ("dimension = 'dim'", "dimension = 'fact'", "fact"),
        ("customer = 'id'", "customer = 'plan'", "must lead to the key of `dim`, which is (id)"),
        ("customer = 'id'", "customer = 'id', amount = 'id'", "must lead to the key"),
        ("time = 'ordered_at'", "", "`time` is missing"),
        ("feed = 'orders'", "feed = 'sales'", "sales"),
        ("[facts.fact]", "[facts.DIM]", "used twice"),
        ("keys.customer_sk", "keys._time", "cannot name a column"),
        ("keys.customer_sk", "kyes.customer_sk", "did you mean `keys`"),
    ] {
        let scratch = star("");
        scratch.edit("scd.toml", right, wrong);
        assert_has(&scratch.fails(2, &["load"]), message);
        assert!(!scratch.path("warehouse").exists());
    }
}

#[test]
fn an_unknown_column_is_refused_before_anything_is_written() {
    for (right, wrong, message) in [
        ("customer = 'id'", "custmer = 'id'", "did you mean `customer`"),
        ("time = 'ordered_at'", "time = 'orderd_at'", "did you mean `ordered_at`"),
        ("keys.customer_sk", "keys.amount", "the source has a column `amount`"),
    ] {
        let scratch = star("");
        scratch.edit("scd.toml", right, wrong);
        customers(&scratch, 1, "ann,free,I,2024-05-01");
        orders(&scratch, 1, "a,ann,10,2024-05-02,I,1");
        let messages = scratch.fails(2, &["load"]);
        assert_has(&messages, "[facts.fact]");
        assert_has(&messages, message);
        assert!(!scratch.path("warehouse").exists());
    }
}

#[test]
fn types_that_cannot_match_are_refused_before_anything_is_written() {
    for (types, customer_order, message) in [
        ("customer = 'date'", "time = 'at'", "`customer` is date, and cannot match `id` of `dim`"),
        (
            "customer = 'string'",
            "time = 'at'\ntypes = { id = 'int' }",
            "is text without a single whole number",
        ),
        ("ordered_at = 'date'", "sequence = 'at'", "counts validity in its feed's sequence"),
    ] {
        let scratch = star("");
        scratch.edit("scd.toml", "sequence = 'seq'", &format!("sequence = 'seq'\ntypes = {{ {types} }}"));
        scratch.edit("scd.toml", "time = 'at'", customer_order);
        customers(&scratch, 1, "7,free,I,1714521600");
        orders(&scratch, 1, "a,2024-05-02,10,2024-05-02,I,1");
        assert_has(&scratch.fails(2, &["load"]), message);
        assert!(!scratch.path("warehouse").exists());
    }
}

#[test]
fn a_time_that_cannot_be_read_waits_for_its_correction() {
    let scratch = loaded_star("");
    orders(&scratch, 2, "d,ann,40,soon,I,4");
    assert_has(&scratch.fails(1, &["load"]), "deliver a correction");
    orders(&scratch, 3, "d,ann,40,2024-05-07,U,5");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,1", "c,-1", "d,1"]);

    orders(&scratch, 4, "e,ann,50,n/a,I,6");
    assert_has(&scratch.fails(1, &["load"]), "`scd retract`");
    scratch.ok(&["retract", "orders", "--origin", "in/orders/4.csv", "--yes"]);
    scratch.ok(&["load"]);
}

#[test]
fn other_keys_need_a_rebuild() {
    let scratch = loaded_star("");
    scratch.edit("scd.toml", "keys.customer_sk", "keys.buyer_sk");
    assert_has(&scratch.fails(2, &["load"]), "`scd rebuild fact`");
    scratch.ok(&["rebuild", "fact"]);
    assert_eq!(scratch.lines("SELECT buyer_sk FROM fact ORDER BY id"), ["1", "1", "-1"]);
}

#[test]
fn questions_about_the_past_are_for_dimensions() {
    let scratch = loaded_star("");
    for command in [&["history", "fact", "a"][..], &["changes", "fact", "--since", "0"], &["noise", "fact"]] {
        assert_has(&scratch.fails(2, command), "is a fact table");
    }
}

#[test]
fn facts_that_mostly_find_no_version_are_warned_of() {
    let scratch = star("");
    customers(&scratch, 1, "ann,free,I,2024-06-01");
    orders(
        &scratch,
        1,
        "a,ann,10,2024-05-02,I,1\nb,ann,10,2024-05-03,I,2\nc,ann,10,2024-06-02,I,3\nd,,1,,I,4",
    );
    let warning = scratch.run(&["load"]).stderr;
    assert_has(&warning, "fact: `customer_sk` is -1 in 2 of 3 rows");
    let option = "first_valid_from = 1900-01-01";
    assert_has(&warning, option);
    scratch.edit("scd.toml", "type = 2", &format!("type = 2\n{option}"));
    assert_eq!(scratch.run(&["rebuild", "dim"]).stderr, "");
    assert_eq!(scratch.lines(KEYS), ["a,1", "b,1", "c,1", "d,-1"]);
}

#[test]
fn a_correction_that_its_own_time_makes_late_is_warned_of() {
    let scratch = star("");
    scratch.edit("scd.toml", "sequence = 'seq'", "time = 'ordered_at'");
    customers(&scratch, 1, "ann,free,I,2024-05-01");
    orders(&scratch, 1, "a,ann,10,2024-05-09,I,1");
    assert_eq!(scratch.run(&["load"]).stderr, "");
    orders(&scratch, 2, "a,ann,20,2024-05-02,U,2");
    assert_has(&scratch.run(&["load"]).stderr, "since their new `ordered_at` is before the old one: 1");
}

#[test]
fn a_fact_keeps_a_steering_column_if_asked() {
    let scratch = loaded_star("keep = ['op']");
    assert_eq!(scratch.lines("SELECT DISTINCT op FROM fact"), ["I"]);
}
