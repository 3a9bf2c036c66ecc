//! A Delta table that carries its writer's state, and changes only by compare-and-swap.
//!
//! The state is a table property. So it commits together with the data, outlives checkpoints and
//! log clean-up, and is rolled back along with the data by a RESTORE. Facts about one file are a
//! tag on its `add` action; a file without the tag is another engine's.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use deltalake::kernel::transaction::{CommitBuilder, TableReference};
use deltalake::kernel::{Action, Add, MetadataExt, Remove, new_metadata};
use deltalake::protocol::{DeltaOperation, SaveMode};
use deltalake::{DeltaTable, DeltaTableError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::location::{Location, block_on};
use super::read::DataFile;
use super::schema::{from_delta, needed_protocol, to_delta};
use super::upload::Uploads;
use crate::error::{Error, ErrorKind, Result};

/// The storage format that this version writes.
const FORMAT: u32 = 1;
const FORMAT_PROPERTY: &str = "scd.format";
const STATE_PROPERTY: &str = "scd.state";
/// A checksum of the names of the data files, which shows whether another engine changed the set.
const FILES_PROPERTY: &str = "scd.files";
/// Set from an erasure's commit until the table's earlier versions are gone.
const UNSCRUBBED_PROPERTY: &str = "scd.unscrubbed";
const FACTS_TAG: &str = "scd";
/// Opening a table replays at most this many commits.
pub(super) const CHECKPOINT_INTERVAL: u64 = 10;

/// How long a superseded file stays, unless the table's `delta.deletedFileRetentionDuration` is longer.
pub(super) const RETENTION: Duration = Duration::from_secs(2 * 3600);
/// For files that the state refers to. Delta's VACUUM passes over names that start with `_`.
pub(super) const SIDE_FOLDER: &str = "_scd/";

/// A file of a table, with what its writer noted about it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry<F> {
    pub name: String,
    pub size: u64,
    /// Known only for a data file that is new.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) stats: Option<String>,
    pub facts: F,
}

impl<F> Entry<F> {
    /// For rows that are only in memory.
    pub fn unwritten(facts: F) -> Self {
        Self { name: uuid::Uuid::new_v4().to_string(), size: 0, stats: None, facts }
    }

    pub fn is_written(&self) -> bool {
        self.size > 0
    }

    pub fn open(&self, location: &Location) -> Result<DataFile> {
        DataFile::open(location, &self.name, self.size)
    }

    pub fn without_facts(&self) -> Entry<()> {
        Entry { name: self.name.clone(), size: self.size, stats: None, facts: () }
    }
}

pub struct Commit<'a, S, F> {
    pub schema: SchemaRef,
    pub state: S,
    pub added: Vec<Entry<F>>,
    pub removed: Vec<Entry<()>>,
    /// False if rows only move between files.
    pub changes_data: bool,
    pub uploads: &'a Uploads,
}

/// A table as of one version. `S` is its writer's state, and `F` the facts about each file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Table<S, F> {
    pub location: Location,
    pub schema: SchemaRef,
    /// `None` until the first commit.
    pub state: Option<S>,
    pub files: Vec<Entry<F>>,
    /// Files that another engine wrote or put deletion vectors on.
    pub foreign: Vec<Entry<()>>,
    /// Whether the set of files is not the one that the last load left.
    pub was_altered: bool,
    pub has_deletion_vectors: bool,
    /// If set, as in a dry run, commits change this value but not the table.
    pub is_rehearsal: bool,
    /// Whether earlier versions hold erased keys. Set it before the commit, and [`tidy`](Self::tidy) removes them.
    pub is_unscrubbed: bool,
    /// It may be behind `version`: it is brought up to date only when another commit follows.
    #[serde(skip)]
    delta: Option<DeltaTable>,
    pub(super) version: Option<u64>,
}

