//! Wrong usage that only shows after the flags are parsed.

use std::fmt::Display;
use std::process::ExitCode;

/// Says what is wrong, and gives the status that the flag parser would.
pub fn wrong(cause: impl Display) -> ExitCode {
    eprintln!("error: {cause}");
    ExitCode::from(2)
}
