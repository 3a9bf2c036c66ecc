//! Where a feed's changes come from: `path`, `kafka`, `postgres` or `delta`.

use super::{Feed, Format, Kafka, Postgres, Template};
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

impl<'a> Source<'a> {
    fn of_postgres(options: &'a Postgres) -> Self {
        if options.slot.is_some() {
            Self::Slot(options)
        } else if options.poll.is_some() {
            Self::Poll(options)
        } else {
            Self::Table(options)
        }
    }
}

/// Where a feed reads, in a form that tells one source from another. It may hold secrets.
pub struct SourceAddress {
    pub text: String,
    /// Whether it starts at the project's folder.
    pub is_relative: bool,
}

impl Feed {
    pub fn source_address(&self) -> Result<SourceAddress> {
        let text = match self.source()? {
            Source::Files(path) | Source::Delta(path) => {
                let text = path.expand()?;
                let is_relative = !text.contains("://") && std::path::Path::new(&text).is_relative();
                return Ok(SourceAddress { text, is_relative });
            }
            Source::Kafka(kafka) => format!("{} {}", kafka.brokers().expand()?, kafka.topic.expand()?),
            Source::Slot(postgres) | Source::Poll(postgres) | Source::Table(postgres) => {
                // The user and the password may change, and say nothing of the source.
                let url = postgres.url.expand()?;
                let rows =
                    self.table.as_ref().or(postgres.query.as_ref()).map(Template::expand).transpose()?;
                format!("{} {}", url.rsplit('@').next().unwrap_or_default(), rows.unwrap_or_default())
            }
        };
        Ok(SourceAddress { text, is_relative: false })
    }

    pub fn source(&self) -> Result<Source<'_>> {
        let mut sources = Vec::new();
        sources.extend(self.path.as_ref().map(Source::Files));
        sources.extend(self.kafka.as_ref().map(Source::Kafka));
        sources.extend(self.postgres.as_ref().map(Source::of_postgres));
        sources.extend(self.delta.as_ref().map(Source::Delta));
        match sources[..] {
            [source] => Ok(source),
            [] => Err(Error::usage("`path` is missing").with_hint(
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
        if matches!(self.format, None | Some(Format::Rows)) {
            self.format = Some(implied);
        }
    }

    /// Has files stand in for the source, as in a test case. For a log that scd reads itself they are
    /// plain rows, with the time in `_time` and `delete` or `truncate` in `_op`.
    pub fn read_files_from(&mut self, path: &str) {
        if matches!(self.format(), Format::Postgres | Format::Delta) {
            let marked = |op: &str, condition: Option<Template>| {
                let alternative = condition.map(|condition| format!(" OR ({condition})")).unwrap_or_default();
                Some(format!("_op = '{op}'{alternative}").as_str().into())
            };
            self.format = Some(Format::Rows);
            self.time.get_or_insert("_time".into());
            self.delete_when = marked("delete", self.delete_when.take());
            self.truncate_when = marked("truncate", self.truncate_when.take());
            self.types.insert("_op".into(), ColumnType::Text);
            self.exclude.0.extend(["_op*".into(), "_time*".into()]);
        }
        if self.postgres.is_some() {
            self.table = None;
        }
        self.path = Some(path.into());
        self.kafka = None;
        self.postgres = None;
        self.delta = None;
    }
}
