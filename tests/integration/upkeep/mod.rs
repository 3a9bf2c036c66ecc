//! Operating a warehouse: checks, upkeep, corrections and erasure.

mod forget;
mod owners;
mod sequences;

use crate::support::{Scratch, assert_has, assert_snapshot};

const VERSIONS: &str = "SELECT id, v, valid_from, valid_to FROM dim ORDER BY id, valid_from";

fn counted(feed: &str, dimension: &str) -> Scratch {
    let scratch = Scratch::new(&format!("sequence = 'seq'\ndelete_when = \"v = 'gone'\"\n{feed}"), dimension);
    scratch.edit("scd.toml", "[defaults.dimension]", "[defaults.dimension]\nkeep = 'v'");
    scratch
}

/// Loads rows of `id,v,seen,seq` on a day of January 2030.
fn deliver(scratch: &mut Scratch, day: u32, rows: &str) {
    scratch.now = format!("2030-01-{day:02}T00:00:00Z");
    scratch.write(&format!("in/{day}.csv"), format!("id,v,seen,seq\n{}\n", rows.replace(' ', "\n")));
    scratch.ok(&["load"]);
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn verify_finds_what_another_writer_broke() {
    let mut scratch = counted("", "unknown_member = true\nnoise = 'seen'");
    deliver(&mut scratch, 1, "ann,a,x,1 ann,b,x,2 bob,a,x,1 eve,a,x,1");
    let sound = scratch.ok(&["verify"]);
    scratch.python(
        "from deltalake import DeltaTable\n\
         DeltaTable('warehouse/dim').update({'valid_to': 'NULL', 'is_current': 'true'}, predicate=\"id = 'ann'\")\n\
         DeltaTable('warehouse/dim').update({'scd_id': '1'}, predicate=\"id = 'eve'\")",
    );
    let broken = scratch.run(&["verify"]);
    assert_snapshot(
        "upkeep/verify",
        &format!("{sound}\n{}{}exit {}", broken.stdout, broken.stderr, broken.code),
    );
    scratch.ok(&["load"]);
    assert_eq!(scratch.ok(&["verify"]), sound);
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn a_restored_journal_or_a_new_table_feature_stops_the_load() {
    let mut scratch = counted("", "noise = 'seen'");
    deliver(&mut scratch, 1, "ann,a,x,1");
    deliver(&mut scratch, 2, "ann,b,x,2");
    scratch.python("from deltalake import DeltaTable\nDeltaTable('warehouse/_journal/source').restore(0)");
    // The same files again, and one more: the journal's position passes the table's with other changes.
    scratch.now = "2030-01-03T00:00:00Z".into();
    scratch.write("in/1a.csv", "id,v,seen,seq\nbob,a,x,1\n");
    for _ in 0..2 {
        assert_has(&scratch.fails(1, &["load"]), "scd rebuild dim");
    }
    scratch.ok(&["rebuild"]);
    assert_eq!(scratch.lines(VERSIONS), ["ann,a,1,2", "ann,b,2,", "bob,a,1,"]);

    scratch.write("in/3.csv", "id,v,seen,seq\nbob,b,x,3\n");
    scratch.python("from deltalake import DeltaTable\nDeltaTable('warehouse/dim').alter.add_constraint({'only_a': \"v <> 'z'\"})");
    assert_has(&scratch.fails(1, &["load"]), "a constraint");
    scratch.python(
        "from deltalake import DeltaTable, TableFeatures\nDeltaTable('warehouse/dim').alter.drop_constraint('only_a')\n\
         DeltaTable('warehouse/dim').alter.add_feature(TableFeatures.DomainMetadata, allow_protocol_versions_increase=True)",
    );
    assert_has(&scratch.fails(1, &["load"]), "table feature");
}

#[test]
fn verify_against_lists_the_differences_from_an_extract() {
    let mut scratch = counted("types = { id = 'int' }", "noise = 'seen'");
    deliver(&mut scratch, 1, "1,a,x,1 1,b,x,2 2,a,x,1 3,a,x,1 4,a,x,1 4,gone,x,2");
    scratch.write("same.csv", "V;ID;seen\na;3;y\nb;1;y\na;2;y\ngone;9;y\n");
    assert_eq!(scratch.ok(&["verify", "dim", "--against", "same.csv"]), "");
    scratch.write(
        "other.jsonl",
        "{\"id\":1,\"v\":null}\n{\"id\":3,\"v\":\"a\"}\n{\"id\":3,\"v\":\"a\"}\n{\"id\":4,\"v\":\"a\"}\n",
    );
    let ran = scratch.run(&["verify", "dim", "--against", "other.jsonl", "--format", "csv"]);
    let expected = "difference,id,column,in_dimension,in_file\ndiffers,1,v,b,\nonly in dimension,2,,,\nrepeated in file,3,,,\nonly in file,4,,,\n";
    assert_eq!((ran.code, ran.stdout.as_str()), (1, expected));
}

#[test]
fn changes_since_a_load_are_free_of_noise() {
    let mut scratch = counted("", "noise = 'seen'\n[dimensions.now]\ntype = 1\nnoise = 'seen'");
    deliver(&mut scratch, 1, "ann,a,x,1 bob,a,x,1 eve,a,x,1");
    deliver(&mut scratch, 2, "ann,a,y,2 bob,b,y,2 eve,gone,y,2");
    let changes = |name, since| scratch.ok(&["changes", name, "--since", since, "--format", "csv"]);
    let expected = "_change,scd_id,id,v,valid_from,valid_to,is_current,_load\nupdate,2,bob,a,1,2,false,6\ninsert,5,bob,b,2,,true,6\nupdate,3,eve,a,1,2,false,6\n";
    assert_eq!([changes("dim", "3"), changes("dim", "2030-01-01 12:00")], [expected; 2]);
    assert_eq!(
        changes("now", "3"),
        "_change,scd_id,id,v,valid_from,_load\ndelete,3,eve,a,1,6\nupdate,2,bob,b,2,6\n"
    );
    assert_eq!(changes("dim", "6").lines().count(), 1);

    scratch.ok(&["retract", "source", "--origin", "in/2.csv", "--yes"]);
    assert_has(&scratch.fails(1, &["changes", "dim", "--since", "6"]), "--since 0");
    assert_has(&scratch.run(&["changes", "dim", "--since", "0", "-o", "all.parquet"]).stderr, "--since 6.1");
    assert_eq!(changes("dim", "6.1").lines().count(), 1);
}

#[test]
fn maintain_merges_and_removes_only_what_has_expired() {
    let mut scratch = counted("", "");
    for day in 1..=5 {
        deliver(&mut scratch, day, &format!("ann,{day},x,{day} bob,{day},x,{day}"));
    }
    let before = scratch.lines("SELECT * FROM dim ORDER BY scd_id");
    let old_files = scratch.data_files("warehouse/_journal/source");
    let [orphan, of_running_load] =
        ["0", "1"].map(|digit| format!("warehouse/dim/scd-{}.parquet", digit.repeat(32)));
    scratch.write(&orphan, "");
    scratch.write(&of_running_load, "");
    scratch.make_old(&orphan);
    let done = scratch.ok(&["maintain", "--format", "csv"]);
    assert_eq!(
        done,
        "table,files_before,files_after,changes_thinned,old_files_deleted\njournal.source,5,1,0,0\ndim,1,1,0,1\n"
    );
    assert!(
        scratch.path(&of_running_load).exists()
            && scratch.path("warehouse/dim/_delta_log/_last_checkpoint").exists()
    );
    assert!(scratch.data_files("warehouse/_journal/source").is_superset(&old_files));
    assert_eq!(scratch.lines("SELECT * FROM dim ORDER BY scd_id"), before);
}

#[test]
fn retain_thins_noise_and_refuses_what_is_too_late() {
    let mut scratch = counted("retain = '7 days'", "noise = 'seen'");
    deliver(&mut scratch, 1, "ann,a,1,10 ann,a,2,20 ann,a,3,30 ann,b,4,40 ann,b,5,50 ann,b,6,60");
    deliver(&mut scratch, 9, "ann,b,7,70 ann,b,8,80 ann,b,9,90");
    let before = scratch.lines("SELECT * FROM dim ORDER BY scd_id");
    scratch.ok(&["maintain"]);
    assert_eq!(
        scratch.lines("SELECT seq FROM journal.source ORDER BY seq"),
        ["10", "40", "60", "70", "80", "90"]
    );
    scratch.ok(&["rebuild"]);
    assert_eq!(scratch.lines("SELECT * FROM dim ORDER BY scd_id"), before);

    // Thinned changes may come again, and late ones are placed wherever nothing is missing.
    deliver(&mut scratch, 10, "ann,a,2,20 ann,z,0,5 ann,c,0,65 bob,a,0,15");
    assert_eq!(
        scratch.lines(VERSIONS),
        ["ann,z,5,10", "ann,a,10,40", "ann,b,40,65", "ann,c,65,70", "ann,b,70,", "bob,a,15,"]
    );
    scratch.write("in/late.csv", "id,v,seen,seq\nann,late,0,15\n");
    assert_has(&scratch.fails(1, &["load"]), "in/late.csv, line 2: the change is too late");
    scratch.edit("scd.toml", "retain", "on_error = 'quarantine'\nretain");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT origin FROM rejects.source"), ["in/late.csv"]);
    assert_has(
        &scratch.fails(1, &["retract", "source", "--origin", "in/1.csv", "--yes"]),
        "has been thinned",
    );
    scratch.edit("scd.toml", "noise = 'seen'", "");
    assert_has(&scratch.run(&["rebuild"]).stderr, "dropped old changes to seen");
}

#[test]
fn retract_takes_a_file_out_of_every_dimension() {
    let mut scratch = counted(
        "truncate_when = \"v = 'all'\"\non_error = 'quarantine'",
        "noise = 'seen'\n[dimensions.now]\ntype = 1",
    );
    deliver(&mut scratch, 1, "ann,a,x,1 bob,a,x,1");
    deliver(&mut scratch, 2, ",all,x,2 ann,bad,x,3 eve,bad,x,3 ,bad,x,3");
    deliver(&mut scratch, 3, "ann,b,x,4");
    let arguments = ["retract", "source", "--origin", "./in/2.csv"];
    assert_has(&scratch.fails(2, &arguments), "--yes");
    assert_has(&scratch.run(&[&arguments[..], &["--dry-run"]].concat()).stderr, "3 changes");
    assert_has(
        &scratch.fails(2, &["retract", "source", "--origin", "2.csv", "--yes"]),
        "did you mean in/2.csv?",
    );
    scratch.ok(&[&arguments[..], &["--yes"]].concat());
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["ann,a,1,4", "ann,b,4,", "bob,a,1,"]);
    assert_eq!(
        scratch.lines("SELECT v FROM now UNION ALL SELECT record FROM rejects.source ORDER BY 1"),
        ["a", "b"]
    );

    // A name that has been used for two deliveries.
    scratch.now = "2030-01-04T00:00:00Z".into();
    scratch.write("in/3.csv", "id,v,seen,seq\nbob,wrong,x,5\n");
    scratch.ok(&["load"]);
    assert_has(&scratch.fails(2, &["retract", "source", "--origin", "in/3.csv", "--yes"]), "came in 2 loads");
    scratch.ok(&["retract", "source", "--origin", "in/3.csv", "--since", "2030-01-04", "--yes"]);
    assert_eq!(scratch.lines(VERSIONS), ["ann,a,1,4", "ann,b,4,", "bob,a,1,"]);
    scratch.ok(&["retract", "source", "--origin", "in", "--since", "2030-01-01", "--yes"]);
    assert_eq!(scratch.lines(VERSIONS), [""; 0]);
    deliver(&mut scratch, 5, "ann,a,x,1");
    scratch.ok(&["verify"]);
}

#[test]
fn a_reset_of_the_log_is_noticed_and_then_declared() {
    let scratch = Scratch::new("format = 'debezium'", "");
    let change = |v: &str, lsn: u32, hour: i64| {
        format!(
            "{{\"op\":\"u\",\"after\":{{\"id\":1,\"v\":\"{v}\"}},\"source\":{{\"lsn\":{lsn},\"ts_ms\":{}}}}}\n",
            1_704_067_200_000 + hour * 3_600_000
        )
    };
    scratch.write("in/1.jsonl", change("a", 900, 1) + &change("b", 10, 3));
    assert_has(
        &scratch.fails(1, &["load"]),
        "in/1.jsonl, line 2: the source's positions seem to have started over",
    );
    scratch.ok(&["load", "--dry-run", "--trust-order"]);
    scratch.write("in/1.jsonl", change("a", 900, 1));
    scratch.ok(&["load"]);
    scratch.write("in/2.jsonl", change("b", 10, 3));
    assert_has(&scratch.fails(1, &["load"]), "key 1 is at 10 on 2024-01-01T03:00:00Z, and was at 900");
    assert_has(&scratch.ok(&["status", "--loads", "--format", "csv"]), "seem to have started over");

    scratch.edit("scd.toml", "'debezium'", "'debezium'\nepochs = [2024-01-01T02:00:00Z]");
    scratch.ok(&["load"]);
    scratch.write("in/3.jsonl", change("a", 900, 1) + &change("early", 800, 0) + &change("c", 20, 4));
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT v FROM dim ORDER BY valid_from"), ["early", "a", "b", "c"]);
    assert_eq!(scratch.lines("SELECT _sequence FROM journal.source WHERE v = 'c'"), ["\"epoch 1, 20\""]);
    scratch.edit("scd.toml", "2024-01-01T02:00:00Z", "");
    assert_has(&scratch.fails(2, &["load"]), "now has fewer");
}

#[test]
fn an_extract_that_repeated_a_bad_one_can_be_retracted_after_it() {
    let scratch = Scratch::new("format = 'extract'", "");
    for (day, value) in [(1, "good"), (2, "bad"), (3, "bad")] {
        scratch.write(&format!("in/2024-01-0{day}.csv"), format!("id,v\n1,{value}\n"));
    }
    scratch.ok(&["load"]);
    for name in ["in/2024-01-02.csv", "in/2024-01-03.csv"] {
        scratch.ok(&["retract", "source", "--origin", name, "--yes"]);
    }
    assert_eq!(scratch.lines("SELECT v, is_current FROM dim"), ["good,true"]);
}

#[test]
fn a_retracted_bootstrap_is_read_again_once_it_is_corrected() {
    let scratch = Scratch::new("sequence = 'seq'\nbootstrap = { path = 'dump.csv', time = 0 }", "");
    scratch.write("dump.csv", "id,v\n1,bad\n");
    scratch.write("in/1.csv", "id,v,seq\n2,other,1\n");
    scratch.ok(&["load"]);
    scratch.ok(&["retract", "source", "--origin", "dump.csv", "--yes"]);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT v FROM dim"), ["other"]);
    scratch.write("dump.csv", "id,v\n1,corrected\n");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT v FROM dim ORDER BY id"), ["corrected", "other"]);
}

#[test]
fn neither_erasure_nor_thinning_hides_a_reset() {
    for (option, last) in
        [("on_delete = 'forget'", "gone"), ("retain = '1 hour'\non_error = 'quarantine'", "a")]
    {
        let mut scratch = Scratch::new(
            &format!("time = 'at'\nsequence = 'seq'\ndelete_when = \"v = 'gone'\"\n{option}"),
            "",
        );
        scratch.write(
            "in/1.csv",
            format!("id,v,at,seq\n1,a,2024-01-01,10\n1,a,2024-01-02,20\n1,{last},2024-01-03,30\n"),
        );
        scratch.ok(&["load"]);
        scratch.now = "2031-01-01T00:00:00Z".into();
        scratch.ok(&["maintain"]);
        scratch.write("in/2.csv", "id,v,at,seq\n1,new,2024-02-01,15\n");
        assert_has(&scratch.fails(1, &["load"]), "seem to have started over");
        scratch.edit("scd.toml", "[feeds.source]", "[feeds.source]\nepochs = [2024-01-20T00:00:00Z]");
        scratch.ok(&["load"]);
        assert_eq!(
            scratch.lines("SELECT id FROM dim WHERE is_current AND valid_from >= '2024-01-01'"),
            ["1"]
        );
    }
}

#[test]
fn a_redelivery_is_known_after_a_thinned_column_is_renamed() {
    let mut scratch = Scratch::new("sequence = 'seq'\nretain = '1 hour'", "noise = 'seen*'");
    let rows = "id,v,seen,seq\n1,a,w,1\n1,a,x,2\n1,a,y,3\n1,a,z,4\n";
    scratch.write("in/1.csv", rows);
    scratch.ok(&["load"]);
    scratch.now = "2031-01-01T00:00:00Z".into();
    scratch.ok(&["maintain"]);
    scratch.edit("scd.toml", "[feeds.source]", "[feeds.source]\nrename.seen = 'seen_by'");
    scratch.write("in/2.csv", rows);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT v FROM dim"), ["a"]);
}
