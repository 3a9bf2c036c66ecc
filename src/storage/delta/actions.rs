//! The lines of a commit's entry in the log.

use std::collections::HashMap;

use bytes::Bytes;
use deltalake::kernel::{Action, Add, AddCDCFile, Remove};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::commit::Commit;
use super::properties::Properties;
use super::table::{LogHead, Table};
use crate::error::Result;
use crate::storage::FileRef;

/// The tag on an `add` action that has its writer's stats of the file.
pub const STATS_TAG: &str = "scd";

/// The `metaData` action.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub schema_string: String,
    pub configuration: Properties,
    pub partition_columns: Vec<String>,
    /// The table's id, name, description and so on, which pass from one commit to the next.
    #[serde(flatten)]
    rest: serde_json::Map<String, Value>,
}

impl Metadata {
    pub fn of_new_table() -> Self {
        let rest = [
            ("id", json!(uuid::Uuid::new_v4().to_string())),
            ("format", json!({ "provider": "parquet", "options": {} })),
            ("createdTime", json!(chrono::Utc::now().timestamp_millis())),
        ];
        Self {
            schema_string: "{}".into(),
            configuration: Properties::of_new_table(),
            partition_columns: Vec::new(),
            rest: rest.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
        }
    }
}

/// The entry that takes `table` to `head`. No other entry has the same bytes.
pub fn log_entry<S, F: Serialize>(
    table: &Table<S, F>,
    commit: &Commit<S, F>,
    head: &LogHead,
) -> Result<Bytes> {
    let now = chrono::Utc::now().timestamp_millis();
    let (operation, parameters) = commit.operation.in_history();
    let mut actions = vec![json!({ "commitInfo": {
        "timestamp": now,
        "operation": operation,
        "operationParameters": parameters,
        "engineInfo": concat!("scd/", env!("CARGO_PKG_VERSION")),
        "txnId": uuid::Uuid::new_v4().to_string(),
    }})];
    if table.head.as_ref().is_none_or(|old| old.protocol != head.protocol) {
        actions.push(json!({ "protocol": head.protocol }));
    }
    actions.push(json!({ "metaData": head.metadata }));

    let data_change = commit.operation.changes_rows();
    // A file is known by its path together with its deletion vector.
    let vector_of = |file: &FileRef| file.deletion_vector.clone().map(|vector| vector.0);
    for file in &commit.removed {
        actions.push(serde_json::to_value(Action::Remove(Remove {
            path: file.name.clone(),
            data_change,
            deletion_timestamp: Some(now),
            extended_file_metadata: Some(true),
            partition_values: Some(HashMap::new()),
            size: Some(file.size as i64),
            deletion_vector: vector_of(file),
            ..Remove::default()
        }))?);
    }
    for added in &commit.added {
        actions.push(serde_json::to_value(Action::Add(Add {
            path: added.file.name.clone(),
            size: added.file.size as i64,
            modification_time: now,
            data_change,
            stats: added.delta_stats.clone(),
            tags: Some(HashMap::from([(STATS_TAG.into(), Some(serde_json::to_string(&added.stats)?))])),
            deletion_vector: vector_of(&added.file),
            ..Add::default()
        }))?);
    }
    for file in &commit.change_files {
        let change_file =
            AddCDCFile { path: file.name.clone(), size: file.size as i64, ..AddCDCFile::default() };
        actions.push(serde_json::to_value(Action::Cdc(change_file))?);
    }
    Ok(actions.iter().map(|action| format!("{action}\n")).collect::<String>().into())
}
