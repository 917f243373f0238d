//! Follows an engine's version, models and visible settings, and notes each change as an event.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use weir_types::ServiceEventKind;
use weir_wire::{Engine, SETTINGS_PATHS, Settings, read_settings};

use super::{Backend, MAX_POLL_BYTES, Watcher};

const TICK: Duration = Duration::from_millis(100);
const SETTLED_TICK: Duration = Duration::from_secs(1);
const REREAD_EVERY: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_LISTED_MODELS: usize = 20;

pub async fn follow(watcher: &Watcher, backend: &Backend) {
    let (mut described, mut read_at) = (Settings::new(), None::<Instant>);
    let mut path = None;
    loop {
        sleep(if read_at.is_some() { SETTLED_TICK } else { TICK }).await;
        if !backend.is_ready() {
            continue;
        }
        let is_first = read_at.is_none();
        let restarted = std::mem::take(&mut backend.view().restarted);
        if restarted || read_at.is_none_or(|at| at.elapsed() > REREAD_EVERY) {
            let candidates = if restarted || is_first { &SETTINGS_PATHS[..] } else { path.as_slice() };
            if let Some((found_at, settings)) = describe(backend, candidates).await {
                (path, described) = (Some(found_at), settings);
            }
            read_at = Some(Instant::now());
            if let Some(slots) = described.get("total_slots").and_then(|slots| slots.parse().ok()) {
                watcher.dispatcher.tell(|scheduler, now| scheduler.handle_slots(now, backend.id, slots));
            }
        }

        let mut view = backend.view();
        let mut settings = described.clone();
        settings.extend(view.scraped.iter().flat_map(|scraped| scraped.reading.settings.clone()));
        let models = view.models.iter().flat_map(|models| models.iter());
        let models: BTreeSet<_> = models.map(|model| model.id.as_str()).collect();
        if !models.is_empty() {
            let listed: Vec<_> = models.into_iter().take(MAX_LISTED_MODELS).collect();
            settings.insert("models".into(), listed.join(", "));
        }
        view.version = settings.get("version").map(Into::into);
        let before = std::mem::replace(&mut view.settings, settings.clone());
        let engine = view.engine;
        drop(view);

        if is_first {
            watcher.events.note(backend.event(
                ServiceEventKind::Seen,
                introduce(engine, &settings),
                settings,
            ));
        } else if let Some((text, changed)) = changes(&before, &settings) {
            watcher.events.note(backend.event(ServiceEventKind::Changed, text, changed));
        }
    }
}

async fn describe(backend: &Backend, paths: &[&'static str]) -> Option<(&'static str, Settings)> {
    for path in paths {
        let Ok((head, body)) = backend.origin().get(path, MAX_POLL_BYTES, PATIENCE).await else { continue };
        let settings = read_settings(&body);
        if head.status.is_success() && !settings.is_empty() {
            return Some((path, settings));
        }
    }
    None
}

fn introduce(engine: Option<Engine>, settings: &Settings) -> String {
    let part = |key, before| settings.get(key).map(|value| format!("{before}{value}")).unwrap_or_default();
    format!(
        "{}{}{}",
        engine.map_or("an engine", Engine::title),
        part("version", " "),
        part("models", " serving ")
    )
}

/// A setting that comes into view or goes out of it, as when a scrape first works, has not changed.
fn changes(before: &Settings, after: &Settings) -> Option<(String, Settings)> {
    let differing =
        after.iter().filter_map(|(key, new)| Some((key, before.get(key).filter(|old| *old != new)?, new)));
    let (texts, changed): (Vec<_>, Settings) = differing
        .map(|(key, old, new)| (format!("{key} {old} -> {new}"), (key.clone(), new.clone())))
        .unzip();
    (!changed.is_empty()).then(|| (texts.join("; "), changed))
}
