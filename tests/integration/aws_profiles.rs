//! AWS profiles, against stand-ins on loopback for S3, STS and SSO.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Arc, Mutex};

use crate::bucket::{Bucket, signer_of};
use crate::http::{Request, Response, serve};
use crate::support::{Running, Scratch, assert_has, wait_until};

const KEYS_IN_ENVIRONMENT: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "environment"), ("AWS_SECRET_ACCESS_KEY", "s3cret")];
const WORK: (&str, &str) = ("AWS_PROFILE", "work");

/// A project whose folder is also the user's home.
struct User<'a> {
    scratch: &'a Scratch,
    s3: String,
    signers: Arc<Mutex<BTreeSet<String>>>,
    /// Every other service of AWS.
    services: String,
}

fn project() -> Scratch {
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", "id,v,seq\n1,a,1\n");
    scratch
}

fn keys(profile: &str, key: &str) -> String {
    format!("[{profile}]\naws_access_key_id = {key}\naws_secret_access_key = s3cret\n")
}

/// Gives out keys that are named for how they were asked for.
fn answer_as_sts_or_sso(request: &Request) -> Response {
    if request.path == "/federation/credentials" {
        let key = format!("sso-of-{}", request.header("x-amz-sso_bearer_token").unwrap());
        return Response::ok(format!(
            r#"{{"roleCredentials":{{"accessKeyId":"{key}","secretAccessKey":"s3cret","sessionToken":"token","expiration":32503680000000}}}}"#
        ));
    }
    let signer = signer_of(request);
    let key = format!("role-of-{}", signer.split(' ').next().unwrap());
    Response::ok(format!(
        "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{key}</AccessKeyId>\
         <SecretAccessKey>s3cret</SecretAccessKey><SessionToken>token</SessionToken>\
         <Expiration>3000-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
    ))
}

impl<'a> User<'a> {
    fn new(scratch: &'a Scratch, config: &str, credentials: &str) -> Self {
        let bucket = Bucket::serve(scratch, "warehouse");
        scratch.write(".aws/config", config.replace("BUCKET", &bucket.endpoint));
        scratch.write(".aws/credentials", credentials);
        let services = format!("http://{}", serve(answer_as_sts_or_sso));
        Self { scratch, signers: bucket.signers(), s3: bucket.endpoint, services }
    }

