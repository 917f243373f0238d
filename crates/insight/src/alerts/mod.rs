//! Decides when alerts fire and end. It has no clock and no I/O: windows of figures go in, and changes come out.
//!
//! A [`Window`] holds one interval's figures. [`Watch`] keeps a monitor for each rule and subject, which gathers
//! windows until there is enough to judge, holds them against a threshold and a baseline, and counts breaches.

mod alert;
mod baseline;
mod evidence;
mod monitor;
mod rules;
mod watch;
mod window;
mod words;

pub use self::alert::{Alert, Figures, Resolution, State, Subject, Trigger};
pub use self::baseline::Usual;
pub use self::watch::Watch;
pub use self::window::{BackendState, Requests, Waiting, Window};
