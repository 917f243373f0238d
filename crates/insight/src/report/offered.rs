//! What clients asked for and received, beside what reached an engine.

use std::fmt::{self, Formatter};

use super::Report;
use crate::text::{Table, count, percent};

impl Report {
    pub(super) fn offered(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let total = &self.total;
        let (mark, about) = (self.mark(), self.token_mark(total));
        let mut table = Table::new("<>");
        table.row(["Traffic", "requests", "share", "prompt tokens", "output tokens"]);
        let mut row = |name: &str, requests: u64, tokens: [Option<u64>; 2]| {
            let share = percent(requests as f64 / total.requests as f64);
            let tokens =
                tokens.map(|side| side.map(|side| format!("{about}{}", count(side))).unwrap_or_default());
            table.row(
                [format!("  {name}"), format!("{mark}{}", count(requests)), share].into_iter().chain(tokens),
            );
        };
        row("offered", total.requests, [Some(total.offered_prompt_tokens), None]);
        row("  repeated", total.repeated, [None; 2]);
        row("  retries", total.retries, [None; 2]);
        row(
            "reached an engine",
            total.engine_requests,
            [total.engine_prompt_tokens, total.engine_output_tokens].map(Some),
        );
        let shared = [
            ("  joined", total.joined),
            ("  cache hits", total.cache_hits),
            ("  similar hits", total.similar_hits),
        ];
        let saved = [total.saved_prompt_tokens, total.saved_output_tokens].map(Some);
        row("saved by sharing", shared.iter().map(|(_, requests)| requests).sum(), saved);
        for (name, requests) in shared.into_iter().filter(|(_, requests)| *requests > 0) {
            row(name, requests, [None; 2]);
        }
        write!(f, "\n{table}")
    }
}
