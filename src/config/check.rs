//! Refuses options that are missing or do not go together, before anything is read.

use super::{Bootstrap, Config, Csv, Dimension, Feed, Format, OnDelete, Source, Template};
use crate::error::{Error, Result};
use crate::model::expression::Expression;
use crate::rules::DimensionType;

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        if self.feeds.is_empty() && self.dimensions.is_empty() && self.tables.is_empty() {
            return Err(Error::usage("there is no feed")
                .with_hint("add a [feeds.NAME] section, or have `scd init SAMPLE` write the file"));
        }
        check_names(self.feeds.keys())?;
        check_names(self.dimensions.keys().chain(self.tables.keys()))?;
        for (name, dimension) in self.dimensions.iter().filter(|(_, table)| !table.is_fact()) {
            dimension.check(self).map_err(|error| error.at(format!("[dimensions.{name}]")))?;
        }
        for (name, feed) in &self.feeds {
            let needs_times =
                self.dimensions.values().any(|dimension| dimension.reads(name) && dimension.needs_times());
            let locate = |error: Error| error.at(format!("[feeds.{name}]"));
            feed.check(needs_times).map_err(locate)?;
            self.check_owner(feed).map_err(locate)?;
        }
        Ok(())
    }

    fn check_owner(&self, feed: &Feed) -> Result<()> {
        let Some(owner) = &feed.owned_by else { return Ok(()) };
        if self.feed(&owner.feed)?.1.key.len() != owner.key.len() {
            return Err(Error::usage(format!(
                "`owned_by` needs one column for each in the key of `{}`",
                owner.feed
            ))
            .with_hint("write owned_by = { feed = \"customers\", key = [\"customer_id\"] }"));
        }
        // A chain of owners that is longer than the list of feeds has met one of them twice.
        let mut owned = feed;
        for _ in 0..self.feeds.len() {
            let Some(owner) = &owned.owned_by else { return Ok(()) };
            // An unknown name is reported with the feed that has it.
            let Ok((_, owning_feed)) = self.feed(&owner.feed) else { return Ok(()) };
            owned = owning_feed;
        }
        refuse("`owned_by` goes round in a circle", "one of the feeds must have no owner")
    }
}

fn refuse(message: &str, hint: &str) -> Result<()> {
    Err(Error::usage(message).with_hint(hint))
}

/// Names become folders and SQL tables, so they are kept plain and distinct.
fn check_names<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for name in names {
        let is_plain = name.starts_with(char::is_alphanumeric)
            && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        if !is_plain || name.len() > 200 {
            return Err(Error::usage(format!("{name:?} cannot name a feed, dimension or table"))
                .with_hint("start with a letter, and use only letters, digits, _ and -"));
        }
        if !seen.insert(name.to_lowercase()) {
            return Err(Error::usage(format!("the name `{name}` is used twice"))
                .with_hint("names ignore letter case; change one"));
        }
    }
    Ok(())
}

impl Dimension {
    /// Whether its rows depend on telling the times of a key's changes apart.
    fn needs_times(&self) -> bool {
        self.kind != Some(DimensionType::One) || !self.previous.is_empty()
    }

    fn check(&self, config: &Config) -> Result<()> {
        if self.feed.is_empty() {
            return Err(
                Error::usage("`feed` is missing").with_hint("name the feed that fills this dimension")
            );
        }
        self.check_shape(config.feed(&self.feed)?.1)?;
        self.properties()?;
        // A variable need not be set before the dimension is loaded.
        if let Some(condition) = self.apply_when.as_ref().filter(|condition| condition.expand().is_ok()) {
            Expression::parse("apply_when", condition)?.check_repeatable()?;
        }
        match self.kind {
            None => Err(Error::usage("`type` is missing").with_hint(
                "type = 2 keeps every version, 1 the current row, and 3 that and previous values",
            )),
            Some(DimensionType::Three) if self.previous.is_empty() => Err(Error::usage(
                "Type 3 needs `previous`",
            )
            .with_hint("list the columns whose previous value to keep, such as previous = [\"plan\"]")),
            Some(DimensionType::One | DimensionType::Three) if !self.current.is_empty() => {
                Err(Error::usage("`current` is for Type 2")
                    .with_hint("every row of this dimension is current; remove the option"))
            }
            Some(_) => Ok(()),
        }
    }
}

