//! One scrape's series, gathered in any order. Values given twice under the same labels add up.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::histogram::Histogram;

pub type Labels<'a> = &'a [(&'static str, &'a str)];

#[derive(Debug, Default)]
pub struct Page(BTreeMap<String, Family>);

#[derive(Debug)]
struct Family {
    help: &'static str,
    series: BTreeMap<Vec<(&'static str, String)>, Value>,
}

#[derive(Debug)]
enum Value {
    Counter(f64),
    Gauge(f64),
    Histogram(Histogram),
}

impl Page {
    /// `name` is without the prefix, and without `_total`.
    pub fn counter(&mut self, name: &str, help: &'static str, labels: Labels, value: f64) {
        self.add(name, help, labels, Value::Counter(value));
    }

    /// A missing value has no series.
    pub fn gauge(&mut self, name: &str, help: &'static str, labels: Labels, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            self.add(name, help, labels, Value::Gauge(value));
        }
    }

    pub fn histogram(&mut self, name: &str, help: &'static str, labels: Labels, histogram: &Histogram) {
        if histogram.count > 0 {
            self.add(name, help, labels, Value::Histogram(histogram.clone()));
        }
    }

    fn add(&mut self, name: &str, help: &'static str, labels: Labels, value: Value) {
        let family =
            self.0.entry(format!("tokenweir_{name}")).or_insert(Family { help, series: BTreeMap::new() });
        let labels: Vec<_> = labels.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        match (family.series.get_mut(&labels), value) {
            (Some(Value::Counter(sum)), Value::Counter(more))
            | (Some(Value::Gauge(sum)), Value::Gauge(more)) => *sum += more,
            (Some(Value::Histogram(sum)), Value::Histogram(more)) => sum.add(&more),
            (_, value) => _ = family.series.insert(labels, value),
        }
    }

    pub fn into_text(self) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, family) in &self.0 {
            let kind = match family.series.values().next() {
                Some(Value::Counter(_)) => MetricType::Counter,
                Some(Value::Histogram(_)) => MetricType::Histogram,
                _ => MetricType::Gauge,
            };
            let mut encoder = encoder.encode_descriptor(name, family.help, None, kind)?;
            for (labels, value) in &family.series {
                let mut encoder = encoder.encode_family(labels)?;
                match value {
                    Value::Counter(value) => encoder.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    Value::Gauge(value) => encoder.encode_gauge(value)?,
                    Value::Histogram(Histogram { buckets, sum, count }) => {
                        encoder.encode_histogram::<NoLabelSet>(*sum, *count, buckets, None)?;
                    }
                }
            }
        }
        Ok(())
    }
}
