//! Any order, repetition and batching of a feed must give the history of the reference model.
//!
//! `SCD_SEEDS=0..500 cargo test model` tries other seeds.

mod generate;
mod reference;
mod scenario;

use std::ops::Range;

use delta_scd::{Counts, LoadOptions, LoadReport, Project};
use fastrand::Rng;
pub use scenario::Scenario;
use serde_json::Value;

use self::generate::{Style, deliver, history};
use self::reference::{Action, COLUMNS, Change, Dimension};
use crate::support::{Scratch, load, query};

pub fn seeds(default: Range<u64>) -> Range<u64> {
    let chosen = std::env::var("SCD_SEEDS").ok();
    chosen
        .as_deref()
        .and_then(|seeds| seeds.split_once(".."))
        .map_or(default, |(start, end)| start.parse().unwrap()..end.parse().unwrap())
}

/// A plain Type 2 dimension, and two with options drawn at random.
fn dimensions(random: &mut Rng) -> Vec<Dimension> {
    let mut all = vec![Dimension { kind: 2, noise: vec!["seen"], ..Dimension::default() }];
    for kind in [2, [1, 3][random.usize(..2)]] {
        let mut dimension = Dimension { kind, holds_back: random.u8(..3) == 0, ..Dimension::default() };
        for column in COLUMNS {
            let role = if kind == 3 && column == "a" { random.u8(2..8) } else { random.u8(..8) };
            match role {
                0 => dimension.noise.push(column),
                1 => dimension.fixed.push(column),
                2 => dimension.untracked.push(column),
                3 => dimension.overwrite.push(column),
                _ => {}
            }
            dimension.previous.extend(
                (role > 1 && kind > 1 && (random.u8(..4) == 0 || (kind == 3 && column == "a")))
                    .then_some(column),
            );
            dimension.current.extend((role > 1 && kind == 2 && random.u8(..6) == 0).then_some(column));
        }
        all.push(dimension);
    }
    all
}

fn project(scratch: &Scratch, feed: &str, dimensions: &[Dimension], random: &mut Rng) -> Project {
    let mut config =
        format!("[defaults.feed]\nformat = 'rows'\n[feeds.source]\npath = 'in/'\nkey = 'id'\n{feed}\n");
    for (number, Dimension { kind, noise, untracked, overwrite, fixed, previous, current, holds_back }) in
        dimensions.iter().enumerate()
    {
        config += &format!(
            "[dimensions.d{number}]\nfeed = 'source'\ntype = {kind}\nnoise = {noise:?}\nuntracked = {untracked:?}\n\
             overwrite = {overwrite:?}\nfixed = {fixed:?}\nprevious = {previous:?}\ncurrent = {current:?}\n{}\n",
            if *holds_back { "apply_when = \"status = 'x'\"" } else { "" }
        );
    }
    scratch.write("scd.toml", config);
    // So little memory makes files of a few rows, and with them spills, splits and history files.
    scratch
        .project()
        .with_memory([3 << 10, 12 << 10, 60 << 10, 1 << 30][random.usize(..4)] * rayon::current_num_threads())
}

/// The table with its times in seconds.
fn stored(project: &Project, number: usize) -> Vec<Value> {
    let mut rows = query(project, &format!("SELECT * FROM d{number} ORDER BY id, valid_from"));
    for value in rows.iter_mut().flat_map(|row| row.as_object_mut().unwrap().values_mut()) {
        if let Some(time) = value.as_str().and_then(|text| chrono::DateTime::parse_from_rfc3339(text).ok()) {
            *value = time.timestamp().into();
        }
    }
    rows
}

fn counts(report: &LoadReport) -> Vec<Counts> {
    report.feeds[0].dimensions.iter().map(|dimension| dimension.counts).collect()
}

fn without_ids(mut rows: Vec<Value>) -> Vec<Value> {
    rows.iter_mut().for_each(|row| row["scd_id"] = Value::Null);
    rows
}

fn assert_same(found: &[Value], expected: &[Value], context: &str) {
    let at = (0..found.len().max(expected.len())).find(|&at| found.get(at) != expected.get(at));
    assert!(
        at.is_none(),
        "{context}\n   found {:?}\nexpected {:?}",
        at.and_then(|at| found.get(at)),
        at.and_then(|at| expected.get(at))
    );
}

