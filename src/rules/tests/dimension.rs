//! A journal and a dimension in memory, which stand in for the layers that call the rules.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;

use super::notation::{COLUMNS, Change, JournalFormat, KEY, encoded, truncates};
use crate::error::Result;
use crate::model::change::Op;
use crate::model::names::Names;
use crate::model::sorted::{KeyRange, SortedBatch, key_set};
use crate::model::text::ColumnFormatter;
use crate::rules::*;

/// A row's values as text, without its NULLs.
type Row = BTreeMap<String, String>;

pub struct Dimension {
    rules: Rules,
    format: JournalFormat,
    journal: Vec<Change>,
    loads: i64,
    /// By key and then by time.
    rows: Vec<Row>,
    /// Of the last load.
    output: Option<MergeOutput>,
}

impl Dimension {
    pub fn type_1() -> Self {
        Self::of_type(DimensionType::One)
    }

    pub fn type_2() -> Self {
        Self::of_type(DimensionType::Two)
    }

    pub fn type_3() -> Self {
        Self::of_type(DimensionType::Three)
    }

    fn of_type(kind: DimensionType) -> Self {
        let rules = Rules {
            kind,
            noise: Names::default(),
            untracked: Names::default(),
            overwrite: Names::default(),
            fixed: Names::default(),
            previous: Names::default(),
            current: Names::default(),
            keep: Names::default(),
            apply_when: None,
            unknown_member: false,
            steering: Names::default(),
            names: ColumnNames::default(),
            open_end: None,
            version: None,
            deleted: None,
            first_valid_from: None,
            columns: None,
            derive: Vec::new(),
            unknown_values: BTreeMap::new(),
            timezone: None,
            surrogate_keys: Vec::new(),
            join: Vec::new(),
        };
        let format = JournalFormat { city_type: DataType::Utf8 };
        Self { rules, format, journal: Vec::new(), loads: 0, rows: Vec::new(), output: None }
    }

    /// Sets an option of the rules, such as `noise`, to one column or condition.
    pub fn with(mut self, option: &str, value: impl Into<serde_json::Value>) -> Self {
        let mut rules = serde_json::to_value(&self.rules).unwrap();
        rules[option] = value.into();
        self.rules = serde_json::from_value(rules).unwrap();
        self
    }

    pub fn with_city_type(mut self, data_type: DataType) -> Self {
        self.format.city_type = data_type;
        self
    }

    pub fn layout(&self) -> Result<Layout> {
        Layout::new(&self.rules, &[KEY.into()], &self.format.batch(&[]).batch.schema())
    }

    pub fn load(mut self, loads: &str) -> Self {
        for load in loads.split('|') {
            let last_change_id = self.journal.len();
            self.loads += 1;
            for text in load.split_whitespace() {
                self.journal.push(Change::parse(text, self.journal.len() as i64 + 1, 100 * self.loads));
            }
            self.update(last_change_id);
            assert_eq!(self.rows, self.rebuilt(), "after `{load}`, the table differs from a rebuild");
        }
        self
    }

    /// Merges the changes after `last_change_id` into the table.
    fn update(&mut self, last_change_id: usize) {
        let merged_until = self.journal[..last_change_id].iter().map(|change| change.time).max();
        let read_stored = |rows: &[u32], schema: &SchemaRef| {
            let rows = rows.iter().map(|&row| self.rows[row as usize].clone()).collect_vec();
            Ok(batch_of_rows(&rows, schema.clone()).batch)
        };
        let all_keys = KeyRange::default();
        let scope = MergeScope {
            replaces: false,
            merged_until,
            read_stored: Some(&read_stored),
            ..MergeScope::from_nothing(&all_keys)
        };
        let output = self.with_input(last_change_id, &self.rows, |input| merge(input, &scope).unwrap());
        self.rows = self.edited(&self.rows, &output);
        self.output = Some(output);
    }

    fn rebuilt(&self) -> Vec<Row> {
        let all_keys = KeyRange::default();
        let scope = MergeScope::from_nothing(&all_keys);
        self.edited(&[], &self.with_input(0, &[], |input| merge(input, &scope).unwrap()))
    }

