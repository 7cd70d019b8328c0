//! The state machine and the message codec, with no runtime.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use proptest::prelude::*;

use super::frame::{Frame, MAX_FRAME_BYTES, PIECE_BYTES, Piece};
use super::message::{Assembler, Cutter};
use super::protocol::{Protocol, WINDOW_BYTES};
use super::{LinkError, MAX_MESSAGE_BYTES, Transport};
use crate::test_data::noise;

fn receive(protocol: &mut Protocol, frames: impl IntoIterator<Item = Frame>) -> Result<(), LinkError> {
    let mut input = BytesMut::new();
    frames.into_iter().for_each(|frame| frame.encode(&mut input));
    protocol.receive(&mut input, |_| {})
}

fn piece(message_bytes: Option<usize>, body: impl Into<Bytes>) -> Piece {
    Piece { message_bytes: message_bytes.map(|bytes| bytes as u32), body: body.into() }
}

/// One direction of a connection, which delivers bytes in any fragments.
#[derive(Default)]
struct Wire {
    in_flight: BytesMut,
    arrived: BytesMut,
}

impl Wire {
    fn carry(&mut self, from: &mut Protocol, to: &mut Protocol, bytes: usize) {
        from.transmit(&mut self.in_flight, bytes);
        self.arrived.extend_from_slice(&self.in_flight.split_to(bytes.min(self.in_flight.len())));
        to.receive(&mut self.arrived, |_| {}).unwrap();
    }
}

/// Both callers of one lane.
struct Flow {
    lane: u8,
    unsent: VecDeque<Bytes>,
    expected: VecDeque<Bytes>,
    cutter: Cutter,
    assembler: Assembler,
}

impl Flow {
    fn new(lane: u8, sizes: &[(usize, bool)]) -> Flow {
        let message = |&(bytes, is_noise)| if is_noise { noise(bytes, lane) } else { vec![lane; bytes].into() };
        let unsent: VecDeque<_> = sizes.iter().map(message).collect();
        let (cutter, assembler) = (Cutter::new(Transport::Network), Assembler::new(Transport::Network));
        Flow { lane, expected: unsent.clone(), unsent, cutter, assembler }
    }

    fn send(&mut self, protocol: &mut Protocol) {
        while protocol.can_send(self.lane) {
            let piece = if self.cutter.is_mid_message() {
                self.cutter.later_piece()
            } else {
                let Some(message) = self.unsent.pop_front() else { return };
                self.cutter.first_piece(message)
            };
            protocol.send(self.lane, piece.unwrap());
        }
    }

    fn read(&mut self, protocol: &mut Protocol) {
        while let Some(piece) = protocol.take(self.lane) {
            if let Some(message) = self.assembler.add(piece).unwrap() {
                assert!(Some(message) == self.expected.pop_front(), "lane {} got a wrong message", self.lane);
            }
        }
    }
}

fn message_sizes() -> impl Strategy<Value = Vec<(usize, bool)>> {
    let bytes = prop_oneof![
        2 => Just(0),
        8 => 1..300usize,
        4 => PIECE_BYTES - 1..=PIECE_BYTES + 1,
        4 => 1..5 * PIECE_BYTES,
        1 => Just(WINDOW_BYTES + PIECE_BYTES),
    ];
    prop::collection::vec((bytes, any::<bool>()), 0..8)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn messages_arrive_whole_and_in_order_however_the_bytes_are_cut(
        sizes in [message_sizes(), message_sizes(), message_sizes()],
        schedule in prop::collection::vec((0..4u8, 0..3usize, prop_oneof![1..8usize, 1..200_000usize]), 0..300),
    ) {
        let mut flows = [0, 1, 2].map(|lane| Flow::new(lane, &sizes[usize::from(lane)]));
        let (mut near, mut far, mut out, mut back) = <(Protocol, Protocol, Wire, Wire)>::default();
        // Long enough to finish whatever the schedule leaves.
        let rounds = (0..1200usize).map(|turn| ((turn % 4) as u8, turn / 4 % 3, 1 << 20));
        for (action, flow, bytes) in schedule.into_iter().chain(rounds) {
            match action {
                0 => flows[flow].send(&mut near),
                1 => out.carry(&mut near, &mut far, bytes),
                2 => flows[flow].read(&mut far),
                _ => back.carry(&mut far, &mut near, bytes),
            }
        }
        prop_assert!(flows.iter().all(|flow| flow.expected.is_empty()));
    }
}

proptest! {
    #[test]
    fn damaged_input_is_refused_or_yields_messages_of_the_declared_length(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..4),
    ) {
        let (mut near, mut input) = <(Protocol, BytesMut)>::default();
        Flow::new(0, &[(40, true), (0, true), (3 * PIECE_BYTES, false), (9, false)]).send(&mut near);
        near.transmit(&mut input, usize::MAX);
        for (position, byte) in damage {
            *position.get_mut(&mut input) = byte;
        }
        super::fuzz::frames(&input);
    }
}

