//! What the engine was running while requests waited for it, which tells what it had run out of.

use weir_types::{EngineSample, Freshness, HeldBy, Name, Signals};

use super::harm::{FEWEST_ROWS, MATERIAL_MS, Waits};
use super::rows::{Rows, Steps, arrival_seconds, backend, mean, median, quantile, slot_ms, wait_ms};

pub const FULL_KV: f64 = 0.9;
/// The gateway admits work up to a margin under the KV cache's size, and long prompts leave room unused.
const NEARLY_FULL_KV: f64 = 0.8;

/// Of the backend where most of the waiting was. Figures are medians.
pub struct Batch {
    pub backend: Name,
    pub running: Option<f64>,
    /// Whether the number running sat at one ceiling.
    pub is_capped: bool,
    pub kv_usage: Option<f64>,
    pub is_kv_full: bool,
    pub tokens_per_step: Option<f64>,
}

impl Batch {
    pub fn of(waits: &Waits<'_>, rows: &Rows<'_>, samples: &[EngineSample]) -> Option<Self> {
        let (name, _) = waits.victims.largest(backend, wait_ms).or_else(|| rows.largest(backend, |_| 1.0))?;
        let waiting = Steps::of_spans(waits.victims.0.iter().map(|row| {
            let start = arrival_seconds(row) + (row.phases.receive_ms + row.phases.prepare_ms) / 1e3;
            (start + wait_ms(row).min(MATERIAL_MS) / 2e3, start + wait_ms(row) / 1e3, 1.0)
        }));
        let seconds = |sample: &EngineSample| sample.at.as_duration().as_secs_f64();
        let pressed: Vec<_> = samples
            .iter()
            .filter(|sample| sample.backend == name && waiting.at(seconds(sample)) > 0.5)
            .collect();
        let signal = |of: fn(&Signals) -> Option<f64>| {
            let fresh = pressed.iter().filter(|sample| sample.freshness == Freshness::Fresh);
            fresh.filter_map(move |sample| of(&sample.signals))
        };

        let mut running: Vec<_> = signal(|signals| signals.running.map(|count| count as f64)).collect();
        if running.len() < FEWEST_ROWS {
            let ran = rows.0.iter().filter(|row| row.backend.as_ref() == Some(&name));
            let slots = Steps::of_spans(ran.map(|row| {
                let end = arrival_seconds(row) + (row.total_ms - row.phases.deliver_ms) / 1e3;
                (end - slot_ms(row) / 1e3, end, row.weight)
            }));
            running = pressed.iter().map(|sample| slots.at(seconds(sample)).round()).collect();
        }
        let [usual, most] = [0.4, 0.8].map(|q| quantile(running.iter().map(|count| (*count, 1.0)), q));
        let is_flat = running.len() >= FEWEST_ROWS
            && usual.zip(most).is_some_and(|(usual, most)| usual > 0.0 && usual >= 0.93 * most);
        let kv_usage = median(signal(|signals| signals.kv_usage));
        let is_held_by_kv = waits.held_by == Some(HeldBy::KvCache);
        let is_kv_full = kv_usage.map_or(is_held_by_kv, |usage| usage >= NEARLY_FULL_KV);
        Some(Self {
            running: median(running.into_iter()).filter(|count| *count > 0.0),
            is_capped: !is_kv_full
                && (is_flat || matches!(waits.held_by, Some(HeldBy::Slots | HeldBy::MaxConcurrency))),
            kv_usage,
            is_kv_full,
            tokens_per_step: mean(signal(|signals| signals.tokens_per_step)),
            backend: name,
        })
    }
}
