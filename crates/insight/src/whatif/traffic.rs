//! The load that was offered, and that load multiplied.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use weir_sim::{CommonPrefix, Job};
use weir_types::{Moment, Name, Outcome, Route};

use super::recording::{Caller, Recording, Row};
use super::sessions::{self, LAST_COMMON_BLOCK, Turn};

/// A copy of the traffic is turned round within windows of at most this, which keeps both bursts and slow tides.
const WINDOW_SECONDS: f64 = 300.0;
/// The ledger samples within one flush, so that is how near a row is to the requests that it stands for.
const SAMPLE_SPREAD_SECONDS: f64 = 0.2;
/// A copy of a session starts up to this share of a window later.
const SESSION_SHIFT_SHARE: f64 = 0.1;
const BORROWING_TRIES: usize = 50;
/// A request is drawn again from this many on either side, so that a spell of long ones stays one.
const NEIGHBOURS: usize = 25;

#[derive(Debug, Clone)]
pub(super) struct Offer {
    pub job: Job,
    pub caller: usize,
    pub leaves_after: Option<Duration>,
    /// The row that it stands for, if it was recorded.
    pub row: Option<usize>,
    /// Whether it only stands in for a request that sampling left out.
    pub is_stand_in: bool,
    pub turn: Option<Turn>,
}

impl Offer {
    fn has_own_prefix(&self) -> bool {
        !self.job.prefix.blocks.is_empty() && !self.job.prefix.is_common()
    }
}

#[derive(Debug, Clone)]
pub(super) struct Traffic {
    /// In order of arrival.
    pub offers: Vec<Offer>,
    /// Turns that were not recorded, which come only if a replay gets through their sessions early.
    sequels: Vec<Offer>,
    pub callers: Vec<Caller>,
    pub seconds: f64,
    /// Prompt tokens that no earlier request had.
    pub new_prompt_tokens: f64,
}

impl Traffic {
    pub fn of_trace(jobs: Vec<Job>, class: &Name) -> Self {
        let caller = |route: Route| Caller {
            tenant: "default".into(),
            class: class.clone(),
            user: None,
            model: None,
            route,
            streamed: route.generates(),
        };
        let mut known: HashSet<u64> = HashSet::new();
        let mut new_tokens = |job: &Job| {
            let reused = job.whole_blocks().iter().filter(|&&id| !known.insert(id)).count();
            f64::from(job.prompt_tokens) - reused as f64 * f64::from(job.prefix.block_tokens)
        };
        let new_prompt_tokens = jobs.iter().map(&mut new_tokens).sum();
        let offer = |job: Job| Offer {
            caller: usize::from(job.output_tokens == 0),
            job,
            leaves_after: None,
            row: None,
            is_stand_in: false,
            turn: None,
        };
        let callers = vec![caller(Route::Chat), caller(Route::Embeddings)];
        Self::new(jobs.into_iter().map(offer).collect(), callers, new_prompt_tokens)
    }

    pub fn of_recording(recording: &Recording) -> Self {
        let Recording { rows, callers, .. } = recording;
        let mut random = Rng::with_seed(1);
        let answers = Answers::of(recording);
        let mut prefixes = CommonPrefix::new(rows.iter().map(|row| row.cached_tokens).max().unwrap_or(0));
        let spread = SAMPLE_SPREAD_SECONDS.max(4.0 * recording.range.seconds() / rows.len() as f64);
        let (mut offers, mut owed, mut new_prompt_tokens) = (Vec::new(), 0.5, 0.0);
        for (place, row) in rows.iter().enumerate() {
            // A request that was not served says nothing of its length or its cached part.
            let (output_tokens, cached_tokens) = match row.outcome.is_whole() {
                true => (row.output_tokens, row.cached_tokens),
                false => answers.borrow(row, &callers[row.caller], &mut random),
            };
            let output_tokens = if callers[row.caller].route.generates() { output_tokens.max(1) } else { 0 };
            let job =
                Job { prefix: prefixes.of(cached_tokens), ..Job::new(row.prompt_tokens, output_tokens) };
            let leaves_after = (row.outcome == Outcome::ClientGone)
                .then(|| Moment::from_seconds(row.total()) - Moment::START);
            owed += row.weight;
            for copy in 0..owed as usize {
                let shift = if copy == 0 { 0.0 } else { spread * (random.f64() - 0.5) };
                let job = Job { arrival: Moment::from_seconds(row.arrival + shift), ..job.clone() };
                offers.push(Offer {
                    job,
                    caller: row.caller,
                    leaves_after,
                    row: Some(place),
                    is_stand_in: copy > 0,
                    turn: None,
                });
                new_prompt_tokens += f64::from(row.prompt_tokens - cached_tokens);
            }
            owed = owed.fract();
        }
        let mut traffic = Self::new(offers, callers.clone(), new_prompt_tokens);
        let read_again = sessions::link(&mut traffic.offers, rows);
        traffic.sequels = sessions::sequels(&traffic.offers, rows, traffic.seconds);
        Self { new_prompt_tokens: (new_prompt_tokens - read_again).max(0.0), ..traffic }
    }