#[test]
fn protocol_1_keeps_its_frames() {
    let mut output = BytesMut::new();
    Frame::Ping.encode(&mut output);
    Frame::Credit { lane: 7, bytes: 258 }.encode(&mut output);
    Frame::Data { lane: 7, piece: piece(Some(3), "ab") }.encode(&mut output);
    Frame::Data { lane: 7, piece: piece(None, "c") }.encode(&mut output);
    assert_eq!(hex::encode(output), concat!("00000000", "0107040002010000", "02070600030000006162", "0307010063"));
}

#[test]
fn a_small_message_waits_for_one_frame_of_a_bulky_lane() {
    let (mut near, mut output) = <(Protocol, BytesMut)>::default();
    Flow::new(1, &[(WINDOW_BYTES, true)]).send(&mut near);
    Flow::new(2, &[(10, true)]).send(&mut near);
    near.transmit(&mut output, MAX_FRAME_BYTES);
    assert!(matches!(Frame::decode(&mut output), Ok(Some(Frame::Data { lane: 1, .. }))));
    assert!(matches!(Frame::decode(&mut output), Ok(Some(Frame::Data { lane: 2, .. }))));
}

#[test]
fn a_sender_stops_at_the_window() {
    let (mut near, mut output) = <(Protocol, BytesMut)>::default();
    Flow::new(1, &[(3 * WINDOW_BYTES, true)]).send(&mut near);
    near.transmit(&mut output, usize::MAX);
    assert!((WINDOW_BYTES - 2 * MAX_FRAME_BYTES..=WINDOW_BYTES).contains(&output.len()));
}

#[test]
fn a_peer_that_overruns_its_credit_is_an_error() {
    for (body_bytes, count) in [(PIECE_BYTES, WINDOW_BYTES / PIECE_BYTES + 1), (0, 100_000)] {
        let frame = Frame::Data { lane: 3, piece: piece(None, vec![0; body_bytes]) };
        let error = receive(&mut Protocol::default(), vec![frame; count]).unwrap_err();
        assert!(error.to_string().contains("more data than it had credit for"));
    }
}

#[test]
fn malformed_frames_are_errors() {
    let unknown_kind = "09000000";
    let (long_ping, short_credit, short_first_piece) = ("0000010000", "0100010000", "0200010000");
    let (oversized, unearned_credit) = ("0300ffff", "0100040001000000");
    for frame in [unknown_kind, long_ping, short_credit, short_first_piece, oversized, unearned_credit] {
        let mut input = BytesMut::from(hex::decode(frame).unwrap().as_slice());
        assert!(matches!(Protocol::default().receive(&mut input, |_| {}), Err(LinkError::Protocol(_))), "{frame}");
    }
}

#[test]
fn malformed_messages_are_errors() {
    let zeros = |bytes| zstd::bulk::compress(&vec![0; bytes], 1).unwrap();
    let cases = [
        (vec![piece(Some(MAX_MESSAGE_BYTES + 1), "")], "over 1 GiB"),
        (vec![piece(None, zeros(5))], "out of order"),
        (vec![piece(Some(PIECE_BYTES + 1), zeros(PIECE_BYTES)), piece(Some(1), zeros(1))], "out of order"),
        (vec![piece(Some(5), zeros(4))], "another length"),
        (vec![piece(Some(5), zeros(50 << 20))], "another length"),
        (vec![piece(Some(5), "not zstd at all")], "does not decompress"),
    ];
    for (pieces, cause) in cases {
        let mut assembler = Assembler::new(Transport::Network);
        let error = pieces.into_iter().try_for_each(|piece| assembler.add(piece).map(drop)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_small_message_is_compressed_against_earlier_ones() {
    let mut cutter = Cutter::new(Transport::Network);
    let [first, second] = [(); 2].map(|()| cutter.first_piece(noise(500, 0)).unwrap().body.len());
    assert!(first >= 500 && second < 50, "{first} then {second} bytes");
}

#[test]
fn the_level_may_change_between_any_two_pieces() {
    let (mut cutter, mut assembler) = (Cutter::new(Transport::Network), Assembler::new(Transport::Network));
    let message = bytes::Bytes::from(b"compressible ".repeat(40_000));
    let mut levels = [9, 9, 1, 6, 3].into_iter().cycle();
    let mut assembled = assembler.add(cutter.first_piece(message.clone()).unwrap()).unwrap();
    while cutter.is_mid_message() {
        cutter.level = levels.next().unwrap();
        assembled = assembler.add(cutter.later_piece().unwrap()).unwrap();
    }
    assert_eq!(assembled, Some(message));
}
