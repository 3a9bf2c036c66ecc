//! Kafka, over TCP to librdkafka's mock cluster.

use std::sync::atomic::Ordering;
use std::time::Duration;

use apache_avro::types::Value;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde_json::json;

use super::lagging_broker::LaggingBroker;
use crate::http::{Response, serve};
use crate::model::{Scenario, seeds};
use crate::support::{Scratch, assert_has, assert_snapshot, wait_until};

const VERSIONS: &str = "SELECT id, v, is_current FROM dim ORDER BY id, valid_from";

struct Cluster {
    mock: MockCluster<'static, DefaultProducerContext>,
    /// In seconds; each message is one later than the last.
    clock: std::cell::Cell<i64>,
}

type Message<'a> = (i32, &'a [u8], Option<&'a [u8]>);

impl Cluster {
    fn new(brokers: i32, partitions: i32) -> Self {
        let mock = MockCluster::new(brokers).unwrap();
        mock.create_topic("t", partitions, 1).unwrap();
        Self { mock, clock: 1_700_000_000.into() }
    }

    fn settings(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", self.mock.bootstrap_servers()).clone()
    }

    fn options(&self, more: &str) -> String {
        format!("kafka = {{ brokers = '{}', topic = 't'{more} }}", self.mock.bootstrap_servers())
    }

    fn send<'a>(&self, codec: &str, messages: impl IntoIterator<Item = Message<'a>>) {
        let producer: BaseProducer = self.settings().set("compression.type", codec).create().unwrap();
        for (partition, key, payload) in messages {
            let time = self.clock.replace(self.clock.get() + 1) * 1000;
            let record = BaseRecord::to("t").partition(partition).key(key).timestamp(time);
            producer.send(BaseRecord { payload, ..record }).unwrap();
        }
        producer.flush(Duration::from_secs(60)).unwrap();
    }

    fn send_row(&self, partition: i32, id: u32, v: &str) {
        let row = json!({ "id": id, "v": v }).to_string();
        self.send("none", [(partition, id.to_string().as_bytes(), Some(row.as_bytes()))]);
    }
}

#[test]
fn history_is_the_model_s_through_outages_and_kills() {
    for seed in seeds(0..1) {
        let cluster = Cluster::new(3, 4);
        let mut scenario = Scenario::new(seed);
        scenario.scratch.edit(
            "scd.toml",
            "path = 'in/'",
            &cluster.options(", properties = { socket.timeout.ms = 1100 }"),
        );
        let mut codecs = ["gzip", "snappy", "lz4", "zstd", "none"].into_iter().cycle();
        while let Some(batch) = scenario.next_batch() {
            let keys: Vec<_> = batch.iter().map(|(key, _)| format!("{{\"id\":{key}}}")).collect();
            let messages = batch
                .iter()
                .zip(&keys)
                .map(|((id, line), key)| (*id as i32 % 4, key.as_bytes(), Some(line.as_bytes())));
            cluster.send(codecs.next().unwrap(), messages);
            let following = scenario.scratch.follow();
            let broker = scenario.random.i32(1..=3);
            let mut pause = || std::thread::sleep(Duration::from_millis(scenario.random.u64(..300)));
            pause();
            cluster.mock.broker_down(broker).unwrap();
            pause();
            cluster.mock.broker_up(broker).unwrap();
            pause();
            drop(following);
        }
        scenario.scratch.edit("scd.toml", "1100", "30000");
        scenario.scratch.ok(&["load"]);
        scenario.check(false);
    }
}

#[test]
fn following_waits_out_an_outage() {
    let cluster = Cluster::new(1, 1);
    let scratch = Scratch::new(&cluster.options(", properties = { socket.timeout.ms = 1100 }"), "");
    let following = scratch.follow();
    cluster.send_row(0, 1, "a");
    scratch.wait_for(VERSIONS, &["1,a,true"]);
    cluster.mock.broker_down(1).unwrap();
    wait_until(|| scratch.read("log").contains("cannot read the topic t"), || scratch.read("log"));
    cluster.mock.broker_up(1).unwrap();
    cluster.send_row(0, 1, "b");
    scratch.wait_for(VERSIONS, &["1,a,false", "1,b,true"]);
    assert_eq!(following.terminate(), Some(0));
}

