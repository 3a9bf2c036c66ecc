//! Key swaps, failovers and tombstones as connectors write them, however they are cut into loads or repeated.

use serde_json::{Value, json};

use crate::support::{Scratch, assert_has};

/// 1 March 2026, in milliseconds.
const START: i64 = 1_772_323_200_000;
const CURRENT: &str = "SELECT id, v FROM dim WHERE is_current ORDER BY id";

fn write(scratch: &Scratch, number: usize, records: &[Value]) {
    // Files with the same bytes would count as one.
    let padding = "\n".repeat(number + 1);
    let lines: Vec<_> = records.iter().map(Value::to_string).collect();
    scratch.write(&format!("in/{number}.jsonl"), lines.join("\n") + &padding);
}

/// Loads the `records` one by one, and then each end of them again.
#[track_caller]
fn assert_current(format: &str, records: &[Value], current: &[&str]) {
    let scratch = Scratch::new(&format!("format = '{format}'"), "");
    for (number, record) in records.iter().enumerate() {
        write(&scratch, number, std::slice::from_ref(record));
        scratch.ok(&["load"]);
    }
    assert_eq!(scratch.lines(CURRENT), current);
    let history = scratch.lines("SELECT * FROM dim ORDER BY scd_id");
    for start in (0..records.len()).rev() {
        write(&scratch, 2 * records.len() - start, &records[start..]);
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines("SELECT * FROM dim ORDER BY scd_id"), history, "again from {start}");
    }
    scratch.ok(&["verify"]);
}

fn row(id: i64, value: &str) -> Value {
    json!({ "id": id, "v": value })
}

fn event(before: Value, after: Value, source: Value) -> Value {
    let op = if before.is_null() {
        "c"
    } else if after.is_null() {
        "d"
    } else {
        "u"
    };
    json!({ "op": op, "before": before, "after": after, "source": source })
}

fn canal(before: Value, after: Value, second: i64) -> Value {
    let time = START + second * 1000;
    let mut record = json!({ "database": "d", "table": "t", "es": time, "ts": time + 5, "data": [after] });
    if before.is_null() {
        record["type"] = json!("INSERT");
    } else if after.is_null() {
        record["type"] = json!("DELETE");
        record["data"] = json!([before]);
    } else {
        record["type"] = json!("UPDATE");
        record["old"] = json!([{ "id": before["id"] }]);
    }
    record
}

fn mysql(before: Value, after: Value, second: i64) -> Value {
    let source = json!({ "file": "bin.000001", "pos": 100 + second, "ts_ms": START + second * 1000 });
    event(before, after, source)
}

fn check_mysql_swaps(format: &str, change: fn(Value, Value, i64) -> Value) {
    let mut records = vec![change(Value::Null, row(1, "a"), 0), change(Value::Null, row(2, "b"), 0)];
    records.extend([change(row(1, "a"), row(2, "a"), 9), change(row(2, "b"), row(1, "b"), 9)]);
    assert_current(format, &records, &["1,b", "2,a"]);

    // All at the same position, the keys are swapped back and one is deleted.
    records.extend([change(row(1, "b"), row(2, "b"), 9), change(row(2, "a"), row(1, "a"), 9)]);
    records.push(change(row(2, "b"), Value::Null, 9));
    assert_current(format, &records, &["1,a"]);
}

#[test]
fn debezium_swaps_keys_at_one_binlog_position() {
    check_mysql_swaps("debezium", mysql);
}

#[test]
fn canal_swaps_keys_within_one_second() {
    check_mysql_swaps("canal", canal);
}

#[test]
fn oracle_swaps_primary_keys() {
    let sources: [fn(i64, i64) -> Value; 3] = [
        |commit, number| json!({ "commit_scn": commit, "txSeq": number, "commit_ts_ms": START + commit * 1000 }),
        |commit, _| json!({ "commit_scn": commit, "scn": commit - 1, "ts_ms": START + commit * 1000 }),
        // The statement runs into the next second.
        |commit, number| json!({ "commit_scn": commit, "scn": number, "ts_ms": START + (commit + number) * 1000 }),
    ];
    for source in sources {
        let records = [
            event(Value::Null, row(1, "a"), source(10, 1)),
            event(Value::Null, row(2, "b"), source(10, 2)),
            event(row(1, "a"), Value::Null, source(20, 1)),
            event(Value::Null, row(2, "a"), source(20, 1)),
            event(row(2, "b"), Value::Null, source(20, 2)),
            event(Value::Null, row(1, "b"), source(20, 2)),
            // A row that comes and goes in one transaction is no swap.
            event(Value::Null, row(3, "c"), source(30, 1)),
            event(row(3, "c"), Value::Null, source(30, 2)),
        ];
        assert_current("debezium", &records, &["1,b", "2,a"]);
    }
}

