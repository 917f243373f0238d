//! Traffic with nothing to manage, and the everyday blemishes that must not pass for trouble.

use std::time::Duration;

use weir_types::Outcome;

use super::{Stage, Staging};
use crate::{Client, Job, Workload};

const fn healthy(name: &'static str, arrange: fn(&mut Stage)) -> Staging {
    Staging { name, cause: None, variant: None, has_calm: true, arrange }
}

pub const HEALTHY: [Staging; 13] = [
    healthy("light chat", |stage| drop(stage.chat(0.02, 0.15))),
    healthy("steady chat", |stage| drop(stage.chat(0.2, 0.45))),
    healthy("code completion", |stage| steady(stage, Workload::Code, 0.25)),
    healthy("embeddings", |stage| steady(stage, Workload::Embeddings, 0.1)),
    healthy("uniform requests", |stage| {
        let jobs = [Job::new(stage.random.u32(200..2000), stage.random.u32(50..400))];
        let rate = stage.rate(&jobs, 0.1, 0.4);
        stage.send(&jobs, rate, (0.0, stage.end));
    }),
    healthy("bursts of a few seconds", bursts),
    healthy("clumps that arrive at once", clumps),
    healthy("load that triples", |stage| {
        let (jobs, rate) = stage.chat(0.08, 0.14);
        stage.send(&jobs, 2.0 * rate, stage.trouble());
    }),
    healthy("three replicas", |stage| {
        stage.replicas(3);
        stage.chat(0.05, 0.3);
    }),
    healthy("everyday blemishes", blemishes),
    healthy("a morning's ramp", ramp),
    healthy("spells between silences", spells),
    healthy("autocomplete", autocomplete),
];

fn steady(stage: &mut Stage, workload: Workload, most: f64) {
    let jobs = stage.jobs(workload);
    let rate = stage.rate(&jobs, most / 4.0, most);
    stage.send(&jobs, rate, (0.0, stage.end));
}

/// About five times the usual rate, and so near capacity.
fn bursts(stage: &mut Stage) {
    let (jobs, rate) = stage.chat(0.12, 0.2);
    let mut at = stage.between(5.0, 30.0);
    while at < stage.end {
        let seconds = stage.between(1.0, 4.0);
        stage.send(&jobs, 4.0 * rate, (at, at + seconds));
        at += stage.between(15.0, 45.0);
    }
}

/// As from a page that fans out into several calls.
fn clumps(stage: &mut Stage) {
    let jobs = stage.jobs(Workload::Chat);
    let rate = stage.rate(&jobs, 0.1, 0.25);
    for leader in stage.arrivals(&jobs, rate / 4.0, (0.0, stage.end)) {
        let at = leader.arrival.seconds();
        stage.send(&jobs, 400.0, (at, at + 0.01));
    }
}

/// Callers with timeouts, some who change their minds, a few long answers cut, and a few repeats.
fn blemishes(stage: &mut Stage) {
    stage.chat(0.15, 0.35);
    stage.onset = 0.0;
    stage.afflict(1.0, |request, _| {
        (request.client, request.max_tokens) = (Client::sdk(Duration::from_secs(60)), Some(600))
    });
    stage.afflict(0.02, |request, random| {
        request.leaves_after = Some(Duration::from_millis(random.u64(100..5000)))
    });
    stage.afflict(0.05, |request, _| request.is_repeat = true);
    stage.afflict(0.001, |request, _| request.breaks_after_tokens = Some(5));
}

/// From nearly idle to half of capacity, so that what was usual at the start is not at the end.
fn ramp(stage: &mut Stage) {
    const STEPS: u32 = 10;
    let jobs = stage.jobs(Workload::Chat);
    let step = stage.rate(&jobs, 0.35, 0.5) / f64::from(STEPS);
    for start in (0..STEPS).map(|number| f64::from(number) / f64::from(STEPS)) {
        stage.send(&jobs, step, (start * stage.end, stage.end));
    }
}

/// As from a job that runs now and then.
fn spells(stage: &mut Stage) {
    let jobs = stage.jobs(Workload::Chat);
    let rate = stage.rate(&jobs, 0.25, 0.45);
    let mut at = 0.0;
    while at < stage.end {
        let until = at + stage.between(20.0, 90.0);
        stage.send(&jobs, rate, (at, until));
        at = until + stage.between(20.0, 120.0);
    }
}

/// The next keystroke cancels most requests, and the class says that this is expected.
fn autocomplete(stage: &mut Stage) {
    steady(stage, Workload::Code, 0.25);
    stage.onset = 0.0;
    stage.afflict(0.8, |request, random| {
        request.leaves_after = Some(Duration::from_millis(random.u64(50..900)))
    });
    for class in stage.scenario.config.classes.values_mut() {
        class.expected_outcomes = [Outcome::ClientGone].into();
    }
}
