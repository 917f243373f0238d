//! Buckets of prompt and output length, so that like is compared with like.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// A range of token counts, both ends included. It reads `0-127`, `128-1024` or `1025+`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LengthBucket {
    pub min: u32,
    pub max: Option<u32>,
}

impl fmt::Display for LengthBucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.max {
            Some(max) => write!(f, "{}-{max}", self.min),
            None => write!(f, "{}+", self.min),
        }
    }
}

/// The least and the most tokens of a bucket in text.
pub(crate) fn parse_bucket(text: &str) -> Option<(u32, u32)> {
    match text.split_once('-') {
        Some((min, max)) => min.parse().ok().zip(max.parse().ok()),
        // A plus that is not escaped in a URL arrives as a space.
        None => text.strip_suffix(['+', ' '])?.parse().ok().map(|min| (min, u32::MAX)),
    }
}

/// The edges 128 and 1,024 give: under 128, 128 to 1,024, and over 1,024.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LengthEdges(Vec<u32>);

impl Default for LengthEdges {
    fn default() -> Self {
        Self::new([128, 1024])
    }
}

impl LengthEdges {
    pub fn new(edges: impl IntoIterator<Item = u32>) -> Self {
        let mut edges: Vec<u32> = edges.into_iter().filter(|&edge| edge > 0).collect();
        edges.sort_unstable();
        edges.dedup();
        Self(edges)
    }

    pub fn of_prompts() -> &'static Self {
        static EDGES: LazyLock<LengthEdges> = LazyLock::new(|| LengthEdges::new([512, 2048, 8192, 32_768]));
        &EDGES
    }

    pub fn bucket(&self, tokens: u32) -> LengthBucket {
        let mut min = 0;
        for (position, &edge) in self.0.iter().enumerate() {
            let max = if position == 0 { edge.saturating_sub(1) } else { edge };
            if tokens <= max {
                return LengthBucket { min, max: Some(max) };
            }
            min = max + 1;
        }
        LengthBucket { min, max: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_default_edges_belong_to_the_middle_bucket() {
        let labels =
            [0, 127, 128, 1024, 1025].map(|tokens| LengthEdges::default().bucket(tokens).to_string());
        assert_eq!(labels, ["0-127", "0-127", "128-1024", "128-1024", "1025+"]);
    }
}
