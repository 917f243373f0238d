//! What the commands that read the ledger have in common.

mod selection;

use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_config::{Config, Overrides};
use weir_ledger::Reader;

pub use self::selection::{SelectionArgs, span, time};
use crate::admin_api;

#[derive(clap::Args)]
pub struct Source {
    #[command(flatten)]
    pub place: Place,
    /// The config that `serve` uses, to find its data_dir
    #[arg(long, value_name = "FILE", env = "TOKENWEIR_CONFIG")]
    pub config: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Place {
    /// The ledger's directory; `serve` need not be running [default: the config's data_dir, or ./tokenweir-data]
    #[arg(long, value_name = "DIR", env = "TOKENWEIR_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// Ask the running gateway at this admin address instead; it also knows requests that have not ended
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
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
    /// Where `serve` would write, given the same flags and variables.
    fn data_dir(&self) -> anyhow::Result<PathBuf> {
        match &self.place.data_dir {
            Some(data_dir) => Ok(data_dir.clone()),
            None => Ok(Config::load(self.config.as_deref(), &Overrides::default())?.data_dir),
        }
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
            None => local(Reader::open(&self.data_dir()?)?),
        }
    }
}

pub fn print(output: impl AsRef<[u8]>) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(output.as_ref())?)
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)? + "\n")
}
