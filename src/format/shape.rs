//! Makes changes of records, in one way for every format: types, derived columns, and what each
//! change does, when, and in which order.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int32Array, Int64Array, RecordBatch,
    RecordBatchOptions, StringArray, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch, nullif};
use arrow::datatypes::{DataType, Schema};

use super::convert::{Converter, INSTANT};
use super::decoder::{Context, Reading};
use super::history;
use super::records::{Envelope, Problem, Records};
use crate::config::Format;
use crate::error::{Error, ErrorKind, Result, nearest};
use crate::model::arrays::{
    batch_of, column_names, field, find_column, from_integers, integers, same_name, show, value_at,
};
use crate::model::change::{self, Op, is_own_column, with_unsent};
use crate::model::expression::Expression;
use crate::model::gather::repeated;
use crate::model::order::{self, BOOTSTRAP};
use crate::model::time::{MICROS_PER_DAY, format_micros};
use crate::model::types::{ColumnType, storable, timestamp};

pub struct Shaped {
    pub changes: RecordBatch,
    pub bad: Vec<BadRow>,
    pub excluded: Vec<String>,
}

pub struct BadRow {
    pub row: usize,
    pub problem: Problem,
    /// The row's values as JSON.
    pub values: String,
    pub key: Option<Vec<u8>>,
}

/// Records on their way to becoming changes.
pub struct Shaping<'a> {
    pub context: &'a Context<'a>,
    pub values: RecordBatch,
    pub lines: Vec<i64>,
    pub bad: Vec<(usize, Problem)>,
    /// `None` for a record that is to be left out.
    pub ops: Vec<Option<Op>>,
    unsent: StringArray,
    envelope: Option<Envelope>,
}

/// When each change happened, and its place in the order.
pub struct Placed {
    pub times: ArrayRef,
    pub sequences: BinaryArray,
}

pub fn shape(records: Records, context: &Context, origin: &str) -> Result<Shaped> {
    let Records { values, lines, mut envelope, has_header, bad } = records;
    let (decoder, rows) = (context.decoder, lines.len());
    let plain = if matches!(decoder.reading, Reading::Changes | Reading::Extract(_)) {
        Op::Update
    } else {
        Op::Bootstrap
    };
    let ops = envelope
        .as_mut()
        .map_or_else(|| vec![Some(plain); rows], |envelope| std::mem::take(&mut envelope.ops));
    let unsent =
        envelope.as_ref().map_or_else(|| StringArray::new_null(rows), |envelope| envelope.unsent.clone());
    let mut shaping = Shaping { context, values, lines, bad, ops, unsent, envelope };

    shaping.apply_types()?;
    shaping.derive(has_header)?;
    shaping.apply_conditions()?;
    let key = shaping.key_columns()?;
    let mut extra = Vec::new();
    let placed = match &decoder.reading {
        Reading::Changes => shaping.place()?,
        Reading::Extract(time) => {
            at_one_time(*time, &timestamp(), rows, |out| order::push_instant(out, *time))?
        }
        Reading::Bootstrap(time, axis) => at_one_time(*time, axis, rows, |out| out.push(BOOTSTRAP))?,
        Reading::History { valid_from, valid_to, id } => {
            history::unfold(&mut shaping, valid_from, valid_to, id.as_deref(), &mut extra)?
        }
    };
    shaping.finish(placed, &key, origin, has_header, extra)
}

fn at_one_time(time: i64, axis: &DataType, rows: usize, push: impl Fn(&mut Vec<u8>)) -> Result<Placed> {
    let mut sequence = Vec::new();
    push(&mut sequence);
    let sequences = repeated(&BinaryArray::from_iter_values([sequence]), rows)?.as_binary().clone();
    Ok(Placed { times: repeated(&from_integers(vec![time].into(), axis)?, rows)?, sequences })
}

