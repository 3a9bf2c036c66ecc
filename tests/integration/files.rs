//! A file as people save it gives the table that a clean one does.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, DictionaryArray, Int32Array, Int64Array, ListArray, RecordBatch, StructArray,
    TimestampNanosecondArray, UInt64Array,
};
use arrow::datatypes::{DataType, Field, Int8Type, Int32Type};
use serde_json::json;

use crate::support::{Scratch, assert_has, load, query};

const FEED: &str = "time = 'at'\ntypes = { id = 'int', price = 'decimal(9,2)' }";
const CLEAN: &str = "id,name,price,at\n1,\"Åse\nB\",1234.5,2024-03-01\n2,Ö,0.25,2024-03-02\n";

fn table_from(name: &str, content: &[u8], options: &str) -> Vec<Vec<serde_json::Value>> {
    let scratch = Scratch::new(&format!("{FEED}\n{options}"), "");
    scratch.write(&format!("in/{name}"), content);
    for passed_over in ["_SUCCESS", ".1.csv.crc", "2.csv.part", "~$1.csv", "_temporary/0.csv"] {
        scratch.write(&format!("in/{passed_over}"), "not a feed");
    }
    load(&scratch.project());
    let rows = query(&scratch.project(), "SELECT id, name, price, valid_from FROM dim ORDER BY id");
    rows.iter().map(|row| row.as_object().unwrap().values().cloned().collect()).collect()
}

