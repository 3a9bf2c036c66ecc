//! Before a load writes anything: checks the options of joins and fact tables against the columns of all their feeds.
//!
//! A feed's columns are those of its journal or, on a first load, of a sample of its input. Either may lack a column
//! that the load would bring. So a mistake counts only if it is still there with each feed's whole next batch.
//!
//! Only new options are checked here. A source that changes under old ones stops just the table that it concerns.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::decode::{BlockSource, Demand, NextBlock};
use super::feed_loader::FeedLoader;
use super::input::Input;
use super::{LoadContext, STACK_BYTES};
use crate::config::{Config, Dimension, FeedSelection};
use crate::dimension::DimensionTable;
use crate::error::Result;
use crate::join::KnownFeeds;
use crate::journal::{Appender, JournalSnapshot};
use crate::model::threads::on_new_thread;
use crate::warehouse::{CommandContext, FeedReport, FeedTables, Intent, WriteMode};
use crate::{fact, join};

/// Whatever cannot be opened or read is left for the load itself to report.
pub fn check_joins_and_facts(context: &LoadContext, selections: &[FeedSelection]) -> Result<()> {
    let tables = dependent_tables(context, selections);
    if tables.is_empty() {
        return Ok(());
    }
    on_new_thread(STACK_BYTES, || Preflight::new(context, selections, &tables).check_all(&tables))?
}

/// The joined dimensions and fact tables that the load would update, and the dimensions of those fact tables.
fn dependent_tables(context: &LoadContext, selections: &[FeedSelection]) -> Vec<String> {
    let config = context.command.config;
    let mut tables = config.select_joined(&context.options.names).into_iter().cloned().collect_vec();
    let selected = selections.iter().flat_map(|selection| &selection.dimensions);
    let updated = selected.chain(&tables).cloned().collect_vec();
    for (name, fact) in config.facts() {
        let dimensions = updated.iter().filter(|table| fact.refers_to(table)).cloned().collect_vec();
        if updated.contains(name) || !dimensions.is_empty() {
            tables.extend(dimensions);
            tables.push(name.clone());
        }
    }
    tables.into_iter().unique().collect()
}

/// The names, in lower case, of all feeds that the table's options depend on.
fn feeds_behind(config: &Config, table: &Dimension) -> Vec<String> {
    let dimensions = config.dimensions.iter().filter(|(name, _)| table.refers_to(name));
    let feeds = table.feeds().chain(dimensions.map(|(_, dimension)| &dimension.feed));
    feeds.map(|feed| feed.to_lowercase()).unique().collect()
}

/// How much of a feed's new input has been read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    Sample,
    Batch,
}

struct Preflight<'a, 's> {
    /// That of a dry run of its own.
    context: LoadContext<'a>,
    selections: &'s [FeedSelection],
    known: KnownFeeds,
    /// The feeds whose journals get other columns from a change to `types` or `rename`.
    altered_feeds: Vec<String>,
    extents: HashMap<String, Extent>,
    /// They hold the files of the batches that were read.
    batches: Vec<Appender>,
}

impl<'a, 's> Preflight<'a, 's> {
    fn new(load: &LoadContext<'a>, selections: &'s [FeedSelection], tables: &[String]) -> Self {
        let command = CommandContext {
            mode: WriteMode::DryRun,
            progress: Arc::new(|_, _, _, _| ()),
            dry_run_tables: Arc::default(),
            ..load.command.clone()
        };
        let config = command.config;
        let feeds = tables.iter().flat_map(|name| feeds_behind(config, &config.dimensions[name]));
        let mut preflight = Self {
            context: LoadContext::new(command, load.options),
            selections,
            known: KnownFeeds::new(),
            altered_feeds: Vec::new(),
            extents: HashMap::new(),
            batches: Vec::new(),
        };
        for feed in feeds.unique() {
            // A journal that cannot be opened stays unknown.
            let _ = preflight.open_journal(feed);
        }
        preflight
    }

    fn only_journal(&self, feed: &str) -> Result<FeedSelection> {
        Ok(FeedSelection { feed: self.context.command.config.feed(feed)?.0.clone(), dimensions: Vec::new() })
    }

