//! A mistake in a join is an error before the dimension is written.

use super::{shop, versions};
use crate::support::{Scratch, assert_has};

fn assert_refused(scratch: &Scratch, message: &str) {
    assert_has(&scratch.fails(2, &["load"]), message);
    assert!(!scratch.path("warehouse/dim").exists() && !scratch.path("warehouse/_joined").exists());
}

#[test]
fn what_the_configuration_alone_shows_stops_every_feed() {
    for (right, wrong, message) in [
        ("feed = 'segments'", "feed = 'segmnets'", "did you mean"),
        ("feed = 'segments'", "feed = 'dim'", "`dim` is a dimension, and a join reads feeds"),
        ("{ segment = 'id' }", "{}", "`on` must name one column or more"),
        ("'id' } }", "'id' }, prefix = '_scd_' }", "cannot start the name of a column"),
        ("'id' } }", "'id' }, where = 'random() < 0.5' }", "calls random()"),
        ("'id' } }", "'id' }, colums = 'label' }", "did you mean `columns`"),
        ("path = 'in/segments'", "path = 'in/segments'\nretain = '1 day'", "a join needs all its changes"),
    ] {
        let scratch = shop("");
        scratch.edit("scd.toml", right, wrong);
        assert_refused(&scratch, message);
        assert!(!scratch.path("warehouse").exists());
    }
}

#[test]
fn an_unknown_column_stops_its_feed() {
    for (right, wrong, feed) in [
        ("segment = 'id'", "nope = 'id'", "customers"),
        ("segment = 'id'", "segment = 'nope'", "segments"),
        ("'id' } }", "'id' }, columns = 'nope' }", "segments"),
        ("'id' } }", "'id' }, where = 'nope > 1' }", "segments"),
    ] {
        let scratch = shop("");
        scratch.edit("scd.toml", right, wrong);
        assert_refused(&scratch, "`nope`");
        assert!(!scratch.path(&format!("warehouse/_journal/{feed}/_delta_log")).exists());
    }
    assert_refused(&shop("noise = 'nope'"), "`nope`");
}

#[test]
fn two_columns_of_one_name() {
    let scratch = shop("");
    scratch.write("in/customers/1.csv", "id,segment,label,at\nann,s,Mine,2026-03-01\n");
    assert_refused(&scratch, "two columns called `label`");
    scratch.edit("scd.toml", "'id' } }", "'id' }, prefix = 'segment_' }");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT label, segment_label FROM dim"), ["Mine,Small"]);
}

#[test]
fn types_that_cannot_match() {
    let scratch = shop("");
    scratch.write("in/customers/1.csv", "id,segment,at\nann,7,2026-03-01\n");
    scratch.write("in/segments/1.csv", "id,label,at\n7,Small,2026-03-01\n");
    scratch.edit("scd.toml", "path = 'in/segments'", "path = 'in/segments'\ntypes = { id = 'bigint' }");
    assert_refused(&scratch, "types = { segment = \"bigint\" }");
    scratch.edit(
        "scd.toml",
        "path = 'in/customers'",
        "path = 'in/customers'\ntypes = { segment = 'bigint' }",
    );
    scratch.ok(&["load"]);
    assert_eq!(versions(&scratch), ["ann,Small,1"]);
}

#[test]
fn feeds_that_count_validity_differently() {
    let scratch = shop("");
    scratch.edit("scd.toml", "time = 'at'\n[feeds.customers]", "[feeds.customers]\ntime = 'at'");
    scratch.edit("scd.toml", "path = 'in/segments'", "path = 'in/segments'\nsequence = 'n'");
    scratch.write("in/segments/1.csv", "id,label,n\ns,Small,1\n");
    assert_refused(&scratch, "one counts validity in time and the other in its sequence");
}
