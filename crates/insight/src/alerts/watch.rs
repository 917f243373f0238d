//! Turns verdicts into alerts: breaches in a row, the quiet period, and recovery.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use weir_config::Config;
use weir_types::{AlertRule, Freshness, Moment, Name, Objective};

use super::alert::{Alert, Figures, Resolution, State, Subject, Trigger};
use super::baseline::Usual;
use super::monitor::{Monitor, Verdict};
use super::rules::{self, MATERIAL_WAIT_MS, flip};
use super::window::Window;
use super::words;

/// An alert that is only off its baseline for this long is about a lasting change, and no longer news.
const NEW_NORMAL: Duration = Duration::from_hours(6);
const MAX_HELD_BACK: usize = 100;

/// Has one track for each rule and each class or backend of the config, and for each budget that is nearly spent, so it is bounded.
pub struct Watch {
    config: Arc<Config>,
    /// Where links point.
    base_url: String,
    tracks: BTreeMap<(AlertRule, Subject), Track>,
    /// Those that were held back and are over, the latest first.
    past_held_back: VecDeque<Alert>,
}

#[derive(Default)]
struct Track {
    monitor: Monitor,
    /// Windows in a row that speak against the present state.
    streak: u32,
    /// When the open window began, and when the first of the streak did.
    window_from: Option<Timestamp>,
    streak_from: Option<Timestamp>,
    quiet_until: Moment,
    /// When it fired, or was last past its fixed threshold.
    news_at: Moment,
    alert: Option<Alert>,
    /// The one that would be firing, but for the quiet period or another alert.
    held_back: Option<Alert>,
}

impl Watch {
    /// `firing` were so when the gateway last stopped. They go on without being announced again, and end as usual.
    pub fn new(config: Arc<Config>, base_url: String, firing: impl IntoIterator<Item = Alert>) -> Self {
        let track = |alert: Alert| {
            ((alert.rule, alert.subject.clone()), Track { alert: Some(alert), ..Track::default() })
        };
        let tracks = firing.into_iter().map(track).collect();
        let mut watch = Self {
            config: Arc::clone(&config),
            base_url: String::new(),
            tracks,
            past_held_back: VecDeque::new(),
        };
        watch.reconfigure(config, base_url);
        watch
    }

    /// Baselines and alerts go on. An alert whose subject has left the config ends with the next interval.
    pub fn reconfigure(&mut self, config: Arc<Config>, base_url: String) {
        let mut old = std::mem::take(&mut self.tracks);
        for rule in AlertRule::ALL {
            for key in subjects(rule, &config).into_iter().map(|subject| (rule, subject)) {
                let track = old.remove(&key).unwrap_or_default();
                self.tracks.insert(key, track);
            }
        }
        self.tracks.extend(old.into_iter().filter(|(_, track)| track.alert.is_some()));
        (self.config, self.base_url) = (config, base_url);
    }

    /// What to give [`Self::recall`] after a restart, so that a rollout is judged against what came before it.
    pub fn baselines(&self) -> Vec<Usual> {
        let kept = self.tracks.iter().filter_map(|((rule, subject), track)| {
            track.monitor.baseline.keep(*rule, subject.class.as_ref()?)
        });
        kept.collect()
    }

    pub fn recall(&mut self, baselines: &[Usual]) {
        for usual in baselines {
            if let Some(track) = self.tracks.get_mut(&(usual.rule, Subject::class(&usual.class))) {
                track.monitor.baseline.recall(usual);
            }
        }
    }

    /// Those that are in breach now come first.
    pub fn held_back(&self) -> impl Iterator<Item = &Alert> {
        self.tracks.values().filter_map(|track| track.held_back.as_ref()).chain(&self.past_held_back)
    }

    /// Takes what [`Self::held_back`] gave when the gateway stopped, at `at`.
    pub fn recall_held_back(&mut self, alerts: Vec<Alert>, at: Timestamp) {
        self.past_held_back = alerts.into_iter().take(MAX_HELD_BACK).map(|alert| ended(alert, at)).collect();
    }

    pub fn firing(&mut self) -> impl Iterator<Item = &mut Alert> {
        self.tracks.values_mut().filter_map(|track| track.alert.as_mut())
    }

