//! What a query wants of a table: some columns of the rows that pass its conditions.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use itertools::Itertools;

use super::condition::Condition;
use super::table::{StoredFile, StoredTable};
use super::verdict::{BoundsOf, Verdict, verdict};
use crate::storage::{DataFile, LoggedStats, ValueBounds};

/// A condition is taken to pass one row in this many, as DataFusion has it.
const ROWS_PER_MATCH: usize = 5;

#[derive(Debug, Clone)]
pub struct Request {
    pub table: Arc<StoredTable>,
    /// Where the result's columns are in the table's schema.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only a cluster sends a request on"))]
    pub columns: Vec<usize>,
    pub conditions: Vec<Condition>,
    /// The result's. A text column may be a dictionary here.
    pub(super) schema: SchemaRef,
    /// Conditions that a join or a top-k sort narrows while the query runs. They only serve to skip
    /// rows, since that operator tests them again.
    pub(super) hints: Vec<Arc<dyn PhysicalExpr>>,
    pub(super) estimated_rows: usize,
}

/// The part of a row group that the statistics leave to be read.
#[derive(Debug, Clone)]
pub(super) struct Candidates {
    pub group: usize,
    pub rows: Vec<Range<u32>>,
    /// Which of the request's conditions have yet to be tested.
    pub open_conditions: Vec<usize>,
}

impl Request {
    /// For all of the table's files.
    pub fn new(table: Arc<StoredTable>, columns: Vec<usize>, conditions: Vec<Expr>) -> Result<Self> {
        let conditions = conditions.into_iter().map(|condition| Condition::new(condition, &table.schema));
        Ok(Self {
            schema: Arc::new(table.schema.project(&columns)?),
            conditions: conditions.try_collect()?,
            estimated_rows: table.files.iter().map(|file| file.rows).sum(),
            table,
            columns,
            hints: Vec::new(),
        })
    }

    /// Leaves out the files in which, by the log, no row can pass.
    pub(super) fn without_needless_files(self) -> Self {
        let tests: Vec<_> = self.conditions.iter().map(|condition| condition.test.clone()).collect();
        let mut table = Arc::unwrap_or_clone(self.table);
        let mut estimated_rows = 0;
        table.files.retain(|file| {
            let verdict = file_verdict(&table.schema, file, &tests);
            match verdict {
                Verdict::None => {}
                Verdict::Unknown => estimated_rows += file.rows.div_ceil(ROWS_PER_MATCH),
                Verdict::All => estimated_rows += file.rows,
            }
            verdict != Verdict::None
        });
        Self { table: Arc::new(table), estimated_rows, ..self }
    }

    /// Has these text columns of the result come as dictionaries.
    pub(super) fn with_dictionaries(&self, columns: &[usize]) -> Self {
        let mut fields: Vec<Field> =
            self.schema.fields().iter().map(|field| field.as_ref().clone()).collect();
        for &column in columns {
            fields[column].set_data_type(text_dictionary());
        }
        Self { schema: Arc::new(Schema::new(fields)), ..self.clone() }
    }

    pub(super) fn has_dictionaries(&self) -> bool {
        self.schema.fields().iter().any(|field| *field.data_type() == text_dictionary())
    }

    /// A file, ready to give its text as views.
    pub(super) fn open(&self, file: &StoredFile) -> crate::Result<DataFile> {
        let location = &self.table.location;
        let file = if self.may_skip_pages() {
            DataFile::open(location, &file.file)?
        } else {
            DataFile::open_without_page_index(location, &file.file)?
        };
        file.with_text_as(&DataType::Utf8View)
    }

    /// Only the columns of a key have bounds for each page.
    fn may_skip_pages(&self) -> bool {
        let Some(order) = &self.table.order else { return true };
        let mut tested = self.conditions.iter().flat_map(|condition| condition.schema.fields());
        !self.hints.is_empty() || tested.any(|field| order.key.contains(field.name()))
    }

