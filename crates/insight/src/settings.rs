//! The gateway's settings as the ledger's events give them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use weir_config::Config;
use weir_types::{ServiceEvent, ServiceEventKind};

/// Those in force after the last of `events`, which are oldest first.
pub(crate) fn running_config(events: &[ServiceEvent]) -> Option<Config> {
    let (_, settings) = settings_in_force(&Vec::from_iter(events)).pop()?;
    Config::from_recorded(&settings).ok()
}

/// The gateway's whole settings from each change on, whether a config or an operator made it.
pub(crate) fn settings_in_force(events: &[&ServiceEvent]) -> Vec<(Timestamp, BTreeMap<String, String>)> {
    let mut history: Vec<(Timestamp, BTreeMap<String, String>)> = Vec::new();
    for event in events {
        let settings = match (event.kind, history.last()) {
            (ServiceEventKind::Config, _) => event.settings.clone(),
            // It holds only the keys that it changed, with no value for one that it unset.
            (ServiceEventKind::Action, Some((_, before))) => {
                let mut settings = before.clone();
                settings.extend(event.settings.clone());
                settings.retain(|_, value| !value.is_empty());
                settings
            }
            _ => continue,
        };
        if history.last().is_none_or(|(_, before)| *before != settings) {
            history.push((event.at, settings));
        }
    }
    history
}
