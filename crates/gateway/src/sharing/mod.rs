//! Knows a request again, so that no answer is computed twice.

mod key;

use http::request::Parts;
use parking_lot::Mutex;
use weir_sched::sharing::Repeats;
use weir_types::{Fingerprint, Moment, Name, Route};

use self::key::Scope;

pub struct Sharing {
    secret: [u8; 32],
    repeats: Mutex<Repeats>,
}

impl Sharing {
    pub fn new(secret: &[u8; 32]) -> Self {
        Self { secret: blake3::derive_key("tokenweir request keys", secret), repeats: Mutex::default() }
    }

    pub fn scope(&self, route: Route, tenant: &Name, class: &Name, request: &Parts) -> Scope {
        Scope::new(&self.secret, route, tenant, class, request)
    }

    pub fn is_repeat(&self, now: Moment, fingerprint: Fingerprint) -> bool {
        self.repeats.lock().note(now, fingerprint)
    }
}
