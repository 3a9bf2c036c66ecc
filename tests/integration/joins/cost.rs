//! A command's work on a joined dimension follows what changed.

use std::fmt::Write;

use super::{shop, versions};
use crate::support::{Scratch, load};

/// With so little memory, a few hundred customers fill several files.
const MEMORY: usize = 200 << 10;

/// Customer 100 alone is in the segment `t`.
fn with_many_customers() -> Scratch {
    let scratch = shop("");
    let mut text = "id,segment,at\n100,t,2026-03-01\n".to_owned();
    for id in 101..500 {
        writeln!(text, "{id},s,2026-03-01").unwrap();
    }
    scratch.write("in/customers/1.csv", text);
    load(&scratch.project().with_memory(MEMORY));
    scratch
}

/// How many of the table's files `command` has replaced, if it deletes those. The table must have many.
fn files_replaced(scratch: &Scratch, table: &str, command: impl FnOnce()) -> usize {
    let before = scratch.data_files(table);
    assert!(before.len() > 3, "{before:?}");
    command();
    before.difference(&scratch.data_files(table)).count()
}

#[test]
fn a_change_that_keeps_its_match_reads_no_joined_feed() {
    let scratch = shop("");
    scratch.write("in/customers/1.csv", "id,segment,plan,at\nann,s,free,2026-03-01\n");
    scratch.ok(&["load"]);
    for name in scratch.data_files("warehouse/_journal/segments") {
        scratch.write(&format!("warehouse/_journal/segments/{name}"), "unreadable");
    }
    scratch.write("in/customers/2.csv", "id,segment,plan,at\nann,s,pro,2026-03-02\nann,s,team,2026-03-03\n");
    scratch.ok(&["load"]);
    assert_eq!(versions(&scratch), ["ann,Small,1", "ann,Small,2", "ann,Small,3"]);
}

#[test]
fn forgetting_a_key_replaces_only_the_files_that_had_it() {
    for table in ["warehouse/_joined/dim", "warehouse/dim"] {
        let scratch = with_many_customers();
        let forget = || drop(scratch.ok(&["forget", "customers", "300", "--yes"]));
        assert_eq!(files_replaced(&scratch, table, forget), 1, "{table}");
        assert_eq!(scratch.lines("SELECT count(*) FROM dim"), ["399"]);
        scratch.ok(&["verify"]);
    }
}

#[test]
fn forgetting_a_joined_row_replaces_only_the_joined_changes_that_had_it() {
    let scratch = with_many_customers();
    let forget = || drop(scratch.ok(&["forget", "segments", "t", "--yes"]));
    assert_eq!(files_replaced(&scratch, "warehouse/_joined/dim", forget), 1);
    assert_eq!(scratch.traces_of("Topmost"), [""; 0]);
    scratch.ok(&["verify"]);
}

#[test]
fn a_retraction_writes_only_the_joined_changes_that_it_alters() {
    let scratch = with_many_customers();
    scratch.write("in/segments/2.csv", "id,label,at\nt,Wrong,2026-03-02\n");
    scratch.ok(&["load"]);
    let files = scratch.data_files("warehouse/_joined/dim").len();
    let project = scratch.project().with_memory(MEMORY);
    project.retract("segments", "in/segments/2.csv", None, false).unwrap().1.into_result().unwrap();
    assert!(scratch.data_files("warehouse/_joined/dim").len() <= files + 3);
    assert_eq!(scratch.lines("SELECT label FROM dim WHERE id = '100'"), ["Topmost"]);
    scratch.ok(&["verify"]);
}
