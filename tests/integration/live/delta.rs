//! Another Delta table's Change Data Feed, written by Python's deltalake.

use crate::support::{Scratch, assert_has};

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
