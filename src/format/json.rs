//! Walks JSON text without building a tree of it.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::collector::{Collector, Head};
use super::records::Problem;
use super::scalar::Value;
use crate::error::{Error, Result};

/// The members of an object, in their order.
pub type Fields<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

pub fn member<'f, 'a>(fields: &'f [(Cow<'a, str>, Value<'a>)], name: &str) -> Option<&'f Value<'a>> {
    fields.iter().find(|(own, _)| own == name).map(|(_, value)| value)
}

impl From<JiterError> for Problem {
    fn from(error: JiterError) -> Self {
        use JsonErrorType::{
            EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue,
            RecursionLimitExceeded,
        };
        let (is_cut_short, message, hint) = match error.error_type {
            JiterErrorType::JsonError(
                EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
            ) => (
                true,
                "the JSON record stops before its end".into(),
                "if the file is still being written, load again when it is complete",
            ),
            JiterErrorType::JsonError(RecursionLimitExceeded) => {
                (false, "the record nests more than 200 levels deep".into(), "send the value as a string")
            }
            other => (
                false,
                format!("this is not the JSON expected: {other}"),
                "correct the record, or check the feed's `format`",
            ),
        };
        Self { is_cut_short, ..Error::input(message).with_hint(hint).into() }
    }
}

pub struct Json<'a> {
    text: &'a str,
    /// Where in `text` the parser's own input starts.
    base: usize,
    parser: Jiter<'a>,
}

/// Borrows `decoded` from `text` if it lies within it, as it does when it had no escapes.
#[inline]
fn borrow_from<'a>(text: &'a str, decoded: &str) -> Cow<'a, str> {
    let start = (decoded.as_ptr() as usize).wrapping_sub(text.as_ptr() as usize);
    text.get(start..start.wrapping_add(decoded.len()))
        .map_or_else(|| decoded.to_owned().into(), Cow::Borrowed)
}

impl<'a> Json<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, base: 0, parser: Jiter::new(text.as_bytes()).with_allow_inf_nan() }
    }

    pub fn position(&self) -> usize {
        self.base + self.parser.current_index()
    }

    pub fn rest(&self) -> &'a str {
        self.text.get(self.position()..).unwrap_or_default()
    }

    /// Passes over `count` bytes without looking at them.
    pub fn advance(&mut self, count: usize) {
        self.base = self.position() + count;
        self.parser = Jiter::new(&self.text.as_bytes()[self.base..]).with_allow_inf_nan();
    }

    pub fn finish(&mut self) -> Result<(), Problem> {
        Ok(self.parser.finish()?)
    }

    pub fn is_object(&mut self) -> Result<bool, Problem> {
        Ok(self.parser.peek()? == Peek::Object)
    }

    /// The next value as it is written.
    #[inline]
    pub fn raw(&mut self) -> Result<&'a str, Problem> {
        let peek = self.parser.peek()?;
        let start = self.position();
        self.parser.known_skip(peek)?;
        Ok(&self.text[start..self.position()])
    }

    #[inline]
    pub fn value(&mut self) -> Result<Value<'a>, Problem> {
        let peek = self.parser.peek()?;
        let start = self.position();
        Ok(match peek {
            Peek::String => Value::Text(borrow_from(self.text, self.parser.known_str()?)),
            Peek::Null => self.parser.known_null().map(|()| Value::Null)?,
            Peek::True | Peek::False => Value::Bool(self.parser.known_bool(peek)?),
            Peek::Object | Peek::Array => Value::Json(self.raw()?),
            _ => {
                let length = self.parser.known_number_bytes(peek)?.len();
                Value::Number(&self.text[start..start + length])
            }
        })
    }

    /// Calls `read` with the name of each member of an object. It must consume the member's value.
    #[inline]
    pub fn object(
        &mut self,
        mut read: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let mut next = self.parser.next_object()?.map(|name| borrow_from(self.text, name));
        while let Some(name) = next {
            read(self, name)?;
            next = self.parser.next_key()?.map(|name| borrow_from(self.text, name));
        }
        Ok(())
    }

    /// Reads the members that are left of an object whose start was passed over.
    pub fn close_object(&mut self) -> Result<(), Problem> {
        while self.parser.next_key()?.is_some() {
            self.parser.next_skip()?;
        }
        Ok(())
    }

    /// Calls `read` before each item of an array; null counts as an empty one.
    pub fn array(&mut self, mut read: impl FnMut(&mut Self) -> Result<(), Problem>) -> Result<(), Problem> {
        if self.parser.peek()? == Peek::Null {
            return Ok(self.parser.known_null()?);
        }
        let mut next = self.parser.next_array()?;
        while next.is_some() {
            read(self)?;
            next = self.parser.array_step()?;
        }
        Ok(())
    }

    /// Puts an object's members in `fields`; null counts as an empty one.
    #[inline]
    pub fn fields(&mut self, fields: &mut Fields<'a>) -> Result<(), Problem> {
        fields.clear();
        if self.parser.peek()? == Peek::Null {
            return Ok(self.parser.known_null()?);
        }
        self.object(|json, name| json.value().map(|value| fields.push((name, value))))
    }

    /// As [`fields`](Self::fields), but the members of each named `inner` object go to a list of their own.
    pub fn split_fields(
        &mut self,
        outer: &mut Fields<'a>,
        mut inner: [(&str, &mut Fields<'a>); 2],
    ) -> Result<(), Problem> {
        outer.clear();
        inner.iter_mut().for_each(|(_, fields)| fields.clear());
        if !self.is_object()? {
            return self.fields(outer);
        }
        self.object(|json, name| match inner.iter_mut().find(|(own, _)| *own == name) {
            Some((_, fields)) => json.fields(fields),
            None => json.value().map(|value| outer.push((name, value))),
        })
    }
}

/// An object or array without spaces and with its members sorted, so that equal values have equal
/// text. Numbers keep their digits. The parser has already bounded the nesting.
pub fn canonical(text: &str) -> Result<String> {
    fn write(json: &mut Json, out: &mut String) -> Result<(), Problem> {
        let quote = |text: &str| serde_json::Value::from(text).to_string();
        match json.parser.peek()? {
            Peek::Object => {
                let mut members = Vec::new();
                json.object(|json, name| {
                    let mut member = quote(&name) + ":";
                    write(json, &mut member).map(|()| members.push(member))
                })?;
                members.sort();
                out.extend(["{", &members.join(","), "}"]);
            }
            Peek::Array => {
                let mut separator = "";
                out.push('[');
                json.array(|json| {
                    out.push_str(std::mem::replace(&mut separator, ","));
                    write(json, out)
                })?;
                out.push(']');
            }
            Peek::String => out.push_str(&quote(json.value()?.text())),
            _ => out.push_str(json.raw()?),
        }
        Ok(())
    }
    let mut out = String::with_capacity(text.len());
    write(&mut Json::new(text), &mut out).map_err(|problem| problem.error)?;
    Ok(out)
}

/// Reads the records of one format.
pub trait RecordReader<'a> {
    /// Consumes one record, and gives `out` the changes in it.
    fn read(&mut self, json: &mut Json<'a>, out: &mut Collector) -> Result<(), Problem>;
}

/// Each record is a row.
#[derive(Default)]
pub struct PlainRows<'a>(Fields<'a>);

