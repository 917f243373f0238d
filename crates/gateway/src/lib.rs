//! The async shell: listeners, relay, backends and admin API.
