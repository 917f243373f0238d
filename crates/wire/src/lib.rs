//! Reads bytes: request fields, stream events and engine metrics.
