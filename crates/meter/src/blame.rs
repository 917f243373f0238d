//! Whose work took an engine's time, over any recent stretch of time.
//!
//! Work is tallied by tenant in time buckets of several widths. A question reads one width, and so a
//! bounded number of buckets, however long the wait was and however many others waited.

use std::collections::VecDeque;

use weir_types::{Blame, Moment, Name};

/// Each is a multiple of the one before. The widest reaches back 40 minutes.
const BUCKET_MICROS: [u64; 6] = [100_000, 400_000, 1_600_000, 6_400_000, 25_600_000, 102_400_000];
const BUCKETS_KEPT: usize = 24;
/// When a bucket has more, the smaller half goes. A tenant that matters is back at once.
const TENANTS_IN_BUCKET: usize = 16;
const TENANTS_BLAMED: usize = 5;
const SMALLEST_SHARE: f64 = 0.005;

/// Time that an engine has spent on one request.
#[derive(Debug, Clone, Copy)]
pub struct Booking<'a> {
    pub tenant: &'a Name,
    pub time: EngineTime,
    pub prompt_tokens: u32,
    /// When work was last booked for this request, so that it is counted as one request.
    pub last_booked: Option<Moment>,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct EngineTime {
    /// What it added to the steps that it was in. This slows the answers beside it.
    pub added_seconds: f64,
    /// Its part of those steps' fixed cost. This slows nobody, but it holds a place that others wait for.
    pub shared_seconds: f64,
}

/// What a request suffered, which decides whose time counts.
#[derive(Debug, Clone, Copy)]
pub enum Harm {
    Waiting,
    /// Where the booked work explains less than was lost, the rest is blamed on nobody.
    SlowDecoding {
        lost_seconds: f64,
    },
}

#[derive(Debug, Default)]
pub struct WorkLog {
    /// Of the narrowest width. It joins `closed` at every width when its time is over.
    open: Bucket,
    closed: [VecDeque<Bucket>; BUCKET_MICROS.len()],
}

#[derive(Debug, Default)]
struct Bucket {
    start: Moment,
    last_booked: Moment,
    time: EngineTime,
    tenants: Vec<Tally>,
}

#[derive(Debug, Default, Clone)]
struct Tally {
    tenant: Name,
    time: EngineTime,
    /// Requests that began in this bucket, and those that went on from before it.
    began: Requests,
    continued: Requests,
}

#[derive(Debug, Default, Clone, Copy)]
struct Requests {
    count: u64,
    prompt_tokens: u64,
}

impl WorkLog {
    pub fn book(&mut self, now: Moment, work: Booking) {
        let start = floor(now, BUCKET_MICROS[0]);
        if self.open.start < start {
            self.close_open_bucket();
            self.open.start = start;
        }
        let open = &mut self.open;
        open.last_booked = open.last_booked.max(now);
        open.time.add(work.time, 1.0);
        let is_continued = work.last_booked.is_some_and(|last| last < open.start);
        let (tally, _) = open.tally_of(work.tenant);
        let request = Requests { count: 1, prompt_tokens: work.prompt_tokens.into() };
        tally.time.add(work.time, 1.0);
        if work.last_booked.is_none() {
            tally.began.add(request);
        } else if is_continued {
            tally.continued.add(request);
        }
    }

