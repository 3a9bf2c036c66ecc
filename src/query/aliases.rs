//! Works out which dimensions the alias in `valid_at(alias, time)` can stand for.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{ObjectName, Query, Select, TableFactor, Visit, visit_relations};

use crate::config::Config;
use crate::model::arrays::same_name;

/// The names of dimensions, as the configuration spells them.
pub type Dimensions = BTreeSet<String>;

/// The names that are in scope while a statement is walked.
pub struct Aliases<'a> {
    config: &'a Config,
    /// For each query or SELECT that has been entered, the tables that it names and the dimensions behind each.
    scopes: Vec<Vec<(String, Dimensions)>>,
}

impl<'a> Aliases<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, scopes: Vec::new() }
    }

    /// Brings the tables of its WITH into scope.
    pub fn enter_query(&mut self, query: &Query) {
        self.scopes.push(Vec::new());
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.add(&table.alias.name.value, self.dimensions_in(&table.query));
        }
    }

    /// Brings the tables of its FROM into scope.
    pub fn enter_select(&mut self, select: &Select) {
        self.scopes.push(Vec::new());
        let mut tables: Vec<_> = select.from.iter().collect();
        while let Some(table) = tables.pop() {
            for factor in
                std::iter::once(&table.relation).chain(table.joins.iter().map(|join| &join.relation))
            {
                match factor {
                    TableFactor::Table { alias: Some(alias), .. }
                    | TableFactor::Derived { alias: Some(alias), .. } => {
                        self.add(&alias.name.value, self.dimensions_in(factor));
                    }
                    TableFactor::NestedJoin { table_with_joins, .. } => tables.push(table_with_joins),
                    _ => {}
                }
            }
        }
    }

    pub fn leave(&mut self) {
        self.scopes.pop();
    }

    /// Empty if `name` is no dimension and reads none.
    pub fn dimensions_behind(&self, name: &str) -> Dimensions {
        let mut tables = self.scopes.iter().flatten().rev();
        match tables.find(|(alias, _)| same_name(alias, name)) {
            Some((_, dimensions)) => dimensions.clone(),
            None => self.config.dimension(name).map(|(name, _)| name.clone()).into_iter().collect(),
        }
    }

    fn add(&mut self, alias: &str, dimensions: Dimensions) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.push((alias.to_owned(), dimensions));
        }
    }

    fn dimensions_in(&self, node: &impl Visit) -> Dimensions {
        let mut dimensions = Dimensions::new();
        let _ = visit_relations(node, |table: &ObjectName| {
            if let Some(name) = table.0.last().and_then(|part| part.as_ident()) {
                dimensions.extend(self.dimensions_behind(&name.value));
            }
            ControlFlow::<()>::Continue(())
        });
        dimensions
    }
}
