//! The simulated engine and the load generator, over real sockets.
#![cfg(test)]

mod engine;
mod load;

use std::time::Duration;

use weir_bench::{Faults, SimEngine, SimEngineOptions};

const FAST: f64 = 100.0;

fn fast() -> Faults {
    Faults { speed: FAST, ..Faults::default() }
}

fn engine_with(faults: Faults) -> SimEngine {
    let options = SimEngineOptions {
        faults,
        per_request_metrics: true,
        cached_token_details: true,
        ..Default::default()
    };
    SimEngine::on_loopback(options).unwrap()
}

async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), poll).await.unwrap();
}
