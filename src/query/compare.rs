//! `verify --against`: a dimension's current rows beside an extract of its source, or beside the table itself.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use itertools::{EitherOrBoth, Itertools};

use super::Rows;
use super::loaded_dimension::LoadedDimension;
use crate::config::Config;
use crate::dimension::{DimensionTable, read_range};
use crate::error::{Error, Result};
use crate::format::InputKind;
use crate::journal::{Appender, Journal, JournalSnapshot};
use crate::load::{Batch, FileRead, LatestExtract, LoadContext, LoadOptions};
use crate::model::arrays::{column, column_names, field, find_column, integers, value_at};
use crate::model::budget::MemoryBudget;
use crate::model::change::{END, END_NOT_SENT};
use crate::model::fingerprint::fingerprints;
use crate::model::order::is_keyless;
use crate::model::sorted::{KeyRange, KeySample, KeySelection, SortedBatch, cuts};
use crate::model::text::ColumnFormatter;
use crate::rules::{AddedColumns, Layout, Role};
use crate::source::{TableCopy, discover};
use crate::warehouse::CommandContext;

/// How finely the file's keys are sampled, and about how many rows of both sides are compared at a time.
const SAMPLE_ROWS: usize = 1 << 17;
const RANGE_ROWS: usize = 1 << 19;

/// What the result calls the side that is not the dimension.
struct Labels {
    value_column: &'static str,
    only_there: &'static str,
    repeated: &'static str,
}

const FILE_LABELS: Labels =
    Labels { value_column: "in_file", only_there: "only in file", repeated: "repeated in file" };
const TABLE_LABELS: Labels =
    Labels { value_column: "in_source", only_there: "only in source", repeated: "repeated in source" };

/// One row for each key that only one side has, and for each column that differs. Columns that the
/// other side lacks, and `fixed` ones, are not compared. Without a `path`, that side is the feed's table.
pub fn compare(config: &Config, budget: MemoryBudget, name: &str, path: Option<&str>) -> Result<Rows> {
    let LoadedDimension { name, table, state, added, .. } = LoadedDimension::open(config, name)?;
    let axis = table.schema().field_with_name(&added.valid_from)?.data_type().clone();
    let (mut appender, latest) = read_extract(config, budget, &config.dimension(name)?.1.feed, path, axis)?;
    let extract = appender.flush()?;

    let layout = match Layout::new(&state.rules, &state.key, extract.schema()) {
        Err(_) if state.rules.is_joined() => return Err(needs_joined_columns(name)),
        layout => layout?,
    };
    let mut columns = layout.names_where(|role| role.is_source() && !matches!(role, Role::Key | Role::Fixed));
    let is_known = |name: &str| {
        find_column(extract.schema(), name)
            .is_none_or(|index| appender.was_delivered(extract.schema().field(index).name()))
    };
    let can_derive = layout.derived.inputs().all(|name| is_known(name));
    columns.retain(|name| if layout.derived.has(name) { can_derive } else { is_known(name) });
    let indices =
        layout.key.iter().map(String::as_str).chain(columns).map(|name| layout.schema.index_of(name));
    let shared = Arc::new(layout.schema.project(&indices.collect::<Result<Vec<_>, _>>()?)?);
    let horizon = state.pending.map_or(state.updated_at, |pending| pending.horizon);
    let labels = if path.is_some() { &FILE_LABELS } else { &TABLE_LABELS };
    let schema = result_columns(&shared, state.key.len(), labels);
    let comparison = Comparison {
        table,
        key: state.key,
        added,
        extract,
        _appender: appender,
        latest,
        layout,
        can_derive,
        horizon,
        shared,
        result: schema.clone(),
        labels,
    };
    let ranges = comparison.ranges()?;
    Ok(Rows::new(schema, ranges.into_iter().map(move |range| comparison.differences_in(&range))))
}

