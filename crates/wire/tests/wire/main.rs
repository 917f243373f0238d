#![allow(clippy::unwrap_used)]

mod captures;
mod metrics;
