//! Reads bytes: request fields, stream events and engine metrics.

mod json;
mod metrics;
mod models;
mod reply;
mod request;
mod saved;

pub use metrics::*;
pub use models::{Model, ModelListError, merge_models, read_models};
pub use reply::{BodyReader, Ending, Relayed, ReplySummary, StreamReader, error_event};
pub use request::{RequestError, RequestFields, last_user_text, read_request};
pub use saved::{SavedReply, read_saved_reply};

const BOM: &[u8] = b"\xEF\xBB\xBF";
