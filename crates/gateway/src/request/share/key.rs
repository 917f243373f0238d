//! Keyed hashes of a request.

use http::{HeaderMap, HeaderName, header};
use twox_hash::XxHash3_64;
use weir_sched::Arrival;
use weir_share::{Directive, Key};
use weir_types::Fingerprint;

use crate::headers::{IDEMPOTENCY_KEY, is_credential, lists};
use crate::net::upstream::Outbound;

/// Everything but the body that two requests must have in common to be the same. It holds the caller's credential.
pub struct Scope {
    secret: Key,
    text: Vec<u8>,
}

impl Scope {
    pub fn new(
        secret: Key,
        Arrival { route, tenant, class, .. }: &Arrival,
        request: &Outbound,
        vary: &[HeaderName],
    ) -> Self {
        let mut headers: Vec<_> = request
            .headers
            .iter()
            .filter(|(name, _)| can_change_answer(name.as_str()) || vary.contains(name))
            .collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        let headers = headers.into_iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
        let query = request.target.as_ref().and_then(|target| target.query());
        let fixed = [route.as_str(), tenant, class, query.unwrap_or_default()];
        let mut text = Vec::with_capacity(256);
        for part in fixed.map(str::as_bytes).into_iter().chain(headers) {
            text.extend_from_slice(&(part.len() as u32).to_le_bytes());
            text.extend_from_slice(part);
        }
        Self { secret, text }
    }

    /// Every request pays for this, so unlike the keys it is a fast hash.
    pub fn fingerprint(&self, body: &[u8]) -> Fingerprint {
        let seed = self.secret.first_chunk().copied().map_or(0, u64::from_le_bytes);
        Fingerprint(XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot_with_seed(seed, &self.text), body))
    }

    pub fn key(&self) -> Key {
        blake3::keyed_hash(&self.secret, &self.text).into()
    }

    pub(super) fn digest(&self, body: &[u8]) -> Key {
        blake3::keyed_hash(&self.key(), body).into()
    }

    pub(super) fn idempotency_key(&self, headers: &HeaderMap) -> Option<Key> {
        let key =
            Some(headers.get(IDEMPOTENCY_KEY)?.as_bytes().trim_ascii()).filter(|key| !key.is_empty())?;
        Some(self.hash(b"idempotency", &[key]))
    }

    pub(super) fn context(&self, parts: [&[u8]; 3]) -> Key {
        self.hash(b"context", &parts)
    }

    /// No body that is taken starts with a `purpose`, so this is never a body's digest.
    fn hash(&self, purpose: &[u8], parts: &[&[u8]]) -> Key {
        let mut hasher = blake3::Hasher::new_keyed(&self.key());
        hasher.update(purpose);
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        hasher.finalize().into()
    }
}

pub fn directive(headers: &HeaderMap) -> Directive {
    let values = headers.get_all(header::CACHE_CONTROL);
    let says = |word| lists(values.iter().map(|value| value.as_bytes()), word);
    if says("no-store") {
        Directive::NoStore
    } else if says("no-cache") || says("max-age=0") {
        Directive::NoCache
    } else {
        Directive::Any
    }
}

/// `origin` is here because an engine's CORS headers echo it.
fn can_change_answer(header: &str) -> bool {
    is_credential(header)
        || matches!(header, "cookie" | "origin")
        || header.starts_with("anthropic-")
        || header.starts_with("openai-")
}
