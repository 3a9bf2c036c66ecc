//! Decides what the options `noise`, `fixed`, `overwrite`, `untracked`, `keep`, `columns`, `previous`
//! and `current` mean for one source column, and refuses lists that contradict each other.

use super::options::Rules;
use super::role::Role;
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
use crate::model::names::{Names, Patterns};

pub struct ColumnOptions<'a> {
    /// Of the globs that match a column, the first in this order wins.
    role_options: [RoleOption; 4],
    rules: &'a Rules,
    keep: Patterns,
    /// The option `columns`.
    only: Option<Patterns>,
    previous: Patterns,
    current: Patterns,
}

struct RoleOption {
    columns: Patterns,
    /// `None` for noise.
    role: Option<Role>,
}

impl<'a> ColumnOptions<'a> {
    /// Checks the lists against the feed's `key` and source `columns`.
    pub fn new(rules: &'a Rules, key: &[String], columns: &[String]) -> Result<Self> {
        let patterns = |option, names: &Names| -> Result<Patterns> {
            let patterns = names.patterns(option)?;
            patterns.check(columns)?;
            Ok(patterns)
        };
        let outside_key = |option, names| -> Result<Patterns> {
            let patterns = patterns(option, names)?;
            refuse_key_columns(&patterns, key)?;
            Ok(patterns)
        };
        Ok(Self {
            role_options: [
                RoleOption { columns: outside_key("noise", &rules.noise)?, role: None },
                RoleOption { columns: outside_key("fixed", &rules.fixed)?, role: Some(Role::Fixed) },
                RoleOption {
                    columns: outside_key("overwrite", &rules.overwrite)?,
                    role: Some(Role::Overwrite),
                },
                RoleOption {
                    columns: outside_key("untracked", &rules.untracked)?,
                    role: Some(Role::Untracked),
                },
            ],
            rules,
            only: rules.columns.as_ref().map(|names| patterns("columns", names)).transpose()?,
            keep: patterns("keep", &rules.keep)?,
            previous: outside_key("previous", &rules.previous)?,
            current: outside_key("current", &rules.current)?,
        })
    }

    /// `None` if the dimension leaves the column out. A plain name wins over a glob.
    pub fn role_of(&self, name: &str) -> Result<Option<Role>> {
        let by_name = self.option_naming(name)?;
        if let Some(option) = by_name
            && option.role.is_none()
            && self.is_named_in_columns(name)
        {
            return Err(Error::usage(format!("`{name}` is in both `noise` and `columns`"))
                .with_hint("keep it in one of them"));
        }
        if self.is_only_steering(name) || self.is_outside_columns(name) {
            return match by_name {
                Some(option) if option.role.is_some() => Err(self.left_out(&option.columns, name)),
                _ => Ok(None),
            };
        }
        let is_possible = |option: &&RoleOption| option.role.is_some() || !self.is_named_in_columns(name);
        let by_glob =
            || self.role_options.iter().filter(is_possible).find(|option| option.columns.matches(name));
        match by_name.or_else(by_glob) {
            Some(option) => Ok(option.role.clone()),
            None => Ok(Some(Role::Tracked)),
        }
    }

    /// Whether the column, which has this `role`, gets a `previous_` column.
    pub fn has_previous(&self, name: &str, role: Option<&Role>) -> Result<bool> {
        self.adds_column(&self.previous, name, role)
    }

    /// Whether the column, which has this `role`, gets a `current_` column.
    pub fn has_current(&self, name: &str, role: Option<&Role>) -> Result<bool> {
        self.adds_column(&self.current, name, role)
    }

    /// The one option that lists the column by its plain name.
    fn option_naming(&self, name: &str) -> Result<Option<&RoleOption>> {
        let mut options = self.role_options.iter().filter(|option| option.columns.names.has(name));
        let Some(first) = options.next() else { return Ok(None) };
        if let Some(second) = options.next() {
            let message =
                format!("`{name}` is in both `{}` and `{}`", first.columns.option, second.columns.option);
            return Err(Error::usage(message).with_hint("keep it in one of them"));
        }
        Ok(Some(first))
    }

    fn is_named_in_columns(&self, name: &str) -> bool {
        self.only.as_ref().is_some_and(|only| only.names.has(name))
    }

    fn is_outside_columns(&self, name: &str) -> bool {
        self.only.as_ref().is_some_and(|only| !only.matches(name)) && !self.keep.matches(name)
    }

    /// Whether the column steers the feed, and no option asks for it.
    fn is_only_steering(&self, name: &str) -> bool {
        let is_derived = self.rules.derive.iter().any(|(derived, _)| same_name(derived, name));
        self.rules.steering.has(name)
            && !self.keep.matches(name)
            && !self.is_named_in_columns(name)
            && !is_derived
    }

    /// A glob passes over the columns that are left out or fixed, but naming one is a mistake.
    fn adds_column(&self, list: &Patterns, name: &str, role: Option<&Role>) -> Result<bool> {
        let is_named = list.names.has(name);
        match role {
            None if is_named => Err(self.left_out(list, name)),
            Some(Role::Fixed) if is_named => {
                let message =
                    format!("`{}` names `{name}`, which is fixed and so never changes", list.option);
                Err(Error::usage(message).with_hint("keep it in one of the two lists"))
            }
            None | Some(Role::Fixed) => Ok(false),
            Some(_) => Ok(list.matches(name)),
        }
    }

    fn left_out(&self, list: &Patterns, name: &str) -> Error {
        let hint = if self.is_outside_columns(name) {
            "add it to `columns`".into()
        } else {
            format!("take it out of `noise`, or add keep = [\"{name}\"] if it steers the feed")
        };
        Error::usage(format!("`{}` names `{name}`, which the dimension leaves out", list.option))
            .with_hint(hint)
    }
}

fn refuse_key_columns(list: &Patterns, key: &[String]) -> Result<()> {
    let option = list.option;
    match key.iter().find(|name| list.names.has(name)) {
        Some(name) => Err(Error::usage(format!("`{option}` names `{name}`, which is part of the key"))
            .with_hint(format!("a key never changes; take it out of `{option}`"))),
        None => Ok(()),
    }
}
