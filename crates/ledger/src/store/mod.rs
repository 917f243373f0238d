//! Everything that knows the SQLite file's layout.

pub(crate) mod clock;
pub(crate) mod columns;
pub(crate) mod damage;
pub(crate) mod engines;
pub(crate) mod files;
pub(crate) mod gaps;
pub(crate) mod head;
pub(crate) mod keys;
pub(crate) mod open;
mod pauses;
pub(crate) mod restore;
pub(crate) mod retention;
pub(crate) mod rollups;
pub(crate) mod rows;
pub(crate) mod spool;
pub(crate) mod usage;
