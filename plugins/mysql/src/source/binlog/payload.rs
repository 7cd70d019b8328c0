//! MySQL's compressed transaction, unpacked an event at a time.

use std::io::{self, BufRead, BufReader, Read};

use ruzstd::decoding::{FrameDecoder, StreamingDecoder};
use sqlflow_sdk::Result;

use super::event::{Event, HEADER_BYTES, Header, wrong_size};
use crate::wire::{Cursor, malformed};

const COMPRESSION_FIELD: u64 = 2;
const ZSTD: u64 = 0;
const UNCOMPRESSED: u64 = 255;
/// The most bytes that zstd makes of one: a block of 128 KiB takes four.
const MAX_ZSTD_RATIO: usize = 32 << 10;

pub struct Payload {
    outer: Event,
    events: Box<dyn BufRead>,
    /// An event that claims more gets no memory.
    max_bytes: usize,
}

impl Payload {
    pub fn open(outer: Event) -> Result<Self> {
        let (mut fields, mut compression) = (Cursor(&outer.body), UNCOMPRESSED);
        while let field @ 1.. = fields.packed()? {
            let value = fields.packed_bytes()?;
            if field == COMPRESSION_FIELD {
                compression = Cursor(value).packed()?;
            }
        }
        let packed = io::Cursor::new(outer.body.slice_ref(fields.0));
        let events: Box<dyn BufRead> = match compression {
            ZSTD => Box::new(BufReader::new(StreamingDecoder::<_, FrameDecoder>::new(packed).map_err(malformed)?)),
            UNCOMPRESSED => Box::new(packed),
            other => return Err(malformed(format!("a transaction in compression {other}"))),
        };
        let max_bytes = fields.0.len().saturating_mul(if compression == ZSTD { MAX_ZSTD_RATIO } else { 1 });
        Ok(Self { outer, events, max_bytes })
    }

    pub fn next(&mut self) -> Result<Option<Event>> {
        if self.events.fill_buf().map_err(malformed)?.is_empty() {
            return Ok(None);
        }
        let mut header = [0; HEADER_BYTES];
        self.events.read_exact(&mut header).map_err(malformed)?;
        let Header { seconds, kind, size, .. } = Header::parse(&header)?;
        if size > self.max_bytes {
            return Err(wrong_size(size as u64));
        }
        let mut body = vec![0; size - HEADER_BYTES];
        self.events.read_exact(&mut body).map_err(malformed)?;
        Ok(Some(Event { kind, seconds, body: body.into(), start: self.outer.start, end: self.outer.end }))
    }
}
