//! The settings of an object store: the environment's, with the caller's storage options laid over them.

use std::collections::HashMap;
use std::hash::Hash;
use std::str::FromStr;

use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

use crate::error::{Error, Result};

/// The one option that object_store does not know. It does what `--profile` does in the AWS CLI.
const AWS_PROFILE: &str = "aws_profile";

/// The caller's options, by their names in lower case. It has no `Debug`, since it holds secrets.
#[derive(Default)]
pub struct StorageOptions(HashMap<String, String>);

impl StorageOptions {
    /// A misspelt name is refused, since the environment's credentials would silently take its place.
    pub fn new(options: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut known = HashMap::new();
        for (name, value) in options {
            let key = name.to_lowercase();
            let is_known = key == AWS_PROFILE
                || key.parse::<AmazonS3ConfigKey>().is_ok()
                || key.parse::<AzureConfigKey>().is_ok()
                || key.parse::<GoogleConfigKey>().is_ok();
            if !is_known {
                return Err(Error::usage(format!("there is no storage option `{name}`"))
                    .with_hint("name it like its environment variable, such as aws_access_key_id"));
            }
            known.insert(key, value);
        }
        Ok(Self(known))
    }

    pub fn aws_profile(&self) -> Option<&str> {
        self.0.get(AWS_PROFILE).map(String::as_str)
    }

    /// Those that are meant for one kind of store.
    pub fn of_store<K: Setting>(&self) -> HashMap<K, String> {
        self.0.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.clone()))).collect()
    }

    /// The same, with what the environment says of everything else.
    pub fn over_environment<K: Setting>(&self) -> HashMap<K, String> {
        lay_over(self.of_store(), from_environment())
    }
}

/// Settings that must come from one place. A session token of the environment's, for example, would
/// spoil the caller's keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Credentials,
    Endpoint,
    Region,
}

/// The name of a setting of one kind of store.
pub trait Setting: FromStr + Copy + Eq + Hash {
    /// How its environment variables begin.
    const PREFIX: &str;
    /// A variable that object_store reads although it lacks the prefix.
    const OTHER_VARIABLE: Option<(&str, Self)>;

    fn group(self) -> Option<Group>;
}

pub fn has_group<K: Setting>(settings: &HashMap<K, String>, group: Group) -> bool {
    settings.keys().any(|key| key.group() == Some(group))
}

/// `None` also for one that is empty, which is how scripts unset a variable.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn from_environment<K: Setting>() -> HashMap<K, String> {
    let mut settings = HashMap::new();
    if let Some((name, key)) = K::OTHER_VARIABLE
        && let Some(value) = variable(name)
    {
        settings.insert(key, value);
    }
    for (name, _) in std::env::vars_os() {
        if let Some(name) = name.to_str().filter(|name| name.starts_with(K::PREFIX))
            && let Ok(key) = name.to_lowercase().parse()
            && let Some(value) = variable(name)
        {
            settings.insert(key, value);
        }
    }
    settings
}

pub fn lay_over<K: Setting>(upper: HashMap<K, String>, mut lower: HashMap<K, String>) -> HashMap<K, String> {
    lower.retain(|key, _| key.group().is_none_or(|group| !has_group(&upper, group)));
    lower.extend(upper);
    lower
}

impl Setting for AmazonS3ConfigKey {
    const PREFIX: &str = "AWS_";
    const OTHER_VARIABLE: Option<(&str, Self)> = None;

    fn group(self) -> Option<Group> {
        match self {
            Self::AccessKeyId
            | Self::SecretAccessKey
            | Self::Token
            | Self::WebIdentityTokenFile
            | Self::RoleArn
            | Self::ContainerCredentialsRelativeUri
            | Self::ContainerCredentialsFullUri
            | Self::ContainerAuthorizationTokenFile
            | Self::SkipSignature => Some(Group::Credentials),
            Self::Endpoint | Self::S3Endpoint => Some(Group::Endpoint),
            Self::Region | Self::DefaultRegion => Some(Group::Region),
            _ => None,
        }
    }
}

impl Setting for AzureConfigKey {
    const PREFIX: &str = "AZURE_";
    const OTHER_VARIABLE: Option<(&str, Self)> = Some(("IDENTITY_ENDPOINT", Self::MsiEndpoint));

    fn group(self) -> Option<Group> {
        match self {
            Self::AccessKey
            | Self::SasKey
            | Self::Token
            | Self::ClientId
            | Self::ClientSecret
            | Self::AuthorityId
            | Self::ObjectId
            | Self::MsiResourceId
            | Self::FederatedTokenFile
            | Self::FabricTokenServiceUrl
            | Self::FabricWorkloadHost
            | Self::FabricSessionToken
            | Self::FabricClusterIdentifier
            | Self::UseAzureCli
            | Self::SkipSignature => Some(Group::Credentials),
            Self::Endpoint | Self::UseEmulator | Self::UseFabricEndpoint => Some(Group::Endpoint),
            _ => None,
        }
    }
}

impl Setting for GoogleConfigKey {
    const PREFIX: &str = "GOOGLE_";
    const OTHER_VARIABLE: Option<(&str, Self)> = Some(("SERVICE_ACCOUNT", Self::ServiceAccount));

    fn group(self) -> Option<Group> {
        match self {
            Self::ServiceAccount
            | Self::ServiceAccountKey
            | Self::ApplicationCredentials
            | Self::SkipSignature => Some(Group::Credentials),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings<K: Setting>(pairs: &[(&str, &str)]) -> HashMap<K, String> {
        let pairs = pairs.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        StorageOptions::new(pairs).unwrap().of_store()
    }

    #[test]
    fn an_option_replaces_its_whole_group_and_nothing_else() {
        let options =
            [("AWS_ACCESS_KEY_ID", "mine"), ("aws_secret_access_key", "mine"), ("endpoint", "mine")];
        let environment = [
            ("aws_access_key_id", "other"),
            ("aws_session_token", "other"),
            ("aws_endpoint_url_s3", "other"),
            ("aws_region", "other"),
        ];
        let expected = [options.as_slice(), &[("aws_region", "other")]].concat();
        assert_eq!(
            lay_over::<AmazonS3ConfigKey>(settings(&options), settings(&environment)),
            settings(&expected)
        );
    }

    #[test]
    fn one_kind_of_azure_credential_replaces_another() {
        let options = settings::<AzureConfigKey>(&[("azure_storage_sas_key", "mine")]);
        let environment = settings(&[("azure_storage_account_key", "other")]);
        assert_eq!(lay_over(options.clone(), environment), options);
    }
}
