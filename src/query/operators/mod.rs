//! Operators that use what `scd` knows of its own files, in place of DataFusion's general ones.
//!
//! Most questions about history look at each key's few versions together. A scan in key order gives
//! batches that hold whole keys, so a `window` or an `aggregate` by key is worked out a batch at a time,
//! with no sort, no shuffle and no state. A `dictionary_aggregate` groups text by the files' own codes.
//!
//! [`UseStoredOrder`] puts them into a plan. A cluster runs DataFusion's operators over the same scan.

mod aggregate;
mod dictionary_aggregate;
mod groups;
mod per_batch;
mod rule;
mod window;

pub use self::rule::UseStoredOrder;
