//! The one store of what must outlive a restart, `kill -9` included. Its methods block.

mod journal;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use weir_accounts::Entry;
use weir_config::SavedChange;
use weir_types::Name;

use self::journal::Journal;
use crate::data_dir;
use crate::error::StartError;

const STATE_FILE: &str = "state.json";
const ACCOUNTS_FILE: &str = "accounts.jsonl";
const SECRET_FILE: &str = "hash.key";

pub type Secret = [u8; 32];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// What operators have changed.
    pub changes: Vec<SavedChange>,
    /// By tenant, in minutes of its allowance, as of `owed_at`.
    pub tokens_owed: BTreeMap<Name, f64>,
    pub owed_at: Timestamp,
    pub fleet_secret: Option<FleetSecret>,
    /// The ids of stored responses have been signed since then.
    pub signing_since: Option<Timestamp>,
}

/// Of two, the older one stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FleetSecret {
    pub made_at: Timestamp,
    pub secret: Secret,
}

pub struct Store {
    directory: PathBuf,
    /// This gateway's own.
    pub secret: Secret,
    state: Mutex<State>,
    /// Held while it writes, so that a reader of the state does not wait for the disk.
    writing: Mutex<()>,
    accounts: Mutex<Journal>,
    /// Of the state, and of the accounts.
    errors: Mutex<[Option<String>; 2]>,
    /// Another process has the directory. A write holds it for reading.
    is_released: RwLock<bool>,
}

pub fn random_secret() -> Result<Secret, StartError> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| StartError::NoRandomness(error.to_string()))?;
    Ok(secret)
}

impl Store {
    /// A state that cannot be read stops the start, since a paused tenant would otherwise be served.
    pub fn open(directory: &Path) -> Result<(Self, Vec<Entry>), StartError> {
        let (accounts, entries) = Journal::open(directory, ACCOUNTS_FILE)?;
        let path = directory.join(STATE_FILE);
        let state = match fs::read(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(State::default())
            }
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let state = state.map_err(|error| StartError::BadState { path, cause: error.to_string() })?;
        let kept = fs::read(directory.join(SECRET_FILE)).ok().and_then(|bytes| bytes.try_into().ok());
        let store = Self {
            directory: directory.into(),
            secret: kept.map_or_else(random_secret, Ok)?,
            state: Mutex::new(state),
            writing: Mutex::new(()),
            accounts: Mutex::new(accounts),
            errors: Mutex::default(),
            is_released: RwLock::new(false),
        };
        store.repair();
        Ok((store, entries))
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.lock())
    }

    /// A change holds in memory even if it cannot be written, and [`Self::error`] then says why.
    pub fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let before = state.clone();
        change(&mut state);
        let has_changed = *state != before;
        drop(state);
        if has_changed {
            self.save();
        }
    }

    /// Writes again after a failure, or after a file has been removed.
    pub fn repair(&self) {
        let has_failed = self.errors.lock()[0].is_some();
        if has_failed || !self.directory.join(STATE_FILE).exists() || !self.has_secret() {
            self.save();
        }
    }

    pub fn error(&self) -> Option<String> {
        self.errors.lock().iter().flatten().next().cloned()
    }

    /// As [`Journal::append`]. After a failure, the next call writes everything.
    pub fn append(&self, new: &[Entry], all: impl FnOnce() -> Vec<Entry>) {
        let mut journal = self.accounts.lock();
        if let Some(result) = self.in_directory(|_| journal.append(new, all)) {
            self.note(1, &journal.path(), result);
        }
    }

    /// Every write to the directory goes through here. `None` while another process has it.
    pub fn in_directory<T>(&self, write: impl FnOnce(&Path) -> T) -> Option<T> {
        let is_released = self.is_released.read();
        (!*is_released).then(|| write(&self.directory))
    }

    pub fn release(&self) {
        *self.is_released.write() = true;
    }

    pub fn is_released(&self) -> bool {
        *self.is_released.read()
    }

    pub fn resume(&self) {
        *self.is_released.write() = false;
        self.accounts.lock().distrust();
        self.save();
    }

    fn has_secret(&self) -> bool {
        fs::read(self.directory.join(SECRET_FILE)).is_ok_and(|kept| kept == self.secret)
    }

    fn save(&self) {
        let _turn = self.writing.lock();
        let write = || -> io::Result<()> {
            if !self.has_secret() {
                data_dir::replace(&self.directory, SECRET_FILE, &self.secret)?;
            }
            data_dir::replace(&self.directory, STATE_FILE, &self.read(serde_json::to_vec)?)
        };
        if let Some(result) = self.in_directory(|_| write()) {
            self.note(0, &self.directory.join(STATE_FILE), result);
        }
    }

    fn note(&self, file: usize, path: &Path, result: io::Result<()>) {
        let error = result.err().map(|error| format!("cannot write {}: {error}", path.display()));
        if let (None, Some(error)) = (std::mem::replace(&mut self.errors.lock()[file], error.clone()), error)
        {
            tracing::warn!(
                "{error}; until it can be, a restart forgets operators' changes and what tenants have used"
            );
        }
    }
}
