//! Operators that use what `scd` knows of its own files, in place of DataFusion's general ones.
//!
//! Most questions about history look at each key's few versions together. A scan in key order gives
//! batches that hold whole keys, so a `window` or an `aggregate` by key is worked out a batch at a time,
//! with no sort, no shuffle and no state. A `dictionary_aggregate` groups text by the files' own codes.
//! A `lookup_join` finds each fact's versions by their place in the key order.
//!
//! [`UseStoredOrder`] puts them into a plan. A cluster runs DataFusion's operators over the same scan.

mod aggregate;
mod dictionary_aggregate;
mod group_numbers;
mod groups;
mod lookup_join;
mod per_batch;
mod rule;
mod window;

pub use self::lookup_join::LookupJoinExec;
pub use self::rule::UseStoredOrder;
