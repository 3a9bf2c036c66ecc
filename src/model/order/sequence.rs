//! The parts of an encoded sequence: an epoch if it is not the first, the position, and perhaps a note.
//!
//! The position is the source's own, such as an LSN, or a time where the source gives none.

use super::{COMMITTED, EPOCH, INSTANT, SERVER, STARTED, ZERO, push_instant, push_integer};

/// Puts a sequence after those of all earlier epochs. The first epoch, 0, takes no bytes.
pub fn push_epoch(out: &mut Vec<u8>, epoch: usize) {
    if epoch > 0 {
        out.push(EPOCH);
        push_integer(out, epoch as i64);
    }
}

/// What may end a sequence, for a source whose position alone does not tell the order or the time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Note {
    /// The position is the time at which a statement began. `sent` is when the source passed it on.
    Started { sent: Option<i64> },
    /// The position is in the binlog of the MySQL server with this id.
    Server(i64),
    /// The time of the commit, where the change's own is from a column. For a polled row, that of its load.
    Committed(i64),
}

impl Note {
    pub fn push(self, out: &mut Vec<u8>) {
        match self {
            Self::Started { sent } => {
                out.push(STARTED);
                if let Some(sent) = sent {
                    push_integer(out, sent);
                }
            }
            Self::Server(id) => {
                out.push(SERVER);
                push_integer(out, id);
            }
            Self::Committed(time) => {
                out.push(COMMITTED);
                push_integer(out, time);
            }
        }
    }
}

/// The position in a sequence, and the note after it.
pub fn split_note(sequence: &[u8]) -> (&[u8], Option<Note>) {
    let mut start = 0;
    while let Some(&tag) = sequence.get(start) {
        let value = || Some(read_integer(&sequence[start + 1..])?.0);
        let note = match tag {
            STARTED => Some(Note::Started { sent: value() }),
            SERVER => value().map(Note::Server),
            COMMITTED => value().map(Note::Committed),
            _ => None,
        };
        if note.is_some() {
            return (&sequence[..start], note);
        }
        start += match tag {
            EPOCH => 1,
            INSTANT => 9,
            _ if tag.abs_diff(ZERO) <= 8 => 1 + usize::from(tag.abs_diff(ZERO)),
            // Only integers and instants come before a note.
            _ => break,
        };
    }
    (sequence, None)
}

/// The integer that `bytes` start with, and the bytes after it.
fn read_integer(bytes: &[u8]) -> Option<(i64, &[u8])> {
    let (&tag, rest) = bytes.split_first().filter(|(tag, _)| tag.abs_diff(ZERO) <= 8)?;
    let (digits, rest) = rest.split_at_checked(tag.abs_diff(ZERO).into())?;
    let start = if tag < ZERO { -1 } else { 0 };
    Some((digits.iter().fold(start, |value, &byte| (value << 8) | i64::from(byte)), rest))
}

/// The bytes of a sequence's epoch, and those after them.
fn split_epoch(sequence: &[u8]) -> (&[u8], &[u8]) {
    match sequence {
        [EPOCH, number @ ..] if let Some((_, rest)) = read_integer(number) => {
            sequence.split_at(sequence.len() - rest.len())
        }
        _ => (&[], sequence),
    }
}

/// Whether the sequence is a time, which stands in for a position that the source did not give.
#[inline]
pub fn is_time(sequence: &[u8]) -> bool {
    split_epoch(sequence).1.first() == Some(&INSTANT)
}

/// Whether the sequence is a position in a log, or starts with a number of the feed's own.
#[inline]
pub fn is_number(sequence: &[u8]) -> bool {
    split_epoch(sequence).1.first().is_some_and(|tag| tag.abs_diff(ZERO) <= 16)
}

/// As PostgreSQL's LSN is.
pub fn is_single_integer(sequence: &[u8]) -> bool {
    read_integer(split_epoch(sequence).1).is_some_and(|(_, rest)| rest.is_empty())
}

/// The commit in a position such as Oracle's, which is a commit's number and the change's number within it.
#[inline]
pub fn commit_of(sequence: &[u8]) -> Option<&[u8]> {
    let (_, after_commit) = read_integer(split_epoch(sequence).1)?;
    let (_, rest) = read_integer(after_commit)?;
    if rest.is_empty() { Some(&sequence[..sequence.len() - after_commit.len()]) } else { None }
}

#[inline]
pub fn are_of_one_commit(a: &[u8], b: &[u8]) -> bool {
    commit_of(a).is_some_and(|commit| commit_of(b) == Some(commit))
}

/// Whether validity counts in this sequence, and its numbers have started over.
#[inline]
pub fn counts_anew(sequence: &[u8], time: i64) -> bool {
    sequence.first() == Some(&EPOCH) && read_integer(split_epoch(sequence).1) == Some((time, &[]))
}

/// The latest time at which a change with this sequence and `time` can take effect by itself.
#[inline]
pub fn latest_time(sequence: &[u8], time: i64) -> i64 {
    match split_note(sequence).1 {
        Some(Note::Committed(commit)) => time.max(commit),
        _ => time,
    }
}

/// Whether the two are positions in the binlogs of two MySQL servers, which do not compare. Where the
/// `earlier` does not name its server, a higher file number is the only sign. So it is where both name
/// the same, since a replica's binlog keeps the id of the server that made the change.
pub fn are_of_different_servers(earlier: &[u8], later: &[u8]) -> bool {
    let Some(Note::Server(server)) = split_note(later).1 else { return false };
    let (earlier_epoch, earlier) = split_epoch(earlier);
    let (later_epoch, later) = split_epoch(later);
    let file = |position| read_integer(position).map(|(file, _)| file);
    if earlier_epoch != later_epoch {
        return false;
    }
    match split_note(earlier).1 {
        // A statement that waited for a lock may lie in the file after that of a later one.
        Some(note) if note == Note::Server(server) => {
            file(earlier) > file(later).map(|file| file.saturating_add(1))
        }
        Some(_) => true,
        None => file(earlier) > file(later),
    }
}

/// The sequence of an extract's changes.
pub fn sequence_at(time: i64) -> Vec<u8> {
    let mut sequence = Vec::new();
    push_instant(&mut sequence, time);
    sequence
}
