//! Stored responses. An engine gives one to anyone who names its id, so we see to it that only its owner can.
//!
//! Where tenants are verified, the id that a caller gets is the engine's with a signature added. That names the
//! backend and proves the owner, to any gateway of a fleet and after any restart, with nothing to remember.
//!
//! It holds two proofs, and either will do. One rests on the gateway's or the fleet's secret, and outlives a change
//! of keys. The other rests on the tenants' keys, so it also holds on a gateway that shares nothing but its config.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::spawn_blocking;
use weir_ledger::Ledger;
use weir_types::{Name, Reason};

use super::notes::DIGITS;
use super::route::is_segment;
use crate::backend::{Backend, Backends, MAX_POLL_BYTES};
use crate::credentials::Secrets;
use crate::current::Current;
use crate::failure::Failure;
use crate::net::upstream::Outbound;
use crate::store::{Secret, Store};

/// They spare a search for an id with no signature. The oldest are forgotten first.
const MAX_RECENT: usize = 100_000;
const PATIENCE: Duration = Duration::from_secs(10);
/// With the mark, llama.cpp's 37 characters become the 64 that OpenAI allows.
const BACKEND_DIGITS: usize = 5;
const PROOF_DIGITS: usize = 10;
/// In 2025. An earlier `created_at` is a placeholder.
const API_BEGAN_SECONDS: f64 = 1.74e9;
const MARK: &str = "_w";

pub struct StoredResponses {
    current: Arc<Current>,
    secrets: Arc<Secrets>,
    store: Arc<Store>,
    backends: Arc<Backends>,
    ledger: Arc<Ledger>,
    /// Whether the ledger has every gateway's requests.
    has_whole_ledger: bool,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    /// By the engine's id: the server's name, and the owner.
    holders: HashMap<Name, (Name, Option<Name>)>,
    order: VecDeque<Name>,
}

/// A response as its engine knows it.
pub struct StoredResponse {
    pub id: Name,
    /// `None` where any backend may as well judge.
    pub backend: Option<Arc<Backend>>,
}

impl StoredResponses {
    pub fn new(
        current: Arc<Current>,
        secrets: Arc<Secrets>,
        store: Arc<Store>,
        backends: Arc<Backends>,
        ledger: Arc<Ledger>,
    ) -> Self {
        let config = current.config();
        let is_alone =
            config.fleet.redis.is_none() && config.fleet.gateways.is_none_or(|gateways| gateways == 1);
        let has_whole_ledger = is_alone || ledger.is_shared();
        Self { current, secrets, store, backends, ledger, has_whole_ledger, recent: Mutex::default() }
    }

    /// Notes a new response, and gives the id for its caller if that is not the engine's.
    pub fn issue(&self, id: &Name, backend: &Name, owner: Option<&Name>) -> Option<Name> {
        self.remember(id, backend, owner);
        Some(self.sign(id, backend, owner?))
    }

    pub fn sign(&self, id: &str, backend: &str, owner: &str) -> Name {
        let signed = format!("{id}{MARK}{}", backend_tag(backend));
        let [secret, _] = self.secrets.for_signing();
        let of_keys = self.current.credentials.load().secret_of_keys.unwrap_or(secret);
        format!("{signed}{}{}", proof(&secret, &signed, owner), proof(&of_keys, &signed, owner)).into()
    }

    fn is_signed_for(&self, id: &str, owner: &str) -> bool {
        let (signed, proofs) = id.split_at(id.len() - 2 * PROOF_DIGITS);
        let (first, second) = proofs.split_at(PROOF_DIGITS);
        // A `Hash` compares in constant time.
        let proves = |secret: &Secret, given: &str| {
            blake3::hash(proof(secret, signed, owner).as_bytes()) == blake3::hash(given.as_bytes())
        };
        self.secrets.for_signing().iter().any(|secret| proves(secret, first))
            || self.current.credentials.load().secret_of_keys.is_some_and(|secret| proves(&secret, second))
    }

    /// vLLM and SGLang let a caller choose an id. Each tenant gets its own, so that none can overwrite another's.
    pub fn chosen_id(&self, id: &str, owner: &str) -> String {
        let [secret, _] = self.secrets.for_signing();
        format!("resp_{}", digits(keyed_hash(&secret, id, owner), 2 * PROOF_DIGITS))
    }

    /// `caller` is `None` where tenants are not verified. `request` lends its credential to any search.
    pub async fn find(
        &self,
        id: &Name,
        caller: Option<&Name>,
        request: &Outbound,
    ) -> Result<StoredResponse, Failure> {
        let unknown = || Failure::of(Reason::UnknownResponse);
        let backends = self.backends.servers();
        let named =
            |is_it: &dyn Fn(&str) -> bool| backends.iter().find(|backend| is_it(&backend.server)).cloned();
        let (id, backend, is_owner) = if let Some((bare, tag)) = split_signature(id) {
            let is_owner = caller.is_none_or(|caller| self.is_signed_for(id, caller));
            (Name::new(bare), named(&|name| backend_tag(name) == tag), Some(is_owner))
        } else {
            let known = self.recent.lock().holders.get(id).cloned();
            let is_owner = match (&known, caller) {
                (_, None) => Some(true),
                (Some((_, Some(owner))), Some(caller)) => Some(owner == caller),
                _ => None,
            };
            (id.clone(), known.and_then(|(holder, _)| named(&|name| name == holder)), is_owner)
        };
        match is_owner {
            Some(false) => return Err(unknown()),
            Some(true) if backend.is_some() || backends.len() < 2 => return Ok(self.found(id, backend)),
            _ => {}
        }
        let Some((backend, response)) = search(&backends, &id, request).await? else {
            return is_owner.map(|_| StoredResponse { id, backend: None }).ok_or_else(unknown);
        };
        if is_owner.is_none() && self.owner_by_ledger(&response).await.as_ref() != caller {
            return Err(unknown());
        }
        self.remember(&id, &backend.server, caller);
        Ok(self.found(id, Some(backend)))
    }

