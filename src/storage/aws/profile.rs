//! The selected profile of `~/.aws/config` and `~/.aws/credentials`.

use aws_config::profile::ProfileSet;
use aws_runtime::env_config::EnvConfigValue;
use aws_runtime::env_config::file::EnvConfigFiles;

use crate::error::{Error, Result, with_causes};
use crate::storage::block_on;
use crate::storage::settings::variable;

/// A profile with any of these says where credentials come from.
const SOURCES_OF_CREDENTIALS: [&str; 5] =
    ["aws_access_key_id", "credential_process", "sso_account_id", "web_identity_token_file", "login_session"];

pub struct Profile(ProfileSet);

impl Profile {
    /// The one that is `chosen`, or else the environment's. Only the default one may be missing.
    pub fn read(chosen: Option<&str>) -> Result<Self> {
        let name = chosen
            .map(str::to_owned)
            .or_else(|| variable("AWS_PROFILE"))
            .or_else(|| variable("AWS_DEFAULT_PROFILE"));
        let profile =
            block_on(Self::read_from(&EnvConfigFiles::default(), name.as_deref().unwrap_or("default")))?;
        match name {
            Some(name) if profile.0.get_profile(&name).is_none() => {
                let mut names: Vec<_> = profile.0.profiles().collect();
                names.sort();
                Err(Error::unknown("AWS profile", &name, names))
            }
            _ => Ok(profile),
        }
    }

    pub async fn read_from(files: &EnvConfigFiles, name: &str) -> Result<Self> {
        let disk = Default::default();
        let environment = Default::default();
        let profiles =
            aws_config::profile::load(&disk, &environment, files, Some(name.to_owned().into())).await;
        profiles.map(Self).map_err(|error| {
            Error::usage(format!("cannot read the AWS profiles: {}", with_causes(&error)))
                .with_hint("correct that line")
        })
    }

    pub fn name(&self) -> &str {
        self.0.selected_profile()
    }

    pub fn has(&self, setting: &str) -> bool {
        self.0.get(setting).is_some()
    }

    pub fn has_credentials(&self) -> bool {
        SOURCES_OF_CREDENTIALS.iter().any(|setting| self.has(setting))
    }

    pub fn assumes_role(&self) -> bool {
        self.has("role_arn") && !self.has("web_identity_token_file")
    }

    pub fn region(&self) -> Option<String> {
        self.value(EnvConfigValue::new().profile("region"))
    }

    /// That of its `services` section, or else its own.
    pub fn s3_endpoint(&self) -> Option<String> {
        let ignore = EnvConfigValue::new()
            .env("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")
            .profile("ignore_configured_endpoint_urls");
        if self.value(ignore).is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return None;
        }
        self.value(EnvConfigValue::new().profile("endpoint_url").service_id("S3"))
    }

    fn value(&self, setting: EnvConfigValue) -> Option<String> {
        let environment = Default::default();
        setting.load(&environment, Some(&self.0)).map(|(value, _)| value.into_owned())
    }
}
