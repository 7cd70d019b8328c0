//! The log's events in order, checked, unpacked, and each with its place.

use std::time::{Duration, Instant};

use bytes::Bytes;
use sqlflow_sdk::{CaptureMode, Fault, Result};

use super::dump::Dump;
use super::event::{Event, HEADER_BYTES, Header, Kind};
use super::files::FileReader;
use super::listing::{self, Files};
use super::payload::Payload;
use super::{Place, RELOAD_ADVICE, purged};
use crate::wire::{Connection, Cursor, Settings, malformed};

/// For this long after a deadline, what has already come is still taken, so that a backlog makes full batches.
const GRACE: Duration = Duration::from_millis(50);
const CHECKSUM_BYTES: usize = 4;

pub enum Piece {
    /// The file's format event follows, and then its events from this offset.
    File(Place),
    Event(Bytes),
}

pub trait Transport {
    fn files(&mut self, connection: &mut Connection) -> Result<Files>;

    /// It may begin earlier in that file.
    fn seek(&mut self, place: Place) -> Result<()>;

    /// What has come so far.
    fn buffered(&mut self) -> Result<Option<Piece>>;

    /// Returns whether more came in time.
    fn fill(&mut self, connection: &mut Connection, wait: Duration) -> Result<bool>;
}

pub struct Log {
    transport: Box<dyn Transport>,
    /// Of the next event.
    place: Place,
    /// Events before this are passed over.
    wanted: Place,
    has_checksums: bool,
    /// When the file was begun, which tells it from another of the same name.
    pub file_stamp: u32,
    /// Whether the last file was left before a closing event, as only a crash can explain.
    is_unclosed: bool,
    payload: Option<Payload>,
    /// Whether the last wait for more was in vain.
    pub is_drained: bool,
}

impl Log {
    /// It stands nowhere yet.
    pub fn open(connection: &mut Connection, settings: &Settings, mode: CaptureMode) -> Result<Self> {
        let stem = listing::status(connection)?.stem;
        Ok(Self::over(match mode {
            CaptureMode::LogFiles => Box::new(FileReader::open(connection, stem)?),
            _ => Box::new(Dump::new(connection, settings.clone(), stem)?),
        }))
    }

    fn over(transport: Box<dyn Transport>) -> Self {
        let (place, wanted, has_checksums, file_stamp, is_unclosed, payload, is_drained) = Default::default();
        Self { transport, place, wanted, has_checksums, file_stamp, is_unclosed, payload, is_drained }
    }

    pub fn files(&mut self, connection: &mut Connection) -> Result<Files> {
        self.transport.files(connection)
    }

    /// Returns the file's stamp.
    pub fn seek(&mut self, connection: &mut Connection, place: Place) -> Result<u32> {
        self.transport.seek(place)?;
        (self.wanted, self.is_unclosed, self.payload) = (place, false, None);
        while self.await_next(connection)?.kind != Kind::Format {}
        Ok(self.file_stamp)
    }

    /// For an event that is known to be there.
    pub fn await_next(&mut self, connection: &mut Connection) -> Result<Event> {
        loop {
            if let Some(event) = self.next(connection, Instant::now() + Duration::from_secs(1))? {
                return Ok(event);
            }
        }
    }

    pub fn next(&mut self, connection: &mut Connection, deadline: Instant) -> Result<Option<Event>> {
        loop {
            if let Some(payload) = &mut self.payload {
                match payload.next()? {
                    None => self.payload = None,
                    event => return Ok(event),
                }
            }
            match self.transport.buffered()? {
                Some(Piece::File(place)) => self.place = place,
                Some(Piece::Event(bytes)) => match self.take(bytes)? {
                    Some(event) if event.kind == Kind::Payload => self.payload = Some(Payload::open(event)?),
                    Some(event) => return Ok(Some(event)),
                    None => {}
                },
                None => {
                    let now = Instant::now();
                    if now > deadline + GRACE {
                        return Ok(None);
                    }
                    self.is_drained = !self.transport.fill(connection, deadline.saturating_duration_since(now))?;
                    if self.is_drained {
                        return Ok(None);
                    }
                }
            }
        }
    }

