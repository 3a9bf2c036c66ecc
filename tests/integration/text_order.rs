//! Expressions that compare the undeclared columns of a CSV file.

use crate::support::{Scratch, assert_has};

const EXTRACT: &str = "format = 'extract'";

/// Has the load refused, and declares the `types` that its hint gives.
#[track_caller]
fn refused_until_declared(feed: &str, dimension: &str, rows: &str, types: &str) -> Scratch {
    let scratch = Scratch::new(feed, dimension);
    scratch.write("in/2024-03-01.csv", rows);
    let message = scratch.fails(2, &["load"]);
    assert_has(&message, "as text, which puts numbers or dates in the wrong order");
    assert_has(&message, types);
    scratch.edit("scd.toml", "[feeds.source]", &format!("[feeds.source]\n{types}"));
    scratch
}

fn ids_after_load(scratch: &Scratch) -> Vec<String> {
    scratch.ok(&["load"]);
    scratch.lines("SELECT id FROM dim WHERE is_current ORDER BY id")
}

#[test]
fn numbers_are_not_ordered_as_text() {
    let rows = "id,stock,held\n1,100,20\n2,9,10\n";
    let both = r#"types = { stock = "decimal(38,9)", held = "decimal(38,9)" }"#;
    for option in ["delete_when = 'stock <= held'", "where = 'NOT (stock < held)'"] {
        let scratch = refused_until_declared(&format!("{EXTRACT}\n{option}"), "", rows, both);
        assert_eq!(ids_after_load(&scratch), ["1"]);
    }
    let in_dimension = refused_until_declared(EXTRACT, "apply_when = 'NOT (stock < held)'", rows, both);
    assert_eq!(ids_after_load(&in_dimension), ["1"]);

    let feed = format!("{EXTRACT}\nwhere = \"stock BETWEEN '10' AND '500'\"");
    let rows = "id,stock\n1,100\n2,2\n";
    let scratch = refused_until_declared(&feed, "", rows, r#"types = { stock = "decimal(38,9)" }"#);
    assert_eq!(ids_after_load(&scratch), ["1"]);
}

#[test]
fn long_fractions_are_not_ordered_as_text() {
    let feed = format!("{EXTRACT}\nwhere = 'score > pass'");
    let rows = "id,score,pass\n1,12.345678901234567,9.123456789012345\n2,0.25,.5\n";
    let scratch = refused_until_declared(&feed, "", rows, r#"types = { pass = "double", score = "double" }"#);
    assert_eq!(ids_after_load(&scratch), ["1"]);
}

#[test]
fn whole_numbers_compare_alike_with_and_without_fractions_beside_them() {
    for last_row in ["", "5,7.5\n"] {
        let scratch = Scratch::new(&format!("{EXTRACT}\nwhere = 'seats = 7 OR seats < -10'"), "");
        scratch.write("in/a.csv", format!("id,seats\n1,7\n2,007\n3,-9\n4,-100\n{last_row}"));
        assert_eq!(ids_after_load(&scratch), ["1", "2", "4"]);
    }
}

#[test]
fn dates_are_not_ordered_as_text() {
    let format = "csv.date_format = '%d/%m/%Y'";
    let feed = format!("{EXTRACT}\n{format}\nwhere = \"expires >= '2024-03-01'\"");
    let rows = "id,expires\n1,15/06/2027\n2,31/01/2020\n";
    let scratch = refused_until_declared(&feed, "", rows, r#"types = { expires = "date" }"#);
    assert_eq!(ids_after_load(&scratch), ["1"]);

    let feed = format!("{format}\ntime = 'greatest(made, changed)'");
    let rows = "id,made,changed\n1,25/01/2024,03/02/2024\n";
    let scratch = refused_until_declared(&feed, "", rows, r#"types = { made = "date", changed = "date" }"#);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT valid_from FROM dim"), ["2024-02-03T00:00:00Z"]);
}

#[test]
fn text_whose_order_is_right_needs_no_type() {
    let rows = "id,a,b\n1,2024-03-01 09:00:00,2024-03-02\n2,0150,200\n3,ann,bob\n4,2,3\n5,3,2\n6,,2\n";
    let scratch = Scratch::new(&format!("{EXTRACT}\nwhere = 'a < b'"), "");
    scratch.write("in/a.csv", rows);
    assert_eq!(ids_after_load(&scratch), ["1", "2", "3", "4"]);

    let scratch = Scratch::new(&format!("{EXTRACT}\nwhere = 'a::text < b'"), "");
    scratch.write("in/a.csv", "id,a,b\n1,100,20\n2,9,10\n");
    assert_eq!(ids_after_load(&scratch), ["1"]);
}

#[test]
fn text_with_a_fraction_compares_with_a_whole_number() {
    let condition =
        "where = 'spend < 100 AND spend <> -3 AND 9007199254740993 <> spend OR spend BETWEEN 200 AND 201'";
    let scratch = Scratch::new(&format!("{EXTRACT}\n{condition}"), "");
    scratch.write("in/a.csv", "id,spend\n1,99.5\n2,100.25\n3,-3.0\n4,200.5\n5,\n");
    assert_eq!(ids_after_load(&scratch), ["1", "4"]);
    scratch.write("in/a.csv", "id,spend\n1,\"\"\n4,2\n");
    assert_eq!(ids_after_load(&scratch), ["4"]);
    for no_number in ["many", "."] {
        scratch.write("in/a.csv", format!("id,spend\n1,{no_number}\n4,2\n"));
        assert_has(&scratch.fails(1, &["load"]), "line 2");
    }
}

#[test]
fn separators_in_a_number_need_a_type() {
    let types = r#"types = { p = "decimal(38,9)" }"#;
    for number in ["1.200", "10,5"] {
        let feed = format!("{EXTRACT}\ncsv.decimal = ','\nwhere = 'p > 10'");
        let scratch = refused_until_declared(&feed, "", &format!("id;p\n1;{number}\n2;9\n"), types);
        assert_eq!(ids_after_load(&scratch), ["1"]);
    }
    for condition in ["a > b", "trim(a) > trim(b)", "coalesce(a, '0') > b"] {
        let scratch = Scratch::new(&format!("{EXTRACT}\nwhere = \"{condition}\""), "");
        scratch.write("in/a.csv", "id;a;b\n1;100,5;20,5\n");
        assert_has(&scratch.fails(2, &["load"]), "as text");
    }
}
