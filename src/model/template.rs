//! Strings that may read the environment.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// A string in which `${NAME}` stands for that environment variable. It is read only when the value
/// is needed, and messages show the template, so a secret in the variable stays out of them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Template(String);

impl Template {
    pub fn expand(&self) -> Result<String> {
        self.expand_with(|name| std::env::var(name).ok())
    }

    /// The text with each `${NAME}` still in it.
    pub fn as_written(&self) -> &str {
        &self.0
    }

    fn expand_with(&self, variable: impl Fn(&str) -> Option<String>) -> Result<String> {
        let mut expanded = String::new();
        let mut rest = self.0.as_str();
        while let Some((before, reference)) = rest.split_once("${")
            && let Some((name, after)) = reference.split_once('}')
        {
            let value = variable(name).ok_or_else(|| {
                Error::usage(format!("the environment variable {name} is not set, and \"{self}\" needs it"))
                    .with_hint(format!("set it with `export {name}=...`"))
            })?;
            expanded.extend([before, &value]);
            rest = after;
        }
        Ok(expanded + rest)
    }
}

impl From<&str> for Template {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl std::fmt::Display for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_read_once_and_must_be_set() {
        let variable = |name: &str| if name == "SITE" { Some("${oslo}".to_owned()) } else { None };
        assert_eq!(Template::from("s3://${SITE}/$x").expand_with(variable).unwrap(), "s3://${oslo}/$x");
        assert!(Template::from("${OTHER}").expand_with(variable).unwrap_err().message().contains("OTHER"));
    }
}
