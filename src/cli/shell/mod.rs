//! The interactive shell, which `scd query` starts if it is given no SQL and has a terminal.
//!
//! It gathers lines until they end a statement, and runs that. A line that starts with a dot is a command
//! to the shell itself. An error is reported, and the shell goes on. So it does after Ctrl-C.

mod completion;

use std::path::PathBuf;

use clap::ValueEnum;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Editor};

use self::completion::Completion;
use super::args::Format;
use super::log::{note, report_error};
use super::output::Output;
use crate::storage::block_on;
use crate::{Error, Result, Session};

const HELP: &str = "End a statement with ; and complete a word with Tab. Ctrl-C stops a statement.\n\
    .tables          list the tables\n\
    .schema TABLE    list a table's columns\n\
    .format FORMAT   table, csv, json, jsonl, markdown\n\
    .quit            leave, as does Ctrl-D";
const LIST_TABLES: &str = "SELECT table_schema AS schema, table_name AS name FROM information_schema.tables \
    WHERE table_schema <> 'information_schema' ORDER BY table_schema <> 'public', 1, 2";
const QUIT_COMMANDS: [&str; 5] = [".quit", ".exit", "\\q", "quit", "exit"];

pub fn run(session: &Session, output: &mut Output) -> Result<()> {
    let settings = rustyline::Config::builder().completion_type(CompletionType::List).build();
    let mut editor: Editor<_, DefaultHistory> = Editor::with_config(settings).map_err(terminal_failed)?;
    editor.set_helper(Some(Completion::new(session)));
    // A new editor takes the signal over, so this comes after it.
    interrupt_on_ctrl_c(session)?;
    // The shell is of use without its history, so failures to read or write that are ignored.
    let history = history_file();
    if let Some(path) = &history {
        let _ = editor.load_history(path);
    }
    note("End a statement with ; and type .help for more.");
    let mut entry = String::new();
    loop {
        let prompt = if entry.is_empty() { "scd> " } else { "...> " };
        if let Some(completion) = editor.helper_mut() {
            completion.earlier_lines.clone_from(&entry);
        }
        match editor.readline(prompt) {
            Ok(line) => entry = format!("{entry}\n{line}").trim_start().into(),
            Err(ReadlineError::Interrupted) => entry.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(terminal_failed(error)),
        }
        if QUIT_COMMANDS.contains(&entry.trim().trim_end_matches(';')) {
            return Ok(());
        }
        if !is_shell_command(&entry) && !ends_statement(&entry) {
            continue;
        }
        let _ = editor.add_history_entry(&entry);
        if let Some(path) = &history {
            let _ = editor.append_history(path);
        }
        if let Err(error) = output.paged(|output| execute(session, output, entry.trim())) {
            report_error(&error);
        }
        entry.clear();
    }
}

/// While a line is being edited, Ctrl-C is a key and no signal.
fn interrupt_on_ctrl_c(session: &Session) -> std::io::Result<()> {
    let interrupt = session.interrupter();
    block_on(async {
        #[cfg(unix)]
        let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
        #[cfg(windows)]
        let mut signal = tokio::signal::windows::ctrl_c()?;
        tokio::spawn(async move {
            while signal.recv().await.is_some() {
                interrupt();
            }
        });
        Ok(())
    })
}

fn execute(session: &Session, output: &mut Output, entry: &str) -> Result<()> {
    let line = entry.trim_end_matches(';');
    let (command, argument) = line.split_once(' ').unwrap_or((line, ""));
    match command {
        ".tables" => output.rows(session.query(LIST_TABLES)?)?,
        ".schema" if argument.trim().is_empty() => {
            return Err(Error::usage(".schema needs the name of a table").with_hint(".tables lists them"));
        }
        ".schema" => output.rows(session.query(&format!("DESCRIBE {argument}"))?)?,
        ".format" => {
            let ignore_case = true;
            output.format = Format::from_str(argument.trim(), ignore_case).map_err(|_| {
                Error::usage(format!("there is no format {:?}", argument.trim()))
                    .with_hint("choose table, csv, json, jsonl or markdown")
            })?;
        }
        _ if is_shell_command(command) => note(HELP),
        _ => {
            for rows in session.script(entry)? {
                output.rows(rows?)?;
            }
        }
    }
    Ok(())
}

/// A bare `help` and psql's commands count too, so that they bring up the help.
fn is_shell_command(entry: &str) -> bool {
    entry.starts_with(['.', '\\']) || entry.trim().eq_ignore_ascii_case("help")
}

/// Whether the text ends with a semicolon that is in no string or comment.
fn ends_statement(sql: &str) -> bool {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
}

/// Where earlier entries are kept. Its folder is created if need be.
fn history_file() -> Option<PathBuf> {
    let state_home = match std::env::var_os("XDG_STATE_HOME") {
        Some(path) => PathBuf::from(path),
        None => std::env::home_dir()?.join(".local/state"),
    };
    let folder = state_home.join("scd");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}

fn terminal_failed(error: ReadlineError) -> Error {
    Error::storage(format!("cannot use the terminal: {error}"))
}
