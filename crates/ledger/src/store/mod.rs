//! Everything that knows the SQLite file's layout.

pub(crate) mod columns;
pub(crate) mod engines;
pub(crate) mod head;
pub(crate) mod open;
pub(crate) mod retention;
pub(crate) mod rollups;
pub(crate) mod rows;
