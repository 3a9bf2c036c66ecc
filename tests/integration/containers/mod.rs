//! The same changes give the same table in JSON, Parquet and Avro, and a workbook that of its CSV.

mod avro;
mod parquet;
mod workbook;

pub use self::avro::avro_file;
pub use self::parquet::{parquet_file, parquet_of_json};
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
