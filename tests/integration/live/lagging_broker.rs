//! A proxy before a Kafka broker, which can report a partition's end as further on than its messages go. That is
//! what a consumer sees when it asks the leader for the end, and fetches from a follower that lags.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, mpsc};

// Kafka's API keys.
const LIST_OFFSETS: i16 = 2;
const METADATA: i16 = 3;
const FIND_COORDINATOR: i16 = 10;

pub struct LaggingBroker {
    pub address: SocketAddr,
    /// Reported in place of the `end` that the proxy was started with.
    pub reported_end: Arc<AtomicI64>,
}

impl LaggingBroker {
    pub fn before(broker: SocketAddr, end: i64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let reported_end = Arc::new(AtomicI64::new(end));
        let shared_end = reported_end.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let reported_end = shared_end.clone();
                relay(client, TcpStream::connect(broker).unwrap(), move |api, body| match api {
                    LIST_OFFSETS => {
                        replace(
                            body,
                            &end.to_be_bytes(),
                            &reported_end.load(Ordering::Relaxed).to_be_bytes(),
                        );
                    }
                    METADATA | FIND_COORDINATOR => {
                        let bytes_of = |address: SocketAddr| i32::from(address.port()).to_be_bytes();
                        replace(body, &bytes_of(broker), &bytes_of(address));
                    }
                    _ => {}
                });
            }
        });
        Self { address, reported_end }
    }
}

/// Passes on requests, and the responses as `edit` leaves them. A broker answers in the order of the requests.
fn relay(client: TcpStream, broker: TcpStream, edit: impl Fn(i16, &mut [u8]) + Send + 'static) {
    let (asked, apis) = mpsc::channel();
    forward(client.try_clone().unwrap(), broker.try_clone().unwrap(), move |request| {
        // The other direction may have ended.
        let _ = asked.send(i16::from_be_bytes([request[0], request[1]]));
    });
    // A response starts with the four bytes of its request's id.
    forward(broker, client, move |response| edit(apis.recv().unwrap(), &mut response[4..]));
}

fn forward(mut from: TcpStream, mut to: TcpStream, on_frame: impl Fn(&mut [u8]) + Send + 'static) {
    std::thread::spawn(move || -> std::io::Result<()> {
        loop {
            let mut length = [0; 4];
            from.read_exact(&mut length)?;
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            from.read_exact(&mut frame)?;
            on_frame(&mut frame);
            to.write_all(&[&length[..], &frame].concat())?;
        }
    });
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    if let Some(start) = bytes.windows(old.len()).rposition(|window| window == old) {
        bytes[start..start + new.len()].copy_from_slice(new);
    }
}