    /// `stored` reflects the changes up to `last_change_id`.
    fn with_input<T>(&self, last_change_id: usize, stored: &[Row], run: impl FnOnce(&MergeInput) -> T) -> T {
        let layout = self.layout().unwrap();
        let replayed = self.keys_to_replay(last_change_id);
        let (old, new) = self.journal.split_at(last_change_id);
        let old = old.iter().filter(|change| change.key.is_some_and(|key| replayed.contains(&key)));
        let changes = self.format.batch(&old.chain(new).cloned().collect_vec());
        let unsent = UnsentValues::of(&layout, &changes.batch).unwrap();
        let replayed = replayed.into_iter().map(encoded).collect_vec();
        run(&MergeInput {
            layout: &layout,
            changes: &changes,
            unsent: &unsent,
            stored: &batch_of_rows(stored, layout.stored_columns(&unsent.names(&changes.batch))),
            stored_names: &layout.added,
            replayed: ReplayedKeys::Keys(&key_set(replayed.iter().map(|key| &key[..]))),
            rewound: None,
            old_keys: &self.old_keys(),
            truncates: &Truncates::new(truncates(&self.journal)),
            new_truncates: &Truncates::new(truncates(new)),
            last_change_id: last_change_id as i64,
            horizons: Horizons::unmoved(i64::MAX),
        })
    }

    /// A key continues from its stored rows if its new changes all come after its earlier ones.
    fn keys_to_replay(&self, last_change_id: usize) -> BTreeSet<i64> {
        let (old, new) = self.journal.split_at(last_change_id);
        let layout = self.layout().unwrap();
        let needs_journal = layout.hides_states()
            || layout.needs_ended_lives()
            || self.journal.iter().any(|change| change.op == Op::KeyChange);
        let is_late = |key: i64| {
            let concerns_key = |change: &&Change| change.key.is_none_or(|other| other == key);
            let mut pairs =
                old.iter().filter(concerns_key).cartesian_product(new.iter().filter(concerns_key));
            pairs.any(|(old, new)| new.sequence <= old.sequence || new.time <= old.time)
        };
        self.journal
            .iter()
            .filter_map(|change| change.key)
            .filter(|&key| needs_journal || is_late(key))
            .collect()
    }

    /// The old key of a move is that of the delete with its sequence.
    fn old_keys(&self) -> OldKeys {
        let mut old_keys = OldKeys::new();
        for (insert, delete) in self.journal.iter().cartesian_product(&self.journal) {
            if insert.op == Op::KeyChange && delete.op == Op::Delete && insert.sequence == delete.sequence {
                old_keys.insert(insert.id, encoded(delete.key.unwrap()));
            }
        }
        old_keys
    }

    fn edited(&self, stored_rows: &[Row], output: &MergeOutput) -> Vec<Row> {
        let layout = self.layout().unwrap();
        let fresh_rows = rows_of_batch(&output.fresh);
        let mut rows = stored_rows.iter().cloned().map(Some).collect_vec();
        for edit in &output.edits {
            match *edit {
                Edit::Add { fresh } => rows.push(Some(fresh_rows[fresh as usize].clone())),
                Edit::Remove { stored } => rows[stored as usize] = None,
                Edit::Change { stored, fresh, groups } => {
                    let row = rows[stored as usize].as_mut().unwrap();
                    for name in layout.names_where(|role| groups.has(role.group())) {
                        match fresh_rows[fresh as usize].get(name) {
                            Some(value) => row.insert(name.into(), value.clone()),
                            None => row.remove(name),
                        };
                    }
                }
            }
        }
        rows.into_iter().flatten().sorted_by_key(|row| (number(row, KEY), number(row, VALID_FROM))).collect()
    }

    /// The table in the notation for versions. A plan is shown unless it is NULL.
    pub fn versions(&self) -> String {
        let mut versions = Vec::new();
        for row in &self.rows {
            let key = if row[KEY] == "1" { String::new() } else { format!("{}:", row[KEY]) };
            let city = shown(row, COLUMNS[0]);
            let plan = row.get(COLUMNS[1]).map(|plan| format!(",{plan}")).unwrap_or_default();
            versions.push(format!("{key}{city}{plan}{}", interval(row)));
        }
        versions.join(" ")
    }

