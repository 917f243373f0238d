//! Turns a request's events into its phases and its blame. No I/O, clock or threads.

mod blame;
mod bypass;
mod progress;
mod record;
mod steps;
mod stopwatch;

pub use blame::{Booking, EngineTime, Harm, WorkLog};
pub use bypass::Bypass;
pub use record::{Slowing, judge, note_session, note_slowing, note_times};
pub use steps::{FirstToken, StepLog};
pub use stopwatch::{EngineSplit, Reading, Stopwatch};