    /// Takes the interval that ends now, and returns the alerts that fired or ended.
    ///
    /// `at` is only written into alerts, so a step of the wall clock changes no decision.
    pub fn advance(&mut self, now: Moment, at: Timestamp, window: &Window) -> Vec<Alert> {
        let (config, mut changes, mut firing) = (&*self.config, Vec::new(), Vec::new());
        let warn_at = rules::threshold(AlertRule::Budget, Objective::default(), config).unwrap_or(1.0);
        self.tracks.retain(|(rule, _), track| *rule != AlertRule::Budget || track.alert.is_some());
        for (subject, _) in window.budgets.iter().filter(|(_, (share, _))| *share >= warn_at) {
            self.tracks.entry((AlertRule::Budget, subject.clone())).or_default();
        }
        // A rule that outranks another comes before it.
        for ((rule, subject), track) in &mut self.tracks {
            let verdict = track.judge(*rule, subject, window, config);
            let outranked_by = rules::outranked_by(*rule).filter(|by| firing.contains(&(*by, subject)));
            let is_over = matches!(verdict, Verdict::Clear | Verdict::NoData);
            let changed = track.follow(verdict, (*rule, subject), outranked_by, now, at, config);
            if let Some(alert) = &mut track.held_back {
                (alert.summary, alert.link) = (words::summary(alert), alert.link_under(&self.base_url, at));
            }
            if let Some(alert) = track.held_back.take_if(|_| is_over) {
                self.past_held_back.push_front(ended(alert, at));
                self.past_held_back.truncate(MAX_HELD_BACK);
            }
            let Some(alert) = &mut track.alert else { continue };
            (alert.summary, alert.link) = (words::summary(alert), alert.link_under(&self.base_url, at));
            changes.extend(changed.then(|| alert.clone()));
            match alert.state {
                State::Firing => firing.push((*rule, subject)),
                State::Resolved => track.alert = None,
            }
        }
        changes
    }
}

fn subjects(rule: AlertRule, config: &Config) -> Vec<Subject> {
    let classes = config.classes.keys().map(Subject::class);
    let backends = config.backends.iter().map(|backend| Subject::backend(&backend.name));
    match rule {
        AlertRule::LedgerFailing => vec![Subject::default()],
        AlertRule::Budget => Vec::new(),
        AlertRule::KvUsage | AlertRule::BackendLost | AlertRule::ScrapeLost => backends.collect(),
        AlertRule::QueueGrowth => classes.chain(backends).collect(),
        _ => classes.collect(),
    }
}

impl Track {
    fn judge(&mut self, rule: AlertRule, subject: &Subject, window: &Window, config: &Config) -> Verdict {
        let objective = match &subject.class {
            Some(class) => config.classes.get(class).map(|class| class.objective),
            None => Some(Objective::default()),
        };
        let threshold = objective.and_then(|objective| rules::threshold(rule, objective, config));
        let is_watched = config.alerts.enabled && config.alerts.rule(rule).enabled;
        let Some(threshold) = threshold.filter(|_| is_watched) else { return Verdict::NoData };

        let ended = subject.class.as_ref().and_then(|class| window.requests.0.get(class));
        // An operator drains a backend in order to stop it.
        let is_in_service =
            |name: &&Name| !config.backends.iter().any(|backend| backend.drain && backend.name == **name);
        let backend =
            subject.backend.as_ref().filter(is_in_service).and_then(|name| window.backends.get(name));
        let fresh = backend.filter(|backend| backend.freshness == Freshness::Fresh);
        let state = |is_bad: bool, detail: &Option<String>| match is_bad {
            true => Verdict::Breach { figures: None, detail: detail.clone() },
            false => Verdict::Clear,
        };
        let (monitor, is_firing) = (&mut self.monitor, self.alert.is_some());
        match (rule, &subject.class, backend) {
            (AlertRule::LedgerFailing, ..) => state(window.ledger_fault.is_some(), &window.ledger_fault),
            (AlertRule::Budget, ..) => match window.budgets.get(subject) {
                Some((share, budget)) => match monitor.judge_level(rule, threshold, Some(*share)) {
                    Verdict::Breach { figures, .. } => {
                        Verdict::Breach { figures, detail: Some(budget.clone()) }
                    }
                    verdict => verdict,
                },
                None => Verdict::NoData,
            },
            (AlertRule::Degraded, Some(class), _) => {
                state(window.degraded.contains(class) || ended.is_some_and(|ended| ended.has_degraded), &None)
            }
            (AlertRule::QueueGrowth, Some(class), _) => {
                // A class that promises no first token is meant to wait.
                let is_hurried = objective.is_some_and(|objective| objective.ttft.is_some());
                let waiting = window.waiting.get(class).copied().unwrap_or_default();
                let counts = is_hurried && waiting.longest_wait_ms >= MATERIAL_WAIT_MS;
                monitor.judge_queue(
                    threshold,
                    Some(if counts { waiting.requests.into() } else { 0.0 }),
                    is_firing,
                )
            }
            (_, Some(_), _) => {
                let firing = self.alert.as_ref().and_then(|alert| alert.figures.as_ref());
                monitor.judge_requests(rule, threshold, ended, firing, &config.alerts)
            }
            (_, None, None) => Verdict::NoData,
            (AlertRule::BackendLost, _, Some(backend)) => state(backend.lost.is_some(), &backend.lost),
            (AlertRule::ScrapeLost, _, Some(backend)) => match (&backend.lost, backend.freshness) {
                (Some(_), _) => Verdict::Pending,
                // Metrics that were never readable are not lost, unless they were so before a restart.
                (_, Freshness::Missing) => {
                    state(is_firing && backend.scrape_error.is_some(), &backend.scrape_error)
                }
                (_, freshness) => state(freshness == Freshness::Stale, &backend.scrape_error),
            },
            (AlertRule::QueueGrowth, ..) => monitor.judge_queue(
                threshold,
                fresh.and_then(|fresh| fresh.waiting).map(|n| n as f64),
                is_firing,
            ),
            _ => monitor.judge_level(rule, threshold, fresh.and_then(|fresh| fresh.kv_usage)),
        }
    }

