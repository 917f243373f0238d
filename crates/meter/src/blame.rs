//! Whose tokens an engine worked on, over any recent stretch of time.
//!
//! Work is tallied by tenant in time buckets of three widths. A question reads one width, and so a
//! fixed number of buckets, however long the wait was and however many others waited.

use std::collections::VecDeque;

use foldhash::fast::FixedState;
use weir_types::{Blame, Moment, Name};

type Tallies = std::collections::HashMap<Name, Tally, FixedState>;

const BUCKET_MICROS: [u64; 3] = [100_000, 1_000_000, 16_000_000];
const BUCKETS_KEPT: usize = 64;
const TENANTS_IN_OPEN_BUCKET: usize = 256;
const TENANTS_IN_CLOSED_BUCKET: usize = 8;
const TENANTS_BLAMED: usize = 5;

/// Tokens that an engine has worked through for one request.
#[derive(Debug, Clone, Copy)]
pub struct Work<'a> {
    pub tenant: &'a Name,
    pub tokens: f64,
    pub prompt_tokens: u32,
    /// When work was last booked for this request, so that it is counted as one request.
    pub last_booked: Option<Moment>,
}

#[derive(Debug, Default)]
pub struct WorkLog {
    widths: [VecDeque<Bucket>; BUCKET_MICROS.len()],
}

#[derive(Debug)]
struct Bucket {
    start: Moment,
    last_booked: Moment,
    tokens: f64,
    tenants: Tallies,
}

#[derive(Debug, Default, Clone, Copy)]
struct Tally {
    tokens: f64,
    /// Requests that began in this bucket, and those that went on from before it.
    began: Requests,
    continued: Requests,
}

#[derive(Debug, Default, Clone, Copy)]
struct Requests {
    count: u64,
    prompt_tokens: u64,
}

impl Requests {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.prompt_tokens += other.prompt_tokens;
    }
}

impl WorkLog {
    pub fn book(&mut self, now: Moment, work: Work) {
        for (buckets, width) in self.widths.iter_mut().zip(BUCKET_MICROS) {
            let start = Moment::from_micros(now.micros() / width * width);
            if buckets.back().is_none_or(|open| open.start < start) {
                open_bucket(buckets, start);
            }
            if let Some(open) = buckets.back_mut() {
                open.book(now, work);
            }
        }
    }

    /// The tenants that these engines worked for between `from` and `to`, largest share first.
    /// `own` is what was booked in that time for the waiting request itself.
    pub fn blame<'a>(
        logs: impl Iterator<Item = &'a Self>,
        from: Moment,
        to: Moment,
        own: Option<Work>,
    ) -> Vec<Blame> {
        let mut tenants = Tallies::default();
        let mut total: f64 = logs.map(|log| log.add_up(from, to, &mut tenants)).sum();
        if let Some(own) = own
            && let Some(tally) = tenants.get_mut(own.tenant)
        {
            let tokens = own.tokens.min(tally.tokens);
            tally.tokens -= tokens;
            total -= tokens;
            tally.began.count = tally.began.count.saturating_sub(1);
            tally.began.prompt_tokens = tally.began.prompt_tokens.saturating_sub(own.prompt_tokens.into());
        }
        largest(tenants, TENANTS_BLAMED)
            .filter(|(_, tally)| tally.began.count > 0 && tally.tokens > 0.005 * total.max(0.0))
            .map(|(tenant, tally)| Blame {
                tenant,
                share: ((tally.tokens / total).min(1.0) * 1e3).floor() / 1e3,
                requests: u32::try_from(tally.began.count).unwrap_or(u32::MAX),
                mean_prompt_tokens: u32::try_from(tally.began.prompt_tokens / tally.began.count)
                    .unwrap_or(u32::MAX),
            })
            .collect()
    }

    /// Adds this log's work to `tenants`, with every request under `began`, and returns its tokens.
    fn add_up(&self, from: Moment, to: Moment, tenants: &mut Tallies) -> f64 {
        let reaches_back = |buckets: &&VecDeque<Bucket>| {
            buckets.len() < BUCKETS_KEPT || buckets.front().is_some_and(|oldest| oldest.start <= from)
        };
        let [.., widest] = &self.widths;
        let buckets = self.widths.iter().find(reaches_back).unwrap_or(widest);
        let mut total = 0.0;
        let overlapping = buckets.iter().filter(|bucket| bucket.last_booked >= from && bucket.start <= to);
        for (index, bucket) in overlapping.enumerate() {
            let share = bucket.share_between(from, to);
            total += share * bucket.tokens;
            for (tenant, tally) in &bucket.tenants {
                let sum = tenants.entry(tenant.clone()).or_default();
                sum.tokens += share * tally.tokens;
                sum.began.add(tally.began);
                if index == 0 || sum.began.count == 0 {
                    sum.began.add(tally.continued);
                }
            }
        }
        total
    }
}

impl Bucket {
    fn book(&mut self, now: Moment, work: Work) {
        self.last_booked = self.last_booked.max(now);
        self.tokens += work.tokens;
        if !self.tenants.contains_key(work.tenant) {
            if self.tenants.len() == TENANTS_IN_OPEN_BUCKET {
                self.keep_largest(TENANTS_IN_OPEN_BUCKET / 2);
            }
            self.tenants.insert(work.tenant.clone(), Tally::default());
        }
        let Some(tally) = self.tenants.get_mut(work.tenant) else { return };
        tally.tokens += work.tokens;
        let request = Requests { count: 1, prompt_tokens: work.prompt_tokens.into() };
        match work.last_booked {
            None => tally.began.add(request),
            Some(last) if last < self.start => tally.continued.add(request),
            Some(_) => {}
        }
    }

    fn keep_largest(&mut self, count: usize) {
        if self.tenants.len() > count {
            self.tenants = largest(std::mem::take(&mut self.tenants), count).collect();
        }
    }

    fn share_between(&self, from: Moment, to: Moment) -> f64 {
        let span = self.last_booked.seconds_since(self.start);
        if span == 0.0 { 1.0 } else { to.min(self.last_booked).seconds_since(from.max(self.start)) / span }
    }
}

fn open_bucket(buckets: &mut VecDeque<Bucket>, start: Moment) {
    if let Some(closing) = buckets.back_mut() {
        closing.keep_largest(TENANTS_IN_CLOSED_BUCKET);
    }
    if buckets.len() == BUCKETS_KEPT {
        buckets.pop_front();
    }
    buckets.push_back(Bucket { start, last_booked: start, tokens: 0.0, tenants: Tallies::default() });
}

fn largest(tenants: Tallies, count: usize) -> impl Iterator<Item = (Name, Tally)> {
    let mut sorted: Vec<_> = tenants.into_iter().collect();
    sorted.sort_by(|(a_name, a), (b_name, b)| b.tokens.total_cmp(&a.tokens).then_with(|| a_name.cmp(b_name)));
    sorted.into_iter().take(count)
}
