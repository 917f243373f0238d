//! What each tenant and key has spent today, this week and this month.
//!
//! Each process counts only its own part, and an account's total is the sum of the parts that it has heard of.

use std::ops::Add;

use foldhash::HashMap;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use weir_config::{Budget, BudgetLimit, Period};
use weir_types::Name;

use crate::Calendar;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Account {
    pub tenant: Name,
    /// `None` for the tenant as a whole.
    pub key: Option<Name>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub tokens: u64,
    pub cost: f64,
}

/// By `Period`, each with its first date.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Counters([(Date, Amount); Period::ALL.len()]);

/// One process's part of an account.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub account: Account,
    /// Drawn at each start, so that a copy of a data directory does not pass for the original.
    pub origin: u64,
    /// It rises with each change.
    serial: u64,
    counters: Counters,
}

/// How much of a budget is spent.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct BudgetUse {
    #[serde(flatten)]
    pub account: Account,
    #[serde(flatten)]
    pub budget: Budget,
    /// In the budget's unit, as is the next.
    pub spent: f64,
    pub left: f64,
    pub renews_at: Timestamp,
}

pub struct Spending {
    origin: u64,
    calendar: Calendar,
    balances: HashMap<Account, Balance>,
    /// Those whose own part has changed since it was last taken: without a budget, and with one.
    changed: [Vec<Account>; 2],
    /// The other gateways that may be spending without our hearing of it.
    unheard: u32,
    has_budgets: bool,
}

#[derive(Default)]
struct Balance {
    own: Part,
    others: HashMap<u64, Part>,
    /// The total that all gateways knew of, when they last heard each other.
    agreed: Counters,
    has_budget: bool,
    is_changed: [bool; 2],
}

#[derive(Default, Clone, Copy)]
struct Part {
    serial: u64,
    counters: Counters,
}

impl Add for Amount {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(more.tokens), cost: self.cost + more.cost }
    }
}

impl Counters {
    fn of(calendar: &Calendar, amount: impl Fn(Period) -> Amount) -> Self {
        Self(Period::ALL.map(|period| (calendar.first_date(period), amount(period))))
    }

    fn get(&self, calendar: &Calendar, period: Period) -> Amount {
        let (date, amount) = self.0[period as usize];
        if date == calendar.first_date(period) { amount } else { Amount::default() }
    }

    fn is_past(&self, calendar: &Calendar) -> bool {
        Period::ALL.into_iter().all(|period| self.0[period as usize].0 < calendar.first_date(period))
    }
}

impl Balance {
    fn total(&self, calendar: &Calendar, period: Period) -> Amount {
        let parts = self.others.values().chain([&self.own]);
        parts.map(|part| part.counters.get(calendar, period)).fold(Amount::default(), Add::add)
    }
}

impl Part {
    fn to_entry(self, account: &Account, origin: u64) -> Spent {
        Spent { account: account.clone(), origin, serial: self.serial, counters: self.counters }
    }
}

impl BudgetUse {
    pub fn is_exhausted(&self) -> bool {
        self.left <= 0.0
    }

    pub fn share_spent(&self) -> f64 {
        self.spent / self.budget.limit.amount()
    }
}

impl Spending {
    pub fn new(origin: u64, now: Timestamp, zone: &TimeZone) -> Self {
        let (calendar, balances) = (Calendar::at(now, zone), HashMap::default());
        Self { origin, calendar, balances, changed: Default::default(), unheard: 0, has_budgets: false }
    }

    /// What follows happens at this time.
    pub fn at(&mut self, now: Timestamp, zone: &TimeZone) -> &mut Self {
        self.calendar.follow(now, zone);
        self
    }

    pub fn charge(&mut self, account: Account, amount: Amount) {
        let (calendar, balance) = (&self.calendar, self.balances.entry(account.clone()).or_default());
        let Part { serial, counters } = balance.own;
        let counters = Counters::of(calendar, |period| counters.get(calendar, period) + amount);
        balance.own = Part { serial: serial + 1, counters };
        let list = usize::from(balance.has_budget);
        if !std::mem::replace(&mut balance.is_changed[list], true) {
            self.changed[list].push(account);
        }
    }

    /// Gateways that do not hear each other each have an equal part of what was left when they last did.
    pub fn budget_use(&mut self, account: Account, budget: Budget) -> BudgetUse {
        let (calendar, balance) = (&self.calendar, self.balances.entry(account.clone()).or_default());
        (balance.has_budget, self.has_budgets) = (true, true);
        let in_unit = |amount: Amount| match budget.limit {
            BudgetLimit::Tokens(_) => amount.tokens as f64,
            BudgetLimit::Cost(_) => amount.cost,
        };
        let known = in_unit(balance.total(calendar, budget.per));
        let since_agreed = (known - in_unit(balance.agreed.get(calendar, budget.per))).max(0.0);
        let spent = known + f64::from(self.unheard) * since_agreed;
        let left = (budget.limit.amount() - spent).max(0.0);
        BudgetUse { account, budget, spent, left, renews_at: calendar.renews_at(budget.per) }
    }

    /// Whether any budget has been asked about.
    pub fn has_budgets(&self) -> bool {
        self.has_budgets
    }

    /// For gateways that have never heard each other, or that do so again.
    pub fn set_unheard(&mut self, gateways: u32) {
        self.unheard = gateways;
    }

