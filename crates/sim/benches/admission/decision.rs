//! What a decision costs as the queue grows. This part is in real time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use weir_config::{Backend, Config};
use weir_sched::{Action, Arrival, CallResult, Scheduler};
use weir_types::{Moment, Name, PromptShape, Route, Usage};

use crate::score::Targets;

const DECISIONS: u32 = 200_000;

pub fn cost(targets: &mut Targets) {
    let quickest =
        |queued, tenants| (0..3).map(|_| micros_each(queued, tenants)).fold(f64::INFINITY, f64::min);
    let (short, long) = (quickest(100, 10), quickest(100_000, 10_000));
    println!(
        "\nOne ending, dispatch and arrival (measured): {short:.2} us with 100 queued, {long:.2} us with 100,000"
    );
    targets.at_most("cost of a decision with 100,000 queued over that with 100", &[long / short], 10.0);
}

pub fn arrival(now: Moment) -> Arrival {
    Arrival {
        arrived: now,
        key: None,
        tenant: Name::default(),
        class: "standard".into(),
        model: None,
        route: Route::Chat,
        streamed: true,
        prompt: PromptShape::default(),
        max_tokens: None,
        choices: 1,
        patience: None,
        backend: None,
        attempt: Default::default(),
        session: None,
    }
}

fn micros_each(queued: u32, tenants: u32) -> f64 {
    let backend = Backend { max_concurrency: Some(32), ..Backend::at("engine") };
    let mut config = Config { backends: vec![backend], ..Config::default() };
    config.classes.values_mut().for_each(|class| class.queue_limit = u32::MAX);
    let mut scheduler = Scheduler::new(&config, 1);
    let names: Vec<Name> = (0..tenants).map(|number| format!("tenant-{number}").into()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut arrive = |scheduler: &mut Scheduler, now: Moment| {
        let tenant = names[random.usize(..names.len())].clone();
        let prompt = PromptShape { word_bytes: random.u32(100..4000), ..PromptShape::default() };
        scheduler.handle_arrival(now, Arrival { tenant, prompt, ..arrival(now) });
    };
    let mut now = Moment::START;
    while scheduler.queued() < queued {
        arrive(&mut scheduler, now);
    }
    let ending = CallResult::whole(Usage::default());
    let mut flying = VecDeque::new();
    let began = Instant::now();
    for _ in 0..DECISIONS {
        now += Duration::from_millis(1);
        if scheduler.poll_timer().is_some_and(|at| at <= now) {
            scheduler.handle_timer(now);
        }
        while let Some(action) = scheduler.poll_action() {
            match action {
                Action::Dispatch { call, .. } => flying.push_back(call),
                Action::Refuse { call, .. } => drop(scheduler.handle_end(now, call, &ending)),
                _ => {}
            }
        }
        if let Some(call) = flying.pop_front() {
            scheduler.handle_output(now, call, 1);
            scheduler.handle_end(now, call, &ending);
        }
        while scheduler.queued() < queued {
            arrive(&mut scheduler, now);
        }
    }
    began.elapsed().as_secs_f64() * 1e6 / f64::from(DECISIONS)
}
