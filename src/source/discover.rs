//! Finds a feed's files on the local disk or in an object store.

use std::io;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::file::{FileAddress, FileVersion, SourceFile};
use crate::config::Template;
use crate::error::{Error, Result};
use crate::model::names::is_glob;
use crate::storage::{Location, Stores, is_own_file};

/// The ends of the names of files that other programs are still writing.
const UNFINISHED: [&str; 8] =
    [".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".inprogress", "._copying_"];
/// The folder in which Spark and Hadoop do so.
const UNFINISHED_FOLDER: &str = "_temporary";
/// The ends of the names of files that programs keep for themselves.
const AUXILIARY: [&str; 4] = [".crc", "~", "thumbs.db", "desktop.ini"];

#[derive(Default)]
pub struct Listing {
    /// In natural name order.
    pub files: Vec<SourceFile>,
    /// What is still being written, by its path below the feed's folder.
    pub unfinished: Vec<String>,
}

/// The files at `path` in natural name order. A relative path starts at `base`.
pub fn discover(path: &Template, base: &Path, stores: &Stores) -> Result<Vec<SourceFile>> {
    Ok(list(path, base, stores)?.files)
}

pub fn list(path: &Template, base: &Path, stores: &Stores) -> Result<Listing> {
    let pattern = path.expand()?;
    if pattern == "-" {
        return Ok(Listing { files: vec![SourceFile::standard_input()], unfinished: Vec::new() });
    }
    let parts: Vec<_> = pattern.split('/').collect();
    // A name that exists is meant as it is, whatever characters it has.
    let first_glob =
        if base.join(&pattern).exists() { None } else { parts.iter().position(|part| is_glob(part)) };
    let (root, glob) = parts.split_at(first_glob.unwrap_or(parts.len()));
    let root = root.join("/");
    // It would take a walk through every folder of the machine.
    if first_glob.is_some_and(|index| index > 0) && matches!(root.as_str(), "" | "file://") {
        return Err(Error::usage(format!("\"{path}\" has a glob right below the root folder"))
            .with_hint("write the first folder's name in full, as in /data/*.csv"));
    }
    let is_remote = root.contains("://") && !root.starts_with("file://");
    let listed = if is_remote { list_store(&root, base, stores) } else { list_disk(&root, base) };
    let Listing { mut files, mut unfinished } =
        listed.map_err(|error| error.at(format!("cannot read \"{path}\"")))?;
    if !glob.is_empty() {
        let glob = GlobBuilder::new(glob.join("/").trim_end_matches('/')).literal_separator(true).build();
        let glob = glob
            .map_err(|error| Error::usage(error.to_string()).with_hint("a glob looks like feeds/*.csv"))?
            .compile_matcher();
        let is_wanted = |path: &Path| path.ancestors().any(|part| glob.is_match(part));
        files.retain(|file| is_wanted(Path::new(&file.relative)));
        // Another feed may have its files in the same folders.
        unfinished.retain(|name| {
            name.split('/').any(|part| part == UNFINISHED_FOLDER)
                || is_wanted(&finished_name(Path::new(name)))
        });
    }
    files.sort_by(|a, b| natord::compare(&a.name, &b.name).then_with(|| a.name.cmp(&b.name)));
    Ok(Listing { files, unfinished })
}

fn is_passed_over(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_auxiliary = name == "scd.toml" || AUXILIARY.iter().any(|end| name.ends_with(end));
    name.starts_with(['_', '.', '~']) || is_auxiliary || is_unfinished(&name)
}

fn is_unfinished(name: &str) -> bool {
    let name = name.to_lowercase();
    name == UNFINISHED_FOLDER || is_hidden_download(&name) || UNFINISHED.iter().any(|end| name.ends_with(end))
}

/// `a/b.csv` for `a/b.csv.tmp` or `a/.b.csv.Ab3xYz`.
fn finished_name(unfinished: &Path) -> PathBuf {
    let stem = unfinished.file_stem().unwrap_or_default().to_string_lossy();
    unfinished.with_file_name(stem.trim_start_matches('.'))
}

/// As rsync's `.part-1.csv.Ab3xYz`, or Flink's `.part-1.inprogress.5f2c`.
fn is_hidden_download(name: &str) -> bool {
    let Some((own_name, suffix)) = name.strip_prefix('.').and_then(|rest| rest.rsplit_once('.')) else {
        return false;
    };
    (own_name.contains('.') && suffix.len() == 6) || own_name.ends_with(".inprogress")
}

/// `relative` is empty if `root` names the file itself.
fn source_file(root: &str, relative: &str, version: FileVersion, address: FileAddress) -> SourceFile {
    let root = root.trim_start_matches("./").trim_end_matches('/');
    if relative.is_empty() {
        let file_name = root.rsplit('/').next().unwrap_or(root);
        return SourceFile::new(root.to_owned(), file_name.to_owned(), version, address);
    }
    let name = if matches!(root, "" | ".") { relative.to_owned() } else { format!("{root}/{relative}") };
    SourceFile::new(name, relative.to_owned(), version, address)
}

fn list_disk(root: &str, base: &Path) -> Result<Listing> {
    let top = base.join(root.trim_start_matches("file://"));
    if !top.exists() {
        return Err(Error::input("there is no such file or folder")
            .with_hint("a relative path starts at the folder of scd.toml"));
    }
    let below_top =
        |path: &Path| path.strip_prefix(&top).unwrap_or(path).to_string_lossy().replace('\\', "/");
    let mut unfinished = Vec::new();
    let is_wanted = |entry: &walkdir::DirEntry| {
        if is_unfinished(&entry.file_name().to_string_lossy()) {
            unfinished.push(below_top(entry.path()));
        }
        let is_table = entry.file_type().is_dir() && entry.path().join("_delta_log").exists();
        entry.depth() == 0 || !(is_table || is_passed_over(&entry.file_name().to_string_lossy()))
    };
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(&top).follow_links(true).into_iter().filter_entry(is_wanted) {
        let (metadata, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            // It was renamed or removed since its folder was listed.
            Err(error) if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound) => {
                continue;
            }
            found => found.map_err(io::Error::from)?,
        };
        if metadata.is_file() {
            let relative = below_top(entry.path());
            let version = FileVersion::on_disk(&metadata)?;
            files.push(source_file(root, &relative, version, FileAddress::Disk(entry.into_path())));
        }
    }
    Ok(Listing { files, unfinished })
}

fn list_store(root: &str, base: &Path, stores: &Stores) -> Result<Listing> {
    let location = Location::parse(root, base, stores)?;
    let single = if root.ends_with('/') { None } else { location.find("")? };
    let objects = match single {
        Some(object) => vec![object],
        None => location.list()?,
    };
    let mut files = Vec::new();
    let mut unfinished = Vec::new();
    for object in objects {
        if object.size > 0 && object.name.split('/').any(is_unfinished) {
            unfinished.push(object.name.clone());
        }
        // The warehouse may lie below the feed's folder.
        if object.size == 0 || object.name.split('/').any(is_passed_over) || is_own_file(&object.name) {
            continue;
        }
        let tag = object.e_tag.clone().unwrap_or_else(|| object.written_at.to_rfc3339());
        let address =
            FileAddress::Store { location: location.clone(), name: object.name.clone(), e_tag: object.e_tag };
        files.push(source_file(root, &object.name, FileVersion { size: object.size, tag }, address));
    }
    Ok(Listing { files, unfinished })
}
