//! `--output FILE`: writes a result to a file, in the format that its name or `--format` asks for, or
//! as a Delta table.
//!
//! The file appears only once it is complete, so a failed query leaves an earlier one as it was.

use std::fs::{File, Metadata};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, IntervalUnit, Schema};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::args::Format;
use super::output::Output;
use super::terminal::Terminal;
use super::{formats, table};
use crate::model::arrays::field;
use crate::model::text::as_texts;
use crate::{Error, ErrorKind, Project, Result, Rows};

const ROW_GROUP_ROWS: usize = 128 << 10;

enum FileFormat {
    Parquet,
    /// As it would go to standard output.
    Printed(Format),
}

pub fn to_file(project: &Project, rows: Rows, path: &Path, output: &Output) -> Result<()> {
    let name = path.to_string_lossy();
    let is_table =
        name.ends_with(['/', std::path::MAIN_SEPARATOR]) || name.to_lowercase().ends_with(".delta");
    if name.contains("://") && !is_table {
        return Err(Error::usage("a file can be written only to a local disk")
            .with_hint("end the URL with / to write a Delta table there"));
    }
    check_is_outside_tables(path)?;
    if is_table {
        return project.save_table(rows, &name);
    }
    write_atomically(rows, path, output).map_err(|error| match error.kind() {
        ErrorKind::Storage => error.at(format!("cannot write {}", path.display())),
        _ => error,
    })
}

fn check_is_outside_tables(path: &Path) -> Result<()> {
    let path_from_root = std::path::absolute(path)?;
    // The longest part of it that exists says where links lead.
    let nearest = path_from_root.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    let mut real_path = nearest.unwrap_or_default();
    // A table may be replaced by another result, which `save_table` checks.
    if path.is_dir() {
        real_path.pop();
    }
    if real_path.ancestors().any(|ancestor| ancestor.join("_delta_log").is_dir()) {
        return Err(Error::usage(format!("{} is inside a Delta table", path.display()))
            .with_hint("write the result somewhere else"));
    }
    Ok(())
}

fn write_atomically(rows: Rows, path: &Path, output: &Output) -> Result<()> {
    let format = file_format(path, output)?;
    replace_file(path, |file| {
        let mut writer = BufWriter::new(file);
        match format {
            FileFormat::Parquet => write_parquet(rows, &mut writer)?,
            FileFormat::Printed(Format::Table) => table::write_rows(rows, Terminal::default(), &mut writer)?,
            FileFormat::Printed(format) => formats::write(rows, format, output.formulas, &mut writer)?,
        }
        Ok(writer.flush()?)
    })
}

/// Has `write` fill a temporary file, which then takes the place of `path`, or of the file that it links to.
///
/// A pipe or a device, such as `/dev/null`, must not be replaced, so it is written to directly.
pub fn replace_file(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let existing = std::fs::metadata(path).ok();
    let target = match existing.as_ref().map(Metadata::is_file) {
        Some(true) => path.canonicalize()?,
        Some(false) => return write(&File::options().write(true).open(path)?),
        None => std::path::absolute(path)?,
    };
    let folder = target.parent().unwrap_or(&target);
    std::fs::create_dir_all(folder)?;
    let temporary =
        tempfile::Builder::new().prefix(".scd-").make_in(folder, |path| File::create_new(path))?;
    if let Some(existing) = existing {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    write(temporary.as_file())?;
    temporary.persist(target).map_err(|failure| failure.error)?;
    Ok(())
}

fn file_format(path: &Path, output: &Output) -> Result<FileFormat> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match extension.as_str() {
        "parquet" => Ok(FileFormat::Parquet),
        _ if output.is_format_explicit => Ok(FileFormat::Printed(output.format)),
        "csv" => Ok(FileFormat::Printed(Format::Csv)),
        "json" => Ok(FileFormat::Printed(Format::Json)),
        "jsonl" | "ndjson" => Ok(FileFormat::Printed(Format::Jsonl)),
        "md" => Ok(FileFormat::Printed(Format::Markdown)),
        "arrows" => Ok(FileFormat::Printed(Format::Arrow)),
        _ => Err(Error::usage(format!("the name {} does not say which format to write", path.display()))
            .with_hint("end it in .parquet, .csv, .json, .jsonl, .md, .arrows or .delta, or give --format")),
    }
}

fn write_parquet(rows: Rows, out: impl Write + Send) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .build();
    let schema = with_intervals_as_text(&RecordBatch::new_empty(rows.schema()))?.schema();
    let mut writer = ArrowWriter::try_new(out, schema, Some(properties))?;
    for batch in rows {
        writer.write(&with_intervals_as_text(&batch?)?)?;
    }
    writer.close()?;
    Ok(())
}

/// Parquet has no type for an interval with nanoseconds, which is the kind that SQL gives.
fn with_intervals_as_text(batch: &RecordBatch) -> Result<RecordBatch> {
    let mut fields = batch.schema_ref().fields().to_vec();
    let mut columns = batch.columns().to_vec();
    for (column_field, values) in fields.iter_mut().zip(&mut columns) {
        if has_interval(values.data_type()) {
            *column_field = Arc::new(field(column_field.name(), DataType::Utf8));
            *values = Arc::new(as_texts(values)?);
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

fn has_interval(data_type: &DataType) -> bool {
    match data_type {
        DataType::Interval(unit) => *unit == IntervalUnit::MonthDayNano,
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => has_interval(item.data_type()),
        DataType::Struct(members) => members.iter().any(|member| has_interval(member.data_type())),
        _ => false,
    }
}
