//! What the commands that read the ledger have in common.

mod selection;
mod times;

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_config::{ClickHouse, Config, KeySource, Overrides};
use weir_ledger::Reader;

pub use self::selection::{SelectionArgs, span};
pub use self::times::{end, time};
use crate::admin_api;

#[derive(clap::Args)]
pub struct Source {
    #[command(flatten)]
    pub place: LedgerArgs,
    /// The config that `serve` uses, to find its data_dir or its [clickhouse]
    #[arg(long, value_name = "FILE", env = "TOKENWEIR_CONFIG")]
    pub config: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct LedgerArgs {
    /// The ledger's directory; `serve` need not be running [default: the config's data_dir, or ./tokenweir-data]
    #[arg(long, value_name = "DIR", env = "TOKENWEIR_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// Ask the running gateway at this admin address instead; it also knows requests that have not ended
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<String>,
    /// Read this ClickHouse instead, as in https://host:8443/DATABASE. The login comes from TOKENWEIR_CLICKHOUSE_USER
    /// and TOKENWEIR_CLICKHOUSE_PASSWORD
    #[arg(long, value_name = "URL", conflicts_with = "admin")]
    clickhouse: Option<String>,
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print CSV whose cells cannot act as formulas
    #[arg(long)]
    pub csv: bool,
}

impl Source {
    /// Of the place that a flag names, or else of where `serve` would write, given the same config.
    fn reader(&self) -> anyhow::Result<Reader> {
        let connect =
            |settings: &ClickHouse| anyhow::Ok(Reader::connect(&weir_gateway::clickhouse(settings)?)?);
        Ok(match (&self.place.clickhouse, &self.place.data_dir) {
            (Some(url), _) => connect(&from_flag(url)?)?,
            (None, Some(data_dir)) => Reader::open(data_dir)?,
            (None, None) => {
                let config = Config::load(self.config.as_deref(), &Overrides::default())?;
                config.clickhouse.as_ref().map_or_else(|| Ok(Reader::open(&config.data_dir)?), connect)?
            }
        })
    }

    /// The answer of `local` over the ledger, or of the admin route that calls the same function.
    pub fn ask<T: DeserializeOwned>(
        &self,
        route: &str,
        parameters: &impl Serialize,
        local: impl FnOnce(Reader) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        match &self.place.admin {
            Some(admin) => admin_api::get(admin, route, parameters),
            None => local(self.reader()?),
        }
    }
}

/// The login is not in the flag, because other users of a machine can read a command line.
fn from_flag(url: &str) -> anyhow::Result<ClickHouse> {
    let settings = ClickHouse::from_url(url).map_err(anyhow::Error::msg)?;
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let user = variable("TOKENWEIR_CLICKHOUSE_USER").unwrap_or(settings.user.clone());
    Ok(ClickHouse {
        user,
        password: variable("TOKENWEIR_CLICKHOUSE_PASSWORD").map(KeySource::Inline),
        ..settings
    })
}
