#![allow(clippy::unwrap_used)]

mod captures;
mod metrics;
mod models;
mod properties;
mod reply;
mod request;
mod sharing;