fn check_changes(style: Style, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (has_ties, dimensions, scratch) = (random.bool(), dimensions(&mut random), Scratch::empty());
    let changes = history(&mut random, style, has_ties);
    let project = project(&scratch, style.options(), &dimensions, &mut random);
    let check = |arrived: &[Change], step: &str| {
        for (number, dimension) in dimensions.iter().enumerate() {
            assert_same(
                &stored(&scratch.project(), number),
                &reference::table(arrived, dimension),
                &format!("seed {seed}, {step}, {dimension:?}"),
            );
        }
    };
    let write = |name: &str, batch: &[Change]| {
        scratch.write(name, batch.iter().map(|change| style.line(change)).collect::<String>())
    };

    let mut arrived = Vec::new();
    for (number, batch) in deliver(&mut random, &changes).into_iter().enumerate() {
        write(&format!("in/{number}.jsonl"), &batch);
        arrived.extend(batch);
        // Until a row has come, the columns that the dimensions name do not exist.
        if arrived.iter().any(|change| matches!(change.action, Action::Set(..))) {
            let rehearsed = project
                .load(&LoadOptions { dry_run: true, ..LoadOptions::default() })
                .unwrap()
                .into_result()
                .unwrap();
            assert_eq!(
                counts(&rehearsed),
                counts(&load(&project)),
                "seed {seed}: the dry run of batch {number}"
            );
            check(&arrived, &format!("batch {number}"));
        }
    }
    project.rebuild(&[], false).unwrap().into_result().unwrap();
    check(&arrived, "rebuilt");
    if !has_ties {
        for dimension in &dimensions {
            let [delivered, in_order] =
                [&arrived, &changes].map(|changes| without_ids(reference::table(changes, dimension)));
            assert_same(&delivered, &in_order, &format!("seed {seed}: the delivery changed the history"));
        }
        let files = scratch.data_files("warehouse/d0");
        write("in/again.jsonl", &changes);
        load(&project);
        check(&arrived, "redelivered");
        assert_eq!(scratch.data_files("warehouse/d0"), files, "seed {seed}: a redelivery wrote data files");
    }
}

#[test]
fn whole_rows() {
    seeds(0..6).for_each(|seed| check_changes(Style::Rows, seed));
}

#[test]
fn partial_rows() {
    seeds(6..12).for_each(|seed| check_changes(Style::Partial, seed));
}

/// This seed's redelivery holds a truncate, which replays every key and so spreads a live file over several shards.
#[test]
fn a_repeated_truncate_rewrites_no_file() {
    check_changes(Style::Partial, 119);
}

#[test]
fn debezium_with_key_changes() {
    seeds(12..18).for_each(|seed| check_changes(Style::Debezium, seed));
}

#[test]
fn extracts_in_any_order() {
    for seed in seeds(18..24) {
        let (mut random, scratch) = (Rng::with_seed(seed), Scratch::empty());
        let dimensions = dimensions(&mut random);
        let project = project(&scratch, "format = 'extract'\nmax_deletes = '100%'", &dimensions, &mut random);
        let (mut table, mut extracts, mut changes) =
            (std::collections::BTreeMap::new(), Vec::new(), Vec::new());
        for (day, edits) in history(&mut random, Style::Rows, false).chunks(20).enumerate() {
            let time = 1_704_067_200 + 86_400 * day as i64;
            table.extend(
                edits
                    .iter()
                    .filter(|edit| edit.action != Action::Truncate)
                    .map(|edit| (edit.key, edit.action.clone())),
            );
            table.entry(-1).or_insert_with(|| {
                Action::Set(COLUMNS.into_iter().map(|column| (column, Some("x".into()))).collect(), None)
            });
            let rows: Vec<_> = table
                .iter()
                .map(|(&key, action)| Change { key, sequence: time, time, action: action.clone() })
                .collect();
            let lines = rows.iter().filter_map(|row| match &row.action {
                Action::Set(values, _) => {
                    Some(format!("{{\"id\":{},{}\n", row.key, &serde_json::to_string(values).unwrap()[1..]))
                }
                _ => None,
            });
            extracts.push((format!("in/2024-01-{:02}.jsonl", day + 1), lines.collect::<String>()));
            changes.extend(rows);
        }
        random.shuffle(&mut extracts);
        for (name, text) in extracts {
            scratch.write(&name, text);
            if random.u8(..4) > 0 {
                load(&project);
            }
        }
        project
            .load(&LoadOptions { dry_run: true, ..LoadOptions::default() })
            .unwrap()
            .into_result()
            .unwrap();
        load(&project);
        for (number, dimension) in dimensions.iter().enumerate() {
            let expected = without_ids(reference::table(&changes, dimension));
            assert_same(
                &without_ids(stored(&scratch.project(), number)),
                &expected,
                &format!("seed {seed}, {dimension:?}"),
            );
        }
    }
}
