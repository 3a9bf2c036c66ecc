//! A random feed and its right history, for tests that disturb its loads.

use std::collections::VecDeque;

use delta_scd::Project;
use fastrand::Rng;

use super::generate::{Style, deliver, history};
use super::reference::{self, Action, COLUMNS, Change, Dimension};
use super::{assert_same, dimensions, project, stored, without_ids};
use crate::support::{Scratch, query};

pub struct Scenario {
    pub scratch: Scratch,
    pub random: Rng,
    seed: u64,
    style: Style,
    dimensions: Vec<Dimension>,
    waiting: VecDeque<Vec<Change>>,
    /// The changes that count, each with the number of its batch and its line there.
    arrived: Vec<(usize, usize, Change)>,
    batches: usize,
    forgotten: Vec<i64>,
}

impl Scenario {
    /// Debezium's changes, late and repeated, for three dimensions.
    pub fn new(seed: u64) -> Self {
        Self::drawn(seed, Style::Debezium, |_, _| ())
    }

    /// With unsent values, but no key changes.
    pub fn of_rows(seed: u64) -> Self {
        Self::drawn(seed, Style::Partial, |_, _| ())
    }

    /// Mostly noise, on a clock that never steps back.
    pub fn of_noise(seed: u64) -> Self {
        Self::drawn(seed, Style::Rows, |changes, dimensions| {
            changes.iter_mut().for_each(|change| {
                (change.key, change.time) = (change.key % 5, 1_700_000_000 + change.sequence / 2)
            });
            for (column, value) in
                changes
                    .iter_mut()
                    .flat_map(|change| {
                        if let Action::Set(values, _) = &mut change.action { Some(values) } else { None }
                    })
                    .flatten()
            {
                *value =
                    value.take().filter(|_| ["a", "status", "seen"].contains(column)).or(Some("x".into()));
            }
            dimensions.retain(|dimension| dimension.kind == 2);
            for own in dimensions {
                [
                    &mut own.noise,
                    &mut own.untracked,
                    &mut own.overwrite,
                    &mut own.fixed,
                    &mut own.previous,
                    &mut own.current,
                ]
                .into_iter()
                .for_each(|list| list.retain(|column| *column != "seen"));
                own.noise.push("seen");
            }
        })
    }

    fn drawn(seed: u64, style: Style, adjust: impl FnOnce(&mut Vec<Change>, &mut Vec<Dimension>)) -> Self {
        let (mut random, scratch) = (Rng::with_seed(seed), Scratch::empty());
        let (mut dimensions, mut changes) = (dimensions(&mut random), history(&mut random, style, false));
        adjust(&mut changes, &mut dimensions);
        project(&scratch, style.options(), &dimensions, &mut random);
        let mut waiting = VecDeque::from(deliver(&mut random, &changes));
        // Until a whole row has come, the columns that the dimensions name do not exist.
        let row = COLUMNS.into_iter().map(|column| (column, Some("x".into()))).collect();
        waiting[0]
            .insert(0, Change { key: 100, sequence: 0, time: 1_600_000_000, action: Action::Set(row, None) });
        Self {
            scratch,
            random,
            seed,
            style,
            dimensions,
            waiting,
            arrived: Vec::new(),
            batches: 0,
            forgotten: Vec::new(),
        }
    }

    pub fn in_batches_of(self, size: usize) -> Self {
        let all: Vec<_> = self.waiting.into_iter().flatten().collect();
        Self { waiting: all.chunks(size).map(<[_]>::to_vec).collect(), ..self }
    }

    pub fn with_one_dimension(mut self) -> Self {
        self.dimensions.truncate(1);
        project(&self.scratch, self.style.options(), &self.dimensions, &mut self.random);
        self
    }

    /// For some seeds, with so little memory that files hold a few rows.
    pub fn project(&self) -> Project {
        self.scratch
            .project()
            .with_memory([12 << 10, 60 << 10, 1 << 30][self.seed as usize % 3] * rayon::current_num_threads())
    }

