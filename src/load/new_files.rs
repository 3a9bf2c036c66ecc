//! Tells which of a feed's files are new. A file is known by its content.
//!
//! One that was touched, copied, renamed or moved is not new, so it cannot win a tie, and a retraction
//! still holds. The same bytes say something new only where records take their time from the load or from
//! the file's name: the table may well be the same on two days. Even then a file that was merely renamed is not new.
//!
//! Only files with the size of a known one are read for this, so most loads read nothing twice.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::extract::{extract_of, time_in_name};
use crate::config::{Config, Feed, Format};
use crate::error::Result;
use crate::source::{ContentId, FileLedger, FileProgress, SourceFile, discover, fetch_ahead};

/// Where the records of a file get their time.
#[derive(Clone, Copy, PartialEq)]
pub enum TimeSource {
    Records,
    NameOrLoad,
}

impl TimeSource {
    pub fn of(feed: &Feed) -> Result<Self> {
        let time = Feed::expression("time", feed.time.as_ref())?;
        let is_from_records = if feed.format() == Format::Extract {
            feed.extract_by.is_some()
        } else if let Some(time) = time {
            time.check_repeatable().is_ok()
        } else {
            feed.format() != Format::Dms && !feed.is_dated_by_name()
        };
        Ok(if is_from_records { Self::Records } else { Self::NameOrLoad })
    }
}

pub struct NewFiles {
    pub files: Vec<SourceFile>,
    /// The files that repeat one of those, each with that one's name.
    pub copies: Vec<(SourceFile, String)>,
    /// Whether the ledger has gained new names or versions of content that it knew.
    pub has_changed_ledger: bool,
    pub warnings: Vec<String>,
}

/// The file that some content was first met in.
struct Original {
    name: String,
    /// `None` if it is itself new, and so has not been read yet.
    progress: Option<FileProgress>,
}

/// Sets the `listed` files against the `ledger`, which takes note of those that it knows in another guise.
pub fn find_new_files(
    listed: &[SourceFile],
    ledger: &mut FileLedger,
    feed: &Feed,
    times: TimeSource,
) -> Result<NewFiles> {
    let encoding = feed.csv.encoding()?;
    // A file that cannot be read here counts as new, and its error shows when it is read for good.
    let content_of =
        |file: &SourceFile| Some(ContentId { size: file.version.size, digest: file.digest(encoding).ok()? });
    let has_changed_ledger = add_missing_digests(listed, ledger, content_of);
    let mut found =
        NewFiles { files: Vec::new(), copies: Vec::new(), has_changed_ledger, warnings: Vec::new() };
    let mut unread: Vec<_> = listed.iter().filter(|file| !ledger.has_read(file)).cloned().collect();
    if unread.is_empty() {
        return Ok(found);
    }

    let mut originals = known_contents(ledger);
    let known_sizes: HashSet<_> = originals.keys().map(|content| content.size).collect();
    let new_sizes = itertools::Itertools::counts(unread.iter().map(|file| file.version.size));
    let may_be_known = |file: &SourceFile| {
        !file.is_standard_input()
            && (known_sizes.contains(&file.version.size) || new_sizes[&file.version.size] > 1)
    };
    if unread.iter().any(may_be_known) {
        fetch_ahead(&mut unread)?;
    }
    let contents: Vec<_> =
        unread.par_iter().map(|file| if may_be_known(file) { content_of(file) } else { None }).collect();

    let listed_names: HashSet<_> = listed.iter().map(|file| file.name.as_str()).collect();
    for (file, content) in unread.iter().zip(contents) {
        let Some(content) = content else {
            found.files.push(file.clone());
            continue;
        };
        let same_content = originals.entry(content).or_default();
        let is_same_delivery = |original: &&Original| {
            let has_same_times =
                times == TimeSource::Records || is_same_dated_file(original, file, &listed_names, feed);
            original.name == file.name
                || (has_same_times && has_same_folder_columns(original, file, &listed_names))
        };
        match same_content.iter().filter(is_same_delivery).min_by_key(|original| original.name != file.name) {
            Some(Original { name, progress: Some(progress) }) => {
                // The ledger stays without its new name, so that it is new once it is touched.
                if times == TimeSource::NameOrLoad
                    && let Some(warning) = new_date_warning(name, file, feed)
                {
                    found.warnings.push(warning);
                    continue;
                }
                ledger.record(file.name.clone(), progress_of_copy(file, name, progress));
                found.has_changed_ledger = true;
            }
            Some(Original { name, progress: None }) => found.copies.push((file.clone(), name.clone())),
            None => {
                found.files.push(file.clone());
                same_content.push(Original { name: file.name.clone(), progress: None });
            }
        }
    }
    Ok(found)
}

