//! One test binary, since each further one would link DataFusion again.

mod asking;
mod bucket;
#[cfg(feature = "cluster")]
mod cluster;
mod commands;
mod containers;
mod content;
mod damage;
mod deletion_vectors;
mod docs;
mod engines;
mod extracts;
mod facts;
mod faults;
mod files;
mod folder;
mod growth;
mod hints;
mod http;
mod init;
mod live;
mod memory;
mod migration;
mod model;
mod ownership;
mod pending;
mod queries;
mod recorded;
mod retention;
mod scans;
mod secrets;
mod shape;
mod storage;
mod stories;
mod support;
mod upkeep;