impl Shaping<'_> {
    pub fn converter<'s>(&'s mut self, name: &'s str) -> Converter<'s> {
        Converter { name, dialect: &self.context.decoder.dialect, bad: &mut self.bad }
    }

    /// A column that the records lack is NULL.
    pub fn column(&self, name: &str) -> ArrayRef {
        let found = find_column(self.values.schema_ref(), name).map(|at| self.values.column(at).clone());
        found.unwrap_or_else(|| new_null_array(&DataType::Null, self.lines.len()))
    }

    fn set(&mut self, name: &str, array: ArrayRef) -> Result<()> {
        let (schema, mut arrays) = (self.values.schema(), self.values.columns().to_vec());
        let mut fields = schema.fields().to_vec();
        match find_column(&schema, name) {
            Some(at) if Arc::ptr_eq(&arrays[at], &array) => return Ok(()),
            Some(at) => {
                (fields[at], arrays[at]) = (field(fields[at].name(), array.data_type().clone()).into(), array)
            }
            None => {
                fields.push(field(name, array.data_type().clone()).into());
                arrays.push(array);
            }
        }
        let rows = RecordBatchOptions::new().with_row_count(Some(self.lines.len()));
        self.values = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &rows)?;
        Ok(())
    }

    fn apply_types(&mut self) -> Result<()> {
        let decoder = self.context.decoder;
        for (name, array) in
            column_names(self.values.schema_ref()).into_iter().zip(self.values.columns().to_vec())
        {
            if decoder.derives(&name) {
                continue;
            }
            let typed = match decoder.declared(&name) {
                Some(declared) => self.converter(&name).convert(&array, declared)?,
                None if decoder.is_time(&name) && *array.data_type() == DataType::Utf8 => {
                    self.converter(&name).convert(&array, &INSTANT)?
                }
                None if decoder.sequence.has(&name) => self.converter(&name).parse_sequence(&array)?,
                None => continue,
            };
            self.set(&name, typed)?;
        }
        Ok(())
    }

    /// A value that is derived from unsent ones counts as not sent either.
    fn derive(&mut self, has_header: bool) -> Result<()> {
        let decoder = self.context.decoder;
        for (name, expression) in &decoder.derive {
            let inputs: Vec<_> =
                expression.columns().iter().filter(|input| !decoder.key.has(input)).collect();
            let unsent = inputs.iter().map(|input| self.unsent_rows(input, has_header)).collect::<Vec<_>>();
            let lacking =
                unsent.iter().cloned().reduce(|a, b| &a | &b).filter(|rows| rows.count_set_bits() > 0);
            let mut array =
                expression.evaluate(&self.values).map_err(|error| self.discreetly(expression, error))?;
            array = self.converter(name).cast(&array, &storable(array.data_type()))?;
            if let Some(lacking) = lacking {
                let is_partly_sent = |row: &usize| {
                    unsent.iter().any(|rows| !rows.value(*row)) && self.ops[*row].is_some_and(Op::has_values)
                };
                let error = Error::input("some of the columns that it is derived from were not sent")
                    .with_hint("derive it from one column, or compute it in your queries instead");
                let problem = Problem::in_column(name, error);
                self.bad
                    .extend(lacking.set_indices().filter(is_partly_sent).map(|row| (row, problem.clone())));
                self.unsent = with_unsent(&self.unsent, std::slice::from_ref(name), |row| lacking.value(row));
                array = nullif(&array, &BooleanArray::new(lacking, None))?;
            }
            if let Some(declared) = decoder.declared(name) {
                array = self.converter(name).convert(&array, declared)?;
            }
            self.set(name, array)?;
        }
        Ok(())
    }

    /// The records that did not send the column.
    fn unsent_rows(&self, name: &str, has_header: bool) -> BooleanBuffer {
        let is_absent = has_header && find_column(self.values.schema_ref(), name).is_none();
        let nulls = self.column(name).logical_nulls();
        let is_listed = |list: &str| {
            serde_json::from_str::<Vec<String>>(list)
                .is_ok_and(|names| names.iter().any(|own| same_name(own, name)))
        };
        BooleanBuffer::collect_bool(self.lines.len(), |row| {
            nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
                && (is_absent
                    || self.context.decoder.partial
                    || (self.unsent.is_valid(row) && is_listed(self.unsent.value(row))))
        })
    }

    /// DataFusion's errors quote the value, which for an excluded column must go nowhere.
    fn discreetly(&self, expression: &Expression, error: Error) -> Error {
        match expression.columns().iter().find(|name| self.context.decoder.excludes(name)) {
            Some(name) if error.kind() == ErrorKind::Input => Error::input(format!(
                "`{}` failed on a value of the excluded column `{name}`",
                expression.option()
            ))
            .with_hint("make the expression allow for every value, for example with try_cast"),
            _ => error,
        }
    }

    fn apply_conditions(&mut self) -> Result<()> {
        let decoder = self.context.decoder;
        let truncate_when =
            decoder.truncate_when.as_ref().filter(|_| matches!(decoder.reading, Reading::Changes));
        for (condition, op) in [(decoder.delete_when.as_ref(), Op::Delete), (truncate_when, Op::Truncate)] {
            let Some(condition) = condition else { continue };
            let holds =
                condition.test(&self.values).or_else(|error| self.test_row_by_row(condition, error))?;
            for row in holds.values().set_indices() {
                // A row that an extract marks as deleted is one that it lacks.
                let is_absent = matches!(decoder.reading, Reading::Extract(_) | Reading::History { .. });
                self.ops[row] = self.ops[row]
                    .filter(|_| !is_absent)
                    .map(|was| if was == Op::Truncate { was } else { op });
            }
        }
        Ok(())
    }

    /// Finds the rows that a condition fails on, so that the message can name them.
    fn test_row_by_row(&mut self, condition: &Expression, error: Error) -> Result<BooleanArray> {
        if error.kind() != ErrorKind::Input {
            return Err(error);
        }
        let answers = (0..self.lines.len()).map(|row| {
            let answer = condition.test(&self.values.slice(row, 1)).map_err(|error| {
                let column = condition.columns().first().cloned();
                self.bad.push((row, Problem { column, ..self.discreetly(condition, error).into() }));
            });
            Some(answer.is_ok_and(|answer| answer.value(0)))
        });
        Ok(answers.collect())
    }

    /// The key's columns, added where the records lack them. A truncate's key is NULL.
    fn key_columns(&mut self) -> Result<Vec<String>> {
        let truncates: BooleanArray = self.ops.iter().map(|op| Some(*op == Some(Op::Truncate))).collect();
        for name in self.context.decoder.key.iter() {
            let array = self.column(name);
            let error = Error::input("the key is NULL or missing").with_hint("give the record its key; a PostgreSQL table needs a replica identity for deletes to have one");
            let error = self.unless_absent(name, error);
            self.require(&array, |op| op != Op::Truncate, Problem::in_column(name, error));
            self.set(name, if truncates.true_count() > 0 { nullif(&array, &truncates)? } else { array })?;
        }
        Ok(self.context.decoder.key.to_vec())
    }

    /// For a column that no record has, the likelier cause is its name.
    fn unless_absent(&self, name: &str, error: Error) -> Error {
        let names = column_names(self.values.schema_ref());
        if name.contains('(') || names.iter().any(|own| same_name(own, name)) {
            return error;
        }
        let near = nearest(name, &names).map(|near| format!("did you mean `{near}`?"));
        error.with_hint(near.unwrap_or_else(|| format!("the record has {}", names.join(", "))))
    }

    /// Rejects the changes that are `concerned` and have no value in `array`.
    pub fn require(&mut self, array: &ArrayRef, concerned: impl Fn(Op) -> bool, problem: Problem) {
        let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else { return };
        let missing =
            (0..array.len()).filter(|&row| nulls.is_null(row) && self.ops[row].is_some_and(&concerned));
        self.bad.extend(missing.map(|row| (row, problem.clone())));
    }

    fn place(&mut self) -> Result<Placed> {
        let (decoder, rows, loaded_at) = (self.context.decoder, self.lines.len(), self.context.loaded_at);
        let is_plain = decoder.format == Format::Rows;
        let order_by: Vec<_> = decoder.sequence.iter().map(|name| self.column(name)).collect();
        for (name, array) in decoder.sequence.iter().zip(&order_by) {
            let error = Error::input("the sequence is NULL or missing")
                .with_hint("every change needs its place in the order; check `sequence`");
            // A format's deletes carry only their key, and then go by arrival.
            self.require(
                array,
                |op| is_plain || op.has_values(),
                Problem::in_column(name, self.unless_absent(name, error)),
            );
        }

        let (name, written) = match (&decoder.time, &order_by[..]) {
            (Some(time), _) if time.text().trim().eq_ignore_ascii_case("now()") => ("", None),
            (Some(time), _) => (
                time.text(),
                Some(time.evaluate(&self.values).map_err(|error| self.discreetly(time, error))?),
            ),
            (None, [only]) if is_plain => (decoder.sequence[0].as_str(), Some(only.clone())),
            _ => ("", None),
        };
        let counts =
            decoder.time.is_none() && written.as_ref().is_some_and(|array| array.data_type().is_numeric());
        let written = match written {
            Some(array) if counts => Some(self.converter(name).convert(&array, &ColumnType::Integer(64))?),
            Some(array) => Some(self.converter(name).convert(&array, &INSTANT)?),
            None => None,
        };
        if let Some(array) = written.as_ref().filter(|_| is_plain) {
            let error = Error::input("the time is NULL or missing").with_hint(
                "give every change a time, for example with time = \"coalesce(updated_at, created_at)\"",
            );
            self.require(array, |_| true, Problem::in_column(name, self.unless_absent(name, error)));
        }
        let written = written.map(|array| integers(&array)).transpose()?;
        let envelope = self.envelope.as_ref();
        let time_of = |row| {
            written
                .as_ref()
                .and_then(|times| value_at(times, row))
                .or_else(|| envelope?.times[row])
                .unwrap_or(loaded_at)
        };
        let times: Vec<i64> = (0..rows).map(time_of).collect();

        let columns = order_by.iter().map(order::Column::of).collect::<Result<Vec<_>>>()?;
        let logged = envelope.map(|envelope| &envelope.sequences);
        let missing: Vec<_> = order_by.iter().filter_map(|array| array.logical_nulls()).collect();
        let sequences =
            order::encode_rows(rows, |out, row| match logged.filter(|logged| logged.is_valid(row)) {
                _ if missing.iter().any(|nulls| nulls.is_null(row)) => {}
                _ if !columns.is_empty() => columns.iter().for_each(|column| column.push(out, row)),
                Some(logged) => out.extend_from_slice(logged.value(row)),
                None => order::push_instant(out, times[row]),
            })?;

        let is_ordered_by_time = match &decoder.sequence[..] {
            [] => is_plain,
            [only] => decoder.is_time(only) || (is_plain && decoder.time.is_none()),
            _ => false,
        };
        for row in (0..rows).filter(|&row| !is_ordered_by_time && times[row] > loaded_at + MICROS_PER_DAY) {
            let error = Error::input(
                "is more than a day in the future, and would hold back every later change of its key",
            );
            let problem = Problem::with_value(
                if name.is_empty() { "time" } else { name },
                format_micros(times[row]),
                error.with_hint("correct the time, or check its unit and zone"),
            );
            self.bad.push((row, problem));
        }
        Ok(Placed {
            times: from_integers(times.into(), &if counts { DataType::Int64 } else { timestamp() })?,
            sequences,
        })
    }

    /// The old key of each move that comes right after its delete.
    fn old_keys(&self, key: &[ArrayRef], sequences: &BinaryArray) -> Result<ArrayRef> {
        let rows = self.lines.len();
        if !self.ops.contains(&Some(Op::Move)) {
            return Ok(Arc::new(BinaryArray::new_null(rows)));
        }
        let keys = order::encode(key)?;
        let follows_delete = |row: usize| {
            row > 0
                && self.ops[row - 1..=row] == [Some(Op::Delete), Some(Op::Move)]
                && sequences.value(row - 1) == sequences.value(row)
        };
        Ok(Arc::new(
            (0..rows).map(|row| follows_delete(row).then(|| keys.value(row - 1))).collect::<BinaryArray>(),
        ))
    }

    fn finish(
        mut self,
        placed: Placed,
        key: &[String],
        origin: &str,
        has_header: bool,
        extra: Vec<(String, ArrayRef)>,
    ) -> Result<Shaped> {
        let (decoder, rows) = (self.context.decoder, self.lines.len());
        let key: Vec<_> = key.iter().map(|name| self.column(name)).collect();
        let actors =
            match (&decoder.actor, self.envelope.as_ref().and_then(|envelope| envelope.actors.clone())) {
                (Some(actor), _) => cast(&actor.evaluate(&self.values)?, &DataType::Utf8)?,
                (None, actors) => Arc::new(
                    actors
                        .filter(|actors| actors.len() == rows)
                        .unwrap_or_else(|| StringArray::new_null(rows)),
                ),
            };
        let old_keys = self.old_keys(&key, &placed.sequences)?;
        let named =
            column_names(self.values.schema_ref()).into_iter().zip(self.values.columns().iter().cloned());
        let (excluded, mut columns): (Vec<_>, Vec<_>) = named.partition(|(name, _)| decoder.excludes(name));
        if let Some((name, _)) = columns.iter().find(|(name, _)| name.is_empty() || is_own_column(name)) {
            return Err(Error::usage(format!("the journal cannot hold a column called `{name}`"))
                .with_hint(format!("give the feed rename = {{ \"{name}\" = \"source{name}\" }}")));
        }
        let bad = self.bad_rows(&key, &columns)?;
        let unsent: ArrayRef = if decoder.partial {
            let nulls: Vec<_> = columns.iter().filter_map(|(_, array)| array.logical_nulls()).collect();
            let is_partial = |row: usize| {
                nulls.iter().any(|nulls| nulls.is_null(row)) && self.ops[row].is_some_and(Op::has_values)
            };
            Arc::new(
                (0..rows).map(|row| is_partial(row).then_some(change::EVERY_NULL)).collect::<StringArray>(),
            )
        } else {
            Arc::new(self.unsent)
        };
        let ops: Vec<_> = self.ops.iter().map(|op| op.unwrap_or(Op::Update)).collect();
        let known = Int32Array::from(vec![(has_header || decoder.partial).then_some(0)]);
        let loaded_at = from_integers(vec![self.context.loaded_at].into(), &timestamp())?;
        let own: [(&str, ArrayRef); 10] = [
            (change::OP, Op::to_array(&ops)?),
            (change::TIME, placed.times),
            (change::SEQUENCE, Arc::new(placed.sequences)),
            (change::UNSENT, unsent),
            (change::OLD_KEY, old_keys),
            (change::ACTOR, actors),
            (change::ORIGIN, repeated(&StringArray::from(vec![origin]), rows)?),
            (change::LOADED_AT, repeated(&loaded_at, rows)?),
            (change::LINE, Arc::new(Int64Array::from(self.lines))),
            (change::KNOWN, repeated(&known, rows)?),
        ];
        let is_filled = |(_, array): &(&str, ArrayRef)| rows == 0 || array.null_count() < rows;
        columns.extend(
            own.into_iter().filter(is_filled).map(|(name, array)| (name.to_owned(), array)).chain(extra),
        );
        let mut changes = batch_of(columns)?;
        if self.ops.contains(&None) {
            changes = filter_record_batch(&changes, &self.ops.iter().map(|op| Some(op.is_some())).collect())?;
        }
        Ok(Shaped { changes, bad, excluded: excluded.into_iter().map(|(name, _)| name).collect() })
    }

    /// Leaves out each bad row, and describes the first thing wrong with it.
    fn bad_rows(&mut self, key: &[ArrayRef], columns: &[(String, ArrayRef)]) -> Result<Vec<BadRow>> {
        let mut bad = std::mem::take(&mut self.bad);
        bad.sort_by_key(|(row, _)| *row);
        bad.retain(|(row, _)| self.ops[*row].take().is_some());
        bad.truncate(self.context.decoder.max_rejects.saturating_add(1).try_into().unwrap_or(usize::MAX));
        let describe = |(row, mut problem): (usize, Problem)| {
            if problem.column.as_ref().is_some_and(|name| self.context.decoder.excludes(name)) {
                problem.value = problem.value.map(|_| "(excluded)".into());
            }
            let sent =
                columns.iter().filter(|(_, array)| !array.data_type().is_null() && array.is_valid(row));
            let values: serde_json::Map<_, _> =
                sent.map(|(name, array)| (name.clone(), show(array, row).into())).collect();
            let key: Vec<_> = key.iter().map(|array| array.slice(row, 1)).collect();
            let key = key
                .iter()
                .all(|part| part.logical_null_count() == 0)
                .then(|| order::encode(&key))
                .transpose()?;
            Ok(BadRow {
                row,
                problem,
                values: serde_json::to_string(&values)?,
                key: key.map(|key| key.value(0).to_vec()),
            })
        };
        bad.into_iter().map(describe).collect()
    }

    /// Keeps the rows at `picks`, in that order, and only the columns that are `wanted`.
    pub fn rearrange(
        &mut self,
        picks: &arrow::array::UInt32Array,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let kept: Vec<_> = (0..self.values.num_columns())
            .filter(|&at| wanted(self.values.schema_ref().field(at).name()))
            .collect();
        self.values = arrow::compute::take_record_batch(&self.values.project(&kept)?, picks)?;
        self.lines = picks.values().iter().map(|&row| self.lines[row as usize]).collect();
        self.ops = picks.values().iter().map(|&row| self.ops[row as usize]).collect();
        self.unsent = arrow::compute::take(&self.unsent, picks, None)?.as_string().clone();
        Ok(())
    }
}
