//! `scd init`: shows what came of the configuration that `authoring` proposes, and writes it to a new file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::args::Arguments;
use super::log::{note, warn};
use super::output::Output;
use super::{history, reports};
use crate::warehouse::WriteMode;
use crate::{Error, InitOptions, Project, Result, Trial};

#[derive(Debug, clap::Args)]
pub struct InitArguments {
    /// A file of the feed, its folder, or a postgres:// URL
    sample: PathBuf,
    /// The columns that identify a row, with commas between them
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    key: Vec<String>,
    /// The column that says when a row changed
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// The header, for files that have none, with commas between the names
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    columns: Vec<String>,
    /// How dates are written, such as %d/%m/%Y
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<String>,
    /// The sample's encoding, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The sheet of a workbook
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
}

pub fn run(output: &mut Output, init: &InitArguments, arguments: &Arguments) -> Result<()> {
    let config = &arguments.config;
    if config.exists() {
        return Err(Error::usage(format!("{} exists already", config.display()))
            .with_hint("write the proposal elsewhere with --config FILE"));
    }
    let options = InitOptions {
        key: init.key.clone(),
        time: init.time.clone(),
        columns: init.columns.clone(),
        date_format: init.date_format.clone(),
        encoding: init.encoding.clone(),
        sheet: init.sheet.clone(),
        memory: arguments.memory,
        clock: arguments.now,
    };
    let absolute = std::path::absolute(config)?;
    let folder = absolute.parent().unwrap_or(Path::new("."));
    let proposal = Project::propose_config(&init.sample, &options, folder)?;
    let trial = match proposal.trial.transpose() {
        Ok(trial) => trial,
        Err(error) => {
            show_failed_config(output, &proposal.config, config);
            return Err(error);
        }
    };

    // The file comes first, so that a closed pipe cannot keep it from being written.
    let written = File::create_new(config).and_then(|mut file| file.write_all(proposal.config.as_bytes()));
    written.map_err(|error| Error::from(error).at(format!("cannot write {}", config.display())))?;
    let shown = match trial {
        Some(trial) => show_trial(output, trial),
        None => Ok(()),
    };
    for doubt in &proposal.doubts {
        warn(doubt);
    }
    note(&format!("Wrote {}. Check its key and noise columns, then run `scd load`.", config.display()));
    shown
}

/// The load's hints speak of options, so the user needs the text to put them in.
fn show_failed_config(output: &mut Output, text: &str, config: &Path) {
    let lines: Vec<_> = text.lines().map(crate::model::text::printable).collect();
    // The load's error matters more than one of standard output.
    let _ = writeln!(output, "{}", lines.join("\n")).and_then(|()| output.flush());
    note(&format!(
        "The sample does not load with this configuration, so nothing was written. To correct it by hand, save it as {}.",
        config.display()
    ));
}

fn show_trial(output: &mut Output, trial: Trial) -> Result<()> {
    reports::load(output, &trial.report, WriteMode::Commit)?;
    if output.is_for_reading()
        && let Some(example) = trial.example
    {
        writeln!(output)?;
        history::print(output, &example.dimension, &example.key, example.versions)?;
        output.flush()?;
    }
    let loaded = match trial.files_left_out {
        0 => "the sample".into(),
        count => format!("the sample, without {count} of its files,"),
    };
    note(&format!("That is what {loaded} gave in a scratch warehouse."));
    Ok(())
}
