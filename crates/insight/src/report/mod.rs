//! Percentiles, tokens and soft failures for a range of time.

mod csv;
mod offered;
mod table;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_ledger::{
    Basis, Dimension, Effort, Error, Group, Grouping, Reader, Selection, Stats, Summary, parse_span,
};

pub const CUT_BY_RETENTION: &str =
    "The range starts later than asked, because retention has removed what came before.";

const DEFAULT_GROUPS: u32 = 100;

/// As a query string: `since=1h&model=coder&by=time,tenant&step=5m`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReportQuery {
    /// Dimensions, with commas between them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// A span. Giving one groups by time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// How many groups to keep, by tokens; 100 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    /// Reads all that the question touches, however long that takes, and never a sample of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub thorough: bool,
    #[serde(flatten)]
    pub selection: Selection,
}

impl ReportQuery {
    /// Only time steps count the answers that are still being written.
    pub fn needs_open_requests(&self) -> bool {
        self.dimensions().is_ok_and(|by| by.contains(&Dimension::Time))
    }

    fn dimensions(&self) -> Result<Vec<Dimension>, Error> {
        let mut by = Vec::new();
        for name in
            self.by.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty())
        {
            let dimension = name.parse().map_err(|why| Error::BadQuery(format!("by: {why}")))?;
            if !by.contains(&dimension) {
                by.push(dimension);
            }
        }
        if self.step.is_some() && !by.contains(&Dimension::Time) {
            by.insert(0, Dimension::Time);
        }
        Ok(by)
    }
}

/// Its `Display` is the table for a terminal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub total: Stats,
    #[serde(flatten)]
    pub basis: Basis,
    pub filters: BTreeMap<Dimension, String>,
    pub by_output_length: Vec<Group>,
    pub by_prompt_length: Vec<Group>,
    pub by: Vec<Dimension>,
    /// Empty without `by`.
    pub groups: Vec<Group>,
    pub omitted_groups: usize,
}

pub fn report(reader: &Reader, query: &ReportQuery, now: Timestamp) -> Result<Report, Error> {
    let by = query.dimensions()?;
    let step = query.step.as_deref().map(|step| parse_span("step", step)).transpose()?;
    let groupings = [
        Grouping { by: vec![Dimension::OutputLength], limit: usize::MAX },
        Grouping { by: vec![Dimension::PromptLength], limit: usize::MAX },
        Grouping { by: by.clone(), limit: query.limit.unwrap_or(DEFAULT_GROUPS) as usize },
    ];
    let effort = if query.thorough { Effort::Thorough } else { Effort::Quick };
    let Summary { basis, total, groups: [by_output, by_prompt, chosen] } =
        reader.summarize(&query.selection, &groupings, step, effort, now)?;
    Ok(Report {
        total,
        basis,
        filters: query.selection.filters.clone(),
        by_output_length: by_output.groups,
        by_prompt_length: by_prompt.groups,
        by,
        groups: chosen.groups,
        omitted_groups: chosen.omitted,
    })
}
