//! Nothing is deleted sooner than a table declares, nor anything that is someone else's, and a failed
//! clean-up fails no load.
//!
//! Stores date their files by their own clocks, so these tests move the files into the past and leave the clock alone.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::bucket::Bucket;
use crate::folder::{Contents, actions, commits, properties};
use crate::support::{Ran, Scratch, assert_has, load};

const DIMENSION: &str = "warehouse/dim";
const JOURNAL: &str = "warehouse/_journal/source";
const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

fn project(properties: &str) -> Scratch {
    Scratch::new("sequence = 'seq'", &format!("properties = {{ {properties} }}"))
}

/// Each gives the key `ann` a new version, and so supersedes the dimension's one file.
fn deliver(scratch: &Scratch, number: u32) {
    scratch
        .write(&format!("in/{number}.csv"), format!("id,v,seq\nann,v{number},{number}\nbob,same,{number}\n"));
}

fn load_each(scratch: &Scratch, numbers: impl IntoIterator<Item = u32>) {
    for number in numbers {
        deliver(scratch, number);
        assert_eq!(load(&scratch.project()).feeds[0].warnings, [""; 0]);
    }
}

/// Makes each file, and each removal in a commit, older by `time`. Removals in checkpoints stay as they are.
fn let_pass(scratch: &Scratch, time: Duration) {
    for name in Contents::of(scratch, "warehouse").names() {
        let written_at = scratch.path(&name).metadata().unwrap().modified().unwrap();
        if name.contains("_delta_log/0") && name.ends_with(".json") {
            let mut entry = String::new();
            for mut action in actions(scratch, &name) {
                if let Some(removed_at) = action.pointer_mut("/remove/deletionTimestamp") {
                    *removed_at = json!(removed_at.as_u64().unwrap() - time.as_millis() as u64);
                }
                entry += &format!("{action}\n");
            }
            scratch.write(&name, entry);
        }
        File::open(scratch.path(&name)).unwrap().set_modified(written_at - time).unwrap();
    }
}

/// Commits as another engine's ALTER TABLE does.
fn set_property(scratch: &Scratch, table: &str, name: &str, value: &str) {
    let commits = commits(scratch, table);
    let actions = actions(scratch, commits.last().unwrap());
    let mut metadata = actions.into_iter().find(|action| action.get("metaData").is_some()).unwrap();
    metadata["metaData"]["configuration"][name] = json!(value);
    scratch.write(&format!("{table}/_delta_log/{:020}.json", commits.len()), format!("{metadata}\n"));
}

/// The data files of an earlier version of the dimension, as delta-rs finds them.
fn files_of_version(scratch: &Scratch, version: u64) -> Vec<String> {
    let url = url::Url::from_directory_path(scratch.path(DIMENSION)).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let table = runtime.block_on(deltalake::open_table_with_version(url, version)).unwrap();
    table.get_file_uris().unwrap().collect()
}

fn can_travel_to(scratch: &Scratch, version: u64) -> bool {
    let files = files_of_version(scratch, version);
    assert!(!files.is_empty());
    files.iter().all(|file| std::path::Path::new(file).exists())
}

/// Version 0 is superseded, and must outlive `retention` less an hour but not `retention` and an hour.
fn check_retention(scratch: &Scratch, retention: Duration) {
    // A file's time starts when it is superseded, however long ago it was written.
    let_pass(scratch, retention * 2);
    load_each(scratch, [2]);
    let_pass(scratch, retention - HOUR);
    load_each(scratch, [3]);
    assert!(can_travel_to(scratch, 0), "gone before {retention:?}");
    let_pass(scratch, 2 * HOUR);
    let files = files_of_version(scratch, 0);
    load_each(scratch, [4]);
    assert!(files.iter().all(|file| !std::path::Path::new(file).exists()), "left after {retention:?}");
}

#[test]
fn superseded_files_stay_for_two_hours_by_default() {
    let scratch = project("");
    load_each(&scratch, [1]);
    assert_eq!(properties(&scratch, DIMENSION)[FILE_RETENTION], "interval 2 hours");
    check_retention(&scratch, 2 * HOUR);
}

#[test]
fn a_retention_that_another_engine_set_holds_in_any_of_spark_s_spellings() {
    for (text, retention) in [
        ("interval 3 days", 3 * DAY),
        ("10 days", 10 * DAY),
        ("INTERVAL 2 WEEKS", 14 * DAY),
        ("interval 1 day 12 hours", 36 * HOUR),
    ] {
        let scratch = project("");
        load_each(&scratch, [1]);
        set_property(&scratch, DIMENSION, FILE_RETENTION, text);
        check_retention(&scratch, retention);
        assert_eq!(properties(&scratch, DIMENSION)[FILE_RETENTION], text);
    }
}

