//! Counts and sketches that cover every request, whatever sampling keeps.

pub(crate) mod codec;
pub(crate) mod cover;
pub(crate) mod series;
pub(crate) mod sketch;
pub(crate) mod tally;

use foldhash::HashMap;
use series::Series;
use sketch::Sketch;
use tally::Tally;

/// The widths of the tiers' buckets in seconds, finest first. Each divides the next.
pub(crate) const TIERS: [i64; 5] = [10, 60, 300, 3600, 86_400];

/// What is known of one series in one bucket of time.
pub(crate) type Cell = Tally<Sketch>;

/// By the second at which the bucket starts, and the series.
pub(crate) type Cells = HashMap<(i64, Series), Box<Cell>>;

/// How many dimensions a rollup keeps apart. A question about all traffic reads only the small one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Detail {
    Outline = 0,
    Full = 1,
}

/// Cells of the finest width and full detail, added up into buckets of `width` in both details.
pub(crate) fn widened(cells: &Cells, width: i64) -> HashMap<(Detail, i64, Series), Cell> {
    let mut wide: HashMap<_, Cell> = HashMap::default();
    for ((start, series), cell) in cells {
        let start = bucket_start(*start, width);
        wide.entry((Detail::Outline, start, series.outline())).or_default().merge(cell);
        wide.entry((Detail::Full, start, series.clone())).or_default().merge(cell);
    }
    wide
}

pub(crate) fn bucket_start(second: i64, width: i64) -> i64 {
    second - second.rem_euclid(width)
}
