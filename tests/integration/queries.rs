//! Queries to which DataFusion alone gives a wrong answer. Each must be right, or fail.

use arrow::util::display::array_value_to_string;
use delta_scd::Project;
use itertools::Itertools;

use crate::support::{Scratch, assert_has, load};

/// 365 days, in nanoseconds. The sum of 293 of them overflows.
const YEAR: &str = "(TIMESTAMP '2027-01-01T00:00:00Z' - valid_from)";
const MAX: &str = "9223372036854775807";

/// A dimension with the keys 1 to 400, all valid since 2026. `n` is the key, except that it is NULL for 1.
pub fn four_hundred_keys() -> Scratch {
    let scratch = Scratch::new("time = 'at'\ntypes = { id = 'int', n = 'int' }", "");
    let mut text = String::from("id,n,v,at\n1,,abc,2026-01-01T00:00:00Z\n");
    for id in 2..=400 {
        text += &format!("{id},{id},abc,2026-01-01T00:00:00Z\n");
    }
    scratch.write("in/1.csv", text);
    load(&scratch.project());
    scratch
}

#[derive(Clone)]
pub enum Expected {
    /// Cells are separated by commas and rows by semicolons. NULL is empty.
    Rows(&'static str),
    Error(&'static str),
}
use Expected::{Error, Rows};

/// `$year` and `$max` in the SQL stand for the constants above.
type Case = (&'static str, Expected);

pub fn expand(sql: &str) -> String {
    sql.replace("$year", YEAR).replace("$max", MAX)
}

fn answer(project: &Project, sql: &str) -> delta_scd::Result<String> {
    let batch = project.query(&expand(sql))?.into_batch()?;
    let cells =
        |row| batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).join(",");
    Ok((0..batch.num_rows()).map(cells).join(";"))
}

/// Reports every case that `answer` gets wrong.
pub fn check_with(cases: &[Case], answer: impl Fn(&str) -> Result<String, String>) {
    let mut faults = Vec::new();
    for (sql, expected) in cases {
        match (answer(sql), expected) {
            (Ok(found), Rows(rows)) if found == *rows => {}
            (Err(message), Error(part)) if message.contains(part) => {}
            (found, Rows(text) | Error(text)) => faults.push(format!("{sql}\n  {found:?}, not {text:?}")),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn check(cases: &[Case]) {
    let scratch = four_hundred_keys();
    let project = scratch.project();
    check_with(cases, |sql| answer(&project, sql).map_err(|error| error.message().to_owned()));
}

pub const AVERAGES: &[Case] = &[
    (
        "SELECT extract(epoch FROM avg($year)) / 86400, arrow_typeof(mean($year)) FROM dim",
        Rows("365.0,Duration(ns)"),
    ),
    ("SELECT v, extract(day FROM avg($year)) FROM dim GROUP BY v", Rows("abc,365")),
    ("SELECT extract(day FROM avg($year) FILTER (WHERE id > 5)) FROM dim GROUP BY v", Rows("365")),
    ("SELECT extract(day FROM avg(DISTINCT $year)), count(*) FROM dim", Rows("365,400")),
    ("SELECT DISTINCT extract(day FROM avg($year) OVER ()) FROM dim", Rows("365")),
    (
        "SELECT DISTINCT extract(day FROM avg($year) OVER (ORDER BY id ROWS 350 PRECEDING)) FROM dim",
        Rows("365"),
    ),
    (
        "SELECT extract(day FROM avg($year) OVER (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND 1 FOLLOWING)) \
         FROM dim WHERE id < 3 ORDER BY id",
        Rows("365;"),
    ),
    (
        "SELECT avg(valid_to - valid_from), avg(id), avg(CAST(n AS DECIMAL(38, 1))) FROM dim",
        Rows(",200.5,201.00000"),
    ),
];

#[test]
fn an_average_of_durations_is_right() {
    check(AVERAGES);
}

pub const SUMS: &[Case] = &[
    (
        "SELECT sum(id), arrow_typeof(sum(id)), sum(n), sum(id * 0.5) FROM dim",
        Rows("80200,Int64,80199,40100.0"),
    ),
    ("SELECT sum(id) FROM dim WHERE v = 'none'", Rows("")),
    ("SELECT sum(CASE WHEN id <= 200 THEN $max ELSE -$max END) FROM dim GROUP BY v", Rows("0")),
    ("SELECT sum($max - id) FROM dim", Error("a sum does not fit Int64")),
    ("SELECT sum($max - id) FROM dim GROUP BY v", Error("a sum does not fit Int64")),
    ("SELECT sum(DISTINCT $max - id) FROM dim", Error("a sum does not fit Int64")),
    ("SELECT sum(DISTINCT $max - id), count(*) FROM dim", Error("a sum does not fit Int64")),
    ("SELECT sum(DISTINCT id % 3), count(*) FROM dim GROUP BY v", Rows("3,400")),
    ("SELECT sum($max - id) OVER (ORDER BY id) FROM dim", Error("a sum does not fit Int64")),
    ("SELECT sum($max - id) OVER (ORDER BY id ROWS 1 PRECEDING) FROM dim", Error("a sum does not fit Int64")),
    ("SELECT sum(n) OVER (ORDER BY id ROWS 1 PRECEDING) FROM dim ORDER BY id LIMIT 3", Rows(";2;5")),
    ("SELECT sum(CAST($max - id AS BIGINT UNSIGNED)) FROM dim", Error("a sum does not fit UInt64")),
    ("SELECT sum($year) FROM dim", Error("a sum does not fit Duration(ns)")),
    ("SELECT extract(day FROM sum($year)) FROM dim WHERE id <= 200", Rows("73000")),
    (
        "SELECT sum(CAST(repeat('9', 38) AS DECIMAL(38, 0))) FROM dim",
        Error("a sum does not fit Decimal128(38, 0)"),
    ),
    (
        "SELECT sum(CAST(id AS DECIMAL(38, 2))), sum(CAST(n AS DECIMAL(5, 1))) FROM dim",
        Rows("80200.00,80199.0"),
    ),
    ("SELECT sum(INTERVAL '10000 hours') FROM dim", Error("a sum does not fit Interval")),
    (
        "SELECT sum(INTERVAL '1 month -2 days -3 hours')::text FROM dim",
        Rows("400 mons -800 days -1200 hours"),
    ),
];

#[test]
fn a_sum_is_right_or_fails() {
    check(SUMS);
    check(&[
        (
            "SELECT sum(DISTINCT id / 2) OVER (ORDER BY id ROWS 2 PRECEDING) FROM dim ORDER BY id LIMIT 6",
            Rows("0;1;1;3;3;5"),
        ),
        (
            "SELECT sum(DISTINCT $max - id) OVER (ORDER BY id ROWS 1 PRECEDING) FROM dim",
            Error("a sum does not fit"),
        ),
        ("SELECT sum(arrow_cast(9000000 + id, 'Decimal32(9, 0)')) FROM dim", Error("a sum does not fit")),
    ]);
}

pub const ARITHMETIC: &[Case] = &[
    ("SELECT $max + 1", Error("does not fit Int64")),
    ("SELECT $max + id FROM dim", Error("does not fit Int64")),
    ("SELECT -$max - id FROM dim", Error("does not fit Int64")),
    ("SELECT count(*) FROM dim WHERE id * $max > 0", Error("does not fit Int64")),
    ("SELECT id * id * id * id FROM dim", Error("does not fit Int32")),
    ("SELECT -(-$max - id) FROM dim WHERE id = 1", Error("does not fit Int64")),
    (
        "SELECT min(gap) FROM (SELECT rank() OVER (ORDER BY id DESC) - rank() OVER (ORDER BY id) AS gap FROM dim)",
        Rows("-399"),
    ),
    ("SELECT CAST(repeat('9', 38) AS DECIMAL(38, 0)) + id FROM dim", Error("does not fit Decimal128(38, 0)")),
    ("SELECT id + id, -id, n * 2, arrow_typeof(id - id) FROM dim WHERE id = 3 - 2", Rows("2,-1,,Int32")),
    ("SELECT max(CASE WHEN id = 1 THEN id * $max END) FROM dim", Rows("9223372036854775807")),
    (
        "SELECT id % 2 + 1, count(*) FROM dim GROUP BY ROLLUP (id % 2 + 1) ORDER BY 1",
        Rows("1,200;2,200;,400"),
    ),
    ("SELECT count(*) FROM dim a JOIN dim b ON a.id = b.id + 1", Rows("399")),
    (
        "SELECT sum(c) FROM (SELECT (SELECT count(*) + 1 FROM dim b WHERE b.id = a.id + 1) AS c FROM dim a)",
        Rows("799"),
    ),
    (
        "SELECT 100 - id - n - 1, 100 - (id - n), id + n + id * n * 2 FROM dim WHERE n * 2 = 6",
        Rows("93,100,24"),
    ),
    ("SELECT id FROM dim ORDER BY -id LIMIT 1 + 1", Rows("400;399")),
];

#[test]
fn arithmetic_that_overflows_fails() {
    check(ARITHMETIC);
    check(&[(
        "WITH RECURSIVE t(x) AS (SELECT 1 UNION ALL SELECT x * 2 FROM t WHERE x > 0) SELECT max(x) FROM t",
        Error("does not fit Int64"),
    )]);
}

#[test]
fn checked_arithmetic_keeps_column_names_and_filter_pushdown() {
    let scratch = four_hundred_keys();
    let project = scratch.project();
    let schema = project.query("SELECT id + 1, sum(id) FROM dim GROUP BY 1").unwrap().schema();
    assert_eq!(schema.field(0).name(), "dim.id + Int64(1)");
    assert_eq!(schema.field(1).name(), "sum(dim.id)");
    // No file has such a key, so none is left to scan.
    let plan = answer(&project, "EXPLAIN SELECT v FROM dim WHERE id = 400 + 1 AND n * 2 > 0").unwrap();
    assert_has(&plan, "ScanExec: files=0");
}

pub const INTERVALS: &[Case] = &[
    ("SELECT count(*) FROM dim WHERE $year > INTERVAL '30 days'", Rows("400")),
    ("SELECT count(*) FROM dim WHERE $year < INTERVAL '1 month'", Rows("0")),
    (
        "SELECT count(*) FROM dim WHERE $year BETWEEN INTERVAL '364 days' AND INTERVAL '13 months'",
        Rows("400"),
    ),
    ("SELECT count(*) FROM dim WHERE $year IN (INTERVAL '1 day', INTERVAL '365 days')", Rows("400")),
    (
        "SELECT INTERVAL '25 hours' > INTERVAL '1 day', INTERVAL '24 hours' = INTERVAL '1 day'",
        Rows("true,true"),
    ),
    (
        "SELECT least($year, INTERVAL '2 days', NULL)::text, greatest($year, INTERVAL '2 days')::text FROM dim LIMIT 1",
        Rows("2 days,8760 hours"),
    ),
    (
        "SELECT min(x)::text, max(x)::text FROM (SELECT CASE id WHEN 1 THEN INTERVAL '1 day' WHEN 2 THEN INTERVAL '30 hours' END AS x FROM dim)",
        Rows("1 days,30 hours"),
    ),
    (
        "SELECT id FROM dim ORDER BY CASE id WHEN 1 THEN INTERVAL '30 hours' WHEN 2 THEN INTERVAL '1 day' END LIMIT 2",
        Rows("2;1"),
    ),
];

#[test]
fn durations_and_intervals_compare_by_length() {
    check(INTERVALS);
}

pub const FAR_TIMES: &[Case] = &[
    (
        "SELECT DISTINCT extract(epoch FROM coalesce(valid_to, TIMESTAMP '9999-12-31') - valid_from) / 86400 FROM dim",
        Rows("2912442.0"),
    ),
    ("SELECT extract(day FROM avg(TIMESTAMP '9999-12-31T00:00:00Z' - valid_from)) FROM dim", Rows("2912442")),
    (
        "SELECT count(*) FROM dim WHERE CAST('9999-12-31' AS TIMESTAMP) - valid_from > INTERVAL '1 day'",
        Rows("400"),
    ),
    ("SELECT count(*) FROM dim WHERE valid_at(dim, TIMESTAMP '9999-12-31T00:00:00Z')", Rows("400")),
    (
        "SELECT count(*) FROM (SELECT CAST(valid_from AS DATE) AS day, valid_from + INTERVAL '7000 years' AS until FROM dim) \
         WHERE day < until AND day BETWEEN day AND until",
        Rows("400"),
    ),
    ("SELECT extract(epoch FROM TIMESTAMP '2026-01-01' - TIMESTAMP '2026-01-01 00:00:01.5')", Rows("-1.5")),
    (
        "SELECT extract(epoch FROM d), extract(minute FROM d), extract(second FROM d), extract(millisecond FROM d), \
         extract(nanosecond FROM d) FROM (SELECT TIMESTAMP '2026-01-01 00:01:01.5' - valid_from AS d FROM dim LIMIT 1)",
        Rows("61.5,1,61,61500,61500000000"),
    ),
    ("SELECT extract(minute FROM TIMESTAMP '9999-12-31' - valid_from) FROM dim", Error("too long")),
    ("SELECT extract(millisecond FROM $year) FROM dim", Error("too long")),
    ("SELECT DATE '9999-12-31' - valid_from FROM dim", Error("exceeds")),
];

#[test]
fn times_and_durations_beyond_nanoseconds_are_right_or_fail() {
    check(FAR_TIMES);
}

#[test]
fn similar_to_matches_as_in_postgresql() {
    let cases = [
        ("abc", "%b%", true),
        ("abc", "b", false),
        ("abc", "a_c", true),
        ("abc", "a.c", false),
        ("a.c", "a.c", true),
        ("^a$", "^a$", true),
        ("abc", "a|abc", true),
        ("xa", "a|b", false),
        ("abc", "%(b|d)%", true),
        ("abab", "(ab){2}", true),
        ("aaa", "a{1,2}", false),
        ("{a}", "{a}", true),
        ("ac", "ab*c+d?", true),
        ("a\nb", "a%", true),
        ("", "", true),
        ("a%", r"a\%", true),
        ("ab", r"a\_", false),
        ("a7", r"a\d", true),
        ("a", "[%_]", false),
        ("b", "[^a]", true),
        ("]", "[]a]", true),
        ("&", "[a&&b]", true),
        ("-", "[a-]", true),
        (",", "[+--]", true),
        ("é1", "[[:alpha:]][0-9]", true),
        ("ABC", "abc", false),
    ];
    let scratch = four_hundred_keys();
    let project = scratch.project();
    for (text, pattern, is_match) in cases {
        // Constants, and values from a table, which are not folded.
        let sql = format!(
            "SELECT '{text}' SIMILAR TO '{pattern}', text NOT SIMILAR TO '{pattern}', text SIMILAR TO pattern \
             FROM (SELECT left(v, 0) || '{text}' AS text, left(v, 0) || '{pattern}' AS pattern FROM dim LIMIT 1)"
        );
        assert_eq!(answer(&project, &sql).unwrap(), format!("{is_match},{},{is_match}", !is_match), "{sql}");
    }
    check(PATTERNS);
}

pub const PATTERNS: &[Case] = &[
    ("SELECT count(*) FROM dim WHERE v SIMILAR TO '%b%' AND 'abc' SIMILAR TO v", Rows("400")),
    (r"SELECT 'a%\' SIMILAR TO 'a#%\' ESCAPE '#', 'a' SIMILAR TO NULL, NULL SIMILAR TO 'a'", Rows("true,,")),
    ("SELECT v SIMILAR TO 'a)|(b' FROM dim", Error("unbalanced parentheses")),
    ("SELECT v SIMILAR TO '[a' FROM dim", Error("unclosed [")),
    (r"SELECT v SIMILAR TO 'a\' FROM dim", Error("ends in its escape character")),
];

pub const SUBQUERIES: &[Case] = &[
    ("SELECT (SELECT id FROM dim)", Error("more than one row")),
    ("SELECT count(*) FROM dim WHERE id > (SELECT id FROM dim WHERE id < 3)", Error("more than one row")),
    (
        "SELECT (SELECT v FROM dim WHERE id = 7), (SELECT n FROM dim WHERE id = 0) FROM dim LIMIT 1",
        Rows("abc,"),
    ),
    ("SELECT count(*) FROM dim WHERE id > (SELECT avg(id) FROM dim)", Rows("200")),
    ("SELECT count(*) FROM dim WHERE id = (SELECT id FROM dim ORDER BY id DESC LIMIT 1)", Rows("1")),
    ("SELECT count(*) FROM dim WHERE id NOT IN (SELECT n FROM dim)", Rows("0")),
    ("SELECT count(*) FROM dim WHERE 0 NOT IN (SELECT n FROM dim)", Rows("0")),
    ("SELECT count(*) FROM dim WHERE id = 5 OR id NOT IN (SELECT n FROM dim)", Rows("1")),
    ("SELECT count(*) FROM dim WHERE n NOT IN (SELECT id FROM dim WHERE id > 10)", Rows("9")),
    ("SELECT count(*) FROM dim WHERE id = 50 OR NOT (n IN (SELECT id FROM dim WHERE id > 10))", Rows("10")),
    ("SELECT count(*) FROM dim WHERE n NOT IN (SELECT n FROM dim WHERE id = 0)", Rows("400")),
    ("SELECT count(*) FROM dim WHERE (id IN (SELECT n FROM dim)) IS NULL", Rows("1")),
    ("SELECT count(*) FROM dim a WHERE id = 5 OR id NOT IN (SELECT n FROM dim b WHERE b.v = a.v)", Rows("1")),
];

#[test]
fn subqueries_follow_the_rules_for_nulls_and_single_rows() {
    check(SUBQUERIES);
}

pub const SET_OPERATIONS: &[Case] = &[
    ("SELECT count(*) FROM (SELECT v FROM dim EXCEPT ALL SELECT v FROM dim WHERE id < 4)", Rows("397")),
    ("SELECT v FROM dim INTERSECT ALL SELECT v FROM dim WHERE id < 3", Rows("abc;abc")),
    (
        "SELECT valid_to, v FROM dim WHERE id < 3 EXCEPT ALL SELECT valid_to, 'abc' FROM dim WHERE id = 1",
        Rows(",abc"),
    ),
    ("SELECT v FROM dim WHERE id < 4 EXCEPT ALL SELECT 'abc' EXCEPT ALL SELECT 'abc'", Rows("abc")),
    ("SELECT count(*) FROM (SELECT v FROM dim EXCEPT SELECT 'abc')", Rows("0")),
    ("SELECT v FROM dim INTERSECT SELECT v FROM dim", Rows("abc")),
];

#[test]
fn set_operations_with_all_count_duplicates() {
    check(SET_OPERATIONS);
}

#[test]
fn a_column_can_be_cast_and_sorted_by() {
    let scratch = four_hundred_keys();
    let project = scratch.project();
    let sorted =
        "SELECT id::text, d.valid_from::date FROM dim d WHERE id IN (9, 10) ORDER BY d.valid_from, id";
    assert_eq!(answer(&project, sorted).unwrap(), "9,2026-01-01;10,2026-01-01");
}
