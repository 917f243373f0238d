//! Errors of prediction, against the target.

const TARGET: f64 = 0.09;

pub fn signed(error: f64) -> String {
    format!("{:+.1}%", error * 100.0)
}

/// `None` is a prediction that was declined, which counts as a miss.
pub fn summary(errors: impl Iterator<Item = Option<f64>>) -> String {
    let all: Vec<_> = errors.collect();
    let mut sizes: Vec<f64> = all.iter().flatten().map(|error| error.abs()).collect();
    sizes.sort_by(f64::total_cmp);
    let percent = |size: Option<&f64>| size.map_or(f64::NAN, |size| size * 100.0);
    format!(
        "{} of {} within 9%, median {:.1}%, worst {:.1}%, bias {}, {} declined",
        sizes.partition_point(|&size| size <= TARGET),
        all.len(),
        percent(sizes.get(sizes.len() / 2)),
        percent(sizes.last()),
        signed(all.iter().flatten().sum::<f64>() / sizes.len() as f64),
        all.len() - sizes.len()
    )
}
