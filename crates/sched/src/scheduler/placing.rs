//! Sessions take turns at the cache. Those with no place wait in lanes of their own, where they hold nobody up.
//!
//! Each change of places costs the reading of a whole prompt, so the wait is as long as keeps that cost small.

use std::time::Duration;

use weir_model::Work;
use weir_types::{HeldBy, Moment};

use super::Scheduler;
use super::turns::COSTLY_PROMPT_SECONDS;
use crate::backend::Backend;
use crate::call::CallState;
use crate::queue::LaneId;
use crate::{BackendId, CallId};

/// Changes of places may take this share of the engines' time, and up to the second to keep waits under the third.
const USUAL_READING_SHARE: f64 = 0.04;
const MOST_READING_SHARE: f64 = 0.35;
const USUAL_LONGEST_WAIT_SECONDS: f64 = 82.0;
/// A long prompt keeps a more urgent class waiting too, so beside one the waits are this much longer.
const YIELDING_FACTOR: f64 = 2.5;
/// The same share while many are due at once.
const BURST_READING_SHARE: f64 = 0.55;
/// How much longer a call waits for the sessions that have lost their places to be the next that are evicted.
const LONGEST_CLEARING_SECONDS: f64 = 8.0;
const MOST_LOOKED_AHEAD: usize = 256;
/// Whatever it costs. Agents give up after 300 s, and nginx after 60 s where a request cannot be kept alive.
const LONGEST_WAIT: Duration = Duration::from_secs(240);
const LONGEST_UNSTREAMED_WAIT: Duration = Duration::from_secs(25);
/// Of a call's own limit on its wait, this much is left for the gates.
const GATES_SECONDS: f64 = 10.0;
/// Of the wait, what a person who has just typed is spared.
const PERSON_SHARE: f64 = 0.75;
const PEOPLE_SECONDS: f64 = 3600.0;

impl Scheduler {
    /// Gives a call that has just come the place that it needs, or marks it as waiting for one. Returns whether that is
    /// news, so that it may belong in another lane.
    pub(super) fn seek_place(&mut self, now: Moment, id: CallId, lane: LaneId) -> bool {
        let call = &mut self.calls[id];
        let Some(turn) = &mut call.turn else { return false };
        let has_start = |id: &BackendId| self.backends[id.0].places.has_start_of(&call.request.prompt);
        turn.is_in_session = turn.is_in_session || self.lanes[lane].key.backends.iter().any(has_start);
        let (turn, call) = (*turn, &self.calls[id]);
        if !turn.is_in_session {
            return false;
        }
        let usable: Vec<_> = self.usable_backends(lane).collect();
        usable.iter().for_each(|backend| self.backends[backend.0].places.end_leases(now));
        let has_line = self.lanes.occupied().map(|id| &self.lanes[id].key).any(|key| {
            key.awaits_place && key.class <= call.class && key.backends.iter().any(|id| usable.contains(id))
        });
        if let Some(backend) = self.place_of(call).filter(|backend| usable.contains(backend)) {
            let own = &self.backends[backend.0];
            match has_line && !own.keeps_slots() && own.job_for(call).found.is_mostly_evicted() {
                // Its prompt must be read again anyway, so it is the cheapest to make way.
                true => self.backends[backend.0].places.remove(turn.thread),
                // It has grown, so it may be the one that has to go.
                false => self.move_thread(now, id, backend, true),
            }
        }
        let call = &self.calls[id];
        let has_place = self.place_of(call).is_some_and(|backend| usable.contains(&backend));
        let Some(backend) = self.best_place(now, call, lane).filter(|_| !has_place) else { return false };
        let best = &self.backends[backend.0];
        let is_cheap = || {
            let seconds = best.model.cost.seconds(self.work_after_wait(call, lane).only_prefill());
            seconds < COSTLY_PROMPT_SECONDS && !best.keeps_slots()
        };
        if !has_line && self.spare_tokens(now, call, backend) >= 0.0 {
            self.give_place(now, id, backend);
        } else if is_cheap() || self.threads[turn.thread].open_calls > 1 {
            // Waiting helps only where the next turn comes after the answer.
            return false;
        } else if self.last_wait_for_place(now, call) <= now {
            self.give_place(now, id, backend);
        } else {
            self.calls[id].awaits_place = true;
        }
        true
    }

