//! Which records are deletes?
//!
//! A change file says so in a column of operation codes. A table with soft deletes has a flag, a time of
//! deletion, or both.

use itertools::Itertools;

use super::time::TIME_WORDS;
use super::tools;
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::SampleTable;
use crate::config::Format;

/// A name of these words is that of an operation, so single letters in the column are taken for its codes.
const OPERATION_WORDS: [&str; 10] =
    ["op", "oper", "operation", "optype", "dml", "cdc", "change", "action", "crud", "rowkind"];
const AROUND_OPERATION: [&str; 10] =
    ["type", "code", "flag", "ind", "indicator", "kind", "row", "record", "header", "metadata"];
/// Such a column may be anything, so its codes must be whole words.
const VAGUE_NAMES: [&str; 4] = ["type", "event", "event type", "event name"];

const DELETE_CODES: [&str; 9] =
    ["D", "DELETE", "DEL", "DELETED", "REMOVE", "REMOVED", "-D", "-U", "UPDATE_PREIMAGE"];
const TRUNCATE_CODES: [&str; 2] = ["T", "TRUNCATE"];
const OTHER_CODES: [&str; 25] = [
    "I",
    "U",
    "C",
    "R",
    "A",
    "M",
    "+I",
    "+U",
    "INS",
    "UPD",
    "INSERT",
    "UPDATE",
    "UPSERT",
    "CREATE",
    "READ",
    "ADD",
    "MODIFY",
    "CHANGE",
    "INSERTED",
    "UPDATED",
    "CREATED",
    "ADDED",
    "MODIFIED",
    "CHANGED",
    "UPDATE_POSTIMAGE",
];

const DELETED_WORDS: [&str; 5] = ["deleted", "delete", "deletion", "isdeleted", "del"];
const AROUND_DELETED: [&str; 15] = [
    "source", "metadata", "is", "was", "soft", "flag", "flg", "ind", "yn", "row", "record", "fivetran",
    "sdc", "ab", "cdc",
];

#[derive(Default)]
pub struct Deletes<'a> {
    pub condition: Option<String>,
    pub truncate_condition: Option<String>,
    /// The column of operation codes.
    pub operation: Option<&'a SampleColumn<'a>>,
    /// The column that is true in a deleted row.
    pub flag: Option<&'a SampleColumn<'a>>,
    /// The column that says when a row was deleted.
    pub time: Option<&'a SampleColumn<'a>>,
    /// For each row, whether it is a delete. Empty if nothing marks deletes.
    marked: Vec<bool>,
}

impl<'a> Deletes<'a> {
    pub fn find(table: &'a SampleTable<'a>, doubts: &mut Vec<String>) -> Self {
        // The other formats mark their deletes themselves.
        if table.sample.feed.format() != Format::Rows {
            return Self::default();
        }
        let mut deletes = Self::default();
        for column in &table.columns {
            deletes.consider(column, doubts);
        }
        deletes.write_condition(table.rows());
        deletes
    }

    pub fn is_delete(&self, row: usize) -> bool {
        self.marked.get(row) == Some(&true)
    }

    /// Whether the operations are those of a Delta table's change data feed.
    pub fn is_delta_change_feed(&self) -> bool {
        self.operation.is_some_and(|column| column.source_name.eq_ignore_ascii_case("_change_type"))
    }

    /// Whether a tool says that the row is gone from the source, which leaves the row's own times alone.
    pub fn is_flagged_by_tool(&self) -> bool {
        self.flag.is_some_and(|flag| tools::prefix_of(flag).is_some())
    }

    /// A truncate has no key. Where a `T` has one it means something else, and must not empty the table.
    pub fn check_truncates(&mut self, key: &SampleColumn, doubts: &mut Vec<String>) {
        let Some(operation) = self.operation else { return };
        let is_t = |code: Option<String>| code.is_some_and(|code| code.eq_ignore_ascii_case("T"));
        if self.truncate_condition.is_some()
            && operation.values().enumerate().any(|(row, code)| is_t(code) && !key.is_null(row))
        {
            self.truncate_condition = None;
            doubts.push(format!(
                "the code T in `{}` is taken for an update; if it ends a key, add it to `delete_when`",
                operation.source_name
            ));
        }
    }

