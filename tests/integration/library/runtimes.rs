//! Calls straight from async code, on each kind of tokio runtime.

use delta_scd::Project;
use serde_json::json;
use tokio::runtime::Builder;
use tokio::task::LocalSet;

use super::{in_bucket, with_one_row};
use crate::bucket::Bucket;
use crate::support::{load, query};

const MANY_ROWS: &str = "SELECT v, value FROM dim, generate_series(1, 100000)";

/// Writes, reads, and drops results that are read in part or not at all.
fn use_in_every_way(project: &Project) {
    load(project);
    project.rebuild(&[], false).unwrap().into_result().unwrap();
    project.maintain(&[]).unwrap().1.into_result().unwrap();
    assert!(project.verify(&[]).unwrap().iter().all(|check| check.faults == 0));
    assert_eq!(project.status().unwrap().num_rows(), 2);
    assert_eq!(project.history("dim", &["1".into()]).unwrap().num_rows(), 1);
    assert_eq!(query(project, "SELECT v FROM journal.source"), [json!({"v": "a"})]);

    let session = project.session().unwrap();
    let rows: usize = session.query(MANY_ROWS).unwrap().map(|batch| batch.unwrap().num_rows()).sum();
    assert_eq!(rows, 100_000);
    let unread = session.query(MANY_ROWS).unwrap();
    let mut begun = session.query(MANY_ROWS).unwrap();
    begun.next().unwrap().unwrap();
    drop(session);
    drop(unread);
    drop(begun);

    project.forget("source", &["1".into()], false).unwrap();
    assert_eq!(query(project, "SELECT count(*) AS n FROM dim"), [json!({"n": 0})]);
}

async fn use_disk_and_bucket() {
    // Tokio then asks each of its futures to yield, which one that is waited for in place cannot do.
    while tokio::task::coop::has_budget_remaining() {
        tokio::task::coop::consume_budget().await;
    }
    use_in_every_way(&with_one_row().project());
    let scratch = with_one_row();
    let bucket = Bucket::serve(&scratch, "warehouse");
    use_in_every_way(&in_bucket(&scratch, &bucket, "key"));
}

#[test]
fn on_a_current_thread_runtime_without_drivers() {
    Builder::new_current_thread().build().unwrap().block_on(use_disk_and_bucket());
}

#[test]
fn in_a_task_of_a_multi_thread_runtime() {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    runtime.block_on(runtime.spawn(use_disk_and_bucket())).unwrap();
}

#[test]
fn in_a_local_set() {
    let runtime = Builder::new_multi_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, use_disk_and_bucket());
}

#[test]
fn on_the_only_blocking_thread_of_a_runtime() {
    let runtime = Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
    runtime.block_on(runtime.spawn_blocking(|| use_in_every_way(&with_one_row().project()))).unwrap();
}

#[test]
fn a_project_and_its_rows_outlive_the_runtime_that_made_them() {
    let scratch = with_one_row();
    let bucket = Bucket::serve(&scratch, "warehouse");
    let project = in_bucket(&scratch, &bucket, "key");
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let rows = runtime.block_on(async {
        load(&project);
        project.query(MANY_ROWS)
    });
    drop(runtime);
    assert_eq!(rows.unwrap().into_batch().unwrap().num_rows(), 100_000);
    assert_eq!(query(&project, "SELECT v FROM dim"), [json!({"v": "a"})]);
}
