//! The log from its files, including the one that is being written.

use std::thread::sleep;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use sqlflow_sdk::{Fault, Result, log_files};

use super::event::{HEADER_BYTES, Header, Kind};
use super::listing::{self, Files};
use super::log::{Piece, Transport};
use super::{Place, encrypted, purged};
use crate::wire::Connection;

const MAGIC: &[u8] = b"\xfebin";
const ENCRYPTED_MAGIC: &[u8] = b"\xfdbin";
/// Enough for a file's format event, and the header of the next.
const OPENING_BYTES: u32 = 4096;
/// How often the server is asked where it writes, while the file does not grow.
const ASK_INTERVAL: Duration = Duration::from_millis(500);
/// A network file system may show a file's growth this late.
const STALE_LIMIT: Duration = Duration::from_secs(60);
const MATCH_TRIES: usize = 30;

pub struct FileReader {
    stem: String,
    /// Of the next byte to read.
    place: Place,
    /// Given before anything in `input`, last first.
    opening: Vec<Piece>,
    input: BytesMut,
    /// The file's closing event was read.
    is_closed: bool,
    asked_at: Instant,
    grew_at: Instant,
}

impl FileReader {
    pub fn open(connection: &mut Connection, stem: String) -> Result<Self> {
        let (place, opening, input, is_closed) = Default::default();
        let mut reader =
            Self { stem, place, opening, input, is_closed, asked_at: Instant::now(), grew_at: Instant::now() };
        reader.require_own_files(connection).map(|()| reader)
    }

    /// Another server's log may lie at the same path on this machine, or a stale copy.
    fn require_own_files(&mut self, connection: &mut Connection) -> Result<()> {
        let mut head = Place::default();
        for _ in 0..MATCH_TRIES {
            head = listing::head(connection)?;
            if let Some(&offset) = self.files(connection)?.get(&head.file) {
                self.seek(Place::start_of(head.file))?;
                if (head..=listing::head(connection)?).contains(&Place { offset, ..head }) {
                    return Ok(());
                }
            }
            sleep(Duration::from_millis(100));
        }
        let message =
            format!("the log folder has no {} of the size that the server reports", head.file_name(&self.stem));
        Err(Fault::needs_operator("wrong-log-folder", message).advise(
            "The agent or the broker must see the folder that this server writes. If it has another path there, give \
             that as `log_folder`.",
        ))
    }

    fn read(&self, place: Place, bytes: u32, wait: Duration) -> Result<Vec<u8>> {
        let name = place.file_name(&self.stem);
        log_files::read(&name, place.offset, bytes, wait)?.ok_or_else(|| purged(format!("{name} is in no log folder")))
    }

    fn extend(&mut self, wait: Duration) -> Result<bool> {
        let bytes = self.read(self.place, log_files::MAX_READ_BYTES, wait)?;
        self.input.extend_from_slice(&bytes);
        self.place.offset += bytes.len() as u64;
        Ok(!bytes.is_empty())
    }

    /// Only the server knows whether a file that has no closing event has ended, and when the next is ready.
    fn follow_server(&mut self, connection: &mut Connection) -> Result<bool> {
        let head = listing::head(connection)?;
        self.asked_at = Instant::now();
        if head.file > self.place.file {
            // An event that a crash has left unfinished is dropped here.
            return Ok(self.extend(Duration::ZERO)? || self.seek(Place::start_of(self.place.file + 1)).map(|()| true)?);
        }
        if head == self.place {
            self.grew_at = Instant::now();
        } else if head.file < self.place.file
            || self.grew_at.elapsed() > STALE_LIMIT
            || (head < self.place && !self.is_closed)
        {
            let message = format!("the server writes at {head}, but the files end at {}", self.place);
            return Err(Fault::transient("log-files-differ", message));
        }
        Ok(false)
    }
}

impl Transport for FileReader {
    fn files(&mut self, _: &mut Connection) -> Result<Files> {
        let files = log_files::list(&format!("{}.", self.stem))?.into_iter();
        Ok(files.filter_map(|file| Some((file.name[self.stem.len() + 1..].parse().ok()?, file.size))).collect())
    }

    fn seek(&mut self, place: Place) -> Result<()> {
        let opening = self.read(Place { offset: 0, ..place }, OPENING_BYTES, Duration::ZERO)?;
        let damaged = || purged(format!("{} is no log file, or is cut short", place.file_name(&self.stem)));
        if opening.starts_with(ENCRYPTED_MAGIC) {
            return Err(encrypted());
        }
        let events = opening.strip_prefix(MAGIC).ok_or_else(damaged)?;
        let size = Header::parse(events).map_err(|_| damaged())?.size;
        let (format, rest) = events.split_at_checked(size).ok_or_else(damaged)?;
        if Header::parse(rest).is_ok_and(|next| next.kind == Kind::EncryptionStart) {
            return Err(encrypted());
        }
        self.opening = vec![Piece::Event(format.to_vec().into()), Piece::File(place)];
        self.place = Place { offset: place.offset.max((MAGIC.len() + size) as u64), ..place };
        (self.input, self.is_closed, self.grew_at) = (BytesMut::new(), false, Instant::now());
        Ok(())
    }

    fn buffered(&mut self) -> Result<Option<Piece>> {
        if !self.opening.is_empty() || self.input.len() < HEADER_BYTES {
            return Ok(self.opening.pop());
        }
        let Header { kind, size, .. } = Header::parse(&self.input)?;
        if let Some(missing @ 1..) = size.checked_sub(self.input.len()) {
            // At once, since growing by doubling would take several times a large event's size.
            self.input.reserve(missing + log_files::MAX_READ_BYTES as usize);
            return Ok(None);
        }
        self.is_closed = kind == Kind::Closing;
        Ok(Some(Piece::Event(self.input.split_to(size).freeze())))
    }

    fn fill(&mut self, connection: &mut Connection, wait: Duration) -> Result<bool> {
        if self.is_closed && self.follow_server(connection)? {
            return Ok(true);
        }
        if self.extend(wait)? {
            self.grew_at = Instant::now();
            return Ok(true);
        }
        if self.asked_at.elapsed() > ASK_INTERVAL { self.follow_server(connection) } else { Ok(false) }
    }
}
