//! Makes a recording's turns into sessions again: each prompt extends the last, and is sent a pause after its answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use weir_sim::{Job, Prefix};
use weir_types::Moment;

use super::figures::percentiles;
use super::recording::Row;
use super::traffic::Offer;

/// In the longest prompt. More would be more exact, and slow every replay.
const MOST_BLOCKS: u32 = 256;
const LEAST_BLOCK_TOKENS: u32 = 32;
/// A turn that repeats this much of the one before is taken to repeat it all, since the record has only an estimate.
const WHOLE_SHARE: f64 = 0.9;
/// For one session that the range's end cut off, and for all of them.
const MOST_SEQUEL_TURNS: [usize; 2] = [200, 100_000];

/// Blocks up to this are the start that all sessions share.
pub(super) const LAST_COMMON_BLOCK: u64 = MOST_BLOCKS as u64;

#[derive(Debug, Clone, Copy)]
pub(super) struct Turn {
    /// One agent goes through one session after another.
    pub agent: u64,
    pub starts_session: bool,
    /// After the end of the turn before. `None` for one that comes at its recorded time.
    pub pause: Option<Duration>,
    pub calls_tool: bool,
}

/// `offers` are in order of arrival. Returns how many tokens were read again, which an ample cache would have spared.
pub(super) fn link(offers: &mut [Offer], rows: &[Row]) -> f64 {
    let mut sessions: BTreeMap<usize, Vec<(usize, &Row)>> = BTreeMap::new();
    for (place, offer) in offers.iter().enumerate().filter(|(_, offer)| !offer.is_stand_in) {
        let Some(row) = offer.row.map(|row| &rows[row]) else { continue };
        row.session.into_iter().for_each(|session| sessions.entry(session).or_default().push((place, row)));
    }
    // Among agents, a lone request starts as they do. Elsewhere it is a plain request.
    let is_mostly_turns = sessions.values().map(Vec::len).sum::<usize>() > 2 * sessions.len();
    sessions.retain(|_, turns| is_mostly_turns || turns.len() > 1);
    let all = || sessions.values().flatten().map(|(_, row)| *row);
    let longest = all().map(|row| row.prompt_tokens).max().unwrap_or(0);
    let block_tokens = longest.div_ceil(MOST_BLOCKS).max(LEAST_BLOCK_TOKENS);
    let firsts = all().filter(|row| row.is_first_turn).map(|row| (row.cached_tokens.into(), 1.0));
    let common_blocks = percentiles(firsts, [0.75]).map_or(0, |[tokens]| tokens as u32 / block_tokens);

    let (mut random, mut read_again) = (Rng::with_seed(2), 0.0);
    let successions = successions(&sessions);
    for (session, turns) in &sessions {
        let (agent, first_pause) = successions.get(session).map_or((*session, None), |it| (it.0, Some(it.1)));
        let mut blocks: Vec<u64> = (1..=common_blocks.into()).collect();
        let mut before: Option<&Row> = None;
        // Turns that only add to the prompt share one list of blocks, of which each uses a start.
        for run in turns.chunk_by(|(_, a), (_, b)| shared_tokens(a, b) == a.prompt_tokens) {
            let kept = before.map_or(u32::MAX, |before| shared_tokens(before, run[0].1) / block_tokens);
            blocks.truncate(kept.max(common_blocks) as usize);
            let length = (run[run.len() - 1].1.prompt_tokens / block_tokens) as usize;
            blocks.resize_with(length.max(blocks.len()), || random.u64(LAST_COMMON_BLOCK + 1..1 << 60));
            let shared: Arc<[u64]> = blocks.as_slice().into();
            for &(place, row) in run {
                let offer = &mut offers[place];
                offer.job.prefix = Prefix { block_tokens, blocks: Arc::clone(&shared) };
                offer.job.precached_tokens = before.map_or(row.cached_tokens, |_| 0);
                let pause = before.map_or(first_pause, |before| pause_between(before, row));
                let (agent, starts_session) = (agent as u64, before.is_none());
                offer.turn = Some(Turn { agent, starts_session, pause, calls_tool: row.calls_tool });
                let repeated = before.map_or(0, |before| shared_tokens(before, row));
                read_again += f64::from(repeated.saturating_sub(row.cached_tokens));
                before = Some(row);
            }
        }
    }
    read_again
}

fn pause_between(before: &Row, row: &Row) -> Option<Duration> {
    // An answer's last byte and the next request can be recorded a hair out of order.
    let seconds = Some(row.arrival - before.arrival - before.total()).filter(|seconds| *seconds > -0.1)?;
    Duration::try_from_secs_f64(seconds.max(0.0)).ok()
}

/// An agent that has been silent for longer is taken to have finished.
fn long_pause_seconds(pauses: impl Iterator<Item = Duration>) -> Option<f64> {
    percentiles(pauses.map(|pause| (pause.as_secs_f64(), 1.0)), [0.9]).map(|[seconds]| seconds)
}