#[test]
fn a_change_feed_keeps_its_files_for_seven_days() {
    let scratch = project("'delta.enableChangeDataFeed' = 'true'");
    load_each(&scratch, [1]);
    assert_eq!(properties(&scratch, DIMENSION)[FILE_RETENTION], "interval 7 days");
    check_retention(&scratch, 7 * DAY);
    // Those of the last two loads.
    assert_eq!(scratch.data_files(&format!("{DIMENSION}/_change_data")).len(), 2);
}

#[test]
fn a_long_retention_outlives_checkpoints() {
    let scratch = project(&format!("'{FILE_RETENTION}' = '20 days'"));
    load_each(&scratch, [1]);
    let_pass(&scratch, 25 * DAY);
    load_each(&scratch, [2]);
    // Past the seven days that delta-rs assumes for a spelling that it does not know.
    let_pass(&scratch, 8 * DAY);
    let files = files_of_version(&scratch, 0);
    for number in [3, 4] {
        scratch.ok(&["maintain"]);
        load_each(&scratch, [number]);
    }
    assert!(files.iter().all(|file| std::path::Path::new(file).exists()));
    assert_eq!(properties(&scratch, DIMENSION)[FILE_RETENTION], "20 days");
}

#[test]
fn a_checkpoint_that_lacks_a_removal_does_not_cut_the_retention_short() {
    let scratch = project(&format!("'{FILE_RETENTION}' = '10 days'"));
    load_each(&scratch, [1]);
    let_pass(&scratch, 12 * DAY);
    load_each(&scratch, [2]);
    let_pass(&scratch, 8 * DAY);
    let url = url::Url::from_directory_path(scratch.path(DIMENSION)).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let table = deltalake::open_table(url).await.unwrap();
        deltalake::checkpoints::create_checkpoint(&table, None).await.unwrap();
    });
    load_each(&scratch, [3]);
    assert!(can_travel_to(&scratch, 0));
    let_pass(&scratch, 3 * DAY);
    load_each(&scratch, [4]);
    assert!(!can_travel_to(&scratch, 0));
}

#[test]
fn many_loads_in_a_row_leave_every_version_readable() {
    let scratch = project("");
    for number in 0..12 {
        load_each(&scratch, [number]);
        let_pass(&scratch, HOUR / 10);
    }
    scratch.ok(&["maintain"]);
    assert!((0..12).all(|version| can_travel_to(&scratch, version)));
}

#[test]
fn a_retention_that_is_not_understood_deletes_nothing_and_says_so() {
    let scratch = project("");
    load_each(&scratch, [1, 2]);
    set_property(&scratch, DIMENSION, FILE_RETENTION, "1 month");
    let_pass(&scratch, 400 * DAY);
    let before = Contents::of(&scratch, DIMENSION).names();
    deliver(&scratch, 3);
    let ran = scratch.run(&["load"]);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert_has(&ran.stderr, "\"1 month\" is no length of time");
    assert_has(&scratch.fails(1, &["maintain"]), "\"1 month\" is no length of time");
    assert!(before.is_subset(&Contents::of(&scratch, DIMENSION).names()));

    assert_has(&scratch.fails(1, &["maintain"]), "set it to one such as \"30 days\"");
    set_property(&scratch, DIMENSION, FILE_RETENTION, "30 days");
    scratch.ok(&["maintain"]);
    assert!(!before.is_subset(&Contents::of(&scratch, DIMENSION).names()));
}

#[test]
fn properties_are_set_changed_and_taken_back() {
    let configured = format!("'{FILE_RETENTION}' = '3 days', owner = 'finance'");
    let scratch = project(&configured);
    let found = || {
        let properties = properties(&scratch, DIMENSION);
        json!([properties[FILE_RETENTION], properties["owner"], properties["theirs"]])
    };
    load_each(&scratch, [1]);
    assert_eq!(found(), json!(["3 days", "finance", null]));
    check_retention(&scratch, 3 * DAY);

    set_property(&scratch, DIMENSION, "theirs", "kept");
    scratch.edit("scd.toml", "finance", "sales");
    scratch.ok(&["load", "--dry-run"]);
    assert_eq!(found(), json!(["3 days", "finance", "kept"]));
    scratch.ok(&["load"]);
    assert_eq!(found(), json!(["3 days", "sales", "kept"]));
    let count = commits(&scratch, DIMENSION).len();
    scratch.ok(&["load"]);
    assert_eq!(commits(&scratch, DIMENSION).len(), count);

    scratch.edit("scd.toml", &configured.replace("finance", "sales"), "");
    scratch.ok(&["load"]);
    assert_eq!(found(), json!(["interval 2 hours", Value::Null, "kept"]));
}

