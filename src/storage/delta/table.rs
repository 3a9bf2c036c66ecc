//! A table as of one version: its schema, its writer's state and its files.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use deltalake::kernel::Add;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::actions::{Metadata, STATS_TAG};
use super::latest_version::LatestVersion;
use super::log;
use super::properties::{self, Properties};
use super::protocol::Protocol;
use super::recent_log::RecentLog;
use super::schema::from_delta;
use super::vacuum::SupersededFiles;
use crate::error::{Error, Result};
use crate::storage::file_name::is_own_file;
use crate::storage::{DataFile, DeletionVector, FileRef, Location, Uploads, sidecar};

/// A writer's state, which may name sidecars.
pub trait HasSidecars: Clone + Serialize + DeserializeOwned {
    fn sidecars_mut(&mut self) -> Vec<&mut String>;

    fn sidecars(&self) -> Vec<String> {
        self.clone().sidecars_mut().into_iter().map(std::mem::take).collect()
    }

    /// The state as the log is to have it. It may move a part of itself to new sidecars.
    fn store(&mut self, _uploads: &Uploads) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    /// The state as the log had it, with the part that [`store`](Self::store) moved out.
    fn complete(self, _location: &Location) -> Result<Self> {
        Ok(self)
    }
}

/// One of our data files, with the `stats` that let its writer skip it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableFile<F> {
    pub file: FileRef,
    pub stats: F,
    /// Delta's own statistics.
    pub(super) delta_stats: Option<String>,
}

impl<F> TableFile<F> {
    pub fn new(file: FileRef, stats: F, delta_stats: String) -> Self {
        Self { file, stats, delta_stats: Some(delta_stats) }
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn delta_stats(&self) -> Option<&str> {
        self.delta_stats.as_deref()
    }

    /// The same file with another deletion vector. It has `rows` rows, marked ones included.
    pub fn with_deletion_vector(&self, vector: DeletionVector, rows: usize) -> Result<Self>
    where
        F: Clone,
    {
        let mut stats: Map<String, Value> =
            serde_json::from_str(self.delta_stats.as_deref().unwrap_or("{}"))?;
        stats.insert("numRecords".into(), rows.into());
        // The rows that gave the bounds may be among the marked ones.
        stats.insert("tightBounds".into(), false.into());
        let file = FileRef { deletion_vector: Some(vector), ..self.file.clone() };
        Ok(Self::new(file, self.stats.clone(), Value::Object(stats).to_string()))
    }
}

/// What the log says besides the files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct LogHead {
    pub version: u64,
    pub metadata: Metadata,
    pub protocol: Protocol,
    /// What delta-rs says of the protocol, if it could not write such a table.
    pub unsupported: Option<String>,
}

/// `S` is its writer's state, and `F` that writer's stats of each file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Table<S, F> {
    pub(super) location: Location,
    pub(super) schema: SchemaRef,
    pub(super) state: Option<S>,
    pub(super) files: Vec<TableFile<F>>,
    pub(super) foreign_files: Vec<FileRef>,
    pub(super) was_altered: bool,
    #[serde(skip)]
    pub(super) superseded: SupersededFiles,
    pub(super) head: Option<LogHead>,
    /// The properties that each commit is to set, if its writer has any say.
    #[serde(skip)]
    pub(super) configured: Option<Properties>,
}

impl<S: HasSidecars, F: Serialize + DeserializeOwned> Table<S, F> {
    /// Reads the latest version. Where there is no table yet, the result has no state.
    pub fn open(location: &Location) -> Result<Self> {
        let mut table = Self {
            location: location.clone(),
            schema: Arc::new(Schema::empty()),
            state: None,
            files: Vec::new(),
            foreign_files: Vec::new(),
            was_altered: false,
            superseded: SupersededFiles::default(),
            head: None,
            configured: None,
        };
        let latest =
            LatestVersion::read(location).map_err(|error| log::name_damaged_file(location, error))?;
        if let Some(latest) = latest {
            table.read_from(latest).map_err(|error| error.at(location))?;
        }
        Ok(table)
    }

    fn read_from(&mut self, latest: LatestVersion) -> Result<()> {
        let metadata = &latest.head.metadata;
        self.state = Some(read_state::<S>(&metadata.configuration)?.complete(&self.location)?);
        self.schema = from_delta(&serde_json::from_str(&metadata.schema_string)?)?;
        for Add { path, size, tags, deletion_vector, stats: delta_stats, .. } in latest.files {
            let deletion_vector = deletion_vector.map(DeletionVector);
            let file = FileRef { name: path, size: size as u64, deletion_vector };
            match tags.and_then(|mut tags| tags.remove(STATS_TAG)).flatten() {
                Some(stats) => {
                    self.files.push(TableFile { file, stats: serde_json::from_str(&stats)?, delta_stats })
                }
                None => self.foreign_files.push(file),
            }
        }
        let checksum = checksum_of_files(self.files.iter().map(|file| &file.file));
        self.was_altered = !self.foreign_files.is_empty()
            || metadata.configuration.get(properties::FILES) != Some(&checksum);
        self.head = Some(latest.head);
        Ok(())
    }

