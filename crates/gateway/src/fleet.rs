//! Swaps reports with the other gateways through one Redis hash. No request waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use serde::Serialize;
use tokio::time::{sleep, timeout};
use weir_config::Config;
use weir_sched::fleet::{EXCHANGE_INTERVAL, Peers, Report};
use weir_types::{Name, ServiceEvent, ServiceEventKind};

use crate::StartError;
use crate::gateway::Gateway;
use crate::running::credentials::first_key;

const PATIENCE: Duration = Duration::from_secs(1);
/// One failure is most likely a connection that was closed, and the next try opens another.
const FAILURES_TO_FALL_BACK: u32 = 2;
const HASH_EXPIRY_SECONDS: u32 = 600;
const TURN_SECONDS: u64 = 5;

pub struct Fleet {
    redis: Option<redis::Client>,
    id: Name,
    /// Taken before the dispatcher's lock.
    peers: Mutex<Peers>,
    /// `None` for a gateway that is alone.
    status: Mutex<Option<Status>>,
}

#[derive(Clone, Serialize)]
pub struct Status {
    pub gateways: u32,
    /// If not, this gateway keeps to its share of each limit.
    pub limits_shared: bool,
    pub error: Option<String>,
}

/// The other gateways' sequences in one backend.
pub enum Others {
    None,
    Have(u32),
    Unknown,
}

impl Fleet {
    pub fn new(config: &Config) -> Result<Self, StartError> {
        // The error would quote the URL, and so its password.
        let open = |url| redis::Client::open(url).map_err(|_| StartError::BadRedisUrl);
        let redis = first_key(config.fleet.redis.as_ref())?.map(open).transpose()?;
        let gateways = config.fleet.gateways.unwrap_or(1);
        let status = (redis.is_some() || gateways > 1).then_some(Status {
            gateways,
            limits_shared: false,
            error: None,
        });
        let id = Name::from(format!("{:016x}", fastrand::u64(..)));
        Ok(Self { redis, peers: Mutex::new(Peers::new(id.clone())), id, status: Mutex::new(status) })
    }

    pub fn status(&self) -> Option<Status> {
        self.status.lock().clone()
    }

    pub fn others_in(&self, backend: &str) -> Others {
        match self.status() {
            None => Others::None,
            Some(_) => self.peers.lock().sequences(backend).map_or(Others::Unknown, Others::Have),
        }
    }
}

pub async fn run(gateway: Arc<Gateway>) {
    let Some(Status { gateways, .. }) = gateway.fleet.status() else { return };
    let Some(client) = &gateway.fleet.redis else {
        return tracing::info!(
            "without fleet.redis, this gateway keeps to 1/{gateways} of each tenant's limits"
        );
    };
    // For rediss://, whose client takes the process's provider.
    let _ = Arc::unwrap_or_clone(weir_tls::provider()).install_default();
    let key = format!("tokenweir:fleet:{}", gateway.config().fleet.name);
    let (mut connection, mut failures, mut dead) = (None, 0, Vec::new());
    for serial in 0.. {
        let exchange =
            exchange(client, &mut connection, &key, &gateway.fleet.id, report(&gateway, serial), dead);
        let answer = timeout(PATIENCE, exchange).await;
        dead = Vec::new();
        match answer
            .map_or(Err("it does not answer".into()), |answer| answer.map_err(|error| error.to_string()))
        {
            Ok(reports) => (failures, dead) = (0, share(&gateway, reports)),
            Err(error) => {
                (connection, failures) = (None, u32::saturating_add(failures, 1));
                if failures == FAILURES_TO_FALL_BACK {
                    fall_back(&gateway, error);
                }
            }
        }
        sleep(EXCHANGE_INTERVAL).await;
    }
}

fn report(gateway: &Gateway, serial: u64) -> Report {
    let peaks = gateway
        .backends
        .all()
        .into_iter()
        .map(|backend| (backend.name.clone(), backend.take_peak_to_report()));
    let turn = (Timestamp::now().as_second().unsigned_abs() / TURN_SECONDS) as usize;
    let mut peers = gateway.fleet.peers.lock();
    let report = gateway.dispatcher.tell(|scheduler, now| scheduler.report(now, &mut peers, turn));
    Report { serial, sequences: peaks.filter(|(_, peak)| *peak > 0).collect(), ..report }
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
    let connection = match connection {
        Some(connection) => connection,
        None => {
            // The client's own limit is shorter than our patience.
            let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
            connection.insert(client.get_multiplexed_async_connection_with_config(&config).await?)
        }
    };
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

fn share(gateway: &Gateway, reports: BTreeMap<Name, Report>) -> Vec<Name> {
    let mut peers = gateway.fleet.peers.lock();
    let (dead, gateways) = gateway.dispatcher.tell(|scheduler, now| {
        let dead = peers.handle_reports(now, reports);
        scheduler.handle_peers(now, &mut peers);
        (dead, peers.gateways(now))
    });
    drop(peers);
    let before = gateway.fleet.status.lock().replace(Status { gateways, limits_shared: true, error: None });
    if before.is_some_and(|before| before.error.is_some()) {
        note(gateway, "Redis is back, and tenants' limits are shared again".into());
    }
    dead
}

fn fall_back(gateway: &Gateway, error: String) {
    let last_seen = gateway.fleet.status().map_or(1, |status| status.gateways);
    let gateways = gateway.config().fleet.gateways.unwrap_or(last_seen);
    gateway.fleet.peers.lock().handle_outage();
    gateway.dispatcher.tell(|scheduler, now| scheduler.handle_peers_lost(now, gateways));
    note(
        gateway,
        format!("Redis is lost ({error}), so this gateway keeps to 1/{gateways} of each tenant's limits"),
    );
    *gateway.fleet.status.lock() = Some(Status { gateways, limits_shared: false, error: Some(error) });
}

fn note(gateway: &Gateway, text: String) {
    let (kind, settings) = (ServiceEventKind::Fleet, BTreeMap::new());
    gateway.note(ServiceEvent { at: Timestamp::now(), backend: None, kind, text, settings });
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
