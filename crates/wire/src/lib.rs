//! Reads bytes: HTTP, request fields, stream events and engine metrics.

mod embeddings;
mod http;
mod json;
mod metrics;
mod models;
mod reply;
mod request;
mod saved;

pub use embeddings::{EmbeddingSettings, EmbeddingShare, Mergeable, split_embeddings};
pub use http::*;
pub use metrics::*;
pub use models::{Model, ModelListError, merge_models, merge_ollama_models, read_models};
pub use reply::{
    BodyReader, EngineError, Relayed, ReplyEnd, ReplySummary, StreamReader, blames_caller, error_event,
    error_event_with_code, keep_alive, replace_id, stream_type,
};
pub use request::{
    Checkpoints, RequestError, RequestFields, degrade_request, edit_members, last_user_text, read_request,
    read_request_with,
};
pub use saved::{SavedReply, read_saved_reply};

const BOM: &[u8] = b"\xEF\xBB\xBF";

fn after_bom(body: &[u8]) -> usize {
    if body.starts_with(BOM) { BOM.len() } else { 0 }
}

/// Appends `bytes` to `edited` with each range replaced. The ranges are in order, and do not overlap.
fn splice(
    bytes: &[u8],
    edits: impl IntoIterator<Item = (std::ops::Range<usize>, impl AsRef<[u8]>)>,
    edited: &mut Vec<u8>,
) {
    let mut copied = 0;
    for (replaced, text) in edits {
        edited.extend_from_slice(&bytes[copied..replaced.start]);
        edited.extend_from_slice(text.as_ref());
        copied = replaced.end;
    }
    edited.extend_from_slice(&bytes[copied..]);
}
