//! Joined dimensions: against a model under any delivery, and through each command.

mod commands;
mod cost;
mod mistakes;
mod model;

use std::time::Duration;

use self::model::Star;
use crate::model::{Scenario, seeds};
use crate::support::{Running, Scratch, load};

/// Customers with their segment's label, in `dim`. `more` continues that dimension's section.
pub fn shop(more: &str) -> Scratch {
    let scratch = Scratch::empty();
    let config = "[defaults.feed]\nformat = 'rows'\nkey = 'id'\ntime = 'at'\n\
         [feeds.customers]\npath = 'in/customers'\n[feeds.segments]\npath = 'in/segments'\n\
         [dimensions.dim]\nfeed = 'customers'\ntype = 2\njoin = [{ feed = 'segments', on = { segment = 'id' } }]\n";
    scratch.write("scd.toml", format!("{config}{more}\n"));
    scratch.write("in/customers/1.csv", "id,segment,at\nann,s,2026-03-01\nbob,t,2026-03-01\n");
    scratch.write("in/segments/1.csv", "id,label,at\ns,Small,2026-03-01\nt,Topmost,2026-03-01\n");
    scratch
}

pub fn versions(scratch: &Scratch) -> Vec<String> {
    scratch.lines("SELECT id, label, date_part('day', valid_from) FROM dim ORDER BY id, valid_from")
}

fn assert_verifies(star: &Star) {
    let checks = star.scratch.project().verify(&[]).unwrap();
    assert!(checks.iter().all(|check| check.faults == 0), "{checks:?}");
    assert!(checks.iter().any(|check| check.check == "equals the join of its feeds"));
}

#[test]
fn any_order_batching_and_repetition_gives_the_join_of_the_model() {
    for seed in seeds(0..8) {
        let mut star = Star::new(seed);
        // With so little, the keys are joined a few at a time, and often all of them.
        let memory = if seed % 3 == 0 { 40 << 10 } else { 256 << 20 };
        while star.deliver() {
            load(&star.scratch.project().with_memory(memory));
            star.check();
        }
        assert_verifies(&star);
    }
}

/// `verify` works the join out from nothing, while most keys of these loads continue from their last state.
#[test]
fn a_log_with_late_and_partial_changes_and_key_changes_can_be_joined() {
    for seed in seeds(0..3) {
        let scenario = [Scenario::new, Scenario::of_rows, Scenario::of_noise][seed as usize % 3](seed);
        let mut scenario = scenario.in_batches_of(12).with_one_dimension();
        let joined = "\n[feeds.labels]\npath = 'labels'\nformat = 'rows'\nkey = 'code'\ntime = 'at'\n\
            [dimensions.joined]\nfeed = 'source'\ntype = 2\njoin = [{ feed = 'labels', on = { id = 'code' } }]\n";
        scenario.scratch.write("scd.toml", scenario.scratch.read("scd.toml") + joined);
        scenario.scratch.write("labels/1.csv", "code,label,at\n1,one,2000-01-01\n2,two,2000-01-01\n");
        while scenario.deliver_file() {
            load(&scenario.project());
            if scenario.random.u8(..6) == 0 {
                scenario.forget_a_key();
            }
            let checks = scenario.project().verify(&["joined".into()]).unwrap();
            assert!(checks.iter().all(|check| check.faults == 0), "seed {seed}: {checks:?}");
        }
    }
}

#[test]
fn retractions_erasures_and_upkeep_give_the_join_of_what_is_left() {
    for seed in seeds(100..104) {
        let mut star = Star::new(seed);
        let project = star.scratch.project();
        while star.deliver() {
            load(&project);
            star.check();
            match star.random.u8(..6) {
                0 | 1 => star.retract_a_file(&project),
                2 | 3 => star.forget_a_key(&project),
                4 => drop(project.rebuild(&[], false).unwrap().into_result().unwrap()),
                _ => drop(project.maintain(&[]).unwrap().1.into_result().unwrap()),
            }
            star.check();
        }
        assert_verifies(&star);
    }
}

#[test]
fn loads_that_race_and_are_killed_end_with_the_join_of_the_model() {
    const LOAD_MICROS: u64 = if cfg!(debug_assertions) { 500_000 } else { 100_000 };
    for seed in seeds(200..202) {
        let mut star = Star::new(seed);
        while star.deliver() {
            let start = |command| Running(star.scratch.command(&[command]).spawn().unwrap());
            let mut survivor = start("load");
            for victim in [start("load"), start("maintain")] {
                std::thread::sleep(Duration::from_micros(star.random.u64(..LOAD_MICROS)));
                drop(victim);
            }
            if star.random.bool() {
                let messages = std::io::read_to_string(survivor.0.stderr.take().unwrap()).unwrap();
                assert!(survivor.0.wait().unwrap().success(), "seed {seed}: {messages}");
                star.check();
            }
        }
        load(&star.scratch.project());
        star.check();
        assert_verifies(&star);
    }
}
