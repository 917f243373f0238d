#![allow(clippy::unwrap_used)]

mod captures;
mod degrade;
mod embeddings;
mod head;
mod metrics;
mod models;
mod properties;
mod reply;
mod request;
mod sharing;
