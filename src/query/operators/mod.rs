//! Operators that use what `scd` knows of its own files, in place of DataFusion's general ones.
//!
//! Most questions about history look at each key's few versions together. A scan in key order gives
//! batches that hold whole keys, so a `window` or an `aggregate` by key is worked out a batch at a time,
//! with no sort, no shuffle and no state. An aggregate by text counts by the codes of the files' dictionaries.
//!
//! [`UseStoredOrder`] puts them into a plan. A cluster runs DataFusion's operators over the same scan.

mod aggregate;
mod groups;
mod per_batch;
mod rule;
mod window;

pub use self::rule::UseStoredOrder;
