//! A scheduler and two executors, as real processes on loopback, must give a local run's tables.

use std::net::TcpListener;

use crate::containers;
use crate::facts;
use crate::joins;
use crate::model::Scenario;
use crate::support::{Running, Scratch, assert_has, wait_until};
use crate::{queries, scans};

struct Cluster {
    /// Holds the processes' logs.
    home: Scratch,
    url: String,
    executors: Vec<Running>,
    _scheduler: Running,
}

/// A free port that has another after it.
fn address() -> String {
    loop {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        if TcpListener::bind(("127.0.0.1", port.saturating_add(1))).is_ok() {
            return format!("127.0.0.1:{port}");
        }
    }
}

impl Cluster {
    fn start(variables: &[(&str, String)]) -> Self {
        let home = Scratch::empty();
        let url = address();
        let start = |log: &str, arguments: &[&str]| {
            let mut command = home.command(arguments);
            let log = std::fs::File::create(home.path(log)).unwrap();
            Running(
                command.args(["--log-format", "json"]).envs(variables.to_vec()).stderr(log).spawn().unwrap(),
            )
        };
        let scheduler = start("scheduler", &["cluster", "scheduler", "--listen", &url]);
        wait_until(|| std::net::TcpStream::connect(&url).is_ok(), || home.read("scheduler"));
        let executors = ["0", "1"].map(|log| {
            let listen = address();
            let running = start(
                log,
                &[
                    "cluster",
                    "executor",
                    "--scheduler",
                    &url,
                    "--listen",
                    &listen,
                    "--threads",
                    "1",
                    "--memory",
                    "16MiB",
                ],
            );
            wait_until(|| std::net::TcpStream::connect(&listen).is_ok(), || home.read(log));
            running
        });
        Self { executors: executors.into(), _scheduler: scheduler, home, url }
    }

    fn count(&self, executor: usize, message: &str) -> usize {
        self.home.read(&executor.to_string()).matches(message).count()
    }

    /// Runs the command in the first project here and in the second on the cluster. Both must say the same.
    fn both(&self, [local, remote]: &[Scratch; 2], arguments: &[&str]) -> i32 {
        let arguments = [arguments, &["--format", "jsonl", "--memory", "16MiB"]].concat();
        let ran = [local.run(&arguments), remote.run(&[&arguments[..], &["--cluster", &self.url]].concat())];
        let [here, there] = ran.map(|ran| {
            let lines: Vec<_> =
                ran.stdout.lines().map(|line| line.split("\"seconds\"").next().unwrap().to_owned()).collect();
            (ran.code, lines, ran.stderr)
        });
        assert_eq!(here, there, "{arguments:?}");
        here.0
    }
}

fn write_to_both(projects: &[Scratch; 2], name: &str, text: &str) {
    for project in projects {
        project.write(name, text);
    }
}

fn assert_same_tables(projects: &[Scratch; 2]) {
    let sql = "SELECT * FROM dim ORDER BY scd_id; SELECT * FROM journal.source ORDER BY _change_id; \
               SELECT * FROM rejects.source ORDER BY origin, line; SELECT * FROM moves.dim ORDER BY 1, 2, 3, 4, 5";
    let [local, remote] = projects.each_ref().map(|project| project.ok(&["query", "--format", "csv", sql]));
    assert!(local == remote, "{:?}", local.lines().zip(remote.lines()).find(|(a, b)| a != b));
    projects[1].ok(&["verify"]);
}

/// Long enough for a file of some ten thousand to have several blocks.
fn rows(keys: impl Iterator<Item = u32>, value: &str, sequence: u32) -> String {
    keys.fold("id,v,pad,seq\n".into(), |text, key| {
        text + &format!("{},{value},{key:0150},{sequence}\n", key * 7919 % 40_009)
    })
}

