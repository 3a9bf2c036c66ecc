//! Other engines on the tables, and the Python module. Each test runs one file in `tests/engines` or `tests/python`.

use std::process::Command;

use crate::support::{Scratch, repository};

fn pytest(file: &str) {
    let python = std::env::var("SCD_TEST_PYTHON").expect("tests/run sets SCD_TEST_PYTHON");
    let scratch = Scratch::empty();
    let output = Command::new(python)
        .args(["-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider", "--basetemp"])
        .arg(scratch.path("projects"))
        .arg(repository("tests").join(file))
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
    pytest("engines/test_readers.py");
}

#[test]
#[ignore = "needs Spark and Java, which tests/run installs"]
fn spark_reads_every_type() {
    pytest("engines/test_spark.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn encodings_are_safe_and_int96_is_read_in_full() {
    pytest("engines/test_parquet.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn what_another_engine_set_is_honoured_or_refused() {
    pytest("engines/test_metadata.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn the_hints_about_other_engines_work() {
    pytest("engines/test_hints.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn the_change_feed_has_only_what_changed() {
    pytest("engines/test_change_feed.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn history_is_truthful_and_retention_is_kept() {
    pytest("engines/test_log.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn other_engines_read_deletion_vectors() {
    pytest("engines/test_deletion_vectors.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn random_queries_agree_with_duckdb() {
    pytest("engines/test_queries.py");
}

#[test]
#[ignore = "needs the Python that tests/run installs"]
fn the_shell_completes_pages_and_survives_ctrl_c() {
    pytest("engines/test_shell.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn frames_pass_to_and_from_polars_pandas_and_duckdb() {
    pytest("python/test_frames.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn calls_keep_text_raise_errors_and_leave_no_process() {
    pytest("python/test_project.py");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn the_dagster_example_and_the_manual_run() {
    pytest("python/test_examples.py");
}
