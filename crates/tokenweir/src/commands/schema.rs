use std::io::{self, Write};
use std::process::ExitCode;

pub fn run() -> anyhow::Result<ExitCode> {
    io::stdout().write_all(include_bytes!("../../../../docs/config.schema.json"))?;
    Ok(ExitCode::SUCCESS)
}
