use apache_avro::types::Value;
use apache_avro::{Schema, Writer};
use serde_json::json;

use super::{refusal, table_from};
use crate::support::{Scratch, assert_has};

pub const SHOP_SCHEMA: &str = r#"{"type":"record","name":"Shop","namespace":"crm","fields":[
    {"name":"id","type":"int"},
    {"name":"city","type":["null","string"]},
    {"name":"opened","type":{"type":"int","logicalType":"date"}}]}"#;

/// With a block for every thousand records.
pub fn avro_file(schema: &str, codec: &str, records: impl IntoIterator<Item = serde_json::Value>) -> Vec<u8> {
    let schema = Schema::parse_str(schema).unwrap();
    let mut writer = Writer::with_codec(&schema, Vec::new(), codec.parse().unwrap()).unwrap();
    for (number, record) in (1..).zip(records) {
        writer.append_value(Value::try_from(record).unwrap().resolve(&schema).unwrap()).unwrap();
        if number % 1000 == 0 {
            writer.flush().unwrap();
        }
    }
    writer.into_inner().unwrap()
}

pub fn shop(id: i32, city: &str) -> serde_json::Value {
    json!({ "id": id, "city": city, "opened": 19783 })
}

#[test]
fn plain_rows_are_read_with_every_codec() {
    for codec in ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"] {
        let file = avro_file(SHOP_SCHEMA, codec, [shop(1, "Oslo"), shop(2, "")]);
        let table = table_from("format = 'extract'", "shops.avro", file, "id, city, opened");
        assert_eq!(table, ["1,Oslo,2024-03-01", "2,\"\",2024-03-01"], "{codec}");
    }
}

#[test]
fn change_events_and_wrapped_rows_have_the_types_of_the_schema() {
    let schema = format!(
        r#"{{"type":"record","name":"Envelope","fields":[
            {{"name":"before","type":["null",{SHOP_SCHEMA}]}}, {{"name":"after","type":["null","crm.Shop"]}},
            {{"name":"op","type":"string"}},
            {{"name":"source","type":{{"type":"record","name":"Source","fields":[
                {{"name":"ts_ms","type":{{"type":"long","logicalType":"timestamp-millis"}}}}]}}}}]}}"#
    );
    let events = [
        json!({ "before": null, "after": shop(1, "Oslo"), "op": "c", "source": { "ts_ms": 1_709_251_200_000_i64 } }),
        json!({ "before": null, "after": shop(1, "Oslo"), "op": "u", "source": { "ts_ms": 1_709_251_300_000_i64 } }),
        json!({ "before": shop(1, "Oslo"), "after": shop(1, "Oslo"), "op": "d", "source": { "ts_ms": 1_709_337_600_000_i64 } }),
    ];
    let file = avro_file(&schema, "deflate", events);
    for feed in ["format = 'debezium'", "unwrap = 'after'\ntime = 'source.ts_ms'\ndelete_when = \"op = 'd'\""]
    {
        let table = table_from(feed, "a.avro", &file, "* EXCLUDE (scd_id, is_current)");
        assert_eq!(table, ["1,Oslo,2024-03-01,2024-03-01T00:00:00Z,2024-03-02T00:00:00Z"], "{feed}");
    }
}

#[test]
fn a_bad_row_in_a_later_slice_has_its_number() {
    let scratch = Scratch::new("format = 'extract'\ntypes = { city = 'int' }\non_error = 'quarantine'", "");
    let shops = (1..=20_000).map(|id| shop(id, if id == 19_500 { "Oslo" } else { "7" }));
    scratch.write("in/a.avro", avro_file(SHOP_SCHEMA, "snappy", shops));
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT count(*), sum(city) FROM dim"), ["19999,139993"]);
    assert_eq!(scratch.lines("SELECT line, column_name FROM rejects.source"), ["19500,city"]);
}

#[test]
fn a_file_that_is_cut_or_damaged_is_refused() {
    let file = avro_file(SHOP_SCHEMA, "snappy", (0..50).map(|id| shop(id, "Oslo")));
    for length in [6, 40, file.len() - 60, file.len() - 1] {
        assert_has(&refusal("format = 'extract'", "a.avro", &file[..length]), "cannot read the Avro file");
    }
    let mut damaged = file.clone();
    damaged[file.len() - 30] ^= 1;
    assert_has(&refusal("format = 'extract'", "a.avro", damaged), "cannot read the Avro file");
}

#[test]
fn a_decimal_keeps_its_scale_at_any_depth() {
    let decimal = r#"{"type":"bytes","logicalType":"decimal","precision":8,"scale":2}"#;
    let schema = Schema::parse_str(format!(
        r#"{{"type":"record","name":"Shop","fields":[{{"name":"id","type":"int"}}, {{"name":"rent","type":{decimal}}},
            {{"name":"fees","type":{{"type":"map","values":{decimal}}}}}]}}"#
    ).as_str())
    .unwrap();
    let amount = || Value::Decimal(apache_avro::Decimal::new([0xFB_u8, 0xE6]).unwrap());
    let fees = Value::Map([("heat".to_owned(), amount())].into());
    let mut writer = Writer::new(&schema, Vec::new()).unwrap();
    let members = vec![("id".into(), Value::Int(1)), ("rent".into(), amount()), ("fees".into(), fees)];
    writer.append_value(Value::Record(members)).unwrap();
    let table = table_from("format = 'extract'", "a.avro", writer.into_inner().unwrap(), "rent, fees");
    assert_eq!(table, [r#"-10.50,"{""heat"":-10.50}""#]);
}
