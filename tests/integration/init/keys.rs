//! Which key `scd init` takes, and when it asks.

use super::Sample;
use crate::support::assert_has;

fn extract(text: &str) -> Sample {
    Sample::of(&[("2026-05-01.csv", text)])
}

#[test]
fn amounts_names_and_times_are_no_keys_however_unique() {
    for text in [
        "turnover,town\n10.50,Linz\n11.25,Linz\n",
        "balance,town\n10,Linz\n11,Linz\n",
        "takings,town\n\"$1,200.50\",Linz\n$35.25,Linz\n",
        "turnover,town\n10,Linz\n11,Linz\n",
        "item_code,turnover,town\nA,10,Linz\nA,11,Linz\n",
        "first_name,town\nAda,Linz\nBo,Linz\n",
        "opened,town\n2020-01-01,Linz\n2021-01-01,Linz\n",
    ] {
        assert_has(&extract(text).asks(), "--key");
    }
}

#[test]
fn the_identifier_of_the_feeds_own_rows_wins() {
    let sample = extract("region_id,zip_code,ShopNo,town\n1,4020,7,Linz\n2,8010,8,Graz\n");
    sample.init("");
    assert_has(&sample.config(), "key = [\"ShopNo\"]");
}

#[test]
fn a_key_of_several_columns_is_found_and_doubted() {
    let sample = extract("order_id,line_no,item\n1,1,nut\n1,2,bolt\n2,1,nut\n");
    assert_has(&sample.init(""), "the key is taken to be `order_id`, `line_no`");
    assert_eq!(
        sample.versions("order_id * 10 + line_no, item"),
        ["11,nut,05-01,", "12,bolt,05-01,", "21,nut,05-01,"]
    );
}

#[test]
fn an_id_that_repeats_gets_no_other_column_to_make_it_unique() {
    let sample = extract("id,town,moved\n1,Linz,2026-01-01\n1,Graz,2026-02-01\n2,Wels,2026-01-01\n");
    assert_has(&sample.asks(), "2026-05-01.csv has several rows with `id` = 1");
    sample.follow_hint("--time");
    assert_eq!(sample.versions("id, town"), ["1,Linz,01-01,02-01", "1,Graz,02-01,", "2,Wels,01-01,"]);
}

#[test]
fn an_id_within_a_tenant_is_asked_about() {
    let sample = extract("tenant_id,id,town\n1,1,Linz\n1,2,Graz\n2,1,Wels\n");
    sample.follow_hint("--key");
    assert_has(&sample.config(), "key = [\"id\", \"tenant_id\"]");
}

#[test]
fn a_log_that_numbers_its_own_rows_is_asked_about() {
    let sample =
        Sample::of(&[("1.csv", "id,shop_id,town,changed_at\n1,7,Linz,2026-05-01\n2,7,Graz,2026-05-02\n")]);
    assert_has(&sample.asks(), "the key could be `id`, `shop_id` or both");
    sample.init("--key shop_id");
    assert_eq!(sample.versions("shop_id, town"), ["7,Linz,05-01,05-02", "7,Graz,05-02,"]);
}

#[test]
fn lines_with_times_of_their_own_are_no_versions_of_their_order() {
    let rows = "order_id,line_no,updated_at\n1,1,2026-05-01\n1,2,2026-05-02\n2,1,2026-05-03\n2,2,2026-05-04\n\
                3,1,2026-05-05\n3,2,2026-05-06\n";
    let sample = Sample::of(&[("1.csv", rows)]);
    sample.follow_hint("--key");
    assert_has(&sample.config(), "key = [\"order_id\", \"line_no\"]");
}

#[test]
fn a_row_without_its_id_is_named_and_changes_no_key() {
    let sample = extract("id,email_code\n1,a\n,b\n3,c\n");
    assert_has(&sample.0.fails(1, &["init", "shops"]), "line 3, column `id`: the key is NULL");
}

#[test]
fn a_misspelt_option_gets_the_nearest_column() {
    let message = extract("id,town\n1,Linz\n").0.fails(1, &["init", "shops", "--key", "twon"]);
    assert_has(&message, "did you mean `town`?");
}
