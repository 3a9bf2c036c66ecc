//! The one decoding loop. Files, extracts, bootstraps and live sources all go through it, here and on a cluster.
//!
//! It takes blocks from a [`BlockSource`] and decodes them on every core, until the memory is full. Then
//! it hands the results to their [`Destination`]s in the order of the blocks, and has those spill.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::extract::UnchangedRowFilter;
use crate::error::{Error, Result};
use crate::format::{Block, DecodeContext, DecodedBlock, Decoder, Reject};
use crate::journal::{AdmissionCheck, SortedBlock};
use crate::model::arrays::{column, integers};
use crate::model::change::{LINE, source_fields};
use crate::model::sorted::SortedBatch;
use crate::model::text::ColumnFormatter;

pub trait BlockSource: Send {
    /// An error here is the source's own, and ends the loop.
    fn next_block(&mut self, demand: Demand) -> Result<NextBlock>;
}

/// How the loop stands, so that a source can choose where to end.
#[derive(Clone, Copy)]
pub struct Demand {
    /// What the decoded changes take in memory.
    pub held_bytes: usize,
    pub spills: usize,
    /// Whether every destination has failed or is sure to.
    pub is_hopeless: bool,
}

pub enum NextBlock {
    /// An error here ends only the destination at that index.
    Block {
        destination: usize,
        block: Result<Block>,
    },
    /// How the next block is read depends on the columns so far, so those before it must be accepted first.
    Barrier,
    End,
}

pub trait Destination {
    /// For the blocks that come next, with the columns that it has by now.
    fn block_decoder(&self) -> BlockDecoder;

    fn accept(&mut self, changes: PreparedBlock) -> Result<()>;

    /// What it holds in memory.
    fn held_bytes(&self) -> usize;

    fn spill(&mut self) -> Result<()>;
}

/// What one block held.
#[derive(Serialize, Deserialize)]
pub struct PreparedBlock {
    /// The changes to journal.
    #[serde(skip)]
    pub sorted: Vec<SortedBlock>,
    /// The bad records and the warnings. Its changes have moved to `sorted`.
    pub diagnostics: DecodedBlock,
    /// How many good records there were, whether or not they are journaled.
    pub records: usize,
    /// See [`UnchangedRowFilter::scopes_of`].
    pub scopes: Vec<(i64, u64)>,
    pub origin: Arc<str>,
    pub is_open_line: bool,
    pub may_grow: bool,
}

/// All that turns a block into the changes to journal.
#[derive(Clone)]
pub struct BlockDecoder {
    pub decoder: Arc<Decoder>,
    /// For an extract.
    pub unchanged_rows: Option<Arc<UnchangedRowFilter>>,
    pub admission: Arc<AdmissionCheck>,
    /// The journal's columns so far.
    pub schema: SchemaRef,
    pub loaded_at: i64,
}

impl BlockDecoder {
    fn decode(&self, block: &Block) -> Result<PreparedBlock> {
        let context =
            DecodeContext { decoder: &self.decoder, stored: &self.schema, loaded_at: self.loaded_at };
        let mut diagnostics = context.decode(block)?;
        diagnostics.rejects.retain(|reject| {
            !reject.key.as_ref().is_some_and(|key| self.admission.is_forgotten_for_good(key))
        });
        let records = diagnostics.changes.iter().map(RecordBatch::num_rows).sum();
        let mut sorted = Vec::new();
        let mut scopes = Vec::new();
        if let Some(filter) = &self.unchanged_rows {
            for rows in context.records_without_rows(block, &diagnostics)? {
                scopes.extend(filter.scopes_of(&rows)?);
            }
        }
        for mut changes in std::mem::take(&mut diagnostics.changes) {
            if let Some(filter) = &self.unchanged_rows {
                scopes.extend(filter.scopes_of(&changes)?);
                changes = filter.changed_rows(changes)?;
            }
            let filtered = self.admission.filter(SortedBlock::new(changes, &self.decoder.key)?)?;
            if let Some(rows) = &filtered.too_late {
                diagnostics.rejects.extend(rejects_in_thinned_gap(rows, block)?);
            }
            sorted.push(filtered.admitted);
        }
        Ok(PreparedBlock {
            sorted,
            diagnostics,
            records,
            scopes,
            origin: block.origin.clone(),
            is_open_line: block.is_open_line,
            may_grow: block.may_grow,
        })
    }
}

/// Runs the loop for a single destination.
pub fn decode_into(
    source: &mut dyn BlockSource,
    destination: &mut impl Destination,
    memory: usize,
) -> Result<()> {
    decode_all(source, std::slice::from_mut(destination), memory)?.remove(0)
}

/// Reads `source` to its end, with the `destinations` sharing about `memory` bytes. Returns how each has fared.
pub fn decode_all(
    source: &mut dyn BlockSource,
    destinations: &mut [impl Destination],
    memory: usize,
) -> Result<Vec<Result<()>>> {
    let mut outcomes = vec![Ok(()); destinations.len()];
    let mut spills = 0;
    loop {
        let lanes: Vec<_> = destinations
            .iter()
            .zip(&outcomes)
            .map(|(destination, outcome)| Lane::new(destination, outcome))
            .collect();
        let demand = Demand { held_bytes: held_bytes(destinations), spills, is_hopeless: false };
        let wave = decode_wave(source, &lanes, demand, memory);
        for (index, changes) in wave.decoded {
            if outcomes[index].is_ok() {
                outcomes[index] = changes.and_then(|changes| destinations[index].accept(changes));
            }
        }
        if wave.has_ended? {
            return Ok(outcomes);
        }
        if held_bytes(destinations) >= memory {
            spills += 1;
            for (destination, outcome) in destinations.iter_mut().zip(&mut outcomes) {
                // One that has failed spills too, since that is how it lets go of its memory.
                let spilled = destination.spill();
                if outcome.is_ok() {
                    *outcome = spilled;
                }
            }
        }
    }
}

