//! Where the settings of S3 come from, in the order of the AWS CLI.
//!
//! object_store knows keys, web identities, and the roles of containers and instances. This adds the
//! profiles of `~/.aws/config` and `~/.aws/credentials`, which the AWS SDK reads.

mod credentials;
mod profile;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

use self::credentials::ProfileCredentials;
use self::profile::Profile;
use super::settings::{Group, StorageOptions, from_environment, has_group, lay_over, variable};
use crate::error::{Error, Result};

type Settings = HashMap<Key, String>;

/// Makes builders that share their profile's credentials.
#[derive(Default)]
pub struct S3Builders {
    credentials: OnceLock<Arc<ProfileCredentials>>,
}

impl S3Builders {
    pub fn builder(&self, options: &StorageOptions) -> Result<AmazonS3Builder> {
        let mut environment: Settings = from_environment();
        if options.aws_profile().is_some() {
            // As with `--profile`. AWS_PROFILE, in contrast, gives way to keys in the environment.
            for key in [Key::AccessKeyId, Key::SecretAccessKey, Key::Token, Key::WebIdentityTokenFile] {
                environment.remove(&key);
            }
        }
        let given = options.of_store();
        let has_given_credentials = has_group(&given, Group::Credentials);
        let mut settings = lay_over(given, environment);
        let needs_credentials = !has_given_credentials && !has_keys(&settings) && !is_anonymous(&settings);

        let mut builder = AmazonS3Builder::new();
        if needs_credentials || !has_group(&settings, Group::Region) || !has_group(&settings, Group::Endpoint)
        {
            let profile = Profile::read(options.aws_profile())?;
            add_region_and_endpoint(&profile, &mut settings);
            if needs_credentials && is_source_of_credentials(&profile, &settings) {
                let region = settings.get(&Key::Region).or(settings.get(&Key::DefaultRegion));
                let credentials = || Arc::new(ProfileCredentials::new(profile.name(), region.cloned()));
                builder = builder.with_credentials(self.credentials.get_or_init(credentials).clone());
            } else if needs_credentials {
                check_has_own_identity(&settings)?;
            }
        }
        Ok(settings.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value)))
    }
}

/// Half a pair counts, so that object_store reports the missing half.
fn has_keys(settings: &Settings) -> bool {
    settings.contains_key(&Key::AccessKeyId) || settings.contains_key(&Key::SecretAccessKey)
}

/// These are the spellings of "false" that object_store takes.
fn is_anonymous(settings: &Settings) -> bool {
    let is_false = |value: &String| ["0", "false", "off", "no", "n"].contains(&value.to_lowercase().as_str());
    settings.get(&Key::SkipSignature).is_some_and(|value| !is_false(value))
}

fn has_web_identity(settings: &Settings) -> bool {
    settings.contains_key(&Key::WebIdentityTokenFile) && settings.contains_key(&Key::RoleArn)
}

fn add_region_and_endpoint(profile: &Profile, settings: &mut Settings) {
    if !has_group(settings, Group::Region)
        && let Some(region) = profile.region()
    {
        settings.insert(Key::Region, region);
    }
    if !has_group(settings, Group::Endpoint)
        && let Some(endpoint) = profile.s3_endpoint()
    {
        // The AWS CLI needs no further consent for an http:// endpoint.
        if endpoint.starts_with("http://") {
            settings.entry(Key::Client(ClientConfigKey::AllowHttp)).or_insert("true".into());
        }
        settings.insert(Key::Endpoint, endpoint);
    }
}

/// A web identity in the environment comes after a profile's role, and before its other credentials.
fn is_source_of_credentials(profile: &Profile, settings: &Settings) -> bool {
    profile.assumes_role() || (profile.has_credentials() && !has_web_identity(settings))
}

/// object_store asks the instance metadata service last, and does not know the variable that forbids it.
fn check_has_own_identity(settings: &Settings) -> Result<()> {
    let has_container_role = settings.contains_key(&Key::ContainerCredentialsRelativeUri)
        || (settings.contains_key(&Key::ContainerCredentialsFullUri)
            && settings.contains_key(&Key::ContainerAuthorizationTokenFile));
    let may_ask_instance =
        !variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if has_web_identity(settings) || has_container_role || may_ask_instance {
        return Ok(());
    }
    Err(Error::storage("there are no AWS credentials")
        .with_hint("set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"))
}
