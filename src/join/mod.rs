//! Joined dimensions: works out each key's joined states from several feeds, and journals what differs.
//!
//! ```text
//! customer   s@1                 t@6
//! segment s        Small@2  Slight@4      Unused@8
//! segment t                      Top@6
//! joined     s,NULL@1  s,Small@2  s,Slight@4  t,Top@6
//! ```
//!
//! The joined states are the changes of a journal of the dimension's own. So the rules, the writer and
//! the commands treat a joined dimension as any other. A late change in a feed leads to a *correction*
//! there: a later change at the same instant, which takes the place and the id of the earlier one.
//!
//! Start at [`update`]. It finds the [`affected`] keys. Most are a [`continuation`] of their last state. The
//! [`joiner`] works the others out a range at a time, reading each feed through a [`source`]. What a join means is in [`plan`], [`matches`],
//! [`timeline`] and [`difference`], which do no I/O.
//!
//! A retraction or an erasure in one of the [`feeds`] first needs a [`repair`] of the journal.

mod affected;
mod check;
mod comparison;
mod continuation;
mod difference;
mod feeds;
mod joined_range;
mod joined_rows;
mod joiner;
mod key_sets;
mod matches;
mod plan;
mod repair;
mod source;
mod timeline;
mod update;

pub use self::check::{KnownFeeds, check_feed_columns, check_options};
pub use self::comparison::{Side, check_text_has_numbers, check_types, comparable_with};
pub use self::feeds::JoinedFeeds;
pub use self::plan::{CAUSE_FEED, CAUSE_ID};
pub use self::update::{JoinOptions, Reach};
