//! A random feed and its right history, for tests that disturb its loads.

use fastrand::Rng;

use super::generate::{Style, deliver, history};
use super::reference::{self, Action, Change, Dimension};
use super::{assert_same, dimensions, project, stored, without_ids};
use crate::support::{Scratch, query};

pub struct Scenario {
    pub scratch: Scratch,
    pub random: Rng,
    seed: u64,
    dimensions: Vec<Dimension>,
    waiting: std::vec::IntoIter<Vec<Change>>,
    arrived: Vec<Change>,
}

impl Scenario {
    /// Debezium's changes, late and repeated, for three dimensions.
    pub fn new(seed: u64) -> Self {
        let (mut random, scratch) = (Rng::with_seed(seed), Scratch::empty());
        let (dimensions, changes) = (dimensions(&mut random), history(&mut random, Style::Debezium, false));
        project(&scratch, Style::Debezium.options(), &dimensions, &mut random);
        let mut batches = deliver(&mut random, &changes);
        // Until a row has come, the columns that the dimensions name do not exist.
        while !batches[0].iter().any(|change| matches!(change.action, Action::Set(..))) {
            let second = batches.remove(1);
            batches[0].extend(second);
        }
        Self { scratch, random, seed, dimensions, waiting: batches.into_iter(), arrived: Vec::new() }
    }

    /// The key and the record of each change in the next batch.
    pub fn next_batch(&mut self) -> Option<Vec<(i64, String)>> {
        let batch = self.waiting.next()?;
        self.arrived.extend(batch.iter().cloned());
        Some(batch.iter().map(|change| (change.key, Style::Debezium.line(change))).collect())
    }

    /// Writes the next batch to the feed's folder, if there is one.
    pub fn deliver_file(&mut self) -> bool {
        let Some(batch) = self.next_batch() else { return false };
        self.scratch.write("in/.next", batch.into_iter().map(|(_, line)| line).collect::<String>());
        let name = format!("in/{}.jsonl", self.arrived.len());
        std::fs::rename(self.scratch.path("in/.next"), self.scratch.path(&name)).is_ok()
    }

    /// Each change so far must be in the journal once, and each dimension as the model has it. The ids
    /// are the model's only if the changes arrived `in_order`.
    pub fn check(&self, in_order: bool) {
        let (project, count) = (self.scratch.project(), self.arrived.len());
        let journaled = query(
            &project,
            "SELECT count(*) AS rows, count(DISTINCT _origin) AS origins FROM journal.source",
        );
        assert_eq!(journaled, [serde_json::json!({ "rows": count, "origins": count })], "seed {}", self.seed);
        for (number, dimension) in self.dimensions.iter().enumerate() {
            let tables = [stored(&project, number), reference::table(&self.arrived, dimension)];
            let [found, expected] = if in_order { tables } else { tables.map(without_ids) };
            assert_same(&found, &expected, &format!("seed {}, {dimension:?}", self.seed));
        }
    }
}