#[test]
fn a_load_that_loses_an_executor_gives_the_local_tables() {
    let mut cluster = Cluster::start(&[]);
    let projects = [(); 2]
        .map(|()| Scratch::new("sequence = 'seq'\ntypes = { id = 'int' }\non_error = 'quarantine'", ""));
    let deliver = |name: &str, text: String| write_to_both(&projects, name, &text);
    deliver("in/1.csv", rows(0..30_000, "a", 10) + "bad,row,0,1\n");
    deliver("in/2.csv", rows(0..20_000, "b", 20) + "7,half a li");
    projects[0].ok(&["load", "--memory", "16MiB"]);

    let mut load = Running(
        projects[1].command(&["load", "--memory", "16MiB", "--cluster", &cluster.url]).spawn().unwrap(),
    );
    // By then it has answers that are lost with it, and a task that is half done.
    let is_part_way = || {
        cluster.count(1, "task done") > 0 && cluster.count(1, "task begun") > cluster.count(1, "task done")
    };
    wait_until(is_part_way, || cluster.home.read("1"));
    cluster.executors.truncate(1);
    let messages = std::io::read_to_string(load.0.stderr.take().unwrap()).unwrap();
    assert!(load.0.wait().unwrap().success(), "{messages}");
    assert_has(&messages, "in/2.csv, line 20002: the last record is not complete");
    assert!(["Decode", "Journal", "Merge"].iter().all(|work| cluster.count(0, work) > 0));
    assert_same_tables(&projects);

    deliver("in/2.csv", rows(0..20_000, "b", 20) + "7,half a line,0,30\n");
    deliver("in/3.csv", rows((0..30_000).step_by(50), "late", 15).replace("pad", "new"));
    assert_eq!(cluster.both(&projects, &["load"]), 0);
    assert_same_tables(&projects);
    for project in &projects {
        project.edit("scd.toml", "[dimensions.dim]", "[dimensions.dim]\noverwrite = 'v'");
    }
    assert_eq!(cluster.both(&projects, &["rebuild"]), 0);
    assert_same_tables(&projects);
}

#[test]
fn a_query_that_loses_an_executor_counts_no_row_twice() {
    let mut cluster = Cluster::start(&[]);
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", rows(0..30_000, "a", 1));
    scratch.ok(&["load"]);
    let sql = "SELECT right(a.id, 1), count(*), max(md5(repeat(a.pad || b.pad, 5))) FROM dim a JOIN dim b USING (id) GROUP BY 1 ORDER BY 1";
    let query = ["query", "--format", "csv", sql];
    let victim = cluster.executors.pop();
    let found = std::thread::scope(|scope| {
        // The join is under way by then on most machines, but the result must be right whenever it comes.
        scope.spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(1500));
            drop(victim);
        });
        scratch.ok(&[&query[..], &["--cluster", &cluster.url]].concat())
    });
    assert_eq!(found, scratch.ok(&query));
}

#[test]
fn extracts_with_scopes_and_several_dates_are_as_they_are_locally() {
    let cluster = Cluster::start(&[]);
    let projects =
        [(); 2].map(|()| Scratch::new("format = 'extract'\nscope = 'region'\nextract_by = 'day'", ""));
    write_to_both(
        &projects,
        "in/a.csv",
        "id,region,day\n1,n,2024-03-01\n2,n,2024-03-01\n3,s,2024-03-01\n1,n,2024-03-03\n",
    );
    write_to_both(&projects, "in/b.csv", "id,region,day\n2,s,2024-03-02\n3,s,2024-03-02\n");
    assert_eq!(cluster.both(&projects, &["load"]), 0);
    assert_same_tables(&projects);
    assert_eq!(
        projects[1].lines("SELECT id, region FROM dim WHERE is_current ORDER BY 1"),
        ["1,n", "2,s", "3,s"]
    );
}

#[test]
fn extracts_bad_input_and_queries_are_as_they_are_locally() {
    let cluster = Cluster::start(&[]);
    let feed = "format = 'extract'\ntypes = { id = 'int' }";
    let projects = [(); 2].map(|()| Scratch::new(feed, "[tables]\nfacts = 'facts.csv'"));
    let deliver = |name: &str, text: String| write_to_both(&projects, name, &text);
    for (day, keys, changed) in
        [(1, 0..16_000, 0..0), (3, 100..16_000, 16_000..16_100), (2, 50..15_000, 15_000..15_500)]
    {
        deliver(&format!("in/2024-01-0{day}/same.csv"), rows(keys, "a", 1));
        deliver(&format!("in/2024-01-0{day}/other.csv"), rows(changed, "b", 1));
        assert_eq!(cluster.both(&projects, &["load"]), 0);
    }
    assert_same_tables(&projects);
    assert!(cluster.count(0, "task done") > 0 && cluster.count(1, "task done") > 0);
    deliver("in/2024-01-04.csv", rows(0..16_000, "a", 1) + "x,a,0,1\n");
    assert_eq!(cluster.both(&projects, &["load"]), 1);

    deliver(
        "facts.csv",
        (0..900).fold("id,at\n".into(), |text, n| {
            text + &format!("{},2024-01-0{}T12:00:00Z\n", n * 44, 1 + n % 3)
        }),
    );
    for sql in [
        "SELECT v, count(*), sum(facts.id) FROM facts JOIN dim ON dim.id = facts.id AND valid_at(dim, facts.at) GROUP BY v ORDER BY v",
        "SELECT id, valid_from FROM as_of('dim', '2024-01-02') WHERE id < 20 ORDER BY id",
        "SELECT count(*), count(dim.id) FROM facts LEFT JOIN dim ON dim.id < 9 AND dim.id > facts.id - 50 AND valid_at(dim, facts.at)",
        "SELECT count(*) FROM facts WHERE NOT EXISTS (SELECT 1 FROM dim WHERE dim.id < 9 AND valid_at(dim, facts.at))",
        "SELECT _op, _sequence, count(*) FROM journal.source GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT count(*) FROM moves.dim UNION ALL SELECT count(*) FROM rejects.source ORDER BY 1",
    ] {
        assert_eq!(cluster.both(&projects, &["query", sql]), 0);
    }
}

