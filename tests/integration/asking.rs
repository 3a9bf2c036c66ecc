//! Questions that need no key, times by the present, JSON, arrays, durations and saved results.

use crate::commands::Terminal;
use crate::support::{Scratch, assert_has};

#[test]
fn history_where() {
    let mut terminal = Terminal::loaded();
    terminal.run(r#"history dim --where "city = 'Graz' OR seats = 6""#);
    terminal.run(r#"history dim --where "seats > 1 -- or more" --format csv"#);
    terminal.run(r#"history now --where "city IS NULL""#);
    terminal.run(r#"history dim --where "valid_at(dim, '2024-03-22') AND seats = 1" --format csv"#);
    terminal.run(r#"history dim --where "seats > 100""#).run(r#"history dim --where "town = 'Oslo'""#);
    terminal.run(r#"history dim --where "true) OR (true""#).run("history dim").snapshot("history-where");
}

#[test]
fn audit_since() {
    let mut terminal = Terminal::loaded();
    terminal.run("audit dim --since 2024-03-10").run("audit dim 1 --since 2024-03-10");
    terminal.run("audit dim --since 2024-03-22 --format csv").run("audit dim --since 7d");
    terminal.run("audit dim --since soon").snapshot("audit-since");
}

#[test]
fn a_narrow_audit_keeps_each_value_on_one_line() {
    let scratch = Scratch::new("format = 'extract'", "");
    scratch.write("in/2024-03-01.csv", "id,note,city\n1,\"tel: 1; fax: 2\",Oslo\n");
    scratch.ok(&["load"]);
    let mut command = scratch.command(&["audit", "dim", "1", "--format", "table"]);
    let ran = scratch.finish(command.env("COLUMNS", "40"), "");
    assert_has(&ran.stdout, "│   note: tel: 1; fax: 2\n│   city: Oslo\n");
}

#[test]
fn intervals_are_saved_in_parquet_as_text() {
    let scratch = Scratch::new("format = 'extract'", "");
    let sql = "SELECT 1 AS id, INTERVAL '1 month 2 hours' AS wait, [INTERVAL '1 day'] AS waits";
    scratch.ok(&["query", sql, "-o", "in/2024-03-01.parquet"]);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT wait, waits FROM dim"), ["1 month 02:00:00,[1 days]"]);
}

#[test]
fn json_has_the_keys_of_any_map_as_text() {
    let scratch = Scratch::new("format = 'extract'", "");
    let sql = "SELECT map([1, 2], ['a', NULL]) AS numbers, [map([DATE '2024-03-01'], [0.5])] AS days, \
               map(['\"'], [1]) AS texts";
    assert_eq!(
        scratch.ok(&["query", sql, "--format", "jsonl"]).trim_end(),
        r#"{"numbers":{"1":"a","2":null},"days":[{"2024-03-01":0.5}],"texts":{"\"":1}}"#
    );
}

#[test]
fn an_audit_of_all_keys_has_each_key_that_a_truncate_ended() {
    let scratch = Scratch::new("format = 'debezium'", "");
    let event = |op: &str, row: &str, day: i64| {
        let millis = 1_704_067_200_000 + day * 86_400_000;
        format!(r#"{{"op":"{op}","after":{row},"source":{{"ts_ms":{millis},"lsn":{day}}}}}"#)
    };
    let events = [event("c", r#"{"id":2}"#, 1), event("c", r#"{"id":1}"#, 2), event("t", "null", 3)];
    scratch.write("in/1.jsonl", events.join("\n"));
    scratch.ok(&["load"]);
    let changes = scratch.ok(&["audit", "dim", "--since", "2024-01-04", "--format", "csv"]);
    let starts: Vec<_> = changes.lines().skip(1).filter_map(|line| line.split(",closed").next()).collect();
    assert_eq!(starts, ["3,2024-01-04T00:00:00Z,1,truncate", "3,2024-01-04T00:00:00Z,2,truncate"]);
}

#[test]
fn times_by_the_present() {
    let mut terminal = Terminal::loaded();
    terminal.scratch.now = "2024-03-22T12:00:00Z".into();
    terminal.run("as-of dim now").run("as-of dim yesterday").run("diff dim 7d today");
    terminal.run(r#"query "SELECT id, city FROM as_of('dim', '2 weeks ago') ORDER BY id""#);
    terminal.snapshot("times-by-the-present");
}

#[test]
fn trend() {
    let mut terminal = Terminal::loaded();
    terminal.run("trend dim").run("COLUMNS=60 trend dim --by city --every week");
    terminal.run("trend dim --by seats --every day --from 2024-03-19 --to 2024-03-22 --format csv");
    terminal.run(r#"trend dim --every quarter --to 2024-08-01 --where "seats > 1" --format jsonl"#);
    terminal
        .run("COLUMNS=60 trend dim --by city --moves")
        .run("trend dim --by seats --moves --every week --format csv");
    terminal
        .run("trend dim --by city --moves --from 2024-03-15 --format csv")
        .run("trend dim --to 2020-01-01");
    terminal.run("trend now").run("trend dim --by town").run("trend dim --every day --from 1900-01-01");
    terminal.snapshot("trend");
}

#[test]
fn a_trend_ends_its_periods_in_the_feeds_zone() {
    let scratch = Scratch::new("time = 'at'\ntimezone = 'Asia/Tokyo'", "");
    scratch.write(
        "in/1.csv",
        "id,plan,at\n1,free,2024-01-10\n1,pro,2024-02-01 00:00\n2,free,2024-01-31 23:59:59.999999\n",
    );
    scratch.ok(&["load"]);
    let counts = scratch.ok(&["trend", "dim", "--by", "plan", "--format", "csv"]);
    assert_eq!(counts, "period,plan,count\n2024-01,free,2\n2024-02,free,1\n2024-02,pro,1\n");
}

#[test]
fn a_trend_does_not_begin_at_a_fixed_first_valid_from() {
    let scratch = Scratch::new("time = 'at'", "first_valid_from = 1900-01-01");
    scratch.write("in/1.csv", "id,plan,at\n1,free,2024-01-10\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.ok(&["trend", "dim", "--format", "csv"]).lines().count(), 2);
    scratch.write("in/2.csv", "id,plan,at\n1,pro,2024-02-10\n2,free,2024-01-10\n2,pro,2024-03-10\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.ok(&["trend", "dim", "--format", "csv"]), "period,count\n2024-02,2\n2024-03,2\n");
}

#[test]
fn json_arrays_and_durations() {
    let rules = "time = 'at'\nwhere = \"doc ->> 'kind' <> 'test'\"\n\
        derive = { city = \"doc -> 'address' ->> 'city'\", seats = \"(doc -> 'seats')::int + 1\", address = \"doc -> 'address'\" }";
    let scratch = Scratch::new(rules, "");
    scratch.write(
        "in/1.jsonl",
        r#"{"id":1,"at":"2024-03-01","tags":"{a,\"b, \\\"c\\\"\",NULL,\"NULL\"}","doc":{"kind":"firm","seats":4,"address":{"city":"Oslo"}}}
{"id":1,"at":"2025-04-21 19:21:28.5","tags":"{}","doc":{"kind":"firm","seats":5,"sizes":[1,2]}}
{"id":2,"at":"2024-03-01","tags":"{a}","doc":{"kind":"test"}}"#,
    );
    scratch.ok(&["load"]);
    let mut terminal = Terminal::new(scratch);
    for sql in [
        "SELECT id, city, seats, address FROM dim ORDER BY scd_id",
        "SELECT doc -> 'address', doc -> 'kind' AS kind, doc -> 'sizes' ->> 1 AS size, doc ? 'sizes' AS has, json_length(doc) AS members FROM dim ORDER BY scd_id",
        "SELECT scd_id FROM dim WHERE doc ->> 'kind' = 'firm' AND 5 = (doc ->> 'seats')::int AND doc ->> 'other' IS NULL",
        "SELECT unnest(tags::text[]) AS tag FROM dim",
        "SELECT scd_id, 'a' = ANY(tags::text[]) AS has_a, (doc ->> 'sizes')::int[] AS sizes FROM dim ORDER BY scd_id",
        "SELECT '{{1,2},{3,NULL}}'::int[][] AS square, '[0:1]={x,y}'::text[] AS shifted, TRY_CAST('x' AS int[]) AS none",
        "SELECT '{1,2'::int[]",
        "SELECT valid_to - valid_from AS held, valid_from - valid_to AS back, valid_from - valid_from AS none FROM dim WHERE NOT is_current",
        "SELECT INTERVAL '13 months 1 day' AS long, INTERVAL '90 minutes' AS short",
    ] {
        terminal.run(&format!("query \"{sql}\""));
    }
    terminal.snapshot("json-arrays-and-durations");
}

#[test]
fn results_go_to_new_folders_and_to_delta_tables() {
    let mut terminal = Terminal::loaded();
    terminal.edit("scd.toml", "[tables]", "[tables]\nsaved = 'out/cities.delta'");
    terminal.run(r#"query "SELECT id FROM now ORDER BY id" -o out/new/ids.csv"#).show("out/new/ids.csv");
    terminal.run(
        r#"query "SELECT id, city, valid_to - valid_from AS held, [id] AS ids FROM dim" -o out/cities.delta"#,
    );
    terminal.run(r#"query "SELECT * FROM saved ORDER BY id, city""#);
    terminal.run(r#"query "SELECT count(*) AS n FROM saved" -o out/cities.delta"#);
    terminal.run(r#"query "SELECT 1 / (id - 3) FROM dim" -o out/cities.delta"#).run(r#"query "FROM saved""#);
    for target in ["warehouse/dim/", "warehouse/dim/new/ids.csv", "in/"] {
        terminal.run(&format!(r#"query "SELECT 1 AS one" -o {target}"#));
    }
    terminal
        .run(r#"query "SELECT * FROM dim JOIN now ON dim.id = now.id" -o both.delta"#)
        .snapshot("saved-results");
}

#[test]
fn an_interrupt_ends_only_the_running_statement() {
    let scratch = Scratch::new("time = 'at'", "");
    let session = scratch.project().session().unwrap();
    let mut endless = session.query("SELECT * FROM range(9000000000000000000)").unwrap();
    session.interrupter()();
    assert_has(endless.find_map(Result::err).unwrap().message(), "interrupted");
    assert!(endless.next().is_none());
    assert_eq!(session.query("SELECT 1").unwrap().into_batch().unwrap().num_rows(), 1);
}

#[test]
fn a_source_may_have_the_names_of_the_columns_that_commands_add() {
    let scratch = Scratch::new("time = 'at'", "noise = ['at']");
    scratch.write("in/1.jsonl", r#"{"id":1,"at":"2024-01-01","_pending":"x","_changed":1,"_load":7}"#);
    scratch.write("in/2.jsonl", r#"{"id":1,"at":"2024-02-01","_pending":"y","_changed":1,"_load":7}"#);
    scratch.ok(&["load"]);
    assert_has(&scratch.ok(&["history", "dim", "1"]), "y*");
    let history = scratch.ok(&["history", "dim", "1", "--format", "jsonl"]);
    assert_has(&history, r#""_pending":"y","_changed":1"#);
    assert_has(&history, r#""__changed":"_pending""#);
    let changes = scratch.ok(&["changes", "dim", "--since", "0", "--format", "jsonl"]);
    assert_has(&changes, r#""_load":7"#);
    assert_has(&changes, r#""__load":"2""#);

    scratch.write("in/3.jsonl", r#"{"id":1,"at":"2999-01-01","_pending":"z","_changed":1,"_load":7}"#);
    scratch.ok(&["load"]);
    let history = scratch.ok(&["history", "dim", "--where", "_pending = 'z'", "--format", "jsonl"]);
    assert_has(&history, r#""__pending":true"#);
}

#[cfg(unix)]
#[test]
fn a_result_goes_through_links_and_into_pipes() {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

    let scratch = Scratch::new("time = 'at'", "");
    scratch.write("private.csv", "old");
    fs::set_permissions(scratch.path("private.csv"), Permissions::from_mode(0o600)).unwrap();
    symlink("private.csv", scratch.path("link.csv")).unwrap();
    scratch.ok(&["query", "SELECT 1 AS one", "-o", "link.csv"]);
    assert_eq!(scratch.read("private.csv"), "one\n1\n");
    assert_eq!(fs::metadata(scratch.path("private.csv")).unwrap().permissions().mode() & 0o777, 0o600);

    let pipe = scratch.path("pipe.csv");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let reader = std::thread::spawn(move || fs::read_to_string(pipe).unwrap());
    scratch.ok(&["query", "SELECT 2 AS two", "-o", "pipe.csv"]);
    assert!(fs::metadata(scratch.path("pipe.csv")).unwrap().file_type().is_fifo());
    assert_eq!(reader.join().unwrap(), "two\n2\n");
}

#[test]
fn a_binary_key_is_given_as_results_show_it() {
    let scratch = Scratch::new("time = 'at'\ntypes = { id = 'binary' }", "");
    scratch.write("in/1.csv", "id,at,city\n0x00ff10ab,2024-01-01,Graz\n0x01020304,2024-01-01,Oslo\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM dim WHERE city = 'Graz'"), ["00ff10ab"]);
    for spelling in ["00ff10ab", "00FF-10AB", "0x00ff10ab", "AP8Qqw=="] {
        assert_has(&scratch.ok(&["history", "dim", spelling]), "Graz");
    }
    scratch.ok(&["forget", "source", "00ff10ab", "--yes"]);
    assert_eq!(scratch.lines("SELECT city FROM dim"), ["Oslo"]);
}

#[test]
fn infinite_dates_and_nested_floats_are_printed_as_words() {
    let scratch = Scratch::new("time = 'at'", "");
    let dates =
        "SELECT arrow_cast(2147483647, 'Date32'), arrow_cast(-2147483647, 'Date32'), DATE '9999-12-31'";
    assert_eq!(scratch.lines(dates), ["infinity,-infinity,9999-12-31"]);
    let floats = "SELECT [1.5, 'NaN'::double, '-inf'::double, NULL] AS readings";
    assert_eq!(
        scratch.ok(&["query", floats, "--format", "jsonl"]),
        "{\"readings\":[1.5,\"NaN\",\"-Infinity\",null]}\n"
    );
}
