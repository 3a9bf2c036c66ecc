//! Other engines on the tables. Each test runs one file of Python tests in `tests/engines`.

use std::process::Command;

use crate::support::{Scratch, repository};

fn pytest(file: &str) {
    let python = std::env::var("SCD_TEST_PYTHON").expect("tests/run sets SCD_TEST_PYTHON");
    let scratch = Scratch::empty();
    let output = Command::new(python)
        .args(["-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider", "--basetemp"])
        .arg(scratch.path("projects"))
        .arg(repository("tests/engines").join(file))
        .env("SCD", env!("CARGO_BIN_EXE_scd"))
        .current_dir(scratch.path(""))
        .output()
        .unwrap();
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&report));
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn other_engines_read_and_maintain_the_tables() {
    pytest("test_readers.py");
}

#[test]
#[ignore = "needs Spark and Java, which tests/run installs"]
fn spark_reads_every_type() {
    pytest("test_spark.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn encodings_are_safe_and_int96_is_read_in_full() {
    pytest("test_parquet.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn what_another_engine_set_is_honoured_or_refused() {
    pytest("test_metadata.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn the_change_feed_has_only_what_changed() {
    pytest("test_change_feed.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn history_is_truthful_and_retention_is_kept() {
    pytest("test_log.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn other_engines_read_deletion_vectors() {
    pytest("test_deletion_vectors.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn random_queries_agree_with_duckdb() {
    pytest("test_queries.py");
}

#[test]
#[ignore = "needs the Python that tests/run installs"]
fn the_shell_completes_pages_and_survives_ctrl_c() {
    pytest("test_shell.py");
}
