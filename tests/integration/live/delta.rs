//! Another Delta table's Change Data Feed, written by Python's deltalake.

use serde_json::json;

use crate::containers::parquet_of_json;
use crate::support::{Scratch, assert_has, wait_until};

const VERSIONS: &str = "SELECT id, v, is_current FROM dim ORDER BY id, valid_from";

/// Each statement is a version or more of `table`, at least a millisecond apart.
fn write(scratch: &Scratch, statements: &[&str]) {
    let start = "import time, pyarrow\nfrom deltalake import DeltaTable, write_deltalake\n\
        table = lambda: DeltaTable('table')\nON = {'delta.enableChangeDataFeed': 'true'}\n\
        put = lambda options, **columns: write_deltalake('table', pyarrow.table(columns), **options)\n";
    scratch.python(&format!("{start}{}", statements.join("\ntime.sleep(0.002)\n")));
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn every_kind_of_write_becomes_history() {
    let scratch = Scratch::new("delta = 'table'", "apply_when = \"v <> 'draft'\"");
    write(&scratch, &["put({}, id=[1, 2, 3], v=['old'] * 3)"]);
    assert_has(&scratch.fails(1, &["load"]), "delta.enableChangeDataFeed");
    write(
        &scratch,
        &[
            "table().update({'v': \"'a'\"})",
            "table().alter.set_table_properties(ON)",
            "table().update({'v': \"'b'\"}, predicate='id = 1')",
            "table().delete('id = 2')",
        ],
    );
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,true", "2,a,false", "3,a,true"]);

    write(
        &scratch,
        &[
            "table().update({'id': '4'}, predicate='id = 3')",
            "table().update({'v': \"'draft'\"}, predicate='id = 1')",
            "put({'mode': 'append', 'schema_mode': 'merge'}, id=[5], v=['a'], note=['new'])",
            "table().optimize.compact()",
            "put({'mode': 'overwrite'}, id=[1, 4], v=['draft', 'a'], note=pyarrow.nulls(2, 'string'))",
        ],
    );
    assert_has(&scratch.ok(&["status"]), "5 versions waiting");
    scratch.ok(&["load"]);
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.lines(VERSIONS),
        ["1,a,false", "1,b,true", "2,a,false", "3,a,false", "4,a,true", "5,a,false"]
    );
    assert_eq!(
        scratch.lines("SELECT id, _origin FROM journal.source WHERE note = 'new' AND _op = 'insert'"),
        ["5,table:7"]
    );
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn a_part_that_vacuum_removed_stops_the_load() {
    let vacuum = "table().vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)";
    let scratch = Scratch::new("delta = 'table'", "");
    write(
        &scratch,
        &["put({'configuration': ON}, id=[1, 2], v=['old'] * 2)", "table().update({'v': \"'a'\"})", vacuum],
    );
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true", "2,a,true"]);

    write(&scratch, &["table().update({'v': \"'b'\"})", "table().delete('id = 2')", vacuum]);
    assert_has(&scratch.fails(1, &["load"]), "vacuum has removed their files");
    scratch.edit("scd.toml", "delta =", "epochs = [2026-01-01T00:00:00Z]\ndelta =");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,true", "2,a,false"]);
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn following_notices_a_table_that_was_made_anew() {
    let scratch = Scratch::new("delta = 'table'", "");
    let update = "table().update({'v': \"'b'\"}, predicate='id = 2')";
    write(
        &scratch,
        &[
            "put({'configuration': ON}, id=[2, 3], v=['a'] * 2)",
            update,
            "import os; os.rename('table', 'next')",
            "put({'configuration': ON}, id=[1], v=['a'])",
        ],
    );
    let following = scratch.follow();
    scratch.wait_for(VERSIONS, &["1,a,true"]);
    // While it is stopped, it cannot see that there is no table for a moment.
    following.signal("-STOP");
    std::fs::rename(scratch.path("table"), scratch.path("old")).unwrap();
    std::fs::rename(scratch.path("next"), scratch.path("table")).unwrap();
    following.signal("-CONT");
    wait_until(|| scratch.read("log").contains("was made anew"), || scratch.read("log"));
    assert_eq!(following.terminate(), Some(1));

    scratch.edit("scd.toml", "delta =", "epochs = [2026-01-01T00:00:00Z]\ndelta =");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id, v FROM dim WHERE is_current ORDER BY id"), ["2,b", "3,a"]);
}

#[test]
fn a_feature_that_hides_the_change_feed_is_named() {
    for (feature, mapping) in
        [("columnMapping", "name"), ("typeWidening", "none"), ("vacuumProtocolCheck", "none")]
    {
        let mut metadata = json!({});
        if mapping != "none" {
            metadata = json!({ "delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1" });
        }
        let field = json!({ "name": "id", "type": "long", "nullable": true, "metadata": metadata });
        let protocol = json!({ "protocol": {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": [feature],
            "writerFeatures": [feature, "changeDataFeed"],
        } });
        let table = json!({ "metaData": {
            "id": "a-table",
            "format": { "provider": "parquet", "options": {} },
            "schemaString": json!({ "type": "struct", "fields": [field] }).to_string(),
            "partitionColumns": [],
            "configuration": { "delta.enableChangeDataFeed": "true", "delta.columnMapping.mode": mapping },
        } });
        let scratch = Scratch::new("delta = 'table'", "");
        scratch.write("table/_delta_log/00000000000000000000.json", format!("{protocol}\n{table}\n"));
        let refusal = scratch.fails(1, &["load"]);
        assert_has(&refusal, &format!("uses the table feature {feature}"));

        assert_has(&refusal, "export it as Parquet files");
        scratch.write("in/2024-03-01/part-0.parquet", parquet_of_json(r#"{"id":1,"v":"a"}"#));
        scratch.edit("scd.toml", "delta = 'table'", "format = 'extract'");
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
    }
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn the_hints_about_a_wrong_path_and_a_change_feed_that_was_off_work() {
    let scratch = Scratch::new("delta = 'lake/table'", "");
    write(&scratch, &["put({'configuration': ON}, id=[1, 2], v=['a'] * 2)"]);
    assert_has(&scratch.fails(1, &["load"]), "starts at the folder of scd.toml");
    scratch.edit("scd.toml", "lake/table", "table");
    scratch.ok(&["load"]);

    let turn_off = "table().alter.set_table_properties({'delta.enableChangeDataFeed': 'false'})";
    write(&scratch, &[turn_off, "table().update({'v': \"'b'\"})", "table().delete('id = 2')"]);
    assert_has(&scratch.fails(1, &["load"]), "delta.enableChangeDataFeed = true");
    write(&scratch, &["table().alter.set_table_properties(ON)"]);
    assert_has(&scratch.fails(1, &["load"]), "add the present time to the feed's `epochs`");
    scratch.edit("scd.toml", "delta =", "epochs = [2026-01-01T00:00:00Z]\ndelta =");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,true", "2,a,false"]);
}