    /// For a call at the gates that came before it was known to need a place. Returns whether it waits for one now.
    pub(super) fn goes_back_for_place(&mut self, now: Moment, id: CallId, lane: LaneId) -> bool {
        let call = &self.calls[id];
        if call.had_place || call.placed_at.is_some() || call.waiting_since == now {
            return false;
        }
        self.seek_place(now, id, lane);
        let awaits_place = self.calls[id].awaits_place;
        if awaits_place {
            self.change_lane(now, id);
        }
        awaits_place
    }

    fn change_lane(&mut self, now: Moment, id: CallId) {
        self.dequeue(now, id);
        if let Err(reason) = self.requeue(now, id) {
            self.refuse(now, id, reason);
        }
    }

    /// Its own backend, unless it fits only in another. `None` if it needs no place.
    fn best_place(&self, now: Moment, call: &CallState, lane: LaneId) -> Option<BackendId> {
        let own = self.threads[call.turn?.thread].backend;
        let best = self.usable_backends(lane).max_by_key(|&id| {
            let spare_tokens = self.spare_tokens(now, call, id);
            (spare_tokens >= 0.0, Some(id) == own, spare_tokens as i64)
        });
        best.filter(|best| self.wants_place(call, *best))
    }

    /// There is no lack of room in a cache whose size is not known.
    pub(super) fn spare_tokens(&self, now: Moment, call: &CallState, id: BackendId) -> f64 {
        let backend = &self.backends[id.0];
        let known = backend.model.cache().zip(call.claim(&self.tenants));
        known.map_or(f64::MAX, |(cache, claim)| backend.places.spare_tokens(now, &claim, cache))
    }

    fn give_place(&mut self, now: Moment, id: CallId, backend: BackendId) {
        let Backend { model, places, .. } = &mut self.backends[backend.0];
        if let Some((cache, claim)) = model.cache().zip(self.calls[id].claim(&self.tenants)) {
            places.make_room(now, &claim, cache);
        }
        self.move_thread(now, id, backend, true);
    }

    /// When it gets a place whatever that costs, so that it is never refused for the lack of one.
    pub(super) fn last_wait_for_place(&self, now: Moment, call: &CallState) -> Moment {
        let is_kept_alive = call.request.streamed || call.request.patience.is_some();
        let latest =
            call.request.arrived + if is_kept_alive { LONGEST_WAIT } else { LONGEST_UNSTREAMED_WAIT };
        let own_limit = self.limit_on_wait(now, call).map(|(at, _)| at.seconds() - GATES_SECONDS);
        own_limit.map_or(latest, |seconds| latest.min(Moment::from_seconds(seconds.max(0.0))))
    }

    /// What reading its prompt will cost once it has a place.
    pub(super) fn work_after_wait(&self, call: &CallState, lane: LaneId) -> Work {
        let added =
            |id: BackendId| Some(self.backends[id.0].places.added_tokens(&call.claim(&self.tenants)?));
        let [prompt_tokens, output_tokens] = [call.prompt_tokens, call.expected_output_tokens].map(f64::from);
        let tokens =
            self.usable_backends(lane).find_map(added).map_or(prompt_tokens, |it| it - output_tokens);
        Work::prefill(tokens.max(1.0), prompt_tokens) + Work::decode(output_tokens, prompt_tokens)
    }

    /// How long the engines would take to read the prompts that wait in this lane; 0 while none is up.
    fn reading_seconds(&self, lane: LaneId) -> f64 {
        let work = self.lanes[lane].work.only_prefill();
        let speeds =
            self.usable_backends(lane).map(|id| self.backends[id.0].model.cost.seconds(work).recip());
        speeds.reduce(|a, b| a + b).map_or(0.0, f64::recip)
    }

    /// How long the calls in this lane are to wait.
    pub(super) fn wait_for_place_seconds(&self, now: Moment, lane: LaneId) -> f64 {
        let seconds = self.reading_seconds(lane);
        let usual = (seconds / USUAL_READING_SHARE).min(USUAL_LONGEST_WAIT_SECONDS);
        let class = Some(self.lanes[lane].key.class);
        let yields = self.usable_backends(lane).any(|id| self.demand(now, id, class).yields);
        let factor = if yields { YIELDING_FACTOR } else { 1.0 };
        (factor * usual.max(seconds / MOST_READING_SHARE)).min(LONGEST_WAIT.as_secs_f64())
    }

    /// How much of that wait a call is spared.
    pub(super) fn head_start_seconds(&self, now: Moment, call: &CallState, lane: LaneId) -> f64 {
        // Nothing shows who has begun a session, so it is put down to a person where its tenant has people.
        let last_typed = self.tenants[call.tenant].last_typed;
        let has_people = last_typed.is_some_and(|at| now.seconds_since(at) < PEOPLE_SECONDS);
        let is_person = call.turn.is_some_and(|turn| turn.was_typed() || turn.number == 1 && has_people);
        if is_person { PERSON_SHARE * self.wait_for_place_seconds(now, lane) } else { 0.0 }
    }

