use std::io::{Cursor, Write};

use super::{refusal, table_from};
use crate::support::{Scratch, assert_has};

const RELATIONSHIPS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
/// The second style shows a number as a date and time.
const STYLES: &str = r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>"#;

/// A cell is a number if it reads as one. After `@` it is a time, after `#` an error, after `=` a formula
/// without a value, and after `'` text. A `^` is merged with the cell above.
fn cell(value: &str) -> String {
    match value.chars().next() {
        None | Some('^') => "<c/>".into(),
        Some('@') => format!(r#"<c s="1"><v>{}</v></c>"#, &value[1..]),
        Some('#') => format!(r#"<c t="e"><v>{value}</v></c>"#),
        Some('=') => format!("<c><f>{}</f></c>", &value[1..]),
        _ if value.parse::<f64>().is_ok() => format!("<c><v>{value}</v></c>"),
        _ => format!(r#"<c t="inlineStr"><is><t>{}</t></is></c>"#, value.trim_start_matches('\'')),
    }
}

fn merged_regions(rows: &[&[&str]]) -> String {
    let mut regions = String::new();
    for (number, cells) in (1..).zip(rows) {
        for (column, _) in ('A'..).zip(*cells).filter(|(_, value)| **value == "^") {
            regions += &format!(r#"<mergeCell ref="{column}{}:{column}{number}"/>"#, number - 1);
        }
    }
    format!("<mergeCells>{regions}</mergeCells>")
}

/// Each sheet is its name and its rows.
pub fn workbook(sheets: &[(&str, &[&[&str]])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: &str| {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };
    let link = |id: &str, kind: &str, target: &str| {
        format!(r#"<Relationship Id="{id}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>"#)
    };
    let mut links = String::new();
    let mut listed = String::new();
    for (number, (name, rows)) in (1..).zip(sheets) {
        let row = |cells: &&[&str]| {
            format!("<row>{}</row>", cells.iter().map(|value| cell(value)).collect::<String>())
        };
        let merged = merged_regions(rows);
        let rows: String = rows.iter().map(row).collect();
        add(
            &format!("xl/worksheets/{number}.xml"),
            &format!("<worksheet><sheetData>{rows}</sheetData>{merged}</worksheet>"),
        );
        links += &link(&format!("r{number}"), "worksheet", &format!("worksheets/{number}.xml"));
        listed += &format!(r#"<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>"#);
    }
    add(
        "_rels/.rels",
        &format!("<Relationships>{}</Relationships>", link("r", "officeDocument", "xl/workbook.xml")),
    );
    add("xl/_rels/workbook.xml.rels", &format!("<Relationships>{links}</Relationships>"));
    add(
        "xl/workbook.xml",
        &format!(r#"<workbook xmlns:r="{RELATIONSHIPS}"><sheets>{listed}</sheets></workbook>"#),
    );
    add("xl/styles.xml", STYLES);
    archive.finish().unwrap().into_inner()
}

#[test]
fn the_sheet_that_names_the_key_is_read_as_its_csv_would_be() {
    let shops: &[&[&str]] = &[
        &["Shops of the north"],
        &[],
        &["", "id", "zip", "note", "rent", "at"],
        &["", "1", "'0150", "a, \"b\"\nc", "0.30000000000000004", "@45352"],
        &[],
        &["", "2", "", "", "1234.5", "@45352.39583333333"],
    ];
    let file = workbook(&[("Cover", &[&["Made by the office"]]), ("Empty", &[]), ("Shops", shops)]);
    let columns = "id, zip, replace(note, chr(10), '/'), rent, valid_from";
    let expected =
        ["1,0150,\"a, \"\"b\"\"/c\",0.30,2024-03-01T00:00:00Z", "2,,,1234.50,2024-03-01T09:30:00Z"];
    let feed = "time = 'at'\ntypes = { rent = 'decimal(8,2)' }";
    assert_eq!(table_from(feed, "a.xlsx", &file, columns), expected);
    let feed = format!("{feed}\ncsv = {{ decimal = ',', date_format = '%d.%m.%Y' }}");
    assert_eq!(table_from(&feed, "a.xlsx", &file, columns), expected);
}

#[test]
fn a_cell_without_its_value_is_a_bad_record_with_the_number_of_its_row() {
    let rows: &[&[&str]] = &[
        &["id", "rent"],
        &["1", "two\nlines"],
        &[],
        &["2", "#DIV/0!"],
        &["3", "=B2*2"],
        &["4", "12345678901234567"],
    ];
    let scratch = Scratch::new("format = 'extract'\non_error = 'quarantine'", "");
    scratch.write("in/a.xlsx", workbook(&[("Shops", rows)]));
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM dim"), ["1"]);
    let rejects = scratch.lines("SELECT line, record FROM rejects.source ORDER BY line");
    assert_eq!(rejects, ["4,\"2,#DIV/0!\"", "5,\"3,#UNCALCULATED!\"", "6,\"4,#ROUNDED!\""]);
}

#[test]
fn rows_keep_their_numbers_across_blocks() {
    let note = "x".repeat(1000);
    let ids: Vec<_> = (2..3000).map(|id| id.to_string()).collect();
    let rows: Vec<_> = ids.iter().map(|id| [id.as_str(), &note]).collect();
    let mut rows: Vec<&[&str]> = rows.iter().map(|row| &row[..]).collect();
    rows.insert(0, &["id", "note"]);
    rows.push(&["Total"]);
    assert_has(
        &refusal("format = 'extract'", "a.xlsx", workbook(&[("Shops", &rows)])),
        "row 3000: \"Total\"",
    );
}

#[test]
fn a_glob_finds_a_sheet_whose_name_changes() {
    let file = workbook(&[("Discontinued", &[&["id"], &["1"]]), ("Prices May", &[&["id"], &["2"]])]);
    assert_eq!(table_from("format = 'extract'\nsheet = 'prices *'", "a.xlsx", file, "id"), ["2"]);
}

#[test]
fn a_sheet_that_is_not_there_is_named() {
    let file = workbook(&[("Shops", &[&["number"], &["1"]])]);
    assert_has(&refusal("format = 'extract'\nsheet = 'Shop'", "a.xlsx", &file), "did you mean `Shops`?");
    assert_has(
        &refusal("format = 'extract'", "a.xlsx", &file),
        "sheet \"Shops\": no row near the top names the key",
    );
}

#[test]
fn a_merged_cell_has_its_value_in_each_of_its_rows() {
    let file = workbook(&[("Shops", &[&["id", "region"], &["1", "north"], &["2", "^"], &["3"]])]);
    assert_eq!(table_from("format = 'extract'", "a.xlsx", file, "id, region"), ["1,north", "2,north", "3,"]);
}
