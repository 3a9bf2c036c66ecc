//! A dimension's columns, and the role that each has.
//!
//! The rules name columns by lists and globs, and a feed gains columns over time. So the schema is
//! worked out anew for each load, from the [`Rules`] and the columns that the journal has by then.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::added_columns::{AddedColumns, SCD_ID, VALID_FROM, VALID_TO};
use super::column_options::ColumnOptions;
use super::options::{DimensionType, Rules};
use super::order::ChangeOrder;
use super::own_times::OwnTimes;
use crate::error::{Error, Result};
use crate::model::arrays::{field, find_column, same_name};
use crate::model::change::{self, ChangeColumns, source_fields};
use crate::model::expression::Expression;

/// The fingerprint of the tracked columns.
pub const HASH: &str = "_scd_hash";
pub const UNKNOWN_MEMBER_ID: i64 = -1;

/// What a column of a dimension holds. The first five are source columns, as `docs/rules.md` describes them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    Key,
    Tracked,
    Untracked,
    Overwrite,
    Fixed,
    /// The life's latest value of the named column.
    Current(String),
    /// The value before the latest change of the column at this index of [`Layout::previous`].
    Previous(usize),
    /// The time of that change.
    ChangedAt(usize),
    Id,
    ValidFrom,
    ValidTo,
    IsCurrent,
    Hash,
}

impl Role {
    /// Whether it is a source column, under the same name.
    pub fn is_source(&self) -> bool {
        matches!(self, Self::Key | Self::Tracked | Self::Untracked | Self::Overwrite | Self::Fixed)
    }

    /// The group that the column is in. A key never changes, and is in none.
    pub fn group(&self) -> ColumnGroups {
        match self {
            Self::Key => ColumnGroups::NONE,
            Self::Tracked | Self::Hash => ColumnGroups::TRACKED,
            Self::Id => ColumnGroups::ID,
            Self::ValidFrom => ColumnGroups::START,
            Self::ValidTo | Self::IsCurrent => ColumnGroups::END,
            Self::Untracked
            | Self::Overwrite
            | Self::Fixed
            | Self::Current(_)
            | Self::Previous(_)
            | Self::ChangedAt(_) => ColumnGroups::MUTABLE,
        }
    }
}

/// A set of column groups. An edit names those that it changes, and the rest are left as stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnGroups(u8);

impl ColumnGroups {
    pub const NONE: Self = Self(0);
    pub const TRACKED: Self = Self(1);
    pub const ID: Self = Self(2);
    pub const START: Self = Self(4);
    pub const END: Self = Self(8);
    /// The columns that can change within a version.
    pub const MUTABLE: Self = Self(16);