    pub(super) fn fill_places(&mut self, now: Moment) {
        let waiting = self.lanes.occupied().filter(|lane| self.lanes[*lane].key.awaits_place);
        for lane in waiting.collect::<Vec<_>>() {
            self.lanes[lane].set_hold(now, Some(HeldBy::CacheRoom));
            while self.lanes[lane].next_place <= now && self.fill_one_place(now, lane) {}
        }
    }

    /// One that is due goes first, and otherwise the first of the tenant with the least of the engines.
    fn fill_one_place(&mut self, now: Moment, lane: LaneId) -> bool {
        let (reading_seconds, wait_seconds) =
            (self.reading_seconds(lane), self.wait_for_place_seconds(now, lane));
        let all_places = || self.usable_backends(lane).map(|backend| &self.backends[backend.0].places);
        let work_of =
            |tenant| all_places().map(|it| it.work_of(now, &self.tenants[tenant].name)).sum::<f64>();
        let least_work = self.lanes[lane].lines().map(|(tenant, _)| work_of(tenant)).fold(f64::MAX, f64::min);
        let heads = self.lanes[lane].lines().filter_map(|(tenant, line)| {
            // Reading its prompts takes the engines' time too, so a tenant that has had more than another waits longer.
            let factor = (work_of(tenant) / least_work).powi(4).clamp(1.0, YIELDING_FACTOR);
            let wait_seconds =
                (wait_seconds * if least_work > 0.0 { factor } else { 1.0 }).min(LONGEST_WAIT.as_secs_f64());
            // Those that came together would be due together, and then wait for each other's prompts.
            let token_seconds = reading_seconds / line.tokens as f64 / BURST_READING_SHARE;
            let starts = line.of(&None)?.iter().take(MOST_LOOKED_AHEAD).scan(0.0, |ahead, (rank, tokens)| {
                *ahead += f64::from(tokens) * token_seconds;
                Some(rank.at.seconds() + wait_seconds - *ahead)
            });
            let overdue_seconds = (now.seconds() - starts.reduce(f64::min)?).max(0.0);
            let share: f64 =
                all_places().map(|places| places.share_of(now, &self.tenants[tenant].name)).sum();
            Some((overdue_seconds, share, line.next()?))
        });
        let Some((overdue_seconds, _, (id, tokens))) =
            heads.min_by(|a, b| b.0.total_cmp(&a.0).then(a.1.total_cmp(&b.1)))
        else {
            return false;
        };
        let may_go = self.clear_place(now, id, lane, overdue_seconds);
        if may_go {
            // Those with a place get their turns in between.
            let share = f64::from(tokens) / self.lanes[lane].work.tokens().max(1.0);
            self.lanes[lane].next_place = now.plus_seconds(share * reading_seconds / BURST_READING_SHARE);
            self.end_wait_for_place(now, id);
        }
        may_go
    }

    /// Frees a place for a call that has a right to one. Returns whether its prompt can be read now.
    fn clear_place(&mut self, now: Moment, id: CallId, lane: LaneId, overdue_seconds: f64) -> bool {
        let call = &self.calls[id];
        let backend = self.best_place(now, call, lane).filter(|_| self.place_of(call).is_none());
        let Some((backend, claim)) = backend.zip(call.claim(&self.tenants)) else { return true };
        let Backend { model, places, .. } = &mut self.backends[backend.0];
        let Some(cache) = model.cache() else { return true };
        let fits = places.spare_tokens(now, &claim, cache) >= 0.0;
        if !(fits || overdue_seconds > 0.0 || places.is_outranked_by(now, &claim)) {
            return false;
        }
        places.make_room(now, &claim, cache);
        overdue_seconds > LONGEST_CLEARING_SECONDS || !places.would_evict(&claim, &model.prefixes, cache)
    }

    pub(super) fn end_wait_for_place(&mut self, now: Moment, id: CallId) {
        let call = &self.calls[id];
        let place = self.place_of(call).or_else(|| self.best_place(now, call, call.lane?));
        place.into_iter().for_each(|backend| self.give_place(now, id, backend));
        (self.calls[id].awaits_place, self.calls[id].placed_at) = (false, Some(now));
        self.change_lane(now, id);
    }
}
