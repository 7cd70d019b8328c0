//! Parses the messages of a logical replication stream: version 1 of pgoutput.

use bytes::{Buf, TryGetError};
use sqlflow_sdk::Result;

use super::lsn::Lsn;
use crate::form::MICROS_1970_TO_2000;
use crate::wire::{BINARY_HEADER, BINARY_TRAILER, malformed};

#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    /// Every transaction that committed before `sent` has been sent.
    Keepalive {
        sent: Lsn,
        wants_reply: bool,
    },
    Begin {
        commit_start: Lsn,
        committed_at: i64,
    },
    Commit {
        end: Lsn,
    },
    Relation(Relation<'a>),
    Insert {
        table: u32,
        new: Tuple<'a>,
    },
    Update {
        table: u32,
        old: Option<Tuple<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        table: u32,
        old: Tuple<'a>,
    },
    Truncate(Vec<u32>),
    /// What changes no row, such as a type's name or a transaction's origin.
    Remark,
}

#[derive(Debug, PartialEq)]
pub struct Relation<'a> {
    pub id: u32,
    pub schema: &'a str,
    pub name: &'a str,
    pub full_identity: bool,
    pub columns: Vec<RelationColumn<'a>>,
}

#[derive(Debug, PartialEq)]
pub struct RelationColumn<'a> {
    pub in_identity: bool,
    pub name: &'a str,
    pub type_oid: u32,
    pub modifier: i32,
}

#[derive(Debug, PartialEq)]
pub struct Tuple<'a> {
    pub cells: Vec<Cell<'a>>,
    /// The columns outside the replica identity are sent as NULL, but are unknown.
    pub key_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Unchanged,
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

/// Parses a message of the walsender.
pub fn parse(bytes: &[u8]) -> Result<Message<'_>> {
    parse_whole(bytes, Input::message, [0, 25])
}

/// Parses a row of a binary COPY whose one column is a message.
pub fn parse_row(row: &[u8]) -> Result<Message<'_>> {
    let row = row.strip_prefix(BINARY_HEADER).unwrap_or(row);
    if row == BINARY_TRAILER {
        return Ok(Message::Remark);
    }
    parse_whole(row, |input| input.take(6).and_then(|_| input.change()), [1, 6])
}

#[inline]
fn parse_whole<'a>(
    bytes: &'a [u8],
    parse: impl FnOnce(&mut Input<'a>) -> Parsed<Message<'a>>,
    tag_places: [usize; 2],
) -> Result<Message<'a>> {
    let mut input = Input(bytes);
    match parse(&mut input) {
        Ok(message) if input.0.is_empty() => Ok(message),
        // The tags only: the rest may be someone's data.
        _ => Err(malformed(format!(
            "a replication message tagged {:?}",
            tag_places.map(|at| bytes.get(at).map(|tag| char::from(*tag)))
        ))),
    }
}

/// A standby status update. The slot advances to `flushed`.
pub fn status_update(received: Lsn, flushed: Lsn, now_micros_since_1970: i64) -> Vec<u8> {
    let fields = [received.0, flushed.0, flushed.0, (now_micros_since_1970 - MICROS_1970_TO_2000) as u64];
    [&b"r"[..], &fields.map(u64::to_be_bytes).concat(), &[0]].concat()
}

struct Unreadable;

