//! Sharing and batching in virtual time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod batching;
mod sharing;