/// The sessions that began as soon after another's end as turns follow each other, with their agent and that pause.
///
/// So it is with a compacted history, or an agent that takes its next task. A quicker engine would bring them sooner.
fn successions(sessions: &BTreeMap<usize, Vec<(usize, &Row)>>) -> BTreeMap<usize, (usize, Duration)> {
    let pairs = sessions.values().flat_map(|turns| turns.windows(2));
    let pauses = pairs.filter_map(|pair| pause_between(pair[0].1, pair[1].1));
    let Some(long_pause) = long_pause_seconds(pauses) else { return BTreeMap::new() };
    let mut by_start = Vec::from_iter(sessions.iter().map(|(session, turns)| (*session, turns[0].1)));
    by_start.sort_by(|a, b| a.1.arrival.total_cmp(&b.1.arrival));
    // By caller, and the time at which the last turn ended.
    let mut ends = BTreeMap::<(usize, Moment, usize), &Row>::new();
    let mut successions = BTreeMap::new();
    for (session, first) in by_start {
        let [from, to] =
            [-1.1 * long_pause, 0.1].map(|by| Moment::from_seconds((first.arrival + by).max(0.0)));
        let ended = ends.range((first.caller, from, 0)..(first.caller, to, 0)).next().map(|(key, _)| *key);
        let succession = ended.and_then(|key| Some((key.2, pause_between(ends.remove(&key)?, first)?)));
        successions.extend(succession.map(|it| (session, it)));
        let (agent, turns) = (succession.map_or(session, |it| it.0), &sessions[&session]);
        let last = turns[turns.len() - 1].1;
        if last.outcome.is_whole() {
            ends.insert((last.caller, Moment::from_seconds(last.arrival + last.total()), agent), last);
        }
    }
    successions
}

fn shared_tokens(before: &Row, row: &Row) -> u32 {
    // A turn that reached no engine has no figures for the cache.
    let is_whole = row.backend.is_none()
        || before.backend.is_none()
        || f64::from(row.repeated_tokens) >= WHOLE_SHARE * f64::from(before.prompt_tokens);
    if is_whole { before.prompt_tokens } else { row.repeated_tokens }.min(row.prompt_tokens)
}

/// Further turns for the agents that were still going when the range ended, each like some turn that was recorded.
/// A replay that serves them sooner would otherwise run out of work, and seem to have room to spare.
pub(super) fn sequels(offers: &[Offer], rows: &[Row], seconds: f64) -> Vec<Offer> {
    let (mut last_turns, mut examples) = (BTreeMap::<u64, &Offer>::new(), Vec::new());
    for (offer, turn) in offers.iter().filter_map(|offer| Some((offer, offer.turn?))) {
        let before = last_turns.insert(turn.agent, offer).filter(|_| turn.pause.is_some());
        let kept = before.map(|before| if turn.starts_session { 0 } else { before.job.prompt_tokens });
        let added = kept.and_then(|tokens| offer.job.prompt_tokens.checked_sub(tokens));
        examples.extend(added.map(|tokens| (tokens, offer.job.output_tokens, turn)));
    }
    let Some(long_pause) = long_pause_seconds(examples.iter().filter_map(|(.., turn)| turn.pause)) else {
        return Vec::new();
    };
    let longest =
        offers.iter().filter(|it| it.turn.is_some()).map(|it| it.job.prompt_tokens).max().unwrap_or(0);
    // A turn that is still open is in no ledger yet, so the range is whole only up to a long turn before its last answer.
    let latest = |of: fn(&Row) -> f64| rows.iter().map(of).fold(0.0, f64::max);
    let whole_until = seconds.min(latest(|row| row.arrival + row.total()) - latest(Row::total));
    last_turns.retain(|_, last| {
        last.row.is_some_and(|row| rows[row].arrival + rows[row].total() + long_pause >= whole_until)
    });
    let turns = MOST_SEQUEL_TURNS[0].min(MOST_SEQUEL_TURNS[1] / last_turns.len().max(1));
    let (mut random, mut sequels) = (Rng::with_seed(3), Vec::new());
    for (agent, last) in last_turns {
        let block_tokens = last.job.prefix.block_tokens;
        let extended = |start: &[u64], random: &mut Rng| {
            let mut blocks = start.to_vec();
            blocks.resize_with((longest / block_tokens) as usize, || {
                random.u64(LAST_COMMON_BLOCK + 1..1 << 60)
            });
            Prefix { block_tokens, blocks: blocks.into() }
        };
        let (mut prefix, mut prompt_tokens) =
            (extended(last.job.whole_blocks(), &mut random), last.job.prompt_tokens);
        for _ in 0..turns {
            let (added, output_tokens, turn) = examples[random.usize(..examples.len())];
            if turn.starts_session {
                let common = prefix.blocks.partition_point(|id| *id <= LAST_COMMON_BLOCK);
                (prefix, prompt_tokens) = (extended(&prefix.blocks[..common], &mut random), 0);
            }
            prompt_tokens = prompt_tokens.saturating_add(added).min(longest);
            sequels.push(Offer {
                job: Job { prefix: prefix.clone(), ..Job::new(prompt_tokens, output_tokens) },
                caller: last.caller,
                leaves_after: None,
                row: None,
                is_stand_in: true,
                turn: Some(Turn { agent, ..turn }),
            });
        }
    }
    sequels
}
