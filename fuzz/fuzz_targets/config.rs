//! A config is taken, and then reads back from the ledger's record of it, or is refused with a cause.
#![no_main]

use weir_config::{Config, Overrides, parse_address, parse_backend_url};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Config::parse(text, &Overrides::default()) {
        Ok(config) => drop(Config::from_recorded(&config.recorded()).unwrap()),
        Err(error) => assert!(!error.problems.is_empty() && !error.to_string().is_empty()),
    }
    // As flags.
    for line in text.lines().map(|line| line.split('"').nth(1).unwrap_or(line)) {
        for parse in [parse_address, parse_backend_url] {
            assert!(parse(line).iter().all(|taken| parse(taken).is_ok()));
        }
    }
});