    fn open_journal(&mut self, feed: String) -> Result<()> {
        let command = &self.context.command;
        let mut report = FeedReport::new(&self.only_journal(&feed)?);
        let mut tables = FeedTables::open(command, &mut report, Intent::Continue)?;
        let stored_columns = tables.journal.schema().clone();
        tables.prepare(command, &mut report)?;
        if *tables.journal.schema() != stored_columns {
            self.altered_feeds.push(feed.clone());
        }
        if tables.journal.state().is_some() {
            self.known.insert(feed, tables.journal.snapshot());
        }
        Ok(())
    }

    fn check_all(&mut self, tables: &[String]) -> Result<()> {
        let config = self.context.command.config;
        let new_tables: Vec<_> =
            tables.par_iter().filter(|name| has_new_rules(config, name).unwrap_or(false)).collect();
        for name in tables {
            let table = &config.dimensions[name];
            let feeds = feeds_behind(config, table);
            let has_new_options = new_tables.iter().any(|new| *new == name || table.refers_to(new))
                || feeds.iter().any(|feed| self.altered_feeds.contains(feed));
            if has_new_options {
                self.check_table(table, &feeds).map_err(|error| error.at(table.heading(name)))?;
            }
        }
        Ok(())
    }

    fn check_table(&mut self, table: &Dimension, feeds: &[String]) -> Result<()> {
        for feed in feeds {
            if !self.known.contains_key(feed) {
                self.read(feed, Extent::Sample);
            }
        }
        if self.check_with_known_feeds(table).is_ok() {
            return Ok(());
        }
        for feed in feeds {
            self.read(feed, Extent::Batch);
        }
        self.check_with_known_feeds(table)
    }

    fn check_with_known_feeds(&self, table: &Dimension) -> Result<()> {
        let config = self.context.command.config;
        let rules = table.rules(config.feed(&table.feed)?.1)?;
        if table.is_fact() {
            fact::check_options(config, &table.feed, &rules, &self.known)
        } else {
            join::check_options(&table.feed, &rules, &self.known)
        }
    }

    /// Adds so much of the feed's new input to what is known of it, if it is being loaded.
    fn read(&mut self, feed: &str, extent: Extent) {
        let is_loaded = self.selections.iter().any(|selection| selection.feed.to_lowercase() == feed);
        if !is_loaded || self.extents.get(feed).is_some_and(|earlier| *earlier >= extent) {
            return;
        }
        self.extents.insert(feed.into(), extent);
        match self.changes_with_input(feed, extent) {
            Ok(Some(changes)) if changes.state().last_change_id > 0 => {
                self.known.insert(feed.into(), changes);
            }
            // Its input may have what its journal lacks.
            _ => {
                self.known.remove(feed);
            }
        }
    }

    /// `None` if the input cannot be read, or not twice.
    fn changes_with_input(&mut self, feed: &str, extent: Extent) -> Result<Option<JournalSnapshot>> {
        let context = LoadContext { takes_sample: extent == Extent::Sample, ..self.context.clone() };
        let selection = self.only_journal(feed)?;
        if context.command.config.standard_input_feed(std::slice::from_ref(&selection))?.is_some() {
            return Ok(None);
        }
        let mut loaders = [FeedLoader::new(selection)];
        loaders[0].open(&context);
        let mut input = Input::new(1);
        input.begin_round();
        let Some((_, batch)) = input.next_batch(&context, &mut loaders) else {
            return Ok(loaders[0].tables().map(|tables| tables.journal.snapshot()));
        };
        let mut appender = batch.into_appender();
        appender.spill()?;
        let added = appender.flush()?;
        let changes = appender.base().together_with(&added);
        self.batches.push(appender);
        Ok(Some(changes))
    }
}

/// Whether the table is yet to be made, or was made under other rules.
fn has_new_rules(config: &Config, name: &str) -> Result<bool> {
    let options = config.dimension(name)?.1;
    let rules = options.rules(config.feed(&options.feed)?.1)?;
    let table = DimensionTable::open(&config.dimension_location(name)?)?;
    Ok(table.state().is_none_or(|state| state.rules != rules))
}

/// The blocks of a source up to the first that has a change.
pub struct Sample<'a>(pub &'a mut dyn BlockSource);

impl BlockSource for Sample<'_> {
    fn next_block(&mut self, demand: Demand) -> Result<NextBlock> {
        if demand.held_bytes > 0 { Ok(NextBlock::End) } else { self.0.next_block(demand) }
    }
}
