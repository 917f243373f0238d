//! The async shell: listeners, relay, backends and admin API.
//!
//! A request passes `listen`, `routes`, `intake` and `admit`. It then has two sides. Its `call` faces the
//! client and writes the record. Its `flight` faces the engine: it waits for the `dispatcher`, reads the
//! answer from `upstream` into the call's buffer, and frees the capacity. Neither can hold up the other's end.
//! Where `sharing` allows, several calls have one flight, or a call is answered from a cache and has none.

mod admin;
mod admit;
mod alerts;
mod backend;
mod batch;
mod call;
mod clock;
mod control;
mod cors;
mod courier;
mod credentials;
mod data_dir;
mod degrade;
mod descriptors;
mod dispatcher;
mod failure;
mod fleet;
mod flight;
mod gateway;
mod headers;
mod intake;
mod ledger_options;
mod lifecycle;
mod listen;
mod metrics;
mod passthrough;
mod response;
mod routes;
mod sharing;
mod socket;
mod stored;
mod tls;
mod traces;
mod upkeep;
mod upstream;

pub use control::Reloader;
pub use credentials::check_credentials;
pub use ledger_options::clickhouse;
pub use lifecycle::{Handle, StartError, start};
pub use socket::Socket;
pub use tls::Connector;
