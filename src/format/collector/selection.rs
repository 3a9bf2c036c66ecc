//! What the collector does with a record before it adds it, in a feed that has `where` or `unwrap`.

use super::{ChangeMetadata, Collector};
use crate::format::filter::{Pass, Verdict};
use crate::format::json::{Fields, JsonCursor};
use crate::format::members::root_of;
use crate::format::records::Problem;
use crate::model::arrays::same_name;

/// A member around an unwrapped row, which the feed's options read.
pub struct OuterMember {
    /// That of its name among the decoder's `read_names`.
    pub index: usize,
    pub json: String,
}

/// What a field of the row means to the feed's options.
pub(super) struct FieldUse {
    is_filter_input: bool,
    /// Which of the `read_names` start in it. The row's own field wins over a member around it.
    read_names: Vec<usize>,
}

impl Collector<'_> {
    /// Fails with `problem` unless `where` passes over a record that has only the members around its row.
    pub fn reject_if_kept(&mut self, problem: Problem) -> Result<(), Problem> {
        if matches!(self.pass, Pass::FilterInputs(_)) {
            return self.push(&ChangeMetadata::PLAIN_ROW, &Fields::new());
        }
        if self.next_verdict().is_passed_over() { Ok(()) } else { Err(problem) }
    }

    pub(super) fn push_selected(
        &mut self,
        metadata: &ChangeMetadata,
        fields: &Fields,
    ) -> Result<(), Problem> {
        self.last_op = Some(metadata.op);
        let takes_only_inputs = matches!(self.pass, Pass::FilterInputs(_));
        let mut failure = None;
        // The filter keeps every delete and truncate, so it need not see them.
        if metadata.op.has_values() {
            match self.next_verdict() {
                Verdict::Keep => {}
                Verdict::PassOver => return Ok(()),
                Verdict::Fail(problem) => failure = Some(*problem),
            }
        } else if takes_only_inputs {
            return Ok(());
        }
        if !takes_only_inputs && self.outer_members.is_empty() {
            return self.push_row(metadata, fields, fields.len(), failure);
        }

        let outer_members = std::mem::take(&mut self.outer_members);
        let pushed = self.push_with_members(metadata, fields, &outer_members, failure);
        self.outer_members = outer_members;
        pushed
    }

    fn push_with_members(
        &mut self,
        metadata: &ChangeMetadata,
        fields: &Fields,
        outer_members: &[OuterMember],
        failure: Option<Problem>,
    ) -> Result<(), Problem> {
        let pass = self.pass;
        let mut selected = Fields::with_capacity(fields.len() + outer_members.len());
        let mut shadowed = Vec::new();
        for (name, value) in fields {
            let field_use = self.use_of(name);
            shadowed.extend_from_slice(&field_use.read_names);
            if field_use.is_filter_input || !matches!(pass, Pass::FilterInputs(_)) {
                selected.push((name.as_ref().into(), value.clone()));
            }
        }
        let own_fields = selected.len();
        for member in outer_members.iter().filter(|member| !shadowed.contains(&member.index)) {
            let name = &self.decoder().read_names[member.index];
            if pass.takes_column(name) {
                selected.push((name.into(), JsonCursor::new(&member.json).value()?));
            }
        }
        self.push_row(metadata, &selected, own_fields, failure)
    }

    fn next_verdict(&mut self) -> Verdict {
        let Pass::Kept(verdicts) = self.pass else { return Verdict::Keep };
        self.pass = Pass::Kept(verdicts.get(1..).unwrap_or_default());
        verdicts.first().cloned().unwrap_or(Verdict::Keep)
    }

    fn use_of(&mut self, field_name: &str) -> &FieldUse {
        if !self.field_uses.contains_key(field_name) {
            let decoder = self.decoder();
            let name = decoder.name_of(field_name);
            let starts_in_it = |index: &usize| {
                let path = &decoder.read_names[*index];
                same_name(path, &name) || same_name(root_of(path), &name)
            };
            let field_use = FieldUse {
                is_filter_input: decoder.filter.as_ref().is_some_and(|filter| filter.reads(&name)),
                read_names: (0..decoder.read_names.len()).filter(starts_in_it).collect(),
            };
            self.field_uses.insert(field_name.into(), field_use);
        }
        &self.field_uses[field_name]
    }
}
