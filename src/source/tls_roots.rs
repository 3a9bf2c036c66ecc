//! Where this machine keeps the certificates that it trusts.

use std::path::PathBuf;

/// The file that `SSL_CERT_FILE` names, or else the operating system's bundle, if it has one.
pub fn system_roots() -> Option<PathBuf> {
    openssl_probe::probe().cert_file
}
