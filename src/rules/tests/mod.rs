//! The rules by example: each test loads a few changes, and shows the versions that result.
//!
//! ```text
//! A@3          the city is A, at sequence 3 and time 3
//! A,gold@3     the city is A and the plan is gold; `_` is a value that was not sent
//! A@3/7        sequence 3 and time 7; `A@/7` has no sequence, and `A@3/?` has no time
//! A@t7/7       a time stands in for its sequence; `A@3c9/7` was committed at 9
//! A@3/7~9      its message was sent at 9
//! delete@3#5   its row had the image 5
//! A@3.1/7      the change 1 of the commit 3, as in Oracle
//! 2:A@3        of key 2, where key 1 is the default
//! read:A@3     another operation than an update: `bootstrap`, `read`, `snapshot`, `insert` or `move`
//! delete@3     and likewise `truncate@3` and `tombstone@/7`
//! A@1 | B@2    two loads, whose times are 100 and 200
//!
//! A[1,3)       a version that is valid from 1 until 3; `A[1,)` is the current one
//! ```
//!
//! Changes get their ids from 1 in the order written. After every load, [`Dimension`] also checks that
//! the edited table is the one that a rebuild would give.

mod columns;
mod continuing;
mod dimension;
mod history;
mod ids;
mod notation;
mod order;
mod redelivery;
mod shape;
mod thinning;

use dimension::Dimension;

/// The versions that `loads` give in a plain Type 2 dimension.
fn versions(loads: &str) -> String {
    Dimension::type_2().load(loads).versions()
}
