//! Whatever befalls a load, the next one ends with the model's history and each change journaled once.
//!
//! `SCD_SEEDS=0..1000 cargo test killed` runs more trials.

mod fuzz;
mod races;
mod store;

use std::process::Command;

use self::store::Plan;
pub use self::store::{Fault, Store};
use crate::model::Scenario;
use crate::support::{Scratch, assert_has, load};

fn restore(scratch: &Scratch) {
    let script = "rm -rf warehouse && cp -R saved warehouse";
    assert!(
        Command::new("sh").args(["-c", script]).current_dir(scratch.path("")).status().unwrap().success()
    );
}

/// Tries the fault at each call in turn, and returns how many there were.
pub fn at_every_call(
    scratch: &Scratch,
    store: &Store,
    fault: Fault,
    arguments: &[&str],
    check: impl Fn(bool),
) -> usize {
    let struck = (0..).take_while(|&calls| {
        restore(scratch);
        *store.plan.lock().unwrap() = Plan { fault: Some((fault, calls)), ..Plan::default() };
        let ran = scratch.finish(
            scratch.command(arguments).args(["--config", "cloud.toml"]).envs(store.variables.clone()),
            "",
        );
        assert!(
            ran.code <= 1 && !ran.stderr.contains("internal error"),
            "{fault:?} at call {calls}: {}",
            ran.stderr
        );
        let has_struck = store.plan.lock().unwrap().has_struck;
        assert!(has_struck || ran.code == 0, "{}", ran.stderr);
        check(ran.code == 0);
        has_struck
    });
    let count = struck.count();
    println!("{arguments:?}, {fault:?}: {count} calls");
    count
}

pub fn in_the_cloud(scratch: &Scratch) -> Store {
    std::fs::create_dir_all(scratch.path("warehouse")).unwrap();
    std::fs::rename(scratch.path("warehouse"), scratch.path("saved")).unwrap();
    scratch.write("cloud.toml", format!("warehouse = 'gs://bucket'\n{}", scratch.read("scd.toml")));
    Store::serve(scratch.path("warehouse"))
}

/// The tenth load also writes checkpoints.
fn fail_each_call_of_load(number: usize) {
    let mut scenario = Scenario::new(3).in_batches_of(12).with_one_dimension();
    for _ in 1..number {
        assert!(scenario.deliver_file());
        load(&scenario.scratch.project());
    }
    assert!(scenario.deliver_file());
    let scratch = &scenario.scratch;
    let store = in_the_cloud(scratch);
    for fault in [Fault::Refused, Fault::Landed, Fault::LandedAndRetried] {
        let calls = at_every_call(scratch, &store, fault, &["load"], |has_succeeded| {
            if !has_succeeded {
                load(&scratch.project());
            }
            scenario.check(true);
        });
        assert!(calls >= 5);
    }
}

#[test]
fn a_failure_at_each_storage_call_of_the_first_load() {
    fail_each_call_of_load(1);
}

#[test]
fn a_failure_at_each_storage_call_of_a_later_load() {
    fail_each_call_of_load(10);
}

#[test]
fn an_erasure_that_fails_at_any_write_is_finished_by_the_next_load() {
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", "id,v,seq\nann,ann-secret,1\nbob,kept,1\n");
    scratch.ok(&["load"]);
    let store = in_the_cloud(&scratch);
    let calls = at_every_call(
        &scratch,
        &store,
        Fault::Landed,
        &["forget", "source", "ann", "--yes"],
        |has_succeeded| {
            scratch.ok(&["load"]);
            // The erasure has begun for good, or not at all.
            let is_erased = scratch.lines("SELECT id FROM journal.source") == ["bob"];
            assert!(is_erased || !has_succeeded);
            assert_eq!(scratch.traces_of("ann-secret").is_empty(), is_erased);
            scratch.ok(&["verify"]);
        },
    );
    assert!(calls >= 8);
}

