//! A dimension's columns, and the role that each has.
//!
//! The rules name columns by lists and globs, and a feed gains columns over time. So the schema is
//! worked out anew for each load, from the [`Rules`] and the columns that the journal has by then.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use chrono_tz::Tz;

use super::added_columns::AddedColumns;
use super::column_options::ColumnOptions;
use super::derive::DerivedColumns;
use super::first_valid_from::FirstValidFrom;
use super::options::{DimensionType, Rules};
use super::order::ChangeOrder;
use super::own_times::OwnTimes;
use super::role::{ColumnGroups, Role};
use super::schema_builder::SchemaBuilder;
use super::surrogate_key::{INSERTED_AT, SurrogateKey};
use crate::error::Result;
use crate::model::arrays::{column_names, field, find_column, same_name};
use crate::model::change::{self, ChangeColumns, source_fields};
use crate::model::expression::Expression;
use crate::model::names::check_columns;
use crate::model::types::type_name;

/// The fingerprint of the tracked columns.
pub const HASH: &str = "_scd_hash";
pub const UNKNOWN_MEMBER_ID: i64 = -1;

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
    /// Whether the changes are joined states, of which a later one at an instant corrects the earlier ones.
    pub is_joined: bool,
    /// The source columns that have a `previous_` column.
    pub previous: Vec<String>,
    pub apply_when: Option<Expression>,
    /// From each state.
    pub derived: DerivedColumns,
    /// From each row's start.
    pub derived_from_start: DerivedColumns,
    pub first_valid_from: Option<FirstValidFrom>,
    /// Of the times that name no zone.
    pub timezone: Tz,
    /// The journal columns that the rules read.
    pub input: SchemaRef,
    /// The journal's source columns, in the order in which they first came.
    pub source_columns: Vec<String>,
    pub surrogate_keys: Vec<SurrogateKey>,
}

impl Layout {
    pub fn new(rules: &Rules, key: &[String], journal: &Schema) -> Result<Self> {
        let source_columns: Vec<_> = source_fields(journal).map(|field| field.name().clone()).collect();
        let mut derived = DerivedColumns::parse(&rules.derive)?;
        let mut derived_from_start = DerivedColumns::default();
        if find_column(journal, &rules.names.valid_from).is_none() {
            derived_from_start = derived.take_readers_of(&rules.names.valid_from);
        }
        let state = derived.schema(journal, key)?;
        let state_columns = column_names(&state);
        for surrogate_key in &rules.surrogate_keys {
            surrogate_key.check_columns(&state_columns)?;
        }
        let options = ColumnOptions::new(rules, key, &state_columns)?;
        let time_type = journal.field_with_name(change::TIME)?.data_type();
        let keeps_history = rules.kind == DimensionType::Two;
        let added = rules.added_columns();
        if let Some(open_end) = added.open_end {
            open_end.check_axis("open_end", time_type)?;
        }
        if let Some(first_valid_from) = &rules.first_valid_from {
            first_valid_from.check(&state, time_type)?;
        }

        let mut columns = SchemaBuilder::default();
        columns.add(field(&added.id, DataType::Int64), Role::Id);
        for name in key {
            columns.add(journal.field_with_name(name)?.clone(), Role::Key);
        }
        for source in state.fields().iter().filter(|source| !key.contains(source.name())) {
            columns.add_source_column(source, &options, time_type)?;
        }
        for surrogate_key in &rules.surrogate_keys {
            columns.add(field(&surrogate_key.column, DataType::Int64), Role::SurrogateKey);
        }
        if rules.surrogate_keys.iter().any(|key| key.reads(INSERTED_AT)) {
            columns.add(field(INSERTED_AT, time_type.clone()), Role::LifeStart);
        }
        columns.add_validity_columns(&added, time_type);
        columns.add_derived_from_start(&derived_from_start)?;
        columns.add(field(HASH, DataType::Int64), Role::Hash);
        columns.refuse_name_clashes()?;
        check_columns("unknown_member", rules.unknown_values.keys(), &columns.value_columns(&added))?;

        let apply_when =
            rules.apply_when.as_ref().map(|text| Expression::parse("apply_when", text)).transpose()?;
        if let Some(condition) = &apply_when {
            condition.check_columns(&state_columns)?;
        }
        let mut read_by_options: Vec<_> = apply_when.iter().flat_map(Expression::columns).collect();
        read_by_options.extend(derived.inputs());
        if let Some(FirstValidFrom::Column(name)) = &rules.first_valid_from {
            read_by_options.push(name);
        }
        Ok(Self {
            input: input_schema(journal, &columns, &read_by_options),
            schema: Arc::new(Schema::new(columns.fields)),
            roles: columns.roles,
            key: key.to_vec(),
            added,
            keeps_history,
            is_joined: rules.is_joined(),
            previous: columns.previous,
            apply_when,
            derived,
            derived_from_start,
            first_valid_from: rules.first_valid_from.clone(),
            timezone: rules.timezone.unwrap_or_default(),
            source_columns,
            surrogate_keys: rules.surrogate_keys.clone(),
        })
    }