/// The two sides, ready to be compared a range of keys at a time.
struct Comparison {
    table: DimensionTable,
    key: Vec<String>,
    added: AddedColumns,
    extract: JournalSnapshot,
    /// The files that the extract has spilled to go when this does.
    _appender: Appender,
    latest: Option<LatestExtract>,
    layout: Layout,
    /// Whether the extract has all that the dimension's `derive` reads.
    can_derive: bool,
    horizon: i64,
    /// The key, and then the columns that are compared.
    shared: SchemaRef,
    result: SchemaRef,
    labels: &'static Labels,
}

impl Comparison {
    fn ranges(&self) -> Result<Vec<KeyRange>> {
        let mut samples = self.extract.sample_keys(SAMPLE_ROWS)?;
        for file in self.table.files() {
            samples.push(KeySample { key: file.stats.keys.min.clone(), rows: file.stats.rows });
        }
        samples.sort();
        Ok(KeyRange::between(cuts(&samples, RANGE_ROWS)))
    }

    fn differences_in(&self, range: &KeyRange) -> Result<RecordBatch> {
        let mut current = self.current_rows(range)?;
        let in_file = self.extract.read(&self.layout.input, KeySelection::Range(range))?;
        let mut in_file = without_lapsed(in_file, self.horizon)?;
        if let Some(latest) = &self.latest {
            in_file = latest.own_rows(in_file)?;
            current = latest.covered_rows(current, &in_file, range)?;
        }
        if self.can_derive {
            in_file.batch = self.layout.derived.apply(in_file.batch)?;
        }
        let current = current.with_columns(&self.shared)?;
        let in_file = in_file.with_columns(&self.shared)?;
        differences(&current, &in_file, self.key.len(), &self.result, self.labels)
    }

    fn current_rows(&self, range: &KeyRange) -> Result<SortedBatch> {
        let stored = SortedBatch::sort(read_range(&self.table, &self.key, range)?, &self.key)?;
        let flags = self.added.current_flags(&stored.batch);
        let deleted = self.added.deleted_flags(&stored.batch);
        stored.filter(|row| {
            let is_current = flags.is_none_or(|flags| flags.value(row));
            let is_deleted = deleted.is_some_and(|deleted| deleted.value(row));
            is_current && !is_deleted && !is_keyless(stored.keys.value(row))
        })
    }
}

fn needs_joined_columns(dimension: &str) -> Error {
    Error::usage(format!("the options of `{dimension}` need columns that one source alone does not have"))
        .with_hint("compare a dimension that has no `join`; `scd verify` checks this one against its feeds")
}

/// A source may keep a row after its `end`.
fn without_lapsed(rows: SortedBatch, horizon: i64) -> Result<SortedBatch> {
    let Some(ends) = rows.batch.column_by_name(END) else { return Ok(rows) };
    let ends = integers(ends)?;
    rows.filter(|row| value_at(&ends, row).is_none_or(|end| end == END_NOT_SENT || end > horizon))
}

/// Reads the file or the table as a load would, into a batch that never commits.
fn read_extract(
    config: &Config,
    budget: MemoryBudget,
    feed: &str,
    path: Option<&str>,
    axis: DataType,
) -> Result<(Appender, Option<LatestExtract>)> {
    let journal = Journal::open(&config.journal_location(feed)?.for_dry_run()?)?;
    let options = LoadOptions { trust_order: true, ..LoadOptions::default() };
    let context = LoadContext::new(CommandContext::new(config, budget), &options);
    let mut batch =
        Batch::on(&context, feed, journal.snapshot().without_changes(), InputKind::Comparison(axis))?;
    LatestExtract::prepare(&mut batch)?;
    if let Some(path) = path {
        let files = discover(&path.into(), &std::env::current_dir()?, &config.stores)?;
        batch.read_files(FileRead { files: &files, ledger: None })?;
        if batch.records_read() == 0 {
            return Err(Error::input(format!("{path} has no rows"))
                .with_hint("give a file with the source's whole table"));
        }
    } else {
        let Some(postgres) = &batch.feed().postgres else {
            return Err(Error::usage(format!("the feed {feed} reads no PostgreSQL table to compare with"))
                .with_hint("name a file with the source's whole table: --against FILE"));
        };
        batch.read_blocks(&mut TableCopy::start(config, postgres, batch.feed())?)?;
    }
    let latest = LatestExtract::of(&mut batch, journal.snapshot())?;
    Ok((batch.into_appender(), latest))
}

