//! Writes a result in the formats for programs: CSV, JSON, JSON Lines, Markdown and Arrow.
//!
//! A result may be larger than the memory, so it is written as it comes. Its batches are encoded in
//! parallel, one for each thread at a time. The format for people is in `table`.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use arrow::json::writer::make_encoder;
use itertools::Itertools;
use rayon::prelude::*;

use super::args::Format;
use super::{arrow_stream, nested_json};
use crate::model::arrays::column_names;
use crate::model::text::{ColumnFormatter, markdown_cell};
use crate::{Result, Rows};

/// What CSV does with text that a spreadsheet would run as a formula.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Formulas {
    /// It puts `'` before it.
    Escaped,
    Verbatim,
}

pub fn write(rows: Rows, format: Format, formulas: Formulas, out: &mut impl Write) -> Result<()> {
    if format == Format::Arrow {
        return arrow_stream::write(rows, out);
    }
    write_header(&column_names(&rows.schema()), format, formulas, out)?;
    let mut has_rows = false;
    for batches in &rows.chunks(rayon::current_num_threads()) {
        let batches: Vec<_> = batches.collect::<Result<_>>()?;
        let texts: Vec<_> =
            batches.par_iter().map(|batch| encode(batch, format, formulas)).collect::<Result<_>>()?;
        for text in texts.iter().filter(|text| !text.is_empty()) {
            // Each row of a JSON array is encoded with a comma before it, which the first must not have.
            let is_first_in_array = format == Format::Json && !has_rows;
            out.write_all(if is_first_in_array { &text[1..] } else { text })?;
            has_rows = true;
        }
    }
    if format == Format::Json {
        writeln!(out, "{}]", if has_rows { "\n" } else { "" })?;
    }
    Ok(())
}

fn write_header(names: &[String], format: Format, formulas: Formulas, out: &mut impl Write) -> Result<()> {
    match format {
        Format::Csv => {
            let mut header = Vec::new();
            for (index, name) in names.iter().enumerate() {
                if index > 0 {
                    header.push(b',');
                }
                push_csv_field(&mut header, name, formulas);
            }
            header.push(b'\n');
            out.write_all(&header)?;
        }
        Format::Markdown => {
            let cells = names.iter().map(|name| markdown_cell(Some(name))).join(" | ");
            writeln!(out, "| {cells} |\n|{}", " --- |".repeat(names.len()))?;
        }
        Format::Json => write!(out, "[")?,
        Format::Jsonl | Format::Table | Format::Arrow => {}
    }
    Ok(())
}

fn encode(batch: &RecordBatch, format: Format, formulas: Formulas) -> Result<Vec<u8>> {
    match format {
        Format::Csv => encode_csv(batch, formulas),
        Format::Markdown => encode_markdown(batch),
        Format::Json => encode_json(batch, ",\n", ""),
        Format::Jsonl | Format::Table | Format::Arrow => encode_json(batch, "", "\n"),
    }
}

fn column_texts(batch: &RecordBatch) -> Result<Vec<ColumnFormatter<'_>>> {
    batch.columns().iter().map(|array| ColumnFormatter::of(array)).collect()
}

fn encode_csv(batch: &RecordBatch, formulas: Formulas) -> Result<Vec<u8>> {
    let columns = column_texts(batch)?;
    // A number such as -1e5 looks like a formula, but must stay a number.
    let column_formulas: Vec<_> = batch
        .columns()
        .iter()
        .map(|array| if array.data_type().is_primitive() { Formulas::Verbatim } else { formulas })
        .collect();
    let mut out = Vec::new();
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        for (index, column) in columns.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if !column.is_null(row) {
                text.clear();
                column.write(row, &mut text);
                push_csv_field(&mut out, &text, column_formulas[index]);
            }
        }
        out.push(b'\n');
    }
    Ok(out)
}

fn push_csv_field(out: &mut Vec<u8>, text: &str, formulas: Formulas) {
    let escape = if formulas == Formulas::Escaped && is_formula(text) { "'" } else { "" };
    if needs_quotes(text) {
        out.extend_from_slice(format!("\"{escape}{}\"", text.replace('"', "\"\"")).as_bytes());
    } else {
        out.extend_from_slice(escape.as_bytes());
        out.extend_from_slice(text.as_bytes());
    }
}

/// An empty text is quoted, so that it differs from NULL.
fn needs_quotes(text: &str) -> bool {
    text.is_empty() || text.bytes().any(|byte| matches!(byte, b',' | b';' | b'"' | b'\n' | b'\r' | b'\t'))
}

/// Whether a spreadsheet would run `text`. A sign without any letters after it, as in a phone number, is safe.
fn is_formula(text: &str) -> bool {
    text.starts_with(['=', '@', '\t', '\r'])
        || (text.starts_with(['+', '-']) && text.contains(char::is_alphabetic))
}

fn encode_markdown(batch: &RecordBatch) -> Result<Vec<u8>> {
    let columns = column_texts(batch)?;
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        let cells = columns.iter().map(|column| markdown_cell(column.get(row).as_deref())).join(" | ");
        writeln!(out, "| {cells} |")?;
    }
    Ok(out)
}

/// Each row as an object between `before` and `after`.
fn encode_json(batch: &RecordBatch, before: &str, after: &str) -> Result<Vec<u8>> {
    let fields = batch.schema_ref().fields();
    let keys: Vec<_> =
        fields.iter().map(|field| serde_json::Value::from(field.name().as_str()).to_string() + ":").collect();
    // Arrow encodes lists, structs and maps. Other values get the same text as in every other format.
    let options = nested_json::encoder_options();
    let mut nested_encoders = Vec::new();
    for (field, array) in fields.iter().zip(batch.columns()) {
        let is_nested = field.data_type().is_nested();
        nested_encoders.push(if is_nested { Some(make_encoder(field, array, &options)?) } else { None });
    }
    let columns = column_texts(batch)?;
    let mut out = Vec::new();
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        out.extend_from_slice(before.as_bytes());
        out.push(b'{');
        for (index, column) in columns.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            out.extend_from_slice(keys[index].as_bytes());
            if column.is_null(row) {
                out.extend_from_slice(b"null");
            } else if let Some(encoder) = &mut nested_encoders[index] {
                encoder.encode(row, &mut out);
            } else {
                text.clear();
                column.write(row, &mut text);
                push_json_scalar(&mut out, &text, fields[index].data_type())?;
            }
        }
        out.push(b'}');
        out.extend_from_slice(after.as_bytes());
    }
    Ok(out)
}

fn push_json_scalar(out: &mut Vec<u8>, text: &str, data_type: &DataType) -> Result<()> {
    // NaN and the infinities become strings, since JSON has no such numbers.
    let is_finite_number = data_type.is_numeric() && text.ends_with(|c: char| c.is_ascii_digit());
    if is_finite_number || *data_type == DataType::Boolean {
        out.extend_from_slice(text.as_bytes());
    } else {
        serde_json::to_writer(out, text)?;
    }
    Ok(())
}
