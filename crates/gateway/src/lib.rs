//! The async shell: listeners, relay, backends and admin API.
//!
//! A request comes in through `net` and is read by `front`. It then has two sides. Its `call` faces the
//! client and writes the record. Its `flight` faces the engine: it waits for the `dispatcher`, reads the
//! engine's answer into the call's buffer, and frees the capacity. Neither can hold up the other's end.
//! Where `sharing` allows, several calls have one flight, or a call is answered from a cache and has none.

mod admin;
mod backend;
mod batch;
mod call;
mod clock;
mod dispatcher;
mod export;
mod fleet;
mod flight;
mod front;
mod gateway;
mod net;
mod running;
mod sharing;

pub use net::socket::Socket;
pub use net::tls::Connector;
pub use running::addresses::check_addresses;
pub use running::control::Reloader;
pub use running::credentials::check_credentials;
pub use running::ledger_options::clickhouse;
pub use running::lifecycle::{Handle, StartError, start};
