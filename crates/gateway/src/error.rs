//! Why the gateway does not start, or does not take a new config.

use std::io;
use std::path::PathBuf;

use tokio::task::JoinError;
use weir_config::KeyError;
use weir_types::Name;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("there is no backend; give --upstream URL, or [[backends]] in a --config file")]
    NoBackends,
    #[error("the backend {0} is this gateway's own address; give the engine's, or choose another --listen")]
    OwnUpstream(String),
    #[error("listen and admin are both {0}; give each a port of its own")]
    OneAddress(String),
    #[error("cannot use {key} {}: {cause}", path.display())]
    Tls { key: &'static str, path: PathBuf, cause: String },
    #[error("fleet.redis is not a URL like redis://HOST:6379")]
    BadRedisUrl,
    #[error("access.admin_token and access.read_token have a token in common")]
    SharedToken,
    #[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
    Listen { address: String, flag: &'static str, cause: io::Error },
    #[error("another gateway is using the data directory {}; give each its own --data-dir", .0.display())]
    DataDirInUse(PathBuf),
    #[error("cannot read {}: {cause}; mend it, or remove it to forget what it holds", path.display())]
    BadState { path: PathBuf, cause: String },
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    ClickHouse(#[from] weir_ledger::Error),
    #[error("{0}")]
    Receiver(String),
    #[error("the tenants {0} and {1} have the same key")]
    SharedKey(Name, Name),
    #[error("the system gives no random bytes: {0}")]
    NoRandomness(String),
    #[error("the gateway that is to be replaced has gone")]
    NoPredecessor,
    #[error("starting was cut short: {0}")]
    Interrupted(#[from] JoinError),
}