/// What the ledger is to say of a `copy` of the file that it has as `original`.
pub fn progress_of_copy(copy: &SourceFile, original: &str, progress: &FileProgress) -> FileProgress {
    let loaded_as = progress.loaded_as.as_deref().unwrap_or(original);
    FileProgress {
        version: copy.version.clone(),
        loaded_as: if loaded_as == copy.name { None } else { Some(loaded_as.to_owned()) },
        ..progress.clone()
    }
}

/// Storage format 1 kept no digest of Parquet files. Those that are still as they were get theirs.
fn add_missing_digests(
    listed: &[SourceFile],
    ledger: &mut FileLedger,
    content_of: impl Fn(&SourceFile) -> Option<ContentId> + Sync,
) -> bool {
    let lacks_digest = |file: &&SourceFile| {
        ledger.has_read(file) && ledger.get(&file.name).is_some_and(|known| known.content().is_none())
    };
    let digests: Vec<_> = listed
        .par_iter()
        .filter(lacks_digest)
        .filter_map(|file| Some((&file.name, content_of(file)?.digest)))
        .collect();
    for (name, digest) in &digests {
        if let Some(progress) = ledger.get_mut(name) {
            progress.read.digest = *digest;
        }
    }
    !digests.is_empty()
}

fn known_contents(ledger: &FileLedger) -> HashMap<ContentId, Vec<Original>> {
    let mut originals: HashMap<_, Vec<_>> = HashMap::new();
    for (name, progress) in ledger.files() {
        if let Some(content) = progress.content() {
            originals
                .entry(content)
                .or_default()
                .push(Original { name: name.clone(), progress: Some(progress.clone()) });
        }
        for content in &progress.retracted {
            let mut retracted = FileProgress::default();
            retracted.version.size = content.size;
            retracted.read.digest = content.digest;
            originals
                .entry(*content)
                .or_default()
                .push(Original { name: name.clone(), progress: Some(retracted) });
        }
    }
    originals
}

/// Whether `file`, which has the bytes of `original` under another name, is of the same time too.
fn is_same_dated_file(original: &Original, file: &SourceFile, listed: &HashSet<&str>, feed: &Feed) -> bool {
    let is_gone = !listed.contains(original.name.as_str());
    if is_gone && has_same_version_on_disk(original, file) {
        return true;
    }
    let old_path = below_feed(&original.name, file);
    let old_time = time_of(old_path, feed);
    if old_time != time_of(&file.relative, feed) {
        return false;
    }
    if old_time.is_none() {
        return is_gone && original.name.rsplit('/').next() == file.name.rsplit('/').next();
    }
    // The parts of one extract may be equal, as empty ones are, and each must still be read.
    is_gone || extract_of(old_path) != extract_of(&file.relative)
}

/// For a `file` that is not new, if its name gives another time than the `old_name` that it was loaded by.
fn new_date_warning(old_name: &str, file: &SourceFile, feed: &Feed) -> Option<String> {
    let new_time = time_of(&file.relative, feed)?;
    if time_of(below_feed(old_name, file), feed)? == new_time {
        return None;
    }
    Some(format!(
        "{} is {old_name} under a new name, so it is not loaded again; to correct its date, \
         retract {old_name} and touch the file",
        file.name
    ))
}

/// A file's `name` without the feed's folder, which its `sibling` shows.
fn below_feed<'a>(name: &'a str, sibling: &SourceFile) -> &'a str {
    let folder = sibling.name.strip_suffix(&sibling.relative).unwrap_or_default();
    name.strip_prefix(folder).unwrap_or(name)
}

fn time_of(path_below_feed: &str, feed: &Feed) -> Option<i64> {
    time_in_name(extract_of(path_below_feed), feed)?.ok()
}

/// Folders named `name=value` are a part of the rows in them, unless the file has only moved there.
fn has_same_folder_columns(original: &Original, file: &SourceFile, listed: &HashSet<&str>) -> bool {
    fn columns(name: &str) -> Vec<&str> {
        name.rsplit('/').skip(1).filter(|folder| folder.contains('=')).collect()
    }
    let is_gone = !listed.contains(original.name.as_str());
    columns(&file.name).is_empty()
        || columns(&file.name) == columns(&original.name)
        || (is_gone && has_same_version_on_disk(original, file))
}

/// On a disk, a file keeps the time of its last change when it is renamed. A new delivery has a new one.
fn has_same_version_on_disk(original: &Original, file: &SourceFile) -> bool {
    file.is_on_disk() && original.progress.as_ref().is_some_and(|progress| progress.version == file.version)
}

/// How many files the next load would read.
pub fn count_new_files(config: &Config, feed: &Feed, mut ledger: FileLedger) -> Result<usize> {
    let Some(path) = &feed.path else { return Ok(0) };
    let mut listed = discover(path, &config.folder, &config.stores)?;
    listed.retain(|file| !file.is_standard_input());
    Ok(find_new_files(&listed, &mut ledger, feed, TimeSource::of(feed)?)?.files.len())
}
