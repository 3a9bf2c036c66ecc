//! The future waits: changes and ends take effect in the first load after their time.

use serde_json::Value;

use crate::support::{Scratch, assert_has};

const FEED: &str = "time = 'effective'\nsequence = ['effective', 'entered']\nend = 'until'\ndelete_when = \"grade = 'none'\"";

/// On 2 March. Key 1 is promoted on 1 April, and key 2 leaves on 15 April.
fn in_march(feed_options: &str) -> Scratch {
    let mut scratch = Scratch::new(
        &format!("{FEED}\n{feed_options}"),
        "keep = ['grade']\n[dimensions.today]\ntype = 1\nkeep = ['grade']",
    );
    scratch.write("in/1.csv", "id,grade,effective,entered,until\n1,G1,2026-03-01,1,\n1,G2,2026-04-01,2,\n2,G1,2026-03-01,3,2026-04-15\n");
    let summary = load_on(&mut scratch, "2026-03-02");
    assert_eq!(summary["pending"], 1);
    scratch
}

/// Returns the summary's line for `dim`.
fn load_on(scratch: &mut Scratch, day: &str) -> Value {
    scratch.now = format!("{day}T00:00:00Z");
    let summary: Value = serde_json::from_str(&scratch.ok(&["load", "--format", "json"])).unwrap();
    scratch.ok(&["verify"]);
    summary[1].clone()
}

fn csv(scratch: &Scratch, arguments: &[&str]) -> String {
    scratch.ok(&[arguments, &["--format", "csv"]].concat()).replace("T00:00:00Z", "")
}

fn today(scratch: &Scratch) -> Vec<String> {
    scratch.lines("SELECT id, grade FROM today ORDER BY id")
}

