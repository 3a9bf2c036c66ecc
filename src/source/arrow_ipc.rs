//! Reads Arrow's IPC streams and files, the latter also known as Feather, as record batches.
//!
//! Arrow lets a stream simply stop after any batch, which is also what it does when its writer dies.
//! Half an extract would delete the other half of the keys, so here a stream must have its end marker.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};

use arrow::array::RecordBatchReader;
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader, read_footer_length};
use arrow::ipc::{self, Message, root_as_footer, root_as_message};
use bytesize::ByteSize;

use crate::error::{Error, Result};

/// Each message of a stream starts so, and then has the length of its header. The end marker's is zero.
pub(super) const STREAM_START: &[u8] = &[0xFF; 4];
const HEADER_START: usize = STREAM_START.len() + size_of::<u32>();
pub(super) const FILE_START: &[u8] = b"ARROW1\0\0";
/// Arrow sets aside the memory for a batch before it reads it, and a damaged length could be any number.
const MOST_BATCH_BYTES: ByteSize = ByteSize::gib(16);

/// Rows that are Arrow already. If it gives an error, none of them are loaded.
pub type BatchReader = Box<dyn RecordBatchReader + Send>;

pub fn read_stream(input: impl Read + Send + 'static) -> Result<BatchReader> {
    let stream = WholeStream { input, checked: Cursor::default(), body_left: 0 };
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
        file.seek(SeekFrom::Start(u64::try_from(block.offset()).map_err(|_| damaged())?))?;
        let start = read_message_start(file)?;
        check_compressed_buffers(&message_in(&start)?, file)?;
    }
    Ok(())
}

/// A message up to its body.
fn read_message_start(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = read_bytes(input, HEADER_START as u64)?;
    let Some(&[a, b, c, d]) = bytes.strip_prefix(STREAM_START) else { return Err(damaged()) };
    let header_length = u32::from_le_bytes([a, b, c, d]);
    bytes.extend(read_bytes(input, header_length.into())?);
    Ok(bytes)
}

fn message_in(start: &[u8]) -> io::Result<Message<'_>> {
    root_as_message(&start[HEADER_START..]).map_err(|_| damaged())
}

fn compressed_batch<'a>(message: &Message<'a>) -> Option<ipc::RecordBatch<'a>> {
    let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
    batch.filter(|batch| batch.compression().is_some())
}

/// Each compressed buffer begins with the size that Arrow sets aside for it. `input` is at the message's body.
fn check_compressed_buffers(message: &Message, input: &mut (impl Read + Seek)) -> io::Result<()> {
    let Some(buffers) = compressed_batch(message).and_then(|batch| batch.buffers()) else { return Ok(()) };
    let body_start = input.stream_position()?;
    let mut total = 0_i64;
    for buffer in buffers.iter().filter(|buffer| buffer.length() > 0) {
        input.seek(SeekFrom::Start(body_start + checked_length(buffer.offset())?))?;
        let mut size = [0; size_of::<i64>()];
        input.read_exact(&mut size).map_err(|_| damaged())?;
        // A buffer that was left uncompressed has the size -1.
        total = total.saturating_add(i64::from_le_bytes(size).max(0));
    }
    checked_length(total)?;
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
    /// The part of the present message that had to be read to check it.
    checked: Cursor<Vec<u8>>,
    body_left: u64,
}

impl<R: Read> WholeStream<R> {
    fn begin_message(&mut self) -> io::Result<()> {
        let mut bytes = read_message_start(&mut self.input)?;
        if bytes.len() > HEADER_START {
            let message = message_in(&bytes)?;
            self.body_left = checked_length(message.bodyLength())?;
            if compressed_batch(&message).is_some() {
                let body = read_bytes(&mut self.input, std::mem::take(&mut self.body_left))?;
                check_compressed_buffers(&message, &mut Cursor::new(&body))?;
                bytes.extend(body);
            }
        } else if self.input.read(&mut [0])? > 0 {
            return Err(io::Error::other("more follows the end of the stream, and there may be only one"));
        }
        self.checked = Cursor::new(bytes);
        Ok(())
    }
}

impl<R: Read> Read for WholeStream<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.checked.position() < self.checked.get_ref().len() as u64 {
            return self.checked.read(buffer);
        }
        if self.body_left == 0 {
            self.begin_message()?;
            return self.checked.read(buffer);
        }
        let count = self.input.by_ref().take(self.body_left).read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            return Err(cut_short());
        }
        self.body_left -= count as u64;
        Ok(count)
    }
}

fn read_bytes(input: &mut impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count).read_to_end(&mut bytes)?;
    if (bytes.len() as u64) < count {
        return Err(cut_short());
    }
    Ok(bytes)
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
