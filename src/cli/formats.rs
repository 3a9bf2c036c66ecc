//! Results as CSV, JSON, JSON Lines and Markdown, written as they come.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use arrow::json::writer::{EncoderOptions, make_encoder};
use itertools::Itertools;
use rayon::prelude::*;

use super::args::Format;
use crate::model::arrays::column_names;
use crate::model::text::{Texts, markdown_cell};
use crate::{Result, Rows};

pub fn write(rows: Rows, format: Format, is_verbatim: bool, out: &mut impl Write) -> Result<()> {
    let names = column_names(&rows.schema());
    match format {
        Format::Csv => {
            let mut header = Vec::new();
            for (at, name) in names.iter().enumerate() {
                csv_cell(&mut header, at, name, !is_verbatim);
            }
            out.write_all(&header)?;
            out.write_all(b"\n")?;
        }
        Format::Markdown => writeln!(
            out,
            "| {} |\n|{}",
            names.iter().map(|name| markdown_cell(Some(name))).join(" | "),
            " --- |".repeat(names.len())
        )?,
        Format::Json => write!(out, "[")?,
        _ => {}
    }
    let mut is_first = true;
    for batches in &rows.chunks(rayon::current_num_threads()) {
        let encode = |batch: &RecordBatch| match format {
            Format::Csv => csv(batch, is_verbatim),
            Format::Markdown => markdown(batch),
            Format::Json => json(batch, ",\n", ""),
            _ => json(batch, "", "\n"),
        };
        for text in batches.collect::<Result<Vec<_>>>()?.par_iter().map(encode).collect::<Result<Vec<_>>>()? {
            // An array's first item has no comma before it.
            let skipped = usize::from(format == Format::Json && is_first && !text.is_empty());
            is_first &= text.is_empty();
            out.write_all(&text[skipped..])?;
        }
    }
    if format == Format::Json {
        writeln!(out, "{}]", if is_first { "" } else { "\n" })?;
    }
    Ok(())
}

fn texts(batch: &RecordBatch) -> Result<Vec<Texts<'_>>> {
    batch.columns().iter().map(|array| Texts::of(array)).collect()
}

/// Whether a spreadsheet would run `text`. A sign before nothing but digits, as in a phone number, runs nothing.
fn is_formula(text: &str) -> bool {
    text.starts_with(['=', '@', '\t', '\r'])
        || (text.starts_with(['+', '-']) && text.contains(char::is_alphabetic))
}

/// An empty text is quoted, so that it differs from NULL.
fn csv_cell(out: &mut Vec<u8>, position: usize, text: &str, is_guarded: bool) {
    let guard = if is_guarded && is_formula(text) { "'" } else { "" };
    out.extend((position > 0).then_some(b','));
    if text.is_empty() || text.bytes().any(|byte| matches!(byte, b',' | b';' | b'"' | b'\n' | b'\r' | b'\t'))
    {
        out.extend(format!("\"{guard}{}\"", text.replace('"', "\"\"")).bytes());
    } else {
        out.extend_from_slice(guard.as_bytes());
        out.extend_from_slice(text.as_bytes());
    }
}

fn csv(batch: &RecordBatch, is_verbatim: bool) -> Result<Vec<u8>> {
    let (columns, mut out, mut cell) = (texts(batch)?, Vec::new(), String::new());
    let is_guarded: Vec<_> =
        batch.columns().iter().map(|array| !is_verbatim && !array.data_type().is_primitive()).collect();
    for row in 0..batch.num_rows() {
        for (at, column) in columns.iter().enumerate() {
            if column.is_null(row) {
                out.extend((at > 0).then_some(b','));
            } else {
                cell.clear();
                column.write(row, &mut cell);
                csv_cell(&mut out, at, &cell, is_guarded[at]);
            }
        }
        out.push(b'\n');
    }
    Ok(out)
}

fn markdown(batch: &RecordBatch) -> Result<Vec<u8>> {
    let columns = texts(batch)?;
    let line = |row| {
        format!(
            "| {} |\n",
            columns.iter().map(|column| markdown_cell(column.get(row).as_deref())).join(" | ")
        )
    };
    Ok((0..batch.num_rows()).map(line).collect::<String>().into_bytes())
}

/// Each row as an object between `before` and `after`. NaN and the infinities are strings, since JSON has none.
fn json(batch: &RecordBatch, before: &str, after: &str) -> Result<Vec<u8>> {
    let (fields, options) =
        (batch.schema_ref().fields(), EncoderOptions::default().with_explicit_nulls(true));
    let names: Vec<_> =
        fields.iter().map(|field| serde_json::Value::from(field.name().as_str()).to_string() + ":").collect();
    let nested = fields.iter().zip(batch.columns()).map(|(field, array)| {
        field.data_type().is_nested().then(|| make_encoder(field, array, &options)).transpose()
    });
    let mut nested = nested.collect::<Result<Vec<_>, _>>()?;
    let (columns, mut out, mut cell) = (texts(batch)?, Vec::new(), String::new());
    for row in 0..batch.num_rows() {
        out.extend_from_slice(before.as_bytes());
        out.push(b'{');
        for (at, column) in columns.iter().enumerate() {
            out.extend((at > 0).then_some(b','));
            out.extend_from_slice(names[at].as_bytes());
            if column.is_null(row) {
                out.extend_from_slice(b"null");
            } else if let Some(encoder) = &mut nested[at] {
                encoder.encode(row, &mut out);
            } else {
                cell.clear();
                column.write(row, &mut cell);
                let data_type = fields[at].data_type();
                match *data_type == DataType::Boolean
                    || (data_type.is_numeric() && cell.ends_with(|c: char| c.is_ascii_digit()))
                {
                    true => out.extend_from_slice(cell.as_bytes()),
                    false => serde_json::to_writer(&mut out, &cell)?,
                }
            }
        }
        out.push(b'}');
        out.extend_from_slice(after.as_bytes());
    }
    Ok(out)
}