/// The Delta table at `location`, if there is one.
pub async fn load_delta(location: &Location) -> Result<Option<DeltaTable>> {
    if location.local_path().is_some_and(|path| !path.join("_delta_log").exists()) {
        return Ok(None);
    }
    let mut table = DeltaTable::new(location.log_store());
    match table.load().await {
        Ok(()) => Ok(Some(table)),
        Err(DeltaTableError::NotATable(_)) => Ok(None),
        Err(error) if location.local_path().is_some() => Err(Error::from(error).at(format!("cannot open {location}"))),
        Err(error) => Err(Error::from(error).at(format!("cannot open {location}")).with_hint(
            "check the bucket and the credentials; an http:// endpoint needs AWS_ALLOW_HTTP, AZURE_ALLOW_HTTP or GOOGLE_ALLOW_HTTP set to true",
        )),
    }
}

impl<S: Serialize + DeserializeOwned, F: Serialize + DeserializeOwned> Table<S, F> {
    pub fn open(location: &Location) -> Result<Self> {
        let delta = block_on(load_delta(location))?;
        let mut table = Self {
            location: location.clone(),
            schema: Arc::new(Schema::empty()),
            state: None,
            files: Vec::new(),
            foreign: Vec::new(),
            was_altered: false,
            has_deletion_vectors: false,
            is_rehearsal: false,
            is_unscrubbed: false,
            version: delta.as_ref().and_then(DeltaTable::version),
            delta,
        };
        let Some(delta) = &table.delta else { return Ok(table) };
        let snapshot = delta.snapshot()?;
        let properties = snapshot.metadata().configuration();
        table.state = Some(read_state(properties).map_err(|error| error.at(location))?);
        table.is_unscrubbed = properties.get(UNSCRUBBED_PROPERTY).is_some_and(|value| value == "true");
        table.schema = from_delta(&snapshot.schema())?;
        for file in snapshot.log_data().iter() {
            #[expect(deprecated, reason = "delta-rs has no other way to a file's tags")]
            let Add { path: name, size, tags, deletion_vector, .. } = file.add_action();
            let (size, facts) = (size as u64, tags.and_then(|mut tags| tags.remove(FACTS_TAG)).flatten());
            table.has_deletion_vectors |= deletion_vector.is_some();
            match facts.filter(|_| deletion_vector.is_none()) {
                Some(facts) => {
                    table.files.push(Entry { name, size, stats: None, facts: serde_json::from_str(&facts)? })
                }
                None => table.foreign.push(Entry { name, size, stats: None, facts: () }),
            }
        }
        let checksum = checksum(table.files.iter().map(|file| &file.name));
        table.was_altered = !table.foreign.is_empty() || properties.get(FILES_PROPERTY) != Some(&checksum);
        Ok(table)
    }

    pub fn all_files(&self) -> Vec<Entry<()>> {
        self.files.iter().map(Entry::without_facts).chain(self.foreign.iter().cloned()).collect()
    }

    /// Whether another writer has committed since this version, as far as can be found out.
    pub fn is_stale(&self) -> bool {
        let has = |version: u64| self.location.has(&log_entry(version)).ok();
        has(self.version.map_or(0, |version| version + 1)) == Some(true)
            || self.version.and_then(has) == Some(false)
    }

    /// The table as delta-rs knows it, at this version.
    pub fn delta(&mut self) -> Result<Option<&DeltaTable>> {
        let Some(version) = self.version else { return Ok(None) };
        let delta = self.delta.get_or_insert_with(|| DeltaTable::new(self.location.log_store()));
        if delta.version() != Some(version) {
            block_on(delta.load_version(version))?;
        }
        Ok(Some(delta))
    }

    /// Commits the next version, or fails with [`ErrorKind::Conflict`] if another writer has.
    pub fn commit(&mut self, commit: Commit<S, F>) -> Result<()> {
        let removed: HashSet<_> = commit.removed.iter().map(|file| &file.name).collect();
        if !self.is_rehearsal {
            let kept = self.files.iter().map(|file| &file.name).filter(|name| !removed.contains(name));
            let checksum = checksum(kept.chain(commit.added.iter().map(|file| &file.name)));
            self.version = Some(self.write_log(&commit, checksum)?);
        }
        self.files.retain(|file| !removed.contains(&file.name));
        self.foreign.retain(|file| !removed.contains(&file.name));
        self.files.extend(commit.added);
        (self.schema, self.state) = (commit.schema, Some(commit.state));
        self.was_altered = !self.foreign.is_empty();
        Ok(())
    }

