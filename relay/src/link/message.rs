//! Cutting messages into compressed pieces and putting them together again.
//!
//! Each direction of a lane is one endless zstd stream, flushed after every piece. So small messages gain from those
//! before them, and no step handles more than `PIECE_BYTES`, however large the message.

use bytes::Bytes;
use zstd::stream::raw::{DParameter, Decoder, Encoder, InBuffer, Operation, OutBuffer};

use super::frame::{PIECE_BYTES, Piece};
use super::{LinkError, MAX_MESSAGE_BYTES, Transport};

const ZSTD_LEVEL: i32 = 3;
/// Limits the history that a peer can make a lane keep to 8 MiB.
const MAX_ZSTD_WINDOW_LOG: u32 = 23;
/// More than zstd adds to a piece that does not compress.
const ZSTD_GROWTH_BYTES: usize = 512;

pub struct Cutter {
    transport: Transport,
    /// Made on first use, since it takes megabytes.
    encoder: Option<Encoder<'static>>,
    /// What is left of a message whose first piece has been cut.
    rest: Bytes,
}

impl Cutter {
    pub fn new(transport: Transport) -> Cutter {
        Cutter { transport, encoder: None, rest: Bytes::new() }
    }

    pub fn is_mid_message(&self) -> bool {
        !self.rest.is_empty()
    }

    pub fn first_piece(&mut self, message: Bytes) -> Result<Piece, LinkError> {
        let message_bytes = Some(message.len() as u32);
        self.rest = message;
        Ok(Piece { message_bytes, ..self.later_piece()? })
    }

    pub fn later_piece(&mut self) -> Result<Piece, LinkError> {
        let plain = self.rest.split_to(self.rest.len().min(PIECE_BYTES));
        let is_plain = self.transport == Transport::InProcess || plain.is_empty();
        let body = if is_plain { plain } else { self.compress(&plain)? };
        Ok(Piece { message_bytes: None, body })
    }

    fn compress(&mut self, plain: &[u8]) -> std::io::Result<Bytes> {
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            none => none.insert(Encoder::new(ZSTD_LEVEL)?),
        };
        let mut body = Vec::with_capacity(plain.len() + ZSTD_GROWTH_BYTES);
        let (mut input, mut output) = (InBuffer::around(plain), OutBuffer::around(&mut body));
        while input.pos() < plain.len() {
            encoder.run(&mut input, &mut output)?;
        }
        assert_eq!(encoder.flush(&mut output)?, 0, "a compressed piece fits its buffer");
        // Queues are bounded by the length of what they hold, not by its capacity.
        Ok(body.into_boxed_slice().into())
    }
}

pub struct Assembler {
    transport: Transport,
    decoder: Option<Decoder<'static>>,
    message: Vec<u8>,
    missing_bytes: usize,
}

impl Assembler {
    pub fn new(transport: Transport) -> Assembler {
        Assembler { transport, decoder: None, message: Vec::new(), missing_bytes: 0 }
    }

    /// Returns the message that `piece` completes, if any.
    pub fn add(&mut self, piece: Piece) -> Result<Option<Bytes>, LinkError> {
        match (piece.message_bytes.map(|bytes| bytes as usize), self.missing_bytes) {
            (Some(bytes), 0) if bytes > MAX_MESSAGE_BYTES => return Err(LinkError::Protocol("a message over 1 GiB")),
            (Some(bytes), 0) => {
                self.missing_bytes = bytes;
                self.message = Vec::with_capacity(bytes + 1);
            }
            (None, 1..) => {}
            _ => return Err(LinkError::Protocol("the pieces of a message out of order")),
        }
        let expected_bytes = self.missing_bytes.min(PIECE_BYTES);
        let start = self.message.len();
        if self.transport == Transport::InProcess || piece.body.is_empty() {
            self.message.extend_from_slice(&piece.body);
        } else {
            self.decompress(&piece.body, expected_bytes)?;
        }
        if self.message.len() - start != expected_bytes {
            return Err(LinkError::Protocol("a piece of another length than it declared"));
        }
        self.missing_bytes -= expected_bytes;
        Ok((self.missing_bytes == 0).then(|| std::mem::take(&mut self.message).into()))
    }

    /// Stops one byte past `expected_bytes`, which is enough to show that a piece is too long.
    fn decompress(&mut self, body: &[u8], expected_bytes: usize) -> Result<(), LinkError> {
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            none => {
                let mut decoder = Decoder::new()?;
                decoder.set_parameter(DParameter::WindowLogMax(MAX_ZSTD_WINDOW_LOG))?;
                none.insert(decoder)
            }
        };
        let start = self.message.len();
        self.message.resize(start + expected_bytes + 1, 0);
        let (mut input, mut output) = (InBuffer::around(body), OutBuffer::around(&mut self.message[start..]));
        while input.pos() < body.len() && output.pos() <= expected_bytes {
            decoder.run(&mut input, &mut output).map_err(|_| LinkError::Protocol("data that does not decompress"))?;
        }
        let end = start + output.pos();
        self.message.truncate(end);
        Ok(())
    }
}
