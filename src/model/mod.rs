//! The vocabulary that every other layer shares: changes, types, keys and their order.
//!
//! Data is held as Arrow batches throughout. [`change`] says which columns a batch of changes has,
//! [`order`] turns keys and sequences into bytes that sort, [`sorted`] works with batches in key order,
//! and [`fingerprint`] hashes rows so that they can be compared. Nothing here reads or writes a table.

pub mod arrays;
pub mod bounds;
pub mod budget;
pub mod change;
mod duration_text;
pub mod expression;
pub mod fingerprint;
pub mod gather;
pub mod ipc;
pub mod json_sql;
pub mod names;
pub mod nested;
pub mod number;
pub mod order;
pub mod relative_time;
pub mod row_sizes;
pub mod sorted;
pub mod sql_template;
pub mod template;
pub mod text;
mod text_order;
pub mod threads;
pub mod tiers;
pub mod time;
pub mod types;
