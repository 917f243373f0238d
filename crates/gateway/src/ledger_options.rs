//! The config, as the ledger wants it.

use weir_config::Config;
use weir_ledger::{LengthEdges, Options};

pub fn ledger_options(config: &Config) -> Options {
    let ledger = &config.ledger;
    Options {
        row_age: ledger.retention,
        rollup_age: ledger.rollup_retention,
        max_size_bytes: ledger.max_size,
        rows_per_second: ledger.rows_per_second,
        notable_rows_per_second: ledger.rows_per_second,
        output_length_edges: LengthEdges::new(config.metrics.output_length_buckets.iter().copied()),
        access_log: ledger.access_log.clone(),
        ..Options::new(&config.data_dir)
    }
}
