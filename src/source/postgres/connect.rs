//! Turns a feed's `url` into connections to PostgreSQL.
//!
//! SQL goes through tokio-postgres, and the write-ahead log through pgwire-replication. Both get the same
//! TLS options and settings from here. No message may show the URL, since it holds the password.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::time::Duration;

use pgwire_replication::tls::rustls::maybe_upgrade_to_tls;
use pgwire_replication::{PgWireError, ReplicationClient, ReplicationConfig, SslMode, TlsConfig};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_postgres::config::Host;
use tokio_postgres::{Client, NoTls};
use url::Url;

use crate::error::{Error, Result, with_causes};
use crate::source::tls_roots::system_roots;
use crate::storage::block_on;

/// Values come as text, so its form must not depend on the server's defaults. A row security policy
/// would hide rows from a copy; with `row_security` off, the copy fails instead.
pub const SETTINGS: [(&str, &str); 8] = [
    ("DateStyle", "ISO"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "iso_8601"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("row_security", "off"),
];
/// Hosted providers put these in their URLs, for other clients. None bears on what scd reads, or how safely.
const IGNORED_OPTIONS: [&str; 9] = [
    "pgbouncer",
    "supa",
    "connection_limit",
    "pool_timeout",
    "statement_cache_size",
    "sslsni",
    "sslnegotiation",
    "sslcompression",
    "fallback_application_name",
];
const APPLICATION_NAME: &str = "scd";
const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const KEEPALIVE_IDLE: Duration = Duration::from_secs(20);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

pub struct ConnectOptions {
    config: tokio_postgres::Config,
    tls: TlsConfig,
    host: String,
    port: u16,
    user: String,
}

impl ConnectOptions {
    /// Relative paths in the `url` start at `folder`.
    pub fn parse(url: &str, folder: &Path) -> Result<Self> {
        let mut url = Url::parse(url).map_err(invalid_url)?;
        let mut tls = take_tls_options(&mut url, folder)?;
        let mut config: tokio_postgres::Config =
            url.as_str().parse().map_err(|error| invalid_url(with_causes(&error)))?;
        let incomplete = || {
            Error::usage("the `url` of `postgres` needs a user and one host")
                .with_hint("write it like postgres://user:password@host:5432/database")
        };
        let [Host::Tcp(host)] = config.get_hosts() else { return Err(incomplete()) };
        let user = config.get_user().ok_or_else(incomplete)?;
        let host = host.clone();
        let user = user.to_owned();
        let port = config.get_ports().first().copied().unwrap_or(DEFAULT_PORT);
        if config.get_password().is_none()
            && let Ok(password) = std::env::var("PGPASSWORD")
        {
            config.password(password);
        }
        tls.sni_hostname = Some(host.clone());
        // tokio-postgres is handed a socket on which TLS has been set up already.
        config.ssl_mode(tokio_postgres::config::SslMode::Disable).application_name(APPLICATION_NAME);
        Ok(Self { config, tls, host, port, user })
    }

    /// Opens a connection for SQL.
    pub fn connect(&self) -> Result<Client> {
        let timeout = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let connected = match block_on(async { tokio::time::timeout(timeout, self.start_session()).await }) {
            Ok(connected) => connected,
            Err(_elapsed) => Err(PgWireError::from(io::Error::from(io::ErrorKind::TimedOut)).into()),
        };
        connected.map_err(|error| error.at(format!("cannot connect to {}:{}", self.host, self.port)))
    }

    async fn start_session(&self) -> Result<Client> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await.map_err(PgWireError::from)?;
        socket.set_nodelay(true)?;
        // So that a query fails, and does not wait for ever, if the server's machine is gone.
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_IDLE).with_interval(KEEPALIVE_INTERVAL);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        let socket = maybe_upgrade_to_tls(socket, &self.tls, &self.host).await?;
        let (client, connection) = self.config.connect_raw(socket, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// The settings for a replication connection, still without a slot or a publication.
    pub fn replication_config(&self) -> ReplicationConfig {
        let password = String::from_utf8_lossy(self.config.get_password().unwrap_or_default());
        let database = self.config.get_dbname().unwrap_or(&self.user);
        let config = ReplicationConfig::new(&self.host, &self.user, password, database, "", "")
            .with_port(self.port)
            .with_tls(self.tls.clone())
            .with_application_name(APPLICATION_NAME);
        match self.config.get_options() {
            Some(options) => config.with_options(options),
            None => config,
        }
    }
}

/// Opens a replication connection, which takes commands until it is started.
pub fn connect_for_replication(config: &ReplicationConfig) -> Result<ReplicationClient> {
    let mut client = block_on(ReplicationClient::connect_gated(config.clone()))?;
    // A pooler may give out an ordinary, shared session instead, which must not get the settings.
    block_on(client.identify_system())?;
    // As options of the connection, PgBouncer would override some of these.
    let statements = SETTINGS.map(|(name, value)| format!("SET {name} = '{value}';")).concat();
    block_on(client.simple_query(&format!("{statements} SET idle_session_timeout = 0")))?;
    Ok(client)
}

/// Takes libpq's TLS options out of the URL, since tokio-postgres does not know most of them.
fn take_tls_options(url: &mut Url, folder: &Path) -> Result<TlsConfig> {
    let mut tls = TlsConfig { mode: SslMode::Prefer, ..TlsConfig::default() };
    let mut must_verify_host = false;
    let mut other_options = Vec::new();
    let options = url.query().unwrap_or_default().split('&').filter(|option| !option.is_empty());
    for (as_written, (name, value)) in options.zip(url.query_pairs()) {
        match &*name {
            "sslmode" => tls.mode = parse_ssl_mode(&value)?,
            "ssl" if value == "true" => tls.mode = SslMode::Require,
            "sslrootcert" if value == "system" => must_verify_host = true,
            "sslrootcert" => tls.ca_pem_path = Some(folder.join(&*value)),
            "sslcert" => tls.client_cert_pem_path = Some(folder.join(&*value)),
            "sslkey" => tls.client_key_pem_path = Some(folder.join(&*value)),
            // The replication client cannot bind. A verified certificate keeps out a man in the middle as well.
            "channel_binding" if value == "require" => must_verify_host = true,
            "gssencmode" if value != "require" => {}
            name if IGNORED_OPTIONS.contains(&name) => {}
            _ => other_options.push(as_written),
        }
    }
    if must_verify_host {
        tls.mode = SslMode::VerifyFull;
    }
    if tls.ca_pem_path.is_none() && tls.mode.verifies_certificate() {
        tls.ca_pem_path = system_roots();
    }
    // As in libpq, naming a root certificate asks for it to be used.
    if tls.ca_pem_path.is_some() && matches!(tls.mode, SslMode::Prefer | SslMode::Require) {
        tls.mode = SslMode::VerifyCa;
    }
    let query = other_options.join("&");
    url.set_query(if query.is_empty() { None } else { Some(&query) });
    Ok(tls)
}

fn parse_ssl_mode(name: &str) -> Result<SslMode> {
    match name {
        "disable" => Ok(SslMode::Disable),
        "allow" | "prefer" => Ok(SslMode::Prefer),
        "require" => Ok(SslMode::Require),
        "verify-ca" => Ok(SslMode::VerifyCa),
        "verify-full" => Ok(SslMode::VerifyFull),
        _ => Err(invalid_url("its sslmode is unknown")),
    }
}

fn invalid_url(why: impl Display) -> Error {
    Error::usage(format!("cannot use the `url` of `postgres`: {why}"))
        .with_hint("write it like postgres://user:password@host:5432/database?sslmode=verify-full")
}
