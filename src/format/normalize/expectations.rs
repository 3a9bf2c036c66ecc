//! The step of normalizing that checks each record against the feed's `expect`.

use super::Normalizer;
use crate::error::{Error, Result};
use crate::format::decoder::{Expectation, InputKind};
use crate::format::records::Problem;
use crate::model::change::Op;

impl Normalizer<'_> {
    /// As in SQL's CHECK, NULL passes. So does a record that did not send one of the values, and a delete.
    pub(super) fn check_expectations(&mut self) -> Result<()> {
        let decoder = self.decoder;
        if matches!(decoder.reading, InputKind::Comparison(_)) {
            return Ok(());
        }
        for Expectation { name, condition } in &decoder.expectations {
            let answers = self.answer(condition)?;
            if answers.false_count() == 0 {
                continue;
            }
            let unsent: Vec<_> = condition.columns().iter().map(|column| self.unsent_rows(column)).collect();
            let error = Error::input(name.clone()).with_hint(format!(
                "the feed expects {:?} of each record; correct this one, or set such records aside with on_error = \"quarantine\"",
                condition.text()
            ));
            let problem = Problem::from(error);
            for (row, answer) in answers.iter().enumerate() {
                let is_whole = || {
                    self.ops[row].is_some_and(Op::has_values) && !unsent.iter().any(|rows| rows.value(row))
                };
                if answer == Some(false) && is_whole() {
                    self.bad.push((row, problem.clone()));
                }
            }
        }
        Ok(())
    }
}
