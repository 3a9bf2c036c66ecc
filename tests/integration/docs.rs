//! The commands in the docs are run, and must print what the docs show.
//!
//! A `console` block is a session. A block with a path after its language is written to that file
//! first, or added to it if the path starts with `>>`. `SCD_UPDATE_DOCS=1` writes the output into the pages.

use std::fmt::Write;

use crate::support::{Scratch, repository, words};

fn session(scratch: &Scratch, block: &str) -> String {
    let mut text = String::new();
    for command in block.lines().filter_map(|line| line.strip_prefix("$ ")) {
        let output = match words(command).split_first().unwrap() {
            (&"cat", [name]) => scratch.read(name),
            (&"scd", arguments) => {
                let ran = scratch.finish(scratch.command(arguments).env("COLUMNS", "160"), "");
                let exit = if ran.code == 0 { String::new() } else { format!("[exit {}]\n", ran.code) };
                ran.stdout + &ran.stderr + &exit
            }
            _ => panic!("the docs run only scd and cat, not {command}"),
        };
        let has_seconds = output.lines().next().is_some_and(|header| header.ends_with("seconds"));
        writeln!(text, "$ {command}").unwrap();
        for line in output.lines() {
            let timed = line.rsplit_once(' ').filter(|(_, last)| has_seconds && last.parse::<f64>().is_ok());
            writeln!(text, "{}", timed.map_or(line.into(), |(counts, _)| format!("{counts} 0.01"))).unwrap();
        }
    }
    text
}

fn check(page: &str, scratch: &Scratch) {
    let written = std::fs::read_to_string(repository(page)).unwrap();
    let parts = written.split("```").enumerate().map(|(at, part)| {
        let is_code_block = at % 2 == 1;
        if !is_code_block {
            return part.to_owned();
        }
        let (info, body) = part.split_once('\n').unwrap_or_default();
        match info.split_once(' ').map(|(_, path)| (path, path.strip_prefix(">>"))) {
            _ if info == "console" => return format!("console\n{}", session(scratch, body)),
            Some((_, Some(path))) => scratch.write(path, scratch.read(path) + body),
            Some((path, None)) => scratch.write(path, body),
            None => {}
        }
        part.to_owned()
    });
    let found = parts.collect::<Vec<_>>().join("```");
    assert!(found.contains("\n$ scd "));
    assert_current(page, &found);
}

fn assert_current(page: &str, found: &str) {
    if std::env::var_os("SCD_UPDATE_DOCS").is_some() {
        std::fs::write(repository(page), found).unwrap();
    }
    let written = std::fs::read_to_string(repository(page)).unwrap();
    let differences = similar::TextDiff::from_lines(written.as_str(), found);
    assert!(found == written, "{page} is out of date:\n{}", differences.unified_diff());
}

#[test]
fn readme() {
    let scratch = Scratch::empty();
    for name in ["scd.toml", "feeds/customers/0001.jsonl", "feeds/plans/0001.csv", "feeds/orders/0001.csv"] {
        let name = format!("examples/shop/{name}");
        scratch.write(&name, std::fs::read(repository(&name)).unwrap());
    }
    check("README.md", &scratch);

    let line = "history dim_customer 4 --config examples/shop/scd.toml";
    let shown = scratch.finish(scratch.command(&words(line)).env("CLICOLOR_FORCE", "1"), "").stdout;
    assert_current(
        "docs/history.svg",
        &anstyle_svg::Term::new()
            .palette(anstyle_svg::WIN10_CONSOLE)
            .render_svg(&format!("$ scd {line}\n{shown}")),
    );
}

#[test]
fn tutorial() {
    check("docs/tutorial.md", &Scratch::empty());
}

#[test]
fn init() {
    check("docs/init.md", &Scratch::empty());
}

#[test]
fn dbt() {
    check("docs/dbt.md", &Scratch::empty());
}

#[test]
fn joins() {
    check("docs/joins.md", &Scratch::empty());
}

#[test]
fn facts() {
    check("docs/facts.md", &Scratch::empty());
}

#[test]
fn commands() {
    check("docs/commands.md", &Scratch::copy_of("examples/shop"));
}

#[test]
fn queries() {
    let scratch = Scratch::copy_of("examples/shop");
    scratch.ok(&["load"]);
    check("docs/queries.md", &scratch);
}

#[test]
fn every_command_and_option_is_in_the_reference() {
    let scratch = Scratch::empty();
    let reference = std::fs::read_to_string(repository("docs/commands.md")).unwrap();
    for command in scratch.commands() {
        assert!(reference.contains(&format!("## scd {command}\n")), "{command}");
        let help = scratch.ok(&[&command, "--help"]);
        for option in help.split([' ', '\n', ',']).filter(|word| word.starts_with("--") && *word != "--help")
        {
            assert!(reference.contains(&format!("`{option}")), "scd {command} {option}");
        }
    }

    // The error for an unknown option lists those that there are.
    let reference = std::fs::read_to_string(repository("docs/configuration.md")).unwrap();
    for section in ["feeds.a", "feeds.a.csv", "dimensions.a", "facts.a"] {
        let error = delta_scd::Project::from_toml(&format!("[{section}]\nunknown = 1"), "").err().unwrap();
        let options: Vec<_> = error.message().split('`').skip(3).step_by(2).collect();
        assert!(
            options.len() > 5 && options.iter().all(|option| reference.contains(&format!("`{option}`"))),
            "{options:?}"
        );
    }
}
