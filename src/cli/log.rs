//! Messages on standard error: text for a person, or one JSON object a line through tracing.

use std::io::Write;
use std::sync::OnceLock;

use anstyle::Style;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::args::LogFormat;
use super::screen::{BOLD, RED, YELLOW};
use crate::model::text::printable;
use crate::{Error, FeedReport};

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn start(format: LogFormat) {
    if *FORMAT.get_or_init(|| format) == LogFormat::Json {
        // The events of other crates stay out, since they may hold URLs, SQL and values.
        let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), tracing::Level::INFO);
        let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false);
        tracing_subscriber::registry().with(lines.with_writer(std::io::stderr).with_filter(own)).init();
    }
}

pub fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

/// Messages hold users' values, so only their line breaks pass as they are.
fn write(style: Style, label: &str, text: &str) {
    if !is_json() {
        let lines: Vec<_> = text.lines().map(printable).collect();
        // If standard error is gone, there is nowhere to say so.
        let _ = writeln!(anstream::stderr(), "{style}{label}{style:#}{}", lines.join("\n"));
    }
}

pub fn note(text: &str) {
    tracing::info!("{text}");
    write(Style::new(), "", text);
}

pub fn warn(text: &str) {
    tracing::warn!("{text}");
    write(YELLOW, "warning: ", text);
}

pub fn report_error(error: &Error) {
    tracing::error!(kind = ?error.kind(), hint = error.hint(), "{}", error.message());
    write(RED.bold(), "error: ", error.message());
    error.hint().into_iter().for_each(|hint| write(BOLD, "hint: ", hint));
}

/// A feed's warnings and failures.
pub fn report_trouble(feed: &FeedReport) {
    feed.warnings.iter().for_each(|warning| warn(&format!("{}: {warning}", feed.name)));
    feed.errors().for_each(|(name, error)| report_error(&error.clone().at(name)));
}
