//! Commits a table's next version, or fails because another writer has.

use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::actions::{Metadata, log_entry};
use super::log::{self, LogListing};
use super::properties::{self, Properties};
use super::protocol::Protocol;
use super::schema::{DeltaSchema, has_timestamp_ntz};
use super::table::{HasSidecars, LogHead, Table, TableFile, checksum_of_files, vector_files};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{FileRef, RowSelection, Uploads};

/// object_store does not send a conditional write again after it has timed out.
const WRITE_ATTEMPTS: usize = 3;

/// What a commit does, as the table's history is to show it. The text says why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Append,
    Merge,
    Overwrite(&'static str),
    Update(&'static str),
    Delete(&'static str),
    /// Rows only move between files.
    Optimize(&'static str),
    SetProperties,
    VacuumStart,
    VacuumEnd,
}

impl Operation {
    /// Its name and parameters, in Spark's words.
    pub(super) fn in_history(self) -> (&'static str, Value) {
        match self {
            Self::Append => ("WRITE", json!({ "mode": "Append" })),
            Self::Merge => ("MERGE", json!({})),
            Self::Overwrite(reason) => ("WRITE", json!({ "mode": "Overwrite", "reason": reason })),
            Self::Update(reason) => ("UPDATE", json!({ "reason": reason })),
            Self::Delete(reason) => ("DELETE", json!({ "reason": reason })),
            Self::Optimize(reason) => ("OPTIMIZE", json!({ "reason": reason })),
            Self::SetProperties => ("SET TBLPROPERTIES", json!({})),
            Self::VacuumStart => ("VACUUM START", json!({})),
            Self::VacuumEnd => ("VACUUM END", json!({})),
        }
    }

    pub(super) fn changes_rows(self) -> bool {
        matches!(self, Self::Append | Self::Merge | Self::Overwrite(_) | Self::Update(_) | Self::Delete(_))
    }
}

pub struct Commit<S, F> {
    pub operation: Operation,
    pub schema: SchemaRef,
    pub state: S,
    /// A file that gets another deletion vector is both removed and added.
    pub added: Vec<TableFile<F>>,
    pub removed: Vec<FileRef>,
    /// For the Change Data Feed. Without any, it shows the added and removed files whole.
    pub change_files: Vec<FileRef>,
    /// Each new file that the commit names.
    pub uploads: Uploads,
    /// From a column's old name in lower case to its new one, so that its comment can follow.
    pub renamed: BTreeMap<String, String>,
    /// Whether it undoes all that other engines did to the files.
    pub is_repair: bool,
    /// Whether the earlier versions hold erased keys, so that they must be [scrubbed](Table::scrub).
    pub is_erasure: bool,
    pub(super) new_properties: Vec<(&'static str, String)>,
}

impl<S, F> Commit<S, F> {
    /// One that changes no file.
    pub fn new(operation: Operation, schema: SchemaRef, state: S, uploads: Uploads) -> Self {
        Self {
            operation,
            schema,
            state,
            added: Vec::new(),
            removed: Vec::new(),
            change_files: Vec::new(),
            uploads,
            renamed: BTreeMap::new(),
            is_repair: false,
            is_erasure: false,
            new_properties: Vec::new(),
        }
    }

    /// The size of the data files that leave the table.
    pub fn superseded_bytes(&self) -> u64 {
        let added: HashSet<_> = self.added.iter().map(TableFile::name).collect();
        self.removed.iter().filter(|file| !added.contains(&*file.name)).map(|file| file.size).sum()
    }
}

impl<S: HasSidecars, F: Serialize + DeserializeOwned> Table<S, F> {
    /// A commit that changes nothing, for the caller to fill in. The table must exist.
    pub fn begin(&self, operation: Operation) -> Result<Commit<S, F>> {
        let state =
            self.state.clone().ok_or_else(|| Error::storage(format!("{} has no table", self.location)))?;
        Ok(Commit::new(operation, self.schema.clone(), state, Uploads::new(&self.location)))
    }

    /// Fails with [`ErrorKind::Conflict`] if another writer has committed since this version.
    pub fn commit(&mut self, mut commit: Commit<S, F>) -> Result<()> {
        let state = commit.state.store(&commit.uploads)?;
        let removed: HashSet<_> = commit.removed.iter().map(|file| file.name.clone()).collect();
        let was_altered = self.was_altered && !commit.is_repair;
        let kept = self.files.iter().filter(|file| !removed.contains(file.name()));
        let next_files: Vec<_> = kept.chain(&commit.added).map(|file| &file.file).collect();
        let head = self.head_after(&commit, state, &next_files, was_altered)?;
        commit.uploads.wait()?;
        self.check_rules_of_others(&commit, &head)?;
        let entry = log_entry(self, &commit, &head)?;

        self.superseded.bytes += commit.superseded_bytes();

        // From here on an error does not prove that the commit failed, so its files must stay.
        let new_files = commit.uploads.keep();
        if !self.location.is_dry_run() {
            self.write_entry(entry, &new_files)?;
            self.head = Some(head);
        }
        self.files.retain(|file| !removed.contains(file.name()));
        self.foreign_files.retain(|file| !removed.contains(&file.name));
        self.files.extend(commit.added);
        self.schema = commit.schema;
        self.state = Some(commit.state);
        self.was_altered = was_altered;
        Ok(())
    }

    /// The properties that the next commit gives the table, but for our own.
    pub fn next_properties(&self) -> Properties {
        let mut properties = self.properties().cloned().unwrap_or_else(Properties::of_new_table);
        if let Some(configured) = &self.configured {
            properties.configure(configured);
        }
        properties.extend_retention_for_change_feed();
        properties
    }

    /// Commits the properties that `scd.toml` asks for, unless the table has them or is yet to be made.
    pub fn update_properties(&mut self) -> Result<()> {
        if self.properties().is_none_or(|properties| *properties == self.next_properties()) {
            return Ok(());
        }
        self.commit(self.begin(Operation::SetProperties)?)
    }

    pub(super) fn set_property(&mut self, name: &'static str, value: String) -> Result<()> {
        let mut commit = self.begin(Operation::SetProperties)?;
        commit.new_properties.push((name, value));
        self.commit(commit)
    }

    fn head_after(
        &self,
        commit: &Commit<S, F>,
        state: String,
        files: &[&FileRef],
        was_altered: bool,
    ) -> Result<LogHead> {
        let mut head = self.head.clone().unwrap_or_else(|| LogHead {
            version: 0,
            metadata: Metadata::of_new_table(),
            protocol: Protocol::LOWEST,
            unsupported: None,
        });
        head.version = self.next_version();

        let mut schema = DeltaSchema::of(&commit.schema)?;
        schema.carry_over(&DeltaSchema::parse(&head.metadata.schema_string)?, &commit.renamed);
        head.metadata.schema_string = schema.to_string();

        let mut properties = self.next_properties();
        properties.set(properties::FORMAT, properties::STORAGE_FORMAT);
        properties.set(properties::STATE, state);
        let checksum = if was_altered { "altered".into() } else { checksum_of_files(files.iter().copied()) };
        properties.set(properties::FILES, checksum);
        properties.set_vector_files(vector_files(files.iter().copied()));
        if commit.is_erasure {
            properties.set(properties::UNSCRUBBED, true);
        }
        for (name, value) in &commit.new_properties {
            properties.set(name, value);
        }
        if properties.has_change_feed() {
            head.protocol.require_change_feed();
        }
        if properties.has_deletion_vectors() {
            head.protocol.require_deletion_vectors();
        }
        if has_timestamp_ntz(&commit.schema) {
            head.protocol.require_timestamp_ntz();
        }
        head.metadata.configuration = properties;
        Ok(head)
    }

    /// Refuses a commit that would break, or might break, a rule that another engine has set.
    fn check_rules_of_others(&self, commit: &Commit<S, F>, head: &LogHead) -> Result<()> {
        let refuse = |what: String, hint: String| {
            Err(Error::storage(format!("{} {what}", self.location)).with_hint(hint))
        };
        let properties = &head.metadata.configuration;
        let schema = DeltaSchema::parse(&head.metadata.schema_string)?;
        if let Some(reason) = &head.unsupported {
            let hint = "another engine turned on a table feature that scd cannot write; drop that feature";
            return refuse(format!("cannot be written: {reason}"), hint.into());
        }
        if !head.metadata.partition_columns.is_empty() {
            return refuse(
                "is partitioned, which scd cannot write".into(),
                "RESTORE the table to the version before that".into(),
            );
        }
        if let Some(name) = properties.constraint() {
            let hint = format!("run ALTER TABLE ... DROP CONSTRAINT {name}");
            return refuse("has a constraint, which scd cannot enforce".into(), hint);
        }
        if let Some((column, rule)) = schema.unenforceable_rule() {
            let hint = "take it off the column, or RESTORE the table to the version before it was set";
            return refuse(format!("has {rule} on `{column}`, which scd cannot enforce"), hint.into());
        }
        if properties.is_true("delta.appendOnly")
            && commit.operation.changes_rows()
            && !commit.removed.is_empty()
        {
            let hint = "run ALTER TABLE ... SET TBLPROPERTIES (delta.appendOnly = false)";
            return refuse("is append-only, and rows must change".into(), hint.into());
        }
        for column in schema.required_columns() {
            if self.has_nulls(&commit.added, &commit.schema, column)? {
                let hint = format!("run ALTER TABLE ... ALTER COLUMN {column} DROP NOT NULL");
                return refuse(format!("has NOT NULL on `{column}`, and a new row has no value there"), hint);
            }
        }
        Ok(())
    }

    fn has_nulls(&self, files: &[TableFile<F>], schema: &SchemaRef, column: &str) -> Result<bool> {
        let field = schema.field_with_name(column)?;
        // One with a deletion vector is not new.
        for file in files.iter().filter(|file| file.file.deletion_vector.is_none()) {
            let data = self.open_file(&file.file)?;
            for group in data.groups() {
                if data.column(group, field, RowSelection::All)?.logical_null_count() > 0 {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn write_entry(&self, entry: Bytes, new_files: &[String]) -> Result<()> {
        let has_won = self
            .create_entry(entry)
            .map_err(|error| error.at(format!("cannot commit to {}", self.location)))?;
        if !has_won {
            // What cannot be deleted now is an orphan, which a later load removes.
            let _ = self.location.delete(new_files);
            return Err(self.conflict());
        }
        // An erasure deletes the old entries of the log, and so may have freed this name for a second use.
        // The entry before may then be gone too, and there is certainly a later checkpoint.
        let listing = LogListing::since(&self.location, self.version().unwrap_or(0))?;
        let has_entry_before =
            self.version().is_none_or(|before| listing.commits().any(|(version, _)| version == before));
        let follows_on = has_entry_before && listing.checkpoint_for(u64::MAX) <= Some(self.next_version());
        if follows_on { Ok(()) } else { self.withdraw_entry(new_files) }
    }

    /// Says whether the next version is the one with this `entry`.
    fn create_entry(&self, entry: Bytes) -> Result<bool> {
        let name = log::commit_name(self.next_version());
        let mut attempts = 0;
        loop {
            attempts += 1;
            let created = self.location.create(&name, entry.clone());
            if matches!(created, Ok(true)) {
                return Ok(true);
            }
            // A write can land and still be reported as failed, or as beaten by its own first try.
            let found = self.location.read(&name);
            if let Ok(Some(found)) = found {
                return Ok(found == entry);
            }
            if created.is_err() && found.is_ok() && attempts < WRITE_ATTEMPTS {
                continue;
            }
            created?;
            found?;
            // An erasure has deleted the entry already, and it may have been ours.
            return Err(self.conflict());
        }
    }

    /// Deletes an entry that was written behind an erasure, and its files: both may hold the erased keys.
    fn withdraw_entry(&self, new_files: &[String]) -> Result<()> {
        let latest = Self::open(&self.location)?;
        let erased_before = latest.properties().and_then(Properties::erased_before);
        let is_behind = erased_before.is_some_and(|version| version > self.next_version());
        // An erasure that is still under way looks at the log once more before it ends.
        if is_behind || latest.needs_scrub() {
            // If the entry came first after all, its files are part of the table.
            let live = latest.referenced_names();
            let unused: Vec<_> = new_files.iter().filter(|name| !live.contains(*name)).collect();
            self.location.delete(&unused)?;
            if latest.version() > Some(self.next_version()) {
                self.location.delete(&[log::commit_name(self.next_version())])?;
            }
        }
        if latest.version() == Some(self.next_version()) { Ok(()) } else { Err(self.conflict()) }
    }

    pub(super) fn conflict(&self) -> Error {
        Error::new(ErrorKind::Conflict, format!("another writer changed {}", self.location))
            .with_hint("run the command again")
    }
}
