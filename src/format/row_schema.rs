//! Finds the types of a row's columns in the schema of the records around it, which is Avro's or Arrow's.
//!
//! Such records are translated to JSON, which loses the types. So these are passed on beside the text.

use std::sync::Arc;

use super::decoder::Decoder;
use super::members::path_within;
use crate::config::Format;
use crate::model::types::ColumnType;

/// By the names that the records have for them.
pub type ColumnTypes = Arc<[(String, ColumnType)]>;

/// The type of a record, or of one of its members.
pub trait SchemaNode: Clone {
    /// Those of a record, or of the records in a list. Empty for any other type.
    fn members(&self) -> Vec<(String, Self)>;

    /// `None` if the values are to decide.
    fn column_type(&self) -> Option<ColumnType>;
}

pub fn column_types(root: &impl SchemaNode, decoder: &Decoder) -> ColumnTypes {
    let unwrapped = decoder.unwrap.as_ref().and_then(|path| node_at(root, path));
    let record = unwrapped.as_ref().unwrap_or(root);
    let mut members = match decoder.format {
        Format::Debezium | Format::GoldenGate => {
            let event = ["value", "payload"].into_iter().find_map(|wrapper| event_in(record, wrapper));
            event.or_else(|| event_in(record, "")).unwrap_or_else(|| record.clone()).members()
        }
        Format::Maxwell => node_at(record, "data").map(|row| row.members()).unwrap_or_default(),
        // These name the types in each record.
        Format::Canal | Format::Wal2Json => Vec::new(),
        _ => record.members(),
    };
    // The members around the row that the feed's options read.
    if let Some(path) = &decoder.unwrap
        && unwrapped.is_some()
    {
        for name in decoder.read_names.iter().filter(|name| path_within(path, name).is_none()) {
            if members.iter().all(|(member, _)| member != name) {
                members.extend(node_at(root, name).map(|node| (name.clone(), node)));
            }
        }
    }
    members.into_iter().filter_map(|(name, node)| Some((name, node.column_type()?))).collect()
}

/// The row of the change event at `path`. A flattened row may have a column that is called `after`.
fn event_in<N: SchemaNode>(record: &N, path: &str) -> Option<N> {
    let event = node_at(record, path)?;
    let has = |name: &&str| node_at(&event, name).is_some();
    if !["op", "op_type"].iter().any(has) {
        return None;
    }
    ["after", "before"]
        .into_iter()
        .filter_map(|image| node_at(&event, image))
        .find(|row| !row.members().is_empty())
}

fn node_at<N: SchemaNode>(node: &N, path: &str) -> Option<N> {
    if path.is_empty() {
        return Some(node.clone());
    }
    node.members().iter().find_map(|(name, member)| node_at(member, path_within(path, name)?))
}
