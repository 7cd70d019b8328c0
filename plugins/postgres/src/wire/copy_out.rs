//! Reading a COPY or a replication stream. These have millions of small messages, so they are taken in blocks.

use std::time::Instant;

use bytes::{Bytes, BytesMut};
use postgres_protocol::message::backend::Message;
use sqlflow_sdk::Result;

use super::Connection;
use super::errors::server_fault;

const COPY_DATA: u8 = b'd';
const HEAD_BYTES: usize = 5;
/// A buffer that grew past this for one value is let go with that value.
const KEPT_BUFFER_BYTES: usize = 4 << 20;

/// The signature, the flags and the length of an empty extension.
pub const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const BINARY_TRAILER: &[u8] = b"\xff\xff";

/// Whole CopyData messages.
#[derive(Default)]
pub struct Block {
    bytes: Bytes,
    read: usize,
}

impl Block {
    /// The body of the next one.
    #[inline]
    pub fn next(&mut self) -> Option<&[u8]> {
        let start = self.read;
        self.read += message_bytes(&self.bytes[start..])?;
        Some(&self.bytes[start + HEAD_BYTES..self.read])
    }

    pub fn is_empty(&self) -> bool {
        self.read == self.bytes.len()
    }
}

/// The size of the CopyData message at the start of `input`, if there is a whole one.
#[inline]
fn message_bytes(input: &[u8]) -> Option<usize> {
    let [COPY_DATA, length @ ..] = *input.first_chunk::<HEAD_BYTES>()? else { return None };
    let length = u32::from_be_bytes(length) as usize;
    (4..input.len()).contains(&length).then(|| length + 1)
}

pub enum Copied {
    Block(Block),
    /// The deadline has passed.
    Nothing,
    /// The server has finished, and the session takes commands again.
    End,
}

impl Connection {
    pub fn read_copy(&mut self, deadline: Option<Instant>) -> Result<Copied> {
        loop {
            let mut whole = 0;
            while let Some(bytes) = message_bytes(&self.input[whole..]) {
                whole += bytes;
            }
            if whole > 0 {
                let bytes = self.input.split_to(whole).freeze();
                if whole > KEPT_BUFFER_BYTES {
                    self.input = BytesMut::from(&self.input[..]);
                }
                return Ok(Copied::Block(Block { bytes, read: 0 }));
            }
            match self.buffered()? {
                Some(Message::CopyDone | Message::CommandComplete(_)) => return self.finish().map(|_| Copied::End),
                Some(Message::ErrorResponse(body)) => return Err(server_fault(&body)),
                Some(_) => {}
                None => match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
                    Some(None) => return Ok(Copied::Nothing),
                    wait if !self.fill(wait.flatten())? => return Ok(Copied::Nothing),
                    _ => {}
                },
            }
        }
    }
}
