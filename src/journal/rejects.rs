//! The bad records that were set aside, which make up `rejects.<feed>`. They lie in sidecars of the journal.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::{Erasure, JournalSnapshot};
use crate::error::Result;
use crate::format::Reject;
use crate::model::arrays::{column, field, from_integers, with_column};
use crate::model::order::describe;
use crate::model::types::timestamp;
use crate::storage::sidecar;

/// The encoded key of a bad record, where that could be read. Queries do not show it.
pub const REJECT_KEY: &str = "_scd_key";
/// The time of the extract that a bad record was in. Queries do not show that either.
pub const REJECT_EXTRACT: &str = "_scd_extract";
/// The columns that can quote a record's values.
const TEXT_COLUMNS: [&str; 2] = ["reason", "record"];

/// The columns that queries show.
pub fn rejects_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        field("origin", DataType::Utf8),
        field("line", DataType::Int64),
        field("column_name", DataType::Utf8),
        field("reason", DataType::Utf8),
        field("record", DataType::Utf8),
        field("loaded_at", timestamp()),
    ]))
}

fn stored_schema() -> SchemaRef {
    let mut fields = rejects_schema().fields().to_vec();
    fields.push(field(REJECT_KEY, DataType::Binary).into());
    fields.push(field(REJECT_EXTRACT, DataType::Int64).into());
    Arc::new(Schema::new(fields))
}

/// The rows to store for the bad records of one load.
pub fn rejects_batch(rejects: &[Reject], loaded_at: i64, extract_time: Option<i64>) -> Result<RecordBatch> {
    let texts = |text_of: fn(&Reject) -> Option<String>| -> ArrayRef {
        Arc::new(rejects.iter().map(text_of).collect::<StringArray>())
    };
    let columns = vec![
        texts(|reject| Some(reject.origin.to_string())),
        Arc::new(Int64Array::from_iter_values(rejects.iter().map(|reject| reject.line))),
        texts(|reject| reject.problem.column.clone()),
        texts(|reject| Some(reject.problem.reason())),
        texts(|reject| reject.record.clone()),
        from_integers(Int64Array::from_value(loaded_at, rejects.len()), &timestamp())?,
        Arc::new(rejects.iter().map(|reject| reject.key.as_ref()).collect::<BinaryArray>()),
        Arc::new(rejects.iter().map(|reject| reject.extract_time.or(extract_time)).collect::<Int64Array>()),
    ];
    Ok(RecordBatch::try_new(stored_schema(), columns)?)
}

impl JournalSnapshot {
    /// With the columns that queries do not show.
    pub fn rejects(&self) -> Result<RecordBatch> {
        sidecar::read_rows(self.location(), &self.state().rejects, &stored_schema())
    }
}

/// The `rejects` without those of the erased keys, and how many that concerns. Where a record's key
/// could not be read, its text goes if every word of an erased key is in it.
pub(super) fn without_erased(mut rejects: RecordBatch, erasures: &[Erasure]) -> Result<(RecordBatch, usize)> {
    if rejects.num_rows() == 0 {
        return Ok((rejects, 0));
    }
    let keys = column(&rejects, REJECT_KEY)?.as_binary::<i32>().clone();
    let words = KeyWords::of(erasures);
    let mut is_blanked = vec![false; keys.len()];
    for name in TEXT_COLUMNS {
        let texts = column(&rejects, name)?.as_string::<i32>();
        for row in (0..keys.len()).filter(|&row| keys.is_null(row)) {
            is_blanked[row] |= words.are_in(texts.value(row));
        }
    }
    for name in TEXT_COLUMNS {
        let texts = column(&rejects, name)?.as_string::<i32>().iter().zip(&is_blanked);
        let texts: StringArray =
            texts.map(|(text, &is_blanked)| if is_blanked { Some("(erased)") } else { text }).collect();
        rejects = with_column(&rejects, name, Arc::new(texts))?;
    }
    let erased: HashSet<_> = erasures.iter().map(|erasure| &*erasure.key).collect();
    let stays: BooleanArray =
        keys.iter().map(|key| Some(key.is_none_or(|key| !erased.contains(key)))).collect();
    let concerned = stays.false_count() + is_blanked.iter().filter(|&&is_blanked| is_blanked).count();
    Ok((filter_record_batch(&rejects, &stays)?, concerned))
}

/// The words of each erased key, by the longest of them.
struct KeyWords(HashMap<String, Vec<Vec<String>>>);

impl KeyWords {
    fn of(erasures: &[Erasure]) -> Self {
        let mut by_longest: HashMap<_, Vec<_>> = HashMap::new();
        for erasure in erasures {
            let words: Vec<_> = words_of(&describe(&erasure.key)).map(str::to_owned).collect();
            let longest = words.iter().max_by_key(|word| word.len()).cloned().unwrap_or_default();
            by_longest.entry(longest).or_default().push(words);
        }
        Self(by_longest)
    }

    /// Whether `text` has all the words of any key.
    fn are_in(&self, text: &str) -> bool {
        let words: HashSet<_> = words_of(text).collect();
        let mut keys = words.iter().filter_map(|word| self.0.get(*word)).flatten();
        keys.any(|key| key.iter().all(|word| words.contains(word.as_str())))
    }
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}
