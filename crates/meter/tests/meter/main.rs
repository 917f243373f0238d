mod blame;
mod phases;
mod steps;

use weir_types::Moment;

fn at(seconds: f64) -> Moment {
    Moment::from_seconds(seconds)
}