    /// The key and the record of each change in the next batch.
    pub fn next_batch(&mut self) -> Option<Vec<(i64, String)>> {
        let batch = self.waiting.pop_front()?;
        self.batches += 1;
        self.arrived.extend(batch.iter().zip(1..).map(|(change, line)| (self.batches, line, change.clone())));
        self.leave_out_forgotten();
        Some(batch.iter().map(|change| (change.key, self.style.line(change))).collect())
    }

    /// Writes the next batch to the feed's folder, if there is one.
    pub fn deliver_file(&mut self) -> bool {
        let Some(batch) = self.next_batch() else { return false };
        self.scratch.write("in/.next", batch.into_iter().map(|(_, line)| line).collect::<String>());
        std::fs::rename(
            self.scratch.path("in/.next"),
            self.scratch.path(&format!("in/{}.jsonl", self.batches)),
        )
        .is_ok()
    }

    fn leave_out_forgotten(&mut self) {
        self.arrived.retain(|(_, _, change)| {
            change.action == Action::Truncate || !self.forgotten.contains(&change.key)
        });
    }

    pub fn forget_a_key(&mut self) {
        let key = self.random.i64(0..12);
        assert!(self.project().forget("source", &[key.to_string()], false).unwrap().errors.is_empty());
        self.forgotten.push(key);
        self.leave_out_forgotten();
    }

    pub fn retract_a_file(&mut self) {
        let Some((batch, ..)) = self.random.choice(&self.arrived).cloned() else { return };
        self.project()
            .retract("source", &format!("in/{batch}.jsonl"), None, false)
            .unwrap()
            .1
            .into_result()
            .unwrap();
        self.arrived.retain(|(own, ..)| *own != batch);
    }

    /// From then on the column `c` is stored as `renamed`. The dimensions name it, so they need a rebuild.
    pub fn rename_a_column(&mut self) {
        let config = self.scratch.read("scd.toml");
        if !config.contains("rename") {
            self.scratch.write("scd.toml", config.replace("\"c\"", "\"renamed\""));
            self.add_option("rename = { c = 'renamed' }");
            self.project().rebuild(&[], false).unwrap().into_result().unwrap();
        }
    }

    pub fn add_option(&self, option: &str) {
        self.scratch.edit("scd.toml", "[feeds.source]", &format!("[feeds.source]\n{option}"));
    }

    pub fn leave_out_rejects(&mut self) {
        let rejects = query(&self.scratch.project(), "SELECT origin, line FROM rejects.source");
        let is_reject = |batch, line| {
            rejects.contains(&serde_json::json!({ "origin": format!("in/{batch}.jsonl"), "line": line }))
        };
        self.arrived.retain(|(batch, line, _)| !is_reject(*batch, *line));
    }

    /// Each change so far must be in the journal once, and each dimension as the model has it.
    pub fn check(&self, compares_ids: bool) {
        let journaled = query(
            &self.scratch.project(),
            "SELECT count(*) AS rows, count(DISTINCT _origin) AS origins FROM journal.source",
        );
        let count = self.arrived.len();
        assert_eq!(journaled, [serde_json::json!({ "rows": count, "origins": count })], "seed {}", self.seed);
        self.check_tables(compares_ids);
    }

    pub fn check_tables(&self, compares_ids: bool) {
        let (project, arrived) = (
            self.scratch.project(),
            self.arrived.iter().map(|(.., change)| change.clone()).collect::<Vec<_>>(),
        );
        for (number, dimension) in self.dimensions.iter().enumerate() {
            let found = serde_json::to_string(&stored(&project, number)).unwrap().replace("renamed", "c");
            let tables = [serde_json::from_str(&found).unwrap(), reference::table(&arrived, dimension)];
            let [found, expected] = if compares_ids { tables } else { tables.map(without_ids) };
            assert_same(&found, &expected, &format!("seed {}, {dimension:?}", self.seed));
        }
    }
}