impl Feed {
    fn check(&self, needs_times: bool) -> Result<()> {
        self.source()?;
        self.epoch_starts()?;
        if self.format.is_none() && self.postgres.is_none() {
            return refuse(
                "`format` is missing",
                "use \"rows\" for one change per record, \"extract\" for whole tables, or \"debezium\"",
            );
        }
        self.check_key()?;
        self.check_source()?;
        if self.format() == Format::Extract {
            self.check_extract()?;
        } else if self.extract_by.is_some() || !self.scope.is_empty() {
            return refuse(
                "`scope` and `extract_by` are for extracts",
                "remove the option, or set format = \"extract\"",
            );
        } else {
            self.check_order(needs_times)?;
        }
        self.csv.check()?;
        self.bootstrap.iter().try_for_each(Bootstrap::check)
    }

    fn check_key(&self) -> Result<()> {
        if self.key.is_empty() {
            return refuse(
                "`key` is missing",
                "list the columns that identify a row, such as key = [\"id\"]",
            );
        }
        if self.key.canonical().len() < self.key.len() {
            return refuse("`key` names a column twice", "list each column once");
        }
        let excluded = self.exclude.patterns("exclude")?;
        if let Some(name) = self.key.iter().find(|name| excluded.matches(name)) {
            return refuse(
                &format!("`exclude` covers the key column `{name}`"),
                "a key must be stored; `derive` can hash it first",
            );
        }
        Ok(())
    }

    fn check_order(&self, needs_times: bool) -> Result<()> {
        // A Kafka message has a time and an offset of its own.
        if self.time.is_some() || self.kafka.is_some() {
            return Ok(());
        }
        let has_no_times = match self.format() {
            Format::Rows => self.sequence.len() > 1,
            format => format == Format::SqlServer,
        };
        if has_no_times && needs_times {
            return refuse(
                "`time` is missing, so all the changes of one load would count as one instant",
                "name the column that says when each change happened; to accept that loss, use time = \"now()\"",
            );
        }
        Ok(())
    }

    fn check_extract(&self) -> Result<()> {
        if !self.sequence.is_empty() || self.truncate_when.is_some() {
            return refuse(
                "an extract takes no `sequence` or `truncate_when`",
                "extracts go by their times; for files of changes, use format = \"rows\"",
            );
        }
        // A variable need not be set before the feed is loaded.
        if let Some(time) = self.time.as_ref().filter(|time| time.expand().is_ok())
            && Expression::parse("time", time)?.check_repeatable().is_err()
        {
            return refuse(
                "in an extract, `time` must say when a row last changed",
                "remove it; an extract whose name has no date takes the time of its load by itself",
            );
        }
        if self.extract_by.is_some() && self.path.is_none() {
            return refuse("`extract_by` is for files", "remove it; each load reads the table as it is then");
        }
        let excluded = self.exclude.patterns("exclude")?;
        if let Some(name) = self.scope.iter().find(|name| excluded.matches(name)) {
            return refuse(
                &format!("`exclude` covers `{name}`, which is in `scope`"),
                "the journal must have it; to keep it out of a dimension, list it in `noise` instead",
            );
        }
        if self.scope.canonical().len() < self.scope.len() {
            return refuse("`scope` names a column twice", "list each column once");
        }
        let key_has_scope = self.scope.iter().all(|name| self.key.has(name));
        if self.on_delete == OnDelete::Forget && !key_has_scope {
            return refuse(
                "with on_delete = \"forget\", a key that moves to another `scope` would be erased on its way",
                "remove `on_delete`, and erase keys with `scd forget`",
            );
        }
        if self.on_delete == OnDelete::Forget && self.max_deletes.is_none() {
            return refuse(
                "with on_delete = \"forget\", an extract that is cut short would erase history for good",
                "set `max_deletes` to the most keys that one extract may erase, such as max_deletes = 100",
            );
        }
        Ok(())
    }

