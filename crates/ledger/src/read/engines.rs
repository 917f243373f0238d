//! What the engines were doing.

use weir_types::{EngineSample, ServiceEvent};

use super::Reader;
use crate::Range;
use crate::error::Result;

impl Reader {
    /// All of one backend's, oldest first. It is for short ranges.
    pub fn backend_samples(&self, range: Range, backend: &str) -> Result<Vec<EngineSample>> {
        self.source.samples(range, Some(backend), u32::MAX)
    }

    /// About `limit` at most, spread evenly over the range, oldest first.
    pub fn thinned_samples(&self, range: Range, limit: u32) -> Result<Vec<EngineSample>> {
        self.source.samples(range, None, limit.max(1))
    }

    /// The newest `limit`, oldest first. Events about the whole service are about every backend.
    ///
    /// Alerts are left out, so that they crowd out no change; [`Self::alert_events`] has them.
    pub fn events(&self, range: Range, backend: Option<&str>, limit: u32) -> Result<Vec<ServiceEvent>> {
        Ok(self.source.events(range, backend, limit)?.into_iter().rev().collect())
    }

    /// The last `limit` firings and endings of alerts, in the order in which they were written.
    pub fn alert_events(&self, limit: u32) -> Result<Vec<ServiceEvent>> {
        Ok(self.source.alert_events(limit)?.into_iter().rev().collect())
    }
}
