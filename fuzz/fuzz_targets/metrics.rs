//! Whatever two scrapes say, no signal from them is negative, infinite or NaN.
#![no_main]

use weir_types::Moment;
use weir_wire::{MetricsReader, Quantile, read_gpu_load};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let is_sound = |figure: &f64| figure.is_finite() && *figure >= 0.0;
    let gpu = read_gpu_load(input);
    assert!([gpu.usage, gpu.memory_usage].iter().flatten().all(is_sound), "{gpu:?}");

    let mut reader = MetricsReader::default();
    // Each is the whole page, or one of its parts between NULs.
    for (second, page) in input.split(|byte| *byte == 0).chain([input]).enumerate() {
        let Ok(reading) = reader.read(Moment::from_seconds(second as f64), page, None) else { continue };
        let shown = format!("{:?} {:?}", reading.signals, reading.load);
        assert!(!["(inf", "(NaN", "(-"].iter().any(|unsound| shown.contains(unsound)), "{shown}");
        for histogram in reading.histograms.values() {
            assert!([histogram.count, histogram.sum].iter().all(is_sound), "{histogram:?}");
            if let Some(Quantile::AtMost(p99) | Quantile::About(p99) | Quantile::Over(p99)) =
                histogram.quantile(0.99)
            {
                assert!(p99.is_finite(), "{histogram:?}");
            }
        }
    }
});
