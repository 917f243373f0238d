//! The pure scheduler behind one lock and one timer, and what it decides for each call.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use slotmap::SecondaryMap;
use tokio::sync::Notify;
use weir_config::Config;
use weir_sched::{
    Account, Action, Arrival, BackendId, CallId, CallResult, Learned, Refusal, Scheduler, Snapshot,
};
use weir_types::{Moment, Name, Reason};

use crate::clock::{Clock, remember, wake};
use crate::failure::Failure;

const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const MAX_CHANGES: usize = 1024;

pub struct Dispatcher {
    pub clock: Clock,
    core: Mutex<Core>,
    rearm: Notify,
    changed: Notify,
    owed_changed: Notify,
}

struct Core {
    scheduler: Scheduler,
    decisions: SecondaryMap<CallId, Arc<Decisions>>,
    /// When the timer task will next wake by itself.
    armed: Moment,
    /// Backends ejected for a reason, or recovered.
    changes: Vec<(BackendId, Option<Reason>)>,
    closed: bool,
    /// From before the start. Ranks are found only later.
    unclaimed: BTreeMap<Name, Learned>,
}

/// Where the scheduler's word on one call waits to be heard.
#[derive(Default)]
pub struct Decisions(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    verdict: Option<Result<BackendId, Refusal>>,
    abort: Option<Reason>,
    waker: Option<Waker>,
}

impl Decisions {
    pub fn verdict(&self) -> impl Future<Output = Result<BackendId, Refusal>> + Unpin {
        self.wait(|pending| pending.verdict.take())
    }

    /// An abort is given once, so that the call can still fail over.
    ///
    /// `work` is pinned by the caller, since an `async fn` would keep two copies of it for the life of a stream.
    pub async fn unless_aborted<T>(&self, work: impl Future<Output = T> + Unpin) -> Result<T, Failure> {
        tokio::select! {
            biased;
            reason = self.wait(|pending| pending.abort.take()) => Err(Failure::of(reason)),
            done = work => Ok(done),
        }
    }

    fn wait<T>(&self, take: impl Fn(&mut Pending) -> Option<T> + Unpin) -> impl Future<Output = T> + Unpin {
        poll_fn(move |cx| {
            let mut pending = self.0.lock();
            take(&mut pending).map(Poll::Ready).unwrap_or_else(|| {
                remember(&mut pending.waker, cx.waker());
                Poll::Pending
            })
        })
    }

    fn give(&self, decide: impl FnOnce(&mut Pending)) {
        let mut pending = self.0.lock();
        decide(&mut pending);
        wake(&pending.waker);
    }
}

impl Dispatcher {
    pub fn new(config: &Config, clock: Clock, mut learned: BTreeMap<Name, Learned>) -> Self {
        let mut scheduler = Scheduler::new(config, fastrand::u64(..));
        for (index, backend) in config.backends.iter().enumerate() {
            if let Some(learned) = learned.remove(&backend.name) {
                scheduler.restore(BackendId(index), &learned);
            }
        }
        let core = Core {
            scheduler,
            decisions: SecondaryMap::new(),
            armed: Moment::START,
            changes: Vec::new(),
            closed: false,
            unclaimed: learned,
        };
        Self {
            clock,
            core: Mutex::new(core),
            rearm: Notify::new(),
            changed: Notify::new(),
            owed_changed: Notify::new(),
        }
    }

    /// The caller owes one [`Self::end`].
    pub fn arrive(&self, arrival: Arrival, waiting_since: Option<Moment>) -> (CallId, Arc<Decisions>) {
        let decisions = Arc::new(Decisions::default());
        let call = self.step(|core, now| {
            let call = core.scheduler.handle_arrival_since(now, arrival, waiting_since.unwrap_or(now));
            if core.closed {
                decisions.give(|pending| pending.abort = Some(Reason::ShuttingDown));
            }
            core.decisions.insert(call, decisions.clone());
            call
        });
        (call, decisions)
    }

    pub fn end(&self, call: CallId, ending: CallResult) -> Option<Account> {
        self.step(|core, now| {
            core.decisions.remove(call);
            core.scheduler.handle_end(now, call, &ending)
        })
    }

    /// Gives the scheduler any other input, and passes on what it decides.
    pub fn tell<T>(&self, input: impl FnOnce(&mut Scheduler, Moment) -> T) -> T {
        self.step(|core, now| input(&mut core.scheduler, now))
    }

