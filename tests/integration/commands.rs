//! What each command prints, and its exit code.

use std::fmt::Write;
use std::io::Read;

use crate::support::{Scratch, assert_snapshot, words};

const RULES: &str =
    "time = 'at'\ndelete_when = \"op = 'D'\"\nactor = 'who'\ntypes = { id = 'int', seats = 'int' }";

/// A terminal session, as text.
pub struct Terminal {
    pub scratch: Scratch,
    text: String,
}

impl Terminal {
    pub fn new(scratch: Scratch) -> Self {
        Self { scratch, text: String::new() }
    }

    /// After two loads a day apart, the second with a late change and a repeat.
    pub fn loaded() -> Self {
        let mut scratch = Scratch::new(
            RULES,
            "noise = ['who']\n[dimensions.now]\ntype = 1\nnoise = ['who']\n[tables]\norders = 'orders.csv'",
        );
        scratch.write("orders.csv", "customer,Total,at\n1,10,2024-03-02T00:00:00Z\n1,20,2024-03-25T00:00:00Z\n9,5,2024-03-25T00:00:00Z\n");
        scratch.write(
            "in/1.csv",
            "id,City,seats,last_seen,op,who,at\n1,Oslo,1,mon,I,ann,2024-03-01\n2,Riga,5,mon,I,ann,2024-03-01\n1,Oslo,1,tue,U,bob,2024-03-05\n\
             1,Oslo,1,tue,U,cy,2024-03-06\n1,Bern,2,tue,U,bob,2024-03-20\n2,,,,D,ann,2024-03-21\n2,Riga,6,wed,I,ann,2024-03-28\n",
        );
        scratch.ok(&["load"]);
        scratch.now = "2030-01-02T00:00:00Z".into();
        scratch.write("in/2.csv", "id,City,seats,last_seen,op,who,at\n1,Graz,1,tue,U,cy,2024-03-10\n1,Bern,2,tue,U,bob,2024-03-20\n3,,1,,I,ann,2024-03-22\n");
        scratch.ok(&["load"]);
        Self::new(scratch)
    }

    /// Runs a line such as `COLUMNS=40 history dim 1`.
    pub fn run(&mut self, line: &str) -> &mut Self {
        self.pipe("", line)
    }

    fn pipe(&mut self, input: &str, line: &str) -> &mut Self {
        let (variables, arguments): (Vec<_>, Vec<_>) = words(line).into_iter().partition(|word| {
            word.split_once('=')
                .is_some_and(|(name, _)| name.chars().all(|c| c.is_ascii_uppercase() || c == '_'))
        });
        let ran = self.scratch.finish(
            self.scratch.command(&arguments).envs(variables.iter().filter_map(|word| word.split_once('='))),
            input,
        );
        let stderr: String = ran.stderr.lines().map(|line| format!("! {line}\n")).collect();
        write!(self.text, "$ scd {line}\n{}{stderr}[exit {}]\n\n", ran.stdout.replace('\x1b', "␛"), ran.code)
            .unwrap();
        self
    }

    pub fn show(&mut self, name: &str) -> &mut Self {
        write!(self.text, "$ cat {name}\n{}\n", self.scratch.read(name)).unwrap();
        self
    }

    pub fn edit(&mut self, name: &str, from: &str, to: &str) -> &mut Self {
        self.scratch.edit(name, from, to);
        write!(self.text, "# in {name}, {from} becomes {to}\n\n").unwrap();
        self
    }

    pub fn snapshot(&self, name: &str) {
        assert_snapshot(&format!("commands/{name}"), &self.text);
    }
}

#[test]
fn load() {
    let mut terminal = Terminal::new(Scratch::copy_of("examples/shop"));
    terminal.run("load --dry-run");
    assert!(!terminal.scratch.path("warehouse").exists());
    terminal.run("load dim_customer_now").run("load --format json").run("load").run("load dim_costumer");
    terminal.run("history dim_customer 1").run("query -f revenue_by_plan.sql").snapshot("load");
}