    /// They all knew the present totals.
    pub fn lose_touch(&mut self, gateways: u32) {
        self.unheard = gateways;
        for balance in self.balances.values_mut() {
            balance.agreed = Counters::of(&self.calendar, |period| balance.total(&self.calendar, period));
        }
    }

    /// Our parts that have changed. Those of accounts without a budget are in no hurry, and may be left for later.
    pub fn take_changes(&mut self, only_with_budget: bool) -> Vec<Spent> {
        let mut entries = Vec::new();
        for list in usize::from(only_with_budget)..self.changed.len() {
            for account in std::mem::take(&mut self.changed[list]) {
                if let Some(balance) = self.balances.get_mut(&account) {
                    balance.is_changed[list] = false;
                    entries.push(balance.own.to_entry(&account, self.origin));
                }
            }
        }
        entries
    }

    /// Returns whether it was news.
    pub fn merge(&mut self, entry: &Spent) -> bool {
        if entry.origin == self.origin || entry.counters.is_past(&self.calendar) {
            return false;
        }
        let balance = self.balances.entry(entry.account.clone()).or_default();
        let part = balance.others.entry(entry.origin).or_default();
        let is_news = entry.serial > part.serial;
        if is_news {
            *part = Part { serial: entry.serial, counters: entry.counters };
        }
        is_news
    }

    /// All that still counts.
    pub fn entries(&self) -> impl Iterator<Item = Spent> {
        self.balances.iter().flat_map(|(account, balance)| {
            let parts = balance.others.iter().chain([(&self.origin, &balance.own)]);
            let present = parts.filter(|(_, part)| !part.counters.is_past(&self.calendar));
            present.map(|(origin, part)| part.to_entry(account, *origin))
        })
    }

    /// Our own serials stay, since others may still hold an earlier one.
    pub fn forget_old(&mut self) {
        self.balances.retain(|_, balance| {
            balance.others.retain(|_, part| !part.counters.is_past(&self.calendar));
            balance.own.serial > 0 || !balance.others.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use weir_config::WhenSpent;

    use super::*;

    const UTC: TimeZone = TimeZone::UTC;

    fn time(text: &str) -> Timestamp {
        format!("{text}T12:00Z").parse().unwrap()
    }

    fn acme() -> Account {
        Account { tenant: "acme".into(), key: None }
    }

    fn left(spending: &mut Spending, per: Period) -> f64 {
        let budget = Budget { limit: BudgetLimit::Tokens(900), per, when_spent: WhenSpent::Refuse };
        spending.budget_use(acme(), budget).left
    }

    fn spend(spending: &mut Spending, tokens: u64) {
        spending.charge(acme(), Amount { tokens, cost: 0.0 });
    }

    #[test]
    fn each_period_renews_by_itself() {
        let mut spending = Spending::new(1, time("2026-12-30"), &UTC);
        for (date, expected) in [
            ("2026-12-30", [800.0, 800.0, 800.0]),
            ("2026-12-31", [800.0, 700.0, 700.0]),
            ("2027-01-01", [800.0, 600.0, 800.0]),
            ("2027-01-04", [800.0, 800.0, 700.0]),
        ] {
            spend(spending.at(time(date), &UTC), 100);
            assert_eq!(Period::ALL.map(|per| left(&mut spending, per)), expected, "{date}");
        }
    }

    #[test]
    fn entries_that_come_late_twice_or_through_others_add_up_to_what_was_spent() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut gateways = [1, 2, 3].map(|origin| Spending::new(origin, time("2026-12-30"), &UTC));
            let (mut sent, mut total) = (Vec::new(), 0);
            for _ in 0..60 {
                let (gateway, tokens) = (&mut gateways[random.usize(..3)], random.u64(..10));
                spend(gateway, tokens);
                total += tokens;
                sent.extend(gateway.take_changes(false).into_iter().chain(gateway.entries()));
                gateways[random.usize(..3)].merge(&sent[random.usize(..sent.len())]);
            }
            for gateway in &mut gateways {
                random.shuffle(&mut sent);
                sent.iter().for_each(|entry| _ = gateway.merge(entry));
                assert_eq!(left(gateway, Period::Day), (900 - total) as f64);
            }
        }
    }

    #[test]
    fn three_gateways_out_of_touch_each_have_a_third_of_what_was_left() {
        let mut spending = Spending::new(1, time("2026-12-30"), &UTC);
        spend(&mut spending, 300);
        spending.lose_touch(2);
        spend(&mut spending, 199);
        assert_eq!(left(&mut spending, Period::Day), 3.0);
        spend(spending.at(time("2026-12-31"), &UTC), 300);
        assert_eq!(left(&mut spending, Period::Day), 0.0);
        spending.set_unheard(0);
        assert_eq!(left(&mut spending, Period::Day), 600.0);
    }

    #[test]
    fn only_an_account_with_a_budget_is_passed_on_in_a_hurry() {
        let mut spending = Spending::new(1, time("2026-12-30"), &UTC);
        spend(&mut spending, 1);
        assert_eq!(spending.take_changes(true).len(), 0);
        left(&mut spending, Period::Day);
        spend(&mut spending, 1);
        assert_eq!(spending.take_changes(true).len(), 1);
    }
}
