//! A change is one insert, update or delete of a source row, whichever format it came in.
//!
//! It is itself a row: the source's columns, followed by metadata columns that say what it did, when,
//! and where it came from. The journal stores changes in just this form, so the names here are part
//! of the storage format.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};

use super::arrays::{column, field, integers};
use super::gather::repeated;
use super::order::{OrderedBytes, commit_of, is_number};
use super::types::timestamp;
use crate::error::Result;

/// No table may have more columns than this.
pub const MAX_COLUMNS: usize = 2000;

/// Numbers a feed's changes in their order of arrival, from 1.
pub const CHANGE_ID: &str = "_change_id";
/// The [`name`](Op::name) of the operation.
pub const OP: &str = "_op";
/// When the change happened at the source. If the source does not say, the same as [`LOADED_AT`].
pub const TIME: &str = "_time";
/// The change's place among those of its key, in the [`order`](super::order) encoding. Empty if the
/// source gave none: the rules then place it by its time or its arrival.
pub const SEQUENCE: &str = "_sequence";
/// A JSON array of the columns that were not sent, or [`EVERY_NULL`].
pub const UNSENT: &str = "_unsent";
/// For the insert half of a key change: the encoded key that the row had before.
pub const OLD_KEY: &str = "_old_key";
/// Who made the change.
pub const ACTOR: &str = "_actor";
/// The file or stream that the change was read from.
pub const ORIGIN: &str = "_origin";
/// The time of the load that brought the change. It rises with every load, and so identifies it.
pub const LOADED_AT: &str = "_loaded_at";
/// The line or row within [`ORIGIN`]. Kept apart, so that the file's name is stored once.
pub const LINE: &str = "_scd_line";
/// How many source columns the journal had when the change came; later ones count as not sent.
/// NULL where a missing column means NULL.
pub const KNOWN: &str = "_scd_known";
/// Only after a bootstrap from an existing history: the surrogate key that the version had there.
pub const OLD_ID: &str = "_scd_old_id";
/// Only for extracts: the fingerprint by which the next extract knows that a row is unchanged.
pub const ROW_HASH: &str = "_scd_hash";
/// Only for extracts with `time` or `scope`: when the row says that it last changed. [`TIME`] is that of the extract.
pub const OWN_TIME: &str = "_scd_own_time";
/// Only with `end`: when the state lapses, unless another change comes first. NULL means never.
pub const END: &str = "_scd_end";
/// In [`END`]: the change did not send its end, and so keeps that of the state before.
pub const END_NOT_SENT: i64 = super::time::EARLIEST;
/// Only with `keep_ids`: the `scd_id` that a row of the history gives, in place of its change id.
pub const KEPT_ID: &str = "_scd_kept_id";

/// Only where changes of one key may share a position: a hash of the row that a delete, key change or message
/// came with. It tells a change that is sent again from another of its kind.
pub const IMAGE: &str = "_scd_image";
/// Only for a Kafka message whose change has a time of its own: the message's time.
pub const SENT_AT: &str = "_scd_sent_at";

/// Only after `retain` has thinned the journal: set where the changes right after this one were dropped.
pub const THINNED: &str = "_scd_thinned";

/// In [`UNSENT`]: each NULL of this change is a value that was not sent.
pub const EVERY_NULL: &str = "*";
/// Starts the name of each column that the commands hide.
pub const HIDDEN_PREFIX: &str = "_scd_";

/// The metadata columns that every journal has. `axis` is the type of its times: timestamps or numbers.
pub fn metadata_fields(axis: &DataType) -> [Field; 11] {
    [
        field(CHANGE_ID, DataType::Int64),
        field(OP, DataType::Utf8),
        field(TIME, axis.clone()),
        field(SEQUENCE, DataType::Binary),
        field(UNSENT, DataType::Utf8),
        field(OLD_KEY, DataType::Binary),
        field(ACTOR, DataType::Utf8),
        field(ORIGIN, DataType::Utf8),
        field(LOADED_AT, timestamp()),
        field(LINE, DataType::Int64),
        field(KNOWN, DataType::Int32),
    ]
}

pub fn is_metadata_column(name: &str) -> bool {
    if !name.starts_with('_') {
        return false;
    }
    name.to_ascii_lowercase().starts_with(HIDDEN_PREFIX)
        || metadata_fields(&DataType::Null).iter().any(|field| field.name().eq_ignore_ascii_case(name))
}

/// The source's columns of a journal, in the order in which they first came.
pub fn source_fields(journal: &Schema) -> impl Iterator<Item = &Field> {
    journal.fields().iter().map(AsRef::as_ref).filter(|field| !is_metadata_column(field.name()))
}

/// The [`UNSENT`] `lists` with `names` added in the rows that are `concerned`.
pub fn with_unsent(lists: &StringArray, names: &[String], concerned: impl Fn(usize) -> bool) -> StringArray {
    let added = serde_json::Value::from(names).to_string();
    let extended = lists.iter().enumerate().map(|(row, list)| {
        if !concerned(row) || list == Some(EVERY_NULL) {
            return list.map(Cow::from);
        }
        Some(match list {
            Some(list) => Cow::from(join_json_arrays(list, &added)),
            None => Cow::from(added.as_str()),
        })
    });
    extended.collect()
}

