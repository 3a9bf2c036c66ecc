//! Files whose maker has changed something about them, or has named them in their own way.

use crate::containers::parquet_of_json;
use crate::support::{Scratch, assert_has};

const EXTRACT: &str = "format = 'extract'";
const PRICES: &str = "SELECT id, price, is_current FROM dim ORDER BY id, valid_from";

fn with_prices(feed: &str) -> Scratch {
    let scratch = Scratch::new(&format!("{feed}\ntypes = {{ price = 'decimal(6,2)' }}"), "");
    scratch.write("in/2024-03-01.csv", "id,price\n1,9.50\n2,4.00\n3,7.25\n");
    scratch.ok(&["load"]);
    scratch
}

#[test]
fn a_renamed_column_stops_an_extract_until_rename_says_so() {
    let renamed = [
        ("2024-03-02.csv", "id,Unit Price\n1,9.5\n2,4\n3,8\n"),
        (
            "2024-03-02.json",
            r#"[{"id":"1","Unit Price":9.5},{"id":"2","Unit Price":4},{"id":"3","Unit Price":8}]"#,
        ),
    ];
    for (name, content) in renamed {
        let scratch = with_prices(EXTRACT);
        scratch.write(&format!("in/{name}"), content);
        let message = scratch.fails(1, &["load"]);
        assert_has(&message, name);
        assert_has(&message, "the new column `Unit Price` has the values of `price`, which is missing");
        let rename = r#"rename = { "Unit Price" = "price" }"#;
        assert_has(&message, rename);
        scratch.edit("scd.toml", EXTRACT, &format!("{EXTRACT}\n{rename}"));
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines(PRICES), ["1,9.50,true", "2,4.00,true", "3,7.25,false", "3,8.00,true"]);
    }
}