#[test]
fn tables_are_todays_and_commands_show_what_is_pending() {
    let scratch = in_march("");
    assert_eq!(today(&scratch), ["1,G1", "2,G1"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM dim WHERE is_current AND valid_to IS NULL"), ["2"]);
    assert_eq!(
        csv(&scratch, &["history", "dim", "1"]),
        "scd_id,id,grade,valid_from,valid_to,is_current,_pending,_changed\n\
         1,1,G1,2026-03-01,2026-04-01,true,false,\n\
         2,1,G2,2026-04-01,,false,true,grade\n"
    );
    assert_has(&csv(&scratch, &["history", "today", "1"]), "G2,2026-04-01,true");
    assert_eq!(
        csv(&scratch, &["as-of", "dim", "2026-05-01"]).lines().skip(1).collect::<Vec<_>>(),
        ["2,1,G2,2026-04-01,,false"]
    );
    assert_has(&csv(&scratch, &["audit", "dim", "2"]), "2026-04-15,end,pending");
    let status: Value = serde_json::from_str(&scratch.ok(&["status", "--format", "json"])).unwrap();
    assert_eq!(status[1]["pending"], 1);
}

#[test]
fn history_by_a_condition_shows_what_is_pending_too() {
    let scratch = in_march("");
    for name in ["dim", "today"] {
        let by_key = csv(&scratch, &["history", name, "1"]);
        for condition in ["grade = 'G2'", "grade = 'G1' AND ID = 1"] {
            assert_eq!(
                csv(&scratch, &["history", name, "--where", condition]),
                by_key,
                "{name}: {condition}"
            );
        }
    }
    // Key 2 has an end ahead but no version, and a subquery still reads the whole table.
    let last_key =
        ["history", "dim", "--where", "id = (SELECT max(id) FROM dim) AND valid_at(dim, '2026-03-02')"];
    assert_eq!(scratch.ok(&last_key), scratch.ok(&["history", "dim", "2"]));
}

#[test]
fn a_load_without_input_writes_only_once_something_is_due() {
    let mut scratch = in_march("");
    let files = scratch.data_files("warehouse/dim");
    assert_eq!(load_on(&mut scratch, "2026-03-31")["pending"], 1);
    assert_eq!(scratch.data_files("warehouse/dim"), files);

    let summary = load_on(&mut scratch, "2026-04-20");
    assert_eq!([&summary["pending"], &summary["new_versions"], &summary["deletes"]], [0, 1, 1]);
    assert_eq!(today(&scratch), ["1,G2"]);
    assert_eq!(scratch.lines("SELECT count(*) FROM moves.dim"), ["0"]);
}

#[test]
fn the_status_shows_that_something_is_due() {
    let mut scratch = in_march("");
    let state = |scratch: &Scratch| {
        serde_json::from_str::<Value>(&scratch.ok(&["status", "--format", "json"])).unwrap()[1]["state"]
            .take()
    };
    assert_eq!(state(&scratch), "ok");
    scratch.now = "2026-04-02T00:00:00Z".into();
    assert_eq!(state(&scratch), "waiting");
    load_on(&mut scratch, "2026-04-02");
    assert_eq!(state(&scratch), "ok");
}

#[test]
fn a_late_extension_undoes_a_lapse() {
    let mut scratch = in_march("");
    load_on(&mut scratch, "2026-04-20");
    scratch.write("in/2.csv", "id,grade,effective,entered,until\n2,G1,2026-04-10,4,\n");
    load_on(&mut scratch, "2026-04-21");
    assert_eq!(scratch.lines("SELECT scd_id, valid_to FROM dim WHERE id = 2"), ["3,"]);
}

#[test]
fn changes_lists_what_has_fallen_due() {
    let mut scratch = in_march("");
    let rows = csv(&scratch, &["changes", "today", "--since", "0"]);
    let name = rows.trim_end().rsplit(',').next().unwrap();
    load_on(&mut scratch, "2026-04-20");
    for since in [name, "2026-03-02"] {
        let rows = csv(&scratch, &["changes", "today", "--since", since]);
        assert_eq!(
            rows.lines().skip(1).collect::<Vec<_>>(),
            ["delete,3,2,G1,2026-03-01,3", "update,1,1,G2,2026-04-01,3"]
        );
    }
}

#[test]
fn a_pending_delete_erases_its_key_when_it_falls_due() {
    let mut scratch = in_march("on_delete = 'forget'");
    scratch.write("in/2.csv", "id,grade,effective,entered,until\n1,none,2026-04-05,4,\n");
    load_on(&mut scratch, "2026-03-03");
    scratch.write("in/3.csv", "id,grade,effective,entered,until\n3,G1,2026-03-03,5,\n");
    load_on(&mut scratch, "2026-03-04");
    assert_eq!(today(&scratch), ["1,G1", "2,G1", "3,G1"]);
    load_on(&mut scratch, "2026-04-06");
    assert_eq!(scratch.lines("SELECT count(*) FROM journal.source WHERE id = '1'"), ["0"]);
}

#[test]
fn a_row_that_stays_in_the_extracts_lapses_and_a_new_end_opens_no_version() {
    let mut scratch = Scratch::new("format = 'extract'\nend = 'until'", "noise = ['until']");
    for (day, ends) in [
        ("2026-03-01", ["03-05", "03-05"]),
        ("2026-03-03", ["03-05", "03-20"]),
        ("2026-03-09", ["03-05", "03-20"]),
    ] {
        scratch
            .write(&format!("in/{day}.csv"), format!("id,until\n1,2026-{}\n2,2026-{}\n", ends[0], ends[1]));
        load_on(&mut scratch, day);
    }
    assert_eq!(scratch.lines("SELECT id, valid_to FROM dim ORDER BY id"), ["1,2026-03-05T00:00:00Z", "2,"]);
    scratch.ok(&["verify", "dim", "--against", "in/2026-03-09.csv"]);
}

#[test]
fn thinning_keeps_a_change_that_follows_a_lapse() {
    let mut scratch = Scratch::new("time = 'at'\nend = 'until'\nretain = '1 day'", "");
    scratch.write("in/1.csv", "id,grade,at,until\n1,G1,2026-03-01,2026-03-03\n");
    scratch.write("in/2.csv", "id,grade,at\n1,G1,2026-03-02\n1,G1,2026-03-04\n1,G1,2026-03-05\n");
    load_on(&mut scratch, "2026-03-06");
    scratch.now = "2026-04-01T00:00:00Z".into();
    scratch.ok(&["maintain"]);
    scratch.ok(&["rebuild"]);
    assert_eq!(scratch.lines("SELECT valid_from FROM dim WHERE is_current"), ["2026-03-04T00:00:00Z"]);
}

#[test]
fn a_state_that_is_held_back_neither_moves_an_end_nor_brings_one() {
    let mut scratch = Scratch::new("time = 'at'\nend = 'until'", "apply_when = \"grade <> 'draft'\"");
    scratch.write("in/1.csv", "id,grade,at,until\n1,G1,2026-03-01,2026-03-10\n2,G1,2026-03-01,\n");
    load_on(&mut scratch, "2026-03-02");
    scratch.write("in/2.csv", "id,grade,at,until\n1,draft,2026-03-03,\n2,draft,2026-03-03,2026-03-10\n");
    load_on(&mut scratch, "2026-03-04");
    load_on(&mut scratch, "2026-03-11");
    assert_eq!(scratch.lines("SELECT id, valid_to FROM dim ORDER BY id"), ["1,2026-03-10T00:00:00Z", "2,"]);
}

#[test]
fn an_end_in_the_year_9999_is_never() {
    let mut scratch = Scratch::new(FEED, "open_end = 9999-12-31");
    scratch.write("in/1.csv", "id,grade,effective,entered,until\n1,G1,2026-03-01,1,9999-12-31\n");
    load_on(&mut scratch, "2026-03-02");
    assert_has(&csv(&scratch, &["history", "dim", "1"]), "2026-03-01,9999-12-31,true");
    assert_has(&csv(&scratch, &["as-of", "dim", "2027-01-01"]), "2026-03-01,9999-12-31,true");
}

#[test]
fn a_pending_key_is_not_current_however_early_it_will_start() {
    let mut scratch = Scratch::new(FEED, "first_valid_from = 1900-01-01");
    scratch.write("in/1.csv", "id,grade,effective,entered,until\n1,G1,2026-03-01,1,\n2,G1,2026-04-01,2,\n");
    load_on(&mut scratch, "2026-03-02");
    let history = csv(&scratch, &["history", "dim", "2"]);
    assert_has(&history, "is_current,_pending");
    assert_has(&history, "1900-01-01,,false,true");
}

#[test]
fn what_was_known_has_the_current_flags_of_that_time() {
    let scratch = in_march("");
    let as_of = ["as-of", "dim", "2026-04-02", "1"];
    assert_eq!(csv(&scratch, &[&as_of[..], &["--known-at", "2026-03-03"]].concat()), csv(&scratch, &as_of));
}

#[test]
fn the_changes_since_the_start_have_the_unknown_member() {
    let mut scratch = Scratch::new(FEED, "unknown_member = true");
    scratch.write("in/1.csv", "id,grade,effective,entered,until\n1,G1,2026-03-01,1,\n");
    load_on(&mut scratch, "2026-03-02");
    assert_has(&csv(&scratch, &["changes", "dim", "--since", "0"]), "\ninsert,-1,");
    assert_eq!(csv(&scratch, &["changes", "dim", "--since", "1"]).lines().count(), 1);
}
