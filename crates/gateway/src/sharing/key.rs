//! Keyed hashes of a request.

use http::request::Parts;
use weir_types::{Fingerprint, Name, Route};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::headers::is_credential;

/// Everything but the body that two requests must have in common to be the same.
pub struct Scope([u8; 32]);

impl Scope {
    pub fn new(secret: &[u8; 32], route: Route, tenant: &Name, class: &Name, request: &Parts) -> Self {
        let mut headers: Vec<_> =
            request.headers.iter().filter(|(name, _)| can_change_answer(name.as_str())).collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        let headers = headers.into_iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
        let fixed = [route.as_str(), tenant, class, request.uri.query().unwrap_or_default()];
        let mut text = Vec::with_capacity(256);
        for part in fixed.map(str::as_bytes).into_iter().chain(headers) {
            text.extend_from_slice(&(part.len() as u32).to_le_bytes());
            text.extend_from_slice(part);
        }
        Self(blake3::keyed_hash(secret, &text).into())
    }

    /// Every request pays for this, so the body's hash is a fast one, seeded by the scope.
    pub fn fingerprint(&self, body: &[u8]) -> Fingerprint {
        let seed = self.0.first_chunk().copied().map_or(0, u64::from_le_bytes);
        Fingerprint(xxh3_64_with_seed(body, seed))
    }
}

/// `origin` is here because an engine's CORS headers echo it.
fn can_change_answer(header: &str) -> bool {
    is_credential(header)
        || matches!(header, "cookie" | "origin")
        || header.starts_with("anthropic-")
        || header.starts_with("openai-")
}