    /// The tenants that these engines worked for between `from` and `to`, largest share first.
    /// `own` is what was booked in that time for the harmed request itself.
    pub fn blame<'a>(
        logs: impl Iterator<Item = &'a Self>,
        from: Moment,
        to: Moment,
        own: Option<Booking>,
        harm: Harm,
    ) -> Vec<Blame> {
        let mut sum = Bucket::default();
        for log in logs {
            let mut of_engine = Bucket::default();
            let overlapping =
                log.buckets_since(from).filter(|bucket| bucket.last_booked >= from && bucket.start <= to);
            overlapping.for_each(|bucket| of_engine.add(bucket, bucket.share_between(from, to)));
            for tally in &mut of_engine.tenants {
                tally.began.add(std::mem::take(&mut tally.continued));
            }
            sum.add(&of_engine, 1.0);
        }
        if let Some(own) = own {
            sum.leave_out(own);
        }
        let mut least_seconds = 0.0;
        if let Harm::SlowDecoding { lost_seconds } = harm {
            least_seconds = lost_seconds;
            sum.time.shared_seconds = 0.0;
            sum.tenants.iter_mut().for_each(|tally| tally.time.shared_seconds = 0.0);
        }
        sum.keep_largest(TENANTS_BLAMED);
        let whole_seconds = sum.time.seconds().max(least_seconds);
        let blamed =
            sum.tenants.into_iter().filter(|tally| tally.began.count > 0 && tally.time.seconds() > 0.0);
        blamed
            .map(|Tally { tenant, time, began, .. }| Blame {
                tenant,
                share: ((time.seconds() / whole_seconds).min(1.0) * 1e3 + 1e-6).floor() / 1e3,
                requests: u32::try_from(began.count).unwrap_or(u32::MAX),
                mean_prompt_tokens: u32::try_from(began.prompt_tokens / began.count).unwrap_or(u32::MAX),
            })
            .collect()
    }

    fn buckets_since(&self, from: Moment) -> impl Iterator<Item = &Bucket> {
        let reaches_back = |buckets: &&VecDeque<Bucket>| {
            buckets.len() < BUCKETS_KEPT || buckets.front().is_some_and(|oldest| oldest.start <= from)
        };
        let [.., widest] = &self.closed;
        self.closed.iter().find(reaches_back).unwrap_or(widest).iter().chain([&self.open])
    }

    fn close_open_bucket(&mut self) {
        let open = std::mem::take(&mut self.open);
        for (buckets, width) in self.closed.iter_mut().zip(BUCKET_MICROS) {
            let start = floor(open.start, width);
            if buckets.back().is_none_or(|last| last.start < start) {
                if buckets.len() == BUCKETS_KEPT {
                    buckets.pop_front();
                }
                if let Some(last) = buckets.back_mut() {
                    last.keep_largest(TENANTS_BLAMED);
                }
                buckets.push_back(Bucket { start, ..Bucket::default() });
            }
            if let Some(last) = buckets.back_mut() {
                last.add(&open, 1.0);
            }
        }
    }
}

impl Bucket {
    /// The tenant's tally, and whether it is new here.
    fn tally_of(&mut self, tenant: &Name) -> (&mut Tally, bool) {
        if let Some(place) = self.tenants.iter().position(|tally| tally.tenant == *tenant) {
            return (&mut self.tenants[place], false);
        }
        if self.tenants.len() == TENANTS_IN_BUCKET {
            self.keep_largest(TENANTS_IN_BUCKET / 2);
        }
        (self.tenants.push_mut(Tally { tenant: tenant.clone(), ..Tally::default() }), true)
    }

    /// Takes in a share of a later bucket.
    fn add(&mut self, later: &Self, share: f64) {
        self.last_booked = later.last_booked;
        self.time.add(later.time, share);
        for part in &later.tenants {
            let (tally, is_new) = self.tally_of(&part.tenant);
            tally.time.add(part.time, share);
            tally.began.add(part.began);
            if is_new {
                tally.continued = part.continued;
            }
        }
    }

    fn leave_out(&mut self, own: Booking) {
        let Some(tally) = self.tenants.iter_mut().find(|tally| tally.tenant == *own.tenant) else { return };
        let time = EngineTime {
            added_seconds: own.time.added_seconds.min(tally.time.added_seconds),
            shared_seconds: own.time.shared_seconds.min(tally.time.shared_seconds),
        };
        tally.time.add(time, -1.0);
        self.time.add(time, -1.0);
        tally.began.count = tally.began.count.saturating_sub(1);
        tally.began.prompt_tokens = tally.began.prompt_tokens.saturating_sub(own.prompt_tokens.into());
    }

    fn keep_largest(&mut self, count: usize) {
        let least_seconds = SMALLEST_SHARE * self.time.seconds();
        self.tenants.retain(|tally| tally.time.seconds() >= least_seconds);
        self.tenants.sort_by(|a, b| b.time.seconds().total_cmp(&a.time.seconds()));
        self.tenants.truncate(count);
    }

    fn share_between(&self, from: Moment, to: Moment) -> f64 {
        let span = self.last_booked.seconds_since(self.start);
        if span == 0.0 { 1.0 } else { to.min(self.last_booked).seconds_since(from.max(self.start)) / span }
    }
}

impl EngineTime {
    pub fn add(&mut self, other: Self, times: f64) {
        self.added_seconds += times * other.added_seconds;
        self.shared_seconds += times * other.shared_seconds;
    }

    fn seconds(self) -> f64 {
        self.added_seconds + self.shared_seconds
    }
}

impl Requests {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.prompt_tokens += other.prompt_tokens;
    }
}

fn floor(at: Moment, width_micros: u64) -> Moment {
    Moment::from_micros(at.micros() / width_micros * width_micros)
}
