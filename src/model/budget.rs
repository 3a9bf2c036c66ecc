//! How the memory that a command may use is shared out.
//!
//! Nothing counts allocations. Each step asks here how much data to take on at once, and the shares
//! leave room for the copies that it makes.

use serde::{Deserialize, Serialize};

/// Files of this many rows sort and gather within a core's cache, and a scan still reads few of them.
const FILE_ROWS: usize = 128 << 10;
const FILE_BYTES: usize = 64 << 20;
/// Merging or writing a file's rows takes up to this many times their size.
const COPIES_OF_A_FILE: usize = 8;
const MAX_DEFAULT_MEMORY: usize = 4 << 30;
/// Room for the largest record.
const LEAST_UNDIVIDED_BYTES: usize = 65 << 20;
/// An Arrow array holds 2 GiB of text, and a key shares one with its neighbours.
pub const MOST_KEY_BYTES: usize = 1 << 30;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct MemoryBudget {
    pub memory: usize,
}

impl MemoryBudget {
    /// Half of what the machine or container has, and at most 4 GiB.
    pub fn default_memory() -> usize {
        let container = first_number_in("/sys/fs/cgroup/memory.max");
        let machine = first_number_in("/proc/meminfo").map(|kib| kib << 10);
        let limits = [container, machine].into_iter().flatten();
        limits.map(|bytes| bytes / 2).fold(MAX_DEFAULT_MEMORY, usize::min)
    }

    /// How many bytes of changes are sorted at once.
    pub fn sort_bytes(self) -> usize {
        self.memory / 2
    }

    /// How many bytes of journaled changes are read back at once.
    pub fn read_bytes(self) -> usize {
        self.memory / 3
    }

    /// The same, for reads that gain nothing from being larger.
    pub fn small_read_bytes(self) -> usize {
        (self.memory / 6).min(96 << 20)
    }

    /// How many files can be worked on at once, if the rows of each take `bytes` in memory.
    pub fn files_at_once(self, bytes: usize) -> usize {
        self.memory / (COPIES_OF_A_FILE * bytes.max(1))
    }

    /// The limit on what a batch cannot take in steps: the changes of one key, and the bad records.
    pub fn undivided_bytes(self) -> usize {
        (self.memory / 5).clamp(LEAST_UNDIVIDED_BYTES, MOST_KEY_BYTES)
    }

    /// About the most that the rows of a file should take in memory.
    pub fn file_bytes(self) -> usize {
        (self.memory / (COPIES_OF_A_FILE * rayon::current_num_threads())).min(FILE_BYTES)
    }

    /// How many rows a file should hold, given some `rows` that take `bytes` in memory.
    pub fn file_rows(self, rows: usize, bytes: usize) -> usize {
        let row_bytes = bytes.div_ceil(rows.max(1)).max(1);
        (self.file_bytes() / row_bytes).clamp(2, FILE_ROWS)
    }
}

fn first_number_in(path: &str) -> Option<usize> {
    let text = std::fs::read_to_string(path).ok()?;
    text.split_whitespace().find_map(|word| word.parse().ok())
}
