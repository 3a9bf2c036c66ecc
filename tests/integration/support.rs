//! A scratch project, driven through the binary or the library.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use delta_scd::{LoadOptions, LoadReport, Project};
use serde_json::Value;
use tempfile::TempDir;

/// Later than every change in the fixtures.
pub const NOW: &str = "2030-01-01T00:00:00Z";

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn assert_snapshot(name: &str, text: &str) {
    let (folder, name) = name.split_once('/').unwrap();
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(repository("snapshots").join(folder));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.add_filter(r"(?m) \d+\.\d\d$", " 0.00");
    settings.add_filter(r#""seconds":[\d.e-]+"#, r#""seconds":0"#);
    settings.bind(|| insta::assert_snapshot!(name, text));
}

/// The words of a command line. Only double quotes group them.
pub fn words(line: &str) -> Vec<&str> {
    line.split('"')
        .enumerate()
        .flat_map(|(at, part)| if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() })
        .collect()
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    /// Sends SIGTERM twice, as `timeout` does, and returns the exit code.
    pub fn terminate(mut self) -> Option<i32> {
        self.signal(&format!("-TERM {}", self.0.id()));
        self.0.wait().unwrap().code()
    }

    pub fn signal(&self, signal: &str) {
        let command = format!("kill {signal} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// The limit only keeps a broken test from hanging.
pub fn wait_until(mut holds: impl FnMut() -> bool, explain: impl FnOnce() -> String) {
    let has_held = (0..2400).any(|_| {
        std::thread::sleep(Duration::from_millis(25));
        holds()
    });
    assert!(has_held, "{}", explain());
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

pub struct Scratch {
    folder: TempDir,
    pub now: String,
}

impl Scratch {
    pub fn empty() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), now: NOW.into() }
    }

    /// With a feed `source` in the folder `in`, and a Type 2 dimension `dim` on it.
    pub fn new(feed: &str, dimension: &str) -> Self {
        let scratch = Self::empty();
        std::fs::create_dir(scratch.path("in")).unwrap();
        let config = format!(
            "[defaults.feed]\npath = 'in/'\nformat = 'rows'\nkey = ['id']\n[defaults.dimension]\nfeed = 'source'\ntype = 2\n\
             [feeds.source]\n{feed}\n[dimensions.dim]\n{dimension}\n"
        );
        scratch.write("scd.toml", config);
        scratch
    }

    pub fn copy_of(folder: &str) -> Self {
        let scratch = Self::empty();
        let top = repository(folder);
        let entries =
            walkdir::WalkDir::new(&top).into_iter().filter_entry(|entry| entry.file_name() != "warehouse");
        for entry in entries.map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
            scratch.write(
                entry.path().strip_prefix(&top).unwrap().to_str().unwrap(),
                std::fs::read(entry.path()).unwrap(),
            );
        }
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{name} has no {from}");
        self.write(name, self.read(name).replace(from, to));
    }

    /// Dates a file in 1970.
    pub fn make_old(&self, name: &str) {
        std::fs::File::open(self.path(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }

    /// The names of the Parquet files directly in a folder.
    pub fn data_files(&self, folder: &str) -> std::collections::BTreeSet<String> {
        let names = std::fs::read_dir(self.path(folder))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.ends_with(".parquet")).collect()
    }

    /// The files other than input that hold `text`: as it is, in hexadecimal, or in any column if they are Parquet.
    pub fn traces_of(&self, text: &str) -> Vec<String> {
        let holds = |path: &Path| {
            let bytes = bytes::Bytes::from(std::fs::read(path).unwrap());
            let mut all = String::from_utf8_lossy(&bytes).into_owned();
            if bytes.starts_with(b"PAR1") {
                let reader =
                    parquet::arrow::arrow_reader::ParquetRecordBatchReader::try_new(bytes, 1024).unwrap();
                all += &arrow::util::pretty::pretty_format_batches(
                    &reader.map(Result::unwrap).collect::<Vec<_>>(),
                )
                .unwrap()
                .to_string();
            }
            all.contains(text) || all.contains(&hex::encode(text))
        };
        let entries = walkdir::WalkDir::new(self.path("")).sort_by_file_name().into_iter();
        let entries = entries.filter_entry(|entry| {
            entry.depth() != 1 || !["in", "saved"].contains(&entry.file_name().to_str().unwrap())
        });
        let files =
            entries.map(Result::unwrap).filter(|entry| entry.file_type().is_file() && holds(entry.path()));
        files.map(|file| file.path().display().to_string()).collect()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_scd"));
        command.args(arguments).current_dir(self.folder.path()).env_clear().env("SCD_NOW", &self.now);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn finish(&self, command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        let output = child.wait_with_output().unwrap();
        let folder = self.folder.path().canonicalize().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().replace(folder.to_str().unwrap(), "[project]");
        Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.finish(&mut self.command(arguments), "")
    }

    /// Runs a command that must succeed, and returns its output.
    pub fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments);
        assert_eq!(ran.code, 0, "scd {arguments:?}: {}", ran.stderr);
        ran.stdout
    }

    /// Runs a command that must fail with `code`, and returns its messages.
    pub fn fails(&self, code: i32, arguments: &[&str]) -> String {
        let ran = self.run(arguments);
        assert_eq!(ran.code, code, "scd {arguments:?}: {}{}", ran.stdout, ran.stderr);
        ran.stderr
    }

    /// A query's rows as lines of CSV, without the header.
    pub fn lines(&self, sql: &str) -> Vec<String> {
        self.ok(&["query", "--format", "csv", "--verbatim", sql]).lines().skip(1).map(str::to_owned).collect()
    }

    /// Runs a script in the project's folder, with the packages that `tests/run` installs.
    pub fn python(&self, script: &str) {
        let mut python =
            Command::new(std::env::var("SCD_TEST_PYTHON").expect("tests/run sets SCD_TEST_PYTHON"));
        // PyArrow's threads now and then abort an interpreter that is shutting down.
        let script = format!("{script}\nimport os; os._exit(0)");
        let output = python.args(["-c", &script]).current_dir(self.folder.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// Starts a command, and kills it after `micros` unless it is done by then.
    pub fn kill_after(&self, arguments: &[&str], micros: u64) {
        let _running = Running(self.command(arguments).spawn().unwrap());
        std::thread::sleep(Duration::from_micros(micros));
    }

    /// Starts `scd load --follow`, with its messages in the file `log`.
    pub fn follow(&self) -> Running {
        let mut command = self.command(&["load", "--follow", "--interval", "20ms", "--log-format", "json"]);
        Running(command.stderr(std::fs::File::create(self.path("log")).unwrap()).spawn().unwrap())
    }

    /// Waits until a query gives these lines.
    pub fn wait_for(&self, sql: &str, lines: &[&str]) {
        let found = || self.run(&["query", "--format", "csv", sql]).stdout;
        wait_until(
            || found().lines().skip(1).eq(lines.iter().copied()),
            || format!("{}\n{}", found(), self.read("log")),
        );
    }

    /// The commands that `--help` lists.
    pub fn commands(&self) -> Vec<String> {
        let help = self.ok(&["--help"]);
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.starts_with("  help"));
        let commands: Vec<_> =
            listed.filter(|line| !line.starts_with("   ")).map(|line| words(line)[0].to_owned()).collect();
        assert!(commands.len() > 10);
        commands
    }

    pub fn rows(&self, sql: &str) -> Vec<Value> {
        serde_json::from_str(&self.ok(&["query", "--format", "json", sql])).unwrap()
    }

    pub fn project(&self) -> Project {
        Project::open(self.path("scd.toml")).unwrap().with_clock(self.now.parse().unwrap())
    }
}

pub fn load(project: &Project) -> LoadReport {
    project.load(&LoadOptions::default()).unwrap().into_result().unwrap()
}

/// A query's rows through the library, as JSON.
pub fn query(project: &Project, sql: &str) -> Vec<Value> {
    rows_as_json(project.query(sql).unwrap())
}

pub fn rows_as_json(rows: delta_scd::Rows) -> Vec<Value> {
    let batch = rows.into_batch().unwrap();
    let mut writer = arrow::json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .build::<_, arrow::json::writer::JsonArray>(Vec::new());
    writer.write(&batch).unwrap();
    writer.finish().unwrap();
    serde_json::from_slice(&writer.into_inner()).unwrap()
}
