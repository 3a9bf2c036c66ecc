//! A mistake in a join is an error before anything is written.

use super::{shop, versions};
use crate::support::{Scratch, assert_has};

fn assert_refused(scratch: &Scratch, message: &str) {
    assert_has(&scratch.fails(2, &["load"]), message);
    assert!(!scratch.path("warehouse").exists());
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
    ] {
        let scratch = shop("");
        scratch.edit("scd.toml", right, wrong);
        assert_refused(&scratch, message);
    }
}

#[test]
fn an_unknown_column() {
    for (right, wrong) in [
        ("segment = 'id'", "nope = 'id'"),
        ("segment = 'id'", "segment = 'nope'"),
        ("'id' } }", "'id' }, columns = 'nope' }"),
        ("'id' } }", "'id' }, where = 'nope > 1' }"),
        ("'id' } }", "'id' } }, { feed = 'segments', on = { nope = 'id' }, prefix = 'parent_' }"),
    ] {
        let scratch = shop("");
        scratch.edit("scd.toml", right, wrong);
        assert_refused(&scratch, "`nope`");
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
    scratch.write("in/customers/1.csv", "id,segment,at\nann,2020-02-02,2026-03-01\n");
    scratch.write("in/segments/1.csv", "id,label,at\n2020-02-02,Small,2026-03-01\n");
    scratch.edit("scd.toml", "path = 'in/segments'", "path = 'in/segments'\ntypes = { id = 'date' }");
    assert_refused(&scratch, "types = { segment = \"date\" }");
    scratch.edit("scd.toml", "path = 'in/customers'", "path = 'in/customers'\ntypes = { segment = 'date' }");
    scratch.ok(&["load"]);
    assert_eq!(versions(&scratch), ["ann,Small,1"]);
}

#[test]
fn text_without_any_number_cannot_match_numbers() {
    let scratch = shop("");
    scratch.write("in/segments/1.csv", "id,label,at\n7,Small,2026-03-01\n");
    scratch.edit("scd.toml", "path = 'in/segments'", "path = 'in/segments'\ntypes = { id = 'int' }");
    assert_refused(&scratch, "types = { id = \"string\" }");
    scratch.edit("scd.toml", "id = 'int'", "id = 'string'");
    scratch.ok(&["load"]);
    assert_eq!(versions(&scratch), ["ann,,1", "bob,,1"]);
}

#[test]
fn a_mistake_among_extracts_or_under_follow() {
    let scratch = shop("noise = 'nope'");
    assert_has(&scratch.fails(2, &["load", "--follow"]), "`nope`");
    scratch.edit("scd.toml", "path = 'in/segments'", "path = 'in/extracts'\nformat = 'extract'");
    scratch.write("in/extracts/2026-03-01.csv", "id,label,at\ns,Small,2026-03-01\n");
    assert_refused(&scratch, "`nope`");
}

#[test]
fn a_mistake_that_is_made_later_journals_nothing() {
    for (right, wrong, message) in [
        ("'id' } }", "'id' }, columns = ['label', 'at'] }", "two columns called `at`"),
        ("path = 'in/segments'", "path = 'in/segments'\nrename = { label = 'segment' }", "called `segment`"),
    ] {
        let scratch = shop("");
        scratch.ok(&["load"]);
        scratch.write("in/customers/2.csv", "id,segment,at\ncy,s,2026-03-02\n");
        scratch.edit("scd.toml", right, wrong);
        assert_has(&scratch.fails(2, &["load"]), message);
        assert_eq!(scratch.lines("SELECT count(*) FROM journal.customers"), ["2"]);
        assert_eq!(scratch.lines("SELECT label FROM journal.segments ORDER BY id"), ["Small", "Topmost"]);
    }
}

#[test]
fn a_column_that_only_later_input_has_is_no_mistake() {
    let with_tier = "id,label,tier,at\nt,Topmost,gold,2026-03-02\n";
    let scratch = shop("noise = 'tier'");
    for number in 2..40 {
        scratch
            .write(&format!("in/segments/{number}.csv"), format!("id,label,at\n{number},Other,2026-03-01\n"));
    }
    scratch.write("in/segments/40.csv", with_tier);
    scratch.ok(&["load"]);

    let scratch = shop("");
    scratch.ok(&["load"]);
    scratch.write("in/segments/2.csv", with_tier);
    let tiers = "[dimensions.tiers]\nfeed = 'customers'\ntype = 1\n\
                 join = [{ feed = 'segments', on = { segment = 'id' }, columns = 'tier' }]\n";
    scratch.write("scd.toml", scratch.read("scd.toml") + tiers);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT tier FROM tiers WHERE id = 'bob'"), ["gold"]);
}

#[test]
fn a_source_that_gains_a_clashing_column_stops_only_the_dimension() {
    let scratch = shop("");
    scratch.ok(&["load"]);
    for number in [2, 3] {
        let text = format!("id,segment,label,at\nann,s,Mine,2026-03-0{number}\n");
        scratch.write(&format!("in/customers/{number}.csv"), text);
        assert_has(&scratch.fails(2, &["load"]), "two columns called `label`");
    }
    assert_eq!(scratch.lines("SELECT count(*) FROM journal.customers"), ["4"]);
    assert_eq!(versions(&scratch), ["ann,Small,1", "bob,Topmost,1"]);
}

#[test]
fn feeds_that_count_validity_differently() {
    let scratch = shop("");
    scratch.edit("scd.toml", "time = 'at'\n[feeds.customers]", "[feeds.customers]\ntime = 'at'");
    scratch.edit("scd.toml", "path = 'in/segments'", "path = 'in/segments'\nsequence = 'n'");
    scratch.write("in/segments/1.csv", "id,label,n\ns,Small,1\n");
    assert_refused(&scratch, "one counts validity in time and the other in its sequence");
}
