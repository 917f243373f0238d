//! Finds the engine model that best repeats what the engines did with the work that they were sent.
//!
//! Each engine is sent its requests again at the moments of their dispatch, so the gateway's settings play no part,
//! and neither does its guess at how an engine's time was split.

mod drift;
mod excerpt;
mod groups;
mod solve;

use serde::Serialize;
use weir_model::Prices;
use weir_sim::Profile;
use weir_types::HeldBy;

use self::excerpt::Excerpts;
use super::figures::{Occupancy, percentiles};
use super::recording::Recording;
use super::traffic::Traffic;

/// What is taken for a limit that the range never reached: the smaller of vLLM's defaults.
const ASSUMED_SLOTS: f64 = 256.0;
const ASSUMED_STEP_TOKENS: u32 = 2048;
const OTHER_STEP_TOKENS: [u32; 3] = [512, 8192, 16_384];
const COMMON_SLOTS: [u32; 10] = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512];
/// A limit is believed only if it cuts the error to this share.
const CLEARLY_BETTER: f64 = 0.6;
/// Less is asked of a change that sets no limit.
const SOMEWHAT_BETTER: f64 = 0.9;
/// A gate that held this share of requests had found a limit of the engine.
const HELD_SHARE: f64 = 0.02;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitSource {
    /// The range ran into it.
    Reached,
    /// The engine's metrics or settings give it.
    Reported,
    /// The engine reports less, but the range repeats clearly better with this.
    Fitted,
    /// The range stayed under it, so it is a guess.
    Assumed,
    /// It comes from a named profile.
    Given,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Model {
    pub profile: Profile,
    pub slots: LimitSource,
    pub kv: LimitSource,
    /// The most that one engine had at once. `None` for a profile that was given.
    pub peak: Option<Occupancy>,
}

/// Also gives the typical error in one request's time, as a share. `None` without a request to learn from.
pub(super) fn fit(recording: &Recording, traffic: &Traffic) -> Option<(Model, f64)> {
    let excerpts = Excerpts::of(recording, traffic)?;
    let (rows, engines) = (&recording.rows, &recording.engines);
    let peak = Occupancy::of(rows, |_| Some(0.0), 1.0)?;
    let all_streamed = rows.iter().all(|row| !row.outcome.is_whole() || row.ttft.is_some());
    let decoding = Occupancy::of(rows, |row| row.engine_ttft(), 1.0).unwrap_or_default();
    let longest = rows
        .iter()
        .map(|row| f64::from(row.prompt_tokens) + f64::from(row.output_tokens))
        .fold(0.0, f64::max);
    let is_sampled = rows.iter().any(|row| row.weight != 1.0);

    let mut model = Model {
        profile: Profile {
            name: "fitted",
            step_tokens: ASSUMED_STEP_TOKENS.max(4 * peak.requests as u32),
            max_sequences: engines.slots.unwrap_or(ASSUMED_SLOTS.max(2.0 * peak.requests) as u32),
            kv_tokens: engines.kv_size_tokens.map_or(u32::MAX, |size| size as u32),
            context_tokens: u32::MAX,
            ..first_guess(recording)?
        },
        slots: if engines.slots.is_some() { LimitSource::Reported } else { LimitSource::Assumed },
        kv: if engines.kv_size_tokens.is_some() { LimitSource::Reported } else { LimitSource::Assumed },
        peak: Some(peak),
    };
    // Behind a gate that knows a limit, the engine itself hardly ever meets it.
    let most_running = engines
        .most_running
        .into_iter()
        .chain((all_streamed && !is_sampled).then_some(decoding.requests))
        .reduce(f64::max);
    if recording.held_share(Some(HeldBy::Slots)) > HELD_SHARE {
        model.profile.max_sequences = engines.slots.unwrap_or(most_running.unwrap_or(peak.requests) as u32);
        model.slots = LimitSource::Reached;
    }
    if recording.held_share(Some(HeldBy::KvCache)) > HELD_SHARE {
        let held = if all_streamed { decoding.tokens } else { peak.tokens };
        model.profile.kv_tokens =
            engines.kv_size_tokens.map_or(held.max(longest + 1.0) as u32, |_| model.profile.kv_tokens);
        model.kv = LimitSource::Reached;
    }

    let start = model.profile;
    let mut best = solve::costs(&excerpts, start);
    let mut consider = |candidates: Vec<u32>, set: fn(&mut Profile, u32), better_share: f64| {
        let refit = |value| {
            let mut profile = best.profile;
            set(&mut profile, value);
            solve::costs(&excerpts, profile)
        };
        let tried = candidates.into_iter().filter(|_| !best.is_close()).map(refit);
        let better = tried
            .min_by(|a, b| a.loss.total_cmp(&b.loss))
            .filter(|found| found.loss < better_share * best.loss);
        better.map(|better| best = better).is_some()
    };
    let mut slots = most_running.map_or(COMMON_SLOTS.to_vec(), |most| vec![most as u32]);
    slots.retain(|&slots| f64::from(slots) < peak.requests && slots != start.max_sequences);
    let fullest = if all_streamed {
        vec![decoding.tokens * 0.95]
    } else {
        [0.8, 0.55, 0.35].map(|share| share * peak.tokens).into()
    };
    let sizes = fullest.into_iter().filter(|&size| engines.kv_size_tokens.is_none() && size > longest);
    if consider(slots, |profile, slots| profile.max_sequences = slots, CLEARLY_BETTER) {
        model.slots = LimitSource::Reached;
    }
    if consider(
        sizes.map(|size| size as u32).collect(),
        |profile, tokens| profile.kv_tokens = tokens,
        CLEARLY_BETTER,
    ) {
        model.kv = LimitSource::Reached;
    }
    // More in the cache than it holds can mean that prompts shared blocks, and did not say so.
    let needed = decoding.tokens.max(longest + 1.0);
    let larger = engines.kv_size_tokens.filter(|size| *size < needed).map(|_| needed as u32);
    if consider(Vec::from_iter(larger), |profile, tokens| profile.kv_tokens = tokens, CLEARLY_BETTER) {
        model.kv = LimitSource::Fitted;
    }
    let budgets = OTHER_STEP_TOKENS.into_iter().filter(|&tokens| f64::from(tokens) > 2.0 * peak.requests);
    consider(
        budgets.filter(|&tokens| f64::from(tokens / 4) < longest).collect(),
        |profile, tokens| profile.step_tokens = tokens,
        SOMEWHAT_BETTER,
    );

    let (mut profile, mut error) = (best.profile, excerpts.typical_error(best.profile));
    if !best.is_close() {
        let split = solve::costs(&excerpts, with_prefill_step(profile, excerpts.new_prompt_tokens));
        let split_error = excerpts.typical_error(split.profile);
        if split.loss < best.loss && split_error < SOMEWHAT_BETTER * error {
            (profile, error) = (split.profile, split_error);
        }
    }
    Some((Model { profile: drift::with_drift(&excerpts, profile, error), ..model }, error))
}

/// Moves half the cost of an average prompt from its tokens to its step.
fn with_prefill_step(mut profile: Profile, prompt_tokens: f64) -> Profile {
    profile.prices.prompt_token /= 2.0;
    Profile { prefill_step_seconds: profile.prices.prompt_token * prompt_tokens, ..profile }
}

/// On the fast side, since an engine that is too slow drowns, and then says little about which cost is wrong.
fn first_guess(recording: &Recording) -> Option<Profile> {
    let whole = recording.rows.iter().filter(|row| row.outcome.is_whole());
    let low =
        |of: fn(&super::recording::Row) -> f64| percentiles(whole.clone().map(|row| (of(row), 1.0)), [0.1]);
    let [step] = low(|row| row.in_engine / f64::from(row.output_tokens.max(1)))?;
    let [prompt_token] = low(|row| {
        row.engine_ttft().unwrap_or(row.in_engine / 20.0)
            / f64::from((row.prompt_tokens - row.cached_tokens).max(1))
    })?;
    // Tokenising can be told from prefill only where most of a prompt needs the one and not the other.
    let mostly_cached = whole.clone().filter(|row| row.cached_tokens > row.prompt_tokens / 2);
    let for_each_token =
        mostly_cached.filter_map(|row| Some((row.engine_ttft()? / f64::from(row.prompt_tokens), 1.0)));
    let intake_token_seconds = percentiles(for_each_token, [0.1]).map_or(0.0, |[seconds]| 0.5 * seconds);
    let [context] = percentiles(whole.map(|row| (f64::from(row.prompt_tokens.max(1)), 1.0)), [0.5])?;
    let step = step.max(1e-5);
    let prompt_token = 0.5 * prompt_token.max(1e-8);
    Some(Profile {
        prices: Prices {
            step: 0.5 * step,
            output_token: prompt_token + 0.001 * step,
            held_token: 0.001 * step / context,
            prompt_token,
            pair: prompt_token / solve::TYPICAL_DOUBLING_TOKENS,
        },
        intake_seconds: 0.05 * step,
        intake_token_seconds,
        ..Profile::A100
    })
}