    fn take(&mut self, bytes: Bytes) -> Result<Option<Event>> {
        let Header { seconds, kind, size, end_offset, is_artificial } = Header::parse(&bytes)?;
        if is_artificial || matches!(kind, Kind::Heartbeat | Kind::EncryptionStart) {
            return Ok(None);
        }
        if kind == Kind::Format {
            return self.begin_file(&bytes, seconds).map(Some);
        }
        let body_end = size - if self.has_checksums { CHECKSUM_BYTES } else { 0 };
        if size != bytes.len() || body_end < HEADER_BYTES || (self.has_checksums && !ends_in_checksum(&bytes)) {
            let message = format!("the event at {} is damaged", self.place);
            return Err(Fault::needs_operator("log-damaged", message).advise(RELOAD_ADVICE));
        }
        // An event's own figure has only 32 bits, and MariaDB 11.4 leaves most out. But a server skips some events.
        let counted = self.place.offset + size as u64;
        let skipped = if end_offset == 0 { 0 } else { end_offset.wrapping_sub(counted as u32) as i32 };
        self.place.offset = counted.saturating_add_signed(skipped.into());
        let start = Place { offset: self.place.offset.saturating_sub(size as u64), ..self.place };
        self.is_unclosed = kind != Kind::Closing;
        let event = Event { kind, seconds, body: bytes.slice(HEADER_BYTES..body_end), start, end: self.place };
        Ok((start >= self.wanted).then_some(event))
    }

    fn begin_file(&mut self, bytes: &Bytes, seconds: u32) -> Result<Event> {
        let [.., checksum_kind, _, _, _, _] = bytes[..] else { return Err(malformed("a format event")) };
        let mut fields = Cursor(&bytes[HEADER_BYTES..]);
        let (_versions, server_started_at) = (fields.take(52)?, fields.number(4)?);
        if self.is_unclosed && server_started_at == 0 {
            return Err(purged(format!("the file before {:06} is cut short", self.place.file)));
        }
        let start = Place::start_of(self.place.file);
        let end = Place { offset: start.offset + bytes.len() as u64, ..start };
        (self.has_checksums, self.file_stamp, self.is_unclosed) = (checksum_kind == 1, seconds, true);
        self.place = self.place.max(end);
        Ok(Event { kind: Kind::Format, seconds, body: Bytes::new(), start, end })
    }
}

pub fn ends_in_checksum(event: &[u8]) -> bool {
    event.split_last_chunk().is_some_and(|(checked, sum)| crc32fast::hash(checked) == u32::from_le_bytes(*sum))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Nothing;

    impl Transport for Nothing {
        fn files(&mut self, _: &mut Connection) -> Result<Files> {
            unreachable!()
        }

        fn seek(&mut self, _: Place) -> Result<()> {
            unreachable!()
        }

        fn buffered(&mut self) -> Result<Option<Piece>> {
            unreachable!()
        }

        fn fill(&mut self, _: &mut Connection, _: Duration) -> Result<bool> {
            unreachable!()
        }
    }

    fn log_at(offset: u64) -> Log {
        Log { place: Place { file: 1, offset }, has_checksums: true, ..Log::over(Box::new(Nothing)) }
    }

    /// A commit of 100 bytes.
    fn event(end_offset: u32) -> Vec<u8> {
        let event = [&[1, 0, 0, 0, 16, 1, 0, 0, 0, 100, 0, 0, 0][..], &end_offset.to_le_bytes(), &[0; 79]].concat();
        [&event[..], &crc32fast::hash(&event).to_le_bytes()].concat()
    }

    #[test]
    fn offsets_are_counted_past_four_gibibytes_and_where_events_have_none() {
        let mut log = log_at((1 << 32) - 150);
        let ends = [u32::MAX - 49, 50, 0, 290].map(|end| log.take(event(end).into()).unwrap().unwrap().end.offset);
        assert_eq!(ends, [(1 << 32) - 50, (1 << 32) + 50, (1 << 32) + 150, (1 << 32) + 290]);
    }

    #[test]
    fn a_flipped_bit_is_noticed() {
        let mut damaged = event(200);
        damaged[40] ^= 1;
        assert_eq!(log_at(100).take(damaged.into()).err().unwrap().code, "log-damaged");
    }
}