#[test]
fn properties_that_cannot_be_honoured_are_refused() {
    for (property, message) in [
        ("'delta.deletedFileRetentionDuration' = '1 month'", "cannot be \"1 month\""),
        (
            "'delta.deletedFileRetentionDuraton' = '1 day'",
            "did you mean `delta.deletedFileRetentionDuration`?",
        ),
        ("'delta.enableRowTracking' = 'true'", "no settable property `delta.enableRowTracking`"),
        ("'scd.format' = '1'", "no settable property `scd.format`"),
    ] {
        let scratch = project(property);
        deliver(&scratch, 1);
        assert_has(&scratch.fails(2, &["load"]), message);
        assert!(!scratch.path(DIMENSION).exists());
    }
}

#[test]
fn a_longer_retention_holds_from_the_first_command_that_sees_it() {
    let longer = format!("'{FILE_RETENTION}' = '90 days', 'delta.logRetentionDuration' = '90 days'");
    for arguments in [&["load"][..], &["maintain"], &["rebuild"]] {
        let scratch = project("");
        load_each(&scratch, [1, 2]);
        scratch.ok(&["maintain"]);
        load_each(&scratch, [3]);
        let_pass(&scratch, 40 * DAY);
        let before = Contents::of(&scratch, DIMENSION).names();
        scratch.edit("scd.toml", "properties = { ", &format!("properties = {{ {longer}"));
        deliver(&scratch, 4);
        scratch.ok(arguments);
        assert!(before.is_subset(&Contents::of(&scratch, DIMENSION).names()), "{arguments:?}");
    }
}

#[test]
fn the_log_is_cleaned_up_after_31_idle_days_and_the_tables_stay_readable() {
    let scratch = project("");
    load_each(&scratch, 1..=19);
    let_pass(&scratch, 29 * DAY);
    let saved = Contents::of(&scratch, "warehouse");
    // The twentieth commit brings a checkpoint.
    load_each(&scratch, [20]);
    assert_eq!(commits(&scratch, DIMENSION).len(), 20);

    saved.restore(&scratch);
    let_pass(&scratch, 31 * DAY);
    load_each(&scratch, [20]);
    // The version that was the latest 30 days ago is read from the checkpoint before it.
    assert_eq!(commits(&scratch, DIMENSION)[0], format!("{DIMENSION}/_delta_log/{:020}.json", 9));
    assert!(can_travel_to(&scratch, 18));

    let_pass(&scratch, 31 * DAY);
    scratch.ok(&["maintain"]);
    for table in [DIMENSION, JOURNAL] {
        assert!(commits(&scratch, table).len() <= 4, "{:?}", commits(&scratch, table));
    }
    load_each(&scratch, [21]);
    assert_eq!(
        scratch.lines("SELECT count(*), (SELECT count(*) FROM journal.source) AS n FROM dim GROUP BY n"),
        ["22,42"]
    );
    scratch.ok(&["verify"]);
}

#[test]
fn the_log_stays_as_long_as_the_table_says() {
    for (property, commits_left) in [
        ("'delta.logRetentionDuration' = '1 day'", 1),
        ("'delta.logRetentionDuration' = '365 days'", 3),
        ("'delta.enableExpiredLogCleanup' = 'false'", 3),
    ] {
        let scratch = project(property);
        load_each(&scratch, 1..=3);
        let_pass(&scratch, if commits_left == 1 { 2 * DAY } else { 60 * DAY });
        scratch.ok(&["maintain"]);
        assert_eq!(commits(&scratch, DIMENSION).len(), commits_left, "{property}");
        scratch.ok(&["verify"]);
    }
}