#[test]
fn other_ways_of_saving_a_file_change_nothing() {
    let expected = table_from("1.csv", CLEAN.as_bytes(), "");
    assert_eq!(expected[0], [json!(1), json!("Åse\nB"), json!(1234.5), json!("2024-03-01T00:00:00Z")]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let utf16: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let records = [
        r#"{"id":1,"name":"Åse\nB","price":1234.5,"at":"2024-03-01"}"#,
        r#"{"AT":1709337600,"ID":2,"name":"\u00d6","price":"0.25"}"#,
    ];
    let variants: [(&str, Vec<u8>, &str); 18] = [
        (
            "spaced.csv",
            CLEAN.replace(",p", ", p").replace(",n", ", n").replace(",a", ", a").replace(",Ö", ", Ö").into(),
            "",
        ),
        ("1.csv.gz", gzip.finish().unwrap(), ""),
        ("1.csv.zst", zstd::encode_all(CLEAN.as_bytes(), 1).unwrap(), ""),
        ("bom.csv", format!("\u{feff}{CLEAN}").into(), ""),
        ("utf16.txt", utf16, ""),
        (
            "latin.csv",
            encoding_rs::WINDOWS_1252.encode(CLEAN).0.into(),
            "csv = { encoding = 'windows-1252' }",
        ),
        (
            "crlf.csv",
            CLEAN.replace("t\n", "t\r\n").replace("1\n", "1\r\n").replace("2\n", "2\r\n").into(),
            "",
        ),
        ("cr.csv", CLEAN.replace("t\n", "t\r").replace("1\n", "1\r").replace("2\n", "2\r").into(), ""),
        ("tabs.tsv", CLEAN.replace(',', "\t").into(), ""),
        (
            "excel.csv",
            format!(
                "sep=;\n{}",
                CLEAN.replace(',', ";").replace("1234.5", "1.234,50").replace("0.25", "0,25")
            )
            .into(),
            "",
        ),
        ("title.csv", format!("Prices, by id\n,,,\n{CLEAN}").into(), ""),
        ("gaps.csv", CLEAN.replace("\n2", "\n\n,,,\n  \n2").trim_end().into(), ""),
        ("header.csv", CLEAN.replace("id,name,price,at", " ID , Name,PRICE,At,").into(), ""),
        (
            "dates.csv",
            CLEAN.replace("2024-03-01", "1 Mar 2024").replace("2024-03-02", "2024/3/2 00:00").into(),
            "",
        ),
        (
            "bare.csv",
            CLEAN.split_once('\n').unwrap().1.into(),
            "csv = { columns = ['id', 'name', 'price', 'at'] }",
        ),
        ("lines.jsonl", format!("\u{feff}{}\r\n\r\n{}", records[0], records[1]).into(), ""),
        ("array.json", format!("[{}]", records.join(",")).into(), ""),
        ("pretty", records.join("\n").replace(",\"", ",\n  \"").into(), ""),
    ];
    for (name, content, options) in variants {
        assert_eq!(table_from(name, &content, options), expected, "{name}");
    }
}

fn refusal(name: &str, content: impl AsRef<[u8]>) -> String {
    let scratch = Scratch::new("time = 'at'", "");
    scratch.write(&format!("in/{name}"), content);
    let ran = scratch.run(&["load"]);
    assert!(ran.code == 1 && ran.stderr.contains(name) && ran.stderr.contains("hint: "), "{}", ran.stderr);
    assert!(!scratch.path("warehouse").exists());
    ran.stderr
}

#[test]
fn what_is_past_a_limit_or_not_text_is_refused() {
    let wide = |cell: fn(usize) -> String| (0..2001).map(cell).collect::<Vec<_>>().join(",");
    assert!(refusal("wide.csv", format!("id,at,{}\n", wide(|at| format!("c{at}")))).contains("2000 columns"));
    assert!(
        refusal("wide.jsonl", format!("{{{}}}\n", wide(|at| format!("\"c{at}\":1"))))
            .contains("2000 columns")
    );
    assert!(
        refusal("deep.jsonl", format!("{{\"id\":1,\"x\":{}\n", "[".repeat(100_000))).contains("200 levels")
    );
    assert!(refusal("long.csv", format!("id,at\n1,\"{}", "x".repeat(65 << 20))).contains("64 MiB"));
    assert!(
        refusal("latin.csv", b"id,at,name\n1,2024-03-01,\xC5se\n").contains("line 2: the text is not UTF-8")
    );
    assert!(refusal("cut.parquet", b"PAR1\x15\x04 and no more").contains("Parquet"));
    assert!(refusal("cut.csv.gz", b"\x1F\x8B\x08\x00").contains("still being written"));
}

#[test]
fn records_stay_whole_where_blocks_are_cut() {
    let note = "a \"quoted\" line,\n".repeat(60);
    let csv: String =
        (0..5000).map(|id| format!("{id},2024-03-01,\"{}\"\n", note.replace('"', "\"\""))).collect();
    let records: Vec<_> = (0..5000).map(|id| json!({ "id": id, "at": "2024-03-01", "note": note })).collect();
    let pretty: String = records.iter().map(|record| format!("{record:#}\n")).collect();
    for (name, content) in [
        ("1.csv", format!("id,at,note\n{csv}")),
        ("array.json", json!(records).to_string()),
        ("pretty.json", pretty),
    ] {
        let scratch = Scratch::new("time = 'at'", "");
        scratch.write(&format!("in/{name}"), &content);
        load(&scratch.project());
        assert_eq!(
            query(&scratch.project(), "SELECT note, count(*) AS n FROM dim GROUP BY 1"),
            [json!({ "note": note, "n": 5000 })],
            "{name}"
        );
    }
    assert!(
        refusal("late.csv", format!("id,at,note\n{csv}1,soon,x\n"))
            .contains(&format!("line {}, column `at`", 2 + 5000 * 61))
    );
}

#[test]
fn parquet_keeps_its_types() {
    let tags = ListArray::from_iter_primitive::<Int32Type, _, _>([
        Some([Some(1), None]),
        Some([Some(1), None]),
        Some([Some(2), None]),
    ]);
    let place = StructArray::from(vec![(
        Arc::new(Field::new("floor", DataType::Int32, false)),
        Arc::new(Int32Array::from(vec![3; 3])) as ArrayRef,
    )]);
    let batch = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![1; 3])) as ArrayRef),
        ("big", Arc::new(UInt64Array::from(vec![u64::MAX; 3]))),
        ("plan", Arc::new(["pro"; 3].into_iter().collect::<DictionaryArray<Int8Type>>())),
        ("tags", Arc::new(tags)),
        ("place", Arc::new(place)),
        ("at", Arc::new(TimestampNanosecondArray::from(vec![1_999, 2_000, 3_000]).with_timezone("+02:00"))),
    ])
    .unwrap();
    let scratch = Scratch::new("time = 'at'", "");
    for rows in [0..2, 2..3] {
        let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch.slice(rows.start, rows.len())).unwrap();
        scratch.write(&format!("in/{}.parquet", rows.start), writer.into_inner().unwrap());
        scratch.ok(&["load"]);
    }
    let row = |tag, micros| {
        format!(
            r#"{{"big":18446744073709551615,"plan":"pro","tags":[{tag},null],"place":{{"floor":3}},"valid_from":"1970-01-01T00:00:00.00000{micros}Z"}}"#
        )
    };
    let found = scratch.ok(&[
        "query",
        "--format",
        "jsonl",
        "SELECT big, plan, tags, place, valid_from FROM dim ORDER BY scd_id",
    ]);
    assert_eq!(found.lines().collect::<Vec<_>>(), [row(1, 1), row(2, 3)]);
}