    /// `then` gets the ids of the config's backends, still under the lock.
    pub fn reconfigure(&self, config: &Config, then: impl FnOnce(Vec<BackendId>)) {
        self.step(|core, now| {
            let ids = core.scheduler.reconfigure(now, config);
            for (id, rank) in ids.iter().zip(&config.backends).filter(|(_, it)| it.rank.is_some()) {
                if let Some(learned) = core.unclaimed.remove(&rank.name) {
                    core.scheduler.restore(*id, &learned);
                }
            }
            then(ids);
        });
    }

    pub fn peek(&self, call: CallId) -> Option<Account> {
        self.tell(|scheduler, now| scheduler.peek(now, call))
    }

    pub fn snapshot(&self) -> Snapshot {
        self.tell(|scheduler, now| scheduler.snapshot(now))
    }

    /// By backend name, without pinned values.
    pub fn learned(&self, backends: impl Iterator<Item = (Name, BackendId)>) -> BTreeMap<Name, Learned> {
        let core = self.core.lock();
        backends.map(|(name, id)| (name, core.scheduler.learned(id))).collect()
    }

    /// `owed` is in minutes of each tenant's allowance, and the time since `then` has paid some of it.
    pub fn restore_tokens_owed(&self, owed: &BTreeMap<Name, f64>, then: Timestamp) {
        let paid = Timestamp::now().duration_since(then).as_secs_f64().max(0.0) / 60.0;
        let owed = owed.iter().map(|(tenant, minutes)| (tenant.clone(), (minutes - paid).max(0.0))).collect();
        self.tell(|scheduler, now| scheduler.restore_tokens_owed(now, &owed));
    }

    /// Ends when what a tenant owes has changed enough to be worth storing.
    pub async fn owed_changed(&self) {
        self.owed_changed.notified().await;
    }

    /// Aborts every call, now and from now on.
    pub fn close(&self) {
        let mut core = self.core.lock();
        core.closed = true;
        for decisions in core.decisions.values() {
            decisions.give(|pending| pending.abort = Some(Reason::ShuttingDown));
        }
    }

    pub async fn next_changes(&self) -> Vec<(BackendId, Option<Reason>)> {
        self.changed.notified().await;
        std::mem::take(&mut self.core.lock().changes)
    }

    /// The one timer. It is reset only for a deadline that is earlier than the one it has.
    pub async fn keep_time(&self) {
        loop {
            let armed = self.step(|core, now| {
                core.scheduler.handle_timer(now);
                core.armed = core.scheduler.poll_timer().unwrap_or(Moment::NEVER).min(now + LONGEST_SLEEP);
                core.armed
            });
            let nap = self.clock.until(armed).max(Duration::from_millis(1));
            let _ = tokio::time::timeout(nap, self.rearm.notified()).await;
        }
    }

    fn step<T>(&self, input: impl FnOnce(&mut Core, Moment) -> T) -> T {
        let mut core = self.core.lock();
        // Read under the lock, so that the scheduler never sees time go back.
        let result = input(&mut core, self.clock.now());
        while let Some(action) = core.scheduler.poll_action() {
            self.carry_out(&mut core, action);
        }
        if core.scheduler.take_owed_changed() {
            self.owed_changed.notify_one();
        }
        if let Some(due) = core.scheduler.poll_timer().filter(|due| *due < core.armed) {
            core.armed = due;
            self.rearm.notify_one();
        }
        result
    }

    fn carry_out(&self, core: &mut Core, action: Action) {
        let give = |call, decide: &dyn Fn(&mut Pending)| {
            if let Some(decisions) = core.decisions.get(call) {
                decisions.give(decide);
            }
        };
        let change = match action {
            Action::Dispatch { call, backend } => return give(call, &|to| to.verdict = Some(Ok(backend))),
            Action::Refuse { call, refusal } => return give(call, &|to| to.verdict = Some(Err(refusal))),
            Action::Abort { call, reason } => return give(call, &|to| to.abort = Some(reason)),
            Action::Ejected { backend, reason } => (backend, Some(reason)),
            Action::Recovered { backend } => (backend, None),
        };
        if core.changes.len() < MAX_CHANGES {
            core.changes.push(change);
        }
        self.changed.notify_one();
    }
}