    fn new(mut offers: Vec<Offer>, callers: Vec<Caller>, new_prompt_tokens: f64) -> Self {
        offers.sort_by_key(|offer| offer.job.arrival);
        let span = offers.last().map_or(0.0, |last| last.job.arrival.seconds());
        let seconds = span * offers.len() as f64 / (offers.len() as f64 - 1.0).max(1.0);
        Self { offers, sequels: Vec::new(), callers, seconds, new_prompt_tokens }
    }

    /// What another range like this one could have held: each request is replaced by one of its neighbours.
    pub fn redrawn(&self, seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let redraw = |(place, offer): (usize, &Offer)| {
            let near = place.saturating_sub(NEIGHBOURS)..(place + NEIGHBOURS + 1).min(self.offers.len());
            let mut drawn = self.offers[random.usize(near)].clone();
            drawn.job.arrival = offer.job.arrival;
            // Twice the same prompt of a trace would be a cache hit that never was.
            if offer.has_own_prefix() || drawn.has_own_prefix() { offer.clone() } else { drawn }
        };
        Self {
            offers: self.offers.iter().enumerate().map(redraw).collect(),
            sequels: self.sequels.clone(),
            callers: self.callers.clone(),
            ..*self
        }
    }

    /// `load` times as many callers, each as bursty as these. The first copy of seed 0 is the traffic itself.
    pub fn multiplied(&self, load: f64, seed: u64) -> Vec<Offer> {
        let mut random = Rng::with_seed(seed);
        let window = self.seconds / (self.seconds / WINDOW_SECONDS).ceil();
        let mut offers = Vec::with_capacity((self.offers.len() as f64 * load) as usize);
        // An agent is kept or left out whole.
        let (mut units, mut of_agent) = (0, HashMap::new());
        let mut next_unit = || (units, units += 1).0;
        let unit = |offer: &Offer| match offer.turn {
            Some(turn) => *of_agent.entry(turn.agent).or_insert_with(&mut next_unit),
            None => next_unit(),
        };
        let unit_of: Vec<usize> = self.offers.iter().chain(&self.sequels).map(unit).collect();
        for copy in 0..load.ceil() as u64 {
            let kept_share = (load - copy as f64).min(1.0);
            let turn = if copy == 0 { 0.0 } else { window * random.f64() };
            let salt = random.u64(..);
            let mut kept = vec![true; units];
            kept[(units as f64 * kept_share).round() as usize..].fill(false);
            random.shuffle(&mut kept);
            let mut salted: HashMap<*const [u64], Arc<[u64]>> = HashMap::new();
            for (offer, _) in
                self.offers.iter().chain(&self.sequels).zip(&unit_of).filter(|(_, unit)| kept[**unit])
            {
                let mut offer = offer.clone();
                let at = offer.job.arrival.seconds();
                match &mut offer.turn {
                    _ if copy == 0 => {}
                    // Its turns must keep their order.
                    Some(turn) => {
                        turn.agent ^= salt;
                        let shift = SESSION_SHIFT_SHARE * window * Rng::with_seed(turn.agent).f64();
                        offer.job.arrival = Moment::from_seconds(at + shift);
                    }
                    None => {
                        offer.job.arrival =
                            Moment::from_seconds(at - at % window + (at % window + turn) % window)
                    }
                }
                // Other callers have other conversations.
                if copy > 0 && offer.has_own_prefix() {
                    let is_common = |id: u64| offer.turn.is_some() && id <= LAST_COMMON_BLOCK;
                    let blocks = &offer.job.prefix.blocks;
                    let other =
                        || blocks.iter().map(|&id| if is_common(id) { id } else { id ^ salt }).collect();
                    offer.job.prefix.blocks =
                        Arc::clone(salted.entry(Arc::as_ptr(blocks)).or_insert_with(other));
                }
                offers.push(offer);
            }
        }
        offers
    }
}

/// Whole answers, from which others borrow what they could not tell.
struct Answers<'a> {
    by_tenant: HashMap<&'a Name, Vec<&'a Row>>,
    all: Vec<&'a Row>,
}

impl<'a> Answers<'a> {
    fn of(recording: &'a Recording) -> Self {
        let all: Vec<_> =
            recording.rows.iter().filter(|row| row.outcome.is_whole() && row.output_tokens > 0).collect();
        let mut by_tenant: HashMap<_, Vec<_>> = HashMap::new();
        all.iter()
            .for_each(|&row| by_tenant.entry(&recording.callers[row.caller].tenant).or_default().push(row));
        Self { by_tenant, all }
    }

    /// The output and cached tokens of an answer that is longer than `row` got, and its own tenant's if there is one.
    fn borrow(&self, row: &Row, caller: &Caller, random: &mut Rng) -> (u32, u32) {
        let lenders = self.by_tenant.get(&caller.tenant).unwrap_or(&self.all);
        let mut drawn = (0..BORROWING_TRIES).filter_map(|_| random.choice(lenders));
        drawn.find(|lender| lender.output_tokens > row.output_tokens).map_or(
            (row.output_tokens + 1, 0),
            |lender| {
                let cached_share = f64::from(lender.cached_tokens) / f64::from(lender.prompt_tokens.max(1));
                (lender.output_tokens, (cached_share * f64::from(row.prompt_tokens)) as u32)
            },
        )
    }
}
