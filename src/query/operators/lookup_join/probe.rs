//! Pairs one batch of facts with their keys' versions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

use super::versions::Versions;
use crate::query::expressions::passing_rows;

/// What a join asks for.
#[derive(Debug, Clone)]
pub struct Lookup {
    pub(super) fact_key: Arc<dyn PhysicalExpr>,
    /// Where the key is among the dimension's columns.
    pub(super) dimension_key: usize,
    pub(super) filter: Option<Filter>,
    pub(super) result: PairColumns,
    keeps_unmatched_facts: bool,
}

/// The part of the join's condition besides the key.
#[derive(Debug, Clone)]
pub(super) struct Filter {
    pub condition: Arc<dyn PhysicalExpr>,
    columns: PairColumns,
}

/// Columns of which each comes from the fact or from the version.
#[derive(Debug, Clone)]
pub(super) struct PairColumns {
    pub schema: SchemaRef,
    sources: Vec<Source>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Source {
    Fact(usize),
    Version(usize),
}

impl Lookup {
    /// For a `join` that is inner, or that keeps the rows of the side without the dimension.
    pub fn new(
        join: &HashJoinExec,
        dimension_side: JoinSide,
        fact_key: Arc<dyn PhysicalExpr>,
        dimension_key: usize,
    ) -> Self {
        let source =
            |side, index| if side == dimension_side { Source::Version(index) } else { Source::Fact(index) };
        let left = (0..join.left().schema().fields().len()).map(|index| source(JoinSide::Left, index));
        let right = (0..join.right().schema().fields().len()).map(|index| source(JoinSide::Right, index));
        let mut sources: Vec<_> = left.chain(right).collect();
        if let Some(projection) = &join.projection {
            sources = projection.iter().map(|&index| sources[index]).collect();
        }
        let filter = join.filter().map(|filter| {
            let sources = filter.column_indices().iter().map(|column| source(column.side, column.index));
            let columns = PairColumns { schema: filter.schema().clone(), sources: sources.collect() };
            Filter { condition: filter.expression().clone(), columns }
        });
        Self {
            fact_key,
            dimension_key,
            filter,
            result: PairColumns { schema: join.schema(), sources },
            keeps_unmatched_facts: *join.join_type() != JoinType::Inner,
        }
    }

    /// Whether the filter or the result has this column of the dimension.
    pub(super) fn needs(&self, column: usize) -> bool {
        let filtered = self.filter.iter().flat_map(|filter| &filter.columns.sources);
        filtered.chain(&self.result.sources).any(|source| *source == Source::Version(column))
    }
}

impl PairColumns {
    pub fn project(&self, columns: &[usize]) -> Result<Self> {
        let sources = columns.iter().map(|&index| self.sources[index]).collect();
        Ok(Self { schema: Arc::new(self.schema.project(columns)?), sources })
    }
}

/// Rows of the facts and of the versions, side by side.
struct Pairs {
    facts: UInt32Array,
    versions: UInt32Array,
}

impl Pairs {
    fn only(&self, wanted: &BooleanBuffer) -> Self {
        let pick = |rows: &UInt32Array| {
            let mut picked = Vec::with_capacity(rows.len());
            picked.extend(wanted.set_indices().map(|index| rows.values()[index]));
            UInt32Array::from(picked)
        };
        Self { facts: pick(&self.facts), versions: pick(&self.versions) }
    }
}

/// Gives the result for one batch of facts, in batches of limited size, however many versions a key has.
pub struct Probe {
    lookup: Arc<Lookup>,
    versions: Arc<Versions>,
    facts: RecordBatch,
    /// For each fact, the versions that it has yet to be paired with.
    candidates: Vec<Range<u32>>,
    next_fact: usize,
    /// For each fact, whether no version has passed so far. `None` if such facts are not or no longer wanted.
    is_unmatched: Option<Vec<bool>>,
    batch_rows: usize,
}

impl Probe {
    pub fn new(
        lookup: Arc<Lookup>,
        versions: Arc<Versions>,
        facts: RecordBatch,
        batch_rows: usize,
    ) -> Result<Self> {
        let keys = lookup.fact_key.evaluate(&facts)?.into_array(facts.num_rows())?;
        let candidates = versions.rows_of(&keys)?;
        let is_unmatched =
            if lookup.keeps_unmatched_facts { Some(vec![true; facts.num_rows()]) } else { None };
        Ok(Self { lookup, versions, facts, candidates, next_fact: 0, is_unmatched, batch_rows })
    }

    fn next_pairs(&mut self) -> Pairs {
        let mut facts = Vec::with_capacity(self.batch_rows);
        let mut versions = Vec::with_capacity(self.batch_rows);
        'facts: while let Some(candidates) = self.candidates.get_mut(self.next_fact) {
            for version in candidates {
                facts.push(self.next_fact as u32);
                versions.push(version);
                if facts.len() == self.batch_rows {
                    break 'facts;
                }
            }
            self.next_fact += 1;
        }
        Pairs { facts: facts.into(), versions: versions.into() }
    }

    fn next_matches(&mut self) -> Result<RecordBatch> {
        let mut pairs = self.next_pairs();
        if let Some(filter) = &self.lookup.filter {
            pairs = pairs.only(&passing_rows(&filter.condition, &self.batch_of(&filter.columns, &pairs)?)?);
        }
        if let Some(is_unmatched) = &mut self.is_unmatched {
            for &fact in pairs.facts.values() {
                is_unmatched[fact as usize] = false;
            }
        }
        self.batch_of(&self.lookup.result, &pairs)
    }

    fn batch_of(&self, columns: &PairColumns, pairs: &Pairs) -> Result<RecordBatch> {
        let mut arrays = Vec::with_capacity(columns.sources.len());
        for source in &columns.sources {
            arrays.push(match *source {
                Source::Fact(index) => take(self.facts.column(index), &pairs.facts, None)?,
                Source::Version(index) => {
                    with_own_text(take(self.versions.column(index), &pairs.versions, None)?)
                }
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(pairs.facts.len()));
        Ok(RecordBatch::try_new_with_options(columns.schema.clone(), arrays, &options)?)
    }
}

impl Iterator for Probe {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.next_fact < self.candidates.len() {
            return Some(self.next_matches());
        }
        let facts =
            UInt32Array::from_iter_values(BooleanBuffer::from(self.is_unmatched.take()?).set_indices_u32());
        let pairs = Pairs { versions: UInt32Array::new_null(facts.len()), facts };
        Some(self.batch_of(&self.lookup.result, &pairs))
    }
}

/// Views would point into the text of the whole dimension, and a later operator would count it all for each batch.
fn with_own_text(values: ArrayRef) -> ArrayRef {
    match values.as_string_view_opt() {
        Some(views) => Arc::new(views.gc()),
        None => values,
    }
}
