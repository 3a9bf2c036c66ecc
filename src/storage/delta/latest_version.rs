//! What a table's log says of its latest version.
//!
//! delta-rs takes as long to read a log as a small query takes to run. So the usual log, whose last
//! commit and whose files are ours, is replayed here. Any other is left to delta-rs.

use std::collections::HashSet;

use arrow::json::LineDelimitedWriter;
use bytes::Bytes;
use deltalake::DeltaTable;
use deltalake::kernel::transaction::PROTOCOL;
use deltalake::kernel::{Add, DeletionVectorDescriptor, Remove};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::errors::ParquetError;
use serde::Deserialize;

use super::actions::Metadata;
use super::log;
use super::protocol::Protocol;
use super::recent_log::{LogFiles, RecentLog};
use super::table::LogHead;
use crate::error::Result;
use crate::storage::parquet::without_panic;
use crate::storage::{DeletionVector, Location, is_own_file};

/// With this feature, a checkpoint may list its files elsewhere.
const V2_CHECKPOINT: &str = "v2Checkpoint";
/// The metadata is not among them, since each commit of ours has it.
const CHECKPOINT_COLUMNS: [&str; 9] = [
    "protocol",
    "add.path",
    "add.partitionValues",
    "add.size",
    "add.modificationTime",
    "add.dataChange",
    "add.stats",
    "add.tags",
    "add.deletionVector",
];

pub struct LatestVersion {
    pub head: LogHead,
    /// Those of later commits come first.
    pub files: Vec<Add>,
}

impl LatestVersion {
    /// `None` if there is no table.
    pub fn read(location: &Location) -> Result<Option<Self>> {
        log::read_despite_trimming(location, |checkpoint| {
            let files = LogFiles::fetch(location, checkpoint)?;
            match Self::of_own_log(&files) {
                Some(latest) => Ok(Some(latest)),
                None => RecentLog::load(files)?.map(|recent| Self::of_table(&recent.table)).transpose(),
            }
        })
    }

    fn of_table(table: &DeltaTable) -> Result<Self> {
        let snapshot = table.snapshot()?;
        let head = LogHead {
            version: snapshot.version(),
            metadata: serde_json::from_value(serde_json::to_value(snapshot.metadata())?)?,
            protocol: serde_json::from_value(serde_json::to_value(snapshot.protocol())?)?,
            unsupported: PROTOCOL.can_write_to(snapshot).err().map(|error| error.to_string()),
        };
        #[expect(deprecated, reason = "delta-rs has no other way to a file's tags")]
        let files = snapshot.log_data().iter().map(|file| file.add_action()).collect();
        Ok(Self { head, files })
    }

    /// `None` if the log is another kind, or is damaged.
    fn of_own_log(files: &LogFiles) -> Option<Self> {
        let latest = files.latest_commit?;
        let mut replay = Replay::default();
        let actions = parse(files.get(&log::commit_name(latest))?)?;
        let engine = actions.first()?.commit_info.as_ref()?.engine_info.as_ref()?;
        if !engine.starts_with("scd/") {
            return None;
        }
        replay.add_earlier(actions);
        for version in (0..=latest).rev() {
            if let Some(checkpoint) = files.get(&log::checkpoint_name(version)) {
                replay.add_earlier(parse(&without_panic(|| as_json(checkpoint.clone())).ok()?)?);
                break;
            }
            if version < latest {
                replay.add_earlier(parse(files.get(&log::commit_name(version))?)?);
            }
        }
        let protocol = replay.protocol.filter(|protocol| !protocol.has_writer_feature(V2_CHECKPOINT))?;
        if !replay.files.iter().all(|file| is_own_file(&file.path) && file.stats.is_some()) {
            return None;
        }
        // The protocol is supported, or else that commit would not have been made.
        let head = LogHead { version: latest, metadata: replay.metadata?, protocol, unsupported: None };
        Some(Self { head, files: replay.files })
    }
}

/// One line of a commit, or one row of a checkpoint.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    commit_info: Option<CommitInfo>,
    protocol: Option<Protocol>,
    meta_data: Option<Metadata>,
    add: Option<Add>,
    remove: Option<Remove>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CommitInfo {
    engine_info: Option<String>,
}

fn parse(lines: &[u8]) -> Option<Vec<Action>> {
    serde_json::Deserializer::from_slice(lines).into_iter().collect::<Result<_, _>>().ok()
}

/// A checkpoint's actions as a commit would have them.
fn as_json(checkpoint: Bytes) -> Result<Vec<u8>, ParquetError> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(checkpoint)?;
    let columns = ProjectionMask::columns(reader.parquet_schema(), CHECKPOINT_COLUMNS);
    let mut writer = LineDelimitedWriter::new(Vec::new());
    for batch in reader.with_projection(columns).build()? {
        writer.write(&batch?)?;
    }
    Ok(writer.into_inner())
}

/// Goes through a log from its end, so the first action that it meets of each kind and of each file counts.
#[derive(Default)]
struct Replay {
    protocol: Option<Protocol>,
    metadata: Option<Metadata>,
    files: Vec<Add>,
    seen: HashSet<String>,
}

impl Replay {
    fn add_earlier(&mut self, actions: Vec<Action>) {
        let mut removed = Vec::new();
        for action in actions {
            self.protocol = self.protocol.take().or(action.protocol);
            self.metadata = self.metadata.take().or(action.meta_data);
            removed.extend(action.remove.map(|file| identity(&file.path, &file.deletion_vector)));
            if let Some(file) = action.add
                && self.seen.insert(identity(&file.path, &file.deletion_vector))
            {
                self.files.push(file);
            }
        }
        self.seen.extend(removed);
    }
}

/// A file is known by its path together with its deletion vector.
fn identity(path: &str, vector: &Option<DeletionVectorDescriptor>) -> String {
    let vector_id = vector.clone().map(|vector| DeletionVector(vector).id());
    format!("{path} {}", vector_id.unwrap_or_default())
}
