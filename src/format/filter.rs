//! Decides which records the feed's `where` passes over.
//!
//! A record that is passed over must leave no trace: no bad value, no new column, and no say in a
//! column's type. So text is parsed twice. The first [`Pass`] collects only the columns that the
//! condition reads, and the second takes the records that it kept. Rows that come with their types
//! are parsed once, and [filtered](RecordFilter::apply) afterwards.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::decoder::Decoder;
use super::records::{Problem, Records};
use crate::config::{Feed, Format};
use crate::error::{Error, ErrorKind, Result};
use crate::model::arrays::{batch_of, column_names, find_column, named_columns, same_name};
use crate::model::change::Op;
use crate::model::expression::Expression;

/// What a parser is to collect from a block.
#[derive(Clone, Copy)]
pub enum Pass<'a> {
    Everything,
    /// Only the columns that the filter reads, of every record that it judges.
    FilterInputs(&'a RecordFilter),
    /// The filter's verdict on each of those records.
    Kept(&'a [Verdict]),
}

impl Pass<'_> {
    pub fn takes_column(self, name: &str) -> bool {
        match self {
            Self::FilterInputs(filter) => filter.reads(name),
            Self::Everything | Self::Kept(_) => true,
        }
    }
}

#[derive(Clone)]
pub enum Verdict {
    Keep,
    PassOver,
    /// The condition cannot be worked out, so the record is bad.
    Fail(Box<Problem>),
}

impl Verdict {
    pub fn is_passed_over(&self) -> bool {
        matches!(self, Self::PassOver)
    }
}

pub struct RecordFilter {
    condition: Expression,
    /// The conditions that mark a delete or truncate, which may lack the values that `condition` reads.
    removals: Vec<Expression>,
    is_inverted: bool,
}

impl RecordFilter {
    pub fn of(feed: &Feed, format: Format) -> Result<Option<Self>> {
        let Some(condition) = Feed::expression("where", feed.filter.as_ref())? else { return Ok(None) };
        let mut removals = Vec::new();
        removals.extend(Feed::expression("delete_when", feed.delete_when.as_ref())?);
        removals.extend(Feed::expression("truncate_when", feed.truncate_when.as_ref())?);
        if format == Format::Dms {
            removals.push(Expression::parse("format", &"Op = 'D'".into())?);
        }
        Ok(Some(Self { condition, removals, is_inverted: false }))
    }

    /// One that keeps just the records which this one passes over.
    pub fn inverted(self) -> Self {
        Self { is_inverted: true, ..self }
    }

    pub fn is_inverted(&self) -> bool {
        self.is_inverted
    }

    pub fn condition(&self) -> &Expression {
        &self.condition
    }

    /// Whether it reads the column, or a member of it.
    pub fn reads(&self, name: &str) -> bool {
        let mut inputs = self.removals.iter().chain([&self.condition]).flat_map(Expression::columns);
        inputs.any(|input| same_name(input, name) || same_name(super::members::root_of(input), name))
    }

    /// Takes the records that fail the condition out, and returns how many those are.
    pub fn apply(&self, records: &mut Records, decoder: &Decoder) -> Result<u64> {
        let verdicts = self.judge(records, decoder)?;
        for (row, verdict) in verdicts.iter().enumerate() {
            if let Verdict::Fail(problem) = verdict {
                records.bad.push((row, problem.as_ref().clone()));
            }
        }
        let is_kept: BooleanArray = verdicts.iter().map(|verdict| Some(!verdict.is_passed_over())).collect();
        records.retain(&is_kept)?;
        Ok(is_kept.false_count() as u64)
    }

    /// One verdict for each of the `records`.
    pub fn judge(&self, records: &Records, decoder: &Decoder) -> Result<Vec<Verdict>> {
        let mut verdicts = self.judge_by_condition(records, decoder)?;
        if self.is_inverted {
            for verdict in &mut verdicts {
                *verdict = if verdict.is_passed_over() { Verdict::Keep } else { Verdict::PassOver };
            }
        }
        Ok(verdicts)
    }

    fn judge_by_condition(&self, records: &Records, decoder: &Decoder) -> Result<Vec<Verdict>> {
        let rows = records.lines.len();
        let columns = [column_names(records.values.schema_ref()), records.absent_members.clone()].concat();
        if let Err(error) = self.condition.check_columns(&columns) {
            // A dump need not have the columns by which the feed tells its kinds of records apart.
            if !decoder.reading.is_regular() {
                return Ok(vec![Verdict::Keep; rows]);
            }
            if records.has_header && records.envelope.is_none() {
                return Err(
                    error.with_hint("check its spelling, and put text in 'single quotes'; each file must have the columns that `where` reads")
                );
            }
        }

        let inputs = self.inputs(&records.values)?;
        let mut answers = Vec::with_capacity(rows);
        self.answer(&inputs, 0..rows, &mut answers)?;
        self.answer_again_for_misfits(&inputs, records, &mut answers)?;

        let is_removal = self.removals_among(&records.values);
        let mut verdicts = Vec::with_capacity(rows);
        for (row, answer) in answers.into_iter().enumerate() {
            let op = records.envelope.as_ref().and_then(|envelope| envelope.ops[row]);
            verdicts.push(match answer {
                // A log's delete has no values to go by, and one of an unknown key does no harm.
                _ if op.is_some_and(|op| !Op::has_values(op)) => Verdict::Keep,
                Ok(Some(true)) => Verdict::Keep,
                Ok(None) if is_removal[row] || decoder.partial || self.lacks_input(records, row) => {
                    Verdict::Keep
                }
                Ok(_) => Verdict::PassOver,
                Err(mut problem) => {
                    problem.error = decoder.redact(&self.condition, problem.error);
                    Verdict::Fail(problem)
                }
            });
        }
        Ok(verdicts)
    }

