//! The async shell: listeners, relay, backends and admin API.
//!
//! `request` is the way that every request takes, and the place to start reading. A module imports only those that
//! are declared above it here, which a test checks.

mod clock;

mod error;

mod headers;

mod failure;

mod pages;

mod net;

mod data_dir;

mod store;

mod accounts;

mod credentials;

mod current;

mod events;

mod ledger_options;

mod dispatcher;

mod backend;

mod fleet;

mod export;

mod call;

mod request;

mod control;

mod gateway;

mod admin;

mod running;

pub use control::{ProcessCommand, Reloaded, Reloader, Upgraded};
pub use error::StartError;
pub use ledger_options::clickhouse;
pub use net::addresses::check_addresses;
pub use running::handover::Predecessor;
pub use running::lifecycle::{Handle, check_credentials, start, take_over};

#[doc(hidden)]
pub mod for_benchmarks {
    pub use crate::net::tls::Connector;
    pub use crate::net::upstream::{ConnectSettings, Origin, Outbound};
}
