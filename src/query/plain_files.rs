//! Reads the Parquet and CSV files that `[tables]` names.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Schema};
use datafusion::prelude::{CsvReadOptions, DataFrame, ParquetReadOptions, SessionContext};

use crate::error::Result;
use crate::model::arrays::field;
use crate::model::number::has_leading_zero;
use crate::storage::{Location, block_on};

/// `None` unless it is Parquet or CSV.
pub fn read_file(context: &SessionContext, location: &Location) -> Result<Option<DataFrame>> {
    let url = location.url().as_str().trim_end_matches('/');
    read(context, url, &[url.to_owned()])
}

/// `None` unless it has Parquet or CSV files.
pub fn read_folder(context: &SessionContext, location: &Location) -> Result<Option<DataFrame>> {
    let names: Vec<_> = location.list()?.into_iter().map(|file| file.name).collect();
    read(context, location.url().as_str(), &names)
}

fn read(context: &SessionContext, url: &str, file_names: &[String]) -> Result<Option<DataFrame>> {
    let has = |extension| file_names.iter().any(|name| name.ends_with(extension));
    if has(".parquet") {
        Ok(Some(block_on(context.read_parquet(url, ParquetReadOptions::default()))?))
    } else if has(".csv") {
        Ok(Some(block_on(read_csv(context, url))?))
    } else {
        Ok(None)
    }
}

/// As DataFusion reads it, except that codes with leading zeros stay text.
async fn read_csv(context: &SessionContext, url: &str) -> datafusion::error::Result<DataFrame> {
    const SAMPLE_ROWS: usize = 10_000;
    let options = CsvReadOptions::new().schema_infer_max_records(SAMPLE_ROWS);
    let inferred = context.read_csv(url, options.clone()).await?.schema().as_arrow().clone();
    let as_text = |is_text: &dyn Fn(usize) -> bool| {
        let fields = inferred.fields().iter().enumerate().map(|(index, inferred)| {
            if is_text(index) { field(inferred.name(), DataType::Utf8) } else { inferred.as_ref().clone() }
        });
        Schema::new(fields.collect::<Vec<_>>())
    };
    let texts = as_text(&|_| true);
    let sample = context
        .read_csv(url, options.clone().schema(&texts))
        .await?
        .limit(0, Some(SAMPLE_ROWS))?
        .collect()
        .await?;
    let has_code = |index: usize| {
        sample
            .iter()
            .any(|batch| batch.column(index).as_string::<i32>().iter().flatten().any(has_leading_zero))
    };
    let schema = as_text(&|index| inferred.field(index).data_type().is_numeric() && has_code(index));
    context.read_csv(url, options.schema(&schema)).await
}
