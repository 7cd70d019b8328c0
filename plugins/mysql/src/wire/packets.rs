//! The framing of the protocol.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use mysql_common::io::ParseBuf;
use mysql_common::proto::{MyDeserialize, MySerialize};
use sqlflow_sdk::{Result, Socket};

use super::malformed;

/// A frame of exactly this size is continued by the next.
const FULL_FRAME_BYTES: usize = (1 << 24) - 1;
const HEADER_BYTES: usize = 4;
/// A larger frame is not copied just to get its header in front.
const SMALL_FRAME_BYTES: usize = 64 << 10;

pub fn encoded(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

pub fn decoded<'a, T: MyDeserialize<'a, Ctx = ()>>(packet: &'a [u8]) -> Result<T> {
    ParseBuf(packet).parse(()).map_err(malformed)
}

pub struct Packets {
    pub socket: Socket,
    input: BytesMut,
    /// The full frames so far of a packet that has several.
    begun: Vec<u8>,
    sequence: u8,
}

impl Packets {
    pub fn over(socket: Socket) -> Self {
        Self { socket, input: BytesMut::new(), begun: Vec::new(), sequence: 0 }
    }

    /// Begins an exchange.
    pub fn command(&mut self, packet: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.reply(packet)
    }

    pub fn reply(&mut self, packet: &[u8]) -> Result<()> {
        let closing = packet.len().is_multiple_of(FULL_FRAME_BYTES).then_some(&[][..]);
        for frame in packet.chunks(FULL_FRAME_BYTES).chain(closing) {
            let header = (frame.len() as u32 | u32::from(self.sequence) << 24).to_le_bytes();
            self.sequence = self.sequence.wrapping_add(1);
            if frame.len() <= SMALL_FRAME_BYTES {
                self.socket.send(&[&header, frame].concat())?;
            } else {
                self.socket.send(&header).and_then(|()| self.socket.send(frame))?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn read(&mut self) -> Result<Bytes> {
        loop {
            match self.buffered() {
                Some(packet) => return Ok(packet),
                None => self.fill(None)?,
            };
        }
    }

    /// Returns whether anything came in time.
    pub fn fill(&mut self, wait: Option<Duration>) -> Result<bool> {
        Ok(self.socket.receive(wait)?.map(|bytes| self.input.extend_from_slice(&bytes)).is_some())
    }

    /// The next packet, if all of it has come.
    #[inline]
    pub fn buffered(&mut self) -> Option<Bytes> {
        loop {
            let [low, middle, high, sequence] = *self.input.first_chunk()?;
            let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
            if self.input.len() < HEADER_BYTES + length {
                return None;
            }
            self.sequence = sequence.wrapping_add(1);
            self.input.advance(HEADER_BYTES);
            if length < FULL_FRAME_BYTES && self.begun.is_empty() {
                return Some(self.input.split_to(length).freeze());
            }
            self.begun.reserve_exact(length);
            self.begun.extend_from_slice(&self.input[..length]);
            self.input.advance(length);
            if length < FULL_FRAME_BYTES {
                self.input = BytesMut::from(&self.input[..]);
                return Some(std::mem::take(&mut self.begun).into());
            }
        }
    }
}
