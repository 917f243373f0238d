//! Counts and sketches that cover every request, whatever sampling keeps.

pub(crate) mod arrays;
pub(crate) mod blamed;
pub(crate) mod codec;
pub(crate) mod cover;
pub(crate) mod moved;
pub(crate) mod series;
pub(crate) mod sketch;
pub(crate) mod tally;

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use series::Series;
use sketch::Sketch;
use tally::Tally;

/// The widths of the tiers' buckets in seconds, finest first. Each divides the next.
pub(crate) const TIERS: [i64; 5] = [10, 60, 300, 3600, 86_400];

/// How long each of `TIERS` is kept.
pub(crate) fn tier_ages(rollup_age: Duration) -> [Duration; TIERS.len()] {
    let days = |count: u64| Duration::from_hours(count * 24);
    [days(1), days(14), days(14), days(92), rollup_age].map(|age| age.min(rollup_age))
}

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

/// The same requests in buckets of `width`, which that of `cells` must divide.
fn widened(cells: Cells, width: i64) -> Cells {
    let mut wide = Cells::default();
    for ((start, series), cell) in cells {
        match wide.entry((bucket_start(start, width), series)) {
            Entry::Occupied(known) => known.into_mut().merge(&cell),
            Entry::Vacant(new) => drop(new.insert(cell)),
        }
    }
    wide
}

/// Calls `visit` with the width, detail and cells of each rollup that these cells of full detail belong in.
pub(crate) fn each_rollup<E>(
    mut full: Cells,
    mut visit: impl FnMut(i64, Detail, &Cells) -> Result<(), E>,
) -> Result<(), E> {
    let mut outline = Cells::default();
    for ((start, series), cell) in &full {
        outline.entry((*start, series.outline())).or_default().merge(cell);
    }
    for width in TIERS {
        (outline, full) = (widened(outline, width), widened(full, width));
        visit(width, Detail::Outline, &outline)?;
        visit(width, Detail::Full, &full)?;
    }
    Ok(())
}

pub(crate) fn bucket_start(second: i64, width: i64) -> i64 {
    second - second.rem_euclid(width)
}
