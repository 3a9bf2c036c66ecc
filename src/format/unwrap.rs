//! Takes the row, or the list of rows, out of the member that the feed's `unwrap` names.
//!
//! What is found there goes to the parser of the feed's format, so it may be a change event too. Of the
//! members around it, those that the feed's options read are passed on beside each row.

use itertools::Itertools;

use super::collector::{ChangeMetadata, Collector, OuterMember};
use super::json::{Fields, JsonCursor};
use super::json_records::{RecordParser, format_parser};
use super::members::{member_at, path_within};
use super::records::Problem;
use super::scalar::Value;
use crate::error::{Error, nearest};

pub struct Unwrap<'a> {
    path: String,
    parser: Box<dyn RecordParser<'a> + 'a>,
    /// The members of the record at hand, each with its JSON text.
    members: Vec<(std::borrow::Cow<'a, str>, &'a str)>,
}

impl<'a> RecordParser<'a> for Unwrap<'a> {
    fn parse(&mut self, json: &mut JsonCursor<'a>, out: &mut Collector) -> Result<(), Problem> {
        if !json.next_is_object() {
            // This passes over a null, and refuses anything else.
            return json.read_fields(&mut Fields::new());
        }
        let record = json.rest();
        self.members.clear();
        json.object(|json, name| {
            self.members.push((name, json.raw_value()?));
            Ok(())
        })?;
        self.note_outer_members(out);

        let content = self.find(&self.path);
        let has_empty_list = content.is_some_and(is_empty_list);
        out.empty_lists += u64::from(has_empty_list);
        if out.decoder().takes_only_empty_lists {
            return if has_empty_list {
                out.push(&ChangeMetadata::PLAIN_ROW, &Fields::new())
            } else {
                Ok(())
            };
        }
        let Some(content) = content else {
            if !out.decoder().reading.is_regular() {
                // A dump of the table has no reason to be wrapped as the feed is.
                return self.parser.parse(&mut JsonCursor::new(record), out);
            }
            return out.reject_if_kept(self.missing_member());
        };
        match content.as_bytes().first() {
            Some(b'{') => self.parser.parse(&mut JsonCursor::new(content), out),
            Some(b'[') => self.parse_list(content, record, out),
            Some(b'"') => parse_quoted(content, out),
            // The members around it may still make it a delete. If not, it is a row without a key.
            Some(b'n') => out.push(&ChangeMetadata::PLAIN_ROW, &Fields::new()),
            _ => out.reject_if_kept(Problem::with_value(&self.path, content, not_a_row())),
        }
    }
}

impl<'a> Unwrap<'a> {
    pub fn new(path: &str, parser: Box<dyn RecordParser<'a> + 'a>) -> Self {
        Self { path: path.into(), parser, members: Vec::new() }
    }

    fn find(&self, path: &str) -> Option<&'a str> {
        self.members.iter().find_map(|(name, json)| member_at(json, path_within(path, name)?))
    }

    fn note_outer_members(&self, out: &mut Collector) {
        let decoder = out.decoder();
        out.outer_members.clear();
        for (index, name) in decoder.read_names.iter().enumerate() {
            let Some(mut json) = self.find(name).or_else(|| self.find(decoder.source_name_of(name)?)) else {
                continue;
            };
            // `where` can ask whether the rows are there, but to copy them beside each row would be quadratic.
            if json != "null" && path_within(&self.path, name).is_some() {
                json = "true";
            }
            out.outer_members.push(OuterMember { index, json: json.into() });
        }
    }

    /// Each row is a record of its own: it has its own line, and can be bad by itself.
    fn parse_list(&mut self, list: &'a str, record: &'a str, out: &mut Collector) -> Result<(), Problem> {
        let list_start = list.as_ptr() as usize - record.as_ptr() as usize;
        let mut last_start = 0;
        JsonCursor::new(list).array(|json| {
            json.skip_white_space();
            let rest = json.rest();
            let start = list_start + json.position();
            out.advance_in_record(&record[last_start..start]);
            last_start = start;

            let mut row = JsonCursor::new(rest);
            match self.parser.parse(&mut row, out) {
                Ok(()) => json.advance(row.position()),
                Err(problem) => out.reject(problem, json.raw_value()?),
            }
            Ok(())
        })
    }

    fn missing_member(&self) -> Problem {
        let path = &self.path;
        let names: Vec<_> = self.members.iter().map(|(name, _)| name.to_string()).collect();
        let hint = match nearest(path, &names) {
            Some(similar) => format!("did you mean unwrap = \"{similar}\"?"),
            None => {
                format!("check `unwrap`; to pass over such records, add where = '\"{path}\" IS NOT NULL'")
            }
        };
        let others = if names.is_empty() { "none".into() } else { names.iter().take(20).join(", ") };
        Error::input(format!("the record has no member `{path}`; it has {others}")).with_hint(hint).into()
    }
}

/// Some writers put the row in a string. Its unescaped text lives too briefly for the block's parser to
/// borrow from, so another one reads it.
fn parse_quoted(quoted: &str, out: &mut Collector) -> Result<(), Problem> {
    let Value::Text(text) = JsonCursor::new(quoted).value()? else { return Ok(()) };
    let mut parser = format_parser(out);
    let mut json = JsonCursor::new(&text);
    if text.trim_start().starts_with('[') {
        json.array(|json| parser.parse(json, out))?;
    } else {
        parser.parse(&mut json, out)?;
    }
    json.finish()
}

/// Whether the JSON text is `[]`, also in a string.
fn is_empty_list(json: &str) -> bool {
    let inside = json.trim_matches('"').strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    inside.is_some_and(|inside| inside.trim_start().is_empty())
}

fn not_a_row() -> Error {
    Error::input("is neither a row nor a list of rows").with_hint("check `unwrap`")
}
