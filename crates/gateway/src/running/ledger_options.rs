//! The config, as the ledger wants it.

use weir_config::Config;
use weir_ledger::{ClickHouse, LengthEdges, Login, Options, Shipping};

use crate::StartError;
use crate::gateway::host_name;
use crate::net::tls;

/// It reads a password and certificates, so it blocks.
pub fn ledger_options(config: &Config) -> Result<Options, StartError> {
    let shipping = config.clickhouse.as_ref().map(|settings| {
        let gateway = config.name.clone().unwrap_or_else(host_name);
        let (interval, max_spool_bytes) = (settings.batch_interval, settings.max_spool_size);
        clickhouse(settings).map(|to| Shipping { to, gateway, interval, max_spool_bytes })
    });
    let ledger = &config.ledger;
    Ok(Options {
        row_age: ledger.retention,
        rollup_age: ledger.rollup_retention,
        max_size_bytes: ledger.max_size,
        rows_per_second: ledger.rows_per_second,
        notable_rows_per_second: ledger.rows_per_second,
        output_length_edges: LengthEdges::new(config.metrics.output_length_buckets.iter().copied()),
        access_log: ledger.access_log.clone(),
        shipping: shipping.transpose()?,
        ..Options::new(&config.data_dir)
    })
}

pub fn clickhouse(settings: &weir_config::ClickHouse) -> Result<ClickHouse, StartError> {
    let weir_config::ClickHouse { url, database, user, password, ca, .. } = settings.clone();
    let password = password.map(|source| source.read()).transpose()?.and_then(|all| all.into_iter().next());
    let authorities = ca.map(|path| tls::certificates("clickhouse.ca", &path)).transpose()?;
    Ok(ClickHouse::new(&Login { url, database, user, password, authorities })?)
}
