//! Feeds whose changes and ends lie ahead of the clock, which then catches up with them.

use fastrand::Rng;

use super::feed::{Feed, Style};
use super::generate::{Ties, deliver, dimensions, history};
use super::reference::{Action, Change, arrivals};
use super::seeds;
use super::tables::{Table, create_project};
use crate::support::{Scratch, load};

/// The generated changes begin about a minute after this, and span two more.
const FIRST_LOAD: i64 = 1_699_999_940;
const LAST_LOAD: i64 = 1_700_000_200;

#[test]
fn each_load_applies_what_has_fallen_due() {
    for seed in seeds(36..42) {
        let style = [Style::Rows, Style::Partial, Style::KeyChanges][seed as usize / 2 % 3];
        check(Feed::varied(style, seed), seed);
    }
}

fn check(feed: Feed, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut dimensions = dimensions(&mut random, feed);
    let has_ends = random.u8(..3) > 0;
    for dimension in &mut dimensions {
        dimension.shape.has_ends = has_ends;
    }
    let changes = history(&mut random, feed, Ties::Never);
    let scratch = Scratch::empty();
    let mut project = create_project(&scratch, feed, &dimensions, &mut random);
    let mut waiting = deliver(&mut random, &changes).into_iter();
    let mut loads = vec![first_batch(feed, &changes)];
    scratch.write("in/0.jsonl", feed.lines(&loads[0]));

    let mut now = FIRST_LOAD;
    while now < LAST_LOAD {
        project = project.with_clock(chrono::DateTime::from_timestamp(now, 0).unwrap());
        load(&project);
        for (number, dimension) in dimensions.iter_mut().enumerate() {
            dimension.shape.now = Some(now);
            let expected = Table::expected(feed, &arrivals(&loads), dimension);
            let context = format!("seed {seed}, at {now}, {feed:?}, {dimension:?}");
            Table::stored(&scratch.project(), number).assert_is(&expected, &context);
        }
        now += random.i64(1..40);
        if random.u8(..3) > 0
            && let Some(batch) = waiting.next()
        {
            scratch.write(&format!("in/{}.jsonl", loads.len()), feed.lines(&batch));
            loads.push(batch);
        }
    }
}

/// Until a column has been sent, a dimension that names it cannot be built. So this sends them all.
fn first_batch(feed: Feed, changes: &[Change]) -> Vec<Change> {
    let sent = changes.iter().filter_map(|change| change.action.sent()).flatten();
    let row = sent.filter(|(_, value)| value.is_some()).map(|(column, value)| (*column, value.clone()));
    let change =
        Change { key: 100, sequence: Some(0), time: 1_600_000_000, action: Action::Set(row.collect()) };
    assert_eq!(change.action.sent().unwrap().len(), feed.columns().len());
    vec![change]
}
