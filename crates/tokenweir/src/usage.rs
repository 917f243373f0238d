//! Wrong usage that only shows after the flags are parsed.

use std::fmt::Display;

/// It ends the program with the status that the flag parser would give.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongUsage(String);

impl WrongUsage {
    pub const STATUS: u8 = 2;

    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }
}
