use std::process::ExitCode;

use crate::output::print;

pub fn run() -> anyhow::Result<ExitCode> {
    print(include_bytes!("../../../../docs/config.schema.json"))?;
    Ok(ExitCode::SUCCESS)
}
