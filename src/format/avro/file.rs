//! Avro container files, in slices that decode side by side.
//!
//! A file is a header and then blocks, each compressed by itself. apache-avro's reader would take them
//! one after another, so this module finds the blocks and leaves only their content to that crate.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use apache_avro::Codec;

use super::{AvroReader, MAX_ALLOCATION, WriterSchema};
use crate::error::{Error, Result};
use crate::format::decoder::Decoder;
use crate::format::row_schema::ColumnTypes;
use crate::source::LocalFile;

const MAGIC_BYTES: i64 = 4;
/// The marker after the header and after each block.
type SyncMarker = [u8; 16];
/// A slice ends with the block that brings it to either of these.
const SLICE_ROWS: u64 = 16 << 10;
const SLICE_BYTES: u64 = 1 << 20;

/// What the slices of one file share.
struct Container {
    file: LocalFile,
    schema: WriterSchema,
    codec: Codec,
}

struct DataBlock {
    start: u64,
    bytes: u64,
    rows: u64,
}

/// Some neighbouring blocks.
pub struct Slice {
    container: Arc<Container>,
    blocks: Vec<DataBlock>,
    /// The rows of the file before it.
    rows_before: u64,
    rows: u64,
    pub stored_bytes: u64,
}

pub fn slices(file: &LocalFile, decoder: &Decoder) -> Result<Vec<Slice>> {
    file.read(|opened| {
        let mut input = BufReader::with_capacity(512, opened);
        let (metadata, marker) = read_header(&mut input).map_err(unreadable)?;
        let container = Arc::new(Container::new(file, &metadata, decoder)?);
        let mut slices: Vec<Slice> = Vec::new();
        let mut rows_before = 0;
        while let Some(block) = find_block(&mut input, &marker).map_err(unreadable)? {
            let rows = block.rows;
            match slices.last_mut() {
                Some(slice) if slice.rows < SLICE_ROWS && slice.stored_bytes < SLICE_BYTES => {
                    slice.add(block)
                }
                _ => slices.push(Slice::starting_with(block, &container, rows_before)),
            }
            rows_before += rows;
        }
        Ok(slices)
    })
}

impl Container {
    fn new(file: &LocalFile, metadata: &HashMap<String, String>, decoder: &Decoder) -> Result<Self> {
        let schema = metadata.get("avro.schema").ok_or_else(|| unreadable("it has no schema"))?;
        let schema = WriterSchema::parse(std::slice::from_ref(schema), decoder)
            .map_err(|error| unreadable(error.message()))?;
        let codec = metadata.get("avro.codec").map_or("null", String::as_str);
        let codec = codec.parse().map_err(|_| {
            Error::input(format!("the Avro file is compressed with the unknown codec {codec:?}"))
                .with_hint("write it with deflate, snappy, zstandard, bzip2 or xz")
        })?;
        Ok(Self { file: file.clone(), schema, codec })
    }
}

impl Slice {
    fn starting_with(block: DataBlock, container: &Arc<Container>, rows_before: u64) -> Self {
        let mut slice =
            Self { container: container.clone(), blocks: Vec::new(), rows_before, rows: 0, stored_bytes: 0 };
        slice.add(block);
        slice
    }

    fn add(&mut self, block: DataBlock) {
        self.rows += block.rows;
        self.stored_bytes += block.bytes;
        self.blocks.push(block);
    }

    pub fn first_row(&self) -> i64 {
        self.rows_before as i64 + 1
    }

    pub fn column_types(&self) -> &ColumnTypes {
        &self.container.schema.columns
    }

    /// One record to a line.
    pub fn to_json_lines(&self) -> Result<String> {
        let reader = AvroReader::new(&self.container.schema).map_err(|error| unreadable(error.message()))?;
        let mut text = Vec::new();
        self.container.file.read(|mut opened| {
            for block in &self.blocks {
                let bytes = self.read_block(block, &mut opened)?;
                // Otherwise a few bytes could claim any number of records without members.
                if block.rows > bytes.len() as u64 {
                    return Err(unreadable("a block has more records than bytes"));
                }
                reader.write_json_lines(&bytes, block.rows, &mut text).map_err(unreadable)?;
            }
            Ok(())
        })?;
        String::from_utf8(text).map_err(unreadable)
    }

    fn read_block(&self, block: &DataBlock, file: &mut File) -> Result<Vec<u8>> {
        let mut bytes = vec![0; block.bytes as usize];
        file.seek(SeekFrom::Start(block.start))?;
        file.read_exact(&mut bytes)?;
        self.container.codec.decompress(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }
}

fn read_header(input: &mut BufReader<File>) -> io::Result<(HashMap<String, String>, SyncMarker)> {
    input.seek_relative(MAGIC_BYTES)?;
    let mut metadata = HashMap::new();
    // A map comes in parts, the last of them empty. A negative count is followed by the part's size.
    loop {
        let count = read_long(input)?;
        if count == 0 {
            return Ok((metadata, read_marker(input)?));
        }
        if count < 0 {
            read_long(input)?;
        }
        for _ in 0..count.unsigned_abs() {
            let name = read_text(input)?;
            metadata.insert(name, read_text(input)?);
        }
    }
}

/// Passes over the next block. `None` at the end of the file.
fn find_block(input: &mut BufReader<File>, marker: &SyncMarker) -> io::Result<Option<DataBlock>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let rows = read_size(input)?;
    let bytes = read_size(input)?;
    let start = input.stream_position()?;
    input.seek_relative(bytes as i64)?;
    if read_marker(input)? != *marker {
        return Err(io::Error::other("a block does not end where it should"));
    }
    Ok(Some(DataBlock { start, bytes, rows }))
}

fn read_marker(input: &mut impl Read) -> io::Result<SyncMarker> {
    let mut marker = SyncMarker::default();
    input.read_exact(&mut marker).map_err(|_| stops_short())?;
    Ok(marker)
}

fn read_text(input: &mut impl Read) -> io::Result<String> {
    let mut bytes = vec![0; read_size(input)? as usize];
    input.read_exact(&mut bytes).map_err(|_| stops_short())?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn read_size(input: &mut impl Read) -> io::Result<u64> {
    match u64::try_from(read_long(input)?) {
        Ok(size) if size <= MAX_ALLOCATION as u64 => Ok(size),
        _ => {
            Err(io::Error::other(format!("a block is damaged, or larger than {} MiB", MAX_ALLOCATION >> 20)))
        }
    }
}

/// Seven bits to a byte, the lowest first, and the sign in the lowest bit of all.
fn read_long(input: &mut impl Read) -> io::Result<i64> {
    let mut zigzag = 0_u64;
    for shift in (0..u64::BITS).step_by(7) {
        let mut byte = [0];
        input.read_exact(&mut byte).map_err(|_| stops_short())?;
        zigzag |= u64::from(byte[0] & 0x7F) << shift;
        if byte[0] < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(io::Error::other("a number has too many bytes"))
}

fn stops_short() -> io::Error {
    io::Error::other("it stops before its end")
}

fn unreadable(reason: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot read the Avro file: {reason}"))
        .with_hint("if it is still being written, load again when it is complete; otherwise replace it")
}
