//! What the alerts keep over a restart, beside the firings and endings that the ledger has.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use weir_insight::alerts::{Alert, Usual};

use crate::data_dir;

const FILE: &str = "baselines.json";
/// After a longer stop, what was usual says little.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    pub at: Timestamp,
    /// So that a rollout is judged against what came before it.
    pub baselines: Vec<Usual>,
    /// With their worst values.
    pub firing: Vec<Alert>,
    pub held_back: Vec<Alert>,
}

pub fn read(directory: &Path, now: Timestamp) -> Saved {
    let path = directory.join(FILE);
    let Ok(bytes) = std::fs::read(&path) else { return Saved::default() };
    match serde_json::from_slice::<Saved>(&bytes) {
        Ok(saved) if now.duration_since(saved.at) <= KEPT_FOR => saved,
        Ok(saved) => Saved { baselines: Vec::new(), ..saved },
        Err(error) => {
            tracing::warn!("cannot read {}: {error}; the alerts will learn afresh", path.display());
            Saved::default()
        }
    }
}

pub fn write(directory: &Path, saved: &Saved) {
    let bytes = serde_json::to_vec(saved).unwrap_or_default();
    if let Err(error) = data_dir::replace(directory, FILE, &bytes) {
        tracing::warn!("cannot save the alerts' baselines: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_and_whole_file_is_recalled() {
        let (directory, at) = (tempfile::tempdir().unwrap(), Timestamp::UNIX_EPOCH);
        let usual = r#"[{"rule": "ttft_p95", "class": "chat", "windows": 9, "mean": 80.5, "variance": 4}]"#;
        let baselines: Vec<Usual> = serde_json::from_str(usual).unwrap();
        write(directory.path(), &Saved { at, baselines: baselines.clone(), ..Saved::default() });
        assert_eq!(read(directory.path(), at + KEPT_FOR).baselines, baselines);
        assert_eq!(read(directory.path(), at + KEPT_FOR * 2).baselines, []);
        std::fs::write(directory.path().join(FILE), &usual[..20]).unwrap();
        assert_eq!(read(directory.path(), at), Saved::default());
    }
}
