//! Delta's deletion vectors, which mark rows of a data file as deleted without writing the file again.
//!
//! The vectors of one commit lie in one file among the sidecars: a version byte, and then for each its
//! length, the bitmap of its rows and a CRC-32.

use deltalake::kernel::{DeletionVectorDescriptor, StorageType};
use roaring::{RoaringBitmap, RoaringTreemap};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::file_name::VECTOR_PREFIX;
use super::{Location, Uploads, sidecar};
use crate::error::{Error, Result};

const FILE_VERSION: u8 = 1;
/// Says that a bitmap in Roaring's portable format follows.
const MAGIC_NUMBER: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
/// The length before a bitmap and the checksum after it each take this many bytes.
const FIELD_BYTES: usize = 4;
/// A file's id ends its path in the log, in this many characters of Z85.
const ID_LENGTH: usize = 20;

/// Where a data file's marks lie, as the log says it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletionVector(pub DeletionVectorDescriptor);

impl DeletionVector {
    /// Starts writing one vector for each of the `marks`.
    pub fn write_all(uploads: &Uploads, marks: Vec<RoaringBitmap>) -> Result<Vec<Self>> {
        if marks.is_empty() {
            return Ok(Vec::new());
        }
        let id = Uuid::new_v4();
        let path = format!("{}{}", sidecar::FOLDER.trim_end_matches('/'), z85::encode(id.as_bytes()));
        let mut bytes = vec![FILE_VERSION];
        let mut vectors = Vec::new();
        for mut rows in marks {
            let cardinality = rows.len() as i64;
            rows.optimize();
            let mut bitmap = MAGIC_NUMBER.to_vec();
            RoaringTreemap::from_bitmaps([(0, rows)]).serialize_into(&mut bitmap)?;
            let too_large = |_| Error::storage("the deletion vectors of one commit exceed 2 GiB");
            vectors.push(Self(DeletionVectorDescriptor {
                storage_type: StorageType::UuidRelativePath,
                path_or_inline_dv: path.clone(),
                offset: Some(bytes.len().try_into().map_err(too_large)?),
                size_in_bytes: bitmap.len() as i32,
                cardinality,
            }));
            bytes.extend((bitmap.len() as u32).to_be_bytes());
            bytes.extend(&bitmap);
            bytes.extend(crc32fast::hash(&bitmap).to_be_bytes());
        }
        uploads.start_named(format!("{}{VECTOR_PREFIX}{id}.bin", sidecar::FOLDER), bytes.into())?;
        Ok(vectors)
    }

    /// How many rows it marks.
    pub fn rows(&self) -> usize {
        self.0.cardinality as usize
    }

    /// What sets it apart from the other vectors that its data file has had.
    pub fn id(&self) -> String {
        format!("{}@{}", self.0.path_or_inline_dv, self.0.offset.unwrap_or(0))
    }

    /// The file in the table's folder that holds it. Another engine may have put it into the log or elsewhere.
    pub fn file_name(&self) -> Option<String> {
        let path = &self.0.path_or_inline_dv;
        if self.0.storage_type != StorageType::UuidRelativePath {
            return None;
        }
        let (folder, id) = path.split_at_checked(path.len().checked_sub(ID_LENGTH)?)?;
        let id = Uuid::from_slice(&z85::decode(id).ok()?).ok()?;
        let separator = if folder.is_empty() { "" } else { "/" };
        Some(format!("{folder}{separator}{VECTOR_PREFIX}{id}.bin"))
    }

    /// The rows that it marks in `data_file`, counted from that file's start.
    pub fn read(&self, location: &Location, data_file: &str) -> Result<RoaringBitmap> {
        let unreadable = || location.damaged(data_file, "its deletion vector cannot be read");
        let bytes = match self.file_name() {
            Some(name) => self.read_from_file(location, &name)?,
            None => z85::decode(&self.0.path_or_inline_dv).map_err(|_| unreadable())?,
        };
        let bitmap = bytes.strip_prefix(&MAGIC_NUMBER).ok_or_else(unreadable)?;
        let rows = RoaringTreemap::deserialize_from(bitmap).map_err(|_| unreadable())?;
        let first_rows = rows.bitmaps().find(|(high_bits, _)| *high_bits == 0);
        let first_rows = first_rows.map(|(_, rows)| rows.clone()).unwrap_or_default();
        if first_rows.len() as usize == self.rows() { Ok(first_rows) } else { Err(unreadable()) }
    }

    fn read_from_file(&self, location: &Location, name: &str) -> Result<Vec<u8>> {
        let start = u64::from(self.0.offset.unwrap_or(1) as u32) + FIELD_BYTES as u64;
        let length = self.0.size_in_bytes as u32 as usize;
        let stored = location.read_exact(name, start..start + (length + FIELD_BYTES) as u64)?;
        let (bitmap, checksum) = stored.split_at(length);
        if crc32fast::hash(bitmap).to_be_bytes() != checksum {
            return Err(location.damaged(name, "the checksum of a deletion vector does not match"));
        }
        Ok(bitmap.to_vec())
    }
}
