//! The hints that only the library gives, since the command line has no such call or refuses it earlier.

use delta_scd::{LoadOptions, Project, TrendOptions};
use serde_json::json;

use crate::support::{Scratch, assert_has, load, rows_as_json};

fn with_two_versions() -> (Scratch, Project) {
    let scratch = Scratch::new("time = 'at'", "");
    scratch.write("in/1.csv", "id,v,at\n1,a,2024-03-01\n1,b,2024-03-02\n");
    let project = scratch.project();
    (scratch, project)
}

#[track_caller]
fn assert_hint<T>(result: delta_scd::Result<T>, hint: &str) {
    assert_has(result.err().unwrap().hint().unwrap(), hint);
}

#[test]
fn several_statements_in_one_query() {
    let (_scratch, project) = with_two_versions();
    let session = project.session().unwrap();
    let sql = "SELECT 1 AS n; SELECT 2 AS n";
    assert_hint(session.query(sql), "run several as a script");
    let results: Vec<_> = session.script(sql).unwrap().flat_map(|rows| rows_as_json(rows.unwrap())).collect();
    assert_eq!(results, [json!({ "n": 1 }), json!({ "n": 2 })]);
}

#[test]
fn moves_without_a_column() {
    let (_scratch, project) = with_two_versions();
    load(&project);
    let mut options = TrendOptions { moves: true, ..TrendOptions::default() };
    assert_hint(project.trend("dim", &options), "name it with --by");
    options.by = Some("v".into());
    let moves = rows_as_json(project.trend("dim", &options).unwrap());
    assert_eq!(moves, [json!({ "from": "a", "to": "b", "count": 1 })]);
}

#[test]
fn a_dry_run_that_follows() {
    let (_scratch, project) = with_two_versions();
    let options = LoadOptions { dry_run: true, ..LoadOptions::default() };
    assert_hint(
        project.follow(&options, Default::default(), &true.into(), |_| ()),
        "leave out one of the two",
    );
    assert_eq!(project.load(&options).unwrap().feeds[0].journaled, 2);
}
