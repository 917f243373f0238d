//! A trace gives jobs in order from the start of time, or an error of one line.
#![no_main]

use weir_types::Moment;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    match weir_sim::read_trace(file) {
        Ok(jobs) => {
            assert_eq!(jobs[0].arrival, Moment::START);
            assert!(jobs.is_sorted_by_key(|job| job.arrival));
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