    /// The columns for the condition. One that it takes for text, as in `id <> 'Total'`, is given as text
    /// whatever its type.
    fn inputs(&self, values: &RecordBatch) -> Result<RecordBatch> {
        let names = self.condition.columns();
        // The fewest that make the condition valid: none, then each by itself, then all.
        let mut choices: Vec<&[String]> = vec![&[]];
        choices.extend(names.chunks(1));
        choices.push(names);
        for text_columns in choices {
            let fits = with_text_columns(&values.slice(0, 0), text_columns)
                .and_then(|no_rows| self.condition.test_or_null(&no_rows));
            if fits.is_ok() {
                return with_text_columns(values, text_columns);
            }
        }
        Ok(values.clone())
    }

    /// Adds the answers for some `rows`. A failure is narrowed down to its row by halves.
    fn answer(&self, inputs: &RecordBatch, rows: Range<usize>, answers: &mut Vec<Answer>) -> Result<()> {
        match self.condition.test_or_null(&inputs.slice(rows.start, rows.len())) {
            Ok(found) => answers.extend(found.iter().map(Ok)),
            Err(error) if error.kind() != ErrorKind::Input || rows.is_empty() => return Err(error),
            Err(error) if rows.len() == 1 => answers.push(Err(self.failure(error))),
            Err(_) => {
                let middle = rows.start + rows.len() / 2;
                self.answer(inputs, rows.start..middle, answers)?;
                self.answer(inputs, middle..rows.end, answers)?;
            }
        }
        Ok(())
    }

    /// A value that does not fit its column's type is NULL there, so the condition gets it as it was written.
    fn answer_again_for_misfits(
        &self,
        inputs: &RecordBatch,
        records: &Records,
        answers: &mut [Answer],
    ) -> Result<()> {
        let is_read = |name: &String| self.condition.columns().iter().any(|input| same_name(input, name));
        let mut misfits: Vec<_> =
            records.bad.iter().filter(|(_, problem)| problem.column.as_ref().is_some_and(is_read)).collect();
        misfits.sort_by_key(|(row, _)| *row);
        for of_row in misfits.chunk_by(|(a, _), (b, _)| a == b) {
            let (row, first_problem) = of_row[0];
            let mut columns = named_columns(&inputs.slice(*row, 1));
            for (_, problem) in of_row {
                let name = problem.column.as_deref().unwrap_or_default();
                if let Some(index) = find_column(inputs.schema_ref(), name) {
                    columns[index].1 = Arc::new(StringArray::from(vec![problem.value.as_deref()]));
                }
            }
            answers[*row] = match self.condition.test_or_null(&batch_of(columns)?) {
                Ok(found) => Ok(found.iter().next().flatten()),
                Err(_) => Err(Box::new(first_problem.clone())),
            };
        }
        Ok(())
    }

    fn failure(&self, error: Error) -> Box<Problem> {
        Box::new(Problem { column: self.condition.columns().first().cloned(), ..error.into() })
    }

    /// Whether each row is a delete or truncate. Where that cannot be told it counts as one, and so is
    /// kept for the normalizer to look at.
    fn removals_among(&self, values: &RecordBatch) -> Vec<bool> {
        let mut is_removal = vec![false; values.num_rows()];
        for removal in &self.removals {
            let Ok(holds) = removal.test(values) else { return vec![true; values.num_rows()] };
            for row in holds.values().set_indices() {
                is_removal[row] = true;
            }
        }
        is_removal
    }

    /// Whether a change left out a column that the condition reads, because its value stayed the same.
    fn lacks_input(&self, records: &Records, row: usize) -> bool {
        let Some(envelope) = &records.envelope else { return false };
        if !records.has_header {
            return false;
        }
        let mut unsent: Vec<String> = Vec::new();
        if envelope.unsent.is_valid(row) {
            unsent = serde_json::from_str(envelope.unsent.value(row)).unwrap_or_default();
        }
        self.condition.columns().iter().any(|input| {
            find_column(records.values.schema_ref(), input).is_none()
                || unsent.iter().any(|name| same_name(name, input))
        })
    }
}

/// True, false or NULL.
type Answer = Result<Option<bool>, Box<Problem>>;

fn with_text_columns(values: &RecordBatch, names: &[String]) -> Result<RecordBatch> {
    if names.is_empty() || values.num_columns() == 0 {
        return Ok(values.clone());
    }
    let mut columns = named_columns(values);
    for (name, array) in &mut columns {
        if array.as_string_opt::<i32>().is_none() && names.iter().any(|wanted| same_name(wanted, name)) {
            *array = cast(array, &DataType::Utf8)?;
        }
    }
    batch_of(columns)
}
