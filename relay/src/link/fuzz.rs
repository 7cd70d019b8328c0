//! The fuzz entry for frames and messages.

use std::collections::BTreeSet;

use bytes::{Bytes, BytesMut};

use super::frame::Frame;
use super::message::{Assembler, Cutter};
use super::protocol::{Event, Protocol};
use super::{LinkError, Transport};

/// Stands for the limit that a lane's receiver sets.
const MAX_DECLARED_BYTES: u32 = 16 << 20;

/// Takes `input` as what a peer sent, and then as a message to send.
pub fn frames(input: &[u8]) {
    let (frames, mut written) = (decode_all(input.into()), BytesMut::new());
    frames.iter().for_each(|frame| frame.encode(&mut written));
    assert_eq!(decode_all(written), frames);

    for transport in [Transport::Network, Transport::InProcess] {
        let (mut protocol, mut lanes) = (Protocol::default(), BTreeSet::new());
        let received = protocol.receive(&mut input.into(), |event| {
            let (Event::Readable { lane } | Event::Writable { lane }) = event;
            lanes.insert(lane);
        });
        assert!(matches!(received, Ok(()) | Err(LinkError::Protocol(_))));
        for lane in lanes {
            assert!(matches!(assemble(&mut protocol, lane, transport), Ok(()) | Err(LinkError::Protocol(_))));
        }
        assert_eq!(sent_and_received(input, transport), input);
    }
}

fn decode_all(mut input: BytesMut) -> Vec<Frame> {
    std::iter::from_fn(|| Frame::decode(&mut input).ok()?).collect()
}

fn assemble(protocol: &mut Protocol, lane: u8, transport: Transport) -> Result<(), LinkError> {
    let (mut assembler, mut declared) = (Assembler::new(transport), None);
    while let Some(piece) = protocol.take(lane).filter(|piece| piece.message_bytes <= Some(MAX_DECLARED_BYTES)) {
        declared = piece.message_bytes.or(declared);
        if let Some(message) = assembler.add(piece)? {
            assert_eq!(Some(message.len() as u32), declared);
        }
    }
    Ok(())
}

fn sent_and_received(message: &[u8], transport: Transport) -> Bytes {
    let (mut cutter, mut assembler) = (Cutter::new(transport), Assembler::new(transport));
    let mut piece = cutter.first_piece(Bytes::copy_from_slice(message));
    loop {
        match assembler.add(piece.unwrap()).unwrap() {
            Some(received) => return received,
            None => piece = cutter.later_piece(),
        }
    }
}
