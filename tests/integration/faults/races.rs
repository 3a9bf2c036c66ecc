//! Commands that run beside each other, and are killed.

use std::time::Duration;

use fastrand::Rng;

use crate::model::{Scenario, seeds};
use crate::support::{Running, Scratch, load, words};

/// About how long a small load takes, so that kills fall throughout it.
const LOAD_MICROS: u64 = if cfg!(debug_assertions) { 150_000 } else { 40_000 };

fn start(scratch: &Scratch, line: &str) -> Running {
    Running(scratch.command(&words(line)).spawn().unwrap())
}

fn assert_succeeds(mut command: Running) {
    let messages = std::io::read_to_string(command.0.stderr.take().unwrap()).unwrap();
    assert!(command.0.wait().unwrap().success(), "{messages}");
}

/// Kills one after the other, and returns how many were still running.
fn kill(victims: Vec<Running>, random: &mut Rng) -> usize {
    let mut killed = 0;
    for mut victim in victims {
        std::thread::sleep(Duration::from_micros(random.u64(..LOAD_MICROS)));
        killed += usize::from(victim.0.try_wait().unwrap().is_none());
    }
    killed
}

#[test]
fn loads_that_race_and_are_killed() {
    let mut killed = 0;
    for seed in seeds(0..5) {
        let mut scenario = Scenario::new(seed);
        while scenario.deliver_file() {
            let third = if scenario.random.bool() { "maintain" } else { "load" };
            let lines = &["load", "load", third][..scenario.random.usize(1..=3)];
            let mut running: Vec<_> = lines.iter().map(|line| start(&scenario.scratch, line)).collect();
            // One in three runs to its end, and must succeed whatever befalls the others.
            let survivor = if scenario.random.u8(..3) == 0 { Some(running.remove(0)) } else { None };
            killed += kill(running, &mut scenario.random);
            if let Some(survivor) = survivor {
                assert_succeeds(survivor);
            }
        }
        load(&scenario.scratch.project());
        scenario.check(true);
        scenario.scratch.ok(&["verify"]);
    }
    assert!(killed > 0);
}

/// Each round has a key to keep, one to forget, and a file to retract.
struct Rounds {
    scratch: Scratch,
    count: usize,
}

impl Rounds {
    fn new(count: usize) -> Self {
        let scratch = Scratch::new("sequence = 'seq'", "");
        for round in 0..count {
            scratch.write(&format!("in/good{round}.csv"), format!("id,v,seq\nerased{round},secret,1\n"));
            scratch.write(&format!("in/wrong{round}.csv"), format!("id,v,seq\nkept{round},wrong,2\n"));
        }
        scratch.ok(&["load"]);
        Self { scratch, count }
    }

    /// The file also tries to bring back the round's forgotten key.
    fn deliver(&self, round: usize) {
        self.scratch.write("in/.next", format!("id,v,seq\nkept{round},right,1\nerased{round},secret,3\n"));
        let name = format!("in/later{round}.csv");
        std::fs::rename(self.scratch.path("in/.next"), self.scratch.path(&name)).unwrap();
    }

    fn commands(round: usize) -> [String; 4] {
        [
            format!("forget source erased{round} --yes"),
            format!("retract source --origin in/wrong{round}.csv --yes"),
            "maintain".into(),
            "load".into(),
        ]
    }

    fn check(&self) {
        self.scratch.ok(&["load"]);
        let expected: Vec<_> = (0..self.count).map(|round| format!("kept{round},right")).collect();
        assert_eq!(self.scratch.lines("SELECT id, v FROM dim ORDER BY id"), expected);
        assert_eq!(self.scratch.lines("SELECT id, v FROM journal.source ORDER BY id"), expected);
        self.scratch.ok(&["verify"]);
    }
}

#[test]
fn upkeep_and_loads_all_succeed_beside_each_other_and_beside_follow() {
    let rounds = Rounds::new(3);
    let follow = rounds.scratch.follow();
    for round in 0..rounds.count {
        let running = Rounds::commands(round).map(|line| start(&rounds.scratch, &line));
        rounds.deliver(round);
        running.into_iter().for_each(assert_succeeds);
    }
    assert_eq!(follow.terminate(), Some(0), "{}", rounds.scratch.read("log"));
    rounds.check();
    assert_eq!(rounds.scratch.traces_of("secret"), [""; 0]);
}

#[test]
fn upkeep_that_races_and_is_killed_is_finished_by_running_it_again() {
    let mut killed = 0;
    for seed in seeds(0..2) {
        let mut random = Rng::with_seed(seed);
        let rounds = Rounds::new(2);
        for round in 0..rounds.count {
            rounds.deliver(round);
            let mut lines = Rounds::commands(round);
            random.shuffle(&mut lines);
            killed += kill(lines.iter().map(|line| start(&rounds.scratch, line)).collect(), &mut random);

            let [forget, retract, ..] = Rounds::commands(round);
            rounds.scratch.ok(&words(&forget));
            let wrong = format!("SELECT 1 FROM journal.source WHERE id = 'kept{round}' AND v = 'wrong'");
            if !rounds.scratch.lines(&wrong).is_empty() {
                rounds.scratch.ok(&words(&retract));
            }
        }
        rounds.check();
        assert_eq!(rounds.scratch.traces_of("secret"), [""; 0], "seed {seed}");
    }
    assert!(killed > 0);
}

/// As a load leaves it that was paused before it created its commit, and went on after the erasure.
#[test]
fn a_commit_from_before_an_erasure_does_not_stay_in_the_log() {
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", "id,v,seq\nerased,a,1\nkept,a,1\n");
    scratch.ok(&["load"]);
    let entry = format!("warehouse/dim/_delta_log/{:020}.json", 0);
    let old_commit = scratch.read(&entry);
    assert!(old_commit.contains("erased"));
    scratch.ok(&["forget", "source", "erased", "--yes"]);

    scratch.write(&entry, old_commit);
    scratch.ok(&["maintain"]);
    assert!(!scratch.path(&entry).exists());
    assert_eq!(scratch.lines("SELECT id FROM dim"), ["kept"]);
}
