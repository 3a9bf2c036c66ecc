//! The caller's storage options.

use std::process::Command;

use delta_scd::{ErrorKind, Project};
use serde_json::json;

use super::{in_bucket, with_one_row};
use crate::bucket::Bucket;
use crate::http::{Response, serve};
use crate::support::{Scratch, assert_has, load, query};

#[test]
fn they_reach_every_store_that_a_project_opens() {
    let scratch = Scratch::new(
        "path = 's3://bucket/in/'\nsequence = 'seq'",
        "location = 's3://bucket/site/dim'\nproperties = { 'delta.enableChangeDataFeed' = true }\n\
         [tables]\nsaved = 's3://bucket/saved/'\nfiles = 's3://bucket/in/1.csv'",
    );
    scratch.write("in/1.csv", "id,v,seq\n1,a,1\n");
    let bucket = Bucket::serve(&scratch, "warehouse");
    let signers = bucket.signers();
    let project = in_bucket(&scratch, &bucket, "mine");
    load(&project);
    project.save_table(project.query("SELECT id, v FROM dim").unwrap(), "s3://bucket/saved/").unwrap();
    assert_eq!(query(&project, "SELECT saved.v FROM saved, files"), [json!({"v": "a"})]);
    assert_eq!(project.compare("dim", "s3://bucket/in/1.csv").unwrap().into_batch().unwrap().num_rows(), 0);

    let of_delta_source = "warehouse = 's3://bucket/second'\n\
        [feeds.copy]\ndelta = 's3://bucket/site/dim'\nkey = ['id']\nexclude = ['scd_id', 'valid_*', 'is_current', '_scd*']";
    scratch.write("bucket.toml", of_delta_source);
    assert_eq!(load(&in_bucket(&scratch, &bucket, "mine")).feeds[0].journaled, 1);
    assert_eq!(Vec::from_iter(signers.lock().unwrap().clone()), ["mine eu-north-1"]);
}

#[test]
fn two_projects_with_one_url_keep_to_their_own() {
    std::thread::scope(|scope| {
        for name in ["first", "second"] {
            scope.spawn(move || {
                let scratch = with_one_row();
                scratch.edit("in/1.csv", ",a,", &format!(",{name},"));
                let bucket = Bucket::serve(&scratch, "warehouse");
                let signers = bucket.signers();
                let project = in_bucket(&scratch, &bucket, name);
                load(&project);
                assert_eq!(query(&project, "SELECT v FROM dim"), [json!({"v": name})]);
                assert_eq!(Vec::from_iter(signers.lock().unwrap().clone()), [format!("{name} eu-north-1")]);
            });
        }
    });
}

/// A test cannot change its own environment. This runs one in a process of its own, where the variables
/// name other keys and an endpoint that refuses everything.
fn run_in_other_environment(test: &str, variables: &[(&str, &str)]) {
    let refusing = format!("http://{}", serve(|_| Response::status(403)));
    let others = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION"];
    let output = Command::new(std::env::current_exe().unwrap())
        .arg(test)
        .env_clear()
        .env("AWS_ENDPOINT_URL_S3", refusing)
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_PROFILE", "missing")
        .envs(others.map(|name| (name, "other")))
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    assert_has(&String::from_utf8_lossy(&output.stdout), "ok. 1 passed");
}

#[test]
fn they_win_over_the_environment() {
    run_in_other_environment("two_projects_with_one_url_keep_to_their_own", &[]);
}

#[test]
fn a_chosen_profile_wins_over_keys_in_the_environment() {
    if std::env::var_os("SCD_TEST_HAS_OWN_PROFILES").is_none() {
        let home = Scratch::empty();
        home.write(
            ".aws/credentials",
            "[work]\naws_access_key_id = worker\naws_secret_access_key = s3cret\n",
        );
        let folder = home.path("");
        let variables = [("HOME", folder.to_str().unwrap()), ("SCD_TEST_HAS_OWN_PROFILES", "true")];
        return run_in_other_environment("a_chosen_profile_wins_over_keys_in_the_environment", &variables);
    }
    let scratch = with_one_row();
    let bucket = Bucket::serve(&scratch, "warehouse");
    let signers = bucket.signers();
    let options = [("aws_profile", "work"), ("aws_endpoint", &bucket.endpoint), ("aws_allow_http", "true")];
    load(&Project::open(scratch.path("bucket.toml")).unwrap().with_storage_options(options).unwrap());
    // The region is the environment's.
    assert_eq!(Vec::from_iter(signers.lock().unwrap().clone()), ["worker other"]);
}

#[test]
fn a_misspelt_one_is_refused_without_its_value() {
    let error = with_one_row().project().with_storage_options([("aws_secret_key", "s3cret")]).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Usage);
    assert_eq!(error.message(), "there is no storage option `aws_secret_key`");
    assert_has(error.hint().unwrap(), "name it like its environment variable");
    assert!(with_one_row().project().with_storage_options([("aws_secret_access_key", "s3cret")]).is_ok());
}
