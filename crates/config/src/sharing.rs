//! `[sharing]` and `[sharing.semantic]`: joining identical requests, and caching answers.

use std::time::Duration;

use serde::Deserialize;
use toml::Value;
use weir_types::Name;

use crate::urls::BackendUrl;
use crate::values::{FromValue, Key, Size, Valid, bytes_or, given, number, or};
use crate::{KeySource, Pattern};

/// Each key is described in `docs/config.md`.
#[derive(Debug, Clone, PartialEq)]
pub struct Sharing {
    pub join: bool,
    pub cache: Cached,
    pub cache_ttl: Duration,
    pub cache_bytes: usize,
    /// A longer answer is neither replayed to a late joiner nor cached.
    pub max_answer_bytes: usize,
    /// For replays and slow readers, over all the answers in flight.
    pub max_buffered_bytes: usize,
    /// More request headers that two requests must have in common.
    pub vary: Vec<http::HeaderName>,
    pub semantic: Option<Semantic>,
}

impl Default for Sharing {
    fn default() -> Self {
        Self {
            join: true,
            cache: Cached::Idempotent,
            cache_ttl: Duration::from_mins(5),
            cache_bytes: 64 << 20,
            max_answer_bytes: 4 << 20,
            max_buffered_bytes: 128 << 20,
            vary: Vec::new(),
            semantic: None,
        }
    }
}

/// Whose answers the result cache keeps. Each takes in the ones before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cached {
    Off,
    Idempotent,
    Deterministic,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Semantic {
    /// Without a trailing `/v1/embeddings`.
    pub url: String,
    pub model: Option<Name>,
    pub api_key: Option<KeySource>,
    pub tenants: Vec<Pattern>,
    /// The least cosine similarity of a hit.
    pub threshold: f32,
    pub check: Option<Check>,
    /// Whether numbers, names and negations must match as well.
    pub match_details: bool,
    /// Whether requests that are not deterministic use it too.
    pub sampled: bool,
    pub timeout: Duration,
    pub max_message_bytes: usize,
}

/// An entailment model, which judges each candidate.
#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub url: String,
    pub api_key: Option<KeySource>,
    /// The least probability, each way round, that two questions do not contradict each other.
    pub threshold: f32,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WrittenSharing {
    join: Option<bool>,
    cache: Option<Cached>,
    cache_ttl: Key<Duration>,
    cache_size: Key<Size>,
    max_answer: Key<Size>,
    max_buffered: Key<Size>,
    vary: Vec<Valid<http::HeaderName>>,
    semantic: Option<WrittenSemantic>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct WrittenSemantic {
    url: Valid<BackendUrl>,
    model: Key<Name>,
    api_key: Option<KeySource>,
    tenants: Option<Vec<Pattern>>,
    threshold: Key<Similarity>,
    check: Option<WrittenCheck>,
    match_details: Option<bool>,
    sampled: Option<bool>,
    timeout: Key<Duration>,
    max_message: Key<Size>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct WrittenCheck {
    url: Valid<BackendUrl>,
    api_key: Option<KeySource>,
    threshold: Key<Similarity>,
}

struct Similarity(f32);

impl FromValue for Similarity {
    fn from_value(value: &Value) -> Result<Self, String> {
        let cosine = number(value).filter(|cosine| *cosine > 0.0 && *cosine <= 1.0);
        let cosine = cosine.ok_or_else(|| format!("{value} is not a similarity, above 0 and at most 1"))?;
        Ok(Self(cosine as f32))
    }
}

impl From<WrittenSharing> for Sharing {
    fn from(written: WrittenSharing) -> Self {
        let default = Self::default();
        Self {
            join: written.join.unwrap_or(default.join),
            cache: written.cache.unwrap_or(default.cache),
            cache_ttl: or(written.cache_ttl, default.cache_ttl),
            cache_bytes: bytes_or(written.cache_size, default.cache_bytes),
            max_answer_bytes: bytes_or(written.max_answer, default.max_answer_bytes),
            max_buffered_bytes: bytes_or(written.max_buffered, default.max_buffered_bytes),
            vary: written.vary.into_iter().map(|name| name.0).collect(),
            semantic: written.semantic.map(Semantic::from),
        }
    }
}

impl From<WrittenSemantic> for Semantic {
    fn from(written: WrittenSemantic) -> Self {
        let Valid(BackendUrl(url)) = written.url;
        Self {
            url: url.strip_suffix("/v1/embeddings").unwrap_or(&url).to_owned(),
            model: given(written.model),
            api_key: written.api_key,
            tenants: written.tenants.unwrap_or_else(|| vec![Pattern::new("*")]),
            threshold: or(written.threshold, Similarity(if written.check.is_some() { 0.88 } else { 0.99 })).0,
            timeout: or(
                written.timeout,
                Duration::from_millis(if written.check.is_some() { 1000 } else { 200 }),
            ),
            check: written.check.map(|check| Check {
                url: check.url.0.0.trim_end_matches("/predict").to_owned(),
                api_key: check.api_key,
                threshold: or(check.threshold, Similarity(0.9985)).0,
            }),
            match_details: written.match_details.unwrap_or(true),
            sampled: written.sampled.unwrap_or(false),
            max_message_bytes: bytes_or(written.max_message, 512),
        }
    }
}
