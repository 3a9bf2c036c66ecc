//! Keeps the lists that grow with a feed's age out of the state that each commit writes.
//!
//! In memory a list is whole. In the log it has only its latest entries, and the others lie in a few sidecars.

use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::model::tiers::{SHORT_LIST_ENTRIES, joins_next_part};
use crate::storage::{Location, Uploads, sidecar, with_waiting_threads};

/// The sidecars with the first entries of one list, in order.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Archive(Vec<Part>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Part {
    name: String,
    entries: usize,
    /// Of the entries as JSON. It shows whether the list still has them as they were.
    digest: u64,
}

impl Archive {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sidecars_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.0.iter_mut().map(|part| &mut part.name)
    }

    /// Brings the archive in line with the whole `list`, and returns the entries that are left for the state.
    pub fn store<L>(&mut self, list: L, uploads: &Uploads) -> Result<L>
    where
        L: IntoIterator<Item: Serialize> + FromIterator<L::Item>,
    {
        let list: Vec<_> = list.into_iter().collect();
        let mut archived = self.keep_unchanged_parts(&list)?;
        if list.len() - archived > SHORT_LIST_ENTRIES {
            while let Some(last) = self.0.pop_if(|last| joins_next_part(last.entries, list.len() - archived))
            {
                archived -= last.entries;
            }
            let text = serde_json::to_vec(&list[archived..])?;
            self.0.push(Part {
                name: sidecar::write(uploads, "json.zst", zstd::bulk::compress(&text, 1)?)?,
                entries: list.len() - archived,
                digest: xxh3_64(&text),
            });
            archived = list.len();
        }
        Ok(list.into_iter().skip(archived).collect())
    }

    /// Drops the first part that the `list` no longer agrees with and all after it. Returns the entries in the rest.
    fn keep_unchanged_parts<T: Serialize>(&mut self, list: &[T]) -> Result<usize> {
        let mut archived = 0;
        let mut unchanged_parts = 0;
        for part in &self.0 {
            let Some(entries) = list.get(archived..archived + part.entries) else { break };
            if xxh3_64(&serde_json::to_vec(entries)?) != part.digest {
                break;
            }
            archived += part.entries;
            unchanged_parts += 1;
        }
        self.0.truncate(unchanged_parts);
        Ok(archived)
    }

    /// The whole list, given the `latest` entries that the state had.
    pub fn read<L>(&self, latest: L, location: &Location) -> Result<L>
    where
        L: IntoIterator<Item: DeserializeOwned + Send> + FromIterator<L::Item>,
    {
        let read_part = |part: &Part| -> Result<Vec<L::Item>> {
            Ok(serde_json::from_slice(&zstd::decode_all(&*sidecar::read(location, &part.name)?)?)?)
        };
        let parts: Vec<_> =
            with_waiting_threads(location, self.0.len(), || self.0.par_iter().map(read_part).collect())?;
        Ok(parts.into_iter().flatten().chain(latest).collect())
    }
}
