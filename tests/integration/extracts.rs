//! The hints about extracts, dated files and reloads that take more than a further load to follow, and how the
//! other commands meet their journals. The rules themselves are in `tests/stories` and `model/extracts.rs`.

use crate::support::{Scratch, assert_has};

const HISTORY: &str = "SELECT id, v, valid_from::date, valid_to::date FROM dim ORDER BY 1, 3";

#[test]
fn options_that_do_not_go_together_are_refused_until_the_hint_is_followed() {
    let dump =
        "time = 'at'\nbootstrap = { path = 'in/c_2024-03-01.csv', time = 2024-01-01, inclusive_end = true }";
    for (feed, message, wrong, right) in [
        ("scope = 'v'", "are for extracts", "scope", "format = 'extract'\nscope"),
        ("format = 'extract'\ntime = 'now()'", "when a row last changed", "time = 'now()'", ""),
        ("format = 'extract'\nsequence = 'at'", "takes no `sequence`", "'extract'", "'rows'"),
        ("format = 'extract'\nscope = 'v'\nexclude = 'v'", "which is in `scope`", "exclude = 'v'", ""),
        ("format = 'extract'\nscope = ['v', 'V']", "names a column twice", ", 'V'", ""),
        (dump, "has no ends", ", inclusive_end = true", ""),
    ] {
        let scratch = Scratch::new(feed, "");
        scratch.write("in/c_2024-03-01.csv", "id,v,at\n1,A,2024-03-01\n");
        assert_has(&scratch.fails(2, &["load"]), message);
        scratch.edit("scd.toml", wrong, right);
        scratch.ok(&["load"]);
    }
}

#[test]
fn a_scope_that_no_json_record_has_is_refused() {
    let scratch = Scratch::new("format = 'extract'\nscope = 'regoin'", "");
    scratch.write("in/c_2024-03-01.jsonl", "{\"id\":1,\"region\":\"n\"}\n");
    assert_has(&scratch.fails(2, &["load"]), "`region`");
    scratch.edit("scd.toml", "regoin", "region");
    scratch.ok(&["load"]);
}

#[test]
fn one_region_s_extract_is_retracted_and_then_delivered_again() {
    let scratch = Scratch::new("format = 'extract'\nscope = 'region'", "");
    scratch.write("in/all_2024-03-01.csv", "id,v,region\n1,A,n\n2,K,n\n3,X,s\n");
    scratch.write("in/n_2024-03-02.csv", "id,v,region\n1,B,n\n");
    scratch.write("in/s_2024-03-02.csv", "id,v,region\n3,Y,s\n");
    scratch.write("in/n_2024-03-03.csv", "id,v,region\n1,B,n\n2,K,n\n");
    scratch.ok(&["load"]);
    scratch.ok(&["retract", "source", "--yes", "--origin", "in/n_2024-03-02.csv"]);
    let others = ["2,K,2024-03-01,", "3,X,2024-03-01,2024-03-02", "3,Y,2024-03-02,"];
    assert_eq!(
        scratch.lines(HISTORY),
        [&["1,A,2024-03-01,2024-03-03", "1,B,2024-03-03,"], &others[..]].concat()
    );
    scratch.write("in/n_2024-03-02.csv", "id,v,region\n1,B,n\n2,K,n\n");
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines(HISTORY),
        [&["1,A,2024-03-01,2024-03-02", "1,B,2024-03-02,"], &others[..]].concat()
    );
}

#[test]
fn a_file_of_extracts_that_grows_goes_back_to_an_earlier_delivery() {
    let mut scratch = Scratch::new("format = 'extract'\nextract_by = 'day'", "");
    scratch.write("in/all.csv", "id,v,day\n1,A,2024-03-01\n1,B,2024-03-02\n");
    scratch.ok(&["load"]);
    scratch.now = "2030-01-02T00:00:00Z".into();
    scratch.write("in/all.csv", "id,v,day\n1,wrong,2024-03-01\n1,wrong,2024-03-02\n1,wrong,2024-03-03\n");
    scratch.ok(&["load"]);
    let retract = ["retract", "source", "--yes", "--origin", "in/all.csv"];
    assert_has(&scratch.fails(2, &retract), "name the first bad one with --since");
    scratch.ok(&[&retract[..], &["--since", "2030-01-02"]].concat());
    assert_eq!(scratch.lines(HISTORY), ["1,A,2024-03-01,2024-03-02", "1,B,2024-03-02,"]);
}

