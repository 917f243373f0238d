//! Decides which requests are the same, and which may share an answer.

mod repeats;

pub use repeats::Repeats;