#[test]
fn load_from_standard_input() {
    let mut terminal = Terminal::new(Scratch::new("path = '-'\nsequence = 'seq'", ""));
    terminal
        .pipe("id,v,seq\n1,A,1\n", "load")
        .pipe("{\"id\":\"1\",\"v\":\"B\",\"seq\":2}", "load")
        .pipe("{\"id\":", "load")
        .pipe("", "load");
    terminal
        .run("history dim 1")
        .run("as-of dim 1")
        .run("as-of dim 2024-03-01")
        .snapshot("load-from-standard-input");
}

#[test]
fn one_bad_feed_does_not_stop_the_others() {
    let scratch = Scratch::new(
        "path = 'missing/'\ntime = 'at'\n[feeds.other]\ntime = 'at'",
        "[dimensions.fine]\nfeed = 'other'\n[dimensions.remote]\nfeed = 'other'\nlocation = '${SITE}'",
    );
    scratch.write("in/1.csv", "id,at\n1,2024-03-01\n");
    Terminal::new(scratch).run("load").run("SITE=second-site load other").snapshot("one-bad-feed");
}

#[test]
fn configuration_errors() {
    let mut terminal = Terminal::new(Scratch::new("time = 'at'", "nosie = ['x']"));
    terminal
        .run("load")
        .edit("scd.toml", "nosie = ['x']", "type = 3")
        .run("load")
        .edit("scd.toml", "type = 3", "type = 6")
        .run("load");
    terminal
        .edit("scd.toml", "type = 6", "")
        .edit("scd.toml", "time = 'at'", "types = { x = 'money' }")
        .run("load");
    terminal
        .edit("scd.toml", "types = { x = 'money' }", "scope = 'region'")
        .run("load")
        .run("load --config other.toml")
        .run("load --memory 5")
        .snapshot("configuration-errors");
}

#[test]
fn history() {
    let mut terminal = Terminal::loaded();
    terminal
        .run("history dim 1")
        .run("COLUMNS=50 history dim 2")
        .run("CLICOLOR_FORCE=1 history DIM 2")
        .run("history now 1");
    terminal
        .run("history dim 2 --format csv")
        .run("history dim 99")
        .run("history dim one")
        .run("history dim 1 2")
        .snapshot("history");
}

#[test]
fn as_of() {
    let mut terminal = Terminal::loaded();
    terminal
        .run("as-of dim 2024-03-15")
        .run("as-of dim 2024-03-15 --known-at \"2030-01-01 12:00\"")
        .run("as-of dim 2024-03-20T01:00+02:00 1");
    terminal
        .run("as-of dim 2024-03-15 1 --known-at 2029-01-01")
        .run("as-of dim 03/04/2024")
        .run("as-of now 2024-03-15")
        .snapshot("as-of");
}

#[test]
fn diff() {
    Terminal::loaded()
        .run("diff dim 2024-03-02 2024-03-25")
        .run("diff dim 2024-03-25 2024-03-25 --format json")
        .snapshot("diff");
}

#[test]
fn audit() {
    Terminal::loaded()
        .run("audit dim 1")
        .run("COLUMNS=60 audit dim 3")
        .run("audit now 2 --format jsonl")
        .snapshot("audit");
}

#[test]
fn noise_and_rebuild() {
    let mut terminal = Terminal::loaded();
    terminal.run("noise dim").run("noise dim --format csv").edit(
        "scd.toml",
        "noise = ['who']\n[dim",
        "noise = ['who', 'last_seen']\n[dim",
    );
    terminal
        .run("load")
        .run("rebuild dim --dry-run")
        .run("history dim 1")
        .run("rebuild dim")
        .run("history dim 1");
    terminal.run("query \"SELECT * FROM moves.dim ORDER BY _loaded_at, valid_from, old_scd_id\"");
    terminal
        .edit("scd.toml", "type = 1", "type = 2")
        .run("rebuild now --format json")
        .run("history now 2")
        .snapshot("noise-and-rebuild");
}

