//! Queries, and the questions about a dimension's past.
//!
//! A time is a date, a timestamp, a sequence number, or one such as `now`, `yesterday` or `7d`.

use std::path::Path;

use arrow::array::RecordBatch;
use chrono::Utc;

use super::Project;
use crate::error::Result;
use crate::model::relative_time;
use crate::query::{self, Rows, Session, TrendOptions};
use crate::storage::Location;

impl Project {
    /// A session for several statements of SQL.
    pub fn session(&self) -> Result<Session> {
        let remote = self.cluster.clone().map(|cluster| cluster as _);
        Ok(Session::on(remote, &self.config, self.budget)?.with_clock(self.clock))
    }

    /// Runs one statement of SQL over the dimensions, the journals and the `[tables]`.
    pub fn query(&self, sql: &str) -> Result<Rows> {
        self.session()?.query(sql)
    }

    /// One key's versions, oldest first. The last column, `_changed`, lists what each one changed.
    pub fn history(&self, dimension: &str, key: &[String]) -> Result<RecordBatch> {
        Ok(self.history_to_show(dimension, key)?.rows)
    }

    pub(crate) fn history_to_show(&self, dimension: &str, key: &[String]) -> Result<query::History> {
        query::history(&self.config, dimension, key)
    }

    /// The same for each key of which any version meets `condition`, which is SQL. Keys come in order.
    pub fn history_where(&self, dimension: &str, condition: &str) -> Result<Rows> {
        Ok(self.histories_where(dimension, condition)?.rows)
    }

    pub(crate) fn histories_where(&self, dimension: &str, condition: &str) -> Result<query::Histories> {
        query::histories_where(self.local_session()?, dimension, condition)
    }

    /// The dimension at `time`, or just one `key` of it; with `known_at`, as the journal had it then.
    pub fn as_of(&self, dimension: &str, time: &str, key: &[String], known_at: Option<&str>) -> Result<Rows> {
        let time = self.time(dimension, time)?;
        let known_at = self.optional_time(dimension, known_at)?;
        query::as_of(&self.config, self.budget, dimension, &time, key, known_at.as_deref())
    }

    /// What was added, removed and changed between two times: one row for each key and column.
    pub fn diff(&self, dimension: &str, from: &str, to: &str) -> Result<Rows> {
        let from = self.time(dimension, from)?;
        let to = self.time(dimension, to)?;
        query::diff(&self.config, self.budget, dimension, &from, &to)
    }

    /// The rows that a dimension has gained, changed and lost since a load, and the name of the
    /// load that they lead up to. `since` is such a name, "0" for all rows, or a time.
    pub fn changes(&self, dimension: &str, since: &str) -> Result<(Rows, String)> {
        query::changes(&self.config, self.budget, dimension, &self.time(dimension, since)?)
    }

    /// Every change to one key: who, what, when, from where, and what came of it.
    pub fn audit(&self, dimension: &str, key: &[String]) -> Result<RecordBatch> {
        query::audit(&self.config, dimension, key, None)
    }

    /// The changes that took effect from `since` on. With no `key`, those of all keys, by their time.
    pub fn audit_since(&self, dimension: &str, key: &[String], since: &str) -> Result<Rows> {
        let since = self.time(dimension, since)?;
        if key.is_empty() {
            return query::audit_all(&self.config, self.budget, dimension, &since);
        }
        query::audit(&self.config, dimension, key, Some(&since)).map(Rows::from)
    }

    /// The columns that an audit's `changes` can name.
    pub(crate) fn audited_columns(&self, dimension: &str) -> Result<Vec<String>> {
        query::audited_columns(&self.config, dimension)
    }

    /// How many versions held at the end of each period, or how keys moved between a column's values.
    pub fn trend(&self, dimension: &str, options: &TrendOptions) -> Result<Rows> {
        let from = self.optional_time(dimension, options.from.as_deref())?;
        let to = self.optional_time(dimension, options.to.as_deref())?;
        query::trend(&self.local_session()?, dimension, &TrendOptions { from, to, ..options.clone() })
    }

    /// Writes `rows` as a Delta table in a folder or at a URL. It replaces only a table that it has written.
    pub fn save_table(&self, rows: Rows, location: &str) -> Result<()> {
        query::save_table(rows, &Location::parse(location, Path::new("."), &self.config.stores)?, self.budget)
    }

    fn local_session(&self) -> Result<Session> {
        Ok(Session::new(&self.config, self.budget)?.with_clock(self.clock))
    }

    fn time(&self, dimension: &str, text: &str) -> Result<String> {
        let zone = query::zone_of(&self.config, dimension)?;
        Ok(relative_time::resolve(text, self.clock.unwrap_or_else(Utc::now), zone))
    }

    fn optional_time(&self, dimension: &str, text: Option<&str>) -> Result<Option<String>> {
        text.map(|text| self.time(dimension, text)).transpose()
    }
}
