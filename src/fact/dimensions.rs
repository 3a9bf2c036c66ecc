//! The dimensions that one fact table refers to, each as of one commit.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::index::VersionIndex;
use crate::config::Config;
use crate::dimension::{DimensionState, DimensionTable};
use crate::error::{Error, Result};
use crate::model::budget::MemoryBudget;
use crate::rules::Rules;
use crate::storage::Location;

/// By their names in lower case. One that has not been loaded yet is missing, and matches no fact.
pub struct Dimensions(BTreeMap<String, VersionIndex>);

impl Dimensions {
    /// Reads the logs of those that the fact table's `rules` name.
    pub fn open(config: &Config, rules: &Rules, budget: MemoryBudget) -> Result<Self> {
        Self::open_with(config, rules, budget, DimensionTable::open)
    }

    pub fn open_with(
        config: &Config,
        rules: &Rules,
        budget: MemoryBudget,
        open_table: impl Fn(&Location) -> Result<DimensionTable>,
    ) -> Result<Self> {
        let mut tables = Vec::new();
        for name in rules.surrogate_keys.iter().map(|key| &key.dimension).unique() {
            let table = open_table(&config.dimension_location(name)?)?;
            if table.was_altered() {
                return Err(Error::storage(format!("another engine has changed `{name}`"))
                    .with_hint(format!("`scd load {name}` repairs it")));
            }
            if let Some(state) = table.state().cloned() {
                tables.push((name.clone(), table, state));
            }
        }
        // The small ones come first, and leave what they do not need to the large ones.
        tables.sort_by_key(|(_, table, _)| VersionIndex::bytes_of(table));
        let mut free_bytes = budget.read_bytes();
        let mut indexes = BTreeMap::new();
        for (name, table, state) in tables {
            let index = VersionIndex::new(table, state, free_bytes)?;
            free_bytes -= index.expected_bytes();
            indexes.insert(name, index);
        }
        Ok(Self(indexes))
    }

    pub(super) fn get(&self, name: &str) -> Option<&VersionIndex> {
        self.0.get(name)
    }

    pub(super) fn content_hashes(&self) -> BTreeMap<String, u64> {
        self.0.iter().map(|(name, index)| (name.clone(), index.state().content_hash())).collect()
    }

    /// The names of those that have changed since a fact table in this `state` took its ids from them.
    pub fn ahead_of<'a>(&self, state: &'a DimensionState) -> Vec<&'a String> {
        let hashes = self.content_hashes();
        let names = state.rules.surrogate_keys.iter().map(|key| &key.dimension).unique();
        names.filter(|name| hashes.get(*name) != state.dimensions.get(*name)).collect()
    }

    /// Whether any has had another commit, which may have deleted files of this one.
    pub fn is_stale(&self) -> bool {
        self.0.values().any(|index| index.table().is_stale())
    }

    /// What is left of `budget` once the versions are in memory.
    pub(super) fn rest_of(&self, budget: MemoryBudget) -> MemoryBudget {
        let taken: usize = self.0.values().map(VersionIndex::expected_bytes).sum();
        MemoryBudget { memory: budget.memory.saturating_sub(taken) }
    }
}
