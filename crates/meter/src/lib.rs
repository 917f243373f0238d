//! Turns a request's events into its phases and its blame.
