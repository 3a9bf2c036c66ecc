//! Reads the notation for changes, and builds the batches that a journal would hold.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::model::arrays::batch_of;
use crate::model::change::{self, Op, Truncate};
use crate::model::order::{BOOTSTRAP, Note, OrderedBytes, push_instant, push_integer};
use crate::model::sorted::SortedBatch;

pub const KEY: &str = "id";
pub const COLUMNS: [&str; 2] = ["city", "plan"];

#[derive(Clone)]
pub struct Change {
    pub id: i64,
    /// `None` for a truncate.
    pub key: Option<i64>,
    pub op: Op,
    pub sequence: OrderedBytes,
    pub time: i64,
    loaded_at: i64,
    image: Option<i64>,
    sent_at: Option<i64>,
    values: [Option<String>; 2],
    unsent: Vec<&'static str>,
}

impl Change {
    pub fn parse(text: &str, id: i64, loaded_at: i64) -> Self {
        let (text, image) = split_number(text, '#');
        let (text, sent_at) = split_number(text, '~');
        let (what, when) = text.split_once('@').unwrap();
        let (sequence, time) = when.split_once('/').unwrap_or((when, when));
        let mut change = Self {
            id,
            key: Some(1),
            op: Op::Update,
            sequence: parse_sequence(sequence),
            time: time.parse().unwrap_or(loaded_at),
            loaded_at,
            image,
            sent_at,
            values: [None, None],
            unsent: Vec::new(),
        };
        for word in what.split(':') {
            match word {
                "delete" | "tombstone" => change.op = Op::Delete,
                "bootstrap" | "insert" | "read" | "snapshot" | "move" | "truncate" => {
                    change.op = Op::named(word)
                }
                _ if what.starts_with(&format!("{word}:")) => change.key = Some(word.parse().unwrap()),
                _ => change.set_values(word),
            }
        }
        match change.op {
            Op::Truncate => change.key = None,
            Op::Bootstrap => change.sequence = OrderedBytes(vec![BOOTSTRAP]),
            _ => {}
        }
        change
    }

    fn set_values(&mut self, text: &str) {
        for (index, value) in text.split(',').enumerate() {
            match value {
                "_" => self.unsent.push(COLUMNS[index]),
                "null" => {}
                "''" => self.values[index] = Some(String::new()),
                _ => self.values[index] = Some(value.into()),
            }
        }
    }

    fn unsent_list(&self) -> Option<String> {
        if self.unsent.is_empty() { None } else { Some(serde_json::to_string(&self.unsent).unwrap()) }
    }
}

/// The text before `mark`, and the number after it.
fn split_number(text: &str, mark: char) -> (&str, Option<i64>) {
    match text.split_once(mark) {
        Some((before, number)) => (before, Some(number.parse().unwrap())),
        None => (text, None),
    }
}

fn parse_sequence(text: &str) -> OrderedBytes {
    let mut bytes = Vec::new();
    if let Some(time) = text.strip_prefix('t') {
        push_instant(&mut bytes, time.parse().unwrap());
    } else if let Some((position, commit)) = text.split_once('c') {
        push_integer(&mut bytes, position.parse().unwrap());
        Note::Committed(commit.parse().unwrap()).push(&mut bytes);
    } else if !text.is_empty() {
        for number in text.split('.') {
            push_integer(&mut bytes, number.parse().unwrap());
        }
    }
    OrderedBytes(bytes)
}

/// A key or a sequence as the journal has it.
pub fn encoded(number: i64) -> OrderedBytes {
    let mut bytes = Vec::new();
    push_integer(&mut bytes, number);
    OrderedBytes(bytes)
}

pub fn truncates(changes: &[Change]) -> Vec<Truncate> {
    let truncates = changes.iter().filter(|change| change.op == Op::Truncate);
    truncates
        .map(|change| Truncate { sequence: change.sequence.clone(), id: change.id, time: change.time })
        .collect()
}

/// What kind of journal holds the changes.
pub struct JournalFormat {
    pub city_type: DataType,
}

impl JournalFormat {
    pub fn batch(&self, changes: &[Change]) -> SortedBatch {
        let rows = changes.len();
        let numbers = |number_of: fn(&Change) -> Option<i64>| -> ArrayRef {
            Arc::new(changes.iter().map(number_of).collect::<Int64Array>())
        };
        let texts = |text_of: fn(&Change) -> Option<String>| -> ArrayRef {
            Arc::new(changes.iter().map(text_of).collect::<StringArray>())
        };
        let sequences = BinaryArray::from_iter_values(changes.iter().map(|change| &change.sequence[..]));
        let columns: Vec<(&str, ArrayRef)> = vec![
            (KEY, numbers(|change| change.key)),
            (COLUMNS[0], cast(&texts(|change| change.values[0].clone()), &self.city_type).unwrap()),
            (COLUMNS[1], texts(|change| change.values[1].clone())),
            (change::CHANGE_ID, numbers(|change| Some(change.id))),
            (change::OP, texts(|change| Some(change.op.name().into()))),
            (change::TIME, numbers(|change| Some(change.time))),
            (change::SEQUENCE, Arc::new(sequences)),
            (change::UNSENT, texts(Change::unsent_list)),
            (change::OLD_KEY, Arc::new(BinaryArray::new_null(rows))),
            (change::LOADED_AT, numbers(|change| Some(change.loaded_at))),
            (change::IMAGE, numbers(|change| change.image)),
            (change::SENT_AT, numbers(|change| change.sent_at)),
            (change::KNOWN, Arc::new(Int32Array::new_null(rows))),
        ];
        SortedBatch::sort(batch_of(columns).unwrap(), &[KEY.into()]).unwrap()
    }
}
