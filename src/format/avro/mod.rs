//! Translates Avro messages and files to JSON as Kafka Connect would write it.
//!
//! That way each format needs only its one JSON parser. JSON loses the types, so they are read from the
//! schema and passed on beside it.

mod columns;
mod decimals;
mod file;
mod json;
mod names;

use std::fmt::Display;
use std::io::Read;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;

pub use self::columns::of_schema as column_types;
use self::decimals::apply_scales;
pub use self::file::{Slice, slices};
use self::json::ConnectJson;
use super::decoder::Decoder;
use super::row_schema::ColumnTypes;
use crate::error::{Error, Result};

/// No value, and no block of a file, may claim more bytes than this.
const MAX_ALLOCATION: usize = 64 << 20;

/// The schema that a message was written with.
pub struct WriterSchema {
    root: apache_avro::Schema,
    references: Vec<apache_avro::Schema>,
    columns: ColumnTypes,
    has_decimals: bool,
}

impl WriterSchema {
    /// The last of `texts` is the schema itself, and the others are those that it refers to.
    pub fn parse(texts: &[String], decoder: &Decoder) -> Result<Self> {
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION);
        names::allow_any();
        let (root, references) = texts.split_last().ok_or_else(|| unreadable_schema("it is empty"))?;
        let (root, references) =
            apache_avro::Schema::parse_str_with_list(root, references).map_err(unreadable_schema)?;
        let has_decimals = texts.iter().any(|text| text.contains("\"decimal\""));
        Ok(Self { root, references, columns: columns::of_schema(texts, decoder)?, has_decimals })
    }
}

/// Reads the messages of one schema.
pub struct AvroReader<'a> {
    schema: &'a WriterSchema,
    resolved: ResolvedSchema<'a>,
    reader: GenericDatumReader<'a>,
}

impl<'a> AvroReader<'a> {
    pub fn new(schema: &'a WriterSchema) -> Result<Self> {
        let unusable = |error| invalid("the Avro schema cannot be used", error);
        let all_schemas: Vec<_> = schema.references.iter().chain([&schema.root]).collect();
        let resolved = ResolvedSchema::new_with_schemata(all_schemas.clone()).map_err(unusable)?;
        let builder =
            GenericDatumReader::builder(&schema.root).writer_schemata(all_schemas).map_err(unusable)?;
        Ok(Self { schema, resolved, reader: builder.build().map_err(unusable)? })
    }

    pub fn columns(&self) -> ColumnTypes {
        self.schema.columns.clone()
    }

    pub fn to_json(&self, bytes: &[u8]) -> Result<String> {
        let mut line = Vec::new();
        self.write_json_lines(bytes, 1, &mut line).map_err(schema_mismatch)?;
        line.pop();
        String::from_utf8(line).map_err(schema_mismatch)
    }

    /// Translates the `count` values that make up `bytes`, each to one line.
    fn write_json_lines(
        &self,
        bytes: &[u8],
        count: u64,
        out: &mut Vec<u8>,
    ) -> Result<(), Box<dyn std::error::Error>> {
        // apache-avro takes the end of the input for a NULL, so a byte is added, which must be left over.
        let mut input = bytes.chain(&[0][..]);
        for _ in 0..count {
            let mut value = self.reader.read_value(&mut input)?;
            if self.schema.has_decimals {
                apply_scales(&mut value, &self.schema.root, self.resolved.get_names());
            }
            serde_json::to_writer(&mut *out, &ConnectJson(&value))?;
            out.push(b'\n');
        }
        let (unread, padding) = input.into_inner();
        if !unread.is_empty() || padding.is_empty() {
            return Err("it is too long or too short".into());
        }
        Ok(())
    }
}

fn unreadable_schema(reason: impl Display) -> Error {
    invalid("the Avro schema cannot be read", reason)
}

fn schema_mismatch(reason: impl Display) -> Error {
    invalid("the message does not fit its Avro schema", reason)
}

fn invalid(what: &str, reason: impl Display) -> Error {
    Error::input(format!("{what}: {reason}"))
        .with_hint("check that `schema_registry` is the one that the producer uses")
}