#[test]
fn files_are_taken_in_natural_order_and_a_moved_project_reads_none_again() {
    let scratch = Scratch::new("path = 'in/*/part-*.csv'\ntime = 'at'", "");
    for name in ["9/part-1.csv", "10/part-2.csv", "10/part-10.csv", "11/other.csv"] {
        scratch.write(&format!("in/{name}"), format!("id,v,at\n1,{name},2024-03-01\n"));
    }
    assert_eq!(load(&scratch.project()).feeds[0].files, 3);
    assert_eq!(query(&scratch.project(), "SELECT v FROM dim"), [json!({ "v": "10/part-10.csv" })]);

    std::fs::create_dir(scratch.path("new place #1 100%")).unwrap();
    for name in ["in", "warehouse", "scd.toml"] {
        std::fs::rename(scratch.path(name), scratch.path("new place #1 100%").join(name)).unwrap();
    }
    scratch.write("new place #1 100%/in/12/part-1.csv", "id,v,at\n2,new,2024-03-02\n");
    let moved = delta_scd::Project::open(scratch.path("new place #1 100%/in/../scd.toml"))
        .unwrap()
        .with_clock(scratch.now.parse().unwrap());
    assert_eq!(load(&moved).feeds[0].files, 1);
    assert_eq!(query(&moved, "SELECT count(DISTINCT v) AS n FROM dim"), [json!({ "n": 2 })]);
}

#[test]
fn a_byte_order_mark_wins_over_the_declared_encoding() {
    let scratch = Scratch::empty();
    scratch.write("in/2024-01-01.csv", b"id;name\n1;M\xFCtze\n");
    scratch.ok(&["init", "in", "--encoding", "windows-1252"]);
    scratch.write("in/2024-01-02.csv", "\u{feff}id;name\n1;Mütze\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT name FROM dim_in"), ["Mütze"]);
}

#[test]
fn records_that_each_have_a_few_of_many_fields_keep_them() {
    let scratch = Scratch::new("format = 'extract'", "");
    let records: String = (0..6000).map(|id| format!("{{\"id\":{id},\"c{}\":{id}}}\n", id / 50)).collect();
    scratch.write("in/1.jsonl", records);
    scratch.ok(&["load"]);
    let sql = "SELECT count(*), count(c0), sum(c0), count(c119), sum(c119 - id) FROM dim";
    assert_eq!(scratch.lines(sql), ["6000,50,1225,50,0"]);
}

#[test]
fn a_json_record_without_a_folder_s_column_gets_the_folder_s_value() {
    let scratch = Scratch::new("format = 'extract'\ntypes = { zone = 'bigint' }", "");
    let records = r#"{"id":1,"region":"own","zone":7} {"id":2} {"id":3,"region":null,"site":null}"#;
    scratch.write("in/2026-01-01/region=east/zone=4/site=a/rows.jsonl", records.replace("} {", "}\n{"));
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines("SELECT id, region, zone + 1, site FROM dim ORDER BY id"),
        ["1,own,8,a", "2,east,5,a", "3,east,5,a"]
    );
}

#[test]
fn a_glob_right_below_the_root_is_not_looked_for_in_the_project() {
    let scratch = Scratch::empty();
    scratch.write("scd.toml", "[feeds.source]\npath = '/data*/a.csv'\nformat = 'extract'\nkey = 'id'\n");
    scratch.write("data/a.csv", "id\n1\n");
    assert_has(&scratch.fails(2, &["load"]), "has a glob right below the root folder");
    scratch.edit("scd.toml", "/data*/a.csv", &scratch.path("data*/a.csv").to_string_lossy());
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM journal.source"), ["1"]);
}
