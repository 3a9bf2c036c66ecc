//! The output of `scd test`.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use itertools::Itertools;
use similar::{ChangeTag, TextDiff};

use super::log::note;
use super::output::Output;
use super::screen::{DIM, GREEN, RED};
use crate::model::arrays::batch_of;
use crate::model::text::printable;
use crate::{CaseReport, Project, Result, Verdict};

pub fn test(output: &mut Output, project: &Project, cases: &[String], accept: bool) -> Result<u8> {
    let mut printed = Ok(());
    let reports = project.test(cases, accept, |report| {
        if output.is_for_reading() && printed.is_ok() {
            printed = write_case(output, report);
        }
    })?;
    let failed = reports.iter().filter(|report| word(&report.verdict) == "FAILED").count();
    output.code_so_far = u8::from(failed > 0);
    printed?;
    if output.is_for_reading() {
        writeln!(output, "{} passed, {failed} failed", reports.len() - failed)?;
        output.flush()?;
    } else {
        let texts = |of: fn(&CaseReport) -> Option<String>| {
            Arc::new(reports.iter().map(of).collect::<StringArray>()) as ArrayRef
        };
        output.rows(batch_of([
            ("case", texts(|report| Some(report.name.clone()))),
            ("result", texts(|report| Some(word(&report.verdict).to_lowercase()))),
            ("replays", texts(|report| Some(report.replays.join(", ")))),
            ("reason", texts(|report| reason(&report.verdict))),
        ])?)?;
    }
    if !accept && reports.iter().any(|report| matches!(report.verdict, Verdict::Differs { .. })) {
        note("If the new results are right, run `scd test --accept`.");
    }
    Ok(output.code_so_far)
}

fn word(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "ok",
        Verdict::Accepted => "accepted",
        Verdict::Differs { .. } | Verdict::Failed(_) => "FAILED",
    }
}

fn reason(verdict: &Verdict) -> Option<String> {
    match verdict {
        Verdict::Passed | Verdict::Accepted => None,
        Verdict::Differs { reason, .. } => Some(reason.clone()),
        Verdict::Failed(error) => Some(error.to_string()),
    }
}

fn write_case(output: &mut Output, report: &CaseReport) -> Result<()> {
    let (screen, reason) = (output.screen, reason(&report.verdict));
    let label =
        screen.paint(if reason.is_some() { RED } else { GREEN }, &format!("{:8}", word(&report.verdict)));
    let detail = match reason {
        Some(reason) => format!(": {}", reason.lines().map(printable).join("\n  ")),
        None => screen.paint(DIM, &format!("  (also {})", report.replays.join(", "))),
    };
    writeln!(output, "{label} {}{detail}", printable(&report.name))?;
    if let Verdict::Differs { expected, found, .. } = &report.verdict {
        // Padding shifts when one cell grows, so rows are compared without it.
        let squeeze = |text: &str| {
            text.lines().map(|line| line.split_whitespace().join(" ") + "\n").collect::<String>()
        };
        let (old, new, lines) = (
            squeeze(expected),
            squeeze(found),
            [expected, found].map(|text| text.lines().collect::<Vec<_>>()),
        );
        for change in TextDiff::from_lines(&old, &new).iter_all_changes() {
            let line = change
                .new_index()
                .map_or_else(|| lines[0][change.old_index().unwrap_or(0)], |at| lines[1][at]);
            let style = match change.tag() {
                ChangeTag::Delete => RED,
                ChangeTag::Insert => GREEN,
                ChangeTag::Equal => DIM,
            };
            writeln!(
                output,
                "{}",
                screen.paint(style, format!("  {} {}", change.tag(), printable(line)).trim_end())
            )?;
        }
    }
    Ok(output.flush()?)
}
