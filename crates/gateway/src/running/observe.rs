//! What the alert rules are told of the gateway, and what the doctor adds to an alert.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use weir_insight::alerts::{Alert, BackendState, Requests, Subject, Window};
use weir_insight::doctor::doctor_briefly;
use weir_ledger::State;
use weir_types::AlertRule;

use crate::admin::open_sample;
use crate::failure::explain;
use crate::gateway::Gateway;

const DOCTOR_TIME: Duration = Duration::from_secs(5);

pub fn window(gateway: &Gateway, requests: Requests) -> Window {
    let (snapshot, now) = (gateway.dispatcher.snapshot(), gateway.clock.now());
    let mut window = Window { requests, ..Window::default() };
    for queue in snapshot.queues {
        let waiting = window.waiting.entry(queue.class).or_default();
        waiting.requests += queue.queued;
        waiting.longest_wait_ms = waiting.longest_wait_ms.max(queue.waited_ms);
    }
    window
        .degraded
        .extend(snapshot.degrade.into_iter().filter(|class| class.degraded).map(|class| class.class));
    for backend in gateway.backends.all() {
        let view = backend.view();
        let (signals, unhealthy) = (view.signals(), view.health.clone().and_then(Result::err));
        let state = BackendState {
            lost: unhealthy.or(view.ejected_for.map(|reason| explain(reason).into())),
            freshness: view.freshness(now),
            scrape_error: view.scrape_error.clone(),
            kv_usage: signals.kv_usage,
            waiting: signals.waiting,
        };
        window.backends.insert(backend.name.clone(), state);
    }
    for used in gateway.accounts.all_budgets(&gateway.config()) {
        let detail = format!("its budget of {}, which renews at {}", used.budget, used.renews_at);
        let share = used.share_spent();
        let subject =
            Subject { tenant: Some(used.account.tenant), key: used.account.key, ..Subject::default() };
        window.budgets.insert(subject, (share, detail));
    }
    let ledger = gateway.ledger.health();
    window.ledger_fault = match ledger.state {
        State::Ok => {
            ledger.clickhouse.and_then(|spool| spool.error).or(ledger.access_log.and_then(|log| log.error))
        }
        State::Slow => Some("its disk is slow".into()),
        _ => ledger.last_error,
    }
    .or_else(|| gateway.store.error());
    window
}

/// Gives each alert the doctor's top finding, if that comes in good time. One that it had stays otherwise.
pub async fn diagnose(gateway: &Arc<Gateway>, mut alerts: Vec<&mut Alert>) {
    // The doctor knows nothing of these, and a finding would pass for their cause.
    alerts.retain(|alert| {
        !matches!(
            alert.rule,
            AlertRule::LedgerFailing | AlertRule::ScrapeLost | AlertRule::BackendLost | AlertRule::Budget
        )
    });
    // A disk that hangs would keep a thread for each try.
    if alerts.is_empty() || !matches!(gateway.ledger.health().state, State::Ok | State::Restored) {
        return;
    }
    let gateway = Arc::clone(gateway);
    let examine = spawn_blocking(move || {
        let reader = gateway.ledger.reader()?;
        doctor_briefly(&reader, open_sample(&gateway), Timestamp::now())
    });
    if let Ok(Ok(Ok(diagnosis))) = timeout(DOCTOR_TIME, examine).await
        && let Some(top) = diagnosis.findings.first()
    {
        alerts.into_iter().for_each(|alert| alert.finding = Some(top.clone()));
    }
}
