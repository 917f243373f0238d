//! The calls that share one answer.
//!
//! Each keeps its own buffer, stopwatch and record, and the flight feeds them all. The engine's work is
//! counted on the record of the earliest one that stays to the end.
//!
//! Locks are taken in this order: the sharing table, a party, and then a call or the dispatcher.

mod leaving;
mod relay;
mod replay;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use weir_sched::sharing::{Alias, Ask, Key, Question};
use weir_sched::{Account, BackendId, CallId};
use weir_types::{CacheUse, Moment, Name, Reason, Route};

use self::replay::Replay;
use super::Plan;
use super::ending::Stop;
use crate::call::{Call, Client};
use crate::gateway::Gateway;

/// Past this many callers, or idempotency keys, the next caller leads a flight of its own.
const MAX_MEMBERS: usize = 10_000;
/// Without `timeouts.idle`. A flight that hangs must not take every later caller with it.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

pub struct Party {
    gateway: Arc<Gateway>,
    route: Route,
    state: Mutex<State>,
    /// Tells the flight's task that the members have changed.
    changed: Notify,
}

struct State {
    /// In the order of joining.
    members: VecDeque<Member>,
    /// The uid of the request that is, or will be, sent to the engine.
    leader: Name,
    scheduled: Option<CallId>,
    /// `None` in the queue.
    dispatched: Option<(BackendId, Moment)>,
    /// When it was dispatched, or the engine last sent anything.
    last_heard: Moment,
    answer: Option<Answering>,
    /// The answer so far, while a joiner or the cache can use it.
    replay: Option<Replay>,
    /// Its part of `sharing.max_buffered`.
    charged_bytes: usize,
    /// `None` once the table has forgotten it.
    listing: Option<Listing>,
    /// Set when the last member gives up.
    stop: Option<Stop>,
    /// An arrival that the scheduler has not heard of.
    last_arrived: Option<Moment>,
}

#[derive(Clone, Copy)]
struct Answering {
    is_stream: bool,
    fault: Option<Reason>,
    token_events: u32,
    has_ended: bool,
}

/// The names under which a party is found, and its answer kept.
pub struct Listing {
    pub digest: Key,
    pub aliases: Vec<Alias>,
    pub question: Option<Question>,
}

struct Member {
    call: Arc<Call>,
    arrived: Moment,
    joined: Moment,
    /// The scheduler has its request, and so enforces its wait in the queue.
    leads: bool,
    patience: Option<Duration>,
    /// When its own timeouts are next looked at.
    due: Moment,
    /// Its own request, in case the leader is refused. Kept until an engine answers.
    plan: Option<Box<Plan>>,
}

impl Party {
    pub fn led_by(client: &Client, plan: &Plan, ask: &Ask, question: Option<Question>) -> Arc<Self> {
        let gateway = client.gateway().clone();
        let leader = Member { leads: true, ..Member::new(client, plan) };
        let joined = leader.joined;
        let state = Mutex::new(State {
            members: [leader].into(),
            leader: client.call().uid(),
            scheduled: None,
            dispatched: None,
            last_heard: joined,
            answer: None,
            replay: None,
            charged_bytes: 0,
            listing: Some(Listing { digest: ask.digest, aliases: ask.aliases().collect(), question }),
            stop: None,
            last_arrived: None,
        });
        let party = Arc::new(Self { gateway, route: plan.arrival.route, state, changed: Notify::new() });
        client.call().enter(joined, party.clone());
        party
    }

    /// Takes the plan, and brings the client up to where the others are. `false` if it is too late.
    pub fn join(self: &Arc<Self>, client: &Client, ask: &Ask, plan: &mut Option<Plan>) -> bool {
        let state = &mut *self.state.lock();
        let silence = self.gateway.config().timeouts.idle.unwrap_or(LONGEST_SILENCE);
        let is_stuck = state.dispatched.is_some() && self.gateway.clock.now() - state.last_heard > silence;
        let is_open = !is_stuck && state.stop.is_none() && (state.answer.is_none() || state.replay.is_some());
        let has_room = |listing: &&mut Listing| listing.aliases.len().max(state.members.len()) < MAX_MEMBERS;
        let Some(listing) = state.listing.as_mut().filter(|_| is_open).filter(has_room) else { return false };
        let Some(plan) = plan.take() else { return false };
        for alias in ask.aliases() {
            match listing.aliases.iter_mut().find(|known| known.key == alias.key) {
                Some(known) => known.is_kept |= alias.is_kept,
                None => listing.aliases.push(alias),
            }
        }

        let mut member = Member::new(client, &plan);
        let (call, now) = (client.call(), member.joined);
        call.enter(now, self.clone());
        call.mark_shared(Some((CacheUse::Joined, state.leader.clone())));
        if let Some(backend) = state.dispatched.and_then(|(id, _)| self.gateway.backends.get(id)) {
            call.mark_dispatched(now, &backend);
        }
        match (state.answer, &mut state.replay) {
            (Some(answer), Some(replay)) => {
                call.begin_answer(replay.head.clone(), answer.is_stream);
                replay.pieces().iter().for_each(|piece| _ = call.deliver(now, piece.clone(), false, false));
                call.deliver(now, Bytes::new(), answer.token_events > 0, false);
            }
            _ => member.plan = Some(Box::new(plan)),
        }
        state.last_arrived = state.last_arrived.max(Some(member.arrived));
        state.members.push_back(member);
        self.changed.notify_one();
        true
    }

    /// The scheduler's account so far, as it bears on one member.
    pub fn peek(&self, call: &Call) -> Option<Account> {
        let state = self.state.lock();
        self.account_so_far(&state, &state.members[state.position_of(call)?])
    }

    pub(in crate::flight) fn for_each(&self, mut visit: impl FnMut(&Call)) {
        self.state.lock().members.iter().for_each(|member| visit(&member.call));
    }

    fn account_so_far(&self, state: &State, member: &Member) -> Option<Account> {
        let account = self.gateway.dispatcher.peek(state.scheduled?)?;
        Some(state.account_for(member, account, self.gateway.clock.now()))
    }
}

impl Drop for Party {
    fn drop(&mut self) {
        self.gateway.sharing.buffered.recharge(&mut self.state.get_mut().charged_bytes, 0);
    }
}

impl State {
    fn position_of(&self, call: &Call) -> Option<usize> {
        self.members.iter().position(|member| std::ptr::eq(&*member.call, call))
    }

    /// Leaves out what happened before a joiner came, and what is the leader's alone.
    fn account_for(&self, member: &Member, mut account: Account, now: Moment) -> Account {
        if !member.leads {
            (account.expected_wait, account.is_retry) = (None, false);
        }
        if self.dispatched.is_some_and(|(_, at)| at < member.joined) {
            account.held_by = None;
            account.split.source = weir_types::Source::Estimated;
            let decode = account.split.decode.unwrap_or_default();
            account.split.prefill = account.split.prefill.min((now - member.joined).saturating_sub(decode));
        }
        account
    }
}

impl Member {
    fn new(client: &Client, plan: &Plan) -> Self {
        Self {
            call: client.call().clone(),
            arrived: client.arrived(),
            joined: client.gateway().clock.now(),
            leads: false,
            patience: plan.arrival.patience,
            due: Moment::START,
            plan: None,
        }
    }
}
