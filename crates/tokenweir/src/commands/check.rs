use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use weir_config::{Config, KeySource, Overrides};

#[derive(clap::Args)]
pub struct Args {
    /// The TOML config
    file: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let loaded = Config::load(Some(&args.file), &Overrides::default());
    let config = loaded.as_ref().ok();
    let warnings = config.map(warnings).unwrap_or_default();
    let budget = config.and_then(|config| config.timeouts.budget());
    let mut out = io::stdout().lock();
    match &loaded {
        _ if args.json => {
            let problems = loaded.as_ref().err().map_or(&[][..], |error| &error.problems);
            let result =
                json!({"ok": loaded.is_ok(), "problems": problems, "warnings": warnings, "budget": budget});
            writeln!(out, "{result:#}")?;
        }
        Err(error) => writeln!(out, "{error}")?,
        Ok(config) => {
            writeln!(out, "{} is valid.", args.file.display())?;
            let (backends, classes, pools) =
                (config.backends.len(), config.classes.len(), config.pools.len());
            let (tenants, rules) = (config.tenants.len(), config.rules.len());
            writeln!(
                out,
                "Backends {backends}, classes {classes}, pools {pools}, tenants {tenants}, rules {rules}."
            )?;
            writeln!(out, "Timeout budget: {}.", budget.as_deref().unwrap_or("none set"))?;
            for warning in warnings {
                writeln!(out, "warning: {warning}")?;
            }
        }
    }
    Ok(if loaded.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What would stop `serve` here, but may be supplied where it really runs.
fn warnings(config: &Config) -> Vec<String> {
    let tenant_keys = config.tenants.values().flat_map(|tenant| &tenant.keys);
    let keys = config.backends.iter().filter_map(|backend| backend.api_key.as_ref());
    let keys = keys.chain(config.sharing.semantic.iter().filter_map(|semantic| semantic.api_key.as_ref()));
    let check = config.sharing.semantic.iter().filter_map(|semantic| semantic.check.as_ref());
    let keys = keys.chain(check.filter_map(|check| check.api_key.as_ref()));
    let receivers = config.alerts.receivers.iter();
    let keys = keys.chain(receivers.clone().filter_map(|receiver| receiver.api_key.as_ref()));
    let unread = (tenant_keys.map(KeySource::read_any).chain(keys.map(KeySource::read)))
        .filter_map(|read| Some(read.err()?.to_string()))
        .chain(receivers.filter_map(|receiver| receiver.uri().err()))
        .chain(config.traces.iter().filter_map(|traces| traces.uri().and(traces.headers()).err()));
    let mut faults: Vec<_> = unread.collect();
    for check in [weir_gateway::check_credentials, weir_gateway::check_addresses] {
        // It stops at its first fault, which may be one of those above.
        let fault = check(config).err().map(|error| error.to_string());
        faults.extend(fault.filter(|fault| !faults.contains(fault)));
    }
    let no_backends =
        config.backends.is_empty().then(|| "no backends; serve will need --upstream".to_owned());
    faults.into_iter().map(|fault| format!("serve would not start: {fault}")).chain(no_backends).collect()
}
