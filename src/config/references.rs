//! Tells each feed which of its columns the rest of `scd.toml` depends on.

use itertools::Itertools;

use super::{Config, Dimension};
use crate::model::arrays::same_name;
use crate::model::expression::Expression;
use crate::rules::SurrogateKey;

impl Config {
    pub(super) fn complete_references(&mut self) {
        for (name, feed) in &mut self.feeds {
            let mut columns = feed.owned_by.iter().flat_map(|owner| owner.key.to_vec()).collect_vec();
            for table in self.dimensions.values() {
                columns.extend(table.columns_read_of(name));
            }
            feed.read_by_tables = columns;
        }
    }
}

impl Dimension {
    /// Those that its joins, surrogate keys and expressions name. Some may be columns that a join brings.
    fn columns_read_of(&self, feed: &str) -> Vec<String> {
        let joins = self.join.iter().map(|join| join.rule()).collect_vec();
        let to_feed = joins.iter().filter(|join| same_name(&join.feed, feed));
        let mut columns = to_feed.flat_map(|join| join.on.values()).cloned().collect_vec();
        if !same_name(&self.feed, feed) {
            return columns;
        }
        columns.extend(joins.iter().flat_map(|join| join.on.keys()).cloned());
        let key_inputs = self.surrogate_keys.iter().flat_map(SurrogateKey::inputs);
        columns.extend(key_inputs.cloned());
        for text in self.derive.values().chain(&self.apply_when) {
            // One whose variable is not set fails when the table is loaded, and other commands do not need it.
            if let Ok(expression) = Expression::parse("derive", text) {
                columns.extend_from_slice(expression.columns());
            }
        }
        columns
    }
}