    pub fn columns(&self) -> impl Iterator<Item = (&Field, &Role)> {
        self.schema.fields().iter().map(AsRef::as_ref).zip(&self.roles)
    }

    pub fn names_where(&self, wanted: impl Fn(&Role) -> bool) -> Vec<&str> {
        self.columns().filter(|(_, role)| wanted(role)).map(|(field, _)| field.name().as_str()).collect()
    }

    /// The columns that a fact table's surrogate keys depend on.
    pub fn surrogate_key_inputs(&self) -> impl Iterator<Item = &Field> {
        let fields = self.schema.fields().iter().map(AsRef::as_ref);
        fields.filter(|field: &&Field| self.surrogate_keys.iter().any(|key| key.reads(field.name())))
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

    /// Whether the rows may lack a key's last state, which is then only in the journal: one that was held
    /// back, or the originals of what is derived.
    pub fn hides_states(&self) -> bool {
        self.apply_when.is_some() || !self.derived.is_empty()
    }

    /// Whether a closed row says all that a key needs to continue from any time within it.
    pub fn can_rewind(&self) -> bool {
        let has_dating_column =
            [change::OWN_TIME, change::END].iter().any(|name| self.input.index_of(name).is_ok());
        self.keeps_history
            && self.roles.iter().all(|role| role.group() != ColumnGroups::MUTABLE)
            && self.added.deleted.is_none()
            && !self.hides_states()
            && !self.needs_ended_lives()
            && !has_dating_column
    }

    /// The types of the journal's columns that `derive` reads. A wider one can change what it gives.
    pub fn derived_from(&self) -> Vec<String> {
        let inputs = self.derived.inputs().filter_map(|name| find_column(&self.input, name));
        inputs.map(|index| type_name(self.input.field(index).data_type()).to_string()).collect()
    }

    /// Whether a key without a current row can continue only if it has never had one.
    pub fn needs_ended_lives(&self) -> bool {
        let numbers_versions = self.keeps_history && self.added.version.is_some();
        self.added.deleted.is_none() && (numbers_versions || self.first_valid_from.is_some())
    }

    /// The stored columns that merging reads, given the columns that the changes left `unsent`.
    pub fn stored_columns(&self, unsent: &[String]) -> SchemaRef {
        let mut fields = Vec::new();
        for (field, role) in self.columns() {
            let is_needed = match role {
                // Otherwise their fingerprint is enough, which saves reading most of the table.
                Role::Tracked => self.previous.contains(field.name()) || unsent.contains(field.name()),
                Role::IsCurrent | Role::SurrogateKey => false,
                _ => true,
            };
            if is_needed || self.surrogate_keys.iter().any(|key| key.reads(field.name())) {
                fields.push(field.clone());
            }
        }
        Arc::new(Schema::new(fields))
    }

    /// Those that a version keeps from its start to its end.
    pub fn key_and_tracked_columns(&self) -> SchemaRef {
        let columns = self.columns().filter(|(_, role)| matches!(role, Role::Key | Role::Tracked));
        Arc::new(Schema::new(columns.map(|(field, _)| field.clone()).collect::<Vec<_>>()))
    }

    /// The columns of `table` that say which key had which id when. The table may have been built under
    /// other rules, with other `added` columns. The key takes its types from here.
    pub fn identity_columns(&self, table: &Schema, added: &AddedColumns) -> SchemaRef {
        let mut fields: Vec<_> =
            self.key.iter().filter_map(|name| self.schema.field_with_name(name).ok()).cloned().collect();
        let mut names = vec![&*added.id, &added.valid_from, HASH];
        if added.keeps_history {
            names.push(&added.valid_to);
        }
        fields.extend(names.into_iter().filter_map(|name| table.field_with_name(name).ok()).cloned());
        Arc::new(Schema::new(fields))
    }
}

/// The journal's columns that the dimension stores or its options read, and the metadata that the rules need.
fn input_schema(journal: &Schema, dimension: &SchemaBuilder, read_by_options: &[&String]) -> SchemaRef {
    let has_own_times = journal.field_with_name(change::OWN_TIME).is_ok();
    let is_read = |name: &str| {
        [change::KNOWN, change::END, change::KEPT_ID].contains(&name)
            || (has_own_times && OwnTimes::COLUMNS.contains(&name))
            || ChangeOrder::COLUMNS.contains(&name)
            || ChangeOrder::OPTIONAL_COLUMNS.contains(&name)
            || ChangeColumns::COLUMNS.contains(&name)
            || read_by_options.iter().any(|read| same_name(read, name))
            || dimension.has_source_column(name)
    };
    let fields: Vec<_> = journal.fields().iter().filter(|field| is_read(field.name())).cloned().collect();
    Arc::new(Schema::new(fields))
}
