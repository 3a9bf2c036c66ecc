//! A client of the Confluent Schema Registry, for topics that hold Avro.
//!
//! In Confluent's wire format, a key or value starts with a zero byte and the id of its schema in four
//! bytes. This module takes that header off and fetches the schema, once for each id.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use crate::config::Template;
use crate::error::{Error, Result, with_causes};
use crate::source::raw_block::{Datum, RegisteredSchema};
use crate::storage::block_on;

const MAX_REFERENCES: usize = 100;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct SchemaRegistry {
    client: reqwest::Client,
    /// A user and password in it are sent as basic authentication.
    url: Url,
    schemas_by_id: RefCell<HashMap<u32, Arc<RegisteredSchema>>>,
}

/// The registry's answer to a request for a schema.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

fn failed(what: impl std::fmt::Display) -> Error {
    Error::storage(format!("cannot read from the schema registry: {what}"))
        .with_hint("check `schema_registry`; credentials go in its URL, as https://${KEY}:${SECRET}@host")
}

/// A secret in base64 often has a `/`, which would end the URL's host. One that is escaped already stays so.
fn with_escaped_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let Some((credentials, address)) = rest.rsplit_once('@') else { return url.into() };
    let credentials =
        credentials.replace('/', "%2F").replace('\\', "%5C").replace('?', "%3F").replace('#', "%23");
    format!("{scheme}://{credentials}@{address}")
}

impl SchemaRegistry {
    pub fn new(url: &Template) -> Result<Self> {
        let url = Url::parse(&with_escaped_credentials(&url.expand()?)).map_err(|error| {
            Error::usage(format!("`schema_registry` is not a URL: {error}"))
                .with_hint("write it like https://registry:8081")
        })?;
        let client = reqwest::Client::builder().timeout(REQUEST_TIMEOUT).build().map_err(failed)?;
        Ok(Self { client, url, schemas_by_id: RefCell::default() })
    }

    /// A key or value with its schema. Bytes without the header are text, as a key often is.
    pub fn datum(&self, bytes: &[u8]) -> Result<Datum> {
        let Some(([0, id @ ..], avro)) = bytes.split_first_chunk::<5>() else {
            return Ok(Datum { bytes: bytes.to_vec(), schema: None });
        };
        let schema = self.schema(u32::from_be_bytes(*id))?;
        Ok(Datum { bytes: avro.to_vec(), schema: Some(schema) })
    }

    fn schema(&self, id: u32) -> Result<Arc<RegisteredSchema>> {
        if let Some(schema) = self.schemas_by_id.borrow().get(&id) {
            return Ok(schema.clone());
        }
        let registered = self.get(&["schemas", "ids", &id.to_string()])?;
        // The registry names only the other languages.
        let language = registered.schema_type.clone().unwrap_or("AVRO".into());
        let mut texts = Vec::new();
        self.add_with_references(registered, &mut Vec::new(), &mut texts)?;
        let schema = Arc::new(RegisteredSchema { language, texts });
        self.schemas_by_id.borrow_mut().insert(id, schema.clone());
        Ok(schema)
    }

    /// Adds the schema to `texts`, after those that it refers to.
    fn add_with_references(
        &self,
        registered: Registered,
        seen: &mut Vec<Reference>,
        texts: &mut Vec<String>,
    ) -> Result<()> {
        for reference in registered.references {
            if seen.len() == MAX_REFERENCES {
                return Err(failed(format!("a schema refers to more than {MAX_REFERENCES} others")));
            }
            if !seen.contains(&reference) {
                seen.push(reference.clone());
                let path = ["subjects", &reference.subject, "versions", &reference.version.to_string()];
                self.add_with_references(self.get(&path)?, seen, texts)?;
            }
        }
        texts.push(registered.schema);
        Ok(())
    }

    fn get(&self, path: &[&str]) -> Result<Registered> {
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| failed("its URL has no host"))?.pop_if_empty().extend(path);
        let request = self.client.get(url);
        let body = block_on(async { request.send().await?.error_for_status()?.bytes().await });
        let body = body.map_err(reqwest::Error::without_url);
        let body = body.map_err(|error| failed(with_causes(&error)).caused_by(error))?;
        serde_json::from_slice(&body).map_err(failed)
    }
}
