//! Works out a surrogate key's values from a fact table's other columns.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, BinaryArray, Int64Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field};
use chrono_tz::Tz;

use super::Dimensions;
use super::check::{check_time_type, field_named};
use super::index::VersionIndex;
use crate::error::{Error, Result};
use crate::format::{parse_instants, read_as};
use crate::join::{Side, check_types, comparable_with};
use crate::model::arrays::{column, integers, with_column};
use crate::model::order::encode;
use crate::model::text::show;
use crate::rules::{Layout, SurrogateKey, UNKNOWN_MEMBER_ID};

/// One for each surrogate key of a fact table, in their order.
pub struct Resolvers<'a>(pub(super) Vec<Resolver<'a>>);

impl<'a> Resolvers<'a> {
    /// Refuses columns whose types could never match those of the `dimensions`.
    pub fn new(layout: &'a Layout, dimensions: &'a Dimensions) -> Result<Self> {
        let resolvers = layout.surrogate_keys.iter().map(|key| {
            Resolver::new(key, layout, dimensions.get(&key.dimension))
                .map_err(|error| error.at(format!("`{}`", key.option())))
        });
        Ok(Self(resolvers.collect::<Result<_>>()?))
    }

    /// Each surrogate key's values for these rows.
    pub fn look_up(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let mut columns: Vec<ArrayRef> = Vec::new();
        for resolver in &self.0 {
            let references = resolver.references(rows)?;
            let ids = resolver.ids(&references, 0..rows.num_rows() as u32)?;
            resolver.count_matches(&references, &ids);
            columns.push(Arc::new(Int64Array::from(ids)));
        }
        Ok(columns)
    }

    /// One for each surrogate key for which most of the rows that were looked up found no version.
    pub fn warnings(&self) -> Vec<String> {
        self.0.iter().filter_map(Resolver::unmatched_warning).collect()
    }

    /// Whole rows of the fact table, with their surrogate keys filled in.
    pub fn fill(&self, mut rows: RecordBatch) -> Result<RecordBatch> {
        for (resolver, ids) in self.0.iter().zip(self.look_up(&rows)?) {
            rows = with_column(&rows, &resolver.key.column, ids)?;
        }
        Ok(rows)
    }
}

pub struct Resolver<'a> {
    pub key: &'a SurrogateKey,
    /// `None` until it has been loaded.
    pub dimension: Option<&'a VersionIndex>,
    /// In the order of the dimension's key.
    on: Vec<KeyPart<'a>>,
    /// `None` if the dimension's ids do not depend on time.
    time: Option<&'a Field>,
    zone: Tz,
    /// How many of the rows that were looked up named a key, and how many of those found a version.
    named: AtomicUsize,
    matched: AtomicUsize,
}

struct KeyPart<'a> {
    in_fact: &'a Field,
    in_dimension: &'a Field,
}

/// The dimension's key and the time that each of some facts refers to.
pub struct References {
    pub keys: BinaryArray,
    pub times: Int64Array,
    /// NULL for a fact that lacks its time or a part of the key.
    whole: Option<NullBuffer>,
}

impl References {
    pub fn is_whole(&self, row: usize) -> bool {
        self.whole.as_ref().is_none_or(|whole| whole.is_valid(row))
    }
}

impl<'a> Resolver<'a> {
    fn new(key: &'a SurrogateKey, layout: &'a Layout, dimension: Option<&'a VersionIndex>) -> Result<Self> {
        let mut resolver = Self {
            key,
            dimension,
            on: Vec::new(),
            time: None,
            zone: layout.timezone,
            named: AtomicUsize::new(0),
            matched: AtomicUsize::new(0),
        };
        let Some(dimension) = dimension else { return Ok(resolver) };
        let needs_rebuild = || {
            Error::usage(format!("`{}` was built under other options than it has now", key.dimension))
                .with_hint(format!(
                    "run `scd rebuild {}`; if this table's options have changed too, name both",
                    key.dimension
                ))
        };
        for in_dimension in dimension.key_fields() {
            let name = key.on.get(&in_dimension.name().to_lowercase()).ok_or_else(needs_rebuild)?;
            let in_fact = field_named(&layout.schema, name)?;
            let as_in_feed = in_fact.clone().with_name(SurrogateKey::name_in_options(in_fact.name()));
            check_types(&as_in_feed, Side { table: &key.dimension, field: in_dimension })?;
            resolver.on.push(KeyPart { in_fact, in_dimension });
        }
        if let Some(axis) = dimension.axis() {
            let time = field_named(&layout.schema, key.time.as_ref().ok_or_else(needs_rebuild)?)?;
            check_time_type(time, axis, &key.dimension)?;
            resolver.time = Some(time);
        }
        Ok(resolver)
    }

