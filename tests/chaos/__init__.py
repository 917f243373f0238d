"""A seeded run of faults over real sockets, against the real binary. docs/limits.md describes it."""