    /// A server holds its responses for all of its ranks, so a follow-up takes the one with the least to do.
    fn found(&self, id: Name, holder: Option<Arc<Backend>>) -> StoredResponse {
        let parts = holder.iter().flat_map(|holder| self.backends.parts_of_server(holder));
        let best = parts.min_by_key(|part| (!part.is_ready(), part.sequences()));
        StoredResponse { id, backend: best.or(holder) }
    }

    /// For a response from before ids were signed: the one tenant whose request it can have answered.
    async fn owner_by_ledger(&self, response: &Value) -> Option<Name> {
        let created_at = response["created_at"].as_f64().filter(|at| *at > API_BEGAN_SECONDS);
        let created_at = created_at.and_then(|at| Timestamp::from_second(at as i64).ok());
        let until =
            self.store.read(|state| state.signing_since).filter(|since| created_at <= Some(*since))?;
        let count = |name| u32::try_from(response["usage"][name].as_u64()?).ok();
        let tokens = count("input_tokens").zip(count("output_tokens"));
        // Another gateway's request could pass for ours on less.
        if !self.has_whole_ledger && (created_at.is_none() || tokens.is_none()) {
            return None;
        }
        let ledger = self.ledger.clone();
        let owners = spawn_blocking(move || {
            let owners =
                |until| ledger.shared_reader().ok()?.response_owners(until, created_at, tokens).ok()?;
            // It may be a later one with its signature cut off, so no other tenant's may match then either.
            owners(until).filter(|earlier| Some(earlier) == owners(Timestamp::MAX).as_ref())
        });
        let [owner] = owners.await.ok()??.try_into().ok()?;
        Some(owner)
    }

    /// An id that is taken stays its first owner's.
    fn remember(&self, id: &Name, backend: &Name, owner: Option<&Name>) {
        let mut recent = self.recent.lock();
        if recent.holders.get(id).is_some_and(|(_, first)| first.is_some() && first.as_ref() != owner) {
            return;
        }
        if recent.holders.insert(id.clone(), (backend.clone(), owner.cloned())).is_none() {
            recent.order.push_back(id.clone());
        }
        if recent.order.len() > MAX_RECENT
            && let Some(oldest) = recent.order.pop_front()
        {
            recent.holders.remove(&oldest);
        }
    }
}

/// The backend that has the response, and the response. One that cannot be asked may have it, which is no 404.
async fn search(
    backends: &[Arc<Backend>],
    id: &str,
    request: &Outbound,
) -> Result<Option<(Arc<Backend>, Value)>, Failure> {
    let (request, mut found) = (request.on_behalf(Method::GET, &format!("/v1/responses/{id}")), Ok(None));
    for backend in backends.iter().filter(|backend| is_segment(id) && backend.may_answer()) {
        match backend.origin().fetch(&request, MAX_POLL_BYTES, PATIENCE).await {
            Ok((head, body)) if head.status.is_success() => {
                return Ok(Some((backend.clone(), serde_json::from_slice(&body).unwrap_or_default())));
            }
            Ok(_) => {}
            Err(_) => found = Err(Failure::of(Reason::ConnectFailed)),
        }
    }
    found
}

/// The engine's id and the backend's tag.
fn split_signature(id: &str) -> Option<(&str, &str)> {
    let (bare, signature) = id.rsplit_once(MARK)?;
    let is_signature = signature.len() == BACKEND_DIGITS + 2 * PROOF_DIGITS
        && signature.bytes().all(|byte| DIGITS.contains(&byte));
    is_signature.then(|| (bare, &signature[..BACKEND_DIGITS]))
}

fn backend_tag(name: &str) -> String {
    digits(blake3::hash(name.as_bytes()), BACKEND_DIGITS)
}

fn proof(secret: &Secret, text: &str, owner: &str) -> String {
    digits(keyed_hash(secret, text, owner), PROOF_DIGITS)
}

fn keyed_hash(secret: &Secret, text: &str, owner: &str) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new_keyed(secret);
    hasher.update(&(text.len() as u64).to_le_bytes()).update(text.as_bytes()).update(owner.as_bytes());
    hasher.finalize()
}

/// Five bits to a digit.
fn digits(hash: blake3::Hash, count: usize) -> String {
    hash.as_bytes().iter().take(count).map(|byte| char::from(DIGITS[usize::from(byte % 32)])).collect()
}
