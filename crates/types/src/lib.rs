//! The shared words: record, outcome, engine signals, tokens and time.

mod alert;
mod map;
mod outcome;
mod phases;
mod prompt;
mod record;
mod route;
mod session;
mod signals;
mod time;
mod usage;
mod word;

pub use alert::{AlertRule, AlertSeverity, AlertUnit};
pub use map::{Generations, Map};
pub use outcome::{Fault, HeldBy, Outcome, Reason};
pub use phases::{Phase, Phases};
pub use prompt::{Fingerprint, PrefixMark, PromptShape};
pub use record::{Blame, CacheUse, Record, Source};
pub use route::{Api, LOOKUPS, Lookup, Route};
pub use session::{Session, SessionId, SessionSource};
pub use signals::{EngineLoad, EngineSample, Freshness, OwnLoad, ServiceEvent, ServiceEventKind, Signals};
pub use time::{Moment, millis};
pub use usage::{Objective, Usage};
pub use word::UnknownWord;

/// A short string that is cheap to clone: a tenant, class, model, backend or id.
pub type Name = smol_str::SmolStr;
