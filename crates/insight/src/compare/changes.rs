//! The settings that differ between two ranges, from the events that the gateway noted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_config::Config;
use weir_types::{Name, ServiceEvent, ServiceEventKind};

use super::Coverage;

/// No TOML value looks like this.
const NOT_SET: &str = "(not set)";
const BACKENDS: &str = "backends";

type Settings<'a> = BTreeMap<&'a str, &'a str>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SettingChange {
    pub name: String,
    /// `None` if it was not seen before.
    pub before: Option<String>,
    pub after: String,
    /// `None` for the gateway's own settings, and for the list of backends, which is read from the requests.
    pub backend: Option<Name>,
    /// Of its last change.
    pub at: Option<Timestamp>,
}

impl SettingChange {
    /// Changes with one topic are one decision, as when a class is added with all its keys.
    pub(super) fn topic(&self) -> &str {
        let comes_or_goes = self.after == NOT_SET || self.before.as_deref() == Some(NOT_SET);
        match self.name.rsplit_once('.').filter(|_| comes_or_goes) {
            Some((table, "url" | "drain")) if table.starts_with(BACKENDS) => BACKENDS,
            Some((table, _)) if table.contains('.') => table,
            _ => &self.name,
        }
    }
}

/// An event, with what it changed.
pub(super) struct Step<'a> {
    pub event: &'a ServiceEvent,
    pub changes: Vec<SettingChange>,
}

/// A gateway that starts sees an upgraded engine as new, so that is a change too.
pub(super) fn replay(history: &[ServiceEvent]) -> Vec<Step<'_>> {
    let (mut of_engines, mut of_gateway) = (BTreeMap::new(), None::<Settings<'_>>);
    let mut steps = Vec::new();
    for event in history {
        let is_ours = matches!(event.kind, ServiceEventKind::Config | ServiceEventKind::Action);
        let change = |name: &str, before: Option<&str>, after: &str| SettingChange {
            name: name.into(),
            before: before.map(Into::into),
            after: after.into(),
            backend: event.backend.clone().filter(|_| !is_ours),
            at: Some(event.at),
        };
        let settings = event.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let changes = match event.kind {
            // It holds only the keys that it changed, with no value for one that it unset.
            ServiceEventKind::Action => {
                let changes = settings.filter_map(|(name, value)| {
                    let default = tenant_default(name);
                    let value = if value.is_empty() || Some(value) == default { NOT_SET } else { value };
                    let before =
                        of_gateway.as_mut().map(|known| known.insert(name, value).unwrap_or(NOT_SET));
                    (before.or(default.and(Some(NOT_SET))) != Some(value))
                        .then(|| change(name, before, value))
                });
                changes.collect()
            }
            ServiceEventKind::Config => {
                let settings = settings.filter(|&(name, value)| Some(value) != tenant_default(name));
                let (old, new) = (of_gateway.take(), &*of_gateway.insert(settings.collect()));
                let changes = differences(old.as_ref().unwrap_or(new), new);
                changes.map(|(name, old, new)| change(name, Some(old), new)).collect()
            }
            kind => {
                let changes = settings.filter_map(|(name, value)| {
                    let before = of_engines.insert((&event.backend, name), value);
                    let is_change =
                        before.map_or(kind == ServiceEventKind::Changed, |before| before != value);
                    is_change.then(|| change(name, before, value))
                });
                changes.collect()
            }
        };
        steps.push(Step { event, changes });
    }
    steps
}

/// What a tenant's key is for one that the config does not name. Naming it, as a throttle does, changes none of these.
fn tenant_default(name: &str) -> Option<&'static str> {
    static RECORDED: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
        Config { tenants: [("any".into(), Default::default())].into(), ..Config::default() }.recorded()
    });
    let (_, key) = name.strip_prefix("tenants.")?.rsplit_once('.')?;
    RECORDED.get(&format!("tenants.any.{key}")).map(String::as_str)
}

/// Each is a whole config, so a key that one lacks is not set.
fn differences<'a>(
    old: &'a Settings<'_>,
    new: &'a Settings<'_>,
) -> impl Iterator<Item = (&'a str, &'a str, &'a str)> {
    let value = |settings: &'a Settings<'_>, name: &str| settings.get(name).copied().unwrap_or(NOT_SET);
    let names: BTreeSet<&str> = old.keys().chain(new.keys()).copied().collect();
    let all = names.into_iter().map(move |name| (name, value(old, name), value(new, name)));
    all.filter(|(_, old, new)| old != new)
}

impl Step<'_> {
    /// The event as a reader wants it: with what changed, and without a whole config.
    pub fn spelled_out(&self) -> ServiceEvent {
        const MOST_SPELLED: usize = 4;
        let mut texts: Vec<_> = self.changes.iter().take(MOST_SPELLED).map(ToString::to_string).collect();
        if self.changes.len() > MOST_SPELLED {
            texts.push(format!("{} more", self.changes.len() - MOST_SPELLED));
        }
        let (event, changes) = (self.event.clone(), texts.join("; "));
        match event.kind {
            ServiceEventKind::Seen if !changes.is_empty() => {
                ServiceEvent { kind: ServiceEventKind::Changed, text: changes, ..event }
            }
            ServiceEventKind::Config => {
                let text = if changes.is_empty() { event.text } else { format!("{}: {changes}", event.text) };
                ServiceEvent { text, settings: BTreeMap::new(), ..event }
            }
            _ => event,
        }
    }

    /// `text` is in lower case.
    pub fn mentions(&self, text: &str) -> bool {
        let says = |said: &str| said.to_lowercase().contains(text);
        self.event.kind.as_str() == text
            || (text == ServiceEventKind::Changed.as_str() && !self.changes.is_empty())
            || says(&self.event.text)
            || self.changes.iter().any(|change| says(&change.to_string()))
    }
}

/// Every change that touches either range, in order of time.
pub(super) fn during<'a>(
    steps: &'a [Step<'_>],
    before: &Coverage,
    after: &Coverage,
) -> Vec<&'a SettingChange> {
    let served = |name: &Name| before.backends.contains(name) || after.backends.contains(name);
    let touching = steps.iter().filter(|Step { event, .. }| {
        (before.range.from..after.range.to).contains(&event.at) && event.backend.as_ref().is_none_or(served)
    });
    touching.flat_map(|step| &step.changes).collect()
}

/// What differs in the end.
pub(super) fn net(changes: &[&SettingChange], before: &Coverage, after: &Coverage) -> Vec<SettingChange> {
    let mut net: Vec<SettingChange> = Vec::new();
    for &change in changes {
        match net.iter_mut().find(|known| known.name == change.name && known.backend == change.backend) {
            Some(known) => (known.after, known.at) = (change.after.clone(), change.at),
            None => net.push(change.clone()),
        }
    }
    net.retain(|change| change.before.as_ref() != Some(&change.after));
    if before.backends != after.backends {
        net.push(SettingChange {
            name: BACKENDS.into(),
            before: Some(before.backends.join(", ")),
            after: after.backends.join(", "),
            backend: None,
            at: None,
        });
    }
    net
}
