//! Replays an incident with each change that might help, and ranks the changes by what they do for those harmed.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_ledger::{Dimension, Range, Selection};
use weir_types::Name;

use super::change::{Change, as_toml, still_to_make};
use super::{Diagnosis, Finding};
use crate::whatif::{Archive, Experience, Recording, Replay};

/// The replay's gateway learns its engine in this time, and the fit sees it under a lighter load.
const WARM_UP: Duration = Duration::from_mins(1);
const LONGEST_STRETCH: Duration = Duration::from_mins(10);
const MOST_REQUESTS: u32 = 20_000;
/// How near the unchanged replay must come to what happened, for any other to be believed.
const MOST_SHARE_ERROR: f64 = 0.15;
const MOST_TIME_FACTOR: f64 = 1.5;
/// A remedy must win this share of requests, or lose none and take this share off the p95.
const LEAST_SHARE_GAIN: f64 = 0.05;
const LEAST_TIME_GAIN: f64 = 0.2;
/// In shares of requests: what all of the p95 is worth, and what a replica or one more setting must win to be preferred.
const TIME_WORTH: f64 = 0.25;
const REPLICA_COST: f64 = 0.1;
const SETTING_COST: f64 = 0.01;
const MOST_REMEDIES: usize = 4;

/// Each field is described in `docs/output.md`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Advice {
    /// How those who were harmed really fared.
    pub recorded: Option<Outlook>,
    /// Best first. Every figure in them is simulated.
    pub remedies: Vec<Remedy>,
    /// Those that were tried and did not help.
    pub useless: Vec<Change>,
    /// Why nothing could be tried.
    pub declined: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Outlook {
    pub within_objective_share: f64,
    pub p95_total_ms: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remedy {
    /// What to do, in sentences.
    pub text: String,
    pub changes: Vec<Change>,
    pub config: Option<String>,
    /// In all, if the remedy is to add some.
    pub replicas: Option<u32>,
    pub predicted: Outlook,
    pub side_effect: Option<SideEffect>,
}

/// What a remedy costs the tenant whose work caused the incident.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SideEffect {
    pub tenant: Name,
    pub finishes_later_ms: f64,
    /// Of its requests, how many more go unanswered.
    pub unanswered_share: f64,
}

/// `None` if nobody was slowed, so that there is nothing to replay.
pub fn stretch_to_replay<A: Archive>(
    archive: &A,
    diagnosis: &Diagnosis,
) -> Option<Result<Recording, A::Error>> {
    diagnosis.harmed.first()?;
    let judged = judged(diagnosis);
    let Range { from, to } = judged.widened(WARM_UP);
    let mut selection = Selection::between(from, to);
    selection
        .filters
        .extend(diagnosis.filters.get(&Dimension::Model).map(|it| (Dimension::Model, it.clone())));
    Some(Recording::read_start(archive, &selection, Timestamp::now(), Some(MOST_REQUESTS)))
}

fn judged(diagnosis: &Diagnosis) -> Range {
    let Range { from, to } = diagnosis.incident.unwrap_or(diagnosis.range);
    Range { from, to: to.min(from.checked_add(LONGEST_STRETCH).unwrap_or(to)) }
}

/// Takes seconds. It also takes back the findings' advice that the replay shows to be useless.
pub fn advise(diagnosis: &mut Diagnosis, recording: &Recording) {
    let advice = try_remedies(diagnosis, recording)
        .unwrap_or_else(|declined| Advice { declined: Some(declined), ..Advice::default() });
    for finding in &mut diagnosis.findings {
        finding
            .set_changes(finding.changes.iter().filter(|it| !advice.useless.contains(it)).cloned().collect());
    }
    diagnosis.advice = Some(advice);
}

