//! Totals and notes among a file's rows. One `where` from the hint passes over them all, and over nothing else.

use crate::support::{Scratch, assert_has};

const EXTRACT: &str = "format = 'extract'";

/// Returns the error, and the keys that are loaded once its hint is followed.
fn follow_hint(rows: &str) -> (String, Vec<String>) {
    let scratch = Scratch::new(EXTRACT, "");
    scratch.write("in/a.csv", format!("id,name,rent\n{rows}"));
    let message = scratch.fails(1, &["load"]);
    let (_, hint) = message.split_once("pass it over with ").unwrap();
    let (option, _) = hint.split_once("; if it is a row").unwrap();
    scratch.edit("scd.toml", EXTRACT, &format!("{EXTRACT}\n{option}"));
    scratch.ok(&["load"]);
    (message, scratch.lines("SELECT id FROM dim ORDER BY id"))
}

#[test]
fn a_subtotal_and_several_trailers() {
    let (message, keys) =
        follow_hint("1,a,4\nSubtotal north,,4\n2,b,5\nTotal,,9\n\nRents are without tax,,\nEOF 2,,\n");
    assert_has(&message, "line 3: \"Subtotal north\" looks like a total");
    assert_has(&message, r#""Total", "Rents are without tax", "EOF 2""#);
    assert_eq!(keys, ["1", "2"]);
}

#[test]
fn subtotals_that_are_named_for_their_group() {
    for form in ["_ Total", "Total _", "_ Subtotal", "Total: _", "Totals for _", "Total"] {
        let north = form.replace('_', "north");
        let south = form.replace('_', "south");
        let (_, keys) = follow_hint(&format!("1,a,4\n{north},,4\n2,b,5\n{south},,5\n3,c,1\n"));
        assert_eq!(keys, ["1", "2", "3"], "{form}");
    }
}

#[test]
fn rows_that_only_have_the_word_stay() {
    let (_, keys) = follow_hint("1,Total Care,4\n2,Cafe Total,\n,Total north,4\n3,c,1\n");
    assert_eq!(keys, ["1", "2", "3"]);
    let firms = Scratch::new(EXTRACT, "");
    firms.write(
        "in/a.csv",
        "id,town,rent\nTotal Wine,Oslo,\nCafe Total,Oslo,4\nTotal,Paris,4\nTotally,,1\n3,Riga,1\n",
    );
    firms.ok(&["load"]);
}

#[test]
fn whatever_has_gaps_after_the_grand_total() {
    for last_row in ["Source: ledger,,", "Average,,4.5", "Prepared by,accounts,"] {
        let (_, keys) = follow_hint(&format!("1,a,4\n2,,5\nTotal,,9\n{last_row}\n"));
        assert_eq!(keys, ["1", "2"], "{last_row}");
    }
}

#[test]
fn a_row_with_only_some_of_a_subtotals_gaps_stays() {
    let (_, keys) = follow_hint("1,a,4\nTotal north,,\nTotal Care,soap,\nTotal Wine,wine,5\n3,c,1\n");
    assert_eq!(keys, ["1", "3", "Total Care", "Total Wine"]);
}
