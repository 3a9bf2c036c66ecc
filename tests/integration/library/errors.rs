//! An error keeps the one that it began as, and neither shows a secret.

use std::error::Error as _;

use datafusion::error::DataFusionError;
use delta_scd::{Error, ErrorKind, LoadOptions, Project};

use super::{in_bucket, with_one_row};
use crate::bucket::Bucket;
use crate::http::{Response, serve};
use crate::support::{Scratch, load};

fn load_error(project: &Project) -> Error {
    project.load(&LoadOptions::default()).unwrap().into_result().unwrap_err()
}

#[track_caller]
fn source_of<T: std::error::Error + 'static>(error: &Error) -> &T {
    error.source().and_then(|source| source.downcast_ref()).unwrap_or_else(|| panic!("{error:?}"))
}

#[track_caller]
fn assert_shows_no_secret(error: &Error) {
    let first: &dyn std::error::Error = error;
    for cause in std::iter::successors(Some(first), |&cause| cause.source()) {
        let shown = format!("{cause} {cause:?}");
        assert!(!shown.contains("s3cret"), "{shown}");
    }
}

#[test]
fn a_missing_configuration_keeps_its_io_error() {
    let error = Project::open(Scratch::empty().path("scd.toml")).err().unwrap();
    assert_eq!(source_of::<std::io::Error>(&error).kind(), std::io::ErrorKind::NotFound);
}

#[test]
fn a_bad_file_keeps_its_parquet_error() {
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.parquet", b"PAR1\x15 and then nothing that Parquet would write");
    let error = load_error(&scratch.project());
    assert_eq!(error.kind(), ErrorKind::Input);
    source_of::<parquet::errors::ParquetError>(&error);
}

#[test]
fn a_bad_log_keeps_its_delta_error() {
    let scratch = with_one_row();
    scratch.write(&format!("warehouse/dim/_delta_log/{:020}.json", 0), r#"{"commitInfo":{}}"#);
    source_of::<deltalake::DeltaTableError>(&load_error(&scratch.project()));
}

#[test]
fn a_bad_query_keeps_its_datafusion_error() {
    let scratch = with_one_row();
    load(&scratch.project());
    for sql in ["SELEC 1", "SELECT missing FROM dim", "SELECT CAST(v AS INT) FROM dim"] {
        let error = scratch.project().query(sql).and_then(|rows| rows.into_batch()).unwrap_err();
        source_of::<DataFusionError>(&error);
    }
}

#[test]
fn a_refused_request_keeps_its_store_error() {
    let scratch = with_one_row();
    let bucket = Bucket::serve(&scratch, "warehouse");
    bucket.refuse(|_| true);
    let error = load_error(&in_bucket(&scratch, &bucket, "key"));
    assert!(matches!(source_of(&error), object_store::Error::PermissionDenied { .. }), "{error:?}");
    assert_shows_no_secret(&error);
}

/// Such a signature is part of each request's URL.
#[test]
fn a_shared_access_signature_stays_out_of_the_sources() {
    let scratch = with_one_row();
    let config = format!("warehouse = 'az://container'\n{}", scratch.read("scd.toml"));
    // The second is no status of HTTP, and so fails below object_store.
    for status in [403, 0] {
        let endpoint = format!("http://{}", serve(move |_| Response::status(status)));
        let options = [
            ("azure_storage_account_name", "account"),
            ("azure_storage_endpoint", &endpoint),
            ("azure_allow_http", "true"),
            ("azure_storage_sas_key", "sv=1&sig=s3cret"),
        ];
        let project = Project::from_toml(&config, scratch.path("")).unwrap();
        let error = load_error(&project.with_storage_options(options).unwrap());
        source_of::<object_store::Error>(&error);
        assert_shows_no_secret(&error);
    }
}

#[test]
fn a_password_in_a_url_stays_out_of_the_sources() {
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let feed = format!("postgres = {{ url = 'postgres://u:s3cret@{address}/d', poll = 'at' }}\ntable = 't'");
    assert_shows_no_secret(&load_error(&Scratch::new(&feed, "").project()));
}
