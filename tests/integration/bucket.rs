//! A project's folder served on loopback as an S3 bucket, which refuses the requests that a test chooses.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};

use crate::http::{Request, Response, serve};
use crate::support::{Ran, Scratch};

type Refusal = Box<dyn FnMut(&Request) -> bool + Send>;

pub struct Bucket<'a> {
    scratch: &'a Scratch,
    pub endpoint: String,
    refuses: Arc<Mutex<Refusal>>,
}

impl<'a> Bucket<'a> {
    /// The project's `warehouse` folder can then be reached both on disk and through the bucket.
    pub fn serve(scratch: &'a Scratch, warehouse: &str) -> Self {
        let config = scratch.read("scd.toml").replace(&format!("warehouse = \"{warehouse}\""), "");
        scratch.write("bucket.toml", format!("warehouse = 's3://bucket/{warehouse}'\n{config}"));
        let refuses = Arc::new(Mutex::new(Box::new(|_: &Request| false) as Refusal));
        let folder = scratch.path("");
        let shared = refuses.clone();
        let address = serve(move |request| {
            let mut refuses = shared.lock().unwrap();
            if refuses(request) { Response::status(403) } else { answer(&folder, request) }
        });
        Self { scratch, endpoint: format!("http://{address}"), refuses }
    }

    pub fn refuse(&self, refuses: impl FnMut(&Request) -> bool + Send + 'static) {
        *self.refuses.lock().unwrap() = Box::new(refuses);
    }

    /// From now on, notes who has [signed](signer_of) the requests.
    pub fn signers(&self) -> Arc<Mutex<BTreeSet<String>>> {
        let signers = Arc::new(Mutex::new(BTreeSet::new()));
        let noted = signers.clone();
        self.refuse(move |request| {
            noted.lock().unwrap().insert(signer_of(request));
            false
        });
        signers
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        let mut command = self.scratch.command(arguments);
        command.args(["--config", "bucket.toml"]).envs([
            ("AWS_ENDPOINT", &*self.endpoint),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "not-a-secret"),
            ("AWS_ALLOW_HTTP", "true"),
        ]);
        self.scratch.finish(&mut command, "")
    }
}

/// The key and the region of a request's signature, and its session token if it has one.
pub fn signer_of(request: &Request) -> String {
    let (_, scope) = request.header("authorization").unwrap().split_once("Credential=").unwrap();
    let parts: Vec<_> = scope.split('/').collect();
    let token = request.header("x-amz-security-token").map(|token| format!(" {token}")).unwrap_or_default();
    format!("{} {}{token}", parts[0], parts[2])
}

fn answer(folder: &Path, request: &Request) -> Response {
    let Some(name) = request.path.strip_prefix("/bucket/").filter(|name| !name.is_empty()) else {
        return if request.method == "POST" { delete_many(folder, request) } else { list(folder, request) };
    };
    let file = folder.join(name);
    match (request.method.as_str(), std::fs::read(&file)) {
        ("PUT", Ok(_)) if request.header("if-none-match").is_some() => Response::status(412),
        ("PUT", _) => {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(&file, &request.body).unwrap();
            Response { headers: headers_of(&file), ..Response::status(200) }
        }
        (_, Err(_)) => Response::status(404),
        ("DELETE", _) => std::fs::remove_file(file).map(|()| Response::status(204)).unwrap(),
        (_, Ok(bytes)) => {
            let Some(range) = request.header("range") else {
                return Response { headers: headers_of(&file), ..Response::ok(bytes) };
            };
            let size = bytes.len();
            let (first, last) = match range["bytes=".len()..].split_once('-').unwrap() {
                ("", length) => (size.saturating_sub(length.parse().unwrap()), size - 1),
                (first, last) => (first.parse().unwrap(), last.parse().unwrap_or(size).min(size - 1)),
            };
            let headers = format!("{}content-range: bytes {first}-{last}/{size}\r\n", headers_of(&file));
            Response { status: 206, headers, body: bytes[first..=last].into() }
        }
    }
}

fn written_at(file: &Path) -> DateTime<Utc> {
    file.metadata().unwrap().modified().unwrap().into()
}

fn headers_of(file: &Path) -> String {
    format!("etag: \"1\"\r\nlast-modified: {}\r\n", written_at(file).to_rfc2822())
}

fn delete_many(folder: &Path, request: &Request) -> Response {
    let mut deleted = String::new();
    for part in std::str::from_utf8(&request.body).unwrap().split("<Key>").skip(1) {
        let name = part.split_once("</Key>").unwrap().0;
        // S3 reports a file that is not there as deleted.
        let _ = std::fs::remove_file(folder.join(name));
        deleted += &format!("<Deleted><Key>{name}</Key></Deleted>");
    }
    Response::ok(format!("<DeleteResult>{deleted}</DeleteResult>"))
}

fn list(folder: &Path, request: &Request) -> Response {
    let query: HashMap<_, _> = url::form_urlencoded::parse(request.query.as_bytes()).collect();
    let depth = if query.contains_key("delimiter") { 1 } else { usize::MAX };
    let entries = walkdir::WalkDir::new(folder.join(&*query["prefix"])).max_depth(depth).sort_by_file_name();
    let mut listed = String::new();
    for file in entries.into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let name = file.path().strip_prefix(folder).unwrap().to_str().unwrap();
        if query.get("start-after").is_none_or(|after| name > &**after) {
            let size = file.metadata().unwrap().len();
            let time = written_at(file.path()).to_rfc3339();
            listed += &format!(
                "<Contents><Key>{name}</Key><Size>{size}</Size><LastModified>{time}</LastModified></Contents>"
            );
        }
    }
    Response::ok(format!("<ListBucketResult>{listed}</ListBucketResult>"))
}
