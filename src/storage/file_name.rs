//! The names of the files that this crate writes: `scd-<id>-<length>-<checksum>.<extension>`.
//!
//! The checksum is of the file's last `length` bytes. That is all of a sidecar, and the footer of a data
//! file, which in turn has checksums for the column chunks. So whoever knows a file's name can check
//! it. Names of storage format 1 end after the id.

use xxhash_rust::xxh3::xxh3_64;

use super::sidecar;

const PREFIX: &str = "scd-";
const ID_LENGTH: usize = 32;
/// Starts the name of a local file that is still being written.
pub const TEMPORARY_PREFIX: &str = ".scd-";
pub const TEMPORARY_ID_LENGTH: usize = 24;
/// Delta decides the names of files with deletion vectors. Ours are those among the sidecars.
pub const VECTOR_PREFIX: &str = "deletion_vector_";
const FORMAT_1_TEMPORARY_ID_LENGTH: usize = 6;

/// What a file's name says of its last bytes.
#[derive(Debug, Clone, Copy)]
pub struct TailChecksum {
    pub length: u64,
    checksum: u64,
}

impl TailChecksum {
    /// `None` for another engine's file, and for one of storage format 1.
    pub fn in_name(name: &str) -> Option<Self> {
        let (length, checksum) = after_id(name)?.strip_prefix('-')?.split_once('-')?;
        Some(Self {
            length: u64::from_str_radix(length, 16).ok()?,
            checksum: u64::from_str_radix(checksum, 16).ok()?,
        })
    }

    /// `bytes` must reach to the end of the file.
    pub fn matches(self, bytes: &[u8]) -> bool {
        let start = bytes.len().checked_sub(self.length as usize);
        start.is_some_and(|start| xxh3_64(&bytes[start..]) == self.checksum)
    }
}

/// A name that no other file has, for one that ends in `tail`.
pub fn new_name(extension: &str, tail: &[u8]) -> String {
    let id = uuid::Uuid::new_v4().simple();
    format!("{PREFIX}{id}-{:x}-{:016x}.{extension}", tail.len(), xxh3_64(tail))
}

/// Whether this crate wrote the file. A name that merely starts with `scd-` may be a user's.
pub fn is_own_file(name: &str) -> bool {
    let is_vector = name.strip_prefix(sidecar::FOLDER).is_some_and(|name| name.starts_with(VECTOR_PREFIX));
    is_vector || is_temporary(name) || after_id(name) == Some("") || TailChecksum::in_name(name).is_some()
}

/// Its id is random letters and digits. A word, as in `.scd-backup`, is a user's choice.
fn is_temporary(name: &str) -> bool {
    let Some(id) = base_name(name).strip_prefix(TEMPORARY_PREFIX) else { return false };
    matches!(id.len(), TEMPORARY_ID_LENGTH | FORMAT_1_TEMPORARY_ID_LENGTH)
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && id.bytes().any(|byte| byte.is_ascii_uppercase())
}

/// All that follows the first dot of the file's own name, such as `json.zst`.
pub fn extension(name: &str) -> &str {
    base_name(name).split_once('.').map_or("", |(_, extension)| extension)
}

fn base_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// What stands between the id and the extension.
fn after_id(name: &str) -> Option<&str> {
    let (stem, extension) = base_name(name).strip_prefix(PREFIX)?.split_once('.')?;
    let (id, rest) = stem.split_at_checked(ID_LENGTH)?;
    let is_written_here = matches!(extension, "parquet" | "json" | "json.zst" | "bin" | "arrows");
    if is_written_here && id.bytes().all(|byte| byte.is_ascii_hexdigit()) { Some(rest) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_checks_the_end_of_its_file() {
        let name = new_name("parquet", b"footer");
        let tail = TailChecksum::in_name(&format!("_change_data/{name}")).unwrap();
        assert!(tail.matches(b"chunks and footer"));
        assert!(!tail.matches(b"chunks and footex"));
        assert!(!tail.matches(b"ooter"));
    }

    #[test]
    fn users_files_are_not_taken_for_ours() {
        let ours = new_name("parquet", b"");
        assert!(is_own_file(&ours));
        assert!(is_own_file("_scd/scd-834315d23b4641c7b2341b70574c6a58.json.zst"));
        assert!(is_own_file("_delta_log/.scd-a1B2c3"));
        for theirs in [
            "scd-export.parquet",
            "part-0001.parquet",
            ".scd-my-notes",
            ".scd-backup",
            &format!("{ours}.bak"),
        ] {
            assert!(!is_own_file(theirs), "{theirs}");
        }
    }
}
