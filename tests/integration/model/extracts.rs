//! Feeds of full extracts, which may arrive in any order and be corrected.

use std::collections::{BTreeMap, BTreeSet};

use delta_scd::{LoadOptions, Project};
use fastrand::Rng;
use serde_json::{Value, json};

use super::feed::{Feed, Style};
use super::generate::{Ties, dimensions, history};
use super::reference::{Action, Change, Dimension, State, arrivals};
use super::seeds;
use super::tables::{Table, create_project};
use crate::support::{Scratch, load, query};

const JANUARY_1_2024: i64 = 1_704_067_200;
const SECONDS_PER_DAY: i64 = 86_400;

#[test]
fn extracts_in_any_order() {
    for seed in seeds(18..24) {
        let mut random = Rng::with_seed(seed);
        let feed = Feed::varied(Style::Extracts, seed);
        let dimensions = dimensions(&mut random, feed);
        let scratch = Scratch::empty();
        let project = create_project(&scratch, feed, &dimensions, &mut random);
        let days = daily_tables(&history(&mut random, feed, Ties::Never));

        let mut arriving: Vec<_> = days.iter().zip(1..).collect();
        random.shuffle(&mut arriving);
        for (table, day) in arriving {
            let living: Vec<_> = table.iter().filter(|row| row.action != Action::Delete).cloned().collect();
            scratch.write(&format!("in/2024-01-{day:02}.jsonl"), feed.lines(&living));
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
            let expected = Table::expected(feed, &arrivals(&days), dimension).without_ids();
            let stored = Table::stored(&scratch.project(), number).without_ids();
            stored.assert_is(&expected, &format!("seed {seed}, {feed:?}, {dimension:?}"));
        }
    }
}

/// The options that make an extract more than the whole table at one time.
#[derive(Debug, Clone, Copy)]
struct Options {
    has_own_times: bool,
    /// By the column `a`.
    has_scope: bool,
    has_several_in_a_file: bool,
}

impl Options {
    /// Any eight seeds in a row have every combination.
    fn of(seed: u64) -> Self {
        Self { has_own_times: seed & 1 > 0, has_scope: seed & 2 > 0, has_several_in_a_file: seed & 4 > 0 }
    }

    fn lines(self) -> String {
        let mut lines = String::new();
        if self.has_own_times {
            lines += "time = 'updated_at'\n";
        }
        if self.has_scope {
            lines += "scope = 'a'\n";
        }
        if self.has_several_in_a_file {
            lines += "extract_by = 'day'\n";
        }
        lines
    }
}

#[derive(Clone, PartialEq)]
struct Row {
    values: State,
    own_time: Option<i64>,
}

/// The table on one day, or some of its scopes.
#[derive(Clone)]
struct Extract {
    time: i64,
    rows: BTreeMap<i64, Row>,
}

#[test]
fn extracts_with_own_times_and_scopes_in_any_order() {
    for seed in seeds(0..8) {
        let mut random = Rng::with_seed(seed);
        let options = Options::of(seed);
        let feed = Feed::varied(Style::Extracts, seed / 2);
        let dimensions = dimensions(&mut random, feed);
        let scratch = Scratch::empty();
        let memory = [12 << 10, 1 << 30][random.usize(..2)] * rayon::current_num_threads();
        create_project(&scratch, feed, &dimensions, &mut random);
        scratch.edit("scd.toml", "path = 'in/'\n", &format!("path = 'in/'\n{}", options.lines()));
        let project = scratch.project().with_memory(memory);
        let days = daily_tables(&history(&mut random, feed, Ties::Never));
        let extracts = extracts_of(&days, options, &mut random);

        let mut files = files_of(&extracts, options, &mut random);
        files.extend_from_within(..2);
        random.shuffle(&mut files);
        for (number, file) in files.iter().enumerate() {
            let folder =
                if options.has_several_in_a_file { String::new() } else { format!("{}/", file[0].time) };
            let name = format!("in/{folder}{number}.jsonl");
            // A wrong delivery comes first. With a scope, only one of the same scope would be corrected.
            if options.has_own_times && !options.has_scope && random.u8(..3) == 0 {
                load_and_clear(&scratch, &project);
                let other = &extracts[random.usize(..extracts.len())];
                let wrong = Extract { time: file[0].time, rows: other.rows.clone() };
                scratch.write(&name, lines_of(&[wrong], feed, options, &mut random));
                load(&project);
            }
            scratch.write(&name, lines_of(file, feed, options, &mut random));
            if random.u8(..4) > 0 {
                load_and_clear(&scratch, &project);
            }
        }
        load_and_clear(&scratch, &project);
        assert_history(&scratch, feed, &dimensions, &extracts, options, seed);
    }
}

