//! `scd init`, judged by the history that its configuration gives.

mod deletes;
mod keys;
mod reading;
mod shapes;
mod spellings;
mod tools;

use crate::support::{Scratch, assert_has, words};

/// A project with a sample in the folder `shops`.
struct Sample(Scratch);

impl Sample {
    fn of(files: &[(&str, &str)]) -> Self {
        let sample = Self(Scratch::empty());
        for (name, text) in files {
            sample.add(name, text);
        }
        sample
    }

    fn add(&self, name: &str, text: &str) {
        self.0.write(&format!("shops/{name}"), text);
    }

    /// Runs `scd init` with these options, and returns its warnings.
    fn init(&self, options: &str) -> String {
        let ran = self.0.run(&words(&format!("init shops {options}")));
        assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
        assert!(!self.0.path("warehouse").exists());
        ran.stderr.lines().filter(|line| line.starts_with("warning: ")).collect::<Vec<_>>().join("\n")
    }

    /// Runs `scd init`, which must ask for an option and write nothing. Returns its message.
    fn asks(&self) -> String {
        let message = self.0.fails(2, &["init", "shops"]);
        assert!(!self.0.path("scd.toml").exists());
        message
    }

    /// Runs `scd init` again with the first `option` that its hint gives as an example.
    fn follow_hint(&self, option: &str) {
        let message = self.asks();
        let (_, example) = message.split_once(&format!("{option} \"")).expect(&message);
        self.init(&format!("{option} \"{}\"", example.split('"').next().unwrap()));
    }

    /// Loads, and gives each version as its values in these columns, its start and its end.
    fn versions(&self, columns: &str) -> Vec<String> {
        self.0.ok(&["load"]);
        let sql = format!("SELECT {columns}, valid_from, valid_to FROM dim_shops ORDER BY 1, valid_from, 2");
        self.0.lines(&sql).iter().map(|line| line.replace("T00:00:00Z", "").replace("2026-", "")).collect()
    }

    fn config(&self) -> String {
        self.0.read("scd.toml")
    }
}

#[test]
fn a_sample_that_does_not_load_leaves_no_file_and_shows_what_was_tried() {
    let sample =
        Sample::of(&[("1.csv", "id,town,updated_at\n1,Linz,2026-05-01\n2,Graz,soon\n3,Wels,2026-05-02\n")]);
    let ran = sample.0.run(&["init", "shops"]);
    assert_eq!(ran.code, 1);
    assert_has(&ran.stderr, "shops/1.csv, line 3, column `updated_at`: \"soon\" is not a date or time");
    assert!(!sample.0.path("scd.toml").exists());

    sample.0.write("scd.toml", ran.stdout.replace("key = ", "on_error = \"quarantine\"\nkey = "));
    assert_eq!(sample.versions("id, town"), ["1,Linz,05-01,", "3,Wels,05-02,"]);
}

#[test]
fn only_the_first_of_many_extracts_are_tried() {
    let sample = Sample::of(&[]);
    for day in 10..22 {
        sample.add(&format!("[a,b] 2026-05-{day}.csv"), &format!("id,town\n1,Linz\n2,Town {day}\n"));
    }
    let ran = sample.0.run(&["init", "shops", "--format", "csv"]);
    assert_has(&ran.stderr, "without 2 of its files");
    assert_has(&ran.stdout, "shops,,10,20,");
    assert_eq!(sample.versions("id, town").len(), 13);
}

#[test]
fn text_from_the_sample_stays_within_its_comment() {
    let sample = Sample::of(&[("2026-05-01.csv", "id,op\n1,\"x\nwarehouse = 'elsewhere'\"\n")]);
    assert_has(&sample.init(""), "`op` has the codes");
    sample.0.ok(&["load"]);
    assert!(sample.0.path("warehouse/dim_shops").exists());
}
