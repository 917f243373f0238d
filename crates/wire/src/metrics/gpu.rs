//! GPU use and memory from NVIDIA's DCGM exporter.

use super::scrape::Scrape;

/// Both from 0 to 1, over all of the exporter's cards.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct GpuLoad {
    pub usage: Option<f64>,
    pub memory_usage: Option<f64>,
}

/// DCGM marks a field that it cannot read with a value near the largest integer.
const LARGEST_REAL_VALUE: f64 = 2e9;

pub fn read_gpu_load(body: &[u8]) -> GpuLoad {
    let text = String::from_utf8_lossy(body);
    let scrape = Scrape::parse(&text);
    let mean = |name: &str| {
        let values = scrape.family(name).iter().map(|sample| sample.value);
        let values: Vec<_> = values.filter(|value| (0.0..LARGEST_REAL_VALUE).contains(value)).collect();
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    };
    let memory = mean("DCGM_FI_DEV_FB_USED").zip(mean("DCGM_FI_DEV_FB_FREE"));
    GpuLoad {
        // A card that is split by MIG has only the second.
        usage: mean("DCGM_FI_DEV_GPU_UTIL")
            .map(|percent| percent / 100.0)
            .or(mean("DCGM_FI_PROF_GR_ENGINE_ACTIVE")),
        memory_usage: memory
            .filter(|(used, free)| used + free > 0.0)
            .map(|(used, free)| used / (used + free)),
    }
}