    /// Has each commit set these properties.
    pub fn with_properties(self, properties: Properties) -> Self {
        Self { configured: Some(properties), ..self }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// `None` until the first commit.
    pub fn state(&self) -> Option<&S> {
        self.state.as_ref()
    }

    /// Changes made through this go out with the next commit.
    pub fn state_mut(&mut self) -> Option<&mut S> {
        self.state.as_mut()
    }

    pub fn files(&self) -> &[TableFile<F>] {
        &self.files
    }

    /// The files that another engine wrote.
    pub fn foreign_files(&self) -> impl Iterator<Item = &FileRef> {
        self.foreign_files.iter()
    }

    pub fn all_files(&self) -> impl Iterator<Item = &FileRef> {
        self.files.iter().map(|file| &file.file).chain(self.foreign_files())
    }

    pub fn open_file(&self, file: &FileRef) -> Result<DataFile> {
        DataFile::open(&self.location, file)
    }

    /// Whether another engine has changed the files or their deletion vectors since it was last repaired.
    pub fn was_altered(&self) -> bool {
        self.was_altered
    }

    pub fn has_deletion_vectors(&self) -> bool {
        self.all_files().any(|file| file.deletion_vector.is_some())
    }

    /// As of this version; `None` before the first.
    pub fn properties(&self) -> Option<&Properties> {
        self.head.as_ref().map(|head| &head.metadata.configuration)
    }

    pub(super) fn version(&self) -> Option<u64> {
        self.head.as_ref().map(|head| head.version)
    }

    pub(super) fn next_version(&self) -> u64 {
        self.version().map_or(0, |version| version + 1)
    }

    /// Whether another writer has committed since this version, as far as can be found out.
    pub fn is_stale(&self) -> bool {
        let find = |version| self.location.find(&log::commit_name(version));
        // An erasure may have deleted the next entry too.
        matches!(find(self.next_version()), Ok(Some(_))) || matches!(self.version().map(find), Some(Ok(None)))
    }

    /// `None` if another writer has committed since this version.
    pub(super) fn log_if_latest(&self) -> Result<Option<RecentLog>> {
        Ok(RecentLog::fetch(&self.location)?.filter(|recent| recent.table.version() == self.version()))
    }

    /// The names of the data files, sidecars and files of deletion vectors of this version.
    pub(super) fn referenced_names(&self) -> std::collections::HashSet<String> {
        let sidecars = self.state.iter().flat_map(S::sidecars);
        let vectors = vector_files(self.all_files());
        self.all_files().map(|file| file.name.clone()).chain(sidecars).chain(vectors).collect()
    }

    /// Reads every data file and sidecar, and returns the error of each that cannot be read.
    pub fn check_files(&self) -> Vec<Error>
    where
        Self: Sync,
    {
        use rayon::prelude::*;
        let files: Vec<_> = self.all_files().collect();
        let mut errors: Vec<_> = files
            .par_iter()
            .filter_map(|file| self.open_file(file).and_then(|data| data.verify()).err())
            .collect();
        for name in self.state.iter().flat_map(S::sidecars) {
            errors.extend(sidecar::read(&self.location, &name).err());
        }
        errors
    }

    /// Fails if the table is yet to be made, and its folder holds someone else's files.
    pub fn check_folder_is_free(&self) -> Result<()> {
        if self.state.is_some() {
            return Ok(());
        }
        let is_harmless = |name: &str| {
            // Another load may be making the table right now.
            let is_ours =
                is_own_file(name) || name.starts_with(log::FOLDER) || name.starts_with(sidecar::FOLDER);
            is_ours || matches!(name, "" | ".DS_Store" | ".gitkeep" | ".keep" | ".gitignore")
        };
        let Some(other) = self.location.list()?.into_iter().find(|file| !is_harmless(&file.name)) else {
            return Ok(());
        };
        Err(Error::usage(format!(
            "{} holds other files, such as {}, so no table is made there",
            self.location, other.name
        ))
        .with_hint("a table needs a folder of its own; choose another `location` or `warehouse`"))
    }
}

/// Of their names and deletion vectors.
pub(super) fn checksum_of_files<'a>(files: impl Iterator<Item = &'a FileRef>) -> String {
    let mut checksum = 0;
    for file in files {
        let vector_id = file.deletion_vector.as_ref().map(DeletionVector::id).unwrap_or_default();
        checksum ^= xxh3_64(format!("{}{vector_id}", file.name).as_bytes());
    }
    format!("{checksum:016x}")
}

/// The names of the files that hold the deletion vectors of these data files.
pub(super) fn vector_files<'a>(files: impl Iterator<Item = &'a FileRef>) -> BTreeSet<String> {
    files.filter_map(|file| file.deletion_vector.as_ref()?.file_name()).collect()
}

fn read_state<S: DeserializeOwned>(properties: &Properties) -> Result<S> {
    let Some((format, state)) = properties.get(properties::FORMAT).zip(properties.get(properties::STATE))
    else {
        return Err(Error::storage("this Delta table was not made by scd, which will not write to it")
            .with_hint(
                "choose another name or `location`; to take over its history, use it as a `bootstrap`",
            ));
    };
    if !format.parse::<u32>().is_ok_and(|format| format <= properties::STORAGE_FORMAT) {
        return Err(Error::storage(format!(
            "the table has storage format {format}, and this scd knows up to {}",
            properties::STORAGE_FORMAT
        ))
        .with_hint("upgrade scd"));
    }
    if properties.has_column_mapping() {
        return Err(Error::storage("another engine turned on column mapping, which scd cannot write")
            .with_hint("RESTORE the table to the version before that"));
    }
    Ok(serde_json::from_str(state)?)
}
