//! Why a ledger could not be used, or a question answered.

use std::path::PathBuf;

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no ledger in {0}; give the --data-dir that `tokenweir serve` uses, or its --admin address"
    )]
    Missing(PathBuf),
    #[error("the ledger is damaged: {0}")]
    Damaged(String),
    #[error("{0} is not a tokenweir ledger")]
    Foreign(PathBuf),
    #[error("the ledger has format {found}, from a newer tokenweir; this one knows up to format {known}")]
    Newer { found: u32, known: u32 },
    #[error("another process is writing to the ledger in {0}")]
    Locked(PathBuf),
    /// The running gateway has no ledger that it can use, for the reason given.
    #[error("{0}")]
    Abandoned(String),
    #[error("cannot use {0}: {1}")]
    Io(PathBuf, std::io::Error),
    #[error("{0}")]
    Storage(rusqlite::Error),
    #[error("ClickHouse at {server}: {cause}")]
    ClickHouse { server: String, cause: String },
    /// The caller's fault: a bad range, filter or statement.
    #[error("{0}")]
    BadQuery(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Storage(error),
        }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