#[test]
fn the_parts_of_an_extract_are_retracted_together() {
    let scratch = Scratch::new("format = 'extract'\nextract_by = 'day'", "");
    scratch.write("in/first.csv", "id,v,day\n1,A,2024-03-01\n");
    scratch.write("in/second/0.csv", "id,v,day\n1,B,2024-03-02\n");
    scratch.write("in/second/1.csv", "id,v,day\n2,K,2024-03-02\n");
    scratch.ok(&["load"]);
    let retract = |origin| ["retract", "source", "--yes", "--origin", origin];
    assert_has(&scratch.fails(2, &retract("in/second/0.csv")), "retract a folder that has both");
    scratch.ok(&retract("in/second"));
    assert_eq!(scratch.lines(HISTORY), ["1,A,2024-03-01,"]);
}

#[test]
fn scopes_outlast_upkeep_erasure_and_a_new_name() {
    let scratch = Scratch::new("format = 'extract'\nscope = 'region'", "");
    scratch.write("in/n_2024-03-01.csv", "id,v,region\n1,A,n\n9,Z,n\n");
    scratch.write("in/n_2024-03-04.csv", "id,v,region\n1,A,n\n9,Z,n\n");
    scratch.ok(&["load"]);
    scratch.ok(&["forget", "source", "9", "--yes"]);
    scratch.ok(&["maintain"]);
    scratch.edit("scd.toml", "scope = 'region'", "scope = 'area'\nrename = { region = 'area' }");
    scratch.write("in/late_2024-03-02.csv", "id,v,region\n1,A,n\n2,K,n\n3,X,s\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(HISTORY), ["1,A,2024-03-01,", "2,K,2024-03-02,2024-03-04", "3,X,2024-03-02,"]);
    scratch.ok(&["verify"]);
}

#[test]
fn own_times_hold_in_a_retraction_and_in_the_commands_about_the_past() {
    let scratch = Scratch::new("format = 'extract'\ntime = 'at'", "");
    scratch.write("in/c_2024-03-10.csv", "id,v,at\n1,A,2024-03-01\n2,K,2024-03-01\n");
    scratch.write("in/c_2024-03-20.csv", "id,v,at\n1,wrong,2024-03-18\n2,L,2024-03-12\n");
    scratch.write("in/c_2024-03-30.csv", "id,v,at\n1,B,2024-03-15\n2,L,2024-03-12\n");
    scratch.ok(&["load"]);
    scratch.ok(&["retract", "source", "--yes", "--origin", "in/c_2024-03-20.csv"]);
    let expected =
        ["1,A,2024-03-01,2024-03-15", "1,B,2024-03-15,", "2,K,2024-03-01,2024-03-12", "2,L,2024-03-12,"];
    assert_eq!(scratch.lines(HISTORY), expected);
    assert_has(&scratch.ok(&["audit", "dim", "1"]), "2024-03-15");
    scratch.ok(&["rebuild", "dim"]);
    assert_eq!(scratch.lines(HISTORY), expected);
    scratch.ok(&["verify"]);
}

#[test]
fn the_same_changed_rows_are_new_under_another_date_and_not_as_a_copy() {
    let scratch = Scratch::new("", "");
    for (name, value) in
        [("c_2024-03-01", "A"), ("c_2024-03-02", "B"), ("c_2024-03-03", "A"), ("copy_2024-03-02", "B")]
    {
        scratch.write(&format!("in/{name}.csv"), format!("id,v\n1,{value}\n"));
        scratch.ok(&["load"]);
    }
    assert_eq!(scratch.lines("SELECT v FROM journal.source ORDER BY _time"), ["A", "B", "A"]);
}

#[test]
fn changed_rows_without_a_date_may_be_in_a_subfolder_together() {
    let scratch = Scratch::new("", "");
    scratch.write("in/night/a.csv", "id,v\n1,A\n");
    scratch.write("in/night/b.csv", "id,v\n2,K\n");
    scratch.ok(&["load", "--as-of", "2024-03-01"]);
    assert_eq!(scratch.lines(HISTORY), ["1,A,2024-03-01,", "2,K,2024-03-01,"]);
}

#[test]
fn the_same_bytes_in_the_folder_of_another_value_are_new() {
    let scratch = Scratch::new("time = 'at'", "");
    for folder in ["shop=1", "shop=2", "saved"] {
        scratch.write(&format!("in/{folder}/a.csv"), "id,at\n1,2024-03-01\n");
        scratch.ok(&["load"]);
    }
    assert_eq!(scratch.lines("SELECT count(*) FROM journal.source"), ["2"]);
}

#[test]
fn a_full_load_is_corrected_after_a_retraction() {
    let scratch = Scratch::new("format = 'dms'\ntime = 'at'", "");
    scratch.write("in/LOAD00000001.csv", "at,id,v\n2024-03-01,1,wrong\n");
    scratch.write("in/20240302-090000000.csv", "Op,at,id,v\nU,2024-03-02,1,B\n");
    scratch.ok(&["load"]);
    scratch.write("in/LOAD00000001.csv", "at,id,v\n2024-03-01,1,A\n");
    assert_has(&scratch.fails(1, &["load"]), "scd retract");
    scratch.ok(&["retract", "source", "--yes", "--origin", "in/LOAD00000001.csv"]);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(HISTORY), ["1,A,2024-03-01,2024-03-02", "1,B,2024-03-02,"]);
}

