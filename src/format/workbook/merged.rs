//! A cell that is merged down over several rows shows its value in each, and is stored in the first alone.

use std::collections::BTreeMap;

use calamine::Dimensions;

use super::cells::SheetRow;

pub struct MergedCells {
    /// Those that are yet to begin, the earliest last.
    coming: Vec<Dimensions>,
    /// By column.
    open: BTreeMap<usize, OpenCell>,
}

/// A merged cell that has begun.
struct OpenCell {
    /// As the spreadsheet numbers it, from 1.
    last_row: i64,
    value: String,
}

impl MergedCells {
    pub fn new(mut regions: Vec<Dimensions>) -> Self {
        regions.retain(|region| region.end.0 > region.start.0);
        regions.sort_by_key(|region| std::cmp::Reverse(region.start));
        Self { coming: regions, open: BTreeMap::new() }
    }

    /// Gives `row` the values of the cells above that reach down to it. The rows must come in order.
    pub fn fill(&mut self, row: &mut SheetRow) {
        self.open.retain(|_, cell| cell.last_row >= row.number);
        if !self.open.is_empty() {
            row.set_cells(self.open.iter().map(|(&column, cell)| (column, cell.value.as_str())));
        }
        // calamine gives each corner as a row and a column, both from 0.
        let row_number = |(row, _): (u32, u32)| i64::from(row) + 1;
        while let Some(region) = self.coming.pop_if(|region| row_number(region.start) <= row.number) {
            let column = region.start.1 as usize;
            if row_number(region.start) == row.number
                && let Some(value) = row.cells().nth(column)
            {
                self.open.insert(column, OpenCell { last_row: row_number(region.end), value: value.into() });
            }
        }
    }
}
