//! Feeds whose `path` is "-", beside others.

use std::process::Stdio;

use crate::support::{Scratch, assert_has};

fn with_piped_feeds() -> Scratch {
    let piped = "[feeds.piped]\npath = '-'\nformat = 'extract'\n[feeds.other]\npath = '-'\n\
                 [dimensions.dim_piped]\nfeed = 'piped'";
    let scratch = Scratch::new("", piped);
    scratch.write("in/2024-03-01.csv", "id,v\n1,a\n");
    let ran = scratch.finish(&mut scratch.command(&["load", "piped"]), "id,v\n7,a\n8,a\n");
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    scratch
}

#[test]
fn a_load_of_several_feeds_needs_no_input() {
    let scratch = with_piped_feeds();
    let without_input =
        |arguments: &[&str]| scratch.command(arguments).stdin(Stdio::null()).output().unwrap();
    let ran = without_input(&["load"]);
    assert!(ran.status.success(), "{ran:?}");
    assert_eq!(scratch.lines("SELECT id FROM dim"), ["1"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM dim_piped WHERE is_current"), ["2"]);

    // A load of that feed alone, or with an empty pipe, was meant to have some.
    assert_eq!(without_input(&["load", "piped"]).status.code(), Some(1));
    assert_has(&scratch.fails(1, &["load", "source", "piped"]), "it is empty");
}

#[test]
fn what_was_piped_in_is_retracted_by_its_path() {
    let mut scratch = with_piped_feeds();
    scratch.now = "2030-02-01T00:00:00Z".into();
    let ran = scratch.finish(&mut scratch.command(&["load", "piped"]), "id,v\n7,b\n8,a\n");
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    scratch.ok(&["retract", "piped", "--origin", "-", "--since", "2030-02-01", "--yes"]);
    assert_eq!(scratch.lines("SELECT id, v FROM dim_piped ORDER BY id"), ["7,a", "8,a"]);
}
