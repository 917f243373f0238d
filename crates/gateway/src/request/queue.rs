//! A place in the scheduler's queue, and then in an engine. It is freed exactly once, however the work ends.

use std::sync::Arc;

use weir_sched::{Account, CallId, Scheduler};
use weir_types::{Moment, Reason};

use super::share::{NewPermit, Permit};
use crate::backend::{Backend, Backends};
use crate::call::Ending;
use crate::dispatcher::{Decisions, Dispatcher};
use crate::failure::Failure;

pub struct Queue {
    pub dispatcher: Arc<Dispatcher>,
    pub backends: Arc<Backends>,
}

pub struct Ticket {
    queue: Arc<Queue>,
    id: CallId,
    decisions: Arc<Decisions>,
    /// `None` in the queue.
    backend: Option<Arc<Backend>>,
    sequences: u32,
    is_freed: bool,
}

impl Queue {
    pub fn enter(self: &Arc<Self>, new_permit: NewPermit) -> (Permit, Ticket) {
        let (permit, id, decisions) =
            new_permit.enter_queue(|arrival, since| self.dispatcher.arrive(arrival, since));
        let sequences = permit.meta.fields.choices;
        (permit, Ticket { queue: self.clone(), id, decisions, backend: None, sequences, is_freed: false })
    }
}

impl Ticket {
    pub async fn wait_for_turn(&mut self) -> Result<Arc<Backend>, Failure> {
        let id = self.unless_aborted(self.decisions.verdict()).await?.map_err(Failure::refusal)?;
        let backend = self.queue.backends.get(id).ok_or_else(|| Failure::of(Reason::NoBackend))?;
        backend.take_on(self.queue.dispatcher.clock.now(), self.sequences);
        Ok(self.backend.insert(backend).clone())
    }

    pub fn backend(&self) -> Option<&Arc<Backend>> {
        self.backend.as_ref()
    }

    /// A timeout, a dead engine or a shutdown ends the wait for `work`.
    pub fn unless_aborted<T>(
        &self,
        work: impl Future<Output = T> + Unpin,
    ) -> impl Future<Output = Result<T, Failure>> {
        self.decisions.unless_aborted(work)
    }

    /// Tells the scheduler of the work's progress, or asks it.
    pub fn tell<T>(&self, input: impl FnOnce(&mut Scheduler, Moment, CallId) -> T) -> T {
        self.queue.dispatcher.tell(|scheduler, now| input(scheduler, now, self.id))
    }

    /// Says whether it is back in the queue, for a replica.
    pub fn fail_over(&mut self, ending: &Ending) -> bool {
        let fails_over = ending
            .reason
            .is_some_and(|reason| self.tell(|scheduler, now, id| scheduler.handle_failure(now, id, reason)));
        if fails_over {
            self.leave_backend();
        }
        fails_over
    }

    /// The usage teaches the scheduler only if the engine got what the scheduler was told of.
    pub fn end(mut self, ending: &Ending, is_as_queued: bool) -> Option<Account> {
        let usage =
            ending.reply.as_ref().map(|reply| reply.usage).filter(|_| is_as_queued).unwrap_or_default();
        let calls_tool = ending.reply.as_ref().is_some_and(|reply| reply.calls_tool);
        self.free(weir_sched::CallResult {
            outcome: ending.outcome,
            reason: ending.reason,
            usage,
            calls_tool,
        })
    }

    fn free(&mut self, ending: weir_sched::CallResult) -> Option<Account> {
        self.is_freed = true;
        self.leave_backend();
        self.queue.dispatcher.end(self.id, ending)
    }

    fn leave_backend(&mut self) {
        if let Some(backend) = self.backend.take() {
            backend.let_go(self.sequences);
        }
    }
}

/// For a task that is dropped, or panics.
impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.is_freed {
            let reason = Reason::ShuttingDown;
            self.free(weir_sched::CallResult::cut_short(reason.outcome(false), reason));
        }
    }
}
