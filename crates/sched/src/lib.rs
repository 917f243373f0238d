//! Decides who goes next, where, and who is refused, from what it has learned.
//!
//! There is no I/O, clock, thread or unseeded randomness here, so the live gateway and the simulator run
//! the same code. `handle_*` takes input, `poll_action` gives output, and `poll_timer` says when to call
//! `handle_timer`. Drain `poll_action` and look at `poll_timer` after every `handle_*`.
//!
//! A call lives from `handle_arrival` to `handle_end`, which is owed exactly once whatever happened in
//! between, also after a refusal or an abort. An id that has ended is ignored.

/// Lets a collection be indexed by its own kind of id.
macro_rules! index_by {
    ($all:ident.$field:tt[$id:ident$(.$inner:tt)?] -> $one:ty) => {
        impl std::ops::Index<$id> for $all {
            type Output = $one;

            fn index(&self, id: $id) -> &$one {
                &self.$field[id$(.$inner)?]
            }
        }

        impl std::ops::IndexMut<$id> for $all {
            fn index_mut(&mut self, id: $id) -> &mut $one {
                &mut self.$field[id$(.$inner)?]
            }
        }
    };
}

mod backend;
mod call;
mod estimate;
pub mod fleet;
mod messages;
mod patience;
mod queue;
mod retries;
mod scheduler;
mod sessions;
mod snapshot;

pub use messages::{
    Account, Action, Arrival, Attempt, BackendId, CallId, CallResult, Check, Degradation, Models, Refusal,
    is_same_model,
};
pub use patience::Patience;
pub use scheduler::Scheduler;
pub use snapshot::{
    BackendSnapshot, DegradeSnapshot, ModelDemand, PoolSnapshot, QueueSnapshot, SessionSnapshot,
    SessionState, Snapshot,
};
pub use weir_model::Learned;
use weir_types::Map;
