//! Decodes some rows of a column, in the cheapest way that its chunk allows.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReaderBuilder, RowSelectionPolicy};

use super::read::{DataFile, without_panic};
use super::selection::RowSelection;
use crate::error::{Error, Result};
use crate::model::arrays::find_column;
use crate::model::gather::{gather, repeated};
use crate::model::text::show;
use crate::model::types::{cast_exactly, type_name};
use crate::storage::file_name::is_own_file;

/// In a smaller row group, setting up another reader costs more than reading text as dictionary codes saves.
const LEAST_ROWS_FOR_CODES: usize = 16 << 10;

impl DataFile {
    /// A column in the type of `field`, marked rows included. It is NULL if the file is older than the column.
    pub fn column(&self, group: usize, field: &Field, rows: RowSelection) -> Result<ArrayRef> {
        let count = rows.count(self.rows(group));
        let stored = match find_column(self.schema(), field.name()) {
            Some(root) if count > 1 && self.is_constant(group, root) => {
                let first_row = UInt32Array::from(vec![rows.first()]);
                repeated(&self.decode(group, root, RowSelection::Rows(&first_row))?, count)?
            }
            Some(root) if count > 0 && self.gains_from_dictionary(group, root, rows) => {
                let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
                cast(&self.clone().with_text_as(&dictionary)?.decode(group, root, rows)?, &DataType::Utf8)?
            }
            Some(root) if count > 0 => self.decode(group, root, rows)?,
            _ => return Ok(new_null_array(field.data_type(), count)),
        };
        let (values, altered_rows) = cast_exactly(&stored, field.data_type())?;
        let Some(&row) = altered_rows.first() else { return Ok(values) };
        Err(Error::input(format!(
            "column `{}` cannot become {}: that would change its stored value {}",
            field.name(),
            type_name(field.data_type()),
            show(&stored, row)
        ))
        .with_hint(
            "declare a type that holds both the old and the new values, such as decimal(38,9), in `types`",
        ))
    }

    /// Whether the footer says that every row has the same value, as half of a journal's metadata do.
    fn is_constant(&self, group: usize, root: usize) -> bool {
        let data_type = self.schema().field(root).data_type();
        let is_plain = data_type.is_primitive() || matches!(data_type, DataType::Utf8 | DataType::Binary);
        // Another engine's count may be an estimate.
        if !is_plain || !is_own_file(self.name()) {
            return false;
        }
        self.leaves(root).all(|leaf| {
            let statistics = self.footer().row_group(group).column(leaf).statistics();
            statistics.is_some_and(|counts| {
                counts.distinct_count_opt() == Some(1) && counts.null_count_opt() == Some(0)
            })
        })
    }

    /// Whether all of a column of text is decoded, only to keep a few of its rows. Its codes are faster to decode.
    fn gains_from_dictionary(&self, group: usize, root: usize, rows: RowSelection) -> bool {
        let field = self.schema().field(root);
        let total = self.rows(group);
        *field.data_type() == DataType::Utf8
            && total >= LEAST_ROWS_FOR_CODES
            && 2 * rows.count(total) < total
            && !rows.skips_rows(total)
            && self.has_text_dictionary(group, field.name())
    }

    /// `rows` must not be empty.
    fn decode(&self, group: usize, root: usize, rows: RowSelection) -> Result<ArrayRef> {
        let total = self.rows(group);
        let selection = rows.for_reader(total);
        if selection.is_none()
            && let Some(flags) = self.whole_booleans(group, root)?
        {
            return match rows {
                RowSelection::Rows(rows) => gather(&[flags], Some(rows)),
                _ => Ok(flags),
            };
        }
        let bytes = self.checked_bytes(group, root, selection.as_ref())?;
        let expected = if selection.is_some() { rows.count(total) } else { total };
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.metadata.clone())
            .with_row_groups(vec![group])
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), [root]))
            .with_batch_size(expected);
        if let Some(selection) = selection {
            // The other policy would decode pages that were not fetched.
            builder = builder
                .with_row_selection(selection)
                .with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        let parts = without_panic(|| builder.build()?.map(|batch| Ok(batch?.column(0).clone())).collect());
        let parts: Vec<ArrayRef> = parts.map_err(|error| self.damaged(&error).caused_by(error))?;
        if parts.iter().map(|part| part.len()).sum::<usize>() != expected {
            return Err(self.damaged("a column does not have as many rows as its footer says"));
        }
        match rows {
            RowSelection::Rows(rows) if rows.len() < expected => gather(&parts, Some(rows)),
            _ => gather(&parts, None),
        }
    }

    pub fn batch(&self, group: usize, schema: &SchemaRef, rows: RowSelection) -> Result<RecordBatch> {
        let file = self.fetch_pages(group, schema, rows)?;
        let columns = schema.fields().iter().map(|field| file.column(group, field, rows));
        Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
    }
}