    fn write_log(&mut self, commit: &Commit<S, F>, checksum: String) -> Result<u64> {
        let (location, log_store) = (self.location.clone(), self.location.log_store());
        let properties = [(FILES_PROPERTY, checksum), (UNSCRUBBED_PROPERTY, self.is_unscrubbed.to_string())];
        let (next, id) = (self.version.map_or(0, |version| version + 1), uuid::Uuid::new_v4().to_string());
        let snapshot = self.delta()?.map(DeltaTable::snapshot).transpose()?;
        let mut names = snapshot.iter().flat_map(|snapshot| snapshot.metadata().configuration().keys());
        if let Some(name) = names.find_map(|name| name.strip_prefix("delta.constraints.")) {
            return Err(Error::storage(format!("{location} has a constraint, which scd cannot enforce"))
                .with_hint(format!("run ALTER TABLE ... DROP CONSTRAINT {name}")));
        }
        let actions = actions(commit, properties, snapshot)?;
        let operation = match commit.changes_data {
            true => DeltaOperation::Write { mode: SaveMode::Append, partition_by: None, predicate: None },
            false => DeltaOperation::Optimize { predicate: None, target_size: 0 },
        };
        commit.uploads.wait()?;

        let reference = snapshot.map(|snapshot| snapshot as &dyn TableReference);
        let attempt = CommitBuilder::default()
            .with_actions(actions)
            .with_app_metadata(HashMap::from([("scd.commit".into(), id.as_str().into())]))
            .with_max_retries(0)
            .build(reference, log_store, operation);
        let prepared = block_on(attempt.into_prepared_commit_future()).map_err(|error| {
            Error::storage(format!("cannot write to {location}: {error}")).with_hint(
                "another engine turned on a table feature that scd cannot write; drop that feature",
            )
        })?;
        // From here on an error does not prove that the commit failed, so its files must stay.
        let files = commit.uploads.keep();
        let lost = || {
            Error::new(ErrorKind::Conflict, format!("another writer changed {location}"))
                .with_hint("run the command again")
        };
        let has_lost = match block_on(prepared.into_future()) {
            Ok(_) => false,
            Err(DeltaTableError::InvalidVersion(_)) if self.is_stale() => true,
            Err(error) => match location.read(&log_entry(next)) {
                Ok(entry) => memchr::memmem::find(&entry, id.as_bytes()).is_none(),
                Err(_) => return Err(Error::from(error).at(format!("cannot commit to {location}"))),
            },
        };
        if has_lost {
            // What cannot be deleted now is an orphan, which a later load removes.
            files.iter().for_each(|name| drop(location.delete(name)));
            return Err(lost());
        }
        // An erasure removes old entries of the log, and so may have freed this name for a second use.
        let follows_on = match self.version {
            Some(version) => location.has(&log_entry(version))?,
            None => !location.has("_delta_log/_last_checkpoint")?,
        };
        if follows_on { Ok(next) } else { Err(lost()) }
    }

    /// A commit that changes nothing, but makes every load that is under way start over.
    /// The `removed` files are ones that earlier commits have removed already.
    pub(super) fn commit_nothing(&mut self, removed: Vec<Entry<()>>) -> Result<()>
    where
        S: Clone,
    {
        let (Some(state), schema, uploads) =
            (self.state.clone(), self.schema.clone(), &Uploads::new(&self.location))
        else {
            return Ok(());
        };
        self.commit(Commit { schema, state, added: Vec::new(), removed, changes_data: false, uploads })
    }
}

