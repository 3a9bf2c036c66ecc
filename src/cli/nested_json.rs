//! Writes the lists, structs and maps of a result as JSON.

use std::sync::Arc;

use arrow::array::{Array, AsArray, MapArray, StringArray};
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

use crate::format::NonFiniteAsWords;
use crate::model::text::as_texts;

pub fn encoder_options() -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(ResultEncoders))
}

#[derive(Debug)]
struct ResultEncoders;

impl EncoderFactory for ResultEncoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let Some(maps) = array.as_map_opt() else {
            return NonFiniteAsWords.make_default_encoder(field, array, options);
        };
        let encoder = MapEncoder {
            maps,
            keys: as_texts(maps.keys()).map_err(|error| ArrowError::ExternalError(Box::new(error)))?,
            values: make_encoder(&maps.entries().fields()[1], maps.values(), options)?,
        };
        Ok(Some(NullableEncoder::new(Box::new(encoder), maps.nulls().cloned())))
    }
}

/// Writes keys of any type as text. Arrow's own encoder refuses those that are not.
struct MapEncoder<'a> {
    maps: &'a MapArray,
    keys: StringArray,
    values: NullableEncoder<'a>,
}

impl Encoder for MapEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let start = self.maps.value_offsets()[row] as usize;
        let end = self.maps.value_offsets()[row + 1] as usize;
        out.push(b'{');
        for entry in start..end {
            if entry > start {
                out.push(b',');
            }
            // A string cannot fail to go into memory.
            let _ = serde_json::to_writer(&mut *out, self.keys.value(entry));
            out.push(b':');
            if self.values.is_null(entry) {
                out.extend_from_slice(b"null");
            } else {
                self.values.encode(entry, out);
            }
        }
        out.push(b'}');
    }
}