#[test]
fn status() {
    let mut terminal = Terminal::loaded();
    terminal.scratch.write("in/3.csv", "id,at\n4,2024-04-01\n");
    terminal
        .run("status")
        .run("load now")
        .edit("scd.toml", "type = 1", "type = 2")
        .run("status --format jsonl")
        .run("status --loads --format csv");
    // Sizes depend on the version of the Parquet library.
    insta::with_settings!({ filters => vec![(r"\d+\.\d KiB", "0.0 KiB"), (r#""bytes":\d+"#, r#""bytes":0"#)] }, { terminal.snapshot("status") });
}

#[test]
fn query() {
    let mut terminal = Terminal::loaded();
    terminal.run("query \"SELECT city, sum(total) FROM orders o LEFT JOIN dim d ON d.id = o.customer AND valid_at(d, o.at) GROUP BY 1 ORDER BY 2\"");
    terminal.run("query \"SELECT id, City FROM as_of('dim', '15 March 2024') ORDER BY id\"");
    terminal
        .run("query \"SELECT _change_id, _op, _actor, _origin FROM journal.source WHERE id = 2 ORDER BY 1\"");
    terminal
        .pipe("SELECT 1 AS a; SELECT nope FROM dim; SELECT 3", "query")
        .run("query \"SELECT * FROM dims\"")
        .run("query \"SELEC 1\"");
    for statement in [
        "DELETE FROM dim",
        "INSERT INTO journal.source (id) VALUES (1)",
        "DROP TABLE dim",
        "COPY dim TO 'warehouse/dim/x.parquet'",
    ] {
        terminal.run(&format!("query \"{statement}\""));
    }
    terminal
        .run("query \"SELECT 1\" --output warehouse/dim/x.parquet")
        .run("query \"SELECT id FROM now ORDER BY 1\" -o ids.csv")
        .show("ids.csv");
    terminal.run("query \"SELECT * FROM now\" -o orders.parquet").edit(
        "scd.toml",
        "orders.csv",
        "orders.parquet",
    );
    terminal.run("query \"SELECT * FROM orders ORDER BY id\"").snapshot("query");
}

#[test]
fn text_stays_text_in_every_format() {
    let mut terminal = Terminal::new(Scratch::new("time = 'at'", ""));
    let sql = "SELECT '=1+1' AS formula, '+1-555' AS phone, -1 AS n, '' AS empty, NULL AS none, 'a|b,<i>' || chr(10) || chr(27) || '[2J' AS odd, \
               CAST('NaN' AS DOUBLE) AS nan, [1, NULL] AS list";
    for format in ["table", "csv", "csv --verbatim", "json", "jsonl", "markdown"] {
        terminal.pipe(sql, &format!("query --format {format}"));
    }
    terminal.snapshot("formats");
}

#[test]
fn a_key_is_never_read_as_sql() {
    let scratch = Scratch::new("time = 'at'\nkey = \"it's {key}\"", "");
    scratch.write(
        "in/1.csv",
        "it's {key},\"a\"\"b\",at\n' OR 1=1 --,x,2024-03-01\nother,y,2024-03-01\n' OR 1=1 --,z,2024-03-02\n",
    );
    scratch.ok(&["load"]);
    assert_eq!(
        scratch.ok(&["as-of", "dim", "2024-03-01", "' OR 1=1 --", "--format", "jsonl"]).lines().count(),
        1
    );
    let diff = scratch.ok(&["diff", "dim", "2024-03-01", "2024-03-02", "--format", "csv"]);
    assert_eq!(diff, "change,it's {key},column,old,new\nchanged,' OR 1=1 --,\"a\"\"b\",x,z\n");
    assert_eq!(scratch.ok(&["noise", "dim", "--format", "csv"]), "column,changed,alone\n\"a\"\"b\",1,1\n");
}

#[test]
fn a_closed_pipe_is_quiet() {
    let scratch = Scratch::new("time = 'at'", "");
    let mut child = scratch
        .command(&["query", "--format", "csv", "SELECT * FROM generate_series(1, 1000000000000)"])
        .spawn()
        .unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn init() {
    let samples = [
        (
            "Customer Export 2024-03-01.csv",
            "Customers\n\nCustomer ID;Zip;Credit;Since;Active;LastLogin\n007;1234;1.234,50;31.01.2020;true;2024-03-01 09:30\n010;5678;12,5;01.02.2021;false;\n",
        ),
        (
            "orders.csv",
            "order_id,op,total,valid_from,changed_by,updated_at\n1,I,10,x,ann,2024-03-01\n1,D,,x,bob,2024-03-02\n",
        ),
        (
            "stock.jsonl",
            "{\"shop\":1,\"sku\":\"a\",\"day\":\"2024-03-01\"}\n{\"shop\":1,\"sku\":\"b\",\"day\":\"2024-03-01\"}\n{\"shop\":2,\"sku\":\"a\",\"day\":\"2024-03-01\"}\n",
        ),
        (
            "customers.csv",
            "id,plan,updated_at,dbt_scd_id,dbt_valid_from,dbt_valid_to\n1,free,2024-01-01,a,2024-01-01,2024-02-01\n1,pro,2024-02-01,b,2024-02-01,2024-03-01\n",
        ),
        ("topic.jsonl", include_str!("../../examples/shop/feeds/customers/0001.jsonl")),
        ("slot.jsonl", include_str!("../recorded/wal2json-customers.jsonl")),
    ];
    let mut text = String::new();
    for (name, content) in samples {
        let mut terminal = Terminal::new(Scratch::empty());
        terminal.scratch.write(name, content);
        terminal.run(&format!("init \"{name}\"")).show("scd.toml").run("load");
        assert!(terminal.scratch.path("warehouse").exists(), "{}", terminal.text);
        text += &terminal.run(&format!("init \"{name}\"")).text;
    }
    assert_snapshot("commands/init", &text);
}

#[test]
fn test() {
    let mut terminal = Terminal::new(Scratch::copy_of("examples/shop"));
    terminal.edit("scd.toml", "warehouse = \"warehouse\"", "warehouse = \"s3://${UNSET}\"").run("test");
    terminal
        .edit("scd.toml", "previous = [\"plan\"]", "previous = [\"plan\"]\napply_when = \"plan = 'free'\"")
        .run("test views-are-noise");
    terminal.run("test --format jsonl").run("test --accept").run("test").run("test late").snapshot("test");
}

#[test]
fn help_has_an_example_for_every_command() {
    let scratch = Scratch::empty();
    for command in &scratch.commands() {
        assert!(
            scratch.ok(&[command, "--help"]).contains(&format!("Example:\n  scd {command} ")),
            "{command}"
        );
        assert!(scratch.ok(&["completions", "bash"]).contains(command));
    }
    assert_snapshot("commands/help", &scratch.ok(&["--help"]));
}

#[test]
fn sql_reads_times_and_codes_as_the_feed_does() {
    let scratch = Scratch::new("time = 'at'\ntimezone = 'Europe/Berlin'", "[tables]\norders = 'orders.csv'");
    scratch.write("in/1.csv", "id,v,at\n007,A,2024-01-01\n007,B,2024-01-02\n");
    scratch.write("orders.csv", "customer,total\n007,5\n");
    scratch.ok(&["load"]);
    let sql = "SELECT v, customer, total FROM dim d JOIN orders ON id = customer AND valid_at(d, '2024-01-01 23:30')";
    assert_eq!(scratch.rows(sql), [serde_json::json!({ "v": "A", "customer": "007", "total": 5 })]);
    for time in ["2024-01-01 23:30", "2024-01-01T23:30:00", "2024-01-01"] {
        scratch.write("orders.csv", format!("customer,at\n007,{time}\n"));
        assert_eq!(
            scratch.lines("SELECT v FROM dim d JOIN orders ON id = customer AND valid_at(d, at)"),
            ["A"]
        );
    }
}
