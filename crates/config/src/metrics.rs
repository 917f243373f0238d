//! `[metrics]`: the bounds on the labels that we export.

use serde::Deserialize;
use toml::Spanned;

use crate::error::Problems;
use crate::values::{Key, Valid, or};

const MAX_LENGTH_BOUNDS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MetricsSettings {
    /// How many values a label that clients choose keeps.
    pub max_label_values: u32,
    /// The bounds between short, medium and long answers, in tokens, rising.
    pub output_length_buckets: Vec<u32>,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        Self { max_label_values: 100, output_length_buckets: vec![128, 1024] }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WrittenMetrics {
    max_label_values: Key<u32>,
    output_length_buckets: Option<Spanned<Vec<Valid<u32>>>>,
}

pub fn merge(written: WrittenMetrics, problems: &mut Problems) -> MetricsSettings {
    let mut metrics = MetricsSettings::default();
    metrics.max_label_values = or(written.max_label_values, metrics.max_label_values);
    if let Some(bounds) = written.output_length_buckets {
        let at = bounds.span().start;
        let bounds: Vec<_> = bounds.into_inner().into_iter().map(|bound| bound.0).collect();
        if !(1..=MAX_LENGTH_BOUNDS).contains(&bounds.len()) || !bounds.is_sorted_by(|a, b| a < b) {
            let message = format!("output_length_buckets: give 1 to {MAX_LENGTH_BOUNDS} rising numbers");
            problems.add(Some(at), message);
        }
        metrics.output_length_buckets = bounds;
    }
    metrics
}
