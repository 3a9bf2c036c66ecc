//! `scd query`: runs SQL from an argument, a file or standard input, or starts the shell if there is none.
//!
//! Each statement's result is printed, except that `--output` takes the last one. An Arrow stream has room
//! for only one result, which is the last.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;

use super::args::Format;
use super::output::Output;
use super::{save, shell};
use crate::{Error, Project, Result};

/// In place of the SQL or of its file, this stands for standard input.
const STANDARD_INPUT: &str = "-";

pub fn query(
    project: &Project,
    output: &mut Output,
    sql: Option<&str>,
    file: Option<&Path>,
    target: Option<&Path>,
) -> Result<()> {
    let session = project.session()?;
    if sql.is_none() && file.is_none() && target.is_none() && io::stdin().is_terminal() {
        return shell::run(&session, output);
    }
    let script = read_script(sql, file)?;
    let results = session.script(&script)?;
    let statement_count = results.len();
    if statement_count == 0 {
        return Err(Error::usage("there is no SQL to run")
            .with_hint("give it as an argument, with -f FILE, or on standard input"));
    }
    for (index, rows) in results.enumerate() {
        let rows = rows?;
        let is_last = index + 1 == statement_count;
        if is_last && let Some(path) = target {
            save::to_file(project, rows, path, output)?;
        } else if output.format == Format::Arrow && !is_last {
            // The statement runs only as its result is read.
            for batch in rows {
                batch?;
            }
        } else if output.format == Format::Arrow || !rows.schema().fields().is_empty() {
            output.rows(rows)?;
        }
    }
    Ok(())
}

fn read_script(sql: Option<&str>, file: Option<&Path>) -> Result<String> {
    if let Some(sql) = sql
        && sql != STANDARD_INPUT
    {
        return Ok(sql.to_owned());
    }
    if let Some(path) = file
        && path != STANDARD_INPUT
    {
        return File::open(path).and_then(read_text).map_err(|error| {
            Error::usage(format!("cannot read {}: {error}", path.display()))
                .with_hint("-f takes a file of SQL")
        });
    }
    Ok(read_text(io::stdin())?)
}

/// Reads UTF-8, or the encoding that a byte order mark announces.
fn read_text(source: impl Read) -> io::Result<String> {
    let mut text = String::new();
    DecodeReaderBytes::new(source).read_to_string(&mut text)?;
    Ok(text)
}