fn assert_history(
    scratch: &Scratch,
    feed: Feed,
    dimensions: &[Dimension],
    extracts: &[Extract],
    options: Options,
    seed: u64,
) {
    let changes = changes_in_order(extracts, options, dimensions);
    for (number, dimension) in dimensions.iter().enumerate() {
        let expected =
            Table::expected(feed, &arrivals(std::slice::from_ref(&changes)), dimension).without_ids();
        let stored = Table::stored(&scratch.project(), number).without_ids();
        stored.assert_is(&expected, &format!("seed {seed}, {options:?}, {feed:?}, {dimension:?}"));
    }
    scratch.ok(&["verify"]);
}

#[test]
fn a_retracted_file_leaves_the_history_of_the_others() {
    for seed in seeds(2..8) {
        let mut random = Rng::with_seed(seed);
        let options = Options::of(seed);
        let feed = Feed::plain(Style::Extracts);
        let dimensions = &dimensions(&mut random, feed)[..1];
        let scratch = Scratch::empty();
        create_project(&scratch, feed, dimensions, &mut random);
        scratch.edit("scd.toml", "path = 'in/'\n", &format!("path = 'in/'\n{}", options.lines()));
        let project = scratch.project();
        let days = daily_tables(&history(&mut random, feed, Ties::Never));

        let mut files = Vec::new();
        for (number, file) in
            files_of(&extracts_of(&days, options, &mut random), options, &mut random).into_iter().enumerate()
        {
            let name = format!("in/{number}_{}.jsonl", file[0].time);
            scratch.write(&name, lines_of(&file, feed, options, &mut random));
            load_and_clear(&scratch, &project);
            files.push((name, file));
        }
        for _ in 0..2 {
            let (name, _) = files.remove(random.usize(..files.len()));
            scratch.ok(&["retract", "source", "--yes", "--origin", &name]);
            let mut rows_by_time: BTreeMap<i64, BTreeMap<i64, Row>> = BTreeMap::new();
            for part in files.iter().flat_map(|(_, file)| file) {
                rows_by_time.entry(part.time).or_default().extend(part.rows.clone());
            }
            let remaining: Vec<_> =
                rows_by_time.into_iter().map(|(time, rows)| Extract { time, rows }).collect();
            assert_history(&scratch, feed, dimensions, &remaining, options, seed);
        }
    }
}

/// Afterwards only the journal knows what the files held.
fn load_and_clear(scratch: &Scratch, project: &Project) {
    std::fs::create_dir_all(scratch.path("in")).unwrap();
    load(project);
    std::fs::remove_dir_all(scratch.path("in")).unwrap();
}

/// Own times are mostly of the last day, but may be older, in the future, missing or left as they were.
fn extracts_of(days: &[Vec<Change>], options: Options, random: &mut Rng) -> Vec<Extract> {
    let mut last_rows: BTreeMap<i64, Row> = BTreeMap::new();
    let mut extracts = Vec::new();
    for day in days {
        let time = day[0].time;
        let mut rows = BTreeMap::new();
        for change in day {
            let Some(values) = change.action.sent() else { continue };
            let last = last_rows.get(&change.key);
            let is_touched = if last.is_some_and(|row| row.values == *values) {
                random.u8(..8) == 0
            } else {
                random.u8(..8) > 0
            };
            let mut own_time = last.and_then(|row| row.own_time);
            if is_touched && options.has_own_times {
                own_time = Some(time + random.i64(-6..3) * SECONDS_PER_DAY / 2);
            }
            rows.insert(change.key, Row { values: values.clone(), own_time });
        }
        last_rows.clone_from(&rows);
        if options.has_scope {
            let mut scopes = Vec::from_iter(scopes_of(&rows));
            random.shuffle(&mut scopes);
            scopes.truncate(random.usize(1..=scopes.len()));
            rows.retain(|_, row| scopes.contains(&row.values["a"]));
        }
        extracts.push(Extract { time, rows });
    }
    extracts
}

fn scopes_of(rows: &BTreeMap<i64, Row>) -> BTreeSet<Option<String>> {
    rows.values().map(|row| row.values["a"].clone()).collect()
}