#[test]
fn every_container_and_where_are_as_they_are_locally() {
    let cluster = Cluster::start(&[]);
    let projects = [(); 2]
        .map(|()| Scratch::new("format = 'extract'\nwhere = \"city <> 'Rome'\"\ntypes = { id = 'int' }", ""));
    let shops = (0..40_000).map(|id| containers::shop(id, if id % 2 == 0 { "Rome" } else { "Oslo" }));
    let files = [
        ("region=north/1.avro", containers::avro_file(containers::SHOP_SCHEMA, "null", shops)),
        (
            "region=south/2.xlsx",
            containers::workbook(&[("Shops", &[&["id", "city"], &["-1", "Bari"], &["Total"]])]),
        ),
    ];
    for project in &projects {
        for (name, content) in &files {
            project.write(&format!("in/dt=2024-03-01/{name}"), content);
        }
    }
    assert_eq!(cluster.both(&projects, &["load"]), 0);
    let sql = "SELECT region, count(*) FROM dim GROUP BY 1 ORDER BY 1";
    assert_eq!(projects[1].lines(sql), ["north,20000", "south,1"]);
}

#[test]
fn corrected_queries_are_right_or_fail_as_they_do_locally() {
    let cluster = Cluster::start(&[]);
    let scratch = queries::four_hundred_keys();
    let answer = |sql: &str| {
        let sql = queries::expand(sql);
        let ran = scratch.run(&["query", "--format", "csv", "--verbatim", "--cluster", &cluster.url, &sql]);
        if ran.code != 0 {
            return Err(ran.stderr);
        }
        Ok(ran.stdout.lines().skip(1).collect::<Vec<_>>().join(";"))
    };
    let topics = [
        queries::AVERAGES,
        queries::SUMS,
        queries::ARITHMETIC,
        queries::INTERVALS,
        queries::FAR_TIMES,
        queries::PATTERNS,
        queries::SUBQUERIES,
        queries::SET_OPERATIONS,
    ];
    queries::check_with(&topics.concat(), answer);
}

#[test]
fn a_table_with_deletion_vectors_can_be_queried() {
    let scratch = scans::marked_table();
    let cluster = Cluster::start(&[]);
    for (sql, row) in scans::QUESTIONS {
        let found = scratch.ok(&["query", "--format", "csv", "--cluster", &cluster.url, sql]);
        assert_eq!(found.lines().skip(1).collect::<Vec<_>>(), [row], "{sql}");
    }
}

