//! The interactive shell of `scd query`.

use std::path::PathBuf;

use clap::ValueEnum;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::args::Format;
use super::log::{note, report_error};
use super::output::Output;
use crate::{Error, Result, Session};

const HELP: &str = "End a statement with ;\n\
    .tables          list the tables\n\
    .schema TABLE    list a table's columns\n\
    .format FORMAT   table, csv, json, jsonl, markdown\n\
    .quit            leave, as does Ctrl-D";
const TABLES: &str = "SELECT table_schema AS schema, table_name AS name FROM information_schema.tables \
    WHERE table_schema <> 'information_schema' ORDER BY table_schema <> 'public', 1, 2";

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    std::fs::create_dir_all(state.join("scd")).ok().map(|()| state.join("scd/history"))
}

/// Whether the text ends with a semicolon that is in no string or comment.
fn is_complete(sql: &str) -> bool {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
}

pub fn run(session: &Session, output: &mut Output) -> Result<()> {
    let failed = |error: ReadlineError| Error::storage(format!("cannot use the terminal: {error}"));
    let (mut editor, history) = (DefaultEditor::new().map_err(failed)?, history_file());
    // The shell is of use without its history, so a file that cannot be read or written is passed over.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    note("End a statement with ; and type .help for more.");
    let mut entry = String::new();
    loop {
        match editor.readline(if entry.is_empty() { "scd> " } else { "...> " }) {
            Ok(line) => entry = format!("{entry}\n{line}").trim_start().into(),
            Err(ReadlineError::Interrupted) => entry.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(failed(error)),
        }
        if matches!(entry.trim().trim_end_matches(';'), ".quit" | ".exit" | "\\q" | "quit" | "exit") {
            return Ok(());
        }
        if entry.starts_with(['.', '\\']) || is_complete(&entry) {
            let _ = editor.add_history_entry(&entry);
            let _ = history.as_ref().map(|path| editor.append_history(path));
            execute(session, output, std::mem::take(&mut entry).trim())
                .unwrap_or_else(|error| report_error(&error));
        }
    }
}

fn execute(session: &Session, output: &mut Output, entry: &str) -> Result<()> {
    let (command, argument) =
        entry.trim_end_matches(';').split_once(' ').unwrap_or((entry.trim_end_matches(';'), ""));
    match command {
        ".tables" => output.rows(session.query(TABLES)?),
        ".schema" => output.rows(session.query(&format!("DESCRIBE {argument}"))?),
        ".format" => Format::from_str(argument.trim(), true)
            .map(|format| output.format = format)
            .map_err(|error| Error::usage(error).with_hint(HELP)),
        _ if command.starts_with(['.', '\\']) => {
            note(HELP);
            Ok(())
        }
        _ => session.script(entry)?.try_for_each(|rows| output.rows(rows?)),
    }
}
