//! Counts and sketches that cover every request, whatever sampling keeps.

pub(crate) mod codec;
pub(crate) mod cover;
pub(crate) mod series;
pub(crate) mod sketch;
pub(crate) mod tally;

use sketch::Sketch;
use tally::Tally;

/// The widths of the tiers' buckets in seconds, finest first. Each divides the next.
pub(crate) const TIERS: [i64; 5] = [10, 60, 300, 3600, 86_400];

/// What is known of one series in one bucket of time.
pub(crate) type Cell = Tally<Sketch>;

/// By the second at which the bucket starts, and the series.
pub(crate) type Cells = foldhash::HashMap<(i64, series::Series), Box<Cell>>;

pub(crate) fn bucket_start(second: i64, width: i64) -> i64 {
    second - second.rem_euclid(width)
}
