use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use weir_bench::{Faults, SimEngine, SimEngineOptions};
use weir_sim::Profile;

use crate::usage::WrongUsage;

#[derive(clap::Args)]
pub struct Args {
    /// Port 0 takes a free one
    #[arg(long, default_value = "127.0.0.1:8000", value_name = "ADDR")]
    listen: SocketAddr,
    /// Step times and limits
    #[arg(long, default_value = "a100",
        value_parser = PossibleValuesParser::new(Profile::NAMES).try_map(|name| name.parse::<Profile>()))]
    profile: Profile,
    /// The model name to serve
    #[arg(long, default_value = "sim", value_name = "NAME")]
    model: String,
    /// Decides the answers, the noise, and which requests a fault hits
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Report each request's queue, prefill and decode time, as vLLM's --enable-per-request-metrics does
    #[arg(long)]
    per_request_metrics: bool,
    /// Report cached prompt tokens, as vLLM's --enable-prompt-tokens-details does
    #[arg(long)]
    cached_token_details: bool,
    #[command(flatten, next_help_heading = "Changes to the profile")]
    changes: ProfileChanges,
    #[command(flatten, next_help_heading = "Faults (POST /sim/faults sets them while it runs)")]
    faults: Faults,
}

#[derive(clap::Args)]
struct ProfileChanges {
    /// Sequences that can run at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_sequences: Option<u32>,
    /// The most tokens in one step
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    step_tokens: Option<u32>,
    /// The size of the KV cache
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    kv_tokens: Option<u32>,
    /// The most prompt and output tokens in one request
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    context_tokens: Option<u32>,
    /// Compute every prompt in full
    #[arg(long)]
    no_prefix_cache: bool,
    /// A delay before each request is queued, as for tokenising it
    #[arg(long, default_value = "0s", value_name = "TIME", value_parser = humantime::parse_duration)]
    intake_delay: Duration,
    /// The standard deviation of a step's time, in percent
    #[arg(long, default_value_t = 0, value_name = "N", value_parser = value_parser!(u8).range(..=40))]
    noise_percent: u8,
}

impl ProfileChanges {
    fn apply(&self, base: Profile) -> Profile {
        Profile {
            max_sequences: self.max_sequences.unwrap_or(base.max_sequences),
            step_tokens: self.step_tokens.unwrap_or(base.step_tokens),
            kv_tokens: self.kv_tokens.unwrap_or(base.kv_tokens),
            context_tokens: self.context_tokens.unwrap_or(base.context_tokens),
            prefix_cache: if self.no_prefix_cache { weir_sim::PrefixCache::Off } else { base.prefix_cache },
            intake_seconds: self.intake_delay.as_secs_f64(),
            noise: f64::from(self.noise_percent) / 100.0,
            ..base
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { listen, profile, model, seed, per_request_metrics, cached_token_details, changes, faults } =
        args;
    faults.validate().map_err(WrongUsage::new)?;
    let what = format!("Simulating {} with the model {model:?}", profile.name);
    let profile = changes.apply(profile);
    let options =
        SimEngineOptions { profile, model, seed, per_request_metrics, cached_token_details, faults };
    tokio::runtime::Runtime::new()?.block_on(async {
        let engine =
            SimEngine::start(listen, options).with_context(|| format!("cannot listen on {listen}"))?;
        writeln!(io::stdout(), "{what} at {}", engine.url())?;
        tokio::signal::ctrl_c().await?;
        Ok(ExitCode::SUCCESS)
    })
}
