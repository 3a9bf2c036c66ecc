//! Feeds of changes, delivered late, in batches and more than once.

use std::ops::Range;

use delta_scd::{Counts, LoadOptions, LoadReport, Project};
use fastrand::Rng;

use super::feed::{Feed, Style};
use super::generate::{Ties, deliver, dimensions, history};
use super::reference::{Change, Dimension, arrivals};
use super::seeds;
use super::tables::{Table, create_project};
use crate::support::{Scratch, load};

#[test]
fn whole_rows() {
    check_seeds(Style::Rows, 0..6);
}

#[test]
fn partial_rows() {
    check_seeds(Style::Partial, 6..12);
}

#[test]
fn debezium_with_key_changes() {
    check_seeds(Style::KeyChanges, 12..18);
}

#[test]
fn debezium_with_snapshot_rows() {
    check_seeds(Style::Snapshots, 24..28);
}

#[test]
fn debezium_with_tombstones() {
    check_seeds(Style::Tombstones, 28..32);
}

/// This seed repeats a change without the tombstone that followed it.
#[test]
fn a_change_that_is_repeated_alone_keeps_its_tombstone() {
    check(Feed::varied(Style::Tombstones, 6), 6);
}

#[test]
fn maxwell_with_rows_that_have_no_position() {
    check_seeds(Style::Maxwell, 32..36);
}

/// This seed's redelivery holds a truncate, which replays every key and so spreads a live file
/// over several shards.
#[test]
fn a_repeated_truncate_rewrites_no_file() {
    check(Feed::plain(Style::Partial), 119);
}

fn check_seeds(style: Style, default_seeds: Range<u64>) {
    for seed in seeds(default_seeds) {
        check(Feed::varied(style, seed), seed);
    }
}

fn check(feed: Feed, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let ties = if random.bool() { Ties::Often } else { Ties::Never };
    let dimensions = dimensions(&mut random, feed);
    let changes = history(&mut random, feed, ties);
    let scratch = Scratch::empty();
    let project = create_project(&scratch, feed, &dimensions, &mut random);
    let mut trial = Trial { seed, feed, dimensions, scratch, project, files: 0, loads: Vec::new() };

    let mut waiting = Vec::new();
    for batch in deliver(&mut random, &changes) {
        waiting.extend(batch);
        // Until a column has been sent, a dimension that names it cannot be built.
        if !trial.loads.is_empty() || sends_every_column(feed, &waiting) {
            trial.load_and_check(std::mem::take(&mut waiting));
        }
    }
    trial.project.rebuild(&[], false).unwrap().into_result().unwrap();
    trial.check_tables("rebuilt");

    // Arrival places ties, tombstones, and the rows of a snapshot that races with changes.
    if ties == Ties::Never && !matches!(feed.style, Style::Tombstones | Style::Snapshots | Style::Maxwell) {
        trial.check_that_delivery_did_not_matter(&changes);
    }
    let delivered = trial.loads.concat();
    trial.check_that_redelivery_changes_nothing(&delivered[random.usize(..delivered.len())..]);
    trial.check_that_redelivery_changes_nothing(&delivered);
}

fn sends_every_column(feed: Feed, changes: &[Change]) -> bool {
    let is_sent = |column| {
        changes.iter().filter_map(|change| change.action.sent()).any(|sent| sent.contains_key(column))
    };
    feed.columns().into_iter().all(is_sent)
}

/// A project, and the changes that it has loaded.
struct Trial {
    seed: u64,
    feed: Feed,
    dimensions: Vec<Dimension>,
    scratch: Scratch,
    project: Project,
    files: usize,
    loads: Vec<Vec<Change>>,
}

impl Trial {
    fn write_file(&mut self, changes: &[Change]) {
        self.scratch.write(&format!("in/{}.jsonl", self.files), self.feed.lines(changes));
        self.files += 1;
    }

    fn load_and_check(&mut self, changes: Vec<Change>) {
        let step = format!("load {}", self.files);
        self.write_file(&changes);
        self.loads.push(changes);
        let dry_run = self.project.load(&LoadOptions { dry_run: true, ..LoadOptions::default() }).unwrap();
        let predicted = counts(&dry_run.into_result().unwrap());
        assert_eq!(predicted, counts(&load(&self.project)), "seed {}: the dry run of {step}", self.seed);
        self.check_tables(&step);
    }

    fn check_tables(&self, step: &str) {
        let project = self.scratch.project();
        let arrivals = arrivals(&self.loads);
        for (number, dimension) in self.dimensions.iter().enumerate() {
            let context = format!("seed {}, {step}, {:?}, {dimension:?}", self.seed, self.feed);
            Table::stored(&project, number)
                .assert_is(&Table::expected(self.feed, &arrivals, dimension), &context);
        }
    }

    /// But for its ids, the history must be that of one load with the changes `in_order`.
    fn check_that_delivery_did_not_matter(&self, in_order: &[Change]) {
        for dimension in &self.dimensions {
            let table =
                |loads: &[Vec<Change>]| Table::expected(self.feed, &arrivals(loads), dimension).without_ids();
            let context = format!("seed {}: the delivery changed the history", self.seed);
            table(&self.loads).assert_is(&table(&[in_order.to_vec()]), &context);
        }
    }

    /// The reference model hears of this load only afterwards, so it expects the tables as they were.
    fn check_that_redelivery_changes_nothing(&mut self, changes: &[Change]) {
        let files = self.scratch.data_files("warehouse/d0");
        self.write_file(changes);
        load(&self.project);
        self.check_tables("redelivered");
        assert_eq!(
            self.scratch.data_files("warehouse/d0"),
            files,
            "seed {}: a redelivery wrote data files",
            self.seed
        );
        self.loads.push(changes.to_vec());
    }
}

fn counts(report: &LoadReport) -> Vec<Counts> {
    report.feeds[0].dimensions.iter().map(|dimension| dimension.counts).collect()
}
