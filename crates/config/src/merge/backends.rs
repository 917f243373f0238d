//! The list of backends, from the file or from `--upstream`.

use toml::Spanned;

use super::{Overrides, given, or};
use crate::error::Problems;
use crate::{Backend, Gates, file};

/// The top-level keys that every backend starts from.
pub struct Shared {
    pub max_concurrency: Option<u32>,
    pub gates: file::Gates,
}

pub fn merge(
    written: Vec<Spanned<file::Backend>>,
    shared: &Shared,
    overrides: &Overrides,
    problems: &mut Problems,
) -> Vec<Backend> {
    let shared_gates = gates(&shared.gates, Gates::default());
    let plain = |url: &str| Backend {
        max_concurrency: shared.max_concurrency,
        gates: shared_gates,
        ..Backend::at(url)
    };
    let mut placed: Vec<_> = written
        .into_iter()
        .map(|written| {
            let base = plain(&written.get_ref().url.0.0);
            (Some(written.span().start), backend(written.into_inner(), base))
        })
        .collect();
    if !overrides.upstreams.is_empty() {
        let chosen = |url: &String| {
            let in_file = placed.iter().find(|(_, backend)| backend.url == *url);
            (None, in_file.map_or_else(|| plain(url), |(_, backend)| backend.clone()))
        };
        placed = overrides.upstreams.iter().map(chosen).collect();
    }

    let mut backends: Vec<Backend> = Vec::new();
    for (at, mut backend) in placed {
        if backends.iter().any(|other| other.url == backend.url) {
            problems.add(at, format!("the backend {} is given twice", backend.url));
        } else if backends.iter().any(|other| other.name == backend.name) {
            problems.add(at, format!("two backends are named {:?}", backend.name));
        }
        backend.max_concurrency = overrides.max_concurrency.or(backend.max_concurrency);
        backends.push(backend);
    }
    backends
}

fn backend(written: file::Backend, base: Backend) -> Backend {
    Backend {
        name: or(written.name, base.name),
        url: base.url,
        max_concurrency: or(written.max_concurrency, base.max_concurrency),
        gates: gates(&written.gates, base.gates),
        models: written.models.into_iter().map(|model| model.0).collect(),
        context_tokens: given(written.context_tokens),
        api_key: written.api_key,
        metrics: or(written.metrics, base.metrics),
        dcgm: given(written.dcgm).map(|url| url.0),
        discover: written.discover,
        address: None,
        drain: written.drain,
        observe: written.observe,
    }
}

fn gates(written: &file::Gates, base: Gates) -> Gates {
    Gates {
        enabled: written.enabled.unwrap_or(base.enabled),
        prefill_tokens_per_second: or(written.prefill_tokens_per_second, base.prefill_tokens_per_second),
        speed_floor: or(written.speed_floor, base.speed_floor),
        slots: or(written.slots, base.slots),
        kv_tokens: or(written.kv_tokens, base.kv_tokens),
    }
}