/// The [`UNSENT`] `lists` after `edit` has had each row's number and names. [`EVERY_NULL`] stays as it is.
pub fn edit_unsent(lists: &StringArray, edit: impl Fn(usize, &mut Vec<String>)) -> StringArray {
    let edited = lists.iter().enumerate().map(|(row, list)| {
        let Ok(mut names) = serde_json::from_str(list?) else { return list.map(str::to_owned) };
        edit(row, &mut names);
        if names.is_empty() { None } else { Some(serde_json::Value::from(names).to_string()) }
    });
    edited.collect()
}

/// Neither array may be empty.
fn join_json_arrays(first: &str, second: &str) -> String {
    format!("{},{}", &first[..first.len() - 1], &second[1..])
}

/// What a change does to its row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// A row of the table as it stood before the feed began.
    Bootstrap,
    /// A snapshot row whose log position is exact.
    Read,
    /// A snapshot row that changes with a lower log position may still follow, as in PostgreSQL.
    Snapshot,
    Insert,
    Update,
    /// The insert half of a key change: what it does not send comes from the old key.
    KeyChange,
    Delete,
    Truncate,
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bootstrap => "bootstrap",
            Self::Read => "read",
            Self::Snapshot => "snapshot",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::KeyChange => "move",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
        }
    }

    /// The reverse of [`name`](Self::name). It runs for every row, and the first letter is enough.
    pub fn named(name: &str) -> Self {
        match name.as_bytes().first() {
            Some(b'b') => Self::Bootstrap,
            Some(b'r') => Self::Read,
            Some(b's') => Self::Snapshot,
            Some(b'i') => Self::Insert,
            Some(b'm') => Self::KeyChange,
            Some(b'd') => Self::Delete,
            Some(b't') => Self::Truncate,
            _ => Self::Update,
        }
    }

    pub fn has_values(self) -> bool {
        !matches!(self, Self::Delete | Self::Truncate)
    }

    pub fn to_array(ops: &[Self]) -> Result<ArrayRef> {
        match ops {
            [first, rest @ ..] if rest.iter().all(|op| op == first) => {
                repeated(&StringArray::from(vec![first.name()]), ops.len())
            }
            _ => Ok(Arc::new(StringArray::from_iter_values(ops.iter().map(|op| op.name())))),
        }
    }
}

/// The metadata columns that the rules read, typed for row-by-row access.
pub struct ChangeColumns {
    ops: StringArray,
    unsent: StringArray,
    old_keys: BinaryArray,
    pub ids: Int64Array,
    pub times: Int64Array,
    pub sequences: BinaryArray,
    pub loaded_at: Int64Array,
}

impl ChangeColumns {
    pub const COLUMNS: [&str; 7] = [CHANGE_ID, OP, TIME, SEQUENCE, UNSENT, OLD_KEY, LOADED_AT];

    pub fn of(batch: &RecordBatch) -> Result<Self> {
        Ok(Self {
            ops: column(batch, OP)?.as_string().clone(),
            unsent: column(batch, UNSENT)?.as_string().clone(),
            old_keys: column(batch, OLD_KEY)?.as_binary().clone(),
            ids: integers(column(batch, CHANGE_ID)?)?,
            times: integers(column(batch, TIME)?)?,
            sequences: column(batch, SEQUENCE)?.as_binary().clone(),
            loaded_at: integers(column(batch, LOADED_AT)?)?,
        })
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn op(&self, row: usize) -> Op {
        Op::named(self.ops.value(row))
    }

    /// The change's sequence, or for a delete that of its commit: it may belong before an insert there, as in a key swap.
    #[inline]
    pub fn lowest_sequence_affected(&self, row: usize) -> &[u8] {
        let sequence = self.sequences.value(row);
        if self.op(row) == Op::Delete { commit_of(sequence).unwrap_or(sequence) } else { sequence }
    }

    pub fn old_key(&self, row: usize) -> Option<&[u8]> {
        if self.old_keys.is_valid(row) { Some(self.old_keys.value(row)) } else { None }
    }

    /// Whether it is an update in a log that leaves values out, such as TOASTed ones. If it follows a delete, that
    /// was a soft one, and the row still has those values. `delete_when` may have made a delete of this one too.
    #[inline]
    pub fn keeps_values_of_deleted_row(&self, row: usize) -> bool {
        self.unsent.is_valid(row)
            && self.unsent.value(row) != EVERY_NULL
            && matches!(self.op(row), Op::Update | Op::Delete)
            && is_number(self.sequences.value(row))
    }

    /// The key changes that need values from their old key.
    pub fn inheriting_rows(&self) -> impl Iterator<Item = usize> {
        let has_unsent_values = self.unsent.null_count() < self.len();
        let rows_to_search = if has_unsent_values { self.len() } else { 0 };
        (0..rows_to_search).filter(|&row| self.unsent.is_valid(row) && self.op(row) == Op::KeyChange)
    }

    pub fn truncates(&self) -> impl Iterator<Item = Truncate> {
        (0..self.len()).filter(|&row| self.op(row) == Op::Truncate).map(|row| Truncate {
            sequence: self.sequences.value(row).into(),
            id: self.ids.value(row),
            time: self.times.value(row),
        })
    }
}

/// A delete of every key. The order of the fields is the order of truncates.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Truncate {
    pub sequence: OrderedBytes,
    pub id: i64,
    pub time: i64,
}
