//! The gateway port, from a request's head to its response.
//!
//! `routes` sends a request to `admit`, or to `passthrough` if it needs no admission. `intake` reads it,
//! and `response` or `failure` answers it.

pub mod admit;
pub mod cors;
pub mod degrade;
pub mod failure;
pub mod headers;
pub mod intake;
pub mod passthrough;
pub mod response;
pub mod routes;
pub mod stored;