impl From<TryGetError> for Unreadable {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

type Parsed<T> = std::result::Result<T, Unreadable>;

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn message(&mut self) -> Parsed<Message<'a>> {
        match self.0.try_get_u8()? {
            b'k' => {
                let sent = Lsn(self.0.try_get_u64()?);
                self.take(8)?;
                Ok(Message::Keepalive { sent, wants_reply: self.0.try_get_u8()? != 0 })
            }
            b'w' => self.take(24).and_then(|_| self.change()),
            _ => Err(Unreadable),
        }
    }

    fn change(&mut self) -> Parsed<Message<'a>> {
        Ok(match self.0.try_get_u8()? {
            b'B' => {
                let (commit_start, since_2000) = (Lsn(self.0.try_get_u64()?), self.0.try_get_i64()?);
                self.take(4)?;
                Message::Begin { commit_start, committed_at: since_2000.saturating_add(MICROS_1970_TO_2000) }
            }
            b'C' => {
                self.take(9)?;
                let end = Lsn(self.0.try_get_u64()?);
                self.take(8)?;
                Message::Commit { end }
            }
            b'R' => Message::Relation(self.relation()?),
            b'I' => Message::Insert { table: self.0.try_get_u32()?, new: self.tuple(b"N")? },
            b'U' => {
                let table = self.0.try_get_u32()?;
                let old = if self.0.starts_with(b"N") { None } else { Some(self.tuple(b"KO")?) };
                Message::Update { table, old, new: self.tuple(b"N")? }
            }
            b'D' => Message::Delete { table: self.0.try_get_u32()?, old: self.tuple(b"KO")? },
            b'T' => {
                let count = self.0.try_get_u32()?;
                self.take(1)?;
                Message::Truncate((0..count).map(|_| Ok(self.0.try_get_u32()?)).collect::<Parsed<_>>()?)
            }
            b'Y' | b'O' => self.take(self.0.len()).map(|_| Message::Remark)?,
            _ => return Err(Unreadable),
        })
    }

    fn relation(&mut self) -> Parsed<Relation<'a>> {
        let (id, schema, name) = (self.0.try_get_u32()?, self.name()?, self.name()?);
        let full_identity = self.0.try_get_u8()? == b'f';
        let columns = (0..self.0.try_get_u16()?).map(|_| {
            let (in_identity, name) = (self.0.try_get_u8()? & 1 == 1, self.name()?);
            Ok(RelationColumn { in_identity, name, type_oid: self.0.try_get_u32()?, modifier: self.0.try_get_i32()? })
        });
        Ok(Relation { id, schema, name, full_identity, columns: columns.collect::<Parsed<_>>()? })
    }

    fn tuple(&mut self, allowed_tags: &[u8]) -> Parsed<Tuple<'a>> {
        let tag = Some(self.0.try_get_u8()?).filter(|tag| allowed_tags.contains(tag)).ok_or(Unreadable)?;
        let count = self.0.try_get_u16()?;
        let mut cells = Vec::with_capacity(count.into());
        for _ in 0..count {
            cells.push(match self.0.try_get_u8()? {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                b't' => Cell::Text(self.value()?),
                b'b' => Cell::Binary(self.value()?),
                _ => return Err(Unreadable),
            });
        }
        Ok(Tuple { cells, key_only: tag == b'K' })
    }

    fn value(&mut self) -> Parsed<&'a [u8]> {
        let length = self.0.try_get_u32()?;
        self.take(length as usize)
    }

    fn name(&mut self) -> Parsed<&'a str> {
        let name = std::ffi::CStr::from_bytes_until_nul(self.0).map_err(|_| Unreadable)?;
        self.take(name.count_bytes() + 1)?;
        name.to_str().map_err(|_| Unreadable)
    }

    fn take(&mut self, length: usize) -> Parsed<&'a [u8]> {
        self.0.split_off(..length).ok_or(Unreadable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(change: &[u8]) -> Vec<u8> {
        [&b"w"[..], &[0; 24], change].concat()
    }

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";

    #[test]
    fn an_update_keeps_null_unchanged_and_a_value_apart() {
        let old = Some(Tuple { cells: vec![Cell::Text(b"1"), Cell::Null], key_only: true });
        let new = Tuple { cells: vec![Cell::Text(b"2"), Cell::Unchanged], key_only: false };
        assert_eq!(parse(&framed(UPDATE)).unwrap(), Message::Update { table: 7, old, new });
    }

    #[test]
    fn a_short_long_or_unknown_message_is_never_skipped() {
        let whole = framed(UPDATE);
        assert!((0..whole.len()).all(|length| parse(&whole[..length]).is_err()));
        assert!(parse(&[&whole[..], b"x"].concat()).is_err());
        assert!(parse(&framed(b"Z")).is_err());
    }
}
