//! Rows that are sorted by key, and the ways to search, select, merge and divide them.
//!
//! A key here is its [`order`](super::order) encoding, so a column of keys is one `BinaryArray`
//! however many columns the key has. Journal files, dimension files and batches in memory are all
//! sorted by these bytes, which makes a join a merge and a lookup a search.

mod batch;
mod partition;
mod range;
mod search;
mod sort;

pub use batch::SortedBatch;
pub use partition::{KeySample, cuts, even_share, sample, sample_by_weight};
pub use range::{KeyRange, KeySelection};
pub use search::{compare, key_groups, rows_of_key, seek};
pub use sort::{head_of, key_set, merge_keys, sort_order};
