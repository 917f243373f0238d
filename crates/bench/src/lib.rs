//! The simulator on real sockets, and a load generator.