fn held_bytes(destinations: &[impl Destination]) -> usize {
    destinations.iter().map(Destination::held_bytes).sum()
}

/// Decodes one destination's blocks during a wave, and notices when further ones are not worth it.
struct Lane {
    decoder: BlockDecoder,
    rejects: AtomicU64,
    has_failed: AtomicBool,
}

impl Lane {
    fn new(destination: &impl Destination, outcome: &Result<()>) -> Self {
        Self { decoder: destination.block_decoder(), rejects: 0.into(), has_failed: outcome.is_err().into() }
    }

    fn is_hopeless(&self) -> bool {
        self.has_failed.load(Relaxed) || self.rejects.load(Relaxed) > self.decoder.decoder.max_rejects
    }

    fn decode(&self, block: Result<Block>) -> Result<PreparedBlock> {
        let decoded = block.and_then(|block| self.decoder.decode(&block));
        match &decoded {
            Err(_) => self.has_failed.store(true, Relaxed),
            // A last line that is cut short may yet be left for the next load.
            Ok(changes) if changes.is_open_line => {}
            Ok(changes) => {
                self.rejects.fetch_add(changes.diagnostics.rejects.len() as u64, Relaxed);
            }
        }
        decoded
    }
}

/// The blocks that were decoded at one go.
struct Wave {
    /// In the order of the source, each with the index of its destination.
    decoded: Vec<(usize, Result<PreparedBlock>)>,
    has_ended: Result<bool>,
}

fn decode_wave(source: &mut dyn BlockSource, lanes: &[Lane], start: Demand, memory: usize) -> Wave {
    let held_bytes = AtomicUsize::new(start.held_bytes);
    let mut has_ended = Ok(false);
    let blocks = std::iter::from_fn(|| {
        while held_bytes.load(Relaxed) <= memory {
            let is_hopeless = lanes.iter().all(Lane::is_hopeless);
            match source.next_block(Demand { held_bytes: held_bytes.load(Relaxed), is_hopeless, ..start }) {
                Ok(NextBlock::Block { destination, .. }) if lanes[destination].is_hopeless() => continue,
                Ok(NextBlock::Block { destination, block }) => return Some((destination, block)),
                Ok(NextBlock::Barrier) => {}
                Ok(NextBlock::End) => has_ended = Ok(true),
                Err(error) => has_ended = Err(error),
            }
            break;
        }
        None
    });
    let decoded = blocks.fuse().enumerate().par_bridge().map(|(number, (destination, block))| {
        let decoded = lanes[destination].decode(block);
        if let Ok(changes) = &decoded {
            held_bytes.fetch_add(changes.sorted.iter().map(SortedBlock::bytes_while_sorted).sum(), Relaxed);
            held_bytes.fetch_add(changes.diagnostics.rejects.iter().map(bytes_of_reject).sum(), Relaxed);
        }
        (number, (destination, decoded))
    });
    let mut decoded: Vec<_> = decoded.collect();
    decoded.sort_by_key(|(number, _)| *number);
    Wave { decoded: decoded.into_iter().map(|(_, block)| block).collect(), has_ended }
}

/// About what a bad record takes in memory until its batch ends.
pub(super) fn bytes_of_reject(reject: &Reject) -> usize {
    /// Its error, with message and hint, and the name of its column.
    const PROBLEM_BYTES: usize = 256;
    let texts = reject.record.iter().chain(&reject.problem.value);
    size_of::<Reject>() + PROBLEM_BYTES + texts.map(String::len).sum::<usize>()
}

/// The bad records that changes among thinned ones become, in the order of their lines.
fn rejects_in_thinned_gap(rows: &SortedBatch, block: &Block) -> Result<Vec<Reject>> {
    let error = Error::input("the change is too late: `retain` has thinned the changes around it")
        .with_hint("take it out, or set it aside with on_error = \"quarantine\"; a longer `retain` allows for later changes");
    let lines = integers(column(&rows.batch, LINE)?)?;
    let mut columns = Vec::new();
    for field in source_fields(rows.batch.schema_ref()) {
        columns.push((field.name(), ColumnFormatter::of(column(&rows.batch, field.name())?)?));
    }
    let mut rejects = Vec::new();
    for row in 0..rows.len() {
        let values = columns.iter().map(|(name, texts)| ((*name).clone(), texts.get(row).into()));
        rejects.push(Reject {
            origin: block.origin.clone(),
            line: lines.value(row),
            unit: block.unit().into(),
            problem: error.clone().into(),
            record: Some(serde_json::Value::Object(values.collect()).to_string()),
            key: Some(rows.keys.value(row).to_vec()),
            extract_time: None,
        });
    }
    rejects.sort_by_key(|reject| reject.line);
    Ok(rejects)
}
