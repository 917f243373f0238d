//! The caches, and the memory that shared answers take.

use weir_share::Occupancy;

use crate::export::metrics::Page;
use crate::gateway::Gateway;
use crate::request::SemanticLookup as Lookup;

pub fn write(gateway: &Gateway, page: &mut Page) {
    let (sharing, now) = (&gateway.pipeline.sharing, gateway.clock.now());
    let (occupancy, hits, misses) = sharing.result_cache(now);
    cache("result", occupancy, &[("hit", hits), ("miss", misses)], page);
    if let Some(semantic) = sharing.semantic() {
        let (occupancy, counts) = semantic.figures(now);
        cache(
            "semantic",
            occupancy,
            &Lookup::ALL.map(|(lookup, name)| (name, counts[lookup as usize])),
            page,
        );
    }
    let help = "Answers in flight, held for late joiners and slow readers";
    page.gauge("sharing_buffered_bytes", help, &[], sharing.buffered().bytes() as f64);
    let help = "Answers that grew too long to be joined or cached";
    page.counter("sharing_dropped_replays", help, &[], sharing.buffered().dropped_replays() as f64);
}

fn cache(name: &str, occupancy: Occupancy, lookups: &[(&str, u64)], page: &mut Page) {
    let cache = ("cache", name);
    page.gauge("cache_entries", "Answers in a cache", &[cache], occupancy.entries as f64);
    page.gauge("cache_size_bytes", "A cache's size in memory", &[cache], occupancy.bytes as f64);
    page.counter(
        "cache_evictions",
        "Answers that made way before their time",
        &[cache],
        occupancy.evictions as f64,
    );
    for &(result, count) in lookups {
        page.counter(
            "cache_lookups",
            "Requests that a cache was for",
            &[cache, ("result", result)],
            count as f64,
        );
    }
}
