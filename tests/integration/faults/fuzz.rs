//! Mutated input of every format may be refused, but must cause no panic and no broken table.
//!
//! `SCD_SEEDS=0..20000 cargo test mutated` looks for longer.

use delta_scd::{ErrorKind, LoadOptions};
use fastrand::Rng;
use toml::{Table, Value};

use crate::model::seeds;
use crate::support::{Scratch, repository};

const TOKENS: [&str; 40] = [
    "\"",
    "\\",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    ";",
    "\n",
    "\r",
    "\t",
    "\0",
    " ",
    "-",
    ".",
    "null",
    "true",
    "\"\"",
    "{}",
    "[]",
    "é",
    "\u{feff}",
    "\\u0000",
    "\\ud800",
    "1e999",
    "-0",
    "NaN",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551616",
    "99999999999999999999999999999999999999999",
    "0.000000000000000000000000000000000000000001",
    "0000-00-00",
    "9999-12-31T23:59:59.9999999999+23:59",
    "\"__debezium_unavailable_value\"",
    "2147483648",
    "\"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\"",
    "FFFFFFFF/FFFFFFFF",
    "decimal(0,99)",
];

/// The feed's options, and the name and text of a file, for each input of the stories.
fn corpus() -> Vec<(Table, String, String)> {
    let mut corpus = Vec::new();
    for topic in ["debezium", "formats", "values", "rules", "extract"] {
        let stories: Table = std::fs::read_to_string(repository(&format!("tests/stories/{topic}.toml")))
            .unwrap()
            .parse()
            .unwrap();
        for story in stories.values() {
            let feed = story.get("feed").and_then(Value::as_table).cloned().unwrap_or_default();
            let loads = story["loads"].as_array().unwrap().iter().flat_map(|load| load.as_table().unwrap());
            corpus
                .extend(loads.filter_map(|(name, text)| {
                    Some((feed.clone(), name.clone(), text.as_str()?.to_owned()))
                }));
        }
    }
    for name in ["pg-types-schema", "pg-types-bare", "wal2json-customers"] {
        let format = if name.starts_with("pg") { "debezium" } else { "wal2json" };
        let text = std::fs::read_to_string(repository(&format!("tests/recorded/{name}.jsonl"))).unwrap();
        corpus.push((format!("format = '{format}'").parse().unwrap(), "1.jsonl".into(), text));
    }
    corpus.retain(|(feed, _, text)| !feed.contains_key("bootstrap") && !text.is_empty());
    // Some stories are about options that are refused.
    corpus.retain(|(feed, _, _)| delta_scd::Project::open(project_with(feed).path("scd.toml")).is_ok());
    assert!(corpus.len() > 100);
    corpus
}

fn project_with(feed: &Table) -> Scratch {
    let mut feed = feed.clone();
    feed.extend([("on_error".into(), "quarantine".into()), ("max_rejects".into(), 10_000.into())]);
    let options: String = feed.iter().map(|(name, value)| format!("{name} = {value}\n")).collect();
    Scratch::new(&options, "")
}

fn mutated(line: &str, random: &mut Rng) -> String {
    let mut characters: Vec<char> = line.chars().collect();
    for _ in 0..random.usize(1..3) {
        let mut at = random.usize(..=characters.len());
        let mut end = (at + random.usize(..4)).min(characters.len());
        // Half the time a whole value goes, so that the record stays well-formed and gets further.
        if random.bool() {
            let ends_value = |c: &char| ",:;\"{}[]".contains(*c);
            at = characters[..at].iter().rposition(ends_value).map_or(0, |before| before + 1);
            end = characters[at..].iter().position(ends_value).map_or(characters.len(), |length| at + length);
        }
        characters.splice(at..end, TOKENS.get(random.usize(..TOKENS.len() + 3)).unwrap_or(&"").chars());
    }
    characters.into_iter().collect()
}

#[test]
fn mutated_records_are_loaded_or_refused() {
    let corpus = corpus();
    let mut records = 0;
    for seed in seeds(0..150) {
        let mut random = Rng::with_seed(seed);
        let (feed, name, text) = &corpus[seed as usize % corpus.len()];
        let scratch = project_with(feed);
        let lines: Vec<_> = text.lines().collect();
        let count = [1, 5, 200][random.usize(..3)];
        let more: String =
            (0..count).map(|_| mutated(lines[random.usize(..lines.len())], &mut random) + "\n").collect();
        let input = if random.u8(..8) == 0 { more + text } else { format!("{text}\n{more}") };
        scratch.write(&format!("in/{name}"), &input);
        records += count;

        let project = scratch.project();
        let report = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            project.load(&LoadOptions::default()).unwrap()
        }));
        let report = report.unwrap_or_else(|_| panic!("seed {seed} panicked"));
        for (_, error) in report.errors() {
            assert!(
                matches!(error.kind(), ErrorKind::Input | ErrorKind::Usage) && error.hint().is_some(),
                "seed {seed}: {error}"
            );
        }
        let checks = project.verify(&[]).unwrap();
        assert!(checks.iter().all(|check| check.faults == 0), "seed {seed}: {checks:?}");
    }
    println!("{records} mutated records");
}
