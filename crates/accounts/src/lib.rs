//! Named keys, and what each tenant and key has spent of its budget. It has no I/O and no clock.
//!
//! All of it is a set of [`Entry`]s, which give the same result in any order and however often each is merged. So the
//! disk, a fleet's Redis and the old process of an upgrade only have to pass entries on.

mod calendar;
mod keys;
mod spending;

use serde::{Deserialize, Serialize};

pub use calendar::Calendar;
pub use keys::{KEY_PREFIX, Key, KeyError, Keys, secret_from};
pub use spending::{Account, Amount, BudgetUse, Spending, Spent};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Key(Key),
    Spent(Spent),
}

impl Entry {
    /// Where entries are kept by id, a later one may take the place of an earlier one with the same id.
    pub fn id(&self) -> String {
        match self {
            // Any gateway can change a key, so no version may overwrite another.
            Self::Key(key) => format!("key/{}/{}/{}", key.hash, key.changed_at, key.revoked_at.is_some()),
            Self::Spent(Spent { origin, account, .. }) => {
                format!("spent/{origin}/{}/{}", account.key.as_deref().unwrap_or_default(), account.tenant)
            }
        }
    }
}
