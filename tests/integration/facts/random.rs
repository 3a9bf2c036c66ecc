//! After each command, the fact table is the model's.

use std::time::Duration;

use delta_scd::{LoadOptions, LoadReport};

use super::model::Star;
use crate::model::seeds;
use crate::support::{Running, load};

/// About how long a small load takes, so that kills fall throughout it.
const LOAD_MICROS: u64 = if cfg!(debug_assertions) { 400_000 } else { 80_000 };

fn assert_succeeded(report: LoadReport) {
    report.into_result().unwrap();
}

fn assert_verifies(star: &Star) {
    let checks = star.project().verify(&[]).unwrap();
    assert!(checks.iter().all(|check| check.faults == 0), "{checks:?}");
}

#[test]
fn any_order_batching_and_repetition_gives_the_join() {
    for seed in seeds(0..4) {
        let mut star = Star::new(seed);
        while star.deliver() {
            let mut feeds = ["customers", "colours", "orders"];
            star.random.shuffle(&mut feeds);
            for feed in feeds {
                let options = LoadOptions { names: vec![feed.into()], ..LoadOptions::default() };
                assert_succeeded(star.project().load(&options).unwrap());
            }
            star.check();
        }
        assert_verifies(&star);
    }
}

#[test]
fn a_dry_run_counts_what_the_load_then_does() {
    let counts_of = |report: LoadReport| {
        let tables = report.into_result().unwrap().feeds.into_iter().flat_map(|feed| feed.dimensions);
        tables.map(|table| (table.name, table.counts)).collect::<Vec<_>>()
    };
    let dry_run = LoadOptions { dry_run: true, ..LoadOptions::default() };
    for seed in seeds(10..12) {
        let mut star = Star::new(seed);
        while star.deliver() {
            let expected = counts_of(star.project().load(&dry_run).unwrap());
            assert_eq!(counts_of(load(&star.project())), expected, "seed {seed}");
        }
    }
}

#[test]
fn rebuilds_retractions_and_erasures_carry_on_to_the_facts() {
    for seed in seeds(4..8) {
        let mut star = Star::new(seed);
        while star.deliver() {
            load(&star.project());
            star.check();
            match star.random.u8(..5) {
                0 => {
                    star.change_rules();
                    assert_succeeded(
                        star.project().rebuild(&["dim".into(), "joined".into()], false).unwrap(),
                    );
                }
                1 => {
                    let Some(file) = star.retract() else { continue };
                    assert_succeeded(star.project().retract("customers", &file, None, false).unwrap().1);
                }
                2 => {
                    let key = star.forget();
                    let receipt = star.project().forget("customers", &[key], false).unwrap();
                    assert!(receipt.errors.is_empty(), "{receipt:?}");
                }
                3 => {
                    let key = star.forget_colour();
                    let receipt = star.project().forget("colours", &[key], false).unwrap();
                    assert!(receipt.errors.is_empty(), "{receipt:?}");
                }
                _ => assert_succeeded(star.project().maintain(&[]).unwrap().1),
            }
            star.check();
        }
        assert_verifies(&star);
    }
}

#[test]
fn loads_of_a_star_that_race_and_are_killed() {
    for seed in seeds(8..10) {
        let mut star = Star::new(seed);
        while star.deliver() {
            let start = |command| Running(star.scratch.command(&[command]).spawn().unwrap());
            let third = if star.random.bool() { "maintain" } else { "rebuild" };
            let victims = [start("load"), start(third)];
            let survivor = if star.random.bool() { Some(start("load")) } else { None };
            for _victim in victims {
                std::thread::sleep(Duration::from_micros(star.random.u64(..LOAD_MICROS)));
            }
            if let Some(mut survivor) = survivor {
                let messages = std::io::read_to_string(survivor.0.stderr.take().unwrap()).unwrap();
                assert!(survivor.0.wait().unwrap().success(), "{messages}");
                star.check();
            }
        }
        load(&star.project());
        star.check();
        assert_verifies(&star);
    }
}