    fn check_source(&self) -> Result<()> {
        let format = self.format();
        let blank = Template::default();
        match self.source()? {
            Source::Kafka(kafka) if kafka.brokers.is_empty() || kafka.topic == blank => refuse(
                "`kafka` needs `brokers` and `topic`",
                "write kafka = { brokers = \"host:9092\", topic = \"crm.public.customers\" }",
            ),
            Source::Kafka(_) if format == Format::Extract => {
                refuse("a topic cannot be an extract", "for plain rows, use format = \"rows\"")
            }
            Source::Slot(postgres) | Source::Poll(postgres) | Source::Table(postgres)
                if postgres.url == blank =>
            {
                refuse("`postgres` needs `url`", "write url = \"${DATABASE_URL}\", and set that variable")
            }
            Source::Slot(postgres)
                if postgres.poll.is_some() || postgres.query.is_some() || postgres.lookback.is_some() =>
            {
                refuse(
                    "`slot` reads the log, and so takes no `poll`, `lookback` or `query`",
                    "keep one of the two ways",
                )
            }
            Source::Slot(postgres) if postgres.publication.is_none() || self.table.is_none() => refuse(
                "`slot` needs a `publication` beside it, and the feed's `table`",
                "make one with CREATE PUBLICATION scd FOR TABLE ..., and name it",
            ),
            Source::Slot(_) | Source::Delta(_) if !matches!(format, Format::Postgres | Format::Delta) => {
                refuse("this source has a format of its own", "remove `format`")
            }
            Source::Poll(postgres) | Source::Table(postgres)
                if postgres.query.is_some() == self.table.is_some() =>
            {
                refuse(
                    "`postgres` needs either the feed's `table` or a `query`",
                    "write table = \"public.customers\"",
                )
            }
            Source::Slot(_) | Source::Poll(_) | Source::Table(_) | Source::Delta(_)
                if self.unwrap.is_some() =>
            {
                refuse(
                    "`unwrap` is for files and Kafka",
                    "remove it, and take values out of a column by their paths, as in derive = { name = \"body.name\" }",
                )
            }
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

impl Bootstrap {
    fn check(&self) -> Result<()> {
        if self.time.is_some() && self.inclusive_end.is_some() {
            return refuse("a bootstrap with `time` has no ends", "remove `inclusive_end`");
        }
        if self.time.is_some() && self.keep_ids {
            return refuse(
                "`keep_ids` is for a history, and a bootstrap with `time` is a dump",
                "give it `valid_from`, `valid_to` and `id` in place of `time`",
            );
        }
        let has_history_option = self.valid_from.is_some() || self.valid_to.is_some() || self.id.is_some();
        let is_dump = self.time.is_some() && !has_history_option;
        let is_history = self.time.is_none() && self.valid_from.is_some() && self.valid_to.is_some();
        if !is_dump && !is_history {
            return refuse(
                "`bootstrap` needs either `time`, or both `valid_from` and `valid_to`",
                "for a dump of the table, write bootstrap = { path = \"dump.parquet\", time = 2026-01-01T00:00:00Z }",
            );
        }
        Ok(())
    }
}

impl Csv {
    fn check(&self) -> Result<()> {
        if self.delimiter.is_some_and(|delimiter| !delimiter.is_ascii() || "\"\r\n".contains(delimiter)) {
            return Err(Error::usage("`csv.delimiter` must be one ASCII character")
                .with_hint("write a tab as \"\\t\""));
        }
        if self.escape.is_some_and(|escape| !escape.is_ascii_punctuation() || Some(escape) == self.delimiter)
        {
            return refuse(
                "`csv.escape` must be one punctuation mark, other than the delimiter",
                r#"write a backslash as "\\""#,
            );
        }
        if self.decimal.is_some_and(|mark| !".,".contains(mark)) {
            return Err(Error::usage("`csv.decimal` must be \".\" or \",\"")
                .with_hint("name the mark before the fraction"));
        }
        self.encoding()?;
        Ok(())
    }
}
