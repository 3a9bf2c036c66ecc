//! Each hint about a file's content works: with the option that it spells out, the load succeeds.

mod change;
mod containers;
mod library;
mod limits;
mod remedies;
mod stores;

use crate::containers::{parquet_of_json, workbook};
use crate::support::{Scratch, assert_has};

const EXTRACT: &str = "format = 'extract'";

struct Case(Scratch);

impl Case {
    fn new(feed: &str) -> Self {
        Self(Scratch::new(feed, ""))
    }

    fn with_file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.0.write(&format!("in/{name}"), content);
        self
    }

    fn loaded(self) -> Self {
        self.0.ok(&["load"]);
        self
    }

    /// Has a load fail with `message`, and sets the first option that its hint has after `start`.
    #[track_caller]
    fn follow(self, message: &str, start: &str) -> Self {
        let ran = self.0.run(&["load"]);
        assert_ne!(ran.code, 0);
        assert_has(&ran.stderr, message);
        let (_, hint) = ran.stderr.split_once("hint:").unwrap();
        let rest = &hint[hint.find(start).unwrap_or_else(|| panic!("no {start:?} in:{hint}"))..];
        let mut beginnings = rest.char_indices().map(|(index, _)| &rest[..index]).skip(1);
        let option = beginnings.find_map(|text| toml::from_str(text).ok()).unwrap();
        self.with_option(option)
    }

    /// For a `hint` that says in words what the `option` does.
    #[track_caller]
    fn follow_with(self, hint: &str, option: &str) -> Self {
        self.hints(hint).with_option(toml::from_str(option).unwrap())
    }

    /// Has a load fail with `hint`.
    #[track_caller]
    fn hints(self, hint: &str) -> Self {
        let ran = self.0.run(&["load"]);
        assert_ne!(ran.code, 0);
        assert_has(&ran.stderr, hint);
        self
    }

    fn with_option(self, option: toml::Table) -> Self {
        let mut config: toml::Table = toml::from_str(&self.0.read("scd.toml")).unwrap();
        config["feeds"]["source"].as_table_mut().unwrap().extend(option);
        self.0.write("scd.toml", config.to_string());
        self
    }

    #[track_caller]
    fn gives(self, columns: &str, rows: &[&str]) {
        let case = self.loaded();
        assert_eq!(case.0.lines(&format!("SELECT {columns} FROM dim ORDER BY id, valid_from")), rows);
        case.0.ok(&["verify"]);
    }
}

#[test]
fn totals_and_trailers() {
    let last_lines = [
        "Total,,9\n",
        "Total,,9",
        "Grand Total:,All towns,9\r\n\r\n",
        "\"TOTAL\",\"\",\"9\"\n,,\n",
        ",Total,9\n",
        "Summe,,9\n",
        "TRL,20240301,2\n",
        "EOF 0002\n",
        "T,2,\n",
        "(2 rows)",
        "Total of the north's shops,,\n",
        "Printed on 1 March 2024,,\n",
    ];
    for feed in [EXTRACT, "format = 'extract'\ntypes = { id = 'int' }\non_error = 'quarantine'"] {
        for last_line in last_lines {
            Case::new(feed)
                .with_file("2024-03-01.csv", format!("id,town,rent\n1,Oslo,4\n2,Bern,5\n{last_line}"))
                .follow("looks like a total or trailer", "where")
                .gives("id", &["1", "2"]);
        }
    }
}

#[test]
fn a_trailer_s_condition_holds_for_other_counts_and_adds_to_the_feed_s_own() {
    Case::new("format = 'extract'\nwhere = \"town IS DISTINCT FROM 'Bern'\"")
        .with_file("2024-03-01.csv", "id,town\n1,Oslo\n2,Bern\nT0002\nTotal,\n")
        .follow("the row has 1 cell, and the header has 2", "where")
        .follow("\"Total\" looks like", "where")
        .with_file("2024-03-02.csv", "id,town\n1,Oslo\nTotal gas,Riga\n3,Bern\nT0013\n")
        .gives("id", &["1", "Total gas"]);
}

#[test]
fn a_last_row_that_only_looks_like_a_total() {
    let firms = "id,town\nShell,London\nTotal,Paris\n";
    Case::new(EXTRACT)
        .with_file("a.csv", firms)
        .follow("looks like", "where = \"true")
        .gives("id", &["Shell", "Total"]);
    Case::new("format = 'extract'\nwhere = \"town <> 'London'\"")
        .with_file("a.csv", firms)
        .follow("looks like", "where = \"(town <> 'London') OR")
        .gives("id", &["Total"]);
    for last_row in
        ["SUM,Summit County,", "TRL,Turkish lira,3", "7,Total,3", "New York,,", "Total Wine,Bethesda,"]
    {
        Case::new(EXTRACT)
            .with_file("a.csv", format!("id,name,rank\n{last_row}\n"))
            .gives("is_current", &["true"]);
    }
}

