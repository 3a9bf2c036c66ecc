//! Reads a Kafka topic as a [`LiveSource`].
//!
//! The offsets in the journal decide what is read. They are also committed to a consumer group, but
//! only for lag monitors to see. A round reads each partition up to the end that it had when the round
//! began. Offsets that the topic no longer holds are reported as a gap.

mod client;
mod registry;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Message as _};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use self::client::TopicClient;
use self::registry::SchemaRegistry;
use super::position::{MessageFingerprint, PartitionOffset, SourcePosition, TopicOffsets};
use super::raw_block::{BLOCK_BYTES, Datum, Message, Payload, RawBlock};
use super::stream::{LiveSource, Subscriber, SubscriberBlock, gap, source_kind_changed};
use crate::config::Kafka;
use crate::error::{Error, Result};

const AFTER_GAP: &str = "the next load then reads the topic from its oldest message";

pub struct Topic {
    client: TopicClient,
    buffer: MessageBuffer,
    /// What the consumer group was last told.
    acknowledged: Option<TopicOffsets>,
    /// For each partition that this round has yet to finish, its end when the round began.
    end_offsets: BTreeMap<i32, i64>,
}

impl Topic {
    pub fn open(options: &Kafka, subscriber: &Subscriber) -> Result<Self> {
        let topic = options.topic.expand()?;
        let offsets = match subscriber.resume_position() {
            None => TopicOffsets { topic, ..TopicOffsets::default() },
            Some(SourcePosition::Kafka(offsets)) if offsets.topic == topic => offsets.clone(),
            Some(SourcePosition::Kafka(offsets)) => {
                let message = format!("the journal's offsets are of the topic {}", offsets.topic);
                return Err(gap(message, AFTER_GAP));
            }
            Some(_) => return Err(source_kind_changed()),
        };
        let client = TopicClient::new(options, &offsets.topic, subscriber.name)?;
        let registry = options.schema_registry.as_ref().map(SchemaRegistry::new).transpose()?;
        Ok(Self {
            client,
            buffer: MessageBuffer { registry, offsets, messages: BTreeMap::new() },
            acknowledged: None,
            end_offsets: BTreeMap::new(),
        })
    }

    /// The number of offsets that are still to be read.
    pub fn lag(&self) -> Result<i64> {
        let mut lag = 0;
        for (partition, range) in self.checked_offset_ranges()? {
            let next = self.buffer.offsets.partitions.get(&partition).map_or(range.start, |read| read.next);
            lag += range.end - next;
        }
        Ok(lag)
    }

    /// The offsets that each partition holds. Fails if reading cannot resume within them.
    fn checked_offset_ranges(&self) -> Result<BTreeMap<i32, Range<i64>>> {
        let ranges = self.client.offset_ranges()?;
        let TopicOffsets { topic, partitions } = &self.buffer.offsets;
        if partitions.is_empty() {
            return Ok(ranges);
        }
        for (partition, range) in &ranges {
            // A partition that was added since the last load began at 0.
            let next = partitions.get(partition).map_or(0, |read| read.next);
            if next < range.start {
                let lost = format!("offsets {next} to {} of {topic}/{partition}", range.start - 1);
                return Err(gap(format!("retention has dropped {lost} before they were loaded"), AFTER_GAP));
            }
        }
        for (partition, read) in partitions {
            if ranges.get(partition).is_none_or(|range| read.next > range.end) {
                return Err(topic_recreated(topic, *partition, read.next - 1));
            }
        }
        Ok(ranges)
    }

    /// Fills the buffer with about one block of messages, or with fewer if they stop coming.
    fn fetch(&mut self) -> Result<()> {
        let mut bytes = 0;
        let mut last_heard = Instant::now();
        while bytes < BLOCK_BYTES && !self.end_offsets.is_empty() {
            match self.client.poll() {
                Some(Ok(message)) => {
                    bytes += self.buffer.add(&message)?;
                    let partition = message.partition();
                    if self.end_offsets.get(&partition).is_some_and(|&end| message.offset() + 1 >= end) {
                        self.end_offsets.remove(&partition);
                    }
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    // The consumer's position is past any markers of transactions. It may still be short of
                    // the leader's end, if it reads from a follower that lags: the next round takes the rest.
                    if let Some(position) = self.client.position(partition)? {
                        self.buffer.pass_over(partition, position);
                    }
                    self.end_offsets.remove(&partition);
                }
                Some(Err(error)) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) => {
                    // If there is a gap, its error says more.
                    self.checked_offset_ranges()?;
                    return Err(self.client.read_failed(error));
                }
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                    return Err(self.client.read_failed(error));
                }
                // The rest is silence, or an error that librdkafka may recover from.
                _ if bytes > 0 => break,
                _ if last_heard.elapsed() <= self.client.timeout() => continue,
                Some(Err(error)) => return Err(self.client.read_failed(error)),
                None => return Err(self.client.read_failed("no answer")),
            }
            last_heard = Instant::now();
        }
        if self.end_offsets.is_empty() {
            self.client.unassign()?;
        }
        Ok(())
    }
}