    /// The hints as they stand now.
    fn present_hints(&self) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
        self.hints.iter().cloned().map(snapshot_physical_expr).collect()
    }

    pub(super) fn is_hinted_away(&self, file: &StoredFile) -> Result<bool> {
        Ok(file_verdict(&self.table.schema, file, &self.present_hints()?) == Verdict::None)
    }

    /// `None` if no row of the group can pass.
    pub(super) fn candidates(&self, file: &DataFile, group: usize) -> Result<Option<Candidates>> {
        let bounds_of = |name: &str| match self.table.schema.field_with_name(name) {
            Ok(field) => file.group_bounds(group, field),
            Err(_) => ValueBounds::UNKNOWN,
        };
        let hints = self.present_hints()?;
        let tests = self.conditions.iter().map(|condition| &condition.test).chain(&hints);
        let all_rows = 0..file.rows(group) as u32;
        let mut candidates = Candidates { group, rows: vec![all_rows], open_conditions: Vec::new() };
        for (index, test) in tests.enumerate() {
            match verdict(test, &bounds_of) {
                Verdict::None => return Ok(None),
                Verdict::All => continue,
                Verdict::Unknown => self.skip_pages(file, test, &bounds_of, &mut candidates),
            }
            if index < self.conditions.len() {
                candidates.open_conditions.push(index);
            }
        }
        if candidates.rows.is_empty() {
            return Ok(None);
        }
        Ok(Some(candidates))
    }

    /// Leaves out the pages of which `test` is not true, by each of its columns that has an index.
    fn skip_pages(
        &self,
        file: &DataFile,
        test: &Arc<dyn PhysicalExpr>,
        group_bounds_of: BoundsOf,
        candidates: &mut Candidates,
    ) {
        let columns = collect_columns(test);
        let group_bounds: Vec<_> =
            columns.iter().map(|column| (column.name(), group_bounds_of(column.name()))).collect();
        let fields = self
            .table
            .schema
            .fields()
            .iter()
            .filter(|field| columns.iter().any(|column| column.name() == field.name()));
        for field in fields {
            let Some(pages) = file.page_bounds(candidates.group, field) else { continue };
            let mut kept = Vec::new();
            for (rows, page_bounds) in pages {
                let bounds_of = |name: &str| {
                    if name == field.name() {
                        return page_bounds.clone();
                    }
                    let other = group_bounds.iter().find(|(column, _)| *column == name);
                    other.map_or(ValueBounds::UNKNOWN, |(_, bounds)| bounds.clone())
                };
                if verdict(test, &bounds_of) != Verdict::None {
                    kept.push(rows);
                }
            }
            candidates.keep(&kept);
        }
    }
}

impl Candidates {
    /// Keeps only the rows that are also in `others`, which are in order.
    pub fn keep(&mut self, others: &[Range<u32>]) {
        self.rows = common_rows(&self.rows, others);
    }
}

/// The rows that are in both lists, each of which is in order.
pub(super) fn common_rows(ranges: &[Range<u32>], others: &[Range<u32>]) -> Vec<Range<u32>> {
    let mut common: Vec<Range<u32>> = Vec::new();
    for rows in ranges {
        let first = others.partition_point(|other| other.end <= rows.start);
        for other in others[first..].iter().take_while(|other| other.start < rows.end) {
            let both = rows.start.max(other.start)..rows.end.min(other.end);
            match common.last_mut() {
                Some(last) if last.end == both.start => last.end = both.end,
                _ => common.push(both),
            }
        }
    }
    common
}

pub(super) fn text_dictionary() -> DataType {
    DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))
}

/// The verdict on all of the `tests` together, by the log.
fn file_verdict(schema: &Schema, file: &StoredFile, tests: &[Arc<dyn PhysicalExpr>]) -> Verdict {
    if tests.is_empty() {
        return Verdict::All;
    }
    let stats = LoggedStats::parse(file.delta_stats.as_deref());
    let bounds_of =
        |name: &str| schema.field_with_name(name).map_or(ValueBounds::UNKNOWN, |field| stats.bounds(field));
    tests.iter().map(|test| verdict(test, &bounds_of)).min().unwrap_or(Verdict::All)
}
