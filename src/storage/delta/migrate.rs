//! Brings a table of storage format 1 to format 2, in one commit and with the same rows.
//!
//! Format 1 has no checksums, and has text in an encoding that several Spark versions misread. Its
//! files are known by their names, so this also applies after a RESTORE to a version that has them.

use arrow::datatypes::Schema;
use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::commit::Operation;
use super::properties;
use super::table::{HasSidecars, Table, TableFile};
use crate::error::Result;
use crate::model::arrays::find_column;
use crate::storage::file_name::{TailChecksum, extension};
use crate::storage::{ColumnSource, FileWriter, RowSelection, sidecar};

fn is_format_1(name: &str) -> bool {
    TailChecksum::in_name(name).is_none()
}

impl<S: HasSidecars + Sync, F: Serialize + DeserializeOwned + Clone + Send + Sync> Table<S, F> {
    pub fn needs_migration(&self) -> bool {
        let has_old_number =
            self.properties().is_some_and(|properties| properties.get(properties::FORMAT) == Some("1"));
        let has_old_sidecar = self.state.iter().flat_map(S::sidecars).any(|name| is_format_1(&name));
        // A dry run can read the table as it is.
        !self.location.is_dry_run()
            && (has_old_number || has_old_sidecar || self.files.iter().any(|file| is_format_1(file.name())))
    }

    /// `new_writer` gives the writer for a file with some of the table's columns, and of about some size.
    pub fn migrate<'a>(
        &mut self,
        new_writer: impl Fn(&Schema, usize) -> Result<FileWriter<'a>> + Sync,
    ) -> Result<()> {
        let mut commit = self.begin(Operation::Optimize("storage format 2"))?;
        for name in commit.state.sidecars_mut().into_iter().filter(|name| is_format_1(name)) {
            *name = sidecar::write(&commit.uploads, extension(name), sidecar::read(&self.location, name)?)?;
        }
        let old_files: Vec<_> = self.files.iter().filter(|file| is_format_1(file.name())).collect();
        let encode_again = |old: &&TableFile<F>| {
            let data = self.open_file(&old.file)?.fetch_whole()?;
            let fields = self
                .schema
                .fields()
                .iter()
                .filter(|field| find_column(data.schema(), field.name()).is_some());
            let mut writer =
                new_writer(&Schema::new(fields.cloned().collect::<Vec<_>>()), old.file.size as usize)?;
            for group in data.groups() {
                writer.add_group(|field| {
                    Ok(ColumnSource::Values(data.column(group, field, RowSelection::All)?))
                })?;
            }
            writer.finish()?.upload(&commit.uploads, old.stats.clone())
        };
        commit.added = old_files.par_iter().with_max_len(1).map(encode_again).collect::<Result<_>>()?;
        commit.removed = old_files.iter().map(|old| old.file.clone()).collect();
        self.commit(commit)
    }
}
