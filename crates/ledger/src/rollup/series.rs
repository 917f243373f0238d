//! The dimensions that rollups keep apart.

use serde::{Deserialize, Serialize};
use weir_types::{CacheUse, HeldBy, Name, Outcome, Reason, Record, Route};

use crate::dimension::text;
use crate::{Dimension, LengthBucket, LengthEdges};

/// Stands for the names that a rollup had no room for.
pub const OTHER: Name = Name::new_static("(other)");

/// Stored as JSON, so that a later version can add a dimension and still read the old series.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Series {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_length: Option<LengthBucket>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_length: Option<LengthBucket>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine_version: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streamed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_by: Option<HeldBy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub degraded: Option<bool>,

    /// It holds requests whose own series found no room, and only the outline is known of them.
    pub overflow: bool,
    /// Its requests are in the table of usage too, as they have been since format 3.
    pub in_usage: bool,
}

impl Series {
    pub fn of(record: &Record, output_edges: &LengthEdges) -> Self {
        Self {
            outcome: record.outcome,
            output_length: Some(output_edges.bucket(record.output_tokens)),
            prompt_length: record.prompt_tokens.map(|tokens| LengthEdges::of_prompts().bucket(tokens)),
            tenant: Some(record.tenant.clone()),
            class: Some(record.class.clone()),
            pool: record.pool.clone(),
            model: record.model.clone(),
            backend: record.backend.clone(),
            gateway: Some(record.gateway.clone()),
            engine_version: record.engine_version.clone(),
            route: Some(record.route),
            streamed: Some(record.streamed),
            reason: record.reason,
            status: record.status,
            held_by: record.held_by,
            cache: record.cache,
            degraded: Some(record.degraded),
            overflow: false,
            in_usage: true,
        }
    }

    /// `None` also for a dimension that is not rolled up.
    pub fn value(&self, dimension: &Dimension) -> Option<Name> {
        match dimension {
            _ if self.overflow && !dimension.is_in_outline() => Some(OTHER),
            Dimension::Outcome => text(self.outcome),
            Dimension::OutputLength => text(self.output_length),
            Dimension::PromptLength => text(self.prompt_length),
            Dimension::Tenant => self.tenant.clone(),
            Dimension::Class => self.class.clone(),
            Dimension::Pool => self.pool.clone(),
            Dimension::Model => self.model.clone(),
            Dimension::Backend => self.backend.clone(),
            Dimension::Gateway => self.gateway.clone(),
            Dimension::EngineVersion => self.engine_version.clone(),
            Dimension::Route => text(self.route),
            Dimension::Streamed => text(self.streamed),
            Dimension::Reason => text(self.reason),
            Dimension::Status => text(self.status),
            Dimension::HeldBy => text(self.held_by),
            Dimension::Cache => text(self.cache),
            Dimension::Degraded => text(self.degraded),
            _ => None,
        }
    }

    /// Only the outcome and the lengths, of which there are few whatever the traffic.
    pub fn outline(&self) -> Self {
        let Self { outcome, output_length, prompt_length, .. } = *self;
        Self { outcome, output_length, prompt_length, ..Self::default() }
    }

    /// Without the tenant, which is what usually makes series many.
    pub fn among_other_tenants(&self) -> Self {
        Self { tenant: Some(OTHER), ..self.clone() }
    }

    pub fn overflowed(&self) -> Self {
        Self { overflow: true, in_usage: self.in_usage, ..self.outline() }
    }
}
