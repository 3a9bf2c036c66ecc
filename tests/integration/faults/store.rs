//! A folder served on loopback as a bucket of Google Cloud Storage, with a fault at one chosen call.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::http::{Request, Response, serve};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Refused,
    /// A write lands and reports an error.
    Landed,
    /// A write lands and reports an error that the client tries again after.
    LandedAndRetried,
}

#[derive(Default)]
pub struct Plan {
    /// The fault, and after how many calls; those of the other kinds count only writes.
    pub fault: Option<(Fault, usize)>,
    pub has_struck: bool,
    pub is_down: bool,
}

pub struct Store {
    pub plan: Arc<Mutex<Plan>>,
    /// With these, the client goes to this server and looks for no credentials.
    pub variables: Vec<(&'static str, String)>,
}

impl Store {
    pub fn serve(folder: PathBuf) -> Self {
        let plan = Arc::new(Mutex::new(Plan::default()));
        let shared = plan.clone();
        let address = serve(move |request| {
            let mut plan = shared.lock().unwrap();
            let counts =
                |(fault, _): &&mut (Fault, usize)| *fault == Fault::Refused || request.method == "PUT";
            let fault = plan.fault.as_mut().filter(counts).and_then(|(fault, left)| {
                let is_due = *left == 0;
                // It wraps around, so that the fault strikes only once.
                *left = left.wrapping_sub(1);
                if is_due { Some(*fault) } else { None }
            });
            plan.has_struck |= fault.is_some();
            match fault {
                _ if plan.is_down => Response::status(403),
                None => answer(&folder, request),
                Some(Fault::Refused) => Response::status(403),
                Some(fault) => Response {
                    status: if fault == Fault::Landed { 400 } else { 503 },
                    ..answer(&folder, request)
                },
            }
        });
        let account = serde_json::json!({
            "gcs_base_url": format!("http://{address}"), "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": "",
        });
        Self {
            plan,
            variables: vec![
                ("GOOGLE_SERVICE_ACCOUNT_KEY", account.to_string()),
                ("GOOGLE_ALLOW_HTTP", "true".into()),
            ],
        }
    }
}

fn answer(folder: &Path, request: &Request) -> Response {
    let query = format!("path={}&{}", request.path, request.query);
    let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let Some((_, name)) = query["path"][1..].split_once('/') else { return list(folder, &query) };
    let file = folder.join(name);
    let done = |response| Response {
        headers: "etag: \"1\"\r\nx-goog-generation: 1\r\nlast-modified: Tue, 01 Jan 2999 00:00:00 GMT\r\n"
            .into(),
        ..response
    };
    match (request.method.as_str(), std::fs::read(&file)) {
        ("PUT", Ok(_)) if request.header("x-goog-if-generation-match") == Some("0") => Response::status(412),
        ("PUT", _) => {
            std::fs::create_dir_all(file.parent().unwrap())
                .and_then(|()| std::fs::write(&file, &request.body))
                .unwrap();
            done(Response::status(200))
        }
        (_, Err(_)) => Response::status(404),
        ("DELETE", _) => std::fs::remove_file(file).map(|()| Response::status(200)).unwrap(),
        (_, Ok(bytes)) => {
            let Some((start, end)) = request.header("range").and_then(|range| range[6..].split_once('-'))
            else {
                return done(Response::ok(bytes));
            };
            let (start, end) = match (start.parse::<usize>(), end.parse::<usize>()) {
                (Ok(start), end) => (start, end.unwrap_or(usize::MAX).min(bytes.len() - 1)),
                (_, length) => (bytes.len().saturating_sub(length.unwrap()), bytes.len() - 1),
            };
            let mut response = done(Response { status: 206, ..Response::ok(&bytes[start..=end]) });
            response.headers += &format!("content-range: bytes {start}-{end}/{}\r\n", bytes.len());
            response
        }
    }
}

/// Every file is dated far ahead, so that none ever expires.
fn list(folder: &Path, query: &HashMap<String, String>) -> Response {
    let part = |name: &str| query.get(name).map_or("", String::as_str);
    let files =
        walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let files: BTreeSet<_> = files
        .map(|file| {
            (
                file.path().strip_prefix(folder).unwrap().to_str().unwrap().to_owned(),
                file.metadata().unwrap().len(),
            )
        })
        .collect();
    let is_listed = |name: &str| {
        name > part("start-after")
            && name
                .strip_prefix(part("prefix"))
                .is_some_and(|rest| part("delimiter").is_empty() || !rest.contains('/'))
    };
    let entries = files.iter().filter(|(name, _)| is_listed(name)).map(|(name, size)| {
        format!("<Contents><Key>{name}</Key><Size>{size}</Size><ETag>1</ETag><LastModified>2999-01-01T00:00:00Z</LastModified></Contents>")
    });
    Response::ok(format!("<ListBucketResult>{}</ListBucketResult>", entries.collect::<String>()))
}
