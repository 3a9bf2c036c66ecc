//! Any order, repetition and batching of a feed must give the history of the reference model.
//!
//! [`generate`] draws changes and dimensions from a seed, [`feed`] spells the changes in a source's format,
//! and [`tables`] compares what the loader makes of them with what [`reference`] does.
//! `SCD_SEEDS=0..500 cargo test model` tries other seeds.

mod changes;
mod dates;
mod extracts;
mod feed;
mod generate;
mod reference;
mod scenario;
mod shape;
mod tables;

use std::ops::Range;

pub use scenario::Scenario;

/// The seeds in `SCD_SEEDS`, or else the `default` ones.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    let chosen = std::env::var("SCD_SEEDS").unwrap_or_default();
    match chosen.split_once("..") {
        Some((start, end)) => start.parse().unwrap()..end.parse().unwrap(),
        None => default,
    }
}
