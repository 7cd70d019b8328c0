//! Which transactions came before a place. That shows whether a purged file held any more.

use std::collections::BTreeMap;

use mysql_common::io::ParseBuf;
use mysql_common::misc::read_varlen_uint;
use serde::{Deserialize, Serialize};
use sqlflow_sdk::Result;
use uuid::Uuid;

use super::{Event, Kind};
use crate::wire::{Cursor, malformed};

#[derive(Clone)]
pub enum Gtid {
    Mysql { origin: String, number: u64 },
    Mariadb { domain: u64, number: u64 },
}

/// For each origin, its numbers in ranges with both ends. MariaDB only knows each domain's last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gtids(BTreeMap<String, Vec<(u64, u64)>>);

impl Gtids {
    /// As in `0-1-42,1-2-7`.
    pub fn of_mariadb(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for gtid in text.split(',').filter(|gtid| !gtid.is_empty()) {
            let (domain, number) = (gtid.split('-').next()?.parse().ok()?, gtid.rsplit('-').next()?.parse().ok()?);
            set.add(Gtid::Mariadb { domain, number });
        }
        Some(set)
    }

    /// As in `UUID:1-5:7:tag:1-3`.
    pub fn of_mysql(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for of_server in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (server, parts) = of_server.split_once(':')?;
            let mut tag = "";
            for part in parts.split(':') {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match first.parse().ok().zip(last.parse().ok()) {
                    Some(range) => set.0.entry(origin(server.parse().ok()?, tag.as_bytes())).or_default().push(range),
                    None => tag = part,
                }
            }
        }
        Some(set)
    }

    /// From the event with which a file says what came before it.
    pub fn before_file(event: &Event) -> Result<Self> {
        let (mut set, mut fields) = (Self::default(), Cursor(&event.body));
        if event.kind == Kind::MariadbGtidList {
            // A domain's last transaction is listed last.
            for _ in 0..fields.number(4)? % (1 << 28) {
                let (domain, _server, number) = (fields.number(4)?, fields.take(4)?, fields.number(8)?);
                set.add(Gtid::Mariadb { domain, number });
            }
            return Ok(set);
        }
        let head = fields.number(8)?;
        let has_tags = head >> 56 != 0;
        for _ in 0..if has_tags { (head >> 8) % (1 << 48) } else { head } {
            let server = Uuid::from_bytes(fields.array()?);
            let tag_bytes = if has_tags { varint(&mut fields)? } else { 0 };
            let ranges = set.0.entry(origin(server, fields.take_many(tag_bytes)?)).or_default();
            for _ in 0..fields.number(8)? {
                ranges.push((fields.number(8)?, fields.number(8)?.saturating_sub(1)));
            }
        }
        Ok(set)
    }

    pub fn add(&mut self, gtid: Gtid) {
        match gtid {
            Gtid::Mariadb { domain, number } => drop(self.0.insert(domain.to_string(), vec![(1, number)])),
            Gtid::Mysql { origin, number } => {
                let ranges = self.0.entry(origin).or_default();
                ranges.insert(ranges.partition_point(|(first, _)| *first < number), (number, number));
                ranges.dedup_by(|later, earlier| {
                    let touches = later.0 <= earlier.1.saturating_add(1);
                    earlier.1 = if touches { earlier.1.max(later.1) } else { earlier.1 };
                    touches
                });
            }
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|(origin, theirs)| {
            let ours = self.0.get(origin).map_or(&[][..], Vec::as_slice);
            theirs.iter().all(|theirs| ours.iter().any(|ours| ours.0 <= theirs.0 && theirs.1 <= ours.1))
        })
    }

    /// Whether a file that begins after `header` begins right here. A header leaves out what was never in a log.
    pub fn is_continued_by(&self, header: &Self) -> bool {
        let last = |ranges: &Vec<(u64, u64)>| ranges.last().map(|(_, last)| *last);
        let ends_alike = header.0.iter().all(|(origin, theirs)| self.0.get(origin).and_then(last) == last(theirs));
        self.covers(header) && ends_alike && header.0.is_empty() == self.0.is_empty()
    }
}

