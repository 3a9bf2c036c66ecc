//! PostgreSQL: its log through a replication slot, polling, and whole tables.

mod copy;
mod database;
mod poll;
mod published;
mod replication;
mod slot;

pub use copy::Extract;
pub use poll::Poll;
pub use slot::Slot;
