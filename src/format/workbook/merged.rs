//! A cell that is merged down over several rows shows its value in each, and is stored in the first alone.

use std::collections::BTreeMap;

use calamine::Dimensions;

use super::cells::SheetRow;

pub struct MergedCells {
    /// Those that are yet to begin, the earliest last.
    coming: Vec<Dimensions>,
    /// By column: the number of the last row that the cell covers, and its value.
    open: BTreeMap<usize, (i64, String)>,
}

impl MergedCells {
    pub fn new(mut regions: Vec<Dimensions>) -> Self {
        regions.retain(|region| region.end.0 > region.start.0);
        regions.sort_by_key(|region| std::cmp::Reverse(region.start));
        Self { coming: regions, open: BTreeMap::new() }
    }

    /// Gives `row` the values of the cells above that reach down to it. The rows must come in order.
    pub fn fill(&mut self, row: &mut SheetRow) {
        self.open.retain(|_, (last_row, _)| *last_row >= row.number);
        if !self.open.is_empty() {
            row.set_cells(self.open.iter().map(|(&column, (_, value))| (column, value.as_str())));
        }
        while let Some(region) = self.coming.pop_if(|region| i64::from(region.start.0) < row.number) {
            let column = region.start.1 as usize;
            if i64::from(region.start.0) + 1 == row.number
                && let Some(value) = row.cells().nth(column)
            {
                self.open.insert(column, (i64::from(region.end.0) + 1, value.into()));
            }
        }
    }
}
