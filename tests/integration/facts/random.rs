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
            for feed in star.random.choose_multiple(["customers", "orders"], 2) {
                let options = LoadOptions { names: vec![feed.into()], ..LoadOptions::default() };
                assert_succeeded(star.project().load(&options).unwrap());
            }
            star.check();
        }
        assert_verifies(&star);
    }
}

#[test]
fn rebuilds_retractions_and_erasures_carry_on_to_the_facts() {
    for seed in seeds(4..8) {
        let mut star = Star::new(seed);
        while star.deliver() {
            load(&star.project());
            star.check();
            match star.random.u8(..4) {
                0 => {
                    star.change_rules();
                    assert_succeeded(star.project().rebuild(&["dim".into()], false).unwrap());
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
