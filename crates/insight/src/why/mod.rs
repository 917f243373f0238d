//! One request: where its time went, how it ended, and what was going on around it.

mod own;
mod render;
mod words;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_ledger::{Dimension, Effort, Error, Kind, LengthEdges, Percentiles, Range, Reader, Selection};
use weir_types::{EngineSample, Freshness, HeldBy, Name, Phase, Record, ServiceEvent};

pub use self::own::for_its_caller;

/// A phase is marked when it takes more of the total than this.
const MARKED_SHARE: f64 = 0.2;
/// How far from the request to look for peers and events.
const NEIGHBOURHOOD: Duration = Duration::from_mins(15);
/// A sample further from the moment is stale, and one further than `SAMPLE_REACH` is not shown.
const FRESH_WITHIN: Duration = Duration::from_secs(20);
const SAMPLE_REACH: Duration = Duration::from_mins(5);
/// Of all backends together. If that thins them, those within `SAMPLE_AT_HAND` are still seen.
const MAX_SAMPLES: u32 = 5000;
const SAMPLE_AT_HAND: Duration = Duration::from_secs(1);
const MAX_ENGINES: usize = 4;
const MAX_ROWS_AHEAD: u32 = 2000;
const MAX_EVENTS: usize = 8;

/// Its `Display` is the text for a terminal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Why {
    #[serde(flatten)]
    pub record: Record,
    /// How it ended, or where it is now, in a sentence.
    pub ending: String,
    /// What it waited for and who it waited behind, in a few sentences.
    pub explanation: Vec<String>,
    /// Those over 20% of the total.
    pub marked_phases: Vec<Phase>,
    /// The middle of its longest phase, or the present if it has not ended.
    pub engines_at: Timestamp,
    /// Its backend, or a few of them all if it had none.
    pub engines: Vec<EngineView>,
    pub events: Vec<ServiceEvent>,
    /// `None` if no other request was like it.
    pub peers: Option<Peers>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EngineView {
    pub backend: Name,
    /// Stale also when the nearest sample is too far from the moment.
    pub freshness: Freshness,
    pub sample: Option<EngineSample>,
}

/// Whole answers like it, itself included, from within 15 minutes of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Peers {
    pub alike_in: BTreeMap<Dimension, String>,
    pub kind: Kind,
    pub ttft_ms: Option<Percentiles>,
    pub tpot_ms: Option<Percentiles>,
    pub total_ms: Percentiles,
}

impl Why {
    /// What the record alone can tell.
    pub fn of(record: Record) -> Self {
        let is_marked = |phase: &Phase| record.phases.get(*phase) > MARKED_SHARE * record.total_ms;
        Self {
            ending: words::ending(&record),
            explanation: words::waiting(&record)
                .into_iter()
                .chain(words::blame(&record))
                .chain(words::slowing(&record))
                .chain(words::decode_blame(&record))
                .chain(words::eviction(&record))
                .collect(),
            marked_phases: Phase::ALL.into_iter().filter(is_marked).collect(),
            engines_at: telling_moment(&record),
            engines: Vec::from_iter(record.backend.clone().map(|backend| EngineView {
                backend,
                freshness: Freshness::Missing,
                sample: None,
            })),
            events: Vec::new(),
            peers: None,
            record,
        }
    }

    /// Adds what the ledger knows of the engines and of other requests.
    pub fn in_context(mut self, reader: &Reader, now: Timestamp) -> Result<Self, Error> {
        let engines = engines(reader, self.record.backend.as_deref(), self.engines_at)?;
        if !engines.is_empty() {
            self.engines = engines;
        }
        self.explanation.extend(words::sessions_ahead(&sessions_ahead(reader, &self.record)?));
        let around = Range::of(&self.record).widened(NEIGHBOURHOOD);
        self.events = reader.events(around, self.record.backend.as_deref(), 1000)?;
        self.events.sort_by_key(|event| event.at.duration_since(self.engines_at).abs());
        self.events.truncate(MAX_EVENTS);
        self.events.sort_by_key(|event| event.at);
        self.peers = peers(reader, &self.record, around, now)?;
        Ok(self)
    }
}

/// `None` if no row has this request id, uid or trace id.
pub fn why(reader: &Reader, id: &str, now: Timestamp) -> Result<Option<Why>, Error> {
    reader.record(id)?.map(|record| Why::of(record).in_context(reader, now)).transpose()
}

/// What to tell someone whose id matches nothing.
pub fn not_found(id: &str) -> String {
    format!(
        "no request has the id {id:?}; its row may have been left out by sampling or removed by retention"
    )
}

