//! Keeps the named keys and the spending the same on every gateway.
//!
//! A hash in Redis has every entry, and a stream has the latest changes. Each gateway also has them all on its disk, and
//! posts whatever the hash lacks, so Redis need keep nothing over a restart.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Client, ErrorKind, RedisResult};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use weir_accounts::Entry;

use crate::accounts::{Accounts, Outbox};

const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// It then starts over, which also removes what no longer counts.
const LONGEST_SESSION: Duration = Duration::from_hours(6);
const CHANGES_KEPT: u32 = 1000;
const ENTRIES_IN_A_POST: usize = 1000;
const WAIT_MS: u32 = 1000;

/// Each change's id, and its field and value.
type Changes = Vec<(String, (String, Vec<u8>))>;

pub struct SharedAccounts {
    client: Client,
    hash: String,
    stream: String,
    accounts: Arc<Accounts>,
    outbox: Arc<Outbox>,
    /// Whether we have all that Redis has, and it gets our changes.
    pub is_in_step: watch::Sender<bool>,
}

impl SharedAccounts {
    pub fn new(client: Client, prefix: &str, accounts: Arc<Accounts>) -> Self {
        let (hash, stream) = (format!("{prefix}:accounts"), format!("{prefix}:changes"));
        Self { client, hash, stream, outbox: accounts.subscribe(), accounts, is_in_step: Default::default() }
    }

    pub async fn run(&self) {
        let mut has_warned = false;
        loop {
            let ended = timeout(LONGEST_SESSION, self.session()).await;
            has_warned &= !self.is_in_step.send_replace(false);
            if let Ok(Err(error)) = ended {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("keys and budgets are not shared through Redis for now: {error}");
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// For a gateway that is stopping.
    pub async fn flush(&self) {
        let entries = self.outbox.take_now();
        if !entries.is_empty() && *self.is_in_step.borrow() {
            let _ = async { self.post(&mut self.connect().await?, &entries).await }.await;
        }
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
        self.client.get_multiplexed_async_connection_with_config(&config).await
    }

    async fn session(&self) -> RedisResult<Infallible> {
        // A read that waits would hold up a write on the same connection.
        let (mut reading, mut writing) = (self.connect().await?, self.connect().await?);
        let position = self.catch_up(&mut writing).await?;
        self.is_in_step.send_replace(true);
        let write = async {
            loop {
                self.post(&mut writing, &self.outbox.take().await).await?;
            }
        };
        tokio::select! {
            ended = self.follow(&mut reading, position) => ended,
            ended = write => ended,
        }
    }

    /// Gives the place in the stream from which to go on.
    async fn catch_up(&self, redis: &mut MultiplexedConnection) -> RedisResult<String> {
        let (position, posted): (String, HashMap<String, Vec<u8>>) = redis::pipe()
            .add_command(self.announce(&[]))
            .cmd("HGETALL")
            .arg(&self.hash)
            .query_async(redis)
            .await?;
        let theirs: HashMap<_, Entry> = posted
            .into_iter()
            .filter_map(|(id, json)| Some((id, serde_json::from_slice(&json).ok()?)))
            .collect();
        self.absorb(theirs.values().cloned().collect()).await;
        self.outbox.take_now();
        let mut ours = self.accounts.entries();
        let ids: HashSet<_> = ours.iter().map(Entry::id).collect();
        let outdated: Vec<_> = theirs.keys().filter(|id| !ids.contains(*id)).collect();
        ours.retain(|entry| theirs.get(&entry.id()) != Some(entry));
        self.post(redis, &ours).await?;
        for ids in outdated.chunks(ENTRIES_IN_A_POST) {
            redis::cmd("HDEL").arg(&self.hash).arg(ids).exec_async(redis).await?;
        }
        Ok(position)
    }

    async fn follow(
        &self,
        redis: &mut MultiplexedConnection,
        mut position: String,
    ) -> RedisResult<Infallible> {
        loop {
            let mut commands = redis::pipe();
            commands
                .cmd("XREAD")
                .arg(("COUNT", 1, "BLOCK", WAIT_MS, "STREAMS", &self.stream, &position))
                .ignore();
            let (mut changes,): (Changes,) =
                commands.cmd("XRANGE").arg((&self.stream, &position, "+")).query_async(redis).await?;
            if changes.first().is_none_or(|(id, _)| *id != position) {
                return Err((ErrorKind::Client, "it has lost changes that this gateway had not read").into());
            }
            let news = changes[1..]
                .iter()
                .filter_map(|(_, (_, json))| serde_json::from_slice::<Vec<Entry>>(json).ok());
            self.absorb(news.flatten().collect()).await;
            position = changes.pop().map_or(position, |(id, _)| id);
        }
    }

    async fn post(&self, redis: &mut MultiplexedConnection, entries: &[Entry]) -> RedisResult<()> {
        for entries in entries.chunks(ENTRIES_IN_A_POST) {
            let fields: Vec<_> =
                entries.iter().map(|it| (it.id(), serde_json::to_vec(it).unwrap_or_default())).collect();
            let mut commands = redis::pipe();
            commands.atomic().cmd("HSET").arg(&self.hash).arg(fields).add_command(self.announce(entries));
            commands.exec_async(redis).await?;
        }
        Ok(())
    }

    fn announce(&self, entries: &[Entry]) -> redis::Cmd {
        let json = serde_json::to_vec(entries).unwrap_or_default();
        redis::cmd("XADD").arg((&self.stream, "MAXLEN", "~", CHANGES_KEPT, "*", "entries", json)).clone()
    }

    async fn absorb(&self, entries: Vec<Entry>) {
        if !entries.is_empty() {
            let (accounts, outbox) = (self.accounts.clone(), self.outbox.clone());
            let _ = spawn_blocking(move || accounts.absorb(entries, Some(&outbox))).await;
        }
    }
}
