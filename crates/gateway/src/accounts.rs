//! The named keys and the spending that are in force. Each change goes to the disk, and to whoever keeps a copy.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use weir_accounts::{Account, Amount, BudgetUse, Entry, Key, KeyError, Keys, Spending};
use weir_config::Config;
use weir_types::{Name, Record};

use crate::store::Store;

pub struct Accounts {
    pub keys: RwLock<Keys>,
    pub spending: Mutex<Spending>,
    /// Told of each new key, since the first one closes the gateway to strangers.
    pub key_added: Notify,
    /// Held from the plan for a change of keys until that is stored.
    changing: Mutex<()>,
    outboxes: Mutex<Vec<Weak<Outbox>>>,
    store: Arc<Store>,
}

/// The entries that one copy has yet to get, by id. So it is no larger than the accounts themselves.
#[derive(Default)]
pub struct Outbox {
    entries: Mutex<HashMap<String, Entry>>,
    filled: Notify,
}

impl Outbox {
    pub async fn take(&self) -> Vec<Entry> {
        loop {
            match self.take_now() {
                none if none.is_empty() => self.filled.notified().await,
                entries => return entries,
            }
        }
    }

    pub fn take_now(&self) -> Vec<Entry> {
        std::mem::take(&mut *self.entries.lock()).into_values().collect()
    }
}

impl Accounts {
    pub fn new(store: Arc<Store>, saved: &[Entry], config: &Config) -> Self {
        let mut spending = Spending::new(fastrand::u64(..1 << 53), Timestamp::now(), &config.time_zone);
        if config.fleet.redis.is_none() {
            spending.set_unheard(config.fleet.gateways.unwrap_or(1) - 1);
        }
        let (keys, key_added, changing, outboxes) = Default::default();
        let accounts = Self { keys, spending: spending.into(), key_added, changing, outboxes, store };
        saved.iter().for_each(|entry| _ = accounts.merge(entry));
        accounts
    }

    /// The tenant's and then the key's, of those that have one.
    pub fn budgets(
        &self,
        tenant: &Name,
        key: Option<&Key>,
        config: &Config,
    ) -> impl Iterator<Item = BudgetUse> {
        let of_tenant = config.tenants.get(tenant).and_then(|tenant| Some((None, tenant.budget?)));
        let of_key = key.and_then(|key| Some((Some(key.name.clone()), key.budget?)));
        of_tenant.into_iter().chain(of_key).map(|(key, budget)| {
            let account = Account { tenant: tenant.clone(), key };
            self.spending.lock().at(Timestamp::now(), &config.time_zone).budget_use(account, budget)
        })
    }

    pub fn all_budgets(&self, config: &Config) -> Vec<BudgetUse> {
        let (keys, now) = (self.keys.read(), Timestamp::now());
        let of_tenants = config.tenants.keys().flat_map(|tenant| self.budgets(tenant, None, config));
        let with_budget = keys.all().filter(|key| key.budget.is_some() && key.works_at(now));
        of_tenants
            .chain(with_budget.filter_map(|key| self.budgets(&key.tenant, Some(key), config).last()))
            .collect()
    }

    /// Names that callers choose are not counted, so that the accounts stay bounded.
    pub fn charge(&self, record: &Record, config: &Config) {
        let (prompt, output) = record.billed_tokens();
        if prompt + output > 0 && (record.key.is_some() || config.tenants.contains_key(&record.tenant)) {
            let amount = Amount { tokens: prompt + output, cost: record.cost.unwrap_or(0.0) };
            let mut spending = self.spending.lock();
            spending.at(Timestamp::now(), &config.time_zone);
            for key in [None].into_iter().chain(record.key.clone().map(Some)) {
                spending.charge(Account { tenant: record.tenant.clone(), key }, amount);
            }
        }
    }

    /// It blocks. Gives the last of the changed keys.
    pub fn change_keys(
        &self,
        plan: impl FnOnce(&Keys) -> Result<Vec<Key>, KeyError>,
    ) -> Result<Option<Key>, KeyError> {
        let _turn = self.changing.lock();
        let changed = plan(&self.keys.read())?;
        let last = changed.last().cloned();
        self.absorb(changed.into_iter().map(Entry::Key).collect(), None);
        Ok(last)
    }

    /// It gets every later change, for as long as it is kept.
    pub fn subscribe(&self) -> Arc<Outbox> {
        let outbox = Arc::default();
        self.outboxes.lock().push(Arc::downgrade(&outbox));
        outbox
    }

    /// It blocks. `source` is the outbox of the copy that they came from.
    pub fn absorb(&self, mut entries: Vec<Entry>, source: Option<&Arc<Outbox>>) {
        entries.retain(|entry| self.merge(entry));
        self.pass_on(&entries, source);
    }

    /// It blocks, and also mends the file if that is needed.
    pub fn save_spending(&self, only_with_budget: bool) {
        let changes = self.spending.lock().take_changes(only_with_budget);
        self.pass_on(&Vec::from_iter(changes.into_iter().map(Entry::Spent)), None);
    }

    /// All that still counts.
    pub fn entries(&self) -> Vec<Entry> {
        self.keys.write().forget_old(Timestamp::now());
        let keys: Vec<_> = self.keys.read().all().map(|key| Entry::Key(Key::clone(key))).collect();
        let mut spending = self.spending.lock();
        spending.forget_old();
        keys.into_iter().chain(spending.entries().map(Entry::Spent)).collect()
    }

    fn merge(&self, entry: &Entry) -> bool {
        match entry {
            Entry::Key(key) => self.keys.write().merge(key).then(|| self.key_added.notify_one()).is_some(),
            Entry::Spent(spent) => self.spending.lock().merge(spent),
        }
    }

    fn pass_on(&self, entries: &[Entry], source: Option<&Arc<Outbox>>) {
        self.outboxes.lock().retain(|outbox| {
            let Some(outbox) = outbox.upgrade() else { return false };
            if !entries.is_empty() && !source.is_some_and(|source| Arc::ptr_eq(source, &outbox)) {
                outbox.entries.lock().extend(entries.iter().map(|entry| (entry.id(), entry.clone())));
                outbox.filled.notify_one();
            }
            true
        });
        self.store.append(entries, || self.entries());
    }
}
