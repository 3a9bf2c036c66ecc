//! Which project fills a journal.
//!
//! Two projects with one warehouse and one feed name would mix their sources in it, and one's `retain`
//! would thin what the other tracks. Yet a project may move, or be checked out anew for each load, and its
//! options may change. So it is known by three marks, of which two must agree.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Journal;
use crate::config::Config;
use crate::error::Result;
use crate::storage::{Location, Operation};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// The project's folder: from the journal's, if that is on the same disk.
    folder: PathBuf,
    /// Short hashes of where the feed reads: with relative paths as written, and made absolute.
    written_source: u32,
    resolved_source: u32,
    dimensions: Vec<String>,
}

impl Owner {
    pub fn of(config: &Config, feed: &str) -> Result<Self> {
        let folder = config.folder.canonicalize().unwrap_or_else(|_| config.folder.clone());
        let journal = config.journal_location(feed)?.local_path();
        let source = config.feed(feed)?.1.source_address()?;
        let hash = |text: &str| xxh3_64(text.as_bytes()) as u32;
        let resolved = if source.is_relative {
            format!("{}/{}", folder.display(), source.text)
        } else {
            source.text.clone()
        };
        let readers = config.dimensions.iter().filter(|(_, dimension)| dimension.reads(feed));
        let folder = match journal {
            Some(journal) => path_from(&journal, &config.folder),
            None => config.folder.clone(),
        };
        Ok(Self {
            folder,
            written_source: hash(&source.text),
            resolved_source: hash(&resolved),
            dimensions: readers.map(|(name, _)| name.to_lowercase()).collect(),
        })
    }

    /// Whether this is the project that the `journal` has as `recorded`.
    pub fn is_same_project(&self, recorded: &Self, journal: &Location) -> bool {
        let has_same_folder = self.folder == recorded.folder;
        // A relative path means the same only if the project has moved, and has not been copied.
        let has_moved = has_same_folder || !recorded.folder(journal).exists();
        let has_same_source = self.resolved_source == recorded.resolved_source
            || (self.written_source == recorded.written_source && has_moved);
        let shares_dimension = self.dimensions == recorded.dimensions
            || self.dimensions.iter().any(|name| recorded.dimensions.contains(name));
        [has_same_folder, has_same_source, shares_dimension].into_iter().filter(|agrees| *agrees).count() >= 2
    }

    pub fn folder(&self, journal: &Location) -> PathBuf {
        let folder = journal.local_path().unwrap_or_default().join(&self.folder);
        folder.canonicalize().unwrap_or(folder)
    }
}

impl Journal {
    /// Records the project's marks, if they have changed, so that the next change is judged against these.
    pub fn update_owner(&mut self, config: &Config, feed: &str) -> Result<()> {
        let Some(state) = self.state() else { return Ok(()) };
        let owner = Some(Owner::of(config, feed)?);
        if state.owner == owner {
            return Ok(());
        }
        let mut commit = self.table.begin(Operation::SetProperties)?;
        commit.state.owner = owner;
        self.table.commit(commit)
    }
}

/// The relative path that leads from the folder `start` to `target`.
fn path_from(start: &Path, target: &Path) -> PathBuf {
    let target =
        Location::of_folder(target).ok().and_then(|location| location.local_path()).unwrap_or(target.into());
    let shared = start.components().zip(target.components()).take_while(|(a, b)| a == b).count();
    let up = start.components().skip(shared).map(|_| std::path::Component::ParentDir);
    up.chain(target.components().skip(shared)).collect()
}