#[test]
fn a_reload_gives_the_same_history_in_a_new_warehouse() {
    let scratch = Scratch::new("format = 'dms'\nepochs = [2024-03-05]", "");
    scratch.write("in/20240302-090000000.csv", "Op,id,v\nU,1,B\nU,2,K\n");
    scratch.write("in/20240306-090000000.csv", "Op,id,v\nU,1,D\n");
    scratch.write("in/LOAD00000001.csv", "id,v\n1,C\n");
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines(HISTORY),
        [
            "1,B,2024-03-02,2024-03-05",
            "1,C,2024-03-05,2024-03-06",
            "1,D,2024-03-06,",
            "2,K,2024-03-02,2024-03-05"
        ]
    );
}

#[test]
fn a_key_that_comes_twice_on_standard_input_is_refused() {
    let scratch = Scratch::new("format = 'extract'\npath = '-'", "");
    let load = |text| scratch.finish(&mut scratch.command(&["load"]), text);
    assert_eq!(load("id,v\n1,A\n").code, 0);
    assert_has(&load("id,v\n1,A\n1,B\n").stderr, "line 3; and in a row that has not changed");
}

#[test]
fn a_key_that_could_move_to_another_scope_is_never_erased_for_it() {
    let feed = "format = 'extract'\nscope = 'region'\non_delete = 'forget'\nmax_deletes = 5";
    assert_has(&Scratch::new(feed, "").fails(2, &["load"]), "would be erased on its way");
    Scratch::new(&format!("{feed}\nkey = ['region', 'id']"), "").ok(&["load"]);
}

const BY_DAY: &str = "format = 'extract'\nextract_by = 'day'\nmax_deletes = '100%'";
const BY_REGION: &str = "format = 'extract'\nscope = 'region'\nmax_deletes = '100%'";

