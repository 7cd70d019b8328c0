//! One end of a link as a state machine with no socket and no clock: credit, queues and the interleaving of lanes.
//!
//! Each direction of a lane has a window. Its bytes are always in exactly one place: the sender's credit, pieces that
//! the receiving caller has not taken yet, or credit on its way back. So incoming frames can always be accepted at once
//! and a lane that nobody reads stalls only itself.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use bytes::BytesMut;

use super::LinkError;
use super::frame::{Frame, MAX_FRAME_BYTES, PIECE_BYTES, Piece};

pub const WINDOW_BYTES: usize = 4 << 20;
/// Credit goes back in steps, so that small messages are not each answered by a frame.
const CREDIT_STEP_BYTES: usize = WINDOW_BYTES / 16;
/// Charged on top of each piece's body, so that tiny pieces cannot queue without bound.
const PIECE_OVERHEAD_BYTES: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Readable { lane: u8 },
    Writable { lane: u8 },
}

#[derive(Default)]
pub struct Protocol {
    lanes: BTreeMap<u8, Lane>,
    /// The lanes with something to transmit, in the order of their turns.
    turns: VecDeque<u8>,
    /// Credit and pings, which go ahead of data.
    urgent: VecDeque<Frame>,
    /// Before compression, what was transmitted since someone last took this.
    pub payload_bytes: u64,
}

#[derive(Default)]
struct Lane {
    outgoing: VecDeque<Piece>,
    /// Before compression, what is left to transmit of the message that was begun.
    unsent_bytes: usize,
    /// Credit used and not yet returned by the peer.
    spent_bytes: usize,
    incoming: VecDeque<Piece>,
    /// Credit that the peer has used and that is not yet on the wire back to it.
    held_bytes: usize,
    /// The part of `held_bytes` that the caller has taken since the last grant.
    taken_bytes: usize,
}

fn cost(piece: &Piece) -> usize {
    piece.body.len() + PIECE_OVERHEAD_BYTES
}

impl Protocol {
    /// Whether `lane` has credit for a piece of any size. Asked before compressing, which cannot be undone.
    pub fn can_send(&self, lane: u8) -> bool {
        let spent_bytes = self.lanes.get(&lane).map_or(0, |lane| lane.spent_bytes);
        spent_bytes + MAX_FRAME_BYTES + PIECE_OVERHEAD_BYTES <= WINDOW_BYTES
    }

    /// Queues a piece, for which `can_send` must hold.
    pub fn send(&mut self, id: u8, piece: Piece) {
        let lane = self.lanes.entry(id).or_default();
        if lane.outgoing.is_empty() {
            self.turns.push_back(id);
        }
        lane.spent_bytes += cost(&piece);
        lane.outgoing.push_back(piece);
    }

    /// Takes the next piece that arrived on a lane, which acknowledges it.
    pub fn take(&mut self, id: u8) -> Option<Piece> {
        let lane = self.lanes.get_mut(&id)?;
        let piece = lane.incoming.pop_front()?;
        lane.taken_bytes += cost(&piece);
        if lane.taken_bytes >= CREDIT_STEP_BYTES {
            self.urgent.push_back(Frame::Credit { lane: id, bytes: mem::take(&mut lane.taken_bytes) as u32 });
        }
        Some(piece)
    }

    pub fn ping(&mut self) {
        self.urgent.push_back(Frame::Ping);
    }

    pub fn has_output(&self) -> bool {
        !self.urgent.is_empty() || !self.turns.is_empty()
    }

    /// Encodes waiting frames until `output` holds at least `enough_bytes`, one from each lane in turn.
    pub fn transmit(&mut self, output: &mut BytesMut, enough_bytes: usize) {
        while output.len() < enough_bytes
            && let Some(frame) = self.next_frame()
        {
            frame.encode(output);
        }
    }

    fn next_frame(&mut self) -> Option<Frame> {
        if let Some(frame) = self.urgent.pop_front() {
            if let Frame::Credit { lane, bytes } = frame {
                self.lanes.entry(lane).or_default().held_bytes -= bytes as usize;
            }
            return Some(frame);
        }
        let id = self.turns.pop_front()?;
        let lane = self.lanes.get_mut(&id)?;
        if lane.outgoing.len() > 1 {
            self.turns.push_back(id);
        }
        let piece = lane.outgoing.pop_front()?;
        let unsent_bytes = piece.message_bytes.map_or(lane.unsent_bytes, |bytes| bytes as usize);
        lane.unsent_bytes = unsent_bytes.saturating_sub(PIECE_BYTES);
        self.payload_bytes += unsent_bytes.min(PIECE_BYTES) as u64;
        Some(Frame::Data { lane: id, piece })
    }

    /// Consumes the whole frames in `input`. An error ends the link.
    pub fn receive(&mut self, input: &mut BytesMut, mut notify: impl FnMut(Event)) -> Result<(), LinkError> {
        while let Some(frame) = Frame::decode(input)? {
            match frame {
                Frame::Ping => {}
                Frame::Credit { lane: id, bytes } => {
                    let lane = self.lanes.entry(id).or_default();
                    let left = lane.spent_bytes.checked_sub(bytes as usize);
                    lane.spent_bytes = left.ok_or(LinkError::Protocol("credit for data that was never sent"))?;
                    notify(Event::Writable { lane: id });
                }
                Frame::Data { lane: id, piece } => {
                    let lane = self.lanes.entry(id).or_default();
                    lane.held_bytes += cost(&piece);
                    if lane.held_bytes > WINDOW_BYTES {
                        return Err(LinkError::Protocol("more data than it had credit for"));
                    }
                    lane.incoming.push_back(piece);
                    notify(Event::Readable { lane: id });
                }
            }
        }
        Ok(())
    }
}
