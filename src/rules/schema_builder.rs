//! Collects a dimension's columns in order, each with its role, for a [`Layout`](super::Layout).

use arrow::datatypes::{DataType, Field, Schema};

use super::added_columns::AddedColumns;
use super::column_options::ColumnOptions;
use super::derive::DerivedColumns;
use super::layout::HASH;
use super::role::Role;
use crate::error::{Error, Result};
use crate::model::arrays::{field, same_name};
use crate::model::types::toml_key;

#[derive(Default)]
pub struct SchemaBuilder {
    pub fields: Vec<Field>,
    pub roles: Vec<Role>,
    pub previous: Vec<String>,
}

impl SchemaBuilder {
    pub fn add(&mut self, field: Field, role: Role) {
        self.fields.push(field);
        self.roles.push(role);
    }

    /// Adds the column unless it is left out, and beside it those that `current` and `previous` ask for.
    pub fn add_source_column(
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

    pub fn add_validity_columns(&mut self, added: &AddedColumns, time_type: &DataType) {
        self.add(field(&added.valid_from, time_type.clone()), Role::ValidFrom);
        if added.keeps_history {
            self.add(field(&added.valid_to, time_type.clone()), Role::ValidTo);
            self.add(field(&added.is_current, DataType::Boolean), Role::IsCurrent);
        }
        if let Some(name) = &added.version {
            self.add(field(name, DataType::Int64), Role::Number);
        }
        if let Some(name) = &added.deleted {
            self.add(field(name, DataType::Boolean), Role::IsDeleted);
        }
    }

    pub fn add_derived_from_start(&mut self, derived: &DerivedColumns) -> Result<()> {
        let inputs = self.fields.iter().zip(&self.roles).filter(|(_, role)| role.describes_start());
        let inputs: Vec<_> = inputs.map(|(field, _)| field.clone()).collect();
        for field in derived.fields_from(Schema::new(inputs))? {
            self.add(field, Role::FromStart);
        }
        Ok(())
    }

    /// The source columns and those that are named after one.
    pub fn value_columns(&self, added: &AddedColumns) -> Vec<String> {
        let names = self.fields.iter().map(|field| field.name().clone());
        names.filter(|name| !added.contains(name) && name != HASH).collect()
    }

    pub fn has_source_column(&self, name: &str) -> bool {
        self.fields.iter().zip(&self.roles).any(|(field, role)| role.is_source() && field.name() == name)
    }

    pub fn refuse_name_clashes(&self) -> Result<()> {
        for (field, role) in self.fields.iter().zip(&self.roles) {
            let name = field.name();
            if !role.is_source()
                && self.fields.iter().filter(|other| same_name(other.name(), name)).count() > 1
            {
                let message = format!("the source has a column `{name}`, and the dimension adds its own");
                let hint = format!("give the feed rename = {{ {} = \"source_{name}\" }}", toml_key(name));
                return Err(Error::usage(message).with_hint(hint));
            }
        }
        Ok(())
    }
}