#[test]
fn new_files_that_share_a_date_are_one_extract() {
    let scratch = Scratch::new(BY_DAY, "");
    // The second part shares a date only with the last one.
    scratch.write("in/part-0.csv", "id,v,day\n1,A,2024-03-01\n2,K,2024-03-01\n1,A,2024-03-02\n");
    scratch.write("in/part-1.csv", "id,v,day\n2,L,2024-03-03\n");
    scratch.write("in/part-2.csv", "id,v,day\n1,A,2024-03-04\n");
    scratch.write("in/part-3.csv", "id,v,day\n2,K,2024-03-02\n1,A,2024-03-03\n1,A,2024-03-02\n");
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines(HISTORY),
        ["1,A,2024-03-01,", "2,K,2024-03-01,2024-03-03", "2,L,2024-03-03,2024-03-04"]
    );

    scratch.write("in/part-4.csv", "id,v,day\n1,A,2024-03-04\n2,L,2024-03-04\n2,L,2024-03-05\n");
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines(HISTORY),
        ["1,A,2024-03-01,2024-03-05", "2,K,2024-03-01,2024-03-03", "2,L,2024-03-03,"]
    );
}

#[test]
fn a_date_whose_rows_are_all_passed_over_deletes_its_keys() {
    let scratch = Scratch::new(&format!("{BY_DAY}\nwhere = \"v = 'A'\"\ntypes = {{ id = 'int' }}"), "");
    scratch.write("in/1.csv", "id,v,day\n1,A,2024-03-01\n1,B,2024-03-02\n1,A,2024-03-03\nTotal,,\n");
    scratch.ok(&["load"]);
    scratch.write("in/2.csv", "id,v,day\nTotal,,none\nEnd\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(HISTORY), ["1,A,2024-03-01,2024-03-02", "1,A,2024-03-03,"]);

    scratch.write("in/3.csv", "id,v,day\nTotal,,none\nx,B,2024-03-04\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(HISTORY), ["1,A,2024-03-01,2024-03-02", "1,A,2024-03-03,2024-03-04"]);
}

#[test]
fn a_scope_whose_rows_are_all_passed_over_deletes_its_keys() {
    let scratch =
        Scratch::new(&format!("{BY_REGION}\nwhere = \"v = 'A'\"\ntypes = {{ region = 'int' }}"), "");
    scratch.write("in/2024-03-01.csv", "id,v,region\na,A,1\nb,A,2\nc,A,\nd,A,3\n");
    scratch.write("in/2024-03-02.csv", "id,v,region\na,B,1\nb,A,2\nTotal,,\n");
    scratch.write("in/2024-03-03.jsonl", "{\"id\":\"b\",\"v\":\"B\",\"region\":2}\n{\"total\":1}\n");
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines(HISTORY),
        ["a,A,2024-03-01,2024-03-02", "b,A,2024-03-01,2024-03-03", "c,A,2024-03-01,", "d,A,2024-03-01,"]
    );
}

fn differences_from(scratch: &Scratch, content: &str) -> Vec<String> {
    scratch.write("other.csv", content);
    let ran = scratch.run(&["verify", "dim", "--against", "other.csv", "--format", "csv"]);
    let differences: Vec<_> = ran.stdout.lines().skip(1).map(str::to_owned).collect();
    assert_eq!(ran.code, i32::from(!differences.is_empty()), "{}", ran.stderr);
    differences
}

#[test]
fn a_dimension_is_compared_with_the_latest_date_in_a_file() {
    let scratch = Scratch::new(BY_DAY, "");
    let loaded = "id,v,day\n1,B,2024-03-02\n1,A,2024-03-01\n2,K,2024-03-01\n";
    scratch.write("in/all.csv", loaded);
    scratch.ok(&["load"]);
    assert_eq!(differences_from(&scratch, loaded), [""; 0]);
    assert_eq!(differences_from(&scratch, "id,v\n1,B\n"), [""; 0]);
    assert_eq!(
        differences_from(&scratch, &format!("{loaded}3,X,2024-03-03\n")),
        ["only in dimension,1,,,", "only in file,3,,,"]
    );
}

#[test]
fn a_dimension_is_compared_within_the_scopes_of_a_file() {
    let feed = format!("{BY_REGION}\nwhere = \"v <> 'off'\"\ndelete_when = \"v = 'gone'\"");
    let scratch = Scratch::new(&feed, "");
    scratch.write("in/2024-03-01.csv", "id,v,region\n1,A,n\n2,A,n\n3,A,s\n4,A,e\n5,A,w\n");
    scratch.ok(&["load"]);
    assert_eq!(differences_from(&scratch, "id,v,region\n3,A,s\nTotal,,\n"), [""; 0]);
    assert_eq!(
        differences_from(&scratch, "id,v,region\n1,A,n\n3,A,n\n4,off,e\n5,gone,w\n"),
        [
            "only in dimension,2,,,",
            "differs,3,region,s,n",
            "only in dimension,4,,,",
            "only in dimension,5,,,"
        ]
    );
}

#[test]
fn an_empty_list_deletes_the_keys_in_its_scope() {
    let orders = [
        r#"{"order":1,"lines":[{"id":1,"v":"A"}]}"#,
        r#"{"order":2,"lines":[{"id":2,"v":"B"}]}"#,
        r#"{"order":3,"lines":[{"id":3,"v":"C"}]}"#,
    ];
    for (more_options, empty) in [("", "[]"), ("where = \"v <> 'x'\"", "[ ]"), ("", r#""[]""#)] {
        let feed = "format = 'extract'\nunwrap = 'lines'\nscope = 'order'\nmax_deletes = '100%'";
        let scratch = Scratch::new(&format!("{feed}\n{more_options}"), "");
        scratch.write("in/2024-03-01.jsonl", orders.join("\n"));
        scratch.write("in/2024-03-02.jsonl", format!("{}\n{{\"order\":2,\"lines\":{empty}}}\n", orders[0]));
        scratch.write("in/2024-03-03.jsonl", format!("{{\"order\":3,\"lines\":{empty}}}\n"));
        scratch.ok(&["load"]);
        let history = ["1,A,2024-03-01,", "2,B,2024-03-01,2024-03-02", "3,C,2024-03-01,2024-03-03"];
        assert_eq!(scratch.lines(HISTORY), history);
    }
}

#[test]
fn a_file_that_is_named_for_a_month_is_of_its_first_day() {
    let scratch = Scratch::new("format = 'extract'", "");
    scratch.write("in/Prices February 2024.csv", "id,v\n1,B\n");
    scratch.write("in/Prices January 2024.csv", "id,v\n1,A\n");
    scratch.ok(&["load"]);
    scratch.write("in/prices_2024-03.csv", "id,v\n1,C\n");
    scratch.ok(&["load", "--as-of", "2024-03-31"]);
    assert_eq!(
        scratch.lines(HISTORY),
        ["1,A,2024-01-01,2024-02-01", "1,B,2024-02-01,2024-03-31", "1,C,2024-03-31,"]
    );
}

#[test]
fn keys_that_have_lost_their_zeros_are_shown() {
    let scratch = Scratch::new("format = 'extract'", "");
    scratch.write("in/2024-03-01.csv", "id,v\n00101,A\n00102,B\n");
    scratch.ok(&["load"]);
    scratch.write("in/2024-03-02.csv", "id,v\n101,A\n102,B\n");
    assert_has(&scratch.fails(1, &["load"]), "keys such as \"101\" in place of \"00101\"");
    scratch.ok(&["load", "--allow-deletes"]);
}

#[test]
fn subtotals_between_the_rows_stop_the_load_until_they_are_passed_over() {
    let scratch = Scratch::new("format = 'extract'\n# where", "");
    let rows = "id,name,v\n1,Nail,2\nSubtotal Hardware,,2\n2,Subtotal,3\nSub-total Garden,,3\nsubway,Map,4\n";
    scratch.write("in/2024-03-01.csv", rows);
    let message = scratch.fails(1, &["load"]);
    assert_has(&message, "line 3: \"Subtotal Hardware\" looks like a total");
    let condition =
        message.split("pass it over with ").nth(1).unwrap().split("; if it is a row").next().unwrap();
    scratch.edit("scd.toml", "# where", condition);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM dim ORDER BY id"), ["1", "2", "subway"]);
}