#[test]
fn a_full_disk_loses_nothing() {
    let mut scenario = Scenario::new(4);
    let mut failures = 0;
    while scenario.deliver_file() {
        // No file may grow past the limit, in blocks of 512 bytes.
        for limit in [0, 1, 3, 5, 7, 9] {
            let mut limited = Command::new("sh");
            limited.args([
                "-c",
                &format!("trap '' XFSZ; ulimit -f {limit}; exec \"$0\" load"),
                env!("CARGO_BIN_EXE_scd"),
            ]);
            let output = limited
                .current_dir(scenario.scratch.path(""))
                .env("SCD_NOW", &scenario.scratch.now)
                .output()
                .unwrap();
            if !output.status.success() {
                assert_has(&String::from_utf8_lossy(&output.stderr), "cannot write");
                failures += 1;
            }
        }
        scenario.scratch.ok(&["load"]);
        scenario.check(true);
    }
    assert!(failures > 5);
}

#[test]
fn one_site_goes_on_while_the_other_is_down() {
    let scratch = Scratch::new("sequence = 'seq'", "[dimensions.far]\nlocation = 'gs://bucket/far'");
    let store = Store::serve(scratch.path("site"));
    let run =
        |arguments: &[&str]| scratch.finish(scratch.command(arguments).envs(store.variables.clone()), "");
    for (number, rows, is_down) in [
        (1, "ann,a,1\nbob,a,1\neve,eve-secret,1", false),
        (2, "ann,c,5", true),
        (3, "ann,b,3\nbob,b,3", true),
    ] {
        scratch.write(&format!("in/{number}.csv"), format!("id,v,seq\n{rows}\n"));
        store.plan.lock().unwrap().is_down = is_down;
        assert_eq!(run(&["load"]).code, i32::from(is_down));
    }
    let receipt = run(&["forget", "source", "eve", "--yes"]);
    assert!(receipt.code == 1 && receipt.stdout.contains("Not reached:\n- far: "), "{}", receipt.stdout);
    assert_eq!(scratch.lines("SELECT count(*) FROM dim"), ["5"]);

    store.plan.lock().unwrap().is_down = false;
    assert_eq!(run(&["load"]).code, 0);
    let [near, far] =
        ["dim", "far"].map(|name| run(&["query", &format!("SELECT * FROM {name} ORDER BY scd_id")]).stdout);
    assert!(near == far && near.contains("(5 rows)"), "{near}{far}");
    assert_eq!(scratch.traces_of("eve-secret"), [""; 0]);
}

#[test]
fn one_bad_feed_of_thirty_holds_up_no_other() {
    let scratch = Scratch::empty();
    let mut config = "[defaults.feed]\nformat = 'rows'\nkey = 'id'\nsequence = 'seq'\n".to_owned();
    for number in 0..30 {
        config += &format!(
            "[feeds.f{number}]\npath = '{number}.csv'\n[dimensions.d{number}]\nfeed = 'f{number}'\ntype = 2\n"
        );
        scratch
            .write(&format!("{number}.csv"), format!("id,seq\n{},1\n", if number == 7 { "" } else { "a" }));
    }
    scratch.write("scd.toml", config);
    let report = scratch.project().with_memory(1 << 30).load(&Default::default()).unwrap();
    assert_eq!(report.errors().map(|(name, _)| name).collect::<Vec<_>>(), ["f7"]);
    let loaded = report.feeds.iter().map(|feed| (feed.name.clone(), feed.dimensions[0].counts.new_keys));
    assert!(loaded.eq((0..30).map(|number| (format!("f{number}"), u64::from(number != 7)))));
}

#[test]
fn a_mistyped_folder_in_a_store_is_reported() {
    let scratch = Scratch::new("sequence = 'seq'\npath = 'gs://bucket/typo/'", "");
    let ran =
        scratch.finish(scratch.command(&["load"]).envs(Store::serve(scratch.path("site")).variables), "");
    assert_has(&ran.stderr, "there are no files at \"gs://bucket/typo/\"");
}
