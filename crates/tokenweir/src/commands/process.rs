//! `reload` and `upgrade`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use serde_json::json;
use weir_config::Difference;
use weir_gateway::{Reloaded, Upgraded};
use weir_insight::text::printable;

use crate::admin_api::{self, Target};
use crate::output::print_json;

pub fn reload(target: Target) -> anyhow::Result<ExitCode> {
    let reloaded: Reloaded =
        admin_api::post(&target.admin, "reload", &json!({})).context("the config was not reloaded")?;
    reloaded.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    if target.json {
        return print_json(&reloaded).map(|()| ExitCode::SUCCESS);
    }
    let mut out = io::stdout().lock();
    let heading = match (reloaded.changed.is_empty(), reloaded.needs_restart.is_empty()) {
        (false, _) => "Reloaded:",
        (true, true) => "Reloaded, and nothing has changed.",
        (true, false) => "Reloaded, but no change is in force yet.",
    };
    writeln!(out, "{heading}")?;
    for Difference { key, from, to } in &reloaded.changed {
        let change = match (from, to) {
            (Some(from), Some(to)) => format!("{key}: {from} -> {to}"),
            (None, Some(to)) => format!("{key}: now {to}"),
            (Some(from), None) => format!("{key}: no longer {from}"),
            (None, None) => format!("{key}: changed"),
        };
        writeln!(out, "  {}", printable(&change))?;
    }
    if !reloaded.needs_restart.is_empty() {
        writeln!(
            out,
            "These wait for `tokenweir upgrade` or a restart: {}.",
            reloaded.needs_restart.join(", ")
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn upgrade(target: Target) -> anyhow::Result<ExitCode> {
    let new: Upgraded =
        admin_api::post(&target.admin, "upgrade", &json!({})).context("the gateway was not replaced")?;
    if target.json {
        print_json(&new)?;
    } else {
        let Upgraded { pid, version } = new;
        writeln!(
            io::stdout(),
            "Version {version} now serves, as process {pid}. The old one ends with its last request."
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