/// What each file holds. The scopes of one day may be in two.
fn files_of(extracts: &[Extract], options: Options, random: &mut Rng) -> Vec<Vec<Extract>> {
    let mut parts = Vec::new();
    for extract in extracts {
        let mut scopes = scopes_of(&extract.rows);
        let is_split = !scopes.is_empty() && options.has_scope && random.bool();
        let apart = if is_split { scopes.pop_first() } else { None };
        let (first, second) =
            extract.rows.clone().into_iter().partition(|(_, row)| apart.as_ref() == Some(&row.values["a"]));
        for rows in [first, second] {
            parts.push(Extract { time: extract.time, rows });
        }
    }
    parts.retain(|part| !part.rows.is_empty());
    random.shuffle(&mut parts);
    parts.chunks(if options.has_several_in_a_file { 3 } else { 1 }).map(<[Extract]>::to_vec).collect()
}

/// In any order, and some twice.
fn lines_of(extracts: &[Extract], feed: Feed, options: Options, random: &mut Rng) -> String {
    let mut lines = Vec::new();
    for extract in extracts {
        for (&key, row) in &extract.rows {
            let action = Action::Set(row.values.clone());
            let change = Change { key, sequence: None, time: extract.time, action };
            let mut record: Value = serde_json::from_str(&feed.line(&change)).unwrap();
            if options.has_own_times {
                record["updated_at"] = json!(row.own_time);
            }
            if options.has_several_in_a_file {
                record["day"] = json!(extract.time);
            }
            let copies = if random.u8(..10) == 0 { 2 } else { 1 };
            lines.extend(vec![format!("{record}\n"); copies]);
        }
    }
    random.shuffle(&mut lines);
    lines.concat()
}

/// The rules of `docs/extracts.md`, for extracts that come in order.
fn changes_in_order(extracts: &[Extract], options: Options, dimensions: &[Dimension]) -> Vec<Change> {
    let counts = |column: &str| {
        let is_read = |dimension: &Dimension| {
            !dimension.noise.contains(&column) || (dimension.holds_back && column == "status")
        };
        dimensions.iter().any(is_read) || (options.has_scope && column == "a")
    };
    let differ = |a: &Row, b: &Row| {
        a.own_time != b.own_time
            || a.values.iter().any(|(column, value)| counts(column) && b.values[column] != *value)
    };
    let mut table: BTreeMap<i64, Row> = BTreeMap::new();
    let mut last_changes: BTreeMap<i64, i64> = BTreeMap::new();
    let mut changes = Vec::new();
    for extract in extracts {
        let sequence = Some(extract.time);
        let scopes = scopes_of(&extract.rows);
        for (key, row) in table.clone() {
            if !extract.rows.contains_key(&key) && (!options.has_scope || scopes.contains(&row.values["a"])) {
                table.remove(&key);
                last_changes.insert(key, extract.time);
                changes.push(Change { key, sequence, time: extract.time, action: Action::Delete });
            }
        }
        for (&key, row) in &extract.rows {
            if table.get(&key).is_some_and(|known| !differ(known, row)) {
                continue;
            }
            let last_change = last_changes.get(&key).copied().unwrap_or(i64::MIN);
            let mut time = extract.time;
            if let Some(row_time) = row.own_time
                && last_change < row_time
                && row_time <= extract.time
            {
                time = row_time;
            }
            table.insert(key, row.clone());
            last_changes.insert(key, time);
            changes.push(Change { key, sequence, time, action: Action::Set(row.values.clone()) });
        }
    }
    changes
}

/// The source table after every 20 changes, as one change for each key that it has ever had.
fn daily_tables(changes: &[Change]) -> Vec<Vec<Change>> {
    // An empty extract is refused, so one key never changes.
    let first_row = changes.iter().find(|change| change.action != Action::Delete).unwrap();
    let mut table = BTreeMap::from([(-1, first_row.action.clone())]);
    let mut days = Vec::new();
    for (changes_of_day, day) in changes.chunks(20).zip(0..) {
        for change in changes_of_day {
            table.insert(change.key, change.action.clone());
        }
        let time = JANUARY_1_2024 + day * SECONDS_PER_DAY;
        let rows = table.iter().map(|(&key, action)| Change {
            key,
            sequence: Some(time),
            time,
            action: action.clone(),
        });
        days.push(rows.collect());
    }
    days
}

#[test]
fn a_correction_that_is_taken_back_is_no_repeat() {
    let scratch = Scratch::new("format = 'extract'", "");
    for city in ["Oslo", "Bergen", "Oslo"] {
        scratch.write("in/2024-01-01.csv", format!("id,city\n1,{city}\n"));
        load(&scratch.project());
        assert_eq!(query(&scratch.project(), "SELECT city FROM dim"), [json!({ "city": city })]);
    }
}
