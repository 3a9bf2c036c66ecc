//! The connection to Kafka's brokers: librdkafka's consumer for one topic, with its settings and errors.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::config::Kafka;
use crate::error::{Error, Result};
use crate::model::threads::lock;
use crate::source::tls_roots::system_roots;

const DEFAULT_PROPERTIES: [(&str, &str); 6] = [
    ("client.id", "scd"),
    ("socket.timeout.ms", "30000"),
    // These are short, because other requests wait behind an open fetch, and because fetching into a
    // queue that was full resumes only after the back-off.
    ("fetch.wait.max.ms", "50"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.error.backoff.ms", "100"),
    ("reconnect.backoff.max.ms", "2000"),
];

/// Any other value of these would lose changes, or take ones that were rolled back.
const FIXED_PROPERTIES: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("allow.auto.create.topics", "false"),
];

const POLL_TIMEOUT: Duration = Duration::from_millis(100);

/// Keeps the last error that librdkafka reported, which says more than that of a call that timed out.
#[derive(Default)]
struct LastErrorContext {
    reason: Mutex<Option<String>>,
}

impl ClientContext for LastErrorContext {
    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)) {
            *lock(&self.reason) = Some(reason.into());
        }
    }
}

impl ConsumerContext for LastErrorContext {}

pub struct TopicClient {
    consumer: BaseConsumer<LastErrorContext>,
    topic: String,
    timeout: Duration,
}

impl TopicClient {
    pub fn new(options: &Kafka, topic: &str, feed_name: &str) -> Result<Self> {
        let config = client_config(options, feed_name)?;
        let timeout_millis = config.get("socket.timeout.ms").and_then(|text| text.parse().ok()).unwrap_or(0);
        let consumer = config.create_with_context(LastErrorContext::default()).map_err(invalid_properties)?;
        Ok(Self { consumer, topic: topic.into(), timeout: Duration::from_millis(timeout_millis) })
    }

    /// How long the brokers may stay silent.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The offsets that each partition holds, from its low watermark to its high one.
    pub fn offset_ranges(&self) -> Result<BTreeMap<i32, Range<i64>>> {
        let metadata = self.consumer.fetch_metadata(Some(&self.topic), self.timeout);
        let metadata = metadata.map_err(|error| self.read_failed(&error).caused_by(error))?;
        let mut ranges = BTreeMap::new();
        for topic in metadata.topics() {
            if let Some(code) = topic.error() {
                return Err(self.read_failed(RDKafkaErrorCode::from(code)));
            }
            for partition in topic.partitions() {
                let watermarks = self.consumer.fetch_watermarks(&self.topic, partition.id(), self.timeout);
                let (low, high) = watermarks.map_err(|error| self.read_failed(&error).caused_by(error))?;
                ranges.insert(partition.id(), low..high);
            }
        }
        Ok(ranges)
    }

    /// Starts to fetch each of these partitions from its offset.
    pub fn assign(&self, offsets: &BTreeMap<i32, i64>) -> Result<()> {
        self.consumer
            .assign(&self.partition_list(offsets)?)
            .map_err(|error| self.read_failed(&error).caused_by(error))
    }

    pub fn unassign(&self) -> Result<()> {
        self.consumer.unassign().map_err(|error| self.read_failed(&error).caused_by(error))
    }

    pub fn poll(&self) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.consumer.poll(POLL_TIMEOUT)
    }

    /// The offset after the last one that the consumer has passed in the partition, if it has passed any.
    pub fn position(&self, partition: i32) -> Result<Option<i64>> {
        let positions =
            self.consumer.position().map_err(|error| self.read_failed(&error).caused_by(error))?;
        match positions.find_partition(&self.topic, partition).map(|found| found.offset()) {
            Some(Offset::Offset(offset)) => Ok(Some(offset)),
            _ => Ok(None),
        }
    }

    /// Sets the consumer group's offset for each of these partitions.
    pub fn commit(&self, offsets: &BTreeMap<i32, i64>) -> Result<()> {
        self.consumer.commit(&self.partition_list(offsets)?, CommitMode::Sync).map_err(|error| {
            Error::storage(format!("the consumer group's offsets are behind the journal's: {error}"))
        })
    }

    /// The error for a failed read, with what librdkafka knows of the reason.
    ///
    /// librdkafka reports that only while it is polled, so this discards messages, and the client must
    /// not be read from afterwards.
    pub fn read_failed(&self, what: impl Display) -> Error {
        for _ in 0..100 {
            if self.consumer.poll(Duration::from_millis(5)).is_none() {
                break;
            }
        }
        let mut message = format!("cannot read the topic {}: {what}", self.topic);
        if let Some(reason) = &*lock(&self.consumer.context().reason) {
            message += &format!("; {reason}");
        }
        Error::storage(message)
            .with_hint("check `brokers`, `topic`, and the TLS and SASL settings in `properties`")
    }

    fn partition_list(&self, offsets: &BTreeMap<i32, i64>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (&partition, &offset) in offsets {
            list.add_partition_offset(&self.topic, partition, Offset::Offset(offset))
                .map_err(|error| self.read_failed(&error).caused_by(error))?;
        }
        Ok(list)
    }
}

fn client_config(options: &Kafka, feed_name: &str) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    for (name, value) in DEFAULT_PROPERTIES.into_iter().chain(FIXED_PROPERTIES) {
        config.set(name, value);
    }
    config.set("bootstrap.servers", options.brokers().expand()?);
    config.set("group.id", format!("scd-{feed_name}"));
    let properties = options.properties()?;
    // The OpenSSL that is built in would look for roots only where it was configured to be installed.
    if !properties.iter().any(|(name, _)| name.starts_with("ssl.ca."))
        && let Some(roots) = system_roots()
    {
        config.set("ssl.ca.location", roots.to_string_lossy());
    }
    for (name, value) in properties {
        if FIXED_PROPERTIES
            .iter()
            .any(|(fixed_name, fixed_value)| *fixed_name == name && *fixed_value != value)
        {
            return Err(Error::usage(format!("the Kafka property {name} cannot be changed"))
                .with_hint("scd needs it to read each committed message once; remove it"));
        }
        config.set(name, value);
    }
    Ok(config)
}

fn invalid_properties(error: KafkaError) -> Error {
    let message = match error {
        // librdkafka's own text would quote the value, which may be a secret.
        KafkaError::ClientConfig(_, _, name, _) => {
            format!("the Kafka property {name} is unknown, or cannot take that value")
        }
        other => format!("cannot use the Kafka properties: {other}"),
    };
    Error::usage(message).with_hint("librdkafka's CONFIGURATION.md lists the properties")
}
