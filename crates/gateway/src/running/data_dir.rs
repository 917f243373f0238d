//! The gateway's own files beside the ledger. Trouble with them is logged, and never stops it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use weir_sched::Learned;
use weir_types::Name;

use crate::StartError;

const SECRET_FILE: &str = "hash.key";
const LEARNED_FILE: &str = "learned.json";

/// The key under which credentials are hashed. It is kept so that a caller's name survives a restart.
pub fn hash_secret(directory: &Path) -> Result<[u8; 32], StartError> {
    let path = directory.join(SECRET_FILE);
    if let Some(secret) = fs::read(&path).ok().and_then(|bytes| bytes.try_into().ok()) {
        return Ok(secret);
    }
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| StartError::NoRandomness(error.to_string()))?;
    if let Err(error) = replace(directory, SECRET_FILE, &secret) {
        let path = path.display();
        tracing::warn!("cannot write {path}: {error}; tenants named after a credential change at a restart");
    }
    Ok(secret)
}

/// By backend name.
pub fn read_learned(directory: &Path) -> BTreeMap<Name, Learned> {
    let path = directory.join(LEARNED_FILE);
    let Ok(bytes) = fs::read(&path) else { return BTreeMap::new() };
    serde_json::from_slice(&bytes).unwrap_or_else(|error| {
        tracing::warn!("cannot read {}: {error}; the gates will learn afresh", path.display());
        BTreeMap::new()
    })
}

pub fn write_learned(directory: &Path, learned: &BTreeMap<Name, Learned>) -> io::Result<()> {
    replace(directory, LEARNED_FILE, &serde_json::to_vec_pretty(learned)?)
}

/// A reader finds the old file or the new one, never a part.
pub fn replace(directory: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let draft = directory.join(format!("{name}.new"));
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?.write_all(bytes)?;
    fs::rename(draft, directory.join(name))
}
