//! Where a feed's changes come from: `path`, `kafka`, `postgres` or `delta`.

use std::time::Duration;

use serde::Deserialize;

use super::{Feed, Format, Template};
use crate::error::{Error, Result};
use crate::model::names::Names;
use crate::model::types::ColumnType;

/// The options of which a feed has exactly one.
pub(super) const OPTIONS: [&str; 4] = ["path", "kafka", "postgres", "delta"];

#[derive(Debug, Clone, Copy)]
pub enum Source<'a> {
    Files(&'a Template),
    Kafka(&'a Kafka),
    /// PostgreSQL's log.
    Slot(&'a Postgres),
    /// The rows of a PostgreSQL table whose `poll` column has risen.
    Poll(&'a Postgres),
    /// All rows of a PostgreSQL table, as an extract.
    Table(&'a Postgres),
    Delta(&'a Template),
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kafka {
    brokers: Names,
    pub topic: Template,
    pub schema_registry: Option<Template>,
    properties: toml::Table,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Postgres {
    pub url: Template,
    pub slot: Option<Template>,
    pub publication: Option<Template>,
    pub poll: Option<String>,
    #[serde(with = "humantime_serde")]
    pub lookback: Option<Duration>,
    pub query: Option<Template>,
}

impl Kafka {
    pub fn brokers(&self) -> Template {
        self.brokers.join(",").as_str().into()
    }

    /// librdkafka's settings. TOML reads `sasl.username` without quotes as nested tables.
    pub fn properties(&self) -> Result<Vec<(String, String)>> {
        let mut waiting: Vec<_> = self.properties.iter().map(|(name, value)| (name.clone(), value)).collect();
        let mut flat = Vec::new();
        while let Some((name, value)) = waiting.pop() {
            match value {
                toml::Value::Table(parts) => {
                    waiting.extend(parts.iter().map(|(part, value)| (format!("{name}.{part}"), value)))
                }
                toml::Value::String(text) => flat.push((name, Template::from(text.as_str()).expand()?)),
                other => flat.push((name, other.to_string())),
            }
        }
        Ok(flat)
    }
}

impl Feed {
    pub fn source(&self) -> Result<Source<'_>> {
        match (&self.path, &self.kafka, &self.postgres, &self.delta) {
            (Some(path), None, None, None) => Ok(Source::Files(path)),
            (None, Some(kafka), None, None) => Ok(Source::Kafka(kafka)),
            (None, None, Some(own), None) if own.slot.is_some() => Ok(Source::Slot(own)),
            (None, None, Some(own), None) if own.poll.is_some() => Ok(Source::Poll(own)),
            (None, None, Some(own), None) => Ok(Source::Table(own)),
            (None, None, None, Some(url)) => Ok(Source::Delta(url)),
            (None, None, None, None) => Err(Error::usage("`path` is missing").with_hint(
                "name a file, folder, glob or URL, or \"-\" for standard input; or give `kafka`, `postgres` or `delta`",
            )),
            _ => Err(Error::usage("a feed has only one of `path`, `kafka`, `postgres` and `delta`")
                .with_hint("give each source a feed of its own")),
        }
    }

    /// Fills in what the source says by itself.
    pub(super) fn complete(&mut self) {
        let implied = match self.source() {
            Ok(Source::Slot(_)) => Format::Postgres,
            Ok(Source::Delta(_)) => Format::Delta,
            Ok(Source::Poll(Postgres { poll: Some(column), .. })) => {
                if self.sequence.is_empty() {
                    self.sequence = Names(vec![self.renamed(column).to_owned()]);
                }
                Format::Rows
            }
            _ => return,
        };
        self.format = self.format.filter(|format| *format != Format::Rows).or(Some(implied));
    }

    /// Has files stand in for the source, as in a test case. For a log that scd reads itself they are
    /// plain rows, with the time in `_time` and `delete` or `truncate` in `_op`.
    pub fn read_files_from(&mut self, path: &str) {
        if matches!(self.format(), Format::Postgres | Format::Delta) {
            let marked = |op: &str, own: Option<Template>| {
                let own = own.map(|own| format!(" OR ({own})")).unwrap_or_default();
                Some(format!("_op = '{op}'{own}").as_str().into())
            };
            self.format = Some(Format::Rows);
            self.time.get_or_insert("_time".into());
            self.delete_when = marked("delete", self.delete_when.take());
            self.truncate_when = marked("truncate", self.truncate_when.take());
            self.types.insert("_op".into(), ColumnType::Text);
            self.exclude.0.extend(["_op*".into(), "_time*".into()]);
        }
        self.table.take_if(|_| self.postgres.is_some());
        (self.path, self.kafka, self.postgres, self.delta) = (Some(path.into()), None, None, None);
    }

    pub(super) fn check_source(&self) -> Result<()> {
        let refuse = |message: &str, hint: &str| Err(Error::usage(message).with_hint(hint));
        let (source, format, blank) = (self.source()?, self.format(), Template::default());
        match source {
            Source::Kafka(own) if own.brokers.is_empty() || own.topic == blank => refuse(
                "`kafka` needs `brokers` and `topic`",
                "write kafka = { brokers = \"host:9092\", topic = \"crm.public.customers\" }",
            ),
            Source::Kafka(_) if format == Format::Extract => {
                refuse("a topic cannot be an extract", "for plain rows, use format = \"rows\"")
            }
            Source::Slot(own) | Source::Poll(own) | Source::Table(own) if own.url == blank => {
                refuse("`postgres` needs `url`", "write url = \"${DATABASE_URL}\", and set that variable")
            }
            Source::Slot(own) if own.poll.is_some() || own.query.is_some() || own.lookback.is_some() => {
                refuse(
                    "`slot` reads the log, and so takes no `poll`, `lookback` or `query`",
                    "keep one of the two ways",
                )
            }
            Source::Slot(own) if own.publication.is_none() || self.table.is_none() => refuse(
                "`slot` needs a `publication` beside it, and the feed's `table`",
                "make one with CREATE PUBLICATION scd FOR TABLE ..., and name it",
            ),
            Source::Slot(_) | Source::Delta(_) if !matches!(format, Format::Postgres | Format::Delta) => {
                refuse("this source has a format of its own", "remove `format`")
            }
            Source::Poll(own) | Source::Table(own) if own.query.is_some() == self.table.is_some() => refuse(
                "`postgres` needs either the feed's `table` or a `query`",
                "write table = \"public.customers\"",
            ),
            Source::Poll(_) if format != Format::Rows => {
                refuse("polling reads plain rows", "remove `format`")
            }
            Source::Table(_) if format != Format::Extract => refuse(
                "nothing says how to read the database",
                "give `postgres` a `slot` and `publication`, or a `poll` column; or set format = \"extract\"",
            ),
            _ if self.table.is_some() && self.postgres.is_none() && !format.has_envelope() => refuse(
                "`table` needs a format whose records name their table",
                "narrow `path` to this table's files",
            ),
            _ => Ok(()),
        }
    }
}
