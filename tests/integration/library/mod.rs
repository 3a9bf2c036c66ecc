//! What a program that embeds the library relies on.

mod batches;
mod errors;
mod runtimes;
mod storage_options;

use delta_scd::Project;

use crate::bucket::Bucket;
use crate::support::{NOW, Scratch};

fn with_one_row() -> Scratch {
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", "id,v,seq\n1,a,1\n");
    scratch
}

/// The scratch project with its warehouse in the bucket. The options leave nothing to a profile.
fn in_bucket(scratch: &Scratch, bucket: &Bucket, key: &str) -> Project {
    let options = [
        ("aws_endpoint", bucket.endpoint.as_str()),
        ("aws_allow_http", "true"),
        ("aws_region", "eu-north-1"),
        ("AWS_ACCESS_KEY_ID", key),
        ("AWS_SECRET_ACCESS_KEY", "s3cret"),
    ];
    let project = Project::open(scratch.path("bucket.toml")).unwrap();
    project.with_clock(NOW.parse().unwrap()).with_storage_options(options).unwrap()
}
