//! `scd load --follow`: a line for each round that found something, until a signal comes.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{exit_code, log};
use crate::error::Result;
use crate::storage::block_on;
use crate::{FeedReport, LoadOptions, Project};

/// Programs such as `timeout` send one request to stop twice: to the process, and to its group.
const SAME_REQUEST_WITHIN: Duration = Duration::from_millis(500);

static STOP: AtomicBool = AtomicBool::new(false);
static FIRST_SIGNAL: OnceLock<Instant> = OnceLock::new();

pub fn run(project: &Project, options: &LoadOptions, interval: Duration) -> Result<u8> {
    block_on(async { stop_on_signal() })?;
    let report = project.follow(options, interval, &STOP, |feed| {
        let has_merged = feed.dimensions.iter().any(|dimension| dimension.counts.read > 0);
        if (feed.journaled > 0 || has_merged) && !log::is_json() {
            log::note(&line(feed));
        }
        log::report_trouble(feed);
    })?;
    Ok(report.errors().map(|(_, error)| exit_code(error)).min().unwrap_or(0))
}

fn line(feed: &FeedReport) -> String {
    let now = chrono::Utc::now().format("%Y-%m-%dT%H:%M:%SZ");
    let mut parts = Vec::new();
    // A joined dimension is reported apart from its feeds.
    if feed.journaled > 0 {
        parts.push(format!("{}: {} changes", feed.name, feed.journaled));
    }
    for dimension in &feed.dimensions {
        let counts = dimension.counts;
        parts.push(format!(
            "{}: {} new keys, {} new versions, {} deletes",
            dimension.name, counts.new_keys, counts.new_versions, counts.deletes
        ));
    }
    format!("{now} {}", parts.join("; "))
}

/// The first signal lets the commits finish. A later one ends the process at once, which is as safe as any crash.
fn stop_on_signal() -> std::io::Result<()> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()?];
    for mut signal in signals {
        tokio::spawn(async move {
            while signal.recv().await.is_some() {
                STOP.store(true, Ordering::Relaxed);
                if FIRST_SIGNAL.get_or_init(Instant::now).elapsed() > SAME_REQUEST_WITHIN {
                    std::process::exit(1);
                }
            }
        });
    }
    Ok(())
}
