use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use weir_config::{Config, ConfigError, Overrides, Port, parse_address, parse_backend_url};
use weir_gateway::{Predecessor, ProcessCommand};

use crate::usage::WrongUsage;

#[derive(clap::Args)]
pub struct Args {
    /// An engine's URL, with or without /v1; repeat it for several
    #[arg(long, value_name = "URL", env = "TOKENWEIR_UPSTREAM", value_delimiter = ',', value_parser = parse_backend_url)]
    upstream: Vec<String>,
    /// A TOML config; flags and TOKENWEIR_* variables beat it
    #[arg(long, value_name = "FILE", env = "TOKENWEIR_CONFIG")]
    config: Option<PathBuf>,
    /// Where clients connect [default: 127.0.0.1:8400]
    #[arg(long, value_name = "ADDR", env = "TOKENWEIR_LISTEN", value_parser = parse_address)]
    listen: Option<String>,
    /// Where metrics and the admin API are [default: 127.0.0.1:8401]
    #[arg(long, value_name = "ADDR", env = "TOKENWEIR_ADMIN", value_parser = parse_address)]
    admin: Option<String>,
    /// Where the ledger is kept [default: ./tokenweir-data]
    #[arg(long, value_name = "DIR", env = "TOKENWEIR_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// A hard cap on requests in each backend, on top of the gates
    #[arg(long, value_name = "N", env = "TOKENWEIR_MAX_CONCURRENCY", value_parser = clap::value_parser!(u32).range(1..))]
    max_concurrency: Option<u32>,
    /// The class of a request that names none [default: standard]
    #[arg(long, value_name = "NAME", env = "TOKENWEIR_DEFAULT_CLASS")]
    default_class: Option<String>,
    /// Record everything and change nothing
    #[arg(long, value_name = "BOOL", env = "TOKENWEIR_OBSERVE", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    observe: Option<bool>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let overrides = Overrides {
        upstreams: args.upstream,
        listen: args.listen,
        admin: args.admin,
        data_dir: args.data_dir,
        max_concurrency: args.max_concurrency,
        default_class: args.default_class.map(Into::into),
        observe: args.observe,
        admin_token: crate::admin_api::token_source(),
    };
    let colour = io::stderr().is_terminal();
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).with_ansi(colour);
    // It would report a failed write with `eprintln!`, which on a full disk ends the thread that logged.
    log.log_internal_errors(false).init();
    let runtime = crate::runtime::for_serving()?;
    let served = runtime.block_on(serve(move || Config::load(args.config.as_deref(), &overrides)));
    // The ledger is closed. A slow query or name lookup that is still running has nothing to save.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

async fn serve(
    load: impl Fn() -> Result<Config, ConfigError> + Clone + Send + 'static,
) -> anyhow::Result<()> {
    let (mut hangup, mut upgrade) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let (config, predecessor) = match (load(), Predecessor::find()?) {
        (Err(error), Some(predecessor)) => {
            predecessor.give_up(error.to_string()).await;
            return Err(error.into());
        }
        (config, predecessor) => (config?, predecessor),
    };
    if config.backends.is_empty() {
        anyhow::bail!(WrongUsage::new(weir_gateway::StartError::NoBackends));
    }
    let mode = if config.observe { " (observing only)" } else { "" };
    let data_dir = config.data_dir.clone();
    let scheme = |port| if config.tls.ports.contains(&port) { "https" } else { "http" };
    let (scheme, admin_scheme) = (scheme(Port::Gateway), scheme(Port::Admin));
    let mut gateway = match predecessor {
        Some(predecessor) => weir_gateway::take_over(config, predecessor).await?,
        None => weir_gateway::start(config).await?,
    };
    let (listen, admin, data_dir) = (gateway.listen, gateway.admin, data_dir.display());
    // A closed stdout is no reason to stop serving.
    let _ = writeln!(
        io::stdout(),
        "gateway  {scheme}://{listen}/v1{mode}\nadmin    {admin_scheme}://{admin}\nledger   {data_dir}"
    );
    let mut commands = gateway.commands();
    let is_replaced = loop {
        let command = tokio::select! {
            () = stop() => break false,
            Some(command) = commands.recv() => command,
            _ = hangup.recv() => ProcessCommand::Reload(oneshot::channel().0),
            _ = upgrade.recv() => ProcessCommand::Upgrade(oneshot::channel().0),
        };
        match command {
            ProcessCommand::Reload(reply) => {
                let (reloader, load) = (gateway.reloader(), load.clone());
                let reload = tokio::task::spawn_blocking(move || reply.send(reloader.reload(load())));
                // A config on a disk that hangs must not keep the gateway from stopping.
                tokio::select! {
                    () = stop() => break false,
                    _ = reload => {}
                }
            }
            ProcessCommand::Upgrade(reply) => {
                let result = gateway.upgrade().await;
                let is_replaced = result.is_ok();
                let _ = reply.send(result);
                if is_replaced {
                    break true;
                }
            }
        }
    };
    drop(commands);
    if is_replaced {
        tokio::select! {
            () = stop() => {}
            () = gateway.finish_requests() => {}
        }
    }
    tracing::info!("draining; signal again to stop now");
    gateway.shutdown_unless(stop()).await;
    Ok(())
}