    fn command(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Command {
        let mut command = self.scratch.command(arguments);
        command.args(["--config", "bucket.toml"]).env("HOME", self.scratch.path(""));
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        // Whatever misses its endpoint ends here too.
        command.env("HTTPS_PROXY", &self.services);
        for service in ["STS", "SSO", "SSO_OIDC"] {
            command.env(format!("AWS_ENDPOINT_URL_{service}"), &self.services);
        }
        if !self.scratch.read(".aws/config").contains(&self.s3) {
            command.env("AWS_ENDPOINT_URL_S3", &self.s3).env("AWS_ALLOW_HTTP", "true");
        }
        command.envs(variables.iter().copied());
        command
    }

    /// Loads, and tells who signed the requests to S3.
    fn signer(&self, variables: &[(&str, &str)]) -> String {
        let ran = self.scratch.finish(&mut self.command(&["load"], variables), "");
        assert_eq!(ran.code, 0, "{}", ran.stderr);
        Vec::from_iter(std::mem::take(&mut *self.signers.lock().unwrap())).join(", ")
    }

    fn failure(&self, variables: &[(&str, &str)]) -> String {
        let ran = self.scratch.finish(&mut self.command(&["load"], variables), "");
        assert_ne!(ran.code, 0);
        assert!(!ran.stderr.contains("s3cret"), "{}", ran.stderr);
        assert!(self.signers.lock().unwrap().is_empty());
        ran.stderr
    }
}

#[test]
fn the_environment_comes_before_the_named_profile_and_that_before_the_default() {
    let scratch = project();
    let config = "[default]\nregion = eu-west-1\n[profile work]\nregion = eu-north-1\n";
    let user = User::new(&scratch, config, &(keys("default", "usual") + &keys("work", "worker")));
    assert_eq!(user.signer(&[]), "usual eu-west-1");
    assert_eq!(user.signer(&[("AWS_PROFILE", ""), ("AWS_ACCESS_KEY_ID", "")]), "usual eu-west-1");
    assert_eq!(user.signer(&[WORK]), "worker eu-north-1");
    assert_eq!(user.signer(&[("AWS_DEFAULT_PROFILE", "work")]), "worker eu-north-1");
    assert_eq!(user.signer(&[WORK, ("AWS_DEFAULT_REGION", "sa-east-1")]), "worker sa-east-1");
    assert_eq!(user.signer(&[&KEYS_IN_ENVIRONMENT[..], &[WORK]].concat()), "environment eu-north-1");
}

#[test]
fn variables_move_the_files() {
    let scratch = project();
    let user = User::new(&scratch, "[default]\nregion = eu-west-1\n", &keys("default", "usual"));
    scratch.write("other/config", "[default]\nregion = ap-south-1\n");
    scratch.write("other/keys", keys("default", "moved"));
    let moved = [("AWS_CONFIG_FILE", "other/config"), ("AWS_SHARED_CREDENTIALS_FILE", "~/other/keys")];
    assert_eq!(user.signer(&moved), "moved ap-south-1");
}

#[test]
fn a_profile_gives_the_endpoint() {
    let refusing = format!("http://{}", serve(|_| Response::status(403)));
    let for_s3_alone =
        format!("endpoint_url = {refusing}\nservices = own\n[services own]\ns3 =\n  endpoint_url = BUCKET");
    for config in ["endpoint_url = BUCKET", &for_s3_alone] {
        let scratch = project();
        let user = User::new(&scratch, &format!("[default]\n{config}\n"), &keys("default", "usual"));
        assert_eq!(user.signer(&[]), "usual us-east-1");
        assert_has(&user.failure(&[("AWS_ENDPOINT_URL", &refusing), ("AWS_ALLOW_HTTP", "true")]), "403");
    }
}

#[test]
fn a_role_is_assumed_with_the_keys_of_its_source_profile() {
    let scratch = project();
    let config = "[profile work]\nrole_arn = arn:aws:iam::000000000000:role/loader\nsource_profile = base\n";
    let user = User::new(&scratch, config, &keys("base", "base"));
    assert_eq!(user.signer(&[WORK]), "role-of-base us-east-1 token");
}

#[test]
fn single_sign_on_uses_the_token_of_the_last_login() {
    let scratch = project();
    let config = "[profile work]\nsso_session = admin\nsso_account_id = 000000000000\nsso_role_name = loader\n\
                  [sso-session admin]\nsso_region = eu-west-1\nsso_start_url = https://login.invalid/start\n";
    let user = User::new(&scratch, config, "");
    assert_has(&user.failure(&[WORK]), "aws sso login");
    // The file is named for the SHA-1 of the session's name.
    scratch.write(
        ".aws/sso/cache/d033e22ae348aeb5660fc2140aec35850c4da997.json",
        r#"{"accessToken":"login","expiresAt":"3000-01-01T00:00:00Z"}"#,
    );
    assert_eq!(user.signer(&[WORK]), "sso-of-login us-east-1 token");
}

const PROCESS: &str = "[default]\ncredential_process = sh -c 'echo ran >> runs; cat answer.json'\n";

fn write_answer(scratch: &Scratch, key: &str, expiry: &str) {
    let answer = format!(
        r#"{{"Version":1,"AccessKeyId":"{key}","SecretAccessKey":"s3cret","Expiration":"{expiry}"}}"#
    );
    scratch.write("next.json", answer);
    std::fs::rename(scratch.path("next.json"), scratch.path("answer.json")).unwrap();
}

#[test]
fn a_credential_process_runs_once_and_only_if_no_keys_come_before_it() {
    let scratch = project();
    let user = User::new(&scratch, PROCESS, "");
    write_answer(&scratch, "process", "3000-01-01T00:00:00Z");
    assert_eq!(user.signer(&[]), "process us-east-1");
    assert_eq!(user.signer(&KEYS_IN_ENVIRONMENT), "environment us-east-1");
    scratch.write(".aws/credentials", keys("default", "usual"));
    assert_eq!(user.signer(&[]), "usual us-east-1");
    assert_eq!(scratch.read("runs"), "ran\n");
}

#[test]
fn following_renews_credentials_that_have_expired_and_keeps_the_others() {
    let scratch = project();
    let user = User::new(&scratch, PROCESS, "");
    write_answer(&scratch, "old", "2000-01-01T00:00:00Z");
    let following = Running(user.command(&["load", "--follow", "--interval", "20ms"], &[]).spawn().unwrap());
    let has_signed = |signer: &str| user.signers.lock().unwrap().contains(signer);
    wait_until(|| has_signed("old us-east-1"), String::new);
    write_answer(&scratch, "new", "3000-01-01T00:00:00Z");
    wait_until(|| has_signed("new us-east-1"), String::new);

    let runs = scratch.read("runs");
    scratch.write("in/.next", "id,v,seq\n1,b,2\n");
    std::fs::rename(scratch.path("in/.next"), scratch.path("in/2.csv")).unwrap();
    wait_until(|| scratch.run(&["query", "SELECT max(v) FROM dim"]).stdout.contains("\nb"), String::new);
    assert_eq!(following.terminate(), Some(0));
    assert_eq!(scratch.read("runs"), runs);
}

#[test]
fn a_profile_that_gives_no_credentials_is_an_error_and_no_other_identity_is_tried() {
    let scratch = project();
    let config = "[profile work]\ncredential_process = sh -c 'echo the vault is locked >&2; exit 1' s3cret\n";
    let user = User::new(&scratch, config, "");
    assert_has(&user.failure(&[]), "there are no AWS credentials");
    assert_has(
        &user.failure(&[("AWS_PROFILE", "wrok")]),
        "there is no AWS profile `wrok`\nhint: did you mean `work`?",
    );
    assert_has(&user.failure(&[WORK]), "the vault is locked");
    scratch.write(".aws/credentials", "[default]\ns3cret\n");
    assert_has(&user.failure(&[]), "on line 2");
}

#[test]
fn the_hints_about_missing_credentials_and_a_bad_profile_work() {
    let scratch = project();
    let user = User::new(&scratch, "", "[work]\naws_access_key_id\n");
    assert_has(&user.failure(&[]), "correct that line");
    scratch.write(".aws/credentials", keys("work", "worker"));
    assert_has(&user.failure(&[]), "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    assert_has(&user.failure(&[("AWS_PROFILE", "wrok")]), "did you mean `work`");
    assert_has(&user.signer(&[WORK]), "worker");
    assert_has(&user.signer(&KEYS_IN_ENVIRONMENT), "environment");
}
