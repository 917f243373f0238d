//! The limit on open files, which is ours to keep and no engine's fault.

use std::io;

use rlimit::Resource;

/// For the ledger, the admin port, and connections that are being turned away.
const RESERVED: u64 = 64;
const POLLS_PER_BACKEND: u64 = 3;
/// The same on Linux, macOS and the BSDs.
const ENFILE: i32 = 23;
const EMFILE: i32 = 24;

/// At most `wanted`, and few enough that each can have a socket to an engine too.
pub fn connections_that_fit(wanted: u32, backends: usize) -> u32 {
    let Ok(limit) = Resource::NOFILE.get_soft() else { return wanted };
    let free = limit.saturating_sub(RESERVED + POLLS_PER_BACKEND * backends as u64);
    let fitting = u32::try_from(free / 2).unwrap_or(u32::MAX).max(1);
    if fitting < wanted {
        tracing::warn!(
            "the limit on open files, {limit}, allows {fitting} of the {wanted} in limits.max_connections; \
             raise it only if more clients than that connect at once"
        );
    }
    fitting.min(wanted)
}

pub fn have_run_out(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
}