#[test]
fn tombstones_delete_and_the_group_mirrors_the_offsets() {
    let cluster = Cluster::new(1, 2);
    let scratch = Scratch::new(&cluster.options(""), "");
    for id in 1..=3 {
        cluster.send_row(id as i32 % 2, id, "a");
    }
    cluster.send("none", [(1, &b"1"[..], None), (0, br#"{"id": 2}"#, None)]);
    assert_has(&scratch.ok(&["status"]), "5 messages waiting");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "2,a,false", "3,a,true"]);
    assert_eq!(
        scratch.lines("SELECT _origin, _time FROM journal.source WHERE id = 3"),
        ["t/1:1,2023-11-14T22:13:22Z"]
    );

    let monitor: BaseConsumer = cluster.settings().set("group.id", "scd-source").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range("t", 0, 1);
    let committed = monitor.committed_offsets(partitions, Duration::from_secs(60)).unwrap();
    assert_eq!(
        committed.elements().iter().map(|partition| partition.offset()).collect::<Vec<_>>(),
        [2, 3].map(Offset::Offset)
    );

    cluster.send("none", [(0, &b"4"[..], Some(&b"{oops"[..]))]);
    assert_has(&scratch.fails(1, &["load"]), "t/0, offset 2");
    scratch.edit("scd.toml", "kafka =", "on_error = 'quarantine'\nkafka =");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT origin, line, record FROM rejects.source"), ["t/0,2,{oops"]);
}

/// The mock cannot alter a topic, so another cluster stands for the same one later on.
fn move_to(scratch: &Scratch, old: &Cluster, new: &Cluster) {
    scratch.edit("scd.toml", &old.mock.bootstrap_servers(), &new.mock.bootstrap_servers());
}

#[test]
fn a_new_partition_is_read_and_a_new_topic_is_noticed() {
    let [first, wider, shorter, other] = [1, 2, 2, 2].map(|partitions| Cluster::new(1, partitions));
    let scratch = Scratch::new(&first.options(""), "");
    for cluster in [&first, &wider] {
        cluster.send_row(0, 1, "a");
    }
    scratch.ok(&["load"]);
    wider.send_row(1, 2, "a");
    move_to(&scratch, &first, &wider);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM journal.source ORDER BY id"), ["1", "2"]);

    move_to(&scratch, &wider, &shorter);
    assert_has(&scratch.fails(1, &["load"]), "made anew");
    other.clock.set(1_800_000_000);
    for (partition, id) in [(0, 1), (0, 3), (1, 4)] {
        other.send_row(partition, id, "b");
    }
    move_to(&scratch, &shorter, &other);
    assert_has(&scratch.fails(1, &["load"]), "t/0 no longer has the message that was loaded from offset 0");
    scratch.edit("scd.toml", "kafka =", "epochs = [2027-01-01T00:00:00Z]\nkafka =");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,true", "2,a,true", "3,b,true", "4,b,true"]);
}

#[test]
fn a_new_topic_is_told_apart_by_its_keys_too() {
    let [old, new] = [1, 1].map(|partitions| Cluster::new(1, partitions));
    let scratch = Scratch::new(&old.options(""), "");
    for (cluster, deleted) in [(&old, b"1"), (&new, b"2")] {
        cluster.send_row(0, 1, "a");
        cluster.send("none", [(0, &deleted[..], None)]);
    }
    scratch.ok(&["load"]);
    new.send_row(0, 3, "a");
    move_to(&scratch, &old, &new);
    assert_has(&scratch.fails(1, &["load"]), "no longer has the message that was loaded from offset 1");
}

#[test]
fn a_follower_that_lags_loses_no_message() {
    let cluster = Cluster::new(1, 1);
    let proxy = LaggingBroker::before(cluster.mock.bootstrap_servers().parse().unwrap(), 3);
    let scratch = Scratch::new(&format!("kafka = {{ brokers = '{}', topic = 't' }}", proxy.address), "");
    for id in 1..=3 {
        cluster.send_row(0, id, "a");
    }
    proxy.reported_end.store(5, Ordering::Relaxed);
    scratch.ok(&["load"]);
    assert_has(&scratch.ok(&["status"]), "2 messages waiting");
    for id in 4..=5 {
        cluster.send_row(0, id, "a");
    }
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM journal.source ORDER BY id"), ["1", "2", "3", "4", "5"]);
}

#[test]
fn tls_takes_its_roots_from_the_system_unless_it_is_given_some() {
    let scratch = Scratch::new(
        "kafka = { brokers = '127.0.0.1:1', topic = 't', properties = { security.protocol = 'ssl' } }",
        "",
    );
    // Only a file that is read can be found wanting.
    scratch.write("roots.pem", "no certificate");
    let load = || scratch.finish(scratch.command(&["load"]).env("SSL_CERT_FILE", "roots.pem"), "").stderr;
    assert_has(&load(), "ssl.ca.location failed");
    scratch.edit("scd.toml", "security.protocol", "ssl.ca.pem = 'nor this', security.protocol");
    assert_has(&load(), "ssl.ca.pem");
}

#[test]
fn offsets_that_retention_dropped_stop_the_load() {
    let cluster = Cluster::new(1, 1);
    let scratch = Scratch::new(&cluster.options(""), "");
    cluster.send_row(0, 1, "a");
    scratch.ok(&["load"]);
    // The mock keeps 5 MiB.
    for _ in 0..8 {
        cluster.send_row(0, 2, &"x".repeat(900_000));
    }
    assert_has(&scratch.fails(1, &["load"]), "retention has dropped offsets 1 to");
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
    scratch.edit("scd.toml", "kafka =", "epochs = [2027-01-01T00:00:00Z]\nkafka =");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines("SELECT id FROM dim ORDER BY id"), ["1", "2"]);
}

#[test]
fn a_decimal_within_an_avro_value_has_its_scale() {
    let decimal = json!({ "type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2 });
    let price = json!({ "type": "record", "name": "Price", "fields": [{ "name": "net", "type": decimal }] });
    let fields = json!([{ "name": "id", "type": "long" }, { "name": "price", "type": price }]);
    let schema = json!({ "type": "record", "name": "Value", "fields": fields });
    let registry = serve(move |_| Response::ok(json!({ "schema": schema.to_string() }).to_string()));
    // The number of the schema, the id 1, and the two bytes of 1999.
    let message = [0, 0, 0, 0, 1, 2, 4, 0x07, 0xCF];
    let cluster = Cluster::new(1, 1);
    cluster.send("none", [(0, &b"1"[..], Some(&message[..]))]);

    let scratch = Scratch::new(&(cluster.options("") + "\nformat = 'rows'"), "");
    scratch.edit("scd.toml", "topic = 't'", &format!("topic = 't', schema_registry = 'http://{registry}'"));
    scratch.ok(&["load"]);
    assert_eq!(scratch.rows("SELECT price FROM dim"), [json!({ "price": r#"{"net":19.99}"# })]);
}

#[test]
fn avro_takes_its_types_from_the_registry() {
    let named = |base: &str, name: &str| json!({ "type": base, "connect.name": name });
    let field = |name: &str, own: serde_json::Value| json!({ "name": name, "type": own });
    let record = |name: &str, fields: &[serde_json::Value]| json!({ "type": "record", "name": name, "namespace": "crm", "fields": fields });
    let row = record(
        "Value",
        &[
            field("id", json!("long")),
            field("v", json!(["string", "null"])),
            field("price", json!({ "type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2 })),
            field("born", named("int", "io.debezium.time.Date")),
            field("seen", json!(["null", { "type": "long", "logicalType": "timestamp-millis" }])),
            field("tags", json!({ "type": "array", "items": "double" })),
        ],
    );
    let source = record("Source", &[field("lsn", json!("long")), field("ts_ms", json!("long"))]);
    let key = record("Key", &[field("id", json!("long"))]);
    let envelope = record(
        "Envelope",
        &[
            field("before", json!(["null", row])),
            field("after", json!(["null", "Value"])),
            field("source", json!("crm.Source")),
            field("op", json!("string")),
        ],
    );
    let answers = [
        ("/schemas/ids/1", json!({ "schema": key.to_string() })),
        (
            "/schemas/ids/2",
            json!({ "schema": envelope.to_string(), "references": [{ "name": "crm.Source", "subject": "source", "version": 3 }] }),
        ),
        ("/subjects/source/versions/3", json!({ "schema": source.to_string() })),
    ];
    let registry = serve(move |request| match answers.iter().find(|(path, _)| *path == request.path) {
        // me:hunter2/+?
        Some((_, answer)) if request.header("authorization") == Some("Basic bWU6aHVudGVyMi8rPw==") => {
            Response::ok(answer.to_string())
        }
        _ => Response::status(401),
    });

    let schemas =
        apache_avro::Schema::parse_list([source, key, envelope].map(|schema| schema.to_string())).unwrap();
    let object = |fields: Vec<(&str, Value)>| {
        Value::Record(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    };
    let framed = |id: u8, value: Value| {
        let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&schemas[id as usize]);
        let bytes =
            writer.schemata(schemas.iter().collect()).unwrap().build().unwrap().write_value_to_vec(value);
        [vec![0, 0, 0, 0, id], bytes.unwrap()].concat()
    };
    let branch = |at, value| Value::Union(at, Box::new(value));
    let insert = |id: i64| {
        let after = object(vec![
            ("id", id.into()),
            ("v", branch(0, "a".into())),
            ("price", Value::Decimal(apache_avro::Decimal::new([0x07, 0xCF]).unwrap())),
            ("born", 19_000.into()),
            ("seen", branch(1, Value::TimestampMillis(1_700_000_000_123))),
            ("tags", Value::Array(vec![0.5.into(), f64::INFINITY.into()])),
        ]);
        let source = object(vec![("lsn", id.into()), ("ts_ms", 1_600_000_000_000_i64.into())]);
        framed(
            2,
            object(vec![
                ("before", branch(0, Value::Null)),
                ("after", branch(1, after)),
                ("source", source),
                ("op", "c".into()),
            ]),
        )
    };
    let (cluster, key, [first, second]) =
        (Cluster::new(1, 1), framed(1, object(vec![("id", 2_i64.into())])), [1, 2].map(insert));
    cluster.send("none", [(0, &b"1"[..], Some(&first[..])), (0, &key, Some(&second)), (0, &key, None)]);

    let scratch = Scratch::new(&(cluster.options("") + "\nformat = 'debezium'"), "");
    assert_has(&scratch.fails(1, &["load"]), "give `kafka` a `schema_registry`");
    scratch.edit(
        "scd.toml",
        "topic = 't'",
        &format!("topic = 't', schema_registry = 'http://me:hunter3@{registry}'"),
    );
    let messages = scratch.fails(1, &["load"]);
    assert!(messages.contains("401") && !messages.contains("hunter"), "{messages}");
    scratch.edit("scd.toml", "hunter3", "hunter2/+?");
    scratch.ok(&["load"]);
    assert_snapshot("live/avro", &scratch.ok(&["query", "DESCRIBE dim; SELECT * FROM dim ORDER BY id"]));
    cluster.send("none", [(0, &b"1"[..], Some(&first[..first.len() - 3]))]);
    assert_has(&scratch.fails(1, &["load"]), "offset 3: the message does not fit its Avro schema");
}

#[test]
fn where_and_unwrap_apply_to_messages_and_leave_tombstones_alone() {
    let cluster = Cluster::new(1, 1);
    let options = "\nunwrap = 'rows'\nwhere = \"kind = 'shop' AND v <> 'test'\"";
    let scratch = Scratch::new(&(cluster.options("") + options), "");
    let shops = br#"{"kind":"shop","rows":[{"id":1,"v":"a"},{"id":2,"v":"a"},{"id":3,"v":"test"}]}"#;
    let ping = br#"{"kind":"ping"}"#;
    cluster.send("none", [(0, &b"1"[..], Some(&shops[..])), (0, b"0", Some(ping)), (0, b"2", None)]);
    assert_has(&scratch.ok(&["load", "--format", "json"]), r#""passed_over":2"#);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true", "2,a,false"]);

    // A load that passes over all its messages still moves on.
    cluster.send("none", [(0, &b"0"[..], Some(&ping[..]))]);
    scratch.ok(&["load"]);
    assert_has(&scratch.ok(&["load", "--format", "json"]), r#""passed_over":0"#);
}

#[test]
fn a_tombstone_deletes_a_key_that_was_made_anew() {
    let cluster = Cluster::new(1, 1);
    let scratch = Scratch::new(&(cluster.options("") + "\nformat = 'debezium'"), "");
    let changes = [("c", "after", "a"), ("d", "before", "a"), ("c", "after", "b")];
    for (lsn, (op, image, v)) in (1..).zip(changes) {
        let source = json!({ "lsn": lsn, "ts_ms": cluster.clock.get() * 1000 - 500 });
        let event = json!({ "op": op, image: { "id": 1, "v": v }, "source": source }).to_string();
        cluster.send("none", [(0, &b"1"[..], Some(event.as_bytes()))]);
    }
    scratch.ok(&["load"]);
    // Compaction has removed the second delete.
    cluster.send("none", [(0, &b"1"[..], None)]);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,false"]);
}

#[test]
fn the_hints_about_a_topic_s_options_work() {
    let cluster = Cluster::new(1, 1);
    cluster.send_row(0, 1, "a");
    for (wrong, hint, right) in [
        (", properties = { enable.auto.commit = true }", "remove it", ""),
        (
            ", properties = { client.name = 'x' }",
            "lists the properties",
            ", properties = { client.id = 'x' }",
        ),
        (
            ", schema_registry = 'registry'",
            "write it like https://",
            ", schema_registry = 'https://127.0.0.1:1'",
        ),
    ] {
        let scratch = Scratch::new(&cluster.options(wrong), "");
        assert_has(&scratch.fails(2, &["load"]), hint);
        scratch.edit("scd.toml", wrong, right);
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
    }
}

#[test]
fn the_hints_about_a_topic_that_is_not_named_or_not_reached_work() {
    let cluster = Cluster::new(1, 1);
    cluster.send_row(0, 1, "a");
    let right = cluster.options(", properties = { socket.timeout.ms = 30000 }") + "\nformat = 'rows'";
    // It takes connections, and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let unreached =
        right.replace(&cluster.mock.bootstrap_servers(), &silent.local_addr().unwrap().to_string());
    for (wrong, hint) in [
        (right.replace("topic = 't', ", ""), "write kafka = { brokers = "),
        (right.replace("'rows'", "'extract'"), "use format = \"rows\""),
        (unreached.replace("30000", "1100"), "check `brokers`"),
    ] {
        let scratch = Scratch::new(&wrong, "");
        assert_has(&scratch.run(&["load"]).stderr, hint);
        scratch.edit("scd.toml", &wrong, &right);
        scratch.ok(&["load"]);
        assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
    }
}

/// With the schema 1 as `registered`, and a schema 2 for rows in Avro.
fn registry_option(registered: serde_json::Value) -> String {
    let registry = serve(move |request| match request.path.as_str() {
        "/schemas/ids/1" => Response::ok(registered.to_string()),
        _ => Response::ok(avro_schema(["string", "string"]).to_string()),
    });
    format!(", schema_registry = 'http://{registry}'")
}

fn avro_schema([id_type, v_type]: [&str; 2]) -> serde_json::Value {
    let fields = json!([{ "name": "id", "type": id_type }, { "name": "v", "type": v_type }]);
    json!({ "schema": json!({ "type": "record", "name": "Row", "fields": fields }).to_string() })
}

#[test]
fn a_producer_changes_from_protobuf_to_avro() {
    let cluster = Cluster::new(1, 1);
    let registry = registry_option(json!({ "schemaType": "PROTOBUF", "schema": "message Row {}" }));
    let scratch = Scratch::new(&cluster.options(&registry), "");
    cluster.send("none", [(0, &b"1"[..], Some(&b"\0\0\0\0\x01\0\x0a\x011"[..]))]);
    let messages = scratch.fails(1, &["load"]);
    assert_has(&messages, "have the producer write Avro");

    // The topic keeps the earlier message.
    cluster.send("none", [(0, &b"1"[..], Some(&b"\0\0\0\0\x02\x021\x02a"[..]))]);
    assert_has(&messages, "on_error = \"quarantine\"");
    scratch.edit("scd.toml", "kafka =", "on_error = 'quarantine'\nkafka =");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
    assert_eq!(scratch.lines("SELECT origin, line FROM rejects.source"), ["t/0,0"]);
}

#[test]
fn another_registry_than_the_producer_s() {
    let cluster = Cluster::new(1, 1);
    cluster.send("none", [(0, &b"1"[..], Some(&b"\0\0\0\0\x01\x021\x02a"[..]))]);
    let other = registry_option(avro_schema(["double", "double"]));
    let scratch = Scratch::new(&cluster.options(&other), "");
    assert_has(&scratch.fails(1, &["load"]), "the one that the producer uses");
    scratch.edit("scd.toml", &other, &registry_option(avro_schema(["string", "string"])));
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
}
