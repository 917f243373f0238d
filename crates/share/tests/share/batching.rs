//! The batch window for embeddings.

use weir_config::Config;
use weir_share::batching::{Added, Batches, window};
use weir_types::Moment;

fn seconds(seconds: f64) -> std::time::Duration {
    std::time::Duration::from_secs_f64(seconds)
}

fn at(ms: u64) -> Moment {
    Moment::from_micros(ms * 1000)
}

#[test]
fn a_batch_goes_when_its_first_members_window_ends() {
    let mut batches = Batches::new(4);
    assert_eq!(batches.add(&"a", 1, 1, at(5)), Added { ready: None, closes: Some(at(5)) });
    assert_eq!(batches.add(&"b", 2, 1, at(6)), Added { ready: None, closes: Some(at(6)) });
    assert_eq!(batches.add(&"a", 3, 1, at(9)), Added { ready: None, closes: None });
    assert_eq!(batches.take_due(at(4), &"a"), None);
    assert_eq!(batches.take_due(at(5), &"a"), Some(vec![1, 3]));
    assert_eq!(batches.take_due(at(6), &"b"), Some(vec![2]));
}

#[test]
fn a_full_batch_goes_at_once_and_its_timer_spares_the_next() {
    let mut batches = Batches::new(4);
    batches.add(&"a", 1, 3, at(5));
    assert_eq!(batches.add(&"a", 2, 2, at(6)), Added { ready: Some(vec![1]), closes: Some(at(6)) });
    assert_eq!(batches.take_due(at(5), &"a"), None);
    assert_eq!(batches.add(&"a", 3, 2, at(7)), Added { ready: Some(vec![2, 3]), closes: None });
    assert_eq!(batches.take_due(at(9), &"a"), None);
}

#[test]
fn the_window_is_off_by_default_and_a_tenth_of_the_tightest_limit_at_most() {
    let mut config = Config::default();
    assert_eq!(window(&config, "batch", None), None);
    config.embeddings.batch_window = Some(seconds(1.0));
    assert_eq!(window(&config, "batch", None), Some(seconds(1.0)));
    assert_eq!(window(&config, "interactive", None), Some(seconds(0.2)));
    assert_eq!(window(&config, "batch", Some(seconds(0.5))), Some(seconds(0.05)));
    config.observe = true;
    assert_eq!(window(&config, "batch", None), None);
}
