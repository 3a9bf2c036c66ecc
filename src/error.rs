//! One error type, sorted by what the caller can do about it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How the local disk reports a failed write, through the libraries that pass only its text on.
pub(crate) const FAILED_WRITE: &str = "cannot write";

/// Stands for the store's name in an error about a damaged file, which DataFusion passes on only as text.
pub(crate) const CHECKED_STORE: &str = "checked";

/// What kind of remedy an [`Error`] calls for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Correct `scd.toml` or the arguments.
    Usage,
    /// Correct the input. Nothing of the failed batch was committed.
    Input,
    /// Correct the SQL.
    Query,
    /// Reading or writing failed, or a table is not as it should be.
    Storage,
    /// A table's file is missing, or is not as it was written. Put it back, or rebuild the dimension.
    Damaged,
    /// A live source no longer has what comes next. Get that back, or declare a new epoch.
    Gap,
    /// Another writer committed first. Trying again is safe.
    Conflict,
}

/// A failure, with a hint at the next step where there is one.
///
/// Its message is complete by itself. If it began as another library's error, such as [`std::io::Error`],
/// [`source`](std::error::Error::source) gives that one, for the caller to downcast.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error(Box<Details>);

/// Boxed, so that the results of the decoders' inner loops stay small.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    /// It does not travel between the processes of a cluster.
    #[serde(skip)]
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), hint: None, source: None }))
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn storage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Storage, message)
    }

    /// A name that is none of the `known` ones, with the nearest of them as the hint.
    pub(crate) fn unknown<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let hint = match nearest(name, &known) {
            Some(near) => format!("did you mean `{near}`?"),
            None if known.is_empty() => format!("there is no {what} yet"),
            None => format!("choose from {}", known.join(", ")),
        };
        Self::usage(format!("there is no {what} `{name}`")).with_hint(hint)
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Callers can print the `source`, so it must hold no secret.
    pub(crate) fn caused_by(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Says where the failure happened, in front of the message.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Whether a local file could not be written, as on a full disk.
    pub(crate) fn is_failed_write(&self) -> bool {
        self.kind() == ErrorKind::Storage && self.message().contains(FAILED_WRITE)
    }

    /// What kind of remedy this error calls for.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong, and where.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }
}

/// The one of `known` that `name` is probably a misspelling of.
pub(crate) fn nearest<'a>(name: &str, known: &'a [String]) -> Option<&'a String> {
    let distance = |other: &String| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    known
        .iter()
        .min_by_key(|other| distance(other))
        .filter(|other| distance(other) <= (name.len() / 4).min(3))
}

/// For libraries whose errors keep the reason in their source.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if let Some(hint) = &self.0.hint {
            write!(f, "\nhint: {hint}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

macro_rules! storage_errors {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::storage(error.to_string()).caused_by(error)
            }
        }
    )*};
}

storage_errors!(
    std::io::Error,
    arrow::error::ArrowError,
    parquet::errors::ParquetError,
    object_store::Error,
    deltalake::DeltaTableError,
    deltalake::kernel::Error,
    serde_json::Error,
    tokio::task::JoinError
);

impl From<datafusion::error::DataFusionError> for Error {
    fn from(error: datafusion::error::DataFusionError) -> Self {
        if let datafusion::error::DataFusionError::External(source) = error.find_root()
            && let Some(original) = source.downcast_ref::<Self>()
        {
            return original.clone();
        }
        let message = error.find_root().strip_backtrace();
        let explained = match message.split_once(&format!("Generic {CHECKED_STORE} error: ")) {
            Some((_, damage)) => {
                Self::new(ErrorKind::Damaged, damage).with_hint("`scd verify` says what to do")
            }
            None => Self::new(ErrorKind::Query, message),
        };
        explained.caused_by(error)
    }
}

impl From<Error> for datafusion::error::DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