impl LiveSource for Topic {
    fn begin(&mut self) -> Result<()> {
        let mut start_offsets = BTreeMap::new();
        self.end_offsets.clear();
        for (partition, range) in self.checked_offset_ranges()? {
            let oldest = PartitionOffset { next: range.start, ..PartitionOffset::default() };
            let read = self.buffer.offsets.partitions.entry(partition).or_insert(oldest);
            if read.next < range.end {
                let start = match read.last {
                    // The last message is read once more, to see that it is still the same.
                    Some(last) if range.contains(&last.offset) => last.offset,
                    _ => read.next,
                };
                start_offsets.insert(partition, start);
                self.end_offsets.insert(partition, range.end);
            }
        }
        if start_offsets.is_empty() {
            return Ok(());
        }
        self.client.assign(&start_offsets)
    }

    fn next(&mut self, wants_pause: bool) -> Result<Option<SubscriberBlock>> {
        while self.buffer.messages.is_empty() && !wants_pause && !self.end_offsets.is_empty() {
            self.fetch()?;
        }
        Ok(self.buffer.pop_block().map(|block| SubscriberBlock { subscriber: 0, block: Ok(block) }))
    }

    fn is_caught_up(&self) -> bool {
        self.end_offsets.is_empty()
    }

    fn position(&self, _subscriber: usize) -> Option<SourcePosition> {
        Some(SourcePosition::Kafka(self.buffer.offsets.clone()))
    }

    fn acknowledge(&mut self, committed: &[Option<SourcePosition>]) -> Result<()> {
        let [Some(SourcePosition::Kafka(offsets))] = committed else { return Ok(()) };
        if self.acknowledged.as_ref() != Some(offsets) {
            let next_offsets = offsets.partitions.iter().map(|(&partition, read)| (partition, read.next));
            self.client.commit(&next_offsets.collect())?;
            self.acknowledged = Some(offsets.clone());
        }
        Ok(())
    }
}

/// The messages that have been fetched and not yet handed out.
struct MessageBuffer {
    registry: Option<SchemaRegistry>,
    /// The position after the last message that was added.
    offsets: TopicOffsets,
    /// By partition.
    messages: BTreeMap<i32, Vec<Message>>,
}

impl MessageBuffer {
    /// Adds a new message, or checks one that was read before. Returns the bytes that the buffer grew by.
    fn add(&mut self, message: &BorrowedMessage) -> Result<usize> {
        let partition = message.partition();
        let offset = message.offset();
        let fingerprint = fingerprint(message);
        let key_hash = xxh3_64(message.key().unwrap_or_default());
        let read = self.offsets.partitions.entry(partition).or_default();
        if offset < read.next {
            if read.last != Some(fingerprint) || read.last_key.is_some_and(|hash| hash != key_hash) {
                return Err(topic_recreated(&self.offsets.topic, partition, offset));
            }
            return Ok(0);
        }
        let detached = detach(message, self.registry.as_ref())
            .map_err(|error| error.at(format!("{}/{partition}, offset {offset}", message.topic())))?;
        self.messages.entry(partition).or_default().push(detached);
        *read = PartitionOffset { next: offset + 1, last: Some(fingerprint), last_key: Some(key_hash) };
        Ok(message.key_len() + message.payload_len() + size_of::<Message>())
    }

    /// Notes that the partition has no further message before `offset`.
    fn pass_over(&mut self, partition: i32, offset: i64) {
        if let Some(read) = self.offsets.partitions.get_mut(&partition) {
            read.next = read.next.max(offset);
        }
    }

    /// Takes out the messages of one partition.
    fn pop_block(&mut self) -> Option<RawBlock> {
        let (partition, messages) = self.messages.pop_first()?;
        let topic: Arc<str> = self.offsets.topic.as_str().into();
        let origin = format!("{topic}/{partition}").into();
        Some(RawBlock { origin, payload: Payload::Messages { topic, messages } })
    }
}

/// Copies a message out of librdkafka's memory, and looks up its schemas.
fn detach(message: &BorrowedMessage, registry: Option<&SchemaRegistry>) -> Result<Message> {
    let datum = |bytes: &[u8]| match registry {
        Some(registry) => registry.datum(bytes),
        None => Ok(Datum { bytes: bytes.to_vec(), schema: None }),
    };
    Ok(Message {
        offset: message.offset(),
        time: message.timestamp().to_millis().and_then(|millis| millis.checked_mul(1000)),
        key: message.key().map(datum).transpose()?,
        value: message.payload().map(datum).transpose()?,
    })
}

fn fingerprint(message: &BorrowedMessage) -> MessageFingerprint {
    let seed = message.timestamp().to_millis().unwrap_or(0) as u64;
    let hash = xxh3_64_with_seed(message.payload().unwrap_or_default(), seed);
    MessageFingerprint { offset: message.offset(), hash }
}

fn topic_recreated(topic: &str, partition: i32, offset: i64) -> Error {
    let message = format!(
        "the topic was made anew or cut back: {topic}/{partition} no longer has the message that was loaded from offset {offset}"
    );
    gap(message, AFTER_GAP)
}
