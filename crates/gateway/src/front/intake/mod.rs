//! Takes a request in: its body, what its headers say, and whose it is.

mod body;
mod identity;
mod notes;

pub use body::{BodyBudget, Held, discard};
pub use identity::{Caller, Directory};
pub use notes::{new_uid, note_headers, patience};