fn postgres(before: Value, after: Value, lsn: i64, second: i64) -> Value {
    event(before, after, json!({ "lsn": lsn, "ts_ms": START + second * 1000 }))
}

#[test]
fn a_postgres_failover_within_seconds_stops_the_load_until_it_has_an_epoch() {
    let lost = postgres(Value::Null, row(1, "lost"), 900, 0);
    for before in [Value::Null, row(1, "old")] {
        for loads_between in [false, true] {
            let scratch = Scratch::new("format = 'debezium'", "");
            write(&scratch, 0, std::slice::from_ref(&lost));
            if loads_between {
                scratch.ok(&["load"]);
            }
            write(&scratch, 1, &[postgres(before.clone(), row(1, "new"), 850, 5)]);
            assert_has(&scratch.fails(1, &["load"]), "add the time of the reset to the feed's `epochs`");
            scratch.edit("scd.toml", "'debezium'", "'debezium'\nepochs = [2026-03-01T00:00:03Z]");
            scratch.ok(&["load"]);
            assert_eq!(scratch.lines(CURRENT), ["1,new"]);
        }
    }
}

#[test]
fn an_insert_that_waited_and_a_clock_that_stepped_back_are_no_failover() {
    let records = [
        postgres(Value::Null, row(1, "a"), 100, 0),
        postgres(row(1, "a"), Value::Null, 300, 10),
        postgres(Value::Null, row(1, "b"), 200, 30),
        postgres(row(1, "b"), row(1, "c"), 400, 50),
        postgres(row(1, "c"), row(1, "d"), 500, 40),
    ];
    assert_current("debezium", &records, &["1,d"]);
    let scratch = Scratch::new("format = 'debezium'", "");
    write(&scratch, 0, &[&records[..], &records].concat());
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(CURRENT), ["1,d"]);
}

fn message(value: Value, second: i64) -> Value {
    json!({ "topic": "shop.public.t", "key": { "id": 1 }, "value": value, "timestamp": START + second * 1000 })
}

#[test]
fn compaction_may_leave_only_the_tombstone_of_a_second_delete() {
    let made_anew = message(postgres(Value::Null, row(1, "b"), 300, 20), 21);
    let records = [
        message(postgres(Value::Null, row(1, "a"), 100, 0), 1),
        message(postgres(row(1, "a"), Value::Null, 200, 10), 11),
        message(Value::Null, 11),
        made_anew.clone(),
        message(Value::Null, 31),
    ];
    assert_current("debezium", &records, &[]);
    assert_current("debezium", &[&records[..], &[made_anew]].concat(), &[]);
    assert_current("debezium", &records[..4], &["1,b"]);
}

#[test]
fn an_undone_soft_delete_keeps_its_values_under_a_late_change() {
    let scratch = Scratch::new("format = 'debezium'\ndelete_when = 'gone'", "");
    let update = |minute: i64, plan: &str, bio: &str, gone: bool| {
        let source = serde_json::json!({"connector": "postgresql", "lsn": minute, "ts_ms": 1_710_000_000_000 + 60_000 * minute});
        let after = serde_json::json!({"id": 1, "plan": plan, "bio": bio, "gone": gone});
        format!("{}\n", serde_json::json!({"op": "u", "source": source, "after": after}))
    };
    let unsent = "__debezium_unavailable_value";
    let loads = [
        update(1, "a", "long", false) + &update(2, "a", unsent, true),
        update(4, "a", unsent, false) + &update(8, "c", unsent, false),
        update(6, "b", unsent, false),
    ];
    for (number, events) in loads.iter().enumerate() {
        scratch.write(&format!("in/{number}.jsonl"), events);
        scratch.ok(&["load"]);
    }
    assert_eq!(
        scratch.lines("SELECT plan, bio FROM dim ORDER BY valid_from"),
        ["a,long", "a,long", "b,long", "c,long"]
    );
    scratch.ok(&["verify"]);
}
