//! Reads which extracts and scopes the records without a row belong to: those that `where` passes over, and
//! those in which `unwrap` finds an empty list.
//!
//! Such a record is no change, but it shows that its extract or scope was sent, so that the keys there are missing.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::context::DecodeContext;
use super::decode::DecodedBlock;
use super::decoder::{Decoder, InputKind};
use super::filter::RecordFilter;
use super::members::root_of;
use super::split::Block;
use crate::config::Feed;
use crate::error::Result;
use crate::model::arrays::same_name;
use crate::model::names::Names;

impl Decoder {
    /// One that takes just the records which the feed's `where` passes over.
    pub(super) fn for_passed_over(feed: &Feed, reading: &InputKind) -> Result<Option<Self>> {
        if feed.filter.is_none() {
            return Ok(None);
        }
        let Some(mut decoder) = Self::for_scopes(feed, reading)? else { return Ok(None) };
        decoder.filter = decoder.filter.map(RecordFilter::inverted);
        Ok(Some(decoder))
    }

    /// One that makes a row of the members around each empty list, and takes no other.
    pub(super) fn for_empty_lists(feed: &Feed, reading: &InputKind) -> Result<Option<Self>> {
        if feed.unwrap.is_none() {
            return Ok(None);
        }
        let Some(mut decoder) = Self::for_scopes(feed, reading)? else { return Ok(None) };
        decoder.filter = None;
        decoder.takes_only_empty_lists = true;
        Ok(Some(decoder))
    }

    /// One that checks only what it needs to find a record's extract and scope. `None` if the feed has neither.
    fn for_scopes(feed: &Feed, reading: &InputKind) -> Result<Option<Self>> {
        let reads_extracts =
            matches!(reading, InputKind::Extract(_) | InputKind::Extracts(_) | InputKind::Comparison(_));
        if !reads_extracts || !feed.has_scope_or_extract_by() {
            return Ok(None);
        }
        // With these as the key, a record that lacks one of them, as a trailer does, is bad and so does not count.
        let key = Names(feed.scope.iter().chain(&feed.extract_by).cloned().collect());
        let mut decoder = Self::of_records(&Feed { key, ..feed.clone() }, reading.clone())?;
        decoder.max_rejects = u64::MAX;
        decoder.time = None;
        decoder.end = None;
        decoder.actor = None;
        decoder.delete_when = None;
        decoder.expectations.clear();
        decoder.drop_derived_columns_outside_key();
        let mut types = std::mem::take(&mut decoder.types);
        types.retain(|(name, _)| decoder.needs(name));
        decoder.types = types;
        Ok(Some(decoder))
    }

    fn drop_derived_columns_outside_key(&mut self) {
        let mut needed = self.key.clone();
        for index in (0..self.derive.len()).rev() {
            if needed.has(&self.derive[index].name) {
                needed.0.extend_from_slice(self.derive[index].expression.columns());
            } else {
                self.derive.remove(index);
            }
        }
    }

    /// Whether the column, or a member of it, is in the key or in an expression.
    fn needs(&self, name: &str) -> bool {
        let inputs = self.expressions().flat_map(|expression| expression.columns());
        let mut needed = inputs.chain(self.key.iter());
        needed.any(|path| same_name(path, name) || same_name(root_of(path), name))
            || self.filter.as_ref().is_some_and(|filter| filter.reads(name))
    }
}

impl DecodeContext<'_> {
    /// The records of the `decoded` block that gave no row, as changes of which only the time and scope count.
    pub fn records_without_rows(&self, block: &Block, decoded: &DecodedBlock) -> Result<Vec<RecordBatch>> {
        let mut records = Vec::new();
        if decoded.passed_over > 0
            && let Some(decoder) = &self.decoder.passed_over
        {
            records.extend(self.decode_again(block, decoder)?);
        }
        if decoded.empty_lists > 0
            && let Some(decoder) = &self.decoder.empty_lists
        {
            records.extend(self.decode_again(block, decoder)?);
        }
        Ok(records)
    }

    fn decode_again(&self, block: &Block, decoder: &Decoder) -> Result<Vec<RecordBatch>> {
        // The other columns need not fit their stored types.
        let needed = self.stored.fields().iter().filter(|field| decoder.needs(field.name()));
        let stored = Schema::new(needed.cloned().collect::<Vec<_>>());
        Ok(DecodeContext { decoder, stored: &stored, loaded_at: self.loaded_at }.decode(block)?.changes)
    }
}