    pub fn ids(&self) -> Vec<i64> {
        self.rows.iter().map(|row| number(row, SCD_ID)).collect()
    }

    /// One column's value in each row.
    pub fn column(&self, name: &str) -> String {
        assert!(self.layout().unwrap().schema.field_with_name(name).is_ok(), "there is no column `{name}`");
        self.rows.iter().map(|row| shown(row, name)).join(" ")
    }

    /// The counts of the last load.
    pub fn counts(&self) -> Counts {
        self.output.as_ref().unwrap().counts
    }

    /// The moves of the last load, each as `[from,to):old->new`.
    pub fn moves(&self) -> String {
        let rows = self.output.as_ref().unwrap().moves.iter().flat_map(rows_of_batch);
        rows.map(|row| format!("{}:{}->{}", interval(&row), shown(&row, OLD_ID), shown(&row, NEW_ID)))
            .join(" ")
    }

    /// The edits of the last load, each with the columns that it writes to a stored row.
    pub fn edits(&self) -> Vec<String> {
        let layout = self.layout().unwrap();
        let describe = |edit: &Edit| match edit {
            Edit::Add { .. } => "add".into(),
            Edit::Remove { .. } => "remove".into(),
            Edit::Change { groups, .. } => {
                format!("set {}", layout.names_where(|role| groups.has(role.group())).join(", "))
            }
        };
        self.output.as_ref().unwrap().edits.iter().map(describe).collect()
    }

    /// What came of each change of key 1, in order.
    pub fn outcomes(&self) -> Vec<Outcome> {
        let (changes, _) = self.with_input(0, &[], |input| explain(input, &encoded(1)).unwrap());
        changes.iter().map(|change| change.outcome).collect()
    }

    /// What thinning does to each change of key 1, in the order written, if `plan` is ignored and the
    /// first `old_loads` are old enough. It checks that the table would stay the same.
    pub fn thinned(mut self, old_loads: i64) -> Vec<ThinDecision> {
        let truncates = truncates(&self.journal);
        let changes = self.journal.iter().filter(|change| change.key == Some(1)).cloned().collect_vec();
        let rows = self.format.batch(&changes);
        let decisions = thin(&rows, &[COLUMNS[1].into()], &truncates, 100 * old_loads + 1).unwrap();
        for (dropped, decision) in changes.iter().zip(&decisions) {
            if *decision == ThinDecision::Goes {
                self.journal.retain(|change| change.id != dropped.id);
            }
        }
        assert_eq!(self.rows, self.rebuilt(), "thinning altered the table");
        decisions
    }
}

fn number(row: &Row, name: &str) -> i64 {
    row[name].parse().unwrap()
}

fn shown<'a>(row: &'a Row, name: &str) -> &'a str {
    match row.get(name) {
        None => "null",
        Some(value) if value.is_empty() => "''",
        Some(value) => value,
    }
}

fn interval(row: &Row) -> String {
    let end = |name| row.get(name).map_or("", String::as_str);
    format!("[{},{})", end(VALID_FROM), end(VALID_TO))
}

fn rows_of_batch(batch: &RecordBatch) -> Vec<Row> {
    let mut rows = vec![Row::new(); batch.num_rows()];
    for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
        let texts = ColumnFormatter::of(array).unwrap();
        for (index, row) in rows.iter_mut().enumerate() {
            if let Some(text) = texts.get(index) {
                row.insert(field.name().clone(), text);
            }
        }
    }
    rows
}

fn batch_of_rows(rows: &[Row], schema: SchemaRef) -> SortedBatch {
    let mut columns = Vec::new();
    for field in schema.fields() {
        let texts: StringArray = rows.iter().map(|row| row.get(field.name())).collect();
        columns.push(cast(&texts, field.data_type()).unwrap());
    }
    SortedBatch::sort(RecordBatch::try_new(schema, columns).unwrap(), &[KEY.into()]).unwrap()
}
