//! Decides who goes next, where, and who is refused.
