//! Which columns a dimension ignores, by its options alone.
//!
//! A [`Layout`](super::Layout) says the same for the columns that a journal has. An extract must know it
//! earlier, for columns that come for the first time, since it journals no change that is only noise.

use serde::{Deserialize, Serialize};

use super::derive::DerivedColumns;
use super::{FirstValidFrom, Rules};
use crate::error::Result;
use crate::model::expression::Expression;
use crate::model::names::Names;

/// The `noise` list, the columns that are read all the same, and the `columns` list if there is one. It is part
/// of the fingerprints that journals store, and so must serialize as a pair without the last.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NoiseColumns(
    Vec<String>,
    Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<Vec<String>>,
);

impl NoiseColumns {
    pub fn of(rules: &Rules) -> Result<Self> {
        let mut read = Vec::new();
        if let Some(condition) = &rules.apply_when {
            read.extend_from_slice(Expression::parse("apply_when", condition)?.columns());
        }
        read.extend(DerivedColumns::parse(&rules.derive)?.inputs().cloned());
        if let Some(FirstValidFrom::Column(name)) = &rules.first_valid_from {
            read.push(name.clone());
        }
        // A plain name in another list wins over a glob in `noise`.
        for names in [&rules.untracked, &rules.overwrite, &rules.fixed] {
            read.extend_from_slice(names);
        }
        read.extend(rules.columns.iter().flat_map(|names| names.to_vec()));
        let only = rules.columns.as_ref().map(|names| [&names[..], &rules.keep[..]].concat());
        Ok(Self(rules.noise.to_vec(), read, only))
    }

    /// A test of whether a column is noise.
    pub fn matcher(&self) -> Result<impl Fn(&str) -> bool> {
        let Self(noise, read, only) = self.clone();
        let noise = Names(noise).patterns("noise")?;
        let read = Names(read);
        let only = only.map(|names| Names(names).patterns("columns")).transpose()?;
        Ok(move |name: &str| {
            let is_left_out = noise.matches(name) || only.as_ref().is_some_and(|only| !only.matches(name));
            is_left_out && !read.has(name)
        })
    }
}