#[test]
fn a_column_that_only_looks_renamed_can_be_declared() {
    let scratch = with_prices(EXTRACT);
    scratch.write("in/2024-03-02.csv", "id,cost\n1,9.50\n2,4.00\n3,7.25\n");
    assert_has(&scratch.fails(1, &["load"]), r#"types = { cost = "string" }"#);
    scratch.edit("scd.toml", "types = {", "types = { cost = 'string',");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT cost FROM dim WHERE is_current AND id = '1'"), ["9.50"]);
}

#[test]
fn one_column_may_come_as_another_goes() {
    let scratch = with_prices(EXTRACT);
    scratch.write("in/2024-03-02.csv", "id,stock\n1,12\n2,4\n3,\n4,7\n");
    let ran = scratch.run(&["load"]);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert_has(&ran.stderr, "new columns: stock; missing columns: price");
}

#[test]
fn a_renamed_column_is_noticed_in_a_file_of_several_extracts() {
    let scratch = Scratch::new("format = 'extract'\nextract_by = 'day'", "");
    scratch.write("in/a.csv", "id,day,price\n1,2024-03-01,9\n2,2024-03-01,4\n");
    scratch.ok(&["load"]);
    scratch.write("in/b.csv", "id,day,cost\n1,2024-03-02,9\n2,2024-03-02,4\n");
    assert_has(&scratch.fails(1, &["load"]), r#"rename = { cost = "price" }"#);
}

#[test]
fn a_key_of_whole_doubles_is_one_of_integers() {
    let integers = parquet_of_json(r#"{"id":1,"v":"a"}"#);
    let doubles = parquet_of_json(r#"{"id":1.0,"v":"b"}"#);
    for [first, second] in [[&integers, &doubles], [&doubles, &integers]] {
        let scratch = Scratch::new(EXTRACT, "");
        for (name, content) in [("in/2024-03-01.parquet", first), ("in/2024-03-02.parquet", second)] {
            scratch.write(name, content);
            scratch.ok(&["load"]);
        }
        assert_eq!(scratch.lines("SELECT id, arrow_typeof(id) FROM dim"), ["1,Int64", "1,Int64"]);

        scratch.write("in/2024-03-03.jsonl", "{\"id\":1,\"v\":\"c\"}\n{\"id\":1.5,\"v\":\"c\"}\n");
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines("SELECT id FROM dim WHERE is_current ORDER BY id"), ["1.0", "1.5"]);
        scratch.ok(&["verify"]);
    }
}

#[test]
fn a_month_with_two_digits_is_not_guessed_at() {
    let scratch = Scratch::new(EXTRACT, "");
    scratch.write("in/Prices_Feb26.csv", "id,price\n1,5\n");
    scratch.write("in/Prices_Jan26.csv", "id,price\n1,4\n");
    let message = scratch.fails(1, &["load"]);
    assert_has(&message, "may be a day or a year");
    let option = r#"csv = { date_format = "%b%y" }"#;
    assert_has(&message, option);
    scratch.edit("scd.toml", EXTRACT, &format!("{EXTRACT}\n{option}"));
    scratch.ok(&["load"]);
    let versions = scratch.lines("SELECT price, valid_from::date AS day FROM dim ORDER BY valid_from");
    assert_eq!(versions, ["4,2026-01-01", "5,2026-02-01"]);
}

#[test]
fn a_column_that_goes_is_warned_of_once() {
    let scratch = with_prices(EXTRACT);
    let warnings_of = |day: u8, content: &str| {
        scratch.write(&format!("in/2024-03-0{day}.csv"), content);
        scratch.run(&["load"]).stderr
    };
    assert_eq!(warnings_of(2, "id,price\n1,9.50\n2,4.00\n3,7.25\n"), "");
    assert_has(&warnings_of(3, "id\n1\n2\n3\n"), "lacks columns that other extracts have: price");
    assert_eq!(warnings_of(4, "id\n1\n2\n3\n4\n"), "");
}

#[test]
fn an_extract_waits_for_a_part_that_is_being_written() {
    for unfinished in ["b.csv.tmp", "_temporary/0/b.csv", ".b.csv.Ab3xYz"] {
        let scratch = with_prices(EXTRACT);
        scratch.write("in/2024-03-02/a.csv", "id,price\n1,9.50\n2,5\n");
        scratch.write(&format!("in/2024-03-02/{unfinished}"), "id,price\n3,7.25\n");
        assert_has(&scratch.run(&["load"]).stderr, "the extract in 2024-03-02 waits until");
        assert_eq!(scratch.lines(PRICES), ["1,9.50,true", "2,4.00,true", "3,7.25,true"]);

        std::fs::remove_dir_all(scratch.path("in/2024-03-02")).unwrap();
        scratch.write("in/2024-03-02/a.csv", "id,price\n1,9.50\n2,5\n");
        scratch.write("in/2024-03-02/b.csv", "id,price\n3,7.25\n");
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines(PRICES), ["1,9.50,true", "2,4.00,false", "2,5.00,true", "3,7.25,true"]);
    }
}

#[test]
fn a_misdated_extract_gets_its_date_as_the_warning_says() {
    let scratch = with_prices(EXTRACT);
    scratch.write("in/2023-03-02.csv", "id,price\n1,9.50\n2,5\n3,7.25\n");
    scratch.ok(&["load"]);
    std::fs::rename(scratch.path("in/2023-03-02.csv"), scratch.path("in/2024-03-02.csv")).unwrap();
    assert_has(&scratch.run(&["load"]).stderr, "retract in/2023-03-02.csv and touch the file");
    scratch.ok(&["retract", "source", "--origin", "in/2023-03-02.csv", "--yes"]);
    scratch.make_old("in/2024-03-02.csv");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(PRICES), ["1,9.50,true", "2,4.00,false", "2,5.00,true", "3,7.25,true"]);
}

#[test]
fn an_extract_and_its_correction_are_retracted_apart() {
    let original = ("in/2024-03-02.csv", "id,price\n1,10\n2,4\n3,7.25\n");
    let correction = ("in/2024-03-02 v2.csv", "id,price\n1,10\n2,99\n4,1\n");
    let same_again = ("in/2024-03-02 v2.csv", "id,price\n1,10.0\n2,4\n3,7.25\n");
    let next = ("in/2024-03-03.csv", "id,price\n1,10\n2,99\n3,7.25\n");
    let history_of = |files: &[(&str, &str)], retracted: &[&str]| {
        let scratch = with_prices(EXTRACT);
        for (name, content) in files {
            scratch.write(name, content);
            scratch.ok(&["load"]);
        }
        for name in retracted {
            scratch.ok(&["retract", "source", "--origin", name, "--yes"]);
        }
        scratch.ok(&["verify"]);
        scratch.lines("SELECT id, price, valid_from, valid_to FROM dim ORDER BY id, valid_from")
    };
    let of_original = history_of(&[original, next], &[]);
    assert_eq!(history_of(&[original, correction, next], &[correction.0]), of_original);
    assert_eq!(history_of(&[original, same_again, next], &[same_again.0]), of_original);
    assert_eq!(history_of(&[original, same_again, next], &[original.0]), of_original);
    assert_eq!(
        history_of(&[original, next, correction], &[original.0]),
        history_of(&[correction, next], &[])
    );
    assert_eq!(
        history_of(&[original, correction, next], &[correction.0, original.0]),
        history_of(&[next], &[])
    );
}

#[test]
fn a_new_dimension_is_told_what_extracts_have_not_journaled() {
    let scratch = Scratch::new(EXTRACT, "columns = ['plan']");
    scratch.write("in/2024-03-01.csv", "id,plan,city\n1,a,Oslo\n");
    scratch.ok(&["load"]);
    scratch.write("scd.toml", scratch.read("scd.toml") + "[dimensions.whole]\n");
    assert_has(&scratch.run(&["load", "whole"]).stderr, "the history of city may not be complete");
}

#[test]
fn a_key_that_a_retracted_file_took_from_another_region_goes_back() {
    let scratch = Scratch::new("format = 'extract'\nscope = ['region']", "");
    for (name, rows) in [("north", "1,n\n2,n"), ("south", "1,s\n3,s")] {
        scratch.write(&format!("in/{name}_2024-03-01.csv"), format!("id,region\n{rows}\n"));
        scratch.ok(&["load"]);
    }
    scratch.ok(&["retract", "source", "--origin", "in/south_2024-03-01.csv", "--yes"]);
    assert_eq!(scratch.lines("SELECT id, region, is_current FROM dim ORDER BY id"), ["1,n,true", "2,n,true"]);
}

#[test]
fn an_extract_does_not_wait_for_another_feeds_part() {
    let scratch = Scratch::new("format = 'extract'\npath = 'in/*/prices*.csv'", "");
    scratch.write("in/2024-03-01/prices_1.csv", "id\n1\n");
    scratch.write("in/2024-03-01/shops.csv.tmp", "id\n");
    scratch.write("in/2024-03-02/prices_1.csv", "id\n1\n2\n");
    scratch.write("in/2024-03-02/prices_2.csv.tmp", "id\n");
    assert_has(&scratch.run(&["load"]).stderr, "the extract in 2024-03-02 waits");
    assert_eq!(scratch.lines("SELECT id FROM dim"), ["1"]);
}