    /// Adds `other` if it is `wanted`.
    pub fn with(self, other: Self, wanted: bool) -> Self {
        if wanted { Self(self.0 | other.0) } else { self }
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// What [`Rules`] come to for the columns that a journal has.
#[derive(Debug)]
pub struct Layout {
    pub schema: SchemaRef,
    /// One for each column of `schema`.
    pub roles: Vec<Role>,
    pub key: Vec<String>,
    pub added: AddedColumns,
    /// Whether closed versions are kept, as in Type 2.
    pub keeps_history: bool,
    /// The source columns that have a `previous_` column.
    pub previous: Vec<String>,
    pub apply_when: Option<Expression>,
    /// The journal columns that the rules read.
    pub input: SchemaRef,
    /// The journal's source columns, in the order in which they first came.
    pub source_columns: Vec<String>,
}

impl Layout {
    pub fn new(rules: &Rules, key: &[String], journal: &Schema) -> Result<Self> {
        let source_columns: Vec<_> = source_fields(journal).map(|field| field.name().clone()).collect();
        let options = ColumnOptions::new(rules, key, &source_columns)?;
        let time_type = journal.field_with_name(change::TIME)?.data_type();
        let keeps_history = rules.kind == DimensionType::Two;
        let added = rules.added_columns();
        if let Some(open_end) = added.open_end {
            open_end.check_axis("open_end", time_type)?;
        }

        let mut columns = SchemaBuilder::default();
        columns.add(field(&added.id, DataType::Int64), Role::Id);
        for name in key {
            columns.add(journal.field_with_name(name)?.clone(), Role::Key);
        }
        for source in source_fields(journal).filter(|source| !key.contains(source.name())) {
            columns.add_source_column(source, &options, time_type)?;
        }
        columns.add(field(&added.valid_from, time_type.clone()), Role::ValidFrom);
        if keeps_history {
            columns.add(field(&added.valid_to, time_type.clone()), Role::ValidTo);
            columns.add(field(&added.is_current, DataType::Boolean), Role::IsCurrent);
        }
        columns.add(field(HASH, DataType::Int64), Role::Hash);
        columns.refuse_name_clashes()?;

        let apply_when =
            rules.apply_when.as_ref().map(|text| Expression::parse("apply_when", text)).transpose()?;
        if let Some(condition) = &apply_when {
            condition.check_columns(&source_columns)?;
        }
        Ok(Self {
            input: input_schema(journal, &columns, apply_when.as_ref()),
            schema: Arc::new(Schema::new(columns.fields)),
            roles: columns.roles,
            key: key.to_vec(),
            added,
            keeps_history,
            previous: columns.previous,
            apply_when,
            source_columns,
        })
    }

    pub fn columns(&self) -> impl Iterator<Item = (&Field, &Role)> {
        self.schema.fields().iter().map(AsRef::as_ref).zip(&self.roles)
    }

    pub fn names_where(&self, wanted: impl Fn(&Role) -> bool) -> Vec<&str> {
        self.columns().filter(|(_, role)| wanted(role)).map(|(field, _)| field.name().as_str()).collect()
    }

    /// The type of the times: timestamps, or plain numbers for a feed that has only a sequence.
    pub fn axis(&self) -> &DataType {
        let start = self.columns().find(|(_, role)| **role == Role::ValidFrom);
        start.map_or(&DataType::Null, |(field, _)| field.data_type())
    }

    /// Whether an in-order change can alter versions that are already closed.
    pub fn rewrites_past(&self) -> bool {
        self.keeps_history && self.roles.iter().any(|role| matches!(role, Role::Overwrite | Role::Current(_)))
    }

    /// The stored columns that merging reads, given the columns that the changes left `unsent`.
    pub fn stored_columns(&self, unsent: &[String]) -> SchemaRef {
        let mut fields = Vec::new();
        for (field, role) in self.columns() {
            let is_needed = match role {
                // Otherwise their fingerprint is enough, which saves reading most of the table.
                Role::Tracked => self.previous.contains(field.name()) || unsent.contains(field.name()),
                Role::IsCurrent => false,
                _ => true,
            };
            if is_needed {
                fields.push(field.clone());
            }
        }
        Arc::new(Schema::new(fields))
    }

    /// The columns of `table` that say which key had which id when. The table may have been built under
    /// other rules, and a column that this layout has too takes its type from here.
    pub fn identity_columns(&self, table: &Schema) -> SchemaRef {
        let mut fields = Vec::new();
        for name in self.key.iter().map(String::as_str).chain([SCD_ID, VALID_FROM, VALID_TO, HASH]) {
            if let Some(index) = find_column(table, name) {
                fields.push(self.schema.field_with_name(name).unwrap_or(table.field(index)).clone());
            }
        }
        Arc::new(Schema::new(fields))
    }
}

#[derive(Default)]
struct SchemaBuilder {
    fields: Vec<Field>,
    roles: Vec<Role>,
    previous: Vec<String>,
}

impl SchemaBuilder {
    fn add(&mut self, field: Field, role: Role) {
        self.fields.push(field);
        self.roles.push(role);
    }

    /// Adds the column unless it is left out, and beside it those that `current` and `previous` ask for.
    fn add_source_column(
        &mut self,
        source: &Field,
        options: &ColumnOptions,
        time_type: &DataType,
    ) -> Result<()> {
        let name = source.name();
        let role = options.role_of(name)?;
        if let Some(role) = &role {
            self.add(source.clone(), role.clone());
        }
        if options.has_current(name, role.as_ref())? {
            self.add(
                field(format!("current_{name}"), source.data_type().clone()),
                Role::Current(name.clone()),
            );
        }
        if options.has_previous(name, role.as_ref())? {
            let index = self.previous.len();
            self.add(field(format!("previous_{name}"), source.data_type().clone()), Role::Previous(index));
            self.add(field(format!("{name}_changed_at"), time_type.clone()), Role::ChangedAt(index));
            self.previous.push(name.clone());
        }
        Ok(())
    }

    fn has_source_column(&self, name: &str) -> bool {
        self.fields.iter().zip(&self.roles).any(|(field, role)| role.is_source() && field.name() == name)
    }

    fn refuse_name_clashes(&self) -> Result<()> {
        for (field, role) in self.fields.iter().zip(&self.roles) {
            let name = field.name();
            if !role.is_source()
                && self.fields.iter().filter(|other| same_name(other.name(), name)).count() > 1
            {
                let message = format!("the source has a column `{name}`, and the dimension adds its own");
                return Err(Error::usage(message)
                    .with_hint(format!("give the feed rename = {{ {name} = \"source_{name}\" }}")));
            }
        }
        Ok(())
    }
}

/// The journal's columns that the dimension stores or `apply_when` tests, and the metadata that the rules need.
fn input_schema(journal: &Schema, dimension: &SchemaBuilder, apply_when: Option<&Expression>) -> SchemaRef {
    let tested = apply_when.map_or(&[][..], Expression::columns);
    let has_own_times = journal.field_with_name(change::OWN_TIME).is_ok();
    let is_read = |name: &str| {
        name == change::KNOWN
            || (has_own_times && OwnTimes::COLUMNS.contains(&name))
            || ChangeOrder::COLUMNS.contains(&name)
            || ChangeColumns::COLUMNS.contains(&name)
            || tested.iter().any(|tested| same_name(tested, name))
            || dimension.has_source_column(name)
    };
    let fields: Vec<_> = journal.fields().iter().filter(|field| is_read(field.name())).cloned().collect();
    Arc::new(Schema::new(fields))
}
