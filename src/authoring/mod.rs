//! Help with writing merge rules: `scd init` proposes them, and `scd test` checks them.

mod cases;
mod init;
mod propose;
mod replays;
mod scratch;

pub use cases::{CaseReport, Verdict, run_cases};
pub use init::init;
