//! What the tests need in order to write as a server does, and as a broken one does.

use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

/// MariaDB's compression of one event.
pub fn deflated(plain: &[u8]) -> Vec<u8> {
    let head = [&[0x84], &(plain.len() as u32).to_be_bytes()[..]].concat();
    let mut encoder = flate2::write::ZlibEncoder::new(head, flate2::Compression::best());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// With a few bytes changed, and sometimes cut short.
pub fn damaged(whole: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), Just(0), Just(0xff)];
    (whole, vec((any::<Index>(), byte), 1..4), prop::option::weighted(0.2, any::<Index>())).prop_map(
        |(mut bytes, changes, end)| {
            changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
            bytes.truncate(end.map_or(usize::MAX, |end| end.index(bytes.len())));
            bytes
        },
    )
}