    /// Returns whether its alert fired or ended.
    fn follow(
        &mut self,
        verdict: Verdict,
        (rule, subject): (AlertRule, &Subject),
        outranked_by: Option<AlertRule>,
        now: Moment,
        at: Timestamp,
        config: &Config,
    ) -> bool {
        let settings = &config.alerts;
        let window_from = *self.window_from.get_or_insert(at.checked_sub(settings.interval).unwrap_or(at));
        match (&verdict, &self.alert) {
            (Verdict::Pending, _) => return false,
            (Verdict::Breach { .. }, None) | (Verdict::Clear, Some(_)) => {
                self.streak = self.streak.saturating_add(1)
            }
            _ => (self.streak, self.streak_from) = (0, None),
        }
        self.window_from = Some(at);
        let started_at = if self.streak > 0 { *self.streak_from.get_or_insert(window_from) } else { at };
        // Spending does not flicker.
        let is_due = self.streak >= settings.breaches || rule == AlertRule::Budget;
        let ending = match (verdict, &mut self.alert) {
            (Verdict::Breach { figures, detail }, None) if is_due => {
                let before = self.held_back.take();
                let figures =
                    figures.map(|new| keeping_worst(rule, new, before.as_ref().and_then(|it| it.figures)));
                let quiet = (now < self.quiet_until).then_some("quiet");
                let alert = Alert {
                    id: format!("{rule}/{}/{}", subject.name(), at.as_millisecond()),
                    rule,
                    severity: settings.rule(rule).severity.unwrap_or(rules::severity(rule)),
                    state: State::Firing,
                    subject: subject.clone(),
                    started_at,
                    fired_at: at,
                    resolved_at: None,
                    ending: None,
                    figures,
                    detail,
                    summary: String::new(),
                    finding: None,
                    link: String::new(),
                    held_back_by: outranked_by.map(AlertRule::as_str).or(quiet).map(Name::from),
                };
                if alert.held_back_by.is_some() {
                    let (id, fired_at) = before.map_or((alert.id.clone(), at), |it| (it.id, it.fired_at));
                    self.held_back = Some(Alert { id, fired_at, ..alert });
                    return false;
                }
                self.alert = Some(alert);
                (self.quiet_until, self.news_at) = (now + settings.quiet, now);
                self.monitor.baseline.forget_build_up();
                None
            }
            (Verdict::Breach { figures, detail }, Some(alert)) => {
                (alert.figures, alert.detail) =
                    (figures.map(|new| keeping_worst(rule, new, alert.figures)), detail);
                if figures.is_none_or(|figures| figures.trigger == Trigger::Threshold) {
                    self.news_at = now;
                }
                if now - self.news_at < NEW_NORMAL {
                    return false;
                }
                self.monitor = Monitor::default();
                Some(Resolution::NewNormal)
            }
            (Verdict::Clear, Some(_)) if is_due => Some(Resolution::Recovered),
            (Verdict::NoData, Some(_)) => Some(Resolution::NoData),
            _ => return false,
        };
        if let (Some(alert), Some(_)) = (&mut self.alert, ending) {
            (alert.state, alert.ending, alert.resolved_at) =
                (State::Resolved, ending, Some(at.max(alert.fired_at)));
        }
        (self.streak, self.streak_from) = (0, None);
        true
    }
}

fn ended(alert: Alert, at: Timestamp) -> Alert {
    Alert { state: State::Resolved, resolved_at: alert.resolved_at.or(Some(at.max(alert.fired_at))), ..alert }
}

fn keeping_worst(rule: AlertRule, new: Figures, old: Option<Figures>) -> Figures {
    let worse = old.filter(|old| flip(rule, old.worst) > flip(rule, new.worst));
    Figures { worst: worse.unwrap_or(new).worst, ..new }
}