#[test]
fn only_our_own_orphans_are_deleted() {
    let scratch = project("'delta.enableChangeDataFeed' = 'true'");
    load_each(&scratch, [1, 2]);
    let id = "0123456789abcdef0123456789abcdef";
    let mut theirs = BTreeSet::new();
    let mut orphans = BTreeSet::new();
    for table in [DIMENSION, JOURNAL] {
        for folder in ["", "_scd/", "_delta_log/", "_change_data/", "exports/"] {
            let names = [
                "sales.parquet",
                "scd-export.parquet",
                ".scd-notes",
                ".scd-backup",
                &format!("scd-{id}.parquet.bak"),
            ];
            theirs.extend(names.map(|name| format!("{table}/{folder}{name}")));
        }
        // A copy that someone has put aside.
        theirs.insert(format!("{table}/exports/scd-{id}.parquet"));
        orphans.insert(format!("{table}/scd-{id}-1-0.parquet"));
        orphans.insert(format!("{table}/_scd/scd-{id}-1-0.json.zst"));
    }
    for name in theirs.iter().chain(&orphans) {
        scratch.write(name, "left here");
    }
    scratch.ok(&["maintain"]);
    assert!(orphans.is_subset(&Contents::of(&scratch, "warehouse").names()), "they may be a running load's");

    for number in [3, 4] {
        let_pass(&scratch, 40 * DAY);
        load_each(&scratch, [number]);
        scratch.ok(&["maintain"]);
    }
    assert!(orphans.is_disjoint(&Contents::of(&scratch, "warehouse").names()));
    scratch.ok(&["rebuild"]);
    let receipt = scratch.ok(&["forget", "source", "ann", "--yes"]);
    assert_has(&receipt, "the Parquet files in the folder of dim that are not the table's: 4");
    let left = Contents::of(&scratch, "warehouse").names();
    assert_eq!(theirs.difference(&left).collect::<Vec<_>>(), [""; 0]);
}

/// Its one superseded file has expired, and a change waits.
fn with_expired_file() -> Scratch {
    let scratch = project("");
    load_each(&scratch, [1, 2]);
    let_pass(&scratch, DAY);
    deliver(&scratch, 3);
    scratch
}

#[test]
fn a_store_that_refuses_deletes_gives_a_warning() {
    let scratch = with_expired_file();
    let bucket = Bucket::serve(&scratch, "warehouse");
    bucket.refuse(|request| matches!(&*request.method, "POST" | "DELETE"));
    let ran = bucket.run(&["load", "--take-over"]);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert_has(&ran.stderr, "warning: source: cannot clean up s3://bucket/warehouse/dim: cannot delete");
    assert_eq!(scratch.lines("SELECT v FROM dim WHERE is_current ORDER BY id"), ["v3", "same"]);
    assert!(can_travel_to(&scratch, 0));

    // These were asked to delete, so they must not claim success.
    for arguments in [&["maintain"][..], &["forget", "source", "ann", "--yes"]] {
        let ran = bucket.run(arguments);
        assert!(ran.code == 1 && ran.stderr.contains("cannot delete"), "{}", ran.stderr);
    }
    bucket.refuse(|_| false);
    let ran = bucket.run(&["load"]);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert_eq!(scratch.traces_of("ann"), [""; 0]);
}

#[test]
fn a_store_that_refuses_bulk_deletes_gets_single_ones() {
    let scratch = with_expired_file();
    let bucket = Bucket::serve(&scratch, "warehouse");
    bucket.refuse(|request| request.method == "POST");
    let ran = bucket.run(&["load", "--take-over"]);
    assert_eq!((ran.code, &*ran.stderr), (0, ""));
    assert!(!can_travel_to(&scratch, 0));
    let ran = bucket.run(&["forget", "source", "ann", "--yes"]);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert_eq!(scratch.traces_of("ann"), [""; 0]);
}

/// No file may grow, as on a full disk.
fn run_without_room(scratch: &Scratch, command: &str) -> Ran {
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 0; exec \"$0\" \"$1\"", env!("CARGO_BIN_EXE_scd"), command]);
    let output =
        limited.current_dir(scratch.path("")).env_clear().env("SCD_NOW", &scratch.now).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[test]
fn expired_files_are_deleted_even_if_nothing_can_be_written() {
    for command in ["load", "maintain"] {
        let scratch = with_expired_file();
        let ran = run_without_room(&scratch, command);
        assert!(ran.code == 1 && ran.stderr.contains("cannot write"), "{command}: {}", ran.stderr);
        assert!(!can_travel_to(&scratch, 0) && can_travel_to(&scratch, 1), "{command}");
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines("SELECT count(*) FROM dim"), ["4"]);
        scratch.ok(&["verify"]);
    }
}

#[test]
fn a_request_that_stalls_until_its_time_limit_is_sent_again() {
    let scratch = with_expired_file();
    let bucket = Bucket::serve(&scratch, "warehouse");
    let stall = std::sync::Once::new();
    bucket.refuse(move |_| {
        // The client gives a request 30 seconds.
        stall.call_once(|| std::thread::sleep(std::time::Duration::from_secs(31)));
        false
    });
    let ran = bucket.run(&["load", "--take-over"]);
    assert_eq!((ran.code, &*ran.stderr), (0, ""));
}
