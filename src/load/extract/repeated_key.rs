//! The error for an extract that has two different rows for one key.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::format::{DecodeContext, FileExtent, FileSplitter};
use crate::journal::{SortedBlock, place_of};
use crate::load::batch::Batch;
use crate::load::decode::Destination;
use crate::model::order::describe;
use crate::model::sorted::{rows_of_key, seek};
use crate::source::SourceFile;

const SHOWN_PLACES: usize = 5;

pub fn repeated_key(extract: &str, key: &[u8], places: &[String]) -> Error {
    Error::input(format!(
        "{extract} has different rows for one key:\n  key {} at {}",
        describe(key),
        places.join("; ")
    ))
    .with_hint("an extract has each key once; check `key`, or remove the extra row")
}

/// Where the `files` have the key. They are read again, since a load keeps nothing of a row that has not changed.
pub fn places_of_key(key: &[u8], files: &[SourceFile], batch: &Batch) -> Result<Vec<String>> {
    let decoder = batch.block_decoder();
    let context =
        DecodeContext { decoder: &decoder.decoder, stored: &decoder.schema, loaded_at: decoder.loaded_at };
    let mut places = Vec::new();
    for file in files {
        let mut splitter = FileSplitter::open(file, FileExtent::Whole, &decoder.decoder, Arc::new(|_| ()))?;
        while places.len() < SHOWN_PLACES
            && let Some(block) = splitter.next_block()?
        {
            for changes in context.decode(&block)?.changes {
                let sorted = SortedBlock::new(changes, &batch.feed().key)?;
                let rows = sorted.rows();
                let key_rows = rows_of_key(&rows.keys, seek(&rows.keys, 0, key), key);
                places.extend(key_rows.take(SHOWN_PLACES).map(|row| place_of(&rows.batch, row)));
            }
        }
    }
    places.truncate(SHOWN_PLACES);
    Ok(places)
}
