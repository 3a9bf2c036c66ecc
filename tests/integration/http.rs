//! Just enough of an HTTP server, on loopback, to stand in for a service.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(header, _)| header.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim())
    }

    fn read(input: &mut impl BufRead) -> Option<Self> {
        let mut lines = input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let headers =
            lines.filter_map(|line| line.split_once(':').map(|(name, value)| (name.into(), value.into())));
        let (method, target) = first.strip_suffix(" HTTP/1.1")?.split_once(' ')?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut request = Self {
            method: method.into(),
            path: path.into(),
            query: query.into(),
            headers: headers.collect(),
            body: Vec::new(),
        };
        let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
        let received = input.take(length).read_to_end(&mut request.body).ok()?;
        if received as u64 == length { Some(request) } else { None }
    }
}

pub struct Response {
    pub status: u16,
    /// Each ends with its line break.
    pub headers: String,
    pub body: Vec<u8>,
}

impl Response {
    pub fn status(status: u16) -> Self {
        Self { status, headers: String::new(), body: Vec::new() }
    }

    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::status(200) }
    }
}

/// Serves until the tests end.
pub fn serve(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let answer = Arc::new(answer);
    let address = listener.local_addr().unwrap();
    let converse = move |mut socket: TcpStream| {
        let mut input = BufReader::new(socket.try_clone()?);
        while let Some(request) = Request::read(&mut input) {
            let Response { status, headers, body } = answer(&request);
            let head = format!("HTTP/1.1 {status} -\r\n{headers}content-length: {}\r\n\r\n", body.len());
            socket
                .write_all(&[head.as_bytes(), if request.method == "HEAD" { &[] } else { &body }].concat())?;
        }
        std::io::Result::Ok(())
    };
    std::thread::spawn(move || {
        for socket in listener.incoming().map(Result::unwrap) {
            let converse = converse.clone();
            std::thread::spawn(move || converse(socket));
        }
    });
    address
}