#[test]
fn quotes_after_a_backslash() {
    for (cell, value) in [(r#""5\" \\ 6""#, r#""5"" \ 6""#), (r#""5\"""#, r#""5""""#)] {
        Case::new(EXTRACT)
            .with_file("a.csv", format!("id,size\n1,{cell}\n"))
            .follow("csv.escape", "csv = ")
            .gives("size", &[value]);
    }
}

#[test]
fn spellings() {
    Case::new(EXTRACT)
        .with_file("a.csv", b"id,town\n1,K\xF6ln\n")
        .follow("not UTF-8", "csv = ")
        .gives("town", &["Köln"]);
    let utf16: Vec<_> = "id,town\n1,Köln\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    Case::new(EXTRACT).with_file("a.csv", utf16).follow("names the key", "csv = ").gives("town", &["Köln"]);
    let feed = "format = 'extract'\ntypes = { rent = 'decimal(9,3)' }";
    Case::new(feed)
        .with_file("a.csv", "id;rent\n1;1,250\n")
        .follow("thousands", "csv = ")
        .gives("rent", &["1.250"]);
    Case::new(feed)
        .with_file("a.csv", "id,rent\n1,NaN\n")
        .follow("not a number", "csv = ")
        .gives("id, rent", &["1,"]);
    Case::new("time = 'at'")
        .with_file("a.csv", "id,at\n1,13/03/2024\n")
        .follow("13/03/2024", "csv = ")
        .gives("valid_from", &["2024-03-13T00:00:00Z"]);
}

#[test]
fn names_and_order() {
    Case::new(EXTRACT)
        .with_file("a.csv", "id,_op\n1,x\n")
        .follow("`_op`", "rename")
        .gives("source_op", &["x"]);
    Case::new("time = 'at'\nsequence = 'step'")
        .with_file("a.csv", "id,step,at\n1,k7,2024-03-01\n")
        .follow("k7", "types")
        .gives("id", &["1"]);
    Case::new("time = 'updated_at'")
        .with_file("a.csv", "id,created_at,updated_at\n1,2024-03-01,\n")
        .follow("the time is NULL", "time = ")
        .gives("valid_from", &["2024-03-01T00:00:00Z"]);
}

#[test]
fn one_load_names_every_column_that_needs_a_type() {
    Case::new("format = 'extract'\nderive = { area = 'width * \"full length\"' }")
        .with_file("a.json", r#"{"id":1,"width":1.5,"full length":2.5}"#)
        .follow("`width`, `full length`", "types")
        .gives("area", &["3.75"]);
}

#[test]
fn types_that_drift() {
    let drifts = [
        (r#""0150""#, "151", "0150", "151"),
        ("150", r#""N-151""#, "150", "N-151"),
        ("true", "2", "true", "2"),
        (r#"{"town":"Oslo"}"#, r#""Bern""#, r#""{""town"":""Oslo""}""#, "Bern"),
        (r#""Bern""#, r#"{"b":[1],"a":2}"#, "Bern", r#""{""a"":2,""b"":[1]}""#),
        (r#"{"a":1}"#, r#"{"a":"x"}"#, r#""{""a"":1}""#, r#""{""a"":""x""}""#),
    ];
    let file = |value: &str| parquet_of_json(&format!(r#"{{"id":1,"the site":{value}}}"#));
    for (first, second, first_text, second_text) in drifts {
        Case::new(EXTRACT)
            .with_file("2024-03-01.parquet", file(first))
            .loaded()
            .with_file("2024-03-02.parquet", file(second))
            .follow("earlier values", "types")
            .gives("\"the site\"", &[first_text, second_text]);
    }
    Case::new(EXTRACT)
        .with_file("2024-03-01.parquet", file("150"))
        .loaded()
        .with_file("2024-03-02.parquet", file(r#""151""#))
        .follow("earlier values", "types = { \"the site\" = \"bigint")
        .gives("\"the site\" + 1", &["151", "152"]);
}

#[test]
fn a_key_of_numbers_becomes_text() {
    Case::new("time = 'at'")
        .with_file(
            "1.jsonl",
            "{\"id\":9,\"v\":1,\"at\":\"2024-03-01\"}\n{\"id\":10,\"v\":1,\"at\":\"2024-03-01\"}\n",
        )
        .loaded()
        .with_file(
            "2.jsonl",
            "{\"id\":\"9\",\"v\":2,\"at\":\"2024-03-02\"}\n{\"id\":\"A1\",\"v\":1,\"at\":\"2024-03-02\"}\n",
        )
        .follow_with("\"string\" holds any value", "types = { id = 'string' }")
        .gives("id, v, is_current", &["10,1,true", "9,1,false", "9,2,true", "A1,1,true"]);
}

#[test]
fn wrapped_rows() {
    let page = r#"{"items":[{"id":1}],"next":null}"#;
    Case::new("format = 'extract'\nunwrap = 'itemz'")
        .with_file("a.json", page)
        .follow("no member", "unwrap = ")
        .gives("id", &["1"]);
    Case::new("format = 'extract'\nunwrap = 'items'")
        .with_file("a.json", format!("{page}\n{{\"done\":true}}\n"))
        .follow("line 2: the record has no member `items`; it has done", "where = ")
        .gives("id", &["1"]);
}

#[test]
fn workbooks() {
    let north: &[&[&str]] = &[&["id", "rent"], &["1", "#N/A"]];
    Case::new(EXTRACT)
        .with_file("a.xlsx", workbook(&[("North", north), ("South", &[&["id"], &["2"]])]))
        .follow("\"North\", \"South\"", "sheet = ")
        .follow("row 2, column `rent`", "csv = ")
        .gives("id, rent", &["1,"]);
}

#[test]
fn a_struct_or_a_code_that_cannot_have_the_declared_type() {
    Case::new("format = 'extract'\ntypes = { site = 'int' }")
        .with_file("a.parquet", parquet_of_json(r#"{"id":1,"site":{"floor":2}}"#))
        .follow_with("\"string\" holds any value", "types = { site = 'string' }")
        .gives("site", &[r#""{""floor"":2}""#]);
    let codes = Case::new(EXTRACT).with_file("2024-03-01.csv", "id,zip\n1,0150\n").loaded();
    codes
        .with_option(toml::from_str("types = { zip = 'int' }").unwrap())
        .with_file("2024-03-02.csv", "id,zip\n1,0151\n")
        .follow_with(
            "`derive` a typed column",
            "types = { zip = 'string', area = 'int' }\nderive = { area = 'zip' }",
        )
        .gives("zip, area", &["0150,", "0151,151"]);
}

#[test]
fn a_rename_of_a_column_that_is_yet_to_come() {
    Case::new("format = 'extract'\nrename = { fax = 'telefax' }")
        .with_file("a.csv", "id\n1\n")
        .follow_with("declare its new name in `types`", "types = { telefax = 'string' }")
        .gives("id", &["1"]);
}

#[test]
fn a_total_without_a_label_and_a_key_that_is_a_word_of_sql() {
    Case::new(EXTRACT)
        .with_file("a.csv", "id,rent\n1,4\n,4\n")
        .follow("the key is NULL", "where")
        .gives("id", &["1"]);
    Case::new("format = 'extract'\nkey = ['user']")
        .with_file("a.csv", "user,id\nann,1\nTotal,1\n")
        .follow("looks like a total", "where")
        .gives("\"user\"", &["ann"]);
}

#[test]
fn a_key_that_lies_deeper_in_the_record() {
    let page = r#"{"count":1,"items":[{"id":1}]}"#;
    let event = r#"{"op":"c","after":{"id":1},"ts_ms":1709251200000}"#;
    for (record, option) in [(page, "unwrap = "), (event, "format = ")] {
        for content in [record.into(), parquet_of_json(record)] {
            Case::new(EXTRACT).with_file("a", content).follow("the key is NULL", option).gives("id", &["1"]);
        }
    }
}

#[test]
fn noise_that_the_option_columns_names() {
    let scratch = Scratch::new("time = 'at'", "columns = ['town', 'last_seen']");
    scratch.write("in/1.csv", "id,town,last_seen,at\n1,Oslo,1,2024-03-01\n1,Oslo,2,2024-03-02\n");
    scratch.ok(&["load"]);
    assert_has(
        &scratch.ok(&["noise", "dim"]),
        "noise = [\"last_seen\"]\nAlso take \"last_seen\" out of `columns`.",
    );
    scratch.edit("scd.toml", ", 'last_seen']", "]\nnoise = ['last_seen']");
    scratch.ok(&["rebuild"]);
    assert_eq!(scratch.lines("SELECT town FROM dim"), ["Oslo"]);
}

#[test]
fn a_configuration_that_is_not_utf8() {
    let case = Case::new(EXTRACT).with_file("a.csv", "id\n1\n");
    let config = case.0.read("scd.toml");
    case.0.write("scd.toml", [b"# K\xF6ln\n", config.as_bytes()].concat());
    let case = case.hints("save it as UTF-8");
    case.0.write("scd.toml", format!("# Köln\n{config}"));
    case.gives("id", &["1"]);
}