fn result_columns(shared: &Schema, key_width: usize, labels: &Labels) -> SchemaRef {
    // An underscore keeps a name apart from a key column that has it too.
    let text = |name: &str| {
        let is_in_key = find_column(shared, name).is_some_and(|index| index < key_width);
        Arc::new(field(if is_in_key { format!("_{name}") } else { name.into() }, DataType::Utf8))
    };
    let mut fields = vec![text("difference")];
    fields.extend_from_slice(&shared.fields()[..key_width]);
    fields.extend(["column", "in_dimension", labels.value_column].map(text));
    Arc::new(Schema::new(fields))
}

/// The two sides, as [`interleave`] numbers them.
const DIMENSION: usize = 0;
const FILE: usize = 1;

struct Difference<'a> {
    kind: &'static str,
    /// The side and the row that have its key.
    key: (usize, usize),
    column: Option<&'a str>,
    in_dimension: Option<String>,
    in_file: Option<String>,
}

/// One column's values on one side.
struct Values<'a> {
    fingerprints: Vec<u64>,
    texts: ColumnFormatter<'a>,
}

impl<'a> Values<'a> {
    fn of(rows: &'a SortedBatch, name: &str) -> Result<Self> {
        let array = column(&rows.batch, name)?;
        Ok(Self {
            fingerprints: fingerprints(array.len(), [("", array)])?,
            texts: ColumnFormatter::of(array)?,
        })
    }
}

fn differences(
    stored: &SortedBatch,
    file: &SortedBatch,
    key_width: usize,
    schema: &SchemaRef,
    labels: &Labels,
) -> Result<RecordBatch> {
    let names = column_names(stored.batch.schema_ref());
    let mut columns = Vec::new();
    for name in &names[key_width..] {
        columns.push((name, Values::of(stored, name)?, Values::of(file, name)?));
    }
    let of_key = |kind, key| Difference { kind, key, column: None, in_dimension: None, in_file: None };
    let mut found = Vec::new();
    for pair in
        (0..stored.len()).merge_join_by(0..file.len(), |&a, &b| stored.keys.value(a).cmp(file.keys.value(b)))
    {
        match pair {
            EitherOrBoth::Left(row) => found.push(of_key("only in dimension", (DIMENSION, row))),
            EitherOrBoth::Right(row) if row > 0 && file.keys.value(row - 1) == file.keys.value(row) => {
                found.push(of_key(labels.repeated, (FILE, row)));
            }
            EitherOrBoth::Right(row) => found.push(of_key(labels.only_there, (FILE, row))),
            EitherOrBoth::Both(stored_row, file_row) => {
                for (name, in_dimension, in_file) in &columns {
                    if in_dimension.fingerprints[stored_row] != in_file.fingerprints[file_row] {
                        found.push(Difference {
                            column: Some(name),
                            in_dimension: in_dimension.texts.get(stored_row),
                            in_file: in_file.texts.get(file_row),
                            ..of_key("differs", (DIMENSION, stored_row))
                        });
                    }
                }
            }
        }
    }
    let texts = |text_of: for<'d> fn(&'d Difference) -> Option<&'d str>| -> ArrayRef {
        Arc::new(found.iter().map(text_of).collect::<StringArray>())
    };
    let keys = found.iter().map(|difference| difference.key).collect_vec();
    let mut arrays = vec![texts(|difference| Some(difference.kind))];
    for name in &names[..key_width] {
        arrays.push(interleave(&[column(&stored.batch, name)?, column(&file.batch, name)?], &keys)?);
    }
    arrays.push(texts(|difference| difference.column));
    arrays.push(texts(|difference| difference.in_dimension.as_deref()));
    arrays.push(texts(|difference| difference.in_file.as_deref()));
    Ok(RecordBatch::try_new(schema.clone(), arrays)?)
}
