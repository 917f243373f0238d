//! Whose metrics the queries are checked against: an engine's, or the gateway's own.

use serde::Serialize;
use weir_wire::{Engine, MetricsError, Scrape, Signal};

pub(super) const OUR_PREFIX: &str = "tokenweir_";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Exporter {
    Engine(Engine),
    Gateway,
}

impl Exporter {
    pub fn detect(scrape: &Scrape<'_>) -> Result<Self, MetricsError> {
        match Engine::detect(scrape) {
            Err(_) if scrape.names().any(|name| name.starts_with(OUR_PREFIX)) => Ok(Self::Gateway),
            engine => engine.map(Self::Engine),
        }
    }

    fn engine(self) -> Option<Engine> {
        match self {
            Self::Engine(engine) => Some(engine),
            Self::Gateway => None,
        }
    }

    pub(super) fn title(self) -> &'static str {
        self.engine().map_or("tokenweir", Engine::title)
    }

    pub(super) fn prefixes(self) -> &'static [&'static str] {
        self.engine().map_or(&[OUR_PREFIX], Engine::prefixes)
    }

    pub(super) fn strip_prefix(self, name: &str) -> Option<&str> {
        self.engine().map_or(name.strip_prefix(OUR_PREFIX), |engine| engine.strip_prefix(name))
    }

    pub(super) fn signal_of(self, bare: &str) -> Option<Signal> {
        self.engine()?.signal_of(bare)
    }
}

impl From<Exporter> for &str {
    fn from(exporter: Exporter) -> Self {
        exporter.engine().map_or("tokenweir", Engine::as_str)
    }
}
