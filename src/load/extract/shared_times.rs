//! Finds the new files of a feed with `extract_by` that have rows of one time, and so are parts of one extract.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::names::{extract_of, take_first};
use super::several::read_all_rows;
use crate::error::Result;
use crate::format::InputKind;
use crate::load::batch::Batch;
use crate::source::SourceFile;

/// The times of the extracts in each new file or subfolder, by its name.
#[derive(Default)]
pub struct TimesInFiles(HashMap<String, BTreeSet<i64>>);

impl TimesInFiles {
    /// Takes the first file or subfolder out of `files`, with all that share a time with it or with one another.
    pub(super) fn take_first_group(
        &mut self,
        column: &str,
        files: &mut Vec<SourceFile>,
        batch: &Batch,
    ) -> Result<Vec<SourceFile>> {
        let first = extract_of(&files[0].relative).to_owned();
        if files.iter().all(|file| extract_of(&file.relative) == first) {
            return Ok(std::mem::take(files));
        }
        if self.0.is_empty() {
            self.read(column, files.clone(), batch)?;
        }
        let mut times = self.0.remove(&first).unwrap_or_default();
        let mut names = HashSet::from([first]);
        loop {
            let sharing: Vec<_> =
                self.0.extract_if(|_, file_times| !file_times.is_disjoint(&times)).collect();
            if sharing.is_empty() {
                return Ok(files.extract_if(.., |file| names.contains(extract_of(&file.relative))).collect());
            }
            for (name, file_times) in sharing {
                names.insert(name);
                times.extend(file_times);
            }
        }
    }

    /// Reads each file or subfolder into a batch that never commits.
    fn read(&mut self, column: &str, mut files: Vec<SourceFile>, batch: &Batch) -> Result<()> {
        while !files.is_empty() {
            let together = take_first(&mut files);
            let journal = batch.appender().base().clone();
            let kind = InputKind::Extracts(column.into());
            let mut trial = Batch::on(batch.context(), batch.feed_name(), journal, kind)?;
            read_all_rows(&together, &mut trial)?;
            let mut times: BTreeSet<_> = trial.take_scopes().into_keys().collect();
            // A row that is set aside keeps its key from being deleted by the other parts.
            times.extend(trial.rejects().iter().filter_map(|reject| reject.extract_time));
            self.0.insert(extract_of(&together[0].relative).to_owned(), times);
        }
        Ok(())
    }
}