    fn consider(&mut self, column: &'a SampleColumn<'a>, doubts: &mut Vec<String>) {
        let name = &column.source_name;
        if column.is_made_of(&DELETED_WORDS, &[&AROUND_DELETED[..], &TIME_WORDS].concat()) {
            let is_named_as_time = column.has_word(&TIME_WORDS);
            if !is_named_as_time && column.reads_as("boolean") {
                // A tool's flag says that the row is gone, whatever the table's own says.
                if !self.is_flagged_by_tool() {
                    self.flag = Some(column);
                }
            } else if is_time_of_deletion(column) {
                self.time = Some(column);
            } else {
                doubts.push(format!(
                    "`{name}` may mark deletes, but its values do not show how; set `delete_when`"
                ));
            }
        } else if self.operation.is_none() && is_operation(column) {
            self.operation = Some(column);
        } else if column.is_made_of(&OPERATION_WORDS, &AROUND_OPERATION)
            && !column.is_named(&["change", "action"])
            && let Some(codes) = column.codes().filter(|codes| !codes.is_empty())
        {
            let codes = codes.join(", ");
            doubts.push(format!(
                "`{name}` has the codes {codes}; if one of them is a delete, set `delete_when`"
            ));
        }
    }

    fn write_condition(&mut self, rows: usize) {
        let mut conditions = Vec::new();
        let mut marked = vec![false; rows];
        let mut mark = |column: &SampleColumn, is_delete: &dyn Fn(&str) -> bool| {
            for (row, value) in column.values().enumerate() {
                marked[row] |= value.is_some_and(|value| is_delete(&value.trim().to_uppercase()));
            }
        };
        if let Some(column) = self.operation {
            conditions.push(self.operation_condition(column));
            mark(column, &|code| DELETE_CODES.contains(&code));
            if codes_of(column).iter().any(|code| TRUNCATE_CODES.contains(&code.as_str())) {
                self.truncate_condition = Some(is_one_of(column, &TRUNCATE_CODES));
            }
        }
        if let Some(flag) = self.flag {
            conditions.push(flag.sql());
            mark(flag, &|value| value.starts_with(['T', 'Y', '1']) || value == "ON");
        }
        // A row that was restored may keep its time of deletion, so the table's own flag decides alone.
        if let Some(time) = self.time
            && (self.flag.is_none() || self.is_flagged_by_tool() || tools::prefix_of(time).is_some())
        {
            conditions.push(format!("{} IS NOT NULL", time.sql()));
            mark(time, &|_| true);
        }
        if !conditions.is_empty() {
            self.condition = Some(conditions.join(" OR "));
            self.marked = marked;
        }
    }

    fn operation_condition(&self, column: &SampleColumn) -> String {
        // The row before an update ends its key, in case the update changed that. The row after follows at once.
        if self.is_delta_change_feed() {
            return format!("{} IN ('delete', 'update_preimage')", column.sql());
        }
        // The sample may have no delete, so the likely codes go by the style of the others.
        let codes = codes_of(column);
        let has = |wanted: &[&str]| codes.iter().any(|code| wanted.contains(&code.as_str()));
        let mut wanted = vec!["D", "DELETE"];
        wanted.extend(DELETE_CODES.iter().filter(|code| has(&[code])));
        for (others, delete) in [
            (&["CREATED", "INSERTED", "UPDATED"][..], "DELETED"),
            (&["INS", "UPD"], "DEL"),
            (&["MODIFY"], "REMOVE"),
            (&["+I", "+U"], "-D"),
            (&["+I", "+U"], "-U"),
        ] {
            if has(others) {
                wanted.push(delete);
            }
        }
        is_one_of(column, &wanted)
    }
}

fn is_operation(column: &SampleColumn) -> bool {
    let is_vague = column.is_named(&VAGUE_NAMES);
    if !is_vague && !column.is_made_of(&OPERATION_WORDS, &AROUND_OPERATION) {
        return false;
    }
    let is_known = |code: &String| {
        let mut known = DELETE_CODES.iter().chain(&TRUNCATE_CODES).chain(&OTHER_CODES);
        known.any(|known| known == code) && (!is_vague || code.len() > "INS".len())
    };
    let codes = codes_of(column);
    !codes.is_empty() && codes.iter().all(is_known)
}

/// Some tables mark their living rows with a time such as 1970-01-01 or 9999-12-31, and not with NULL.
fn is_time_of_deletion(column: &SampleColumn) -> bool {
    let is_real = |instant: &i64| super::history::REAL_TIMES.contains(instant);
    column.instants().is_some_and(|instants| instants.iter().flatten().all(is_real))
}

/// In upper case. Empty if the column has more than a few values.
fn codes_of(column: &SampleColumn) -> Vec<String> {
    column.codes().unwrap_or_default().iter().map(|code| code.trim().to_uppercase()).collect()
}

fn is_one_of(column: &SampleColumn, codes: &[&str]) -> String {
    let is_padded = column.values().flatten().any(|code| code.trim() != code);
    let value = if is_padded { format!("trim({})", column.sql()) } else { column.sql() };
    format!("upper({value}) IN ({})", codes.iter().unique().map(|code| format!("'{code}'")).join(", "))
}