    /// The column of times, if its stored values can be set against the dimension's as they are.
    pub fn time_on_axis(&self) -> Option<&'a Field> {
        let axis = self.dimension?.axis()?;
        self.time.filter(|time| time.data_type() == axis)
    }

    /// `facts` has at least the key's inputs.
    pub fn references(&self, facts: &RecordBatch) -> Result<References> {
        let rows = facts.num_rows();
        let mut references = References {
            keys: BinaryArray::new_null(rows),
            times: Int64Array::from_value(0, rows),
            whole: Some(NullBuffer::new_null(rows)),
        };
        let mut inputs = self.on.iter().map(|part| part.in_fact).chain(self.time);
        if self.dimension.is_none() || inputs.any(|field| field.data_type().is_null()) {
            return Ok(references);
        }
        if let Some(time) = self.time {
            references.times = self.read_times(time.name(), column(facts, time.name())?)?;
        }
        references.whole = references.times.logical_nulls();
        let mut parts = Vec::new();
        for part in &self.on {
            let values = comparable_with(column(facts, part.in_fact.name())?, part.in_dimension.data_type())?;
            references.whole = NullBuffer::union(references.whole.as_ref(), values.logical_nulls().as_ref());
            parts.push(values);
        }
        references.keys = encode(&parts)?;
        Ok(references)
    }

    /// As values on the dimension's axis.
    fn read_times(&self, name: &str, values: &ArrayRef) -> Result<Int64Array> {
        let unreadable = |problem: &str| {
            Error::input(format!("`{}`: in `{name}`, {problem}", self.key.option()))
                .with_hint("deliver a correction of that row, or take its file back with `scd retract`")
        };
        if self.dimension.and_then(VersionIndex::axis) != Some(&DataType::Int64) {
            let instants = parse_instants(values, self.zone, self.key.date_format.clone());
            return integers(&instants.map_err(|error| unreadable(error.message()))?);
        }
        let numbers = read_as(values, &DataType::Int64)?;
        match (0..values.len()).find(|&row| values.is_valid(row) && numbers.is_null(row)) {
            Some(row) => Err(unreadable(&format!("{} is not a sequence number", show(values, row)))),
            None => integers(&numbers),
        }
    }

    fn count_matches(&self, references: &References, ids: &[i64]) {
        let incomplete = references.whole.as_ref().map_or(0, NullBuffer::null_count);
        self.named.fetch_add(ids.len() - incomplete, Ordering::Relaxed);
        self.matched.fetch_add(ids.iter().filter(|&&id| id != UNKNOWN_MEMBER_ID).count(), Ordering::Relaxed);
    }

    /// A few facts that come before their dimension are usual. Most of them point to a mistake.
    fn unmatched_warning(&self) -> Option<String> {
        let named = self.named.load(Ordering::Relaxed);
        let unmatched = named - self.matched.load(Ordering::Relaxed);
        if 2 * unmatched <= named {
            return None;
        }
        let SurrogateKey { column, dimension, .. } = self.key;
        let mut warning = format!(
            "`{column}` is -1 in {unmatched} of {named} rows, which find no version of {dimension}; \
             check that it is up to date, and that both write the key alike"
        );
        if self.time.is_some()
            && self.dimension.is_some_and(|index| index.state().rules.first_valid_from.is_none())
        {
            warning += "; if its history begins after them, give it first_valid_from = 1900-01-01";
        }
        Some(warning)
    }

    /// An id for each of the `references`. Only those in these `rows` are looked up.
    pub fn ids(&self, references: &References, rows: impl Iterator<Item = u32>) -> Result<Vec<i64>> {
        let Some(dimension) = self.dimension else {
            return Ok(vec![UNKNOWN_MEMBER_ID; references.times.len()]);
        };
        let whole_rows = rows.filter(|&row| references.is_whole(row as usize));
        dimension.ids(&references.keys, references.times.values(), whole_rows)
    }
}
