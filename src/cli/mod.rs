//! The `scd` command line, a thin layer over [`Project`].
//!
//! `args` defines the commands, and `run_command` sends each to the module that prints its result.
//! Results go to standard output through `output`, and messages to standard error through `log`. The
//! exit code is 0 for success, 2 for a mistake in the arguments or the configuration, and else 1.

mod args;
mod arrow_stream;
mod audit;
mod cases;
mod cluster;
mod follow;
mod formats;
mod history;
mod init;
mod log;
mod nested_json;
mod noise;
mod output;
mod pager;
mod progress;
mod prometheus;
mod reports;
mod save;
mod shell;
mod sql;
mod status;
mod table;
mod terminal;
mod trend;
mod upkeep;

use std::any::Any;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::args::{Arguments, Command, LoadArguments};
use self::log::{note, report_error};
use self::output::Output;
use self::progress::with_progress_bar;
use crate::load::STACK_BYTES;
use crate::warehouse::WriteMode;
use crate::{Error, ErrorKind, LoadOptions, Project, Result, TrendOptions};

const MAX_THREADS: usize = 1024;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    log::start(arguments.log_format);
    // Some panics are caught and become errors, so only one that gets this far is reported.
    std::panic::set_hook(Box::new(|_| ()));
    match run_on_large_stack(arguments) {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            report_error(&error);
            ExitCode::from(exit_code(&error))
        }
    }
}

fn exit_code(error: &Error) -> u8 {
    if error.kind() == ErrorKind::Usage { 2 } else { 1 }
}

/// A thread of its own lets the command choose the size of its stack, and turns a panic into an error.
fn run_on_large_stack(arguments: Arguments) -> Result<u8> {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || run(&arguments))?;
    thread.join().map_err(|payload| panic_error(payload.as_ref()))?
}

fn panic_error(payload: &(dyn Any + Send)) -> Error {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let literal = payload.downcast_ref::<&str>().copied();
    Error::storage(format!("internal error: {}", formatted.or(literal).unwrap_or("unknown")))
        .with_hint("this is a bug in scd; no half-done work was committed")
}

fn run(arguments: &Arguments) -> Result<u8> {
    let mut output = Output::new(arguments);
    if !arguments.command.has_output_file() {
        output.check_format()?;
    }
    set_thread_count(arguments)?;
    let result = run_command(arguments, &mut output).and_then(|code| {
        output.flush()?;
        Ok(code)
    });
    match result {
        // Whoever closed the pipe has seen enough, so that is no failure of the command.
        Err(_) if output.is_closed() => Ok(output.exit_code_so_far),
        result => result,
    }
}

fn set_thread_count(arguments: &Arguments) -> Result<()> {
    let Some(threads) = arguments.threads else { return Ok(()) };
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads.get().min(MAX_THREADS))
        .build_global()
        .map_err(|error| Error::usage(error.to_string()).with_hint("ask for fewer --threads"))
}

fn open_project(arguments: &Arguments) -> Result<Project> {
    let mut project = Project::open(&arguments.config)?;
    if let Some(bytes) = arguments.memory {
        project = project.with_memory(bytes);
    }
    if let Some(now) = arguments.now {
        project = project.with_clock(now);
    }
    cluster::with_cluster(project, arguments.command.cluster_url())
}

fn load(output: &mut Output, mut project: Project, arguments: &LoadArguments) -> Result<u8> {
    if arguments.take_over {
        project = project.with_take_over();
    }
    if arguments.stdin {
        project.require_standard_input_feed(&arguments.names)?;
    }
    let options = LoadOptions {
        names: arguments.names.clone(),
        dry_run: arguments.dry_run,
        as_of: arguments.as_of.clone(),
        allow_deletes: arguments.allow_deletes,
        trust_order: arguments.trust_order,
        resync: arguments.resync,
    };
    if arguments.follow {
        return follow::run(&project, &options, arguments.interval);
    }
    let report = with_progress_bar(project, |project| project.load(&options))?;
    reports::load(output, &report, WriteMode::from_dry_run(arguments.dry_run))
}

/// Returns the exit code. A command that can fail in part, and still print a result, returns its own.
fn run_command(arguments: &Arguments, output: &mut Output) -> Result<u8> {
    // Some commands run without a configuration, so it is read only when asked for.
    let project = || open_project(arguments);
    match &arguments.command {
        Command::Init(init) => init::run(output, init, arguments)?,
        Command::Load(arguments) => return load(output, project()?, arguments),
        Command::Rebuild { names, dry_run, .. } => {
            let report = with_progress_bar(project()?, |project| project.rebuild(names, *dry_run))?;
            return reports::rebuild(output, &report, WriteMode::from_dry_run(*dry_run));
        }
        Command::Query { sql, file, output: target, .. } => {
            sql::query(&project()?, output, sql.as_deref(), file.as_deref(), target.as_deref())?
        }
        Command::History { dimension, condition: Some(condition), .. } => {
            history::print_all(output, dimension, project()?.histories_where(dimension, condition)?)?
        }
        Command::History { dimension, key, condition: None } => {
            history::print(output, dimension, key, project()?.history_to_show(dimension, key)?)?
        }
        Command::AsOf { dimension, time, key, known_at } => {
            output.rows(project()?.as_of(dimension, time, key, known_at.as_deref())?)?
        }
        Command::Diff { dimension, from, to } => output.rows(project()?.diff(dimension, from, to)?)?,
        Command::Audit { dimension, key, since: None } => audit::print(&project()?, output, dimension, key)?,
        Command::Audit { dimension, key, since: Some(since) } => {
            audit::print_since(&project()?, output, dimension, key, since)?
        }
        Command::Trend { dimension, by, every, from, to, condition, moves } => {
            let options = TrendOptions {
                by: by.clone(),
                every: *every,
                from: from.clone(),
                to: to.clone(),
                condition: condition.clone(),
                moves: *moves,
            };
            trend::print(output, project()?.trend(dimension, &options)?)?
        }
        Command::Noise { dimension } => noise::print(output, dimension, &project()?.noise(dimension)?)?,
        Command::Status(options) => return status::run(output, &project()?, options),
        Command::Changes { dimension, since, output: target } => {
            let project = project()?;
            let (rows, last_load) = project.changes(dimension, since)?;
            match target {
                Some(path) => save::to_file(&project, rows, path, output)?,
                None => output.rows(rows)?,
            }
            note(&format!("For what comes after these, use --since {last_load}"));
        }
        Command::Verify { names, against: None } => return upkeep::verify(output, &project()?, names),
        Command::Verify { names, against: Some(file) } => {
            return upkeep::verify_against(output, &project()?, names, file.as_deref());
        }
        Command::Maintain { names } => return upkeep::maintain(output, &project()?, names),
        Command::Forget { feed, key, consent } => {
            return upkeep::forget(output, &project()?, feed, key, *consent);
        }
        Command::Retract { feed, origin, since, consent } => {
            return upkeep::retract(output, &project()?, feed, origin, since.as_deref(), *consent);
        }
        Command::Cluster(process) => cluster::serve(process, arguments.memory)?,
        Command::Test { cases, accept } => return cases::test(output, &project()?, cases, *accept),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Arguments::command(), "scd", &mut script);
            output.write_all(&script)?;
        }
    }
    Ok(0)
}
