//! The backends by their ids, as the config comes and goes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use weir_config::Config;
use weir_sched::{BackendId, BackendSnapshot, Snapshot};

use super::ranks::Ranks;
use super::{Backend, Watcher};
use crate::credentials::Credentials;

#[derive(Default)]
pub struct Backends {
    /// One that has left the config stays until its id is given to another.
    by_id: RwLock<Vec<Arc<Backend>>>,
    unwatched: Mutex<Vec<Arc<Backend>>>,
    added: Notify,
    /// Whether any has ever wanted a key for its list of models.
    pub some_want_a_key: AtomicBool,
    pub ranks: Ranks,
}

impl Backends {
    pub fn get(&self, id: BackendId) -> Option<Arc<Backend>> {
        self.by_id.read().get(id.0).cloned()
    }

    /// Whether every backend has listed its models, and none has this one.
    pub fn lack(&self, model: &str) -> bool {
        self.all().iter().all(|backend| backend.models().is_some() && !backend.serves(model))
    }

    /// Those in the config.
    pub fn all(&self) -> Vec<Arc<Backend>> {
        self.by_id.read().iter().filter(|backend| *backend.is_listed.borrow()).cloned().collect()
    }

    /// One for each server in the config.
    pub fn servers(&self) -> Vec<Arc<Backend>> {
        self.all().into_iter().filter(|backend| backend.speaks_for_server()).collect()
    }

    /// The ranks of its server, or else itself.
    pub fn parts_of_server(&self, backend: &Backend) -> Vec<Arc<Backend>> {
        if backend.rank.is_none() {
            return self.get(backend.id).into_iter().filter(|it| std::ptr::eq(&**it, backend)).collect();
        }
        let is_part = |it: &&Arc<Backend>| it.server == backend.server && *it.is_listed.borrow();
        self.by_id.read().iter().filter(is_part).cloned().collect()
    }

    /// Each with what the scheduler knows of it.
    pub fn beside<'a>(
        &self,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = (Arc<Backend>, &'a BackendSnapshot)> {
        snapshot.backends.iter().filter_map(|ours| Some((self.get(ours.id)?, ours)))
    }

    /// `ids` are the scheduler's, for the config's backends in order.
    pub fn update(&self, ids: impl Iterator<Item = BackendId>, config: &Config, credentials: &Credentials) {
        let mut by_id = self.by_id.write();
        let mut is_wanted = vec![false; by_id.len()];
        for (id, settings) in ids.zip(&config.backends) {
            is_wanted.get_mut(id.0).into_iter().for_each(|is_wanted| *is_wanted = true);
            if let Some(backend) = by_id.get(id.0).filter(|backend| *backend.is_listed.borrow()) {
                backend.settings.store(Arc::new(settings.clone()));
                continue;
            }
            let backend = Arc::new(Backend::new(id, settings, credentials.origin(settings, config)));
            self.unwatched.lock().push(backend.clone());
            match by_id.get_mut(id.0) {
                Some(slot) => *slot = backend,
                None => by_id.push(backend),
            }
        }
        for (backend, _) in by_id.iter().zip(is_wanted).filter(|(_, is_wanted)| !is_wanted) {
            backend.is_listed.send_replace(false);
        }
        self.added.notify_one();
    }

    /// After a reload, which may have changed keys, authorities and where metrics are. Open streams keep their sockets.
    pub fn reconnect(&self, config: &Config, credentials: &Credentials) {
        for backend in self.all() {
            let origin = credentials.origin(&backend.settings(), config);
            origin.resends.store(backend.origin().resends.load(Relaxed), Relaxed);
            backend.origin.store(origin);
            backend.is_listed.send_replace(true);
        }
    }
}

pub async fn watch_all(watcher: Watcher) {
    let watcher = Arc::new(watcher);
    let mut watchers = JoinSet::new();
    loop {
        watcher.backends.added.notified().await;
        while watchers.try_join_next().is_some() {}
        for backend in watcher.backends.unwatched.lock().drain(..) {
            watchers.spawn(super::watch(watcher.clone(), backend));
        }
    }
}
