//! What differs between two configs, for an operator who has reloaded.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Config;

/// Both values are `None` where they could be secret, or are too long to show.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub key: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Difference {
    pub fn in_key(key: &str) -> Self {
        Self { key: key.into(), from: None, to: None }
    }
}

impl Config {
    pub fn differences_from(&self, old: &Self) -> Vec<Difference> {
        let (before, after) = (old.recorded(), self.recorded());
        let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let differing = keys.into_iter().filter(|key| before.get(*key) != after.get(*key));
        let mut found: Vec<_> = differing
            .map(|key| Difference {
                key: key.clone(),
                from: before.get(key).cloned(),
                to: after.get(key).cloned(),
            })
            .collect();
        macro_rules! tables {
            ($($table:ident),+) => {$(
                let name = stringify!($table);
                if self.$table != old.$table && !found.iter().any(|it| it.key.split('.').next() == Some(name)) {
                    found.push(Difference::in_key(name));
                }
            )+};
        }
        tables!(access, tls, backends, classes, tenants, rules, timeouts, limits, dashboard, alerts);
        tables!(passthrough, ask_usage);
        found
    }
}
