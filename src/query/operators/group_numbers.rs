//! Numbers the groups of a `GROUP BY`, from batch to batch, in the order of their first rows.
//!
//! Each distinct value of a column has a code. A row's code in the first column gives it a number, that
//! number and its code in the second column give it another, and so on. The last is its group's.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, UInt32Array, new_null_array};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{DataType, FieldRef, Int32Type};
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::GroupValues;
use foldhash::HashMap;

use super::groups::distinct_values;

/// What a group takes for each of its columns, in the tables here.
const BYTES_PER_CODE: usize = 20;
/// So many pairs of a number and a code are found by their place in a list, without hashing.
const MOST_LISTED_PAIRS: usize = 1 << 19;
const UNSEEN: u32 = u32::MAX;

pub struct GroupNumbers {
    columns: Vec<GroupColumn>,
    /// The number that each code of the first column has been given. A code whose value no row has gets none.
    first_numbers: Vec<u32>,
    first_count: u32,
}

struct GroupColumn {
    values: Box<dyn GroupValues>,
    /// For each group, the code of its value.
    group_codes: Vec<u32>,
    pairs: PairNumbers,
}

/// One batch's values in one column.
pub enum Codes {
    OfRows(Vec<usize>),
    /// The last of the `entries` is the code of NULL.
    OfDictionary {
        entries: Vec<usize>,
        indices: Int32Array,
    },
}

impl GroupNumbers {
    pub fn new(fields: &[FieldRef]) -> Result<Self> {
        let mut columns = Vec::new();
        for field in fields {
            let values = distinct_values(field.data_type())?;
            columns.push(GroupColumn { values, group_codes: Vec::new(), pairs: PairNumbers::default() });
        }
        Ok(Self { columns, first_numbers: Vec::new(), first_count: 0 })
    }

    pub fn count(&self) -> usize {
        self.columns[0].group_codes.len()
    }

    pub fn size(&self) -> usize {
        self.columns.iter().map(|column| column.values.size() + BYTES_PER_CODE * self.count()).sum()
    }

    /// The codes of a batch's `values`, for each column.
    pub fn encode(&mut self, values: &[ArrayRef]) -> Result<Vec<Codes>> {
        self.columns.iter_mut().zip(values).map(|(column, values)| column.encode(values)).collect()
    }

    /// The group of each of these rows of a batch.
    pub fn of_rows(&mut self, batch: &[Codes], rows: Range<usize>) -> Vec<usize> {
        self.first_numbers.resize(self.columns[0].values.len(), UNSEEN);
        let mut groups = batch[0].of_rows(rows.clone());
        for group in &mut groups {
            let number = &mut self.first_numbers[*group];
            if *number == UNSEEN {
                *number = self.first_count;
                self.first_count += 1;
            }
            *group = *number as usize;
        }
        let mut count = self.first_count as usize;
        for (column, codes) in self.columns.iter_mut().zip(batch).skip(1) {
            column.pairs.make_room(count, column.values.len());
            for (group, code) in groups.iter_mut().zip(codes.of_rows(rows.clone())) {
                *group = column.pairs.number_of(*group, code) as usize;
            }
            count = column.pairs.hashed.len();
        }

        let mut row = 0;
        for new_group in self.count()..count {
            while groups[row] != new_group {
                row += 1;
            }
            for (column, codes) in self.columns.iter_mut().zip(batch) {
                column.group_codes.push(codes.of_row(rows.start + row) as u32);
            }
        }
        groups
    }

    /// Each column's value for each group.
    pub fn into_values(self) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for mut column in self.columns {
            let values = column.values.emit(EmitTo::All)?;
            columns.push(take(&values[0], &UInt32Array::from(column.group_codes), None)?);
        }
        Ok(columns)
    }
}

impl GroupColumn {
    fn encode(&mut self, values: &ArrayRef) -> Result<Codes> {
        let mut codes = Vec::new();
        let Some(dictionary) = values.as_dictionary_opt::<Int32Type>() else {
            self.values.intern(std::slice::from_ref(values), &mut codes)?;
            return Ok(Codes::OfRows(codes));
        };
        let entries = concat(&[dictionary.values(), &new_null_array(&DataType::Utf8, 1)])?;
        self.values.intern(&[cast(&entries, &DataType::Utf8View)?], &mut codes)?;
        Ok(Codes::OfDictionary { entries: codes, indices: dictionary.keys().clone() })
    }
}

impl Codes {
    fn of_row(&self, row: usize) -> usize {
        match self {
            Self::OfRows(codes) => codes[row],
            Self::OfDictionary { entries, indices } if indices.is_null(row) => entries[entries.len() - 1],
            Self::OfDictionary { entries, indices } => entries[indices.value(row) as usize],
        }
    }

    fn of_rows(&self, rows: Range<usize>) -> Vec<usize> {
        match self {
            Self::OfDictionary { entries, indices } if indices.null_count() == 0 => {
                indices.values()[rows].iter().map(|&index| entries[index as usize]).collect()
            }
            _ => rows.map(|row| self.of_row(row)).collect(),
        }
    }
}

/// Numbers the pairs of a row's number by the earlier columns and its code in the next.
#[derive(Default)]
struct PairNumbers {
    hashed: HashMap<u64, u32>,
    /// The same for the pairs with small numbers, at `number << code_bits | code`.
    listed: Vec<u32>,
    code_bits: u32,
}

impl PairNumbers {
    fn make_room(&mut self, numbers: usize, codes: usize) {
        let code_bits = codes.next_power_of_two().ilog2();
        if code_bits != self.code_bits {
            self.code_bits = code_bits;
            self.listed.clear();
        }
        self.listed.resize((numbers << code_bits).min(MOST_LISTED_PAIRS), UNSEEN);
    }

    fn number_of(&mut self, number: usize, code: usize) -> u32 {
        let listed = self.listed.get_mut(number << self.code_bits | code);
        if let Some(&mut known) = listed
            && known != UNSEEN
        {
            return known;
        }
        let next = self.hashed.len() as u32;
        let found = *self.hashed.entry((number as u64) << u32::BITS | code as u64).or_insert(next);
        if let Some(listed) = listed {
            *listed = found;
        }
        found
    }
}
