//! Both ends of a proxy under test. They share one core and must outrun nginx on another, so they speak
//! just enough HTTP, and use none of the gateway's code.
//!
//! `rig mock` prints its address and serves. `rig load PLAN` prints `ready` once every connection has been
//! answered, scores from the next line of its input to the one after, and prints the score.

mod http;
mod load;
mod mock;
mod order;

use std::{env, io};

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let tasks = tokio::task::LocalSet::new();
    match &arguments[..] {
        [role] if role == "mock" => tasks.block_on(&runtime, mock::serve()),
        [role, plan] if role == "load" => tasks.block_on(&runtime, load::run(serde_json::from_str(plan)?)),
        _ => Err(io::Error::other("usage: rig mock, or rig load PLAN")),
    }
}
