//! Picks the records of one source table out of a feed that mixes several, by the option `table`.
//!
//! It also notes which tables came, so that the load can say what it passed over.

use crate::model::names::Patterns;

/// The source table of a record. A part that the format does not give is empty.
#[derive(Clone, Copy, Default)]
pub struct TableName<'a> {
    pub database: &'a str,
    pub schema: &'a str,
    pub table: &'a str,
}

impl<'a> TableName<'a> {
    /// Reads `database.schema.table`, whose leading parts may be missing.
    pub fn parse(qualified: &'a str) -> Self {
        let mut parts = qualified.rsplit('.');
        let table = parts.next().unwrap_or_default();
        let schema = parts.next().unwrap_or_default();
        let database = parts.next().unwrap_or_default();
        Self { database, schema, table }
    }
}

pub struct TableFilter<'a> {
    /// `None` takes every table.
    wanted: Option<&'a Patterns>,
    /// Records of one table mostly come together, and matching a name allocates.
    last: Option<LastTable>,
    seen: Vec<(String, bool)>,
}

struct LastTable {
    database: String,
    schema: String,
    table: String,
    is_taken: bool,
}

impl<'a> TableFilter<'a> {
    pub fn new(wanted: Option<&'a Patterns>) -> Self {
        Self { wanted, last: None, seen: Vec::new() }
    }

    /// Whether the feed takes records of this table. It takes all that name none.
    pub fn matches(&self, name: TableName) -> bool {
        let TableName { database, schema, table } = name;
        let Some(wanted) = self.wanted else { return true };
        table.is_empty()
            || wanted.matches(table)
            || wanted.matches(&format!("{schema}.{table}"))
            || wanted.matches(&format!("{database}.{table}"))
            || wanted.matches(&format!("{database}.{schema}.{table}"))
    }

    /// As [`matches`](Self::matches), and notes that the feed holds this table.
    pub fn admit(&mut self, name: TableName) -> bool {
        if let Some(last) = &self.last
            && are_equal(&last.table, name.table)
            && are_equal(&last.database, name.database)
            && are_equal(&last.schema, name.schema)
        {
            return last.is_taken;
        }
        let is_taken = self.matches(name);
        // Without `table`, one name in two schemas must show as two tables.
        let schema = if name.schema.is_empty() { name.database } else { name.schema };
        let is_qualified = self.wanted.is_none() && !schema.is_empty();
        let shown = if is_qualified { format!("{schema}.{}", name.table) } else { name.table.into() };
        let noted = (shown, is_taken);
        if !name.table.is_empty() && !self.seen.contains(&noted) {
            self.seen.push(noted);
        }
        self.last = Some(LastTable {
            database: name.database.into(),
            schema: name.schema.into(),
            table: name.table.into(),
            is_taken,
        });
        is_taken
    }

    /// The tables that came, and whether the feed takes each.
    pub fn into_seen(self) -> Vec<(String, bool)> {
        self.seen
    }
}

/// As `==`. An empty string points at no memory, and with AVX-512 `memcmp` then takes a hundred times as long.
#[inline]
fn are_equal(a: &str, b: &str) -> bool {
    if a.is_empty() { b.is_empty() } else { a == b }
}
