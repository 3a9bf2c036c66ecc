//! Loads with other operations between them, at random, against the model.

use std::collections::BTreeMap;

use delta_scd::Project;
use itertools::Itertools;
use serde_json::Value;

use crate::model::{Scenario, seeds};
use crate::support::{load, query, rows_as_json};

/// A consumer's copy of a dimension, kept up by `changes`.
#[derive(Default)]
struct Copy {
    rows: BTreeMap<i64, Value>,
    since: Option<String>,
}

impl Copy {
    fn update(&mut self, project: &Project, name: &str) {
        let (rows, load) = project.changes(name, self.since.as_deref().unwrap_or("0")).unwrap_or_else(|_| {
            self.rows.clear();
            project.changes(name, "0").unwrap()
        });
        self.since = Some(load);
        for mut row in rows_as_json(rows) {
            let fields = row.as_object_mut().unwrap();
            // Whatever its name, the id follows `_change`.
            let id = fields.values().nth(1).unwrap().as_i64().unwrap();
            fields.remove("_load");
            match fields.remove("_change").unwrap().as_str().unwrap() {
                "delete" => assert!(self.rows.remove(&id).is_some()),
                kind => assert_eq!(self.rows.insert(id, row).is_some(), kind == "update"),
            }
        }
    }
}

#[test]
fn upkeep_between_loads_leaves_the_model_s_history() {
    for seed in seeds(0..6) {
        let mut scenario = Scenario::of_rows(seed).in_batches_of(25);
        scenario.add_option("types = { id = 'int' }");
        let mut copies: [Copy; 3] = Default::default();
        while scenario.deliver_file() {
            let project = scenario.project();
            load(&project);
            match scenario.random.u8(..8) {
                0 => drop(project.rebuild(&[], false).unwrap().into_result().unwrap()),
                1 => drop(project.maintain(&[]).unwrap().1.into_result().unwrap()),
                2 => scenario.forget_a_key(),
                3 => scenario.retract_a_file(),
                4 => scenario.rename_a_column(),
                // The next batch, late changes and all, has a wider key.
                5 => scenario
                    .scratch
                    .write("scd.toml", scenario.scratch.read("scd.toml").replace("'int'", "'bigint'")),
                _ => {}
            }
            scenario.check(false);
            let project = scenario.project();
            assert!(project.verify(&[]).unwrap().iter().all(|check| check.faults == 0), "seed {seed}");
            for (number, copy) in copies.iter_mut().enumerate() {
                copy.update(&project, &format!("d{number}"));
                let table =
                    query(&scenario.scratch.project(), &format!("SELECT * FROM d{number} ORDER BY 1"));
                let difference = copy
                    .rows
                    .values()
                    .zip_longest(&table)
                    .find(|pair| pair.clone().both().is_none_or(|(a, b)| a != b));
                assert!(difference.is_none(), "seed {seed}, d{number}: {difference:?}");
            }
        }
    }
}

#[test]
fn after_thinning_a_change_is_placed_rightly_or_refused() {
    let mut thinned = 0;
    for seed in seeds(0..6) {
        let mut scenario = Scenario::of_noise(seed).in_batches_of(25);
        scenario.add_option("retain = '1 hour'\non_error = 'quarantine'");
        for day in 1.. {
            if !scenario.deliver_file() {
                break;
            }
            scenario.scratch.now = format!("2030-01-{day:02}T00:00:00Z");
            load(&scenario.project());
            scenario.leave_out_rejects();
            thinned += scenario.project().maintain(&[]).unwrap().0[0].thinned;
            match scenario.random.u8(..5) {
                0 => drop(scenario.project().rebuild(&[], false).unwrap().into_result().unwrap()),
                1 => scenario.rename_a_column(),
                2 => scenario.forget_a_key(),
                _ => {}
            }
            scenario.check_tables(false);
            assert!(
                scenario.project().verify(&[]).unwrap().iter().all(|check| check.faults == 0),
                "seed {seed}"
            );
        }
    }
    assert!(thinned > 20);
}

#[test]
fn a_retracted_extract_is_as_if_it_had_never_come() {
    for seed in seeds(0..4) {
        let mut random = fastrand::Rng::with_seed(seed);
        let [with, without] =
            [(); 2].map(|()| crate::support::Scratch::new("format = 'extract'\nmax_deletes = '100%'", ""));
        let mut days: Vec<_> = (1..=6).collect();
        random.shuffle(&mut days);
        let bad = [random.u32(1..=6), random.u32(1..=6)];
        for day in days {
            let rows: String = (0..30)
                .map(|_| ["", "a", "a", "b"][random.usize(..4)])
                .enumerate()
                .filter(|(_, v)| !v.is_empty())
                .map(|(id, v)| format!("{id},{v}\n"))
                .collect();
            for scratch in [&with, &without].into_iter().take(if bad.contains(&day) { 1 } else { 2 }) {
                scratch.write(&format!("in/2024-01-0{day}.csv"), format!("id,v\n{rows}"));
                load(&scratch.project());
            }
        }
        for day in bad.iter().take(if bad[0] == bad[1] { 1 } else { 2 }) {
            with.project()
                .retract("source", &format!("in/2024-01-0{day}.csv"), None, false)
                .unwrap()
                .1
                .into_result()
                .unwrap();
        }
        let [found, expected] = [&with, &without].map(|scratch| {
            scratch.write("in/2024-01-09.csv", "id,v\n1,a\n2,b\n");
            load(&scratch.project());
            query(&scratch.project(), "SELECT * EXCLUDE (scd_id) FROM dim ORDER BY id, valid_from")
        });
        assert!(found == expected, "seed {seed}");
    }
}

#[test]
fn late_extracts_with_bad_rows_and_forgotten_keys_are_as_if_in_order() {
    for seed in seeds(0..4) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut extracts: Vec<_> = (1..=6)
            .map(|day| {
                let values = (1..30).map(|id| (id, ["", "1", "1", "2", "bad"][random.usize(..5)]));
                let rows = values.filter(|(_, v)| !v.is_empty()).map(|(id, v)| format!("{id},{v}\n"));
                (format!("in/2024-01-0{day}.csv"), format!("id,v\n0,1\n{}", rows.collect::<String>()))
            })
            .collect();
        let [in_order, shuffled] = [(); 2].map(|()| {
            let feed =
                "format = 'extract'\nmax_deletes = '100%'\non_error = 'quarantine'\ntypes = { v = 'int' }";
            let scratch = crate::support::Scratch::new(feed, "");
            let forgets_after = random.usize(..6);
            for (number, (name, text)) in extracts.iter().enumerate() {
                scratch.write(name, text);
                load(&scratch.project());
                if number == forgets_after {
                    scratch.project().forget("source", &["7".into()], false).unwrap();
                }
            }
            random.shuffle(&mut extracts);
            query(&scratch.project(), "SELECT * EXCLUDE (scd_id) FROM dim ORDER BY id, valid_from")
        });
        assert!(in_order == shuffled && in_order.iter().all(|row| row["id"] != "7"), "seed {seed}");
    }
}
