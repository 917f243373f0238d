//! Handing the ports and the data directory to a new process, with no connection refused and no stream cut.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::handover::{Link, Message, start_successor};
use super::lifecycle::Handle;
use super::{alerting, upkeep};
use crate::control::Upgraded;
use crate::net::listen::Phase;

/// For each of the new process's two steps. The second may migrate the ledger.
const PATIENCE: Duration = Duration::from_secs(25);
const MAX_UNSENT_RECORDS: usize = 100_000;
/// A connection that has been idle for this long is not about to be used, so closing it cuts no request.
const IDLE_ENOUGH: Duration = Duration::from_secs(6);
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Handle {
    /// After success, call [`Self::finish_requests`] and shut down. After an error, this gateway goes on as before.
    pub async fn upgrade(&mut self) -> Result<Upgraded, String> {
        let result = self.start_and_hand_over().await;
        match &result {
            Ok(new) => {
                tracing::info!("process {} has taken over; this one ends with its last request", new.pid)
            }
            Err(cause) => tracing::error!("the upgrade failed, and this gateway goes on: {cause}"),
        }
        result
    }

    async fn start_and_hand_over(&mut self) -> Result<Upgraded, String> {
        if std::process::id() == 1 {
            return Err(
                "a container ends with its first process; start a new container beside it instead".into()
            );
        }
        let sockets = self.sockets.as_ref().ok_or("it has been replaced already")?;
        let (mut child, link) =
            start_successor(sockets.each_ref().map(|it| it.as_fd())).map_err(|it| it.to_string())?;
        let cause = match self.hand_over(link).await {
            Ok(version) => {
                // So that systemd follows the new process. Elsewhere it does nothing.
                let _ = sd_notify::notify(&[sd_notify::NotifyState::MainPid(child.id())]);
                return Ok(Upgraded { pid: child.id(), version });
            }
            Err(cause) => cause,
        };
        let (gateway, was_released) = (self.gateway.clone(), self.gateway.store.is_released());
        let take_back = move || {
            let _ = child.kill().and_then(|()| child.wait());
            gateway.ledger.resume();
            gateway.store.resume();
        };
        let _ = spawn_blocking(take_back).await;
        if was_released {
            self.serve_admin();
        }
        Err(cause)
    }

    /// Gives the new process's version.
    async fn hand_over(&mut self, mut link: Link) -> Result<String, String> {
        let Message::Prepared = next(&mut link).await? else { return Err(UNEXPECTED.into()) };
        let gateway = self.gateway.clone();
        // Operators' next connections wait for the new process, so that no action is lost.
        self.admin_phase.send_replace(Phase::Closing);
        let outbox = gateway.accounts.subscribe();
        let (forward, mut records) = mpsc::channel(MAX_UNSENT_RECORDS);
        gateway.pipeline.recorder.successor.store(Some(forward.into()));
        alerting::save(&gateway).await;
        upkeep::save_all(&gateway).await;
        let releasing = gateway.clone();
        let release = move || {
            releasing.store.release();
            releasing.ledger.release();
        };
        let _ = spawn_blocking(release).await;
        let _ = link.send(&Message::Released).await;
        let version = match next(&mut link).await {
            Ok(Message::Serving(version)) => version,
            other => {
                gateway.pipeline.recorder.successor.store(None);
                records.close();
                while let Some(record) = records.recv().await {
                    gateway.ledger.submit(record);
                }
                return Err(other.err().unwrap_or(UNEXPECTED.into()));
            }
        };
        gateway.current.replaced.store(true, Relaxed);
        self.phase.send_replace(Phase::Leaving);
        self.sockets = None;
        self.alerting.abort();
        self.successor.spawn(async move {
            let mut unsent = link.run(gateway.clone(), outbox, records).await;
            while let Some(record) = unsent.recv().await {
                gateway.ledger.submit(record);
            }
        });
        Ok(version)
    }

    /// However long they take. Each answer closes its connection, so clients move to the new process by themselves.
    pub async fn finish_requests(&mut self) {
        let mut busy_at = Instant::now();
        while busy_at.elapsed() < IDLE_ENOUGH && !self.relay.is_empty() {
            sleep(LOOK_EVERY).await;
            self.relay.try_join_next();
            if self.gateway.calls.count() > 0 {
                busy_at = Instant::now();
            }
        }
        self.phase.send_replace(Phase::Closing);
        while self.relay.join_next().await.is_some() {}
    }
}

const UNEXPECTED: &str = "the new program does not hand over as this one does";

async fn next(link: &mut Link) -> Result<Message, String> {
    match timeout(PATIENCE, link.receive()).await {
        Ok(Some(Message::Failed(cause))) => Err(cause),
        Ok(Some(message)) => Ok(message),
        Ok(None) => Err("the new process exited; the gateway's log says why".into()),
        Err(_) => Err(format!("the new process did not answer within {} s", PATIENCE.as_secs())),
    }
}
