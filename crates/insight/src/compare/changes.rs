//! The settings that differ between two ranges, from the events that the gateway noted.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_types::{EngineEvent, EngineEventKind, Name};

use super::Coverage;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SettingChange {
    pub name: String,
    /// `None` if it was not seen before.
    pub before: Option<String>,
    pub after: String,
    /// `None` for the list of backends, which is read from the requests.
    pub backend: Option<Name>,
    /// Of its last change.
    pub at: Option<Timestamp>,
}

/// Each event with what it changed. A gateway that starts sees an upgraded engine as new, so that is a change too.
fn replay(history: &[EngineEvent]) -> impl Iterator<Item = (&EngineEvent, Vec<SettingChange>)> {
    let mut known = BTreeMap::new();
    history.iter().map(move |event| {
        let changes = event.settings.iter().filter_map(|(name, value)| {
            let before = known.insert((&event.backend, name), value);
            before.map_or(event.kind == EngineEventKind::Changed, |before| before != value).then(|| {
                SettingChange {
                    name: name.clone(),
                    before: before.cloned(),
                    after: value.clone(),
                    backend: event.backend.clone(),
                    at: Some(event.at),
                }
            })
        });
        (event, changes.collect())
    })
}

pub(super) fn with_changes_spelled_out(history: &[EngineEvent]) -> Vec<EngineEvent> {
    let spell = |(event, changes): (&EngineEvent, Vec<SettingChange>)| {
        if event.kind != EngineEventKind::Seen || changes.is_empty() {
            return event.clone();
        }
        let texts: Vec<_> = changes.iter().map(SettingChange::to_string).collect();
        EngineEvent { kind: EngineEventKind::Changed, text: texts.join("; "), ..event.clone() }
    };
    replay(history).map(spell).collect()
}

pub(super) fn between(history: &[EngineEvent], before: &Coverage, after: &Coverage) -> Vec<SettingChange> {
    let served = |name: &Name| before.backends.contains(name) || after.backends.contains(name);
    let mut net: Vec<SettingChange> = Vec::new();
    for (event, changes) in replay(history) {
        if !(before.range.from..after.range.to).contains(&event.at)
            || !event.backend.as_ref().is_none_or(served)
        {
            continue;
        }
        for change in changes {
            match net.iter_mut().find(|known| known.name == change.name && known.backend == change.backend) {
                Some(known) => (known.after, known.at) = (change.after, change.at),
                None => net.push(change),
            }
        }
    }
    net.retain(|change| change.before.as_ref() != Some(&change.after));
    if before.backends != after.backends {
        net.push(SettingChange {
            name: "backends".into(),
            before: Some(before.backends.join(", ")),
            after: after.backends.join(", "),
            backend: None,
            at: None,
        });
    }
    net
}
