//! The frames that a link is made of.
//!
//! Each is a kind (`u8`), a lane (`u8`), the length of its body (little-endian `u16`) and the body.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::LinkError;

const HEADER_BYTES: usize = 4;
pub const MAX_FRAME_BYTES: usize = 64 << 10;
/// How much of a message one frame carries. Leaves room for data that grows when compressed.
pub const PIECE_BYTES: usize = 63 << 10;

const PING: u8 = 0;
const CREDIT: u8 = 1;
const FIRST_PIECE: u8 = 2;
const LATER_PIECE: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Ping,
    Credit { lane: u8, bytes: u32 },
    Data { lane: u8, piece: Piece },
}

/// Part of a message: `PIECE_BYTES` of it, or all that is left, compressed if the link compresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// On a message's first piece, the message's uncompressed length.
    pub message_bytes: Option<u32>,
    pub body: Bytes,
}

impl Frame {
    pub fn encode(&self, output: &mut BytesMut) {
        let (kind, lane, number, body): (_, _, _, &[u8]) = match self {
            Frame::Ping => (PING, 0, None, &[]),
            Frame::Credit { lane, bytes } => (CREDIT, *lane, Some(*bytes), &[]),
            Frame::Data { lane, piece: Piece { message_bytes, body } } => {
                (if message_bytes.is_some() { FIRST_PIECE } else { LATER_PIECE }, *lane, *message_bytes, body)
            }
        };
        let length = number.map_or(0, |_| size_of::<u32>()) + body.len();
        output.put_slice(&[kind, lane]);
        output.put_u16_le(length.try_into().expect("a piece fits a frame"));
        if let Some(number) = number {
            output.put_u32_le(number);
        }
        output.put_slice(body);
    }

    /// Takes the first frame off `input`, if all of it has arrived.
    pub fn decode(input: &mut BytesMut) -> Result<Option<Frame>, LinkError> {
        let Some(&[kind, lane, low, high]) = input.first_chunk() else { return Ok(None) };
        let end = HEADER_BYTES + usize::from(u16::from_le_bytes([low, high]));
        if end > MAX_FRAME_BYTES {
            return Err(LinkError::Protocol("a frame over 64 KiB"));
        }
        let Some(mut body) = input.get(HEADER_BYTES..end) else { return Ok(None) };
        // Copied, or a few bytes waiting on a stalled lane would keep a whole read buffer alive.
        let data = |message_bytes, body| Frame::Data {
            lane,
            piece: Piece { message_bytes, body: Bytes::copy_from_slice(body) },
        };
        let frame = match (kind, body.len()) {
            (PING, 0) => Frame::Ping,
            (CREDIT, 4) => Frame::Credit { lane, bytes: body.get_u32_le() },
            (FIRST_PIECE, 4..) => data(Some(body.get_u32_le()), body),
            (LATER_PIECE, _) => data(None, body),
            _ => return Err(LinkError::Protocol("a frame of unknown kind or of the wrong length")),
        };
        input.advance(end);
        Ok(Some(frame))
    }
}