#[test]
fn a_record_that_is_still_being_written_waits_and_holds_up_no_file() {
    let projects = [(); 2].map(|()| Scratch::new("sequence = 'seq'", ""));
    for project in &projects {
        project.write("in/1.csv", "id,seq,v\n1,1,a\n2,1");
        project.write("in/2.csv", "id,seq,v\n3,1,a\n");
        project.write("in/3.jsonl", r#"{"id": "4", "seq": 1, "v": "a"}"#);
    }
    let cluster = Cluster::start(&[]);
    assert_eq!(cluster.both(&projects, &["load"]), 0);
    assert_same_tables(&projects);
    let nothing = ["query", "--format", "csv", "--cluster", &cluster.url, "SELECT id FROM dim WHERE false"];
    assert_eq!(projects[1].ok(&nothing), "id\n");
}

#[test]
#[ignore = "needs the Python packages that tests/run installs"]
fn a_partitioned_fact_table_can_be_queried() {
    let projects = [(); 2].map(|()| Scratch::new("sequence = 'seq'", "[tables]\nfacts = 'facts'"));
    for project in &projects {
        project.python(
            "import pyarrow, deltalake\nrows = pyarrow.table({'shop': ['a b', 'c/d', None], 'day': [1, 2, 2], 'amount': [5, 6, 7]})\n\
             deltalake.write_deltalake('facts', rows, partition_by=['day', 'shop'])",
        );
    }
    assert_eq!(
        Cluster::start(&[])
            .both(&projects, &["query", "SELECT amount, shop, day FROM facts WHERE day > 0 ORDER BY amount"]),
        0
    );
}

#[test]
fn each_process_reaches_an_object_store_with_its_own_credentials() {
    let mut scenario = Scenario::new(3).in_batches_of(80);
    let store = crate::faults::Store::serve(scenario.scratch.path("warehouse"));
    scenario
        .scratch
        .write("cloud.toml", format!("warehouse = 'gs://bucket'\n{}", scenario.scratch.read("scd.toml")));
    let cluster = Cluster::start(&store.variables);
    let run = |scratch: &Scratch, arguments: &[&str]| {
        let mut command = scratch.command(arguments);
        let ran = scratch.finish(
            command.args(["--config", "cloud.toml", "--cluster", &cluster.url]).envs(store.variables.clone()),
            "",
        );
        assert_eq!(ran.code, 0, "{}", ran.stderr);
        ran.stdout
    };
    while scenario.deliver_file() {
        run(&scenario.scratch, &["load"]);
        scenario.check(true);
    }
    let count = ["query", "SELECT count(*) FROM d0"];
    assert_eq!(run(&scenario.scratch, &count), scenario.scratch.ok(&count));
}

#[test]
fn a_cluster_without_a_scheduler_or_an_executor_is_named() {
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", rows(0..1, "a", 1));
    assert_has(&scratch.fails(1, &["load", "--cluster", "127.0.0.1:1"]), "the cluster at 127.0.0.1:1");
    let url = address();
    let _scheduler = Running(scratch.command(&["cluster", "scheduler", "--listen", &url]).spawn().unwrap());
    wait_until(|| std::net::TcpStream::connect(&url).is_ok(), String::new);
    let messages = scratch.fails(1, &["query", "--cluster", &url, "SELECT 1"]);
    assert_has(&messages, "it has no executor");
    assert_has(&messages, "without --cluster");
    assert_eq!(scratch.lines("SELECT 1"), ["1"]);
    assert!(scratch.traces_of("in/1.csv").is_empty());
}

#[test]
fn executors_merge_a_joined_dimension() {
    let cluster = Cluster::start(&[]);
    let projects = [(); 2].map(|()| joins::shop(""));
    assert_eq!(cluster.both(&projects, &["load"]), 0);
    write_to_both(&projects, "in/segments/2.csv", "id,label,at\ns,Slight,2026-03-04\nt,Tall,2026-03-01\n");
    assert_eq!(cluster.both(&projects, &["load"]), 0);
    assert_eq!(joins::versions(&projects[1]), ["ann,Small,1", "ann,Slight,4", "bob,Tall,1"]);
    assert!(cluster.count(0, "Merge") + cluster.count(1, "Merge") > 0);
}

#[test]
fn facts_follow_a_dimension_that_executors_have_merged() {
    let cluster = Cluster::start(&[]);
    let scratch = facts::loaded_star("");
    facts::customers(&scratch, 2, "ann,pro,U,2024-05-04");
    facts::orders(&scratch, 2, "d,ann,40,2024-05-07,I,4");
    scratch.ok(&["load", "--cluster", &cluster.url]);
    let found = scratch.ok(&["query", "--cluster", &cluster.url, "--format", "csv", facts::KEYS]);
    assert_eq!(found, "id,customer_sk\na,1\nb,2\nc,-1\nd,2\n");
    assert!(cluster.count(0, "Merge") + cluster.count(1, "Merge") > 0);
}

#[test]
fn the_hints_about_a_cluster_s_address_and_tables_work() {
    let scratch = Scratch::new("sequence = 'seq'", "");
    scratch.write("in/1.csv", rows(0..1, "a", 1));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    assert_has(&scratch.fails(1, &["cluster", "scheduler", "--listen", &taken]), "the ports are free");
    assert_has(
        &scratch.fails(1, &["load", "--cluster", &address()]),
        "check that the scheduler and an executor",
    );

    let cluster = Cluster::start(&[]);
    let with_tls = format!("https://{}", cluster.url);
    assert_has(&scratch.fails(2, &["load", "--cluster", &with_tls]), "write it like df://");
    scratch.ok(&["load", "--cluster", &format!("df://{}", cluster.url)]);
    assert_eq!(scratch.lines("SELECT v FROM dim"), ["a"]);

    scratch.edit(
        "scd.toml",
        "[dimensions.dim]",
        "[tables]\nmarked = 'warehouse/dim'\n[dimensions.dim]\ndeletion_vectors = true",
    );
    scratch.write("in/2.csv", rows(0..100, "a", 2));
    scratch.ok(&["load"]);
    scratch.write("in/3.csv", rows(0..1, "b", 3));
    scratch.ok(&["load"]);
    let count = "SELECT count(v) FROM marked";
    assert_has(&scratch.fails(1, &["query", count, "--cluster", &cluster.url]), "without --cluster");
    assert_eq!(scratch.lines(count), ["101"]);
}
