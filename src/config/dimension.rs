//! The options of `[dimensions.NAME]`.

use serde::Deserialize;

use super::{Config, Feed, Template};
use crate::error::{Error, Result};
use crate::model::expression::Expression;
use crate::model::names::Names;
use crate::rules::{DimensionType, Rules};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dimension {
    pub feed: String,
    #[serde(rename = "type")]
    pub kind: Option<DimensionType>,
    pub noise: Names,
    untracked: Names,
    overwrite: Names,
    fixed: Names,
    previous: Names,
    current: Names,
    keep: Names,
    apply_when: Option<Template>,
    unknown_member: bool,
    pub location: Option<Template>,
}

impl Dimension {
    /// Its rules hold for any journal, which is enough to put a key's changes in order.
    pub fn of_no_column() -> Self {
        Self { noise: Names(vec!["*".into()]), ..Self::default() }
    }

    pub fn rules(&self, feed: &Feed) -> Result<Rules> {
        Ok(Rules {
            kind: self.kind.unwrap_or(DimensionType::Two),
            noise: self.noise.canonical(),
            untracked: self.untracked.canonical(),
            overwrite: self.overwrite.canonical(),
            fixed: self.fixed.canonical(),
            previous: self.previous.canonical(),
            current: self.current.canonical(),
            keep: self.keep.canonical(),
            apply_when: self.apply_when.as_ref().map(Template::expand).transpose()?,
            unknown_member: self.unknown_member,
            steering: feed.steering_columns()?.canonical(),
        })
    }

    /// Whether its rows depend on telling the times of a key's changes apart.
    pub(super) fn needs_times(&self) -> bool {
        self.kind != Some(DimensionType::One) || !self.previous.is_empty()
    }

    pub(super) fn check(&self, config: &Config) -> Result<()> {
        if self.feed.is_empty() {
            return Err(
                Error::usage("`feed` is missing").with_hint("name the feed that fills this dimension")
            );
        }
        config.feed(&self.feed)?;
        if let Some(Ok(condition)) = self.apply_when.as_ref().map(Template::expand) {
            Expression::parse("apply_when", &condition)?;
        }
        match self.kind {
            None => Err(Error::usage("`type` is missing").with_hint(
                "type = 2 keeps every version, 1 the current row, and 3 that and previous values",
            )),
            Some(DimensionType::Three) if self.previous.is_empty() => Err(Error::usage(
                "Type 3 needs `previous`",
            )
            .with_hint("list the columns whose previous value to keep, such as previous = [\"plan\"]")),
            Some(DimensionType::One | DimensionType::Three) if !self.current.is_empty() => {
                Err(Error::usage("`current` is for Type 2")
                    .with_hint("every row of this dimension is current; remove the option"))
            }
            Some(_) => Ok(()),
        }
    }
}
