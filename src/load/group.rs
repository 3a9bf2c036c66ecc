//! The feeds that are read together: one alone, or all that share a slot. This runs their rounds, and
//! decides when one must start over.

use super::LoadContext;
use super::feed_loader::FeedLoader;
use super::input::Input;
use super::pipeline::load_feeds;
use crate::config::FeedSelection;
use crate::error::ErrorKind;
use crate::warehouse::{Attempt, FeedReport, FeedTables, until_finished, wait_for_lease_holder};

pub struct SourceGroup<'a> {
    feeds: Vec<FeedLoader<'a>>,
    input: Input<'a>,
    /// As of the last round.
    needs_new_configuration: bool,
}

impl<'a> SourceGroup<'a> {
    pub fn new(selections: Vec<FeedSelection>) -> Self {
        Self {
            input: Input::new(selections.len()),
            feeds: selections.into_iter().map(FeedLoader::new).collect(),
            needs_new_configuration: false,
        }
    }

    /// Loads up to where the source stands now. Tables and connections stay open for the next round.
    pub fn load_round(&mut self, context: &LoadContext<'a>) -> Vec<FeedReport> {
        until_finished(|| {
            load_feeds(context, &mut self.feeds, &mut self.input);
            if !self.is_worth_another_attempt(context) {
                return Attempt::Finished;
            }
            self.close();
            for feed in &self.feeds {
                if let Ok(journal) = context.command.journal_location(&feed.selection().feed) {
                    wait_for_lease_holder(&journal, || context.is_stopping());
                }
            }
            Attempt::StartOver
        });
        if !context.will_go_on()
            && let Err(error) = self.input.finish()
        {
            self.feeds[0].report_mut().warn(error.message().into());
        }
        self.needs_new_configuration = self.feeds.iter().all(FeedLoader::needs_new_configuration);
        self.feeds.iter_mut().map(|feed| feed.end_round(context)).collect()
    }

    /// Whether further rounds would be of no use to any of the feeds.
    pub fn needs_new_configuration(&self) -> bool {
        self.needs_new_configuration
    }

    fn is_worth_another_attempt(&mut self, context: &LoadContext<'a>) -> bool {
        if !self.input.can_read_again() {
            return false;
        }
        let has_lost_race = self.feeds.iter().any(|feed| feed.report().has_failed_with(ErrorKind::Conflict));
        let passes_over_gap = self.input.accept_gaps(&self.feeds);
        has_lost_race || passes_over_gap || self.has_freed_space(context)
    }

    /// A write may have failed because the disk is full of files that have expired.
    fn has_freed_space(&self, context: &LoadContext<'a>) -> bool {
        let mut deleted = 0;
        for feed in &self.feeds {
            if feed.report().errors().any(|(_, error)| error.is_failed_write()) {
                deleted +=
                    FeedTables::free_space(&context.command, feed.selection()).into_values().sum::<usize>();
            }
        }
        deleted > 0
    }

    /// Has the next attempt open everything anew, and so try again what has failed.
    pub fn close(&mut self) {
        self.input.close();
        for feed in &mut self.feeds {
            feed.close();
        }
    }
}
