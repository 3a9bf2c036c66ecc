//! A feed's `end`: a state lapses at its end, unless another change comes first.

use arrow::array::Int64Array;

use super::timeline::Step;
use crate::model::arrays::value_at;
use crate::model::change::END_NOT_SENT;

/// Puts a delete among one key's `steps`, which begin at `first`, wherever a state lasts until its end.
/// `times` and `ends` are those that the changes state.
pub fn add_lapses(steps: &mut Vec<Step>, first: usize, times: &Int64Array, ends: &Int64Array) {
    let mut end = None;
    let mut index = first;
    while let Some(&step) = steps.get(index) {
        end = match step.state().and_then(|row| value_at(ends, row)) {
            Some(END_NOT_SENT) => end,
            sent => sent,
        };
        index += 1;
        let Some(end) = end else { continue };
        // A state that is over before it takes effect is a delete.
        let time = end.max(step.time);
        // Redelivered ties all take effect at one instant, so only the time that each states shows where the lapse was.
        let comes_after = |next: &Step| {
            time < next.time || next.row.is_some_and(|row| end < next.time.min(times.value(row as usize)))
        };
        if steps.get(index).is_none_or(comes_after) {
            steps.insert(index, Step { row: None, id: step.id, time, deletes: true });
        }
    }
}
