//! `scd query`: where its statements come from, and where their results go.

use std::io::{BufWriter, IsTerminal, Read, Write};
use std::path::Path;

use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::args::Format;
use super::output::Output;
use super::screen::Screen;
use super::{formats, shell, table};
use crate::{Error, Project, Result, Rows};

pub fn query(
    project: &Project,
    output: &mut Output,
    sql: Option<&str>,
    file: Option<&Path>,
    target: Option<&Path>,
) -> Result<()> {
    let session = project.session()?;
    let read = |source: &mut dyn Read| {
        let mut text = String::new();
        encoding_rs_io::DecodeReaderBytes::new(source).read_to_string(&mut text).map(|_| text)
    };
    let script = match (sql, file) {
        (Some(sql), _) if sql != "-" => sql.to_owned(),
        (_, Some(path)) if path != "-" => {
            std::fs::File::open(path).and_then(|mut file| read(&mut file)).map_err(|error| {
                Error::usage(format!("cannot read {}: {error}", path.display()))
                    .with_hint("-f takes a file of SQL")
            })?
        }
        (None, None) if std::io::stdin().is_terminal() && target.is_none() => {
            return shell::run(&session, output);
        }
        _ => read(&mut std::io::stdin())?,
    };
    let mut results = session.script(&script)?;
    if results.len() == 0 {
        return Err(Error::usage("there is no SQL to run")
            .with_hint("give it as an argument, with -f FILE, or on standard input"));
    }
    while let Some(rows) = results.next() {
        match target.filter(|_| results.len() == 0) {
            Some(path) => save(rows?, path, output)?,
            None if rows.as_ref().is_ok_and(|rows| rows.schema().fields().is_empty()) => {}
            None => output.rows(rows?)?,
        }
    }
    Ok(())
}

pub fn save(rows: Rows, path: &Path, output: &Output) -> Result<()> {
    write_file(rows, path, output).map_err(|error| match error.kind() {
        crate::ErrorKind::Storage => error.at(format!("cannot write {}", path.display())),
        _ => error,
    })
}

/// The file appears only once it is complete, so a failed query leaves an earlier one as it was.
fn write_file(rows: Rows, path: &Path, output: &Output) -> Result<()> {
    let folder = std::path::absolute(path)?.parent().unwrap_or(path).canonicalize()?;
    if folder.ancestors().any(|folder| folder.join("_delta_log").is_dir()) {
        return Err(Error::usage(format!("{} is inside a Delta table", path.display()))
            .with_hint("write the result somewhere else"));
    }
    let format = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "parquet" => None,
        _ if output.is_chosen => Some(output.format),
        "csv" => Some(Format::Csv),
        "json" => Some(Format::Json),
        "jsonl" | "ndjson" => Some(Format::Jsonl),
        "md" => Some(Format::Markdown),
        _ => {
            return Err(Error::usage(format!(
                "the name {} does not say which format to write",
                path.display()
            ))
            .with_hint("end it in .parquet, .csv, .json, .jsonl or .md, or give --format"));
        }
    };
    let file =
        tempfile::Builder::new().prefix(".scd-").make_in(folder, |path| std::fs::File::create_new(path))?;
    let mut writer = BufWriter::new(file.as_file());
    match format {
        Some(Format::Table) => table::write_rows(rows, Screen::default(), &mut writer)?,
        Some(format) => formats::write(rows, format, output.is_verbatim, &mut writer)?,
        None => {
            let properties = WriterProperties::builder()
                .set_compression(Compression::SNAPPY)
                .set_max_row_group_row_count(Some(128 << 10));
            let mut parquet = ArrowWriter::try_new(&mut writer, rows.schema(), Some(properties.build()))?;
            for batch in rows {
                parquet.write(&batch?)?;
            }
            parquet.close()?;
        }
    }
    writer.flush()?;
    drop(writer);
    file.persist(path).map(drop).map_err(|error| error.error.into())
}
