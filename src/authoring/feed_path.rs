//! Works out a feed's `path` and its name from where the sample lies.

use std::path::Path;

use itertools::Itertools;

use crate::error::Result;
use crate::model::names::{is_glob, words};

/// The path from `folder`, or the absolute one if it lies outside. A URL stays as it is.
pub fn sample_path(sample: &Path, folder: &Path) -> Result<String> {
    let as_given = sample.to_string_lossy();
    if as_given.contains("://") {
        return Ok(as_given.into_owned());
    }
    let absolute = std::path::absolute(sample)?;
    let path = absolute.strip_prefix(folder).unwrap_or(&absolute);
    Ok(if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy().into_owned() })
}

/// The `path` for a sample of one file. A file with a date or number in its name will be followed by
/// others, so that part becomes a glob: `orders_2026-03-01.csv` gives `orders_[0-9]*.csv`.
pub fn feed_path(file: &str) -> String {
    glob_for_series(file).unwrap_or_else(|| file.to_owned())
}

fn glob_for_series(path: &str) -> Option<String> {
    if is_glob(path) {
        return None;
    }
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let (stem, extension) = name.split_at(name.find('.').unwrap_or(name.len()));
    let first_digit = stem.find(|c: char| c.is_ascii_digit())?;
    let last_digit = stem.rfind(|c: char| c.is_ascii_digit())?;
    let prefix = &stem[..first_digit];
    let number = &stem[first_digit..=last_digit];
    let suffix = &stem[last_digit + 1..];
    // Fewer digits after a letter are part of a word, as in `scd2`. Others have words between them.
    let is_in_word = prefix.ends_with(char::is_alphabetic) && number.len() < "260301".len();
    if is_in_word || number.contains(char::is_lowercase) {
        return None;
    }
    Some(format!("{folder}{prefix}[0-9]*{suffix}{extension}"))
}

/// The last part of `path` that has letters, without its extension and its numbers.
pub fn feed_name(path: &str) -> String {
    for part in path.rsplit('/') {
        let stem = part.split('.').next().unwrap_or_default();
        let name = words(stem).into_iter().filter(|word| word.starts_with(char::is_alphabetic)).join("_");
        if !name.is_empty() {
            return name;
        }
    }
    "source".into()
}
