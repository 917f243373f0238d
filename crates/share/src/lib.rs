//! Decides which requests are the same, and which may share an answer or a batch.
//!
//! Flights and answers are type parameters, so that the gateway's sockets and bytes stay out of here.

pub mod batching;
mod cache;
mod details;
mod eligibility;
mod repeats;
mod similar;
mod table;

pub use cache::Occupancy;
pub use details::details;
pub use eligibility::{Alias, Directive, Eligibility, Key};
pub use repeats::Repeats;
pub use similar::{Breaker, Question, SimilarAnswers};
pub use table::{Table, Verdict};
use weir_types::Map;
