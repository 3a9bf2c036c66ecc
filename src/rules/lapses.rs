//! A feed's `end`: a state lapses at its end, unless another change comes first.

use arrow::array::Int64Array;

use super::timeline::Step;
use crate::model::arrays::value_at;
use crate::model::change::END_NOT_SENT;

/// Puts a delete among one key's `steps`, which begin at `first`, wherever a state lasts until its end.
pub fn add_lapses(steps: &mut Vec<Step>, first: usize, ends: &Int64Array) {
    let mut end = None;
    let mut index = first;
    while let Some(&step) = steps.get(index) {
        end = match step.state().and_then(|row| value_at(ends, row)) {
            Some(END_NOT_SENT) => end,
            sent => sent,
        };
        index += 1;
        // A state that is over before it takes effect is a delete.
        if let Some(time) = end.map(|end| end.max(step.time))
            && steps.get(index).is_none_or(|next| time < next.time)
        {
            steps.insert(index, Step { row: None, id: step.id, time, deletes: true });
        }
    }
}
