//! The `scd` command: arguments in, results on standard output, messages on standard error.

mod args;
mod cases;
mod cluster;
mod follow;
mod formats;
mod history;
mod log;
mod output;
mod reports;
mod screen;
mod shell;
mod sql;
mod table;
mod upkeep;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::args::{Arguments, Command};
use self::log::{note, report_error};
use self::output::Output;
use crate::load::STACK_BYTES;
use crate::{Error, ErrorKind, LoadOptions, Project, Result};

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    log::start(arguments.log_format);
    // Some panics are caught and become errors, so only one that gets this far is reported.
    std::panic::set_hook(Box::new(|_| ()));
    let finished = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let mut output = Output::new(&arguments);
        let result =
            run(&arguments, &mut output).and_then(|code| output.flush().map(|()| code).map_err(Error::from));
        // Whoever closed the pipe has seen enough, unless the command had failed by then.
        result.or_else(|error| if output.is_closed() { Ok(output.code_so_far) } else { Err(error) })
    });
    let result = finished.map_err(Error::from).and_then(|thread| {
        thread.join().unwrap_or_else(|panic| {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Error::storage(format!("internal error: {}", text.unwrap_or("unknown")))
                .with_hint("this is a bug in scd; no half-done work was committed"))
        })
    });
    ExitCode::from(result.unwrap_or_else(|error| {
        report_error(&error);
        exit_code(&error)
    }))
}

fn exit_code(error: &Error) -> u8 {
    if error.kind() == ErrorKind::Usage { 2 } else { 1 }
}

fn open(arguments: &Arguments) -> Result<Project> {
    let mut project = Project::open(&arguments.config)?;
    if let Some(bytes) = arguments.memory {
        project = project.with_memory(bytes);
    }
    Ok(arguments.now.into_iter().fold(project, Project::with_clock))
}

fn run(arguments: &Arguments, output: &mut Output) -> Result<u8> {
    if let Some(threads) = arguments.threads {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.get().min(1024));
        pool.build_global()
            .map_err(|error| Error::usage(error.to_string()).with_hint("ask for fewer --threads"))?;
    }
    let url = match &arguments.command {
        Command::Load { cluster, .. } | Command::Rebuild { cluster, .. } | Command::Query { cluster, .. } => {
            cluster.as_deref()
        }
        _ => None,
    };
    let project = || cluster::with_cluster(open(arguments)?, url);
    match &arguments.command {
        Command::Init { sample, encoding } => init(sample, encoding.as_deref(), &arguments.config)?,
        Command::Load { names, dry_run, as_of, allow_deletes, trust_order, follow, interval, .. } => {
            let options = LoadOptions {
                names: names.clone(),
                dry_run: *dry_run,
                as_of: as_of.clone(),
                allow_deletes: *allow_deletes,
                trust_order: *trust_order,
            };
            if *follow {
                return follow::run(&project()?, &options, *interval);
            }
            return reports::load(
                output,
                &reports::with_progress_bar(project()?, |project| project.load(&options))?,
                *dry_run,
            );
        }
        Command::Rebuild { names, dry_run, .. } => {
            return reports::rebuild(
                output,
                &reports::with_progress_bar(project()?, |project| project.rebuild(names, *dry_run))?,
                *dry_run,
            );
        }
        Command::Query { sql, file, output: target, .. } => {
            sql::query(&project()?, output, sql.as_deref(), file.as_deref(), target.as_deref())?
        }
        Command::History { dimension, key } => {
            history::print(output, dimension, key, project()?.history(dimension, key)?)?
        }
        Command::AsOf { dimension, time, key, known_at } => {
            output.rows(project()?.as_of(dimension, time, key, known_at.as_deref())?)?
        }
        Command::Diff { dimension, from, to } => output.rows(project()?.diff(dimension, from, to)?)?,
        Command::Audit { dimension, key } => {
            history::print_audit(output, dimension, key, project()?.audit(dimension, key)?)?
        }
        Command::Noise { dimension } => reports::noise(output, dimension, &project()?.noise(dimension)?)?,
        Command::Status { loads } => reports::status(output, &project()?, *loads)?,
        Command::Changes { dimension, since, output: target } => {
            let (rows, load) = project()?.changes(dimension, since)?;
            match target {
                Some(path) => sql::save(rows, path, output)?,
                None => output.rows(rows)?,
            }
            note(&format!("For what comes after these, use --since {load}"));
        }
        Command::Verify { names, against: None } => return upkeep::verify(output, &project()?, names),
        Command::Verify { names, against: Some(file) } => {
            return upkeep::verify_against(output, &project()?, names, file);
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

fn init(sample: &Path, encoding: Option<&str>, config: &Path) -> Result<()> {
    let exists = || {
        Error::usage(format!("{} exists already", config.display()))
            .with_hint("write the proposal elsewhere with --config FILE")
    };
    if config.exists() {
        return Err(exists());
    }
    let text = Project::propose_config(
        sample,
        encoding,
        std::path::absolute(config)?.parent().unwrap_or(Path::new(".")),
    )?;
    let written = std::fs::File::create_new(config).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| Error::from(error).at(format!("cannot write {}", config.display())))?;
    note(&format!("Wrote {}. Check its key and noise columns, then run `scd load`.", config.display()));
    Ok(())
}