impl<'a> RecordReader<'a> for PlainRows<'a> {
    fn read(&mut self, json: &mut Json<'a>, out: &mut Collector) -> Result<(), Problem> {
        json.fields(&mut self.0)?;
        if self.0.is_empty() { Ok(()) } else { out.push(&Head::default(), &self.0) }
    }
}

/// Reads every record of a block: one per line, spread over lines, or the items of an array.
pub fn read_records<'a>(
    text: &'a str,
    first_line: i64,
    mut reader: impl RecordReader<'a>,
    out: &mut Collector,
) {
    let mut json = Json::new(text);
    let (mut line, mut counted) = (first_line, 0);
    while !out.has_seen_enough() {
        let gap = json.rest().bytes().take_while(|byte| is_between_records(*byte)).count();
        let start = json.position() + gap;
        if start == text.len() {
            break;
        }
        json.advance(gap);
        line += memchr::memchr_iter(b'\n', &text.as_bytes()[counted..start]).count() as i64;
        (out.line, counted) = (line, start);
        if let Err(problem) = reader.read(&mut json, out) {
            // Carry on after the record if it is JSON at all, and else at the next line that could start one.
            let mut again = Json::new(&text[start..]);
            let next_line = || text[start..].find("\n{").unwrap_or(text.len() - start);
            let length = if again.raw().is_ok() && text[start..].starts_with('{') {
                again.position()
            } else {
                next_line()
            };
            out.reject(problem, &text[start..start + length]);
            json = Json::new(text);
            json.advance(start + length);
        }
    }
}

/// Also the brackets and commas of an array of records, and the separator of RFC 7464.
pub fn is_between_records(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b',' | b'[' | b']' | 0x1E)
}

/// The end of the last whole record in `bytes`, which start between records.
pub fn last_boundary(bytes: &[u8]) -> Option<usize> {
    // No string holds a line break, and within a value a comma would have to come between } and {.
    let between = memchr::memmem::rfind_iter(bytes, b"\n{")
        .take(64)
        .find(|&at| bytes[..at].trim_ascii_end().ends_with(b"}"));
    between.map(|at| at + 1).or_else(|| {
        let (mut end, mut start) = (None, 0);
        loop {
            start += bytes[start..].iter().take_while(|byte| is_between_records(**byte)).count();
            let mut parser = Jiter::new(&bytes[start..]).with_allow_inf_nan();
            match parser.next_skip().map_err(Problem::from) {
                Ok(()) if start + parser.current_index() < bytes.len() => start += parser.current_index(),
                // The decoder will say what is wrong with it.
                Err(problem) if !problem.is_cut_short => {
                    return memchr::memrchr(b'\n', bytes).map(|at| at + 1).or(end);
                }
                _ => return end,
            }
            end = Some(start);
        }
    })
}
