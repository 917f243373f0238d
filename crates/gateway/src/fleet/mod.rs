//! Swaps reports with the other gateways through one Redis hash. No request waits for it.

mod accounts;
mod secret;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use serde::Serialize;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use weir_config::Config;
use weir_sched::fleet::{EXCHANGE_INTERVAL, Peers, Report};
use weir_types::{Name, ServiceEvent, ServiceEventKind};

use self::accounts::SharedAccounts;
use crate::accounts::Accounts;
use crate::backend::{Others, Watcher};
use crate::credentials::{Secrets, first_key};
use crate::error::StartError;
use crate::store::Store;

const PATIENCE: Duration = Duration::from_secs(1);
/// One failure is most likely a connection that was closed, and the next try opens another.
const FAILURES_TO_FALL_BACK: u32 = 2;
const HASH_EXPIRY_SECONDS: u32 = 600;
const TURN_SECONDS: u64 = 5;
const EXCHANGES_TO_AGREE: u64 = 5;

pub struct Fleet {
    redis: Option<redis::Client>,
    /// Of the hash that holds the reports.
    key: String,
    id: Name,
    configured_gateways: Option<u32>,
    /// `None` for a gateway that is alone.
    status: Mutex<Option<Status>>,
    watcher: Watcher,
    secrets: Arc<Secrets>,
    store: Arc<Store>,
    accounts: Arc<Accounts>,
    shared_accounts: Option<SharedAccounts>,
}

#[derive(Clone, Serialize)]
pub struct Status {
    pub gateways: u32,
    /// If not, this gateway keeps to its share of each limit.
    pub limits_shared: bool,
    pub error: Option<String>,
}

pub fn redis_client(config: &Config) -> Result<Option<redis::Client>, StartError> {
    // The error would quote the URL, and so its password.
    let open = |url| redis::Client::open(url).map_err(|_| StartError::BadRedisUrl);
    first_key(config.fleet.redis.as_ref())?.map(open).transpose()
}

impl Fleet {
    pub fn new(
        config: &Config,
        watcher: Watcher,
        secrets: Arc<Secrets>,
        store: Arc<Store>,
        accounts: Arc<Accounts>,
    ) -> Result<Self, StartError> {
        let redis = redis_client(config)?;
        if redis.is_some() {
            // For rediss://, whose client takes the process's provider.
            let _ = Arc::unwrap_or_clone(weir_tls::provider()).install_default();
        }
        let gateways = config.fleet.gateways.unwrap_or(1);
        let status = (redis.is_some() || gateways > 1).then_some(Status {
            gateways,
            limits_shared: false,
            error: None,
        });
        let key = format!("tokenweir:fleet:{}", config.fleet.name);
        Ok(Self {
            shared_accounts: redis.clone().map(|client| SharedAccounts::new(client, &key, accounts.clone())),
            accounts,
            redis,
            key,
            id: format!("{:016x}", fastrand::u64(..)).into(),
            configured_gateways: config.fleet.gateways,
            status: Mutex::new(status),
            watcher,
            secrets,
            store,
        })
    }

    pub fn status(&self) -> Option<Status> {
        self.status.lock().clone()
    }

