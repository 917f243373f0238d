//! What the gateway tells other systems: alerts, metrics and spans.

pub mod alerts;
pub mod http;
pub mod metrics;
pub mod traces;
