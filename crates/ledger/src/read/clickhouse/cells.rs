//! Reads rollups. ClickHouse adds up the cells that the question does not tell apart.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::clickhouse::text;
use crate::error::Result;
use crate::read::rollups::Merger;
use crate::read::source::Budget;
use crate::rollup::arrays::Arrays;
use crate::rollup::cover::Run;
use crate::rollup::series::OTHER;
use crate::{ClickHouse, Dimension};

/// For each row of its budget, a read may have this many bins of sketches added up.
const BINS_PER_ROW: u64 = 40;
/// A cell's counts cost as much as this many more.
const CELL_COST_BINS: u64 = 50;

#[derive(Deserialize)]
struct Sum {
    /// The JSON of each field of the series that was asked for, or nothing where it has none.
    fields: Vec<String>,
    step: i64,
    #[serde(flatten)]
    cell: Arrays,
}

pub fn merge(server: &ClickHouse, runs: &[Run], merger: &mut Merger<'_>, budget: Budget) -> Result<bool> {
    let question = merger.question;
    if runs.is_empty() {
        return Ok(true);
    }
    let runs = runs
        .iter()
        .map(|Run { width, from, to }| format!("(width = {width} AND start >= {from} AND start < {to})"));
    let (database, detail, runs) =
        (&server.database, question.detail() as u8, runs.collect::<Vec<_>>().join(" OR "));
    let mut cells = format!("{database}.rollups WHERE detail = {detail} AND ({runs})");
    if question.skips_usage {
        cells += " AND NOT JSONExtractBool(series, 'in_usage')";
    }
    // This only saves work. The merger decides what passes.
    for (dimension, values) in question.filters.iter().filter(|(dimension, _)| !dimension.is_length()) {
        let values = values.iter().chain(&[OTHER]).map(|value| text(value)).collect::<Vec<_>>().join(", ");
        cells += &format!(
            " AND (JSONExtractString(series, '{dimension}') IN ({values}) OR JSONExtractBool(series, 'overflow'))"
        );
    }
    if budget != Budget::UNLIMITED
        && server.value::<u64>(&format!("sum(length(bins.1) + {CELL_COST_BINS})"), &cells)?
            > budget.tested * BINS_PER_ROW
    {
        return Ok(false);
    }

    let dimensions = question.dimensions().filter(|&dimension| *dimension != Dimension::Time);
    let names: BTreeSet<_> = dimensions.map(ToString::to_string).chain(["overflow".into()]).collect();
    let fields =
        names.iter().map(|name| format!("JSONExtractRaw(series, '{name}')")).collect::<Vec<_>>().join(", ");
    let step = question.step_seconds.map_or("toInt64(0)".into(), |step| format!("start - start % {step}"));
    let sql = format!(
        "SELECT [{fields}] AS fields, {step} AS step, sumMap(rollups.counts) AS counts, sumMap(rollups.sums) AS sums,
             maxMap(rollups.maxima) AS maxima, sumMap(rollups.bins) AS bins, sumMap(rollups.blamed) AS blamed
         FROM {cells} GROUP BY fields, step"
    );
    server.each(&sql, |Sum { fields, step, cell }| {
        let fields = names.iter().zip(&fields).filter(|(_, json)| !json.is_empty());
        let fields = fields.map(|(name, json)| format!("\"{name}\":{json}")).collect::<Vec<_>>().join(",");
        let series = serde_json::from_str(&format!("{{{fields}}}"));
        let series =
            series.map_err(|error| server.fault(format!("a rollup's series cannot be read: {error}")))?;
        let Some(placing) = merger.place(&series) else { return Ok(()) };
        merger.add(placing, step, |sum| {
            cell.add_to(sum);
            Ok(())
        })
    })?;
    Ok(true)
}
