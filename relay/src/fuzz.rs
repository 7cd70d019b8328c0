//! The entry functions that the property tests share with the targets in `fuzz/`. Each takes any bytes, and panics
//! only if it has found a bug.

pub use crate::link::fuzz::frames;
pub use crate::spool::fuzz::spool_segments;

pub fn messages(input: &[u8]) {
    crate::net::fuzz::greetings(input);
    crate::transfer::fuzz::messages(input);
}
