//! Rows and engine samples of any range, in bounded time and memory.

use rusqlite::params_from_iter;
use weir_types::{EngineSample, Record};

use super::Reader;
use super::candidates::{Budget, Subsample};
use super::engines::{SELECT_SAMPLES, sample};
use super::filter::{Condition, parse_bucket};
use crate::error::Result;
use crate::rollup::series::Series;
use crate::store::columns::time_text;
use crate::store::rows::{self, SELECT};
use crate::{Dimension, Range, Selection};

impl Reader {
    /// From the first arrival to the last end. `None` for an empty ledger.
    pub fn span(&self) -> Option<Range> {
        self.head.span
    }

    /// About `limit` at most of the requests that arrived in `arrivals` and pass the selection's filters, oldest
    /// first. Their weights are scaled to stand for the rest. With `open_at`, those that ended before it are left out.
    pub fn thinned_rows(
        &self,
        arrivals: Range,
        selection: &Selection,
        open_at: Option<jiff::Timestamp>,
        limit: u32,
    ) -> Result<Vec<Record>> {
        let filters = selection.checked_filters()?;
        let mut condition = Condition::new(arrivals, &filters)?;
        if let Some(at) = open_at {
            condition.sql +=
                " AND (arrived_at >= ? OR unixepoch(arrived_at, 'subsec') + total_ms / 1e3 >= ?)";
            condition.values.extend([time_text(at).into(), at.as_duration().as_secs_f64().into()]);
        }
        // A random subsample only bounds the rows looked at. The even thinning after it keeps their total weight.
        let tested = self.budget.tested.max(5 * u64::from(limit));
        let budget = Budget { tested, loaded: tested };
        let Subsample { mut condition, one_row_in } =
            self.subsample(condition, arrivals, &filters, budget)?;
        let scale = f64::from(one_row_in) * self.thin("requests", &mut condition, limit)?;
        let mut statement =
            self.connection.prepare(&format!("{} WHERE {} ORDER BY arrived_at", *SELECT, condition.sql))?;
        let records = statement.query_map(params_from_iter(&condition.values), |row| {
            rows::record(row).map(|record| Record { weight: record.weight * scale, ..record })
        })?;
        Ok(records.collect::<rusqlite::Result<_>>()?)
    }

    /// About `limit` at most, oldest first.
    pub fn thinned_samples(&self, range: Range, limit: u32) -> Result<Vec<EngineSample>> {
        let values = vec![time_text(range.from).into(), time_text(range.to).into()];
        let mut condition = Condition { sql: "at >= ? AND at < ?".into(), values };
        self.thin("engine_samples", &mut condition, limit)?;
        let mut statement =
            self.connection.prepare(&format!("{SELECT_SAMPLES} WHERE {} ORDER BY at", condition.sql))?;
        let samples = statement.query_map(params_from_iter(&condition.values), sample)?;
        Ok(samples.collect::<rusqlite::Result<_>>()?)
    }

    /// Keeps those of `records`, which need not be in the ledger, that pass the selection's filters.
    pub fn retain_selected(&self, records: &mut Vec<Record>, selection: &Selection) -> Result<()> {
        for (dimension, values) in selection.checked_filters()? {
            records.retain(|record| {
                let is_within = |tokens: u32| {
                    let mut buckets = values.iter().filter_map(|value| parse_bucket(value));
                    buckets.any(|(least, most)| (least..=most).contains(&tokens))
                };
                match dimension {
                    Dimension::OutputLength => is_within(record.output_tokens),
                    Dimension::PromptLength => record.prompt_tokens.is_some_and(is_within),
                    _ => {
                        let series = Series::of(record, self.output_length_edges());
                        values.contains(&dimension.value_in(record, &series).unwrap_or_default())
                    }
                }
            });
        }
        Ok(())
    }

    /// Narrows the condition to about `limit` rows, and returns how many each then stands for.
    fn thin(&self, table: &str, condition: &mut Condition, limit: u32) -> Result<f64> {
        let count = format!("SELECT count(*) FROM {table} WHERE {}", condition.sql);
        let rows: i64 =
            self.connection.query_row(&count, params_from_iter(&condition.values), |row| row.get(0))?;
        let scale = (rows as f64 / f64::from(limit.max(1))).max(1.0);
        // Fibonacci hashing spreads the choice evenly, with no period for traffic to fall in step with. It needs
        // only the index, so a row that is left out is never read.
        let bound = (2f64.powi(32) / scale) as u64;
        condition.sql += &format!(" AND ((rowid & 0x7fffffff) * 2654435769 & 0xffffffff) < {bound}");
        Ok(scale)
    }
}
