//! Gathers small requests for a short time, so that an engine gets them as one.

mod size;

use std::hash::Hash;
use std::time::Duration;

use weir_config::Config;
use weir_types::Moment;

pub use self::size::WindowSize;
use crate::Map;

/// The most of any time limit that may be spent waiting for company.
const SHARE_OF_A_LIMIT: u32 = 10;

/// The longest that a request of this class may wait for others; `None` if it goes at once.
pub fn window(config: &Config, class: &str, patience: Option<Duration>) -> Option<Duration> {
    let window = config.embeddings.batch_window.filter(|_| !config.observes(class))?;
    let (class, timeouts) = (config.classes.get(class)?, config.timeouts);
    let limits = [
        class.objective.ttft,
        class.queue_timeout,
        patience,
        timeouts.client,
        timeouts.total,
        timeouts.queue,
    ];
    Some(limits.into_iter().flatten().map(|limit| limit / SHARE_OF_A_LIMIT).fold(window, Duration::min))
}

/// The batches that are still open, one for each key.
#[derive(Debug)]
pub struct Batches<K, T> {
    max_inputs: usize,
    open: Map<K, Open<T>>,
}

#[derive(Debug)]
struct Open<T> {
    members: Vec<T>,
    inputs: usize,
    closes: Moment,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Added<T> {
    /// A batch to send now.
    pub ready: Option<Vec<T>>,
    /// Set if a batch has been opened: `take_due` is owed then.
    pub closes: Option<Moment>,
}

impl<K: Hash + Eq + Clone, T> Batches<K, T> {
    pub fn new(max_inputs: usize) -> Self {
        Self { max_inputs, open: Map::default() }
    }

    /// A member has fewer inputs than fill a batch. `closes` counts only if it opens one.
    pub fn add(&mut self, key: &K, member: T, inputs: usize, closes: Moment) -> Added<T> {
        let Some(open) = self.open.get_mut(key).filter(|open| open.inputs + inputs <= self.max_inputs) else {
            let too_full = self.open.insert(key.clone(), Open { members: vec![member], inputs, closes });
            return Added { ready: too_full.map(|open| open.members), closes: Some(closes) };
        };
        open.members.push(member);
        open.inputs += inputs;
        let full = if open.inputs == self.max_inputs { self.open.remove(key) } else { None };
        Added { ready: full.map(|open| open.members), closes: None }
    }

    pub fn take_due(&mut self, now: Moment, key: &K) -> Option<Vec<T>> {
        self.open.get(key).filter(|open| open.closes <= now)?;
        self.open.remove(key).map(|open| open.members)
    }
}
