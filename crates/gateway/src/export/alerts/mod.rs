//! The alerts that are firing, the requests that their rules are yet to judge, and their receivers.
//!
//! It works from memory, so it goes on when the ledger does not.

mod delivery;
mod message;
mod reply;
pub mod saved;

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use weir_config::Config;
use weir_insight::alerts::{Alert, Requests, State, Watch};
use weir_ledger::Ledger;
use weir_types::Record;

pub use self::delivery::{Delivery, Destination};
use crate::error::StartError;

const MAX_RECENT: usize = 1000;

pub struct Alerts {
    /// Those that ended in the interval under way.
    requests: Mutex<Requests>,
    /// Held until an interval's changes are in the receivers' queues, so that a shutdown waits for them.
    pub watch: tokio::sync::Mutex<Watch>,
    lists: Mutex<AlertLists>,
    pub destinations: Vec<Arc<Destination>>,
}

#[derive(Default)]
struct AlertLists {
    firing: Vec<Alert>,
    /// The last to end comes first.
    recent: VecDeque<Alert>,
    held_back: Vec<Alert>,
}

impl Alerts {
    /// Reads keys and the ledger, so it blocks.
    pub fn new(config: &Arc<Config>, ledger: &Ledger) -> Result<Self, StartError> {
        let destinations =
            config.alerts.receivers.iter().map(|receiver| Destination::new(receiver).map(Arc::new));
        let destinations = destinations.collect::<Result<_, _>>().map_err(StartError::Receiver)?;

        let events = ledger.reader().and_then(|reader| reader.alert_events(2 * MAX_RECENT as u32));
        let mut lists = AlertLists::default();
        events.unwrap_or_default().iter().filter_map(Alert::from_event).for_each(|alert| lists.note(alert));
        let saved = saved::read(&config.data_dir, Timestamp::now());
        for alert in &mut lists.firing {
            saved.firing.iter().find(|later| later.id == alert.id).inspect(|later| alert.clone_from(later));
        }
        let mut watch = Watch::new(Arc::clone(config), String::new(), lists.firing.clone());
        watch.recall(&saved.baselines);
        watch.recall_held_back(saved.held_back, saved.at);
        lists.held_back = watch.held_back().cloned().collect();
        Ok(Self { requests: Mutex::default(), watch: watch.into(), lists: Mutex::new(lists), destinations })
    }

    /// Takes a request that has ended.
    pub fn count(&self, record: &Record, config: &Config) {
        if config.alerts.enabled {
            self.requests.lock().add(record, config);
        }
    }

    /// Those that have ended since it was last asked.
    pub fn take_requests(&self) -> Requests {
        std::mem::take(&mut *self.requests.lock())
    }

    pub fn post(&self, alerts: impl Iterator<Item = Alert>, held_back: Vec<Alert>) {
        let mut lists = self.lists.lock();
        lists.held_back = held_back;
        alerts.for_each(|alert| lists.note(alert));
    }

    /// The most severe first.
    pub fn firing(&self) -> Vec<Alert> {
        self.lists.lock().firing.clone()
    }

    /// Those that are firing, those that ended and those that were held back, as of one moment.
    pub fn list(&self, keep: impl Fn(&&Alert) -> bool + Copy) -> [Vec<Alert>; 3] {
        let AlertLists { firing, recent, held_back } = &*self.lists.lock();
        [
            firing.clone(),
            recent.iter().filter(keep).cloned().collect(),
            held_back.iter().filter(keep).cloned().collect(),
        ]
    }
}

impl AlertLists {
    fn note(&mut self, alert: Alert) {
        self.firing.retain(|known| (known.rule, &known.subject) != (alert.rule, &alert.subject));
        match alert.state {
            State::Firing => self.firing.push(alert),
            State::Resolved => self.recent.push_front(alert),
        }
        self.firing.sort_by_key(|alert| (alert.severity, alert.fired_at));
        self.recent.truncate(MAX_RECENT);
    }
}
