//! Whether a request may share, and under which names.

use weir_config::{Cached, Sharing};

/// A cryptographic keyed hash, which covers the route, credential, tenant and class.
pub type Key = [u8; 32];

/// What the request's `cache-control` allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Directive {
    Any,
    /// It wants an answer of its own, which others may then have.
    NoCache,
    /// It wants an answer of its own, which nobody else gets.
    NoStore,
}

/// A name under which an answer is looked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Alias {
    pub key: Key,
    /// Whether the answer is cached under it.
    pub is_kept: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Eligibility {
    /// Of the whole body.
    pub digest: Key,
    pub directive: Directive,
    by_key: Option<Alias>,
    by_body: Option<Alias>,
}

impl Eligibility {
    /// `None` for a request that can share nothing, which is spared the cost of `digest`.
    ///
    /// `is_semantic` says that the semantic cache may answer it. An answer to a similar request would do
    /// then, so one to the very same request does too.
    pub fn new(
        settings: &Sharing,
        is_deterministic: bool,
        is_semantic: bool,
        idempotency_key: Option<Key>,
        directive: Directive,
        digest: impl FnOnce() -> Key,
    ) -> Option<Self> {
        let is_kept = is_semantic || (is_deterministic && settings.cache == Cached::Deterministic);
        let goes_by_body =
            directive != Directive::NoStore && (is_kept || (is_deterministic && settings.join));
        let digest = (goes_by_body || idempotency_key.is_some()).then(digest)?;
        Some(Self {
            digest,
            directive,
            by_key: idempotency_key.map(|key| Alias { key, is_kept: settings.cache != Cached::Off }),
            by_body: goes_by_body.then_some(Alias { key: digest, is_kept }),
        })
    }

    pub fn idempotency_key(&self) -> Option<Key> {
        self.by_key.map(|alias| alias.key)
    }

    /// The idempotency key comes first: it promises the very answer that it was given before.
    pub fn aliases(&self) -> impl Iterator<Item = Alias> + Clone + use<> {
        self.by_key.into_iter().chain(self.by_body)
    }
}