/// What the first event of a transaction says of it.
pub struct Opening {
    pub gtid: Option<Gtid>,
    /// MariaDB logs no `BEGIN`.
    pub begins_transaction: bool,
    /// In microseconds. MariaDB has only the seconds of each event.
    pub committed_at: Option<i64>,
}

impl Opening {
    pub fn of(event: &Event) -> Result<Option<Self>> {
        let mut fields = Cursor(&event.body);
        let (gtid, committed_at) = match event.kind {
            Kind::MariadbGtid => {
                let (number, domain, is_alone) = (fields.number(8)?, fields.number(4)?, fields.byte()? & 1 == 1);
                let gtid = Some(Gtid::Mariadb { domain, number });
                return Ok(Some(Self { gtid, begins_transaction: !is_alone, committed_at: None }));
            }
            Kind::Gtid | Kind::AnonymousGtid => {
                let (_flags, server, number) = (fields.byte()?, Uuid::from_bytes(fields.array()?), fields.number(8)?);
                let micros = fields.take(17).and_then(|_| fields.number(7)).ok().map(|bits| bits % (1 << 55));
                ((event.kind == Kind::Gtid).then(|| Gtid::Mysql { origin: origin(server, &[]), number }), micros)
            }
            Kind::TaggedGtid => tagged(fields).map(|(gtid, micros)| (Some(gtid), Some(micros)))?,
            _ => return Ok(None),
        };
        Ok(Some(Self { gtid, begins_transaction: false, committed_at: committed_at.map(|micros| micros as i64) }))
    }
}

/// All numbers have a variable width here, and each field follows its own number.
fn tagged(mut fields: Cursor<'_>) -> Result<(Gtid, u64)> {
    let numbers = |fields: &mut Cursor<'_>, count| (0..count).map(|_| varint(fields)).collect::<Result<Vec<_>>>();
    let [_version, _size, _last_field, 0, _flags, 1, server @ .., 2, zigzag, 3, tag_bytes] =
        &numbers(&mut fields, 26)?[..]
    else {
        return Err(malformed("a tagged GTID"));
    };
    let origin = origin(Uuid::from_bytes(std::array::from_fn(|at| server[at] as u8)), fields.take_many(*tag_bytes)?);
    let [4, _, 5, _, 6, committed_at] = numbers(&mut fields, 6)?[..] else { return Err(malformed("a tagged GTID")) };
    Ok((Gtid::Mysql { origin, number: zigzag / 2 }, committed_at))
}

fn varint(fields: &mut Cursor<'_>) -> Result<u64> {
    let mut rest = ParseBuf(fields.0);
    read_varlen_uint(&mut rest).inspect(|_| fields.0 = rest.0).map_err(malformed)
}

fn origin(server: Uuid, tag: &[u8]) -> String {
    format!("{server}:{}", String::from_utf8_lossy(tag))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: &str = "7361ef02-05b7-11f2-bae3-02fc00000001";

    fn set(ranges: &str) -> Gtids {
        Gtids::of_mysql(&format!("{SERVER}:{ranges}")).unwrap()
    }

    #[test]
    fn numbers_that_come_out_of_order_close_their_gaps() {
        let mut seen = set("1-3:t:1");
        [6, 4, 9, 5].into_iter().for_each(|number| seen.add(Gtid::Mysql { origin: format!("{SERVER}:"), number }));
        assert_eq!(seen, set("1-6:9:t:1"));
    }

    #[test]
    fn only_a_file_that_begins_at_the_same_transaction_continues() {
        let continues = |header| set("1-6:t:1-2").is_continued_by(&set(header));
        assert_eq!(
            ["1-6:t:1-2", "4-6", "1-7:t:1-2", "1-6:t:1-3", "1-5:t:1-2"].map(continues),
            [true, true, false, false, false]
        );
        assert!(!set("1-6").is_continued_by(&Gtids::default()));
    }
}
