//! Cutting messages into compressed pieces and putting them together again.
//!
//! Each direction of a lane is one zstd stream, flushed after every piece, with a new frame for each change of level. So
//! small messages gain from those before them, and no step handles more than `PIECE_BYTES`, however large the message.

use bytes::Bytes;
use zstd::stream::raw::{CParameter, DParameter, Decoder, Encoder, InBuffer, Operation, OutBuffer};

use super::frame::{PIECE_BYTES, Piece};
use super::{LinkError, MAX_MESSAGE_BYTES, Transport};

/// With these, a lane's compressor takes under 3 MiB at any level.
const ZSTD_SIZES: [CParameter; 3] = [CParameter::WindowLog(20), CParameter::HashLog(16), CParameter::ChainLog(16)];
/// Limits the history that a peer can make a lane keep to 1 MiB.
const MAX_ZSTD_WINDOW_LOG: u32 = 20;
/// More than zstd adds to a piece that does not compress.
const ZSTD_GROWTH_BYTES: usize = 512;

pub struct Cutter {
    transport: Transport,
    pub level: i32,
    /// With its level. Made on first use, since it takes megabytes.
    encoder: Option<(i32, Encoder<'static>)>,
    /// What is left of a message whose first piece has been cut.
    rest: Bytes,
}

impl Cutter {
    pub fn new(transport: Transport) -> Cutter {
        Cutter { transport, level: 1, encoder: None, rest: Bytes::new() }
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
        let mut body = Vec::with_capacity(plain.len() + ZSTD_GROWTH_BYTES);
        let (mut input, mut output) = (InBuffer::around(plain), OutBuffer::around(&mut body));
        if let Some((_, mut earlier)) = self.encoder.take_if(|(level, _)| *level != self.level) {
            assert_eq!(earlier.finish(&mut output, false)?, 0, "the end of a flushed frame is a few bytes");
        }
        let (_, encoder) = match &mut self.encoder {
            Some(encoder) => encoder,
            none => {
                let mut encoder = Encoder::new(self.level)?;
                ZSTD_SIZES.into_iter().try_for_each(|size| encoder.set_parameter(size))?;
                none.insert((self.level, encoder))
            }
        };
        while input.pos() < plain.len() {
            encoder.run(&mut input, &mut output)?;
        }
        assert_eq!(encoder.flush(&mut output)?, 0, "a compressed piece fits its buffer");
        // Queues are bounded by the length of what they hold, not by its capacity.
        Ok(body.into_boxed_slice().into())
    }
}

/// The size of a message on a lane of its own, at the lightest compression.
pub fn compressed_bytes(message: Bytes) -> usize {
    let mut cutter = Cutter::new(Transport::Network);
    let first = cutter.first_piece(message);
    let later = std::iter::from_fn(|| cutter.is_mid_message().then(|| cutter.later_piece()));
    [first].into_iter().chain(later).map(|piece| piece.expect("zstd takes any bytes").body.len()).sum()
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
