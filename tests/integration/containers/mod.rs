//! The same changes give the same table in JSON, Parquet and Avro, and a workbook that of its CSV.

mod arrow_ipc;
mod avro;
mod parquet;
mod workbook;

pub use self::arrow_ipc::arrow_stream;
pub use self::avro::avro_file;
#[cfg(feature = "cluster")]
pub use self::avro::{SHOP_SCHEMA, shop};
pub use self::parquet::parquet_of_json;
pub use self::workbook::workbook;
use crate::support::{Scratch, assert_has};

/// The dimension that one file gives, as lines of CSV.
fn table_from(feed: &str, name: &str, content: impl AsRef<[u8]>, columns: &str) -> Vec<String> {
    let scratch = Scratch::new(feed, "");
    scratch.write(&format!("in/{name}"), content);
    scratch.ok(&["load"]);
    scratch.lines(&format!("SELECT {columns} FROM dim ORDER BY id, valid_from"))
}

fn refusal(feed: &str, name: &str, content: impl AsRef<[u8]>) -> String {
    let scratch = Scratch::new(feed, "");
    scratch.write(&format!("in/{name}"), content);
    let ran = scratch.run(&["load"]);
    assert_ne!(ran.code, 0, "{name} was loaded");
    assert!(!scratch.path("warehouse/dim").exists());
    ran.stderr
}

#[test]
fn a_container_that_the_format_cannot_read_is_refused() {
    let quarantine = "on_error = 'quarantine'";
    let sheet = workbook(&[("Shops", &[&["id", "city"], &["1", "Oslo"]])]);
    for feed in ["format = 'debezium'", "format = 'maxwell'", "format = 'extract'\nunwrap = 'data'"] {
        let feed = format!("{feed}\n{quarantine}");
        assert_has(&refusal(&feed, "a.xlsx", &sheet), "this is a workbook");
        assert_has(&refusal(&feed, "a.csv", "id,city\n1,Oslo\n"), "this is CSV");
    }
    let rows = parquet_of_json(r#"{"id":1,"city":"Oslo"}"#);
    for format in ["maxwell", "canal", "goldengate", "wal2json"] {
        assert_has(&refusal(&format!("format = '{format}'"), "a.parquet", &rows), "is not an operation");
    }
    assert_has(&refusal("format = 'extract'", "a.xls", b"\xD0\xCF\x11\xE0\xA1\xB1"), "save it as .xlsx");
    assert_has(&refusal("format = 'extract'", "a.zip", b"PK\x03\x04 and so on"), "ZIP archive");
}

#[test]
fn a_list_of_rows_may_be_longer_than_a_block() {
    let note = "x".repeat(1000);
    let row = |id| {
        format!(
            "  {{\"id\": {id}, \"rent\": {}, \"note\": \"{note}\"}}",
            if id == 6000 { "true" } else { "1" }
        )
    };
    let rows: Vec<_> = (4..7004).map(row).collect();
    let response = format!(
        "{{\"ids\": [0],\n\"result\": {{\n\"shops\": [\n{}\n], \"at\": \"2024-03-01\"}}\n}}",
        rows.join(",\n")
    );
    let feed = "unwrap = 'result.shops'\ntime = 'result.at'\non_error = 'quarantine'";
    let scratch = Scratch::new(feed, "");
    let next = r#"{"result":{"shops":[{"id":1,"rent":1}],"at":"2024-03-02"}}"#;
    scratch.write("in/a.json", format!("{response}\n{next}"));
    scratch.ok(&["load"]);
    let counts = scratch.lines("SELECT valid_from, count(*) FROM dim GROUP BY 1 ORDER BY 1");
    assert_eq!(counts, ["2024-03-01T00:00:00Z,6999", "2024-03-02T00:00:00Z,1"]);
    assert_eq!(scratch.lines("SELECT line FROM rejects.source"), ["6000"]);

    assert_has(&refusal(feed, "a.json", &response[..response.len() - 2000]), "stops before its end");
}

#[test]
fn the_summary_counts_what_where_passes_over() {
    let rows = "{\"id\":1,\"kind\":\"shop\"}\n{\"id\":2,\"kind\":\"depot\"}\n{\"id\":null,\"kind\":null}\n";
    for content in [rows.into(), parquet_of_json(rows), "id,kind\n1,shop\n2,depot\nend\n".into()] {
        let scratch = Scratch::new("format = 'extract'\nwhere = \"kind = 'shop'\"", "");
        scratch.write("in/a", content);
        assert_has(&scratch.ok(&["load", "--format", "json"]), r#""read":1,"passed_over":2,"#);
    }
}
