//! Standard output. Unlike `print!`, these return an error when the reader has left.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

pub fn print(output: impl AsRef<[u8]>) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(output.as_ref())?)
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)? + "\n")
}

/// As JSON, or as text for a terminal.
pub fn show(value: &(impl Serialize + Display), json: bool) -> anyhow::Result<()> {
    if json { print_json(value) } else { print(value.to_string()) }
}
