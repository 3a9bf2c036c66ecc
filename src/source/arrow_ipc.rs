//! Reads Arrow's IPC streams and files, the latter also known as Feather, as record batches.
//!
//! Arrow lets a stream simply stop after any batch, which is also what it does when its writer dies.
//! Half an extract would delete the other half of the keys, so here a stream must have its end marker.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};

use arrow::array::RecordBatchReader;
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader, read_footer_length};
use arrow::ipc::{root_as_footer, root_as_message};
use bytesize::ByteSize;

use crate::error::{Error, Result};

/// Each message of a stream starts so, and then has the length of its header. The end marker's is zero.
pub(super) const STREAM_START: &[u8] = &[0xFF; 4];
pub(super) const FILE_START: &[u8] = b"ARROW1\0\0";
/// Arrow sets aside the memory for a batch before it reads it, and a damaged length could be any number.
const MOST_BATCH_BYTES: ByteSize = ByteSize::gib(16);

/// Rows that are Arrow already. If it gives an error, none of them are loaded.
pub type BatchReader = Box<dyn RecordBatchReader + Send>;

pub fn read_stream(input: impl Read + Send + 'static) -> Result<BatchReader> {
    let stream = WholeStream { input, header: Cursor::default(), body_left: 0 };
    Ok(Box::new(read_checked(|| StreamReader::try_new(stream, None))?))
}

pub fn read_file(mut file: File) -> Result<BatchReader> {
    read_checked(|| check_footer(&mut file))?;
    Ok(Box::new(read_checked(|| FileReader::try_new(BufReader::new(file), None))?))
}

/// Fails unless the batches that the footer lists are small enough to read.
fn check_footer(file: &mut File) -> Result<(), ArrowError> {
    let mut ending = [0; 10];
    let footer_end = file.seek(SeekFrom::End(-(ending.len() as i64)))?;
    file.read_exact(&mut ending)?;
    let length = read_footer_length(ending).map_err(|_| io::Error::other("the file stops before its end"))?;
    file.seek(SeekFrom::Start(footer_end.checked_sub(length as u64).ok_or_else(damaged)?))?;
    let mut bytes = vec![0; length];
    file.read_exact(&mut bytes)?;
    let footer = root_as_footer(&bytes).map_err(|_| damaged())?;
    for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
        checked_length(block.bodyLength())?;
    }
    Ok(())
}

/// Runs one step of a [`BatchReader`]. Arrow's readers panic on some damage, and on types that they do not know.
pub fn read_checked<T>(read: impl FnOnce() -> Result<T, ArrowError>) -> Result<T> {
    let unreadable = |reason: &dyn std::fmt::Display| {
        Error::input(format!("cannot read the Arrow data: {reason}")).with_hint(
            "check that the program that writes it succeeds and closes its writer, and load it again",
        )
    };
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(ArrowError::IoError(reason, error))) => Err(unreadable(&reason).caused_by(error)),
        Ok(Err(error)) => Err(unreadable(&error).caused_by(error)),
        Err(_) => Err(unreadable(&"it is damaged, or has a type that is not Arrow's own")),
    }
}

/// Passes a stream on as it is, and fails unless it ends with its end marker.
struct WholeStream<R> {
    input: R,
    /// What is left of the present message up to its body.
    header: Cursor<Vec<u8>>,
    body_left: u64,
}

impl<R: Read> WholeStream<R> {
    fn begin_message(&mut self) -> io::Result<()> {
        let mut bytes = self.read_bytes(STREAM_START.len() as u64)?;
        if bytes != STREAM_START {
            return Err(damaged());
        }
        let length = self.read_bytes(size_of::<u32>() as u64)?;
        bytes.extend(&length);
        let length = u32::from_le_bytes([length[0], length[1], length[2], length[3]]);
        if length > 0 {
            let header = self.read_bytes(length.into())?;
            self.body_left = checked_length(root_as_message(&header).map_err(|_| damaged())?.bodyLength())?;
            bytes.extend(header);
        } else if self.input.read(&mut [0])? > 0 {
            return Err(io::Error::other("more follows the end of the stream, and there may be only one"));
        }
        self.header = Cursor::new(bytes);
        Ok(())
    }

    fn read_bytes(&mut self, count: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.input.by_ref().take(count).read_to_end(&mut bytes)?;
        if (bytes.len() as u64) < count {
            return Err(cut_short());
        }
        Ok(bytes)
    }
}

impl<R: Read> Read for WholeStream<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.header.position() < self.header.get_ref().len() as u64 {
            return self.header.read(buffer);
        }
        if self.body_left == 0 {
            self.begin_message()?;
            return self.header.read(buffer);
        }
        let count = self.input.by_ref().take(self.body_left).read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            return Err(cut_short());
        }
        self.body_left -= count as u64;
        Ok(count)
    }
}

fn checked_length(body_length: i64) -> io::Result<u64> {
    match u64::try_from(body_length) {
        Ok(length) if length <= MOST_BATCH_BYTES.as_u64() => Ok(length),
        _ => Err(io::Error::other(format!("it is damaged, or has a batch of more than {MOST_BATCH_BYTES}"))),
    }
}

fn damaged() -> io::Error {
    io::Error::other("it is damaged")
}

/// Not of the kind `UnexpectedEof`, which Arrow would take for the end.
fn cut_short() -> io::Error {
    io::Error::other("the stream stops before its end")
}
