//! An event of the log, and the statements among them.

use std::borrow::Cow;
use std::io::Read;

use bytes::Bytes;
use sqlflow_sdk::batch::Operation;
use sqlflow_sdk::{Fault, Result};

use super::Place;
use crate::wire::{Cursor, malformed};

pub const HEADER_BYTES: usize = 19;
/// The server's own limit.
pub const MAX_EVENT_BYTES: usize = 1 << 30;
/// The most bytes that zlib makes of one.
const MAX_ZLIB_RATIO: usize = 1032;
const ARTIFICIAL: u16 = 0x20;
const IGNORABLE: u16 = 0x80;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The first of every file.
    Format,
    /// The last of a file that was closed in good order.
    Closing,
    /// Sent by the server, but in no file.
    Heartbeat,
    EncryptionStart,
    Gtid,
    AnonymousGtid,
    TaggedGtid,
    MariadbGtid,
    PreviousGtids,
    MariadbGtidList,
    Query,
    CompressedQuery,
    LoadQuery,
    TableMap,
    Rows(RowsKind),
    Commit,
    XaPrepare,
    /// A transaction's events, compressed together.
    Payload,
    Incident,
    /// Changes no row.
    Remark,
    Unknown(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RowsKind {
    pub operation: Operation,
    pub has_extras: bool,
    pub is_compressed: bool,
    pub has_partial_json: bool,
}

impl Kind {
    /// Such an event follows a file's format, and says which transactions came before the file.
    pub fn lists_earlier_gtids(self) -> bool {
        matches!(self, Self::PreviousGtids | Self::MariadbGtidList)
    }

    fn of(code: u8, flags: u16) -> Self {
        // Each version has three codes in a row.
        let rows = |first: u8, has_extras, is_compressed| {
            let operation = [Operation::Insert, Operation::Update, Operation::Delete][usize::from(code - first)];
            Self::Rows(RowsKind { operation, has_extras, is_compressed, has_partial_json: code == 39 })
        };
        match code {
            2 => Self::Query,
            3 | 4 => Self::Closing,
            15 => Self::Format,
            16 => Self::Commit,
            18 => Self::LoadQuery,
            19 => Self::TableMap,
            23..=25 => rows(23, false, false),
            26 => Self::Incident,
            27 | 41 => Self::Heartbeat,
            30..=32 => rows(30, true, false),
            33 => Self::Gtid,
            34 => Self::AnonymousGtid,
            35 => Self::PreviousGtids,
            38 => Self::XaPrepare,
            39 => rows(38, true, false),
            40 => Self::Payload,
            42 => Self::TaggedGtid,
            162 => Self::MariadbGtid,
            163 => Self::MariadbGtidList,
            164 => Self::EncryptionStart,
            165 => Self::CompressedQuery,
            166..=168 => rows(166, false, true),
            169..=171 => rows(169, true, true),
            // The context and the files of a logged statement, a statement's text, and a cluster's or a crash's notes.
            5 | 9 | 11 | 13 | 14 | 17 | 28 | 29 | 36 | 37 | 160 | 161 => Self::Remark,
            _ if flags & IGNORABLE != 0 => Self::Remark,
            _ => Self::Unknown(code),
        }
    }
}

pub struct Header {
    pub seconds: u32,
    pub kind: Kind,
    pub size: usize,
    /// The low bits of the offset at which it ends, or 0.
    pub end_offset: u32,
    pub is_artificial: bool,
}

impl Header {
    #[inline]
    pub fn parse(event: &[u8]) -> Result<Self> {
        let mut fields = Cursor(event);
        let (seconds, code, _server) = (fields.number(4)? as u32, fields.byte()?, fields.take(4)?);
        let (size, end_offset, flags) =
            (fields.number(4)? as usize, fields.number(4)? as u32, fields.number(2)? as u16);
        if !(HEADER_BYTES..=MAX_EVENT_BYTES).contains(&size) {
            return Err(wrong_size(size as u64));
        }
        Ok(Self { seconds, kind: Kind::of(code, flags), size, end_offset, is_artificial: flags & ARTIFICIAL != 0 })
    }
}

#[derive(Clone)]
pub struct Event {
    pub kind: Kind,
    pub seconds: u32,
    /// Without the header and the checksum.
    pub body: Bytes,
    /// Inside a payload, these are the payload's.
    pub start: Place,
    pub end: Place,
}

pub struct Query<'a> {
    /// The session's default.
    pub database: Cow<'a, str>,
    pub sql: Cow<'a, str>,
    pub has_backslash_escapes: bool,
}

impl Event {
    pub fn query(&self) -> Result<Option<Query<'_>>> {
        if !matches!(self.kind, Kind::Query | Kind::CompressedQuery | Kind::LoadQuery) {
            return Ok(None);
        }
        let mut fields = Cursor(&self.body);
        let (_thread_and_time, database_bytes, _error) = (fields.take(8)?, fields.byte()?, fields.take(2)?);
        let status_bytes = fields.number(2)?;
        fields.take(if self.kind == Kind::LoadQuery { 13 } else { 0 })?;
        // The session's flags and its mode are the first variables.
        let sql_mode = match fields.take_many(status_bytes)? {
            [0, _, _, _, _, 1, mode @ ..] | [1, mode @ ..] => Cursor(mode).number(8)?,
            _ => 0,
        };
        let (database, _) = (String::from_utf8_lossy(fields.take(database_bytes.into())?), fields.byte()?);
        let sql = match self.kind {
            Kind::CompressedQuery => String::from_utf8_lossy(&inflated(fields)?).into_owned().into(),
            _ => String::from_utf8_lossy(fields.0),
        };
        Ok(Some(Query { database, sql, has_backslash_escapes: sql_mode & NO_BACKSLASH_ESCAPES == 0 }))
    }
}

/// MariaDB's compression of one event: a byte that gives the width of the length, the length, and zlib.
pub fn inflated(mut compressed: Cursor<'_>) -> Result<Vec<u8>> {
    let width = compressed.byte()? & 7;
    let size = compressed.big_endian(width.into())?;
    if size > compressed.0.len().saturating_mul(MAX_ZLIB_RATIO).min(MAX_EVENT_BYTES) as u64 {
        return Err(wrong_size(size));
    }
    let mut plain = vec![0; size as usize];
    flate2::bufread::ZlibDecoder::new(compressed.0).read_exact(&mut plain).map_err(malformed)?;
    Ok(plain)
}

#[cold]
pub fn wrong_size(bytes: u64) -> Fault {
    malformed(format!("a log event of {bytes} bytes"))
}
