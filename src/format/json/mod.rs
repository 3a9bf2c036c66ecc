//! Walks JSON text without building a tree of it.
//!
//! Every JSON parser in this folder drives a [`JsonCursor`], and gets values that borrow from the text.
//! The cursor scans punctuation, plain strings and plain numbers itself, since nearly all of a feed is
//! those. It leaves escapes, signs, exponents and nested values to jiter.

mod canonical;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType};

pub use self::canonical::canonical;
use super::records::Problem;
use super::scalar::Value;
use crate::error::{Error, Result};

/// The names and values of an object, in their order.
pub type Fields<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

pub fn get_field<'f, 'a>(fields: &'f [(Cow<'a, str>, Value<'a>)], name: &str) -> Option<&'f Value<'a>> {
    fields.iter().find(|(field_name, _)| field_name == name).map(|(_, value)| value)
}

/// JSON has no numbers for these, so they are written as strings.
pub fn non_finite_word(number: f64) -> &'static str {
    if number.is_nan() {
        "NaN"
    } else if number > 0.0 {
        "Infinity"
    } else {
        "-Infinity"
    }
}

pub struct JsonCursor<'a> {
    text: &'a str,
    position: usize,
}

impl<'a> JsonCursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, position: 0 }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn rest(&self) -> &'a str {
        self.text.get(self.position..).unwrap_or_default()
    }

    /// Passes over `count` bytes without looking at them.
    pub fn advance(&mut self, count: usize) {
        self.position += count;
    }

    /// Fails unless only white space is left.
    pub fn finish(&mut self) -> Result<(), Problem> {
        match self.peek() {
            None => Ok(()),
            Some(_) => Err(self.unexpected("the end")),
        }
    }

    pub fn skip_white_space(&mut self) {
        self.peek();
    }

    pub fn next_is_object(&mut self) -> bool {
        self.peek() == Some(b'{')
    }

    /// The next value as it is written.
    pub fn raw_value(&mut self) -> Result<&'a str, Problem> {
        self.skip_white_space();
        let start = self.position;
        self.with_jiter(Jiter::next_skip)?;
        Ok(&self.text[start..self.position])
    }

    #[inline(always)]
    pub fn value(&mut self) -> Result<Value<'a>, Problem> {
        match self.peek() {
            Some(b'"') => self.string().map(Value::Text),
            Some(b'{' | b'[') => self.raw_value().map(Value::Json),
            Some(b'n') if self.consume_word("null") => Ok(Value::Null),
            Some(b't') if self.consume_word("true") => Ok(Value::Bool(true)),
            Some(b'f') if self.consume_word("false") => Ok(Value::Bool(false)),
            _ => self.number().map(Value::Number),
        }
    }

    /// Calls `read_value` with the name of each field of an object. It must consume the field's value.
    #[inline]
    pub fn object(
        &mut self,
        read_value: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        self.expect(b'{', "an object")?;
        if self.consume(b'}') { Ok(()) } else { self.remaining_fields(read_value) }
    }

    /// Passes over the rest of an object, from the end of one of its values.
    pub fn close_object(&mut self) -> Result<(), Problem> {
        if !self.consume(b',') {
            return self.expect(b'}', "a comma or }");
        }
        self.remaining_fields(|json, _| {
            json.raw_value()?;
            Ok(())
        })
    }

    /// Calls `read_item` for each item of an array, which it must consume. Null counts as an empty array.
    pub fn array(
        &mut self,
        mut read_item: impl FnMut(&mut Self) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        if self.consume_null()? {
            return Ok(());
        }
        self.expect(b'[', "an array")?;
        if self.consume(b']') {
            return Ok(());
        }
        loop {
            read_item(self)?;
            if !self.consume(b',') {
                return self.expect(b']', "a comma or ]");
            }
        }
    }

    /// Replaces `fields` with those of the next object. Null counts as an empty object.
    #[inline]
    pub fn read_fields(&mut self, fields: &mut Fields<'a>) -> Result<(), Problem> {
        fields.clear();
        if self.consume_null()? {
            return Ok(());
        }
        self.object(|json, name| json.push_field(name, fields))
    }

    /// As [`read_fields`](Self::read_fields), but those of each named `nested` object go to their own list.
    pub fn read_nested_fields(
        &mut self,
        outer: &mut Fields<'a>,
        mut nested: [(&str, &mut Fields<'a>); 2],
    ) -> Result<(), Problem> {
        outer.clear();
        for (_, fields) in &mut nested {
            fields.clear();
        }
        if !self.next_is_object() {
            return self.read_fields(outer);
        }
        self.object(|json, name| match nested.iter_mut().find(|(nested_name, _)| *nested_name == name) {
            Some((_, fields)) => json.read_fields(fields),
            None => json.push_field(name, outer),
        })
    }

    /// Adds the next value to `fields`.
    #[inline(always)]
    pub fn push_field(&mut self, name: Cow<'a, str>, fields: &mut Fields<'a>) -> Result<(), Problem> {
        fields.push((name, self.value()?));
        Ok(())
    }

    /// Reads from a field's name up to the end of its object.
    #[inline]
    fn remaining_fields(
        &mut self,
        mut read_value: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        loop {
            if self.peek() != Some(b'"') {
                return Err(self.unexpected("a name in quotes"));
            }
            let name = self.string()?;
            self.expect(b':', "a colon")?;
            read_value(self, name)?;
            if !self.consume(b',') {
                return self.expect(b'}', "a comma or }");
            }
        }
    }

    /// The string whose opening quote is next.
    #[inline(always)]
    fn string(&mut self) -> Result<Cow<'a, str>, Problem> {
        let start = self.position + 1;
        let Some(length) = plain_string_length(&self.text.as_bytes()[start..]) else {
            return self.with_jiter(|parser| Ok(parser.next_str()?.to_owned().into()));
        };
        self.position = start + length + 1;
        Ok(self.text[start..start + length].into())
    }

    #[inline(always)]
    fn number(&mut self) -> Result<&'a str, Problem> {
        let start = self.position;
        let Some(length) = plain_number_length(&self.text.as_bytes()[start..]) else {
            return self.raw_value();
        };
        self.position += length;
        Ok(&self.text[start..start + length])
    }

    /// Moves to the next byte that is not white space, and returns it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.position) {
                Some(&byte) if byte > b' ' => return Some(byte),
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.position += 1,
                byte => return byte.copied(),
            }
        }
    }

    /// Passes over `byte` if it is next, and says whether it was.
    #[inline]
    fn consume(&mut self, byte: u8) -> bool {
        // Most feeds have no white space, and looking for it first costs a third of the time.
        let is_next = self.text.as_bytes().get(self.position) == Some(&byte) || self.peek() == Some(byte);
        if is_next {
            self.position += 1;
        }
        is_next
    }

    #[inline(always)]
    fn consume_word(&mut self, word: &str) -> bool {
        let is_next = self.text.as_bytes()[self.position..].starts_with(word.as_bytes());
        if is_next {
            self.position += word.len();
        }
        is_next
    }

    fn consume_null(&mut self) -> Result<bool, Problem> {
        Ok(self.peek() == Some(b'n') && self.value()?.is_null())
    }

    #[inline]
    fn expect(&mut self, byte: u8, expected: &str) -> Result<(), Problem> {
        if self.consume(byte) { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    #[cold]
    fn unexpected(&self, expected: &str) -> Problem {
        if self.rest().is_empty() {
            return cut_short();
        }
        let found: String = self.rest().chars().take(20).take_while(|&c| c != '\n').collect();
        malformed(format!("expected {expected} at {found:?}"))
    }

    #[inline(never)]
    fn with_jiter<T>(
        &mut self,
        read: impl FnOnce(&mut Jiter<'a>) -> Result<T, JiterError>,
    ) -> Result<T, Problem> {
        let mut parser = Jiter::new(self.rest().as_bytes()).with_allow_inf_nan();
        let value = read(&mut parser)?;
        self.position += parser.current_index();
        Ok(value)
    }
}

/// The length of a string up to its closing quote, found eight bytes at a time. `None` if the string has
/// an escape or a control character, or ends in the last few bytes of the text.
#[inline]
fn plain_string_length(bytes: &[u8]) -> Option<usize> {
    let (words, _) = bytes.as_chunks::<8>();
    for (word_index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let stops = bytes_equal_to(word, b'"') | bytes_equal_to(word, b'\\') | bytes_below(word, b' ');
        if stops != 0 {
            let length = 8 * word_index + stops.trailing_zeros() as usize / 8;
            return if bytes[length] == b'"' { Some(length) } else { None };
        }
    }
    None
}

/// Sets the high bit of the first byte of `word` that is less than `limit`. Later bytes may be set wrongly.
#[inline(always)]
fn bytes_below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(in_every_byte(limit)) & !word & in_every_byte(0x80)
}

#[inline(always)]
fn bytes_equal_to(word: u64, byte: u8) -> u64 {
    bytes_below(word ^ in_every_byte(byte), 1)
}

#[inline(always)]
fn in_every_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// The length of a number without sign or exponent, if a comma or the end of its object follows at once.
#[inline(always)]
fn plain_number_length(bytes: &[u8]) -> Option<usize> {
    let mut length = count_digits(bytes)?;
    if length > 1 && bytes[0] == b'0' {
        return None;
    }
    if bytes[length] == b'.' {
        length += 1 + count_digits(&bytes[length + 1..])?;
    }
    if matches!(bytes[length], b',' | b'}') { Some(length) } else { None }
}

/// `None` unless `bytes` begin with digits, and go on after them.
#[inline(always)]
fn count_digits(bytes: &[u8]) -> Option<usize> {
    bytes.iter().position(|byte| !byte.is_ascii_digit()).filter(|&count| count > 0)
}

impl From<JiterError> for Problem {
    fn from(error: JiterError) -> Self {
        match error.error_type {
            JiterErrorType::JsonError(
                JsonErrorType::EofWhileParsingList
                | JsonErrorType::EofWhileParsingObject
                | JsonErrorType::EofWhileParsingString
                | JsonErrorType::EofWhileParsingValue,
            ) => cut_short(),
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => too_deep(),
            other => malformed(other),
        }
    }
}

fn cut_short() -> Problem {
    let error = Error::input("the JSON record stops before its end")
        .with_hint("if the file is still being written, load again when it is complete");
    Problem::cut_short(error)
}

fn too_deep() -> Problem {
    Error::input("a value nests more than 200 levels deep").with_hint("send the value as a string").into()
}

fn malformed(reason: impl std::fmt::Display) -> Problem {
    Error::input(format!("the record is not the JSON that it should be: {reason}"))
        .with_hint("correct it, or check the feed's `format`")
        .into()
}
