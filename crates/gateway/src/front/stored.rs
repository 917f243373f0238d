//! Which backend holds each stored response, so that a follow-up goes there.

use std::collections::{HashMap, VecDeque};

use http::StatusCode;
use parking_lot::Mutex;
use weir_types::{Name, Reason};

use crate::front::failure::Failure;

/// The oldest are forgotten first.
const MAX_RESPONSES: usize = 100_000;

#[derive(Default)]
pub struct StoredResponses(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The backend's name, since its id may pass to another, and the tenant.
    holders: HashMap<Name, (Name, Name)>,
    order: VecDeque<Name>,
}

impl StoredResponses {
    /// vLLM and SGLang let a caller choose the id with `request_id`, so one that is taken stays its first tenant's.
    pub fn remember(&self, id: Name, backend: Name, tenant: Name) {
        let mut known = self.0.lock();
        if known.holders.get(&id).is_some_and(|(_, owner)| *owner != tenant) {
            return;
        }
        if known.holders.insert(id.clone(), (backend, tenant)).is_none() {
            known.order.push_back(id);
        }
        if known.order.len() > MAX_RESPONSES
            && let Some(oldest) = known.order.pop_front()
        {
            known.holders.remove(&oldest);
        }
    }

    /// The engine cannot tell tenants apart, so where the caller's is known, another's response is refused here.
    pub fn holder(&self, id: &str, tenant: Option<&Name>) -> Result<Option<Name>, Failure> {
        match (self.0.lock().holders.get(id), tenant) {
            (Some((_, owner)), Some(tenant)) if owner != tenant => {
                let failure =
                    Failure::saying(Reason::BadKey, "this key's tenant has no response with this id");
                Err(Failure { status: StatusCode::NOT_FOUND, ..failure })
            }
            (known, _) => Ok(known.map(|(backend, _)| backend.clone())),
        }
    }
}
