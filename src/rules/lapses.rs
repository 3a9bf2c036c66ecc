//! A feed's `end`: a state lapses at its end, unless another change comes first.

use arrow::array::Int64Array;

use super::timeline::Step;
use crate::model::arrays::value_at;
use crate::model::change::END_NOT_SENT;

/// The times and the ends that some changes state.
pub struct Ends {
    pub times: Int64Array,
    pub ends: Int64Array,
}

/// The delete that a state gets unless another change comes first.
#[derive(Clone, Copy)]
struct Lapse {
    id: i64,
    end: i64,
}

impl Ends {
    /// Appends one key's `steps` to `out`, with a delete wherever a state lasts until its end.
    /// A state that `is_held_back` neither lapses nor keeps the one before it from lapsing.
    pub fn add_lapses(&self, steps: &[Step], is_held_back: impl Fn(&Step) -> bool, out: &mut Vec<Step>) {
        let mut source_end = None;
        let mut lapse = None;
        for (index, step) in steps.iter().enumerate() {
            out.push(*step);
            source_end = match step.state().and_then(|row| value_at(&self.ends, row)) {
                Some(END_NOT_SENT) => source_end,
                sent => sent,
            };
            if !is_held_back(step) {
                lapse = source_end.map(|end| Lapse { id: step.id, end });
            }
            let is_reached =
                |end: i64| steps.get(index + 1).is_none_or(|next| self.is_reached(end, step, next));
            if let Some(Lapse { id, end }) = lapse.take_if(|lapse| is_reached(lapse.end)) {
                // A state that is over before it takes effect is a delete.
                out.push(Step { row: None, id, time: end.max(step.time), deletes: true, is_lapse: true });
            }
            // A state that has lapsed leaves no end for the next to keep.
            source_end = source_end.filter(|&end| !is_reached(end));
        }
    }

    /// Whether `end` comes before the `next` step.
    fn is_reached(&self, end: i64, step: &Step, next: &Step) -> bool {
        // Redelivered ties all take effect at one instant, so only the time that each states shows where the lapse was.
        let is_stated_later = next.row.is_some_and(|row| end < next.time.min(self.times.value(row as usize)));
        end.max(step.time) < next.time || is_stated_later
    }
}