fn telling_moment(record: &Record) -> Timestamp {
    let (mut start_ms, mut longest_ms, mut moment_ms) = (0.0, 0.0, 0.0);
    for ms in Phase::ALL.map(|phase| record.phases.get(phase)) {
        if ms > longest_ms {
            (longest_ms, moment_ms) = (ms, start_ms + ms / 2.0);
        }
        start_ms += ms;
    }
    let moment_ms = if record.outcome.is_some() { moment_ms } else { record.total_ms };
    record
        .arrived_at
        .checked_add(Duration::from_micros((moment_ms * 1e3) as u64))
        .unwrap_or(record.arrived_at)
}

fn engines(reader: &Reader, backend: Option<&str>, at: Timestamp) -> Result<Vec<EngineView>, Error> {
    let distance = |sample: &EngineSample| sample.at.duration_since(at).unsigned_abs();
    let mut nearest: BTreeMap<Name, EngineSample> = BTreeMap::new();
    let [at_hand, in_reach] =
        [SAMPLE_AT_HAND, SAMPLE_REACH].map(|margin| Range { from: at, to: at }.widened(margin));
    let candidates = match backend {
        Some(backend) => reader.backend_samples(in_reach, backend)?,
        None => {
            [reader.thinned_samples(in_reach, MAX_SAMPLES)?, reader.thinned_samples(at_hand, MAX_SAMPLES)?]
                .concat()
        }
    };
    for sample in candidates {
        if nearest.get(&sample.backend).is_none_or(|known| distance(&sample) < distance(known)) {
            nearest.insert(sample.backend.clone(), sample);
        }
    }
    let mut samples: Vec<_> = nearest.into_values().collect();
    samples.sort_by_key(|sample| std::cmp::Reverse(sample.ours.tokens_in_flight));
    let views = samples.into_iter().take(MAX_ENGINES).map(|sample| EngineView {
        backend: sample.backend.clone(),
        freshness: match sample.freshness {
            Freshness::Fresh if distance(&sample) > FRESH_WITHIN => Freshness::Stale,
            freshness => freshness,
        },
        sample: Some(sample),
    });
    Ok(views.collect())
}

/// The sessions that had turns in its backend while it waited for room, each with its longest prompt. The largest first.
fn sessions_ahead(reader: &Reader, record: &Record) -> Result<Vec<(Name, u32)>, Error> {
    if record.held_by != Some(HeldBy::CacheRoom) {
        return Ok(Vec::new());
    }
    let wait = Duration::from_micros((record.phases.queue_ms * 1e3) as u64);
    let range = Range {
        from: record.arrived_at,
        to: record.arrived_at.checked_add(wait).unwrap_or(record.arrived_at),
    };
    let selection = (record.backend.iter())
        .fold(Selection::default(), |all, it| all.with(Dimension::Backend, it.as_str()));
    let mut sessions = BTreeMap::<Name, u32>::new();
    for row in reader.thinned_rows(range, &selection, None, MAX_ROWS_AHEAD)? {
        let has_place =
            row.turn > Some(1) && row.held_by != Some(HeldBy::CacheRoom) && row.session != record.session;
        if let Some((session, tokens)) = row.session.zip(row.prompt_tokens).filter(|_| has_place) {
            let longest = sessions.entry(session).or_default();
            *longest = tokens.max(*longest);
        }
    }
    let mut sessions = Vec::from_iter(sessions);
    sessions.sort_by_key(|(_, tokens)| std::cmp::Reverse(*tokens));
    Ok(sessions)
}

fn peers(reader: &Reader, record: &Record, around: Range, now: Timestamp) -> Result<Option<Peers>, Error> {
    let (Some(model), Some(prompt_tokens)) = (&record.model, record.prompt_tokens) else { return Ok(None) };
    let mut selection = Selection::between(around.from, around.to)
        .with(Dimension::Model, model.as_str())
        .with(Dimension::Route, record.route.as_str())
        .with(Dimension::PromptLength, LengthEdges::of_prompts().bucket(prompt_tokens).to_string());
    // The length of an answer that was cut off, or is still growing, says nothing of what was asked.
    if record.is_whole() {
        let bucket = reader.output_length_edges().bucket(record.output_tokens);
        selection = selection.with(Dimension::OutputLength, bucket.to_string());
    }
    let summary = reader.summarize(&selection, &[], None, Effort::Quick, now)?;
    let total_ms = summary.total.total_ms.filter(|total| total.count > u64::from(record.is_whole()));
    Ok(total_ms.map(|total_ms| Peers {
        alike_in: selection.filters,
        kind: summary.basis.kind,
        ttft_ms: summary.total.ttft_ms,
        tpot_ms: summary.total.tpot_ms,
        total_ms,
    }))
}
