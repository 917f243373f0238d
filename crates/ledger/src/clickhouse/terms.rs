//! What a reader must know of a gateway's settings. Each of its receipts carries them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{LengthEdges, Options};

/// Of the tables. It rises when an earlier release could no longer read them.
pub const FORMAT: u32 = 2;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReaderSettings {
    pub format: u32,
    pub row_age: Duration,
    pub rollup_age: Duration,
    pub output_length_edges: LengthEdges,
}

impl ReaderSettings {
    pub fn of(options: &Options) -> Self {
        let output_length_edges = options.output_length_edges.clone();
        Self { format: FORMAT, row_age: options.row_age, rollup_age: options.rollup_age, output_length_edges }
    }
}
