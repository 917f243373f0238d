//! Parses, defaults and validates the settings.

mod admission;
mod settings;

pub use admission::{Class, Gates, Order, Pool, Tenant};
pub use settings::{Backend, Config, Timeouts};
