//! Loads change feeds into Delta Lake tables as slowly changing dimensions, and queries their history.
//!
//! A dimension's history depends only on which changes exist: not on how they were batched, when
//! they arrived, how often they were delivered, or where a load crashed.
//!
//! ```
//! use delta_scd::{LoadOptions, Project};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let folder = tempfile::tempdir()?;
//! std::fs::write(
//!     folder.path().join("changes.csv"),
//!     "id,city,last_viewed_by,at\n7,Oslo,ann,2024-03-01\n7,Oslo,bob,2024-03-02\n7,Bern,bob,2024-03-03\n",
//! )?;
//! let config = r#"
//!     [feeds.customers]
//!     path = "changes.csv"
//!     format = "rows"
//!     key = ["id"]
//!     time = "at"
//!
//!     [dimensions.dim_customer]
//!     feed = "customers"
//!     type = 2
//!     noise = ["last_viewed_*"]
//! "#;
//! let project = Project::from_toml(config, folder.path())?;
//! project.load(&LoadOptions::default())?.into_result()?;
//!
//! let versions = project.query("SELECT city, valid_from, valid_to FROM dim_customer")?.into_batch()?;
//! assert_eq!(versions.num_rows(), 2);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]
#![forbid(unsafe_code)]
#![cfg_attr(
    not(all(feature = "cli", feature = "kafka", feature = "postgres")),
    allow(
        dead_code,
        unused_imports,
        reason = "the default build finds what is unused; others leave out its users"
    )
)]

// Each layer uses only those listed before it.
mod error;

mod model;

mod rules;

mod storage;

mod config;

mod source;

mod format;

mod journal;

mod dimension;

mod join;

mod fact;

mod warehouse;

mod erase;

mod load;

mod upkeep;

mod query;

mod authoring;

#[cfg(feature = "cluster")]
mod cluster;

mod project;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct ExamplesInTheManual;

/// The version of Arrow that results come in.
pub use arrow;
pub use authoring::{CaseReport, InitOptions, Proposal, Trial, Verdict};
pub use erase::{Erased, Receipt};
pub use error::{Error, ErrorKind, Result};
pub use load::LoadOptions;
pub use project::Project;
pub use query::{Check, ColumnNoise, NoiseReport, Period, Rows, Session, TrendOptions};
pub use rules::Counts;
pub use upkeep::Maintained;
pub use warehouse::{DimensionReport, FeedReport, LoadReport, Stage};