fn try_remedies(diagnosis: &Diagnosis, recording: &Recording) -> Result<Advice, String> {
    let replay = Replay::fit(recording, judged(diagnosis)).map_err(|problem| problem.to_string())?;
    let is_harmed = |tenant: &Name, class: &Name| {
        diagnosis.harmed.iter().any(|it| it.tenant == *tenant && it.class == *class)
    };
    let culprit = diagnosis.findings.iter().find_map(Finding::culprit);
    let culprit = culprit.filter(|name| diagnosis.harmed.iter().all(|it| it.tenant != **name));
    let is_culprit = |tenant: &Name, _: &Name| Some(tenant) == culprit;

    let unchanged = replay.play(&replay.config, replay.replicas);
    let both = replay.recorded().experience(is_harmed).zip(unchanged.experience(is_harmed));
    let (recorded, before) = both.filter(|(recorded, replayed)| is_near(recorded, replayed)).ok_or(
        "a replay does not repeat what happened, as when an engine is faulty or has traffic that the ledger lacks",
    )?;
    let culprit_before = unchanged.experience(is_culprit);
    let try_one = |changes: Vec<Change>, replicas: Option<u32>| {
        let mut config = replay.config.clone();
        changes.iter().for_each(|change| change.apply(&mut config));
        let run = replay.play(&config, replicas.unwrap_or(replay.replicas));
        let after = run.experience(is_harmed)?;
        let side_effect =
            culprit.zip(culprit_before).zip(run.experience(is_culprit)).map(|((name, before), after)| {
                let ends = after.last_end_seconds.zip(before.last_end_seconds);
                SideEffect {
                    tenant: name.clone(),
                    finishes_later_ms: ends.map_or(0.0, |(after, before)| (after - before) * 1e3),
                    unanswered_share: (before.answered_share - after.answered_share).max(0.0),
                }
            });
        let added = replicas.map_or(0, |replicas| replicas - replay.replicas);
        let cost = REPLICA_COST * f64::from(added) / f64::from(replay.replicas)
            + SETTING_COST * changes.len() as f64;
        let steps =
            changes.iter().map(Change::advice).chain(replicas.map(|count| format!("Run {count} replicas.")));
        let text = Vec::from_iter(steps).join(" ");
        let remedy = Remedy {
            text,
            config: as_toml(&changes),
            changes,
            replicas,
            predicted: after.into(),
            side_effect,
        };
        Some((gain(&recorded, &after).and(gain(&before, &after))? - cost, remedy))
    };

    let candidates = candidates(diagnosis, culprit, &replay);
    let mut helpful: Vec<_> =
        candidates.iter().filter_map(|changes| try_one(changes.clone(), None)).collect();
    let helps = |change: &&Change| helpful.iter().any(|(_, remedy)| remedy.changes.contains(change));
    let useless = distinct(candidates.iter().flatten().filter(|change| !helps(change)).cloned());
    let counts =
        distinct([1.25, 1.5, 2.0, 3.0].map(|times| (times * f64::from(replay.replicas)).ceil() as u32));
    let by_score = |a: &(f64, Remedy), b: &(f64, Remedy)| b.0.total_cmp(&a.0);
    helpful.extend(counts.into_iter().filter_map(|count| try_one(Vec::new(), Some(count))).min_by(by_score));
    helpful.sort_by(by_score);

    // One that takes more than a better one is no choice.
    let mut remedies: Vec<Remedy> = Vec::new();
    for (_, remedy) in helpful {
        let is_part = |better: &Remedy| {
            better.replicas == remedy.replicas && better.changes.iter().all(|it| remedy.changes.contains(it))
        };
        if remedies.len() < MOST_REMEDIES && !remedies.iter().any(is_part) {
            remedies.push(remedy);
        }
    }
    Ok(Advice { recorded: Some(recorded.into()), remedies, useless, declined: None })
}

/// The findings' changes one by one, by finding and all together, and the culprit's move to the batch class.
fn candidates(diagnosis: &Diagnosis, culprit: Option<&Name>, replay: &Replay<'_>) -> Vec<Vec<Change>> {
    let advised = diagnosis.findings.iter().map(|finding| finding.changes.clone());
    let single = advised.clone().flatten().map(|change| vec![change]);
    let demoted = culprit.map(|tenant| vec![Change::BatchClass { tenant: tenant.clone() }]);
    let all = distinct(advised.clone().flatten());
    let lists = single.chain(demoted).chain(advised).chain([all]).chain([vec![Change::StopObserving]]);
    distinct(lists.map(|changes| still_to_make(changes, Some(&replay.config))).filter(|changes| {
        // A replay plays no result cache.
        !changes.contains(&Change::ResultCache)
            && changes.iter().any(|change| !diagnosis.in_force.contains(change))
    }))
}

/// In their order. A change has a float, and so no hash.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().fold(Vec::new(), |mut kept, item| {
        kept.extend(Some(item).filter(|item| !kept.contains(item)));
        kept
    })
}

fn is_near(recorded: &Experience, replayed: &Experience) -> bool {
    let times = recorded.p95_total_ms.zip(replayed.p95_total_ms);
    (recorded.within_objective_share - replayed.within_objective_share).abs() <= MOST_SHARE_ERROR
        && times.is_none_or(|(a, b)| a.max(b) <= MOST_TIME_FACTOR * a.min(b))
}

/// `None` unless it clearly helps.
fn gain(before: &Experience, after: &Experience) -> Option<f64> {
    let share = after.within_objective_share - before.within_objective_share;
    let time =
        after.p95_total_ms.zip(before.p95_total_ms).map_or(0.0, |(after, before)| 1.0 - after / before);
    (share >= LEAST_SHARE_GAIN || share >= 0.0 && time >= LEAST_TIME_GAIN)
        .then_some(share + TIME_WORTH * time.max(0.0))
}

impl From<Experience> for Outlook {
    fn from(Experience { within_objective_share, p95_total_ms, .. }: Experience) -> Self {
        Self { within_objective_share, p95_total_ms }
    }
}