fn log_entry(version: u64) -> String {
    format!("_delta_log/{version:020}.json")
}

fn checksum<'a>(names: impl Iterator<Item = &'a String>) -> String {
    format!("{:016x}", names.fold(0, |sum, name| sum ^ xxh3_64(name.as_bytes())))
}

/// Whether a table with these properties names its columns otherwise in its files.
pub fn has_column_mapping(properties: &HashMap<String, String>) -> bool {
    properties.get("delta.columnMapping.mode").is_some_and(|mode| mode != "none")
}

fn read_state<S: DeserializeOwned>(properties: &HashMap<String, String>) -> Result<S> {
    let (Some(format), Some(state)) = (properties.get(FORMAT_PROPERTY), properties.get(STATE_PROPERTY))
    else {
        return Err(Error::storage("this Delta table was not made by scd, which will not write to it")
            .with_hint(
                "choose another name or `location`; to take over its history, use it as a `bootstrap`",
            ));
    };
    if *format != FORMAT.to_string() {
        return Err(Error::storage(format!(
            "the table has storage format {format}, and this scd knows {FORMAT}"
        ))
        .with_hint("upgrade scd"));
    }
    if has_column_mapping(properties) {
        return Err(Error::storage("another engine turned on column mapping, which scd cannot write")
            .with_hint("RESTORE the table to the version before that"));
    }
    Ok(serde_json::from_str(state)?)
}

fn actions<S: Serialize, F: Serialize>(
    commit: &Commit<S, F>,
    properties: [(&str, String); 2],
    snapshot: Option<&deltalake::table::state::DeltaTableState>,
) -> Result<Vec<Action>> {
    let schema = to_delta(&commit.schema)?;
    let metadata = match snapshot {
        Some(snapshot) => snapshot.metadata().clone().with_schema(&schema)?,
        None => {
            let properties = [
                (FORMAT_PROPERTY, FORMAT.to_string()),
                ("delta.checkpointInterval", CHECKPOINT_INTERVAL.to_string()),
                (
                    "delta.deletedFileRetentionDuration",
                    format!("interval {} hours", RETENTION.as_secs() / 3600),
                ),
            ];
            new_metadata(&schema, [""; 0], properties)?
        }
    };
    let mut properties =
        properties.into_iter().chain([(STATE_PROPERTY, serde_json::to_string(&commit.state)?)]);
    let metadata = properties
        .try_fold(metadata, |metadata, (name, value)| metadata.add_config_key(name.into(), value))?;
    let protocol = needed_protocol(&commit.schema, snapshot.map(|snapshot| snapshot.protocol()))?;
    let mut actions: Vec<_> =
        protocol.map(Action::Protocol).into_iter().chain([Action::Metadata(metadata)]).collect();

    let (now, data_change) = (chrono::Utc::now().timestamp_millis(), commit.changes_data);
    // A file is known by its path together with its deletion vector.
    let log = snapshot.map(|snapshot| snapshot.log_data());
    let files = log.iter().flat_map(|log| log.iter());
    let mut vectors: HashMap<_, _> = files
        .filter_map(|file| Some((file.deletion_vector_descriptor()?, file.path().into_owned())))
        .map(|(vector, path)| (path, vector))
        .collect();
    actions.extend(commit.removed.iter().map(|file| {
        Action::Remove(Remove {
            path: file.name.clone(),
            data_change,
            deletion_timestamp: Some(now),
            extended_file_metadata: Some(true),
            partition_values: Some(HashMap::new()),
            size: Some(file.size as i64),
            deletion_vector: vectors.remove(&file.name),
            ..Remove::default()
        })
    }));
    for file in &commit.added {
        actions.push(Action::Add(Add {
            path: file.name.clone(),
            size: file.size as i64,
            modification_time: now,
            data_change,
            stats: file.stats.clone(),
            tags: Some(HashMap::from([(FACTS_TAG.into(), Some(serde_json::to_string(&file.facts)?))])),
            ..Add::default()
        }));
    }
    Ok(actions)
}