    pub fn why_keys_are_not_shared(&self) -> Option<&'static str> {
        match (self.status(), &self.shared_accounts) {
            (None, _) => None,
            (_, None) => Some("without fleet.redis, only this gateway knows of this"),
            (_, Some(shared)) => (!*shared.is_in_step.borrow()).then_some(
                "Redis cannot be reached, so the other gateways learn of this only when it is back",
            ),
        }
    }

    pub async fn share_accounts(self: Arc<Self>) {
        if let Some(shared) = &self.shared_accounts {
            shared.run().await;
        }
    }

    /// So that a new gateway knows the fleet's keys before its first request, unless Redis is away.
    pub async fn wait_for_accounts(&self) {
        if let Some(shared) = &self.shared_accounts {
            let _ =
                timeout(PATIENCE * 2, shared.is_in_step.subscribe().wait_for(|is_in_step| *is_in_step)).await;
        }
    }

    pub async fn flush_accounts(&self) {
        if let Some(shared) = &self.shared_accounts {
            let _ = timeout(PATIENCE, shared.flush()).await;
        }
    }

    /// Before the first request too, so that it is named as the other gateways would name it.
    pub async fn agree_on_secret(&self, connection: &mut Option<MultiplexedConnection>) {
        let Some(client) = self.redis.as_ref().filter(|_| self.secrets.is_negotiated) else { return };
        let ours = self.store.read(|state| state.fleet_secret);
        let agree = async {
            let (key, offered) =
                (format!("{}:secret", self.key), ours.unwrap_or(secret::offer(self.store.secret)));
            secret::agree(connected(client, connection).await?, &key, offered).await
        };
        if let Ok(Ok(agreed)) = timeout(PATIENCE, agree).await
            && ours != Some(agreed)
        {
            self.secrets.adopt(agreed.secret);
            let store = self.store.clone();
            spawn_blocking(move || store.update(|state| state.fleet_secret = Some(agreed)));
        }
    }

    pub async fn run(self: Arc<Self>) {
        let Some(Status { gateways, .. }) = self.status() else { return };
        if self.redis.is_none() {
            tracing::info!("without fleet.redis, this gateway keeps to 1/{gateways} of each tenant's limits");
        }
        let mut peers = Peers::new(self.id.clone());
        let (mut connection, mut failures, mut dead) = (None, 0, Vec::new());
        for serial in 0.. {
            for backend in self.watcher.backends.all() {
                backend.view().others = peers.sequences(&backend.name).map_or(Others::Unknown, Others::Have);
            }
            if let Some(client) = &self.redis {
                let (report, gone) = (self.report(&mut peers, serial), std::mem::take(&mut dead));
                let answer =
                    timeout(PATIENCE, exchange(client, &mut connection, &self.key, &self.id, report, gone))
                        .await;
                match answer.map_or(Err("it does not answer".into()), |answer| {
                    answer.map_err(|error| error.to_string())
                }) {
                    Ok(reports) => {
                        let is_due = std::mem::take(&mut failures) > 0 || serial % EXCHANGES_TO_AGREE == 0;
                        dead = self.share(&mut peers, reports);
                        if is_due {
                            self.agree_on_secret(&mut connection).await;
                        }
                    }
                    Err(error) => {
                        (connection, failures) = (None, u32::saturating_add(failures, 1));
                        if failures == FAILURES_TO_FALL_BACK {
                            self.fall_back(&mut peers, error);
                        }
                    }
                }
            }
            sleep(EXCHANGE_INTERVAL).await;
        }
    }

    fn report(&self, peers: &mut Peers, serial: u64) -> Report {
        let backends = self.watcher.backends.all();
        let peaks = backends.iter().map(|backend| (backend.name.clone(), backend.take_peak_to_report()));
        let turn = (Timestamp::now().as_second().unsigned_abs() / TURN_SECONDS) as usize;
        let report = self.watcher.dispatcher.tell(|scheduler, now| scheduler.report(now, peers, turn));
        Report { serial, sequences: peaks.filter(|(_, peak)| *peak > 0).collect(), ..report }
    }

    fn share(&self, peers: &mut Peers, reports: BTreeMap<Name, Report>) -> Vec<Name> {
        let (dead, gateways) = self.watcher.dispatcher.tell(|scheduler, now| {
            let dead = peers.handle_reports(now, reports);
            scheduler.handle_peers(now, peers);
            (dead, peers.gateways(now))
        });
        self.accounts.spending.lock().set_unheard(0);
        let before = self.status.lock().replace(Status { gateways, limits_shared: true, error: None });
        if before.is_some_and(|before| before.error.is_some()) {
            self.note("Redis is back, and tenants' limits are shared again".into());
        }
        dead
    }

    fn fall_back(&self, peers: &mut Peers, error: String) {
        let last_seen = self.status().map_or(1, |status| status.gateways);
        let gateways = self.configured_gateways.unwrap_or(1).max(last_seen);
        peers.handle_outage();
        self.accounts.spending.lock().lose_touch(gateways - 1);
        self.watcher.dispatcher.tell(|scheduler, now| scheduler.handle_peers_lost(now, gateways));
        self.note(format!(
            "Redis is lost ({error}), so this gateway keeps to 1/{gateways} of each tenant's limits"
        ));
        *self.status.lock() = Some(Status { gateways, limits_shared: false, error: Some(error) });
    }

    fn note(&self, text: String) {
        let (kind, settings) = (ServiceEventKind::Fleet, BTreeMap::new());
        self.watcher.events.note(ServiceEvent { at: Timestamp::now(), backend: None, kind, text, settings });
    }
}

async fn connected<'a>(
    client: &redis::Client,
    connection: &'a mut Option<MultiplexedConnection>,
) -> redis::RedisResult<&'a mut MultiplexedConnection> {
    match connection {
        Some(connection) => Ok(connection),
        None => {
            // The client's own limit is shorter than our patience.
            let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
            Ok(connection.insert(client.get_multiplexed_async_connection_with_config(&config).await?))
        }
    }
}

/// Posts our report, deletes those of the `dead`, and reads them all.
async fn exchange(
    client: &redis::Client,
    connection: &mut Option<MultiplexedConnection>,
    key: &str,
    id: &str,
    report: Report,
    dead: Vec<Name>,
) -> redis::RedisResult<BTreeMap<Name, Report>> {
    let connection = connected(client, connection).await?;
    let mut commands = redis::pipe();
    commands.cmd("HSET").arg(key).arg(id).arg(serde_json::to_vec(&report).unwrap_or_default()).ignore();
    commands.cmd("EXPIRE").arg(key).arg(HASH_EXPIRY_SECONDS).ignore();
    dead.iter().for_each(|id| _ = commands.cmd("HDEL").arg(key).arg(id.as_str()).ignore());
    let (posted,): (BTreeMap<String, Vec<u8>>,) =
        commands.cmd("HGETALL").arg(key).query_async(connection).await?;
    Ok(posted
        .into_iter()
        .map(|(id, json)| (id.into(), serde_json::from_slice(&json).unwrap_or_default()))
        .collect())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_slow_redis_is_given_all_of_our_patience() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = redis::Client::open(format!("redis://{}", listener.local_addr().unwrap())).unwrap();
        tokio::spawn(async move {
            let (reader, mut writer) = listener.accept().await.unwrap().0.into_split();
            let mut lines = BufReader::new(reader).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                let reply = match line.as_str() {
                    "CLIENT" => "+OK\r\n",
                    "HSET" | "EXPIRE" => ":1\r\n",
                    "HGETALL" => {
                        sleep(PATIENCE).await;
                        "*2\r\n$5\r\nother\r\n$2\r\n{}\r\n"
                    }
                    _ => continue,
                };
                writer.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        let reports = exchange(&client, &mut None, "key", "own", Report::default(), Vec::new()).await;
        assert_eq!(reports.unwrap(), [("other".into(), Report::default())].into());
    }
}
