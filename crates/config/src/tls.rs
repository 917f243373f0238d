//! `[tls]`: our certificate, and the authority of the backends'.

use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use crate::error::Problems;

/// The files hold PEM.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tls {
    /// The certificate with its chain, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Those that take only TLS. Empty without an identity.
    pub ports: Vec<Port>,
    /// Trusted for backends in place of the system's authorities.
    pub ca: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Port {
    Gateway,
    Admin,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WrittenTls {
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    ports: Option<Vec<Port>>,
    ca: Option<PathBuf>,
}

pub fn merge(written: Spanned<WrittenTls>, problems: &mut Problems) -> Tls {
    let at = Some(written.span().start);
    let WrittenTls { cert, key, ports, ca } = written.into_inner();
    if cert.is_some() != key.is_some() || (ports.is_some() && cert.is_none()) {
        problems.add(at, "tls: a port needs both cert and key");
    }
    // Errors name these paths, and a key must reach no log.
    if [&cert, &key, &ca].into_iter().flatten().any(|path| path.to_string_lossy().contains("-----")) {
        problems.add(at, "tls: give the path of each PEM file, not its text");
    }
    let identity = cert.zip(key);
    let both = || identity.iter().flat_map(|_| [Port::Gateway, Port::Admin]).collect();
    Tls { ports: ports.unwrap_or_else(both), identity, ca }
}
