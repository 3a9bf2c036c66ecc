//! Record batches that the library's caller gives a load, in place of standard input.
//!
//! The caller's reader stays on the caller's thread, so it may borrow and need not be `Send`. Its batches
//! go to the load one at a time.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;

use super::BatchReader;
use crate::error::{Error, Result};
use crate::model::threads::lock;

const YIELD_AFTER: Duration = Duration::from_millis(1);

/// `None` marks the end. A channel that merely closes, as when the reader panics, has brought only a part.
type Message = Option<Result<RecordBatch, ArrowError>>;

pub struct BatchSender(SyncSender<Message>);

#[derive(Debug, Clone)]
pub struct GivenBatches {
    schema: SchemaRef,
    receiver: Arc<Mutex<Option<Receiver<Message>>>>,
}

impl GivenBatches {
    pub fn channel(schema: SchemaRef) -> (BatchSender, Self) {
        let (sender, receiver) = sync_channel(0);
        (BatchSender(sender), Self { schema, receiver: Arc::new(Mutex::new(Some(receiver))) })
    }

    pub(super) fn take_reader(&self) -> Result<BatchReader> {
        let receiver = lock(&self.receiver).take();
        let receiver = receiver.ok_or_else(|| Error::input("the batches cannot be read a second time"))?;
        let batches = std::iter::from_fn(move || receive(&receiver));
        Ok(Box::new(RecordBatchIterator::new(batches.fuse(), self.schema.clone())))
    }
}

fn receive(receiver: &Receiver<Message>) -> Message {
    loop {
        match receiver.recv_timeout(YIELD_AFTER) {
            Ok(message) => return message,
            // Every thread of rayon's may be waiting for this batch, while the reader needs one to make it.
            Err(RecvTimeoutError::Timeout) => rayon::yield_now(),
            Err(RecvTimeoutError::Disconnected) => {
                return Some(Err(ArrowError::ExternalError("its reader stopped before the end".into())));
            }
        };
    }
}

impl BatchSender {
    /// Returns when the load has had all batches, or wants no more.
    pub fn send_all(self, batches: impl RecordBatchReader) {
        for batch in batches {
            let has_failed = batch.is_err();
            if self.0.send(Some(batch)).is_err() || has_failed {
                return;
            }
        }
        // A load that no longer listens has failed, and reports why.
        let _ = self.0.send(None);
    }
}
