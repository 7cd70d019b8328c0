//! Gathers the events of one transaction up to the one that says how it ended.
//!
//! Nothing can be passed on before that: the log may roll back to a savepoint or altogether, may only prepare, and
//! after a crash may just stop.

use std::ops::Range;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use sqlflow_sdk::{Fault, Result};

use super::gtids::{Gtid, Opening};
use super::{Event, Kind, Place, RELOAD_ADVICE, RowsEvent, TableMap};
use crate::tokens::{after, following, tokens};
use crate::wire::{Cursor, malformed};

/// A larger transaction is not kept, but read again once its end is known.
pub const KEPT_BYTES: usize = 4 << 20;

pub struct Group {
    pub start: Place,
    pub gtid: Option<Gtid>,
    pub committed_at: Option<i64>,
    /// Those that may matter, each with its number in the group. None if they are too many.
    pub kept: Option<Vec<(u64, Event)>>,
    pub kept_bytes: usize,
    pub events: u64,
    /// The numbers of the events that were rolled back.
    pub undone: Vec<Range<u64>>,
}

pub enum Ending {
    Commit,
    Rollback,
    /// Each of these three has the XA transaction's name.
    Prepare(String),
    CommitPrepared(String),
    RollbackPrepared(String),
}

pub enum Scanned {
    /// The event is between transactions.
    Outside(Event),
    Inside,
    Ended(Group, Ending, Event),
}

#[derive(Default)]
pub struct Scanner {
    group: Option<Group>,
    in_transaction: bool,
    /// By name, the number of the event that last set each.
    savepoints: HashMap<String, u64>,
    wanted_tables: HashSet<u64>,
}

impl Scanner {
    /// `wants` tells by its database and its name whether a table's rows matter.
    pub fn push(&mut self, event: Event, wants: &impl Fn(&str, &str) -> bool) -> Result<Scanned> {
        if let Some(Opening { gtid, begins_transaction, committed_at }) = Opening::of(&event)? {
            let (kept, undone) = (Some(Vec::new()), Vec::new());
            let group = Group { start: event.start, gtid, committed_at, kept, kept_bytes: 0, events: 1, undone };
            if self.group.replace(group).is_some() {
                return Err(malformed(format!("a transaction inside another, at {}", event.start)));
            }
            self.in_transaction = begins_transaction;
            self.savepoints.clear();
            self.wanted_tables.clear();
            return Ok(Scanned::Inside);
        }
        match event.kind {
            Kind::Unknown(code) => return Err(unreadable(&event, &format!("an event of the unknown type {code}"))),
            Kind::Incident => {
                return Err(unreadable(&event, "an incident, by which the server says that it lacks changes"));
            }
            // A transaction never spans files, so one that is open was cut off by a crash, and rolled back.
            Kind::Format | Kind::Closing => self.group = None,
            _ => {}
        }
        let Some(group) = &mut self.group else {
            return match event.kind {
                Kind::Format | Kind::Closing | Kind::PreviousGtids | Kind::MariadbGtidList | Kind::Remark => {
                    Ok(Scanned::Outside(event))
                }
                _ => Err(malformed(format!("an event outside any transaction, at {}", event.start))),
            };
        };
        group.events += 1;
        let ending = self.take(&event, wants)?;
        Ok(ending
            .map_or(Scanned::Inside, |ending| Scanned::Ended(self.group.take().expect("it is open"), ending, event)))
    }

    fn take(&mut self, event: &Event, wants: &impl Fn(&str, &str) -> bool) -> Result<Option<Ending>> {
        match event.kind {
            Kind::Commit => return Ok(Some(Ending::Commit)),
            Kind::XaPrepare => return prepared(Cursor(&event.body)).map(Some),
            Kind::TableMap => {
                let map = TableMap::parse(&event.body)?;
                if wants(&map.database, &map.table) {
                    self.wanted_tables.insert(map.id);
                    self.keep(event);
                }
            }
            Kind::Rows(_) if self.wanted_tables.contains(&RowsEvent::table_id(&event.body)?) => self.keep(event),
            _ => {
                if let Some(query) = event.query()? {
                    return self.statement(event, &query.sql);
                }
            }
        }
        Ok(None)
    }

    /// The server writes the statements that steer a transaction itself, always in the same words.
    fn statement(&mut self, event: &Event, sql: &str) -> Result<Option<Ending>> {
        let number = self.open().events - 1;
        let savepoint = || tokens(sql).last().map(|name| name.text.to_lowercase()).unwrap_or_default();
        let xa = |verb| sql.strip_prefix(verb).map(|name: &str| name.trim().to_ascii_lowercase());
        match sql {
            "COMMIT" => return Ok(Some(Ending::Commit)),
            "ROLLBACK" => return Ok(Some(Ending::Rollback)),
            _ if sql == "BEGIN" || sql.starts_with("XA START ") => self.in_transaction = true,
            _ if sql.starts_with("XA END ") => {}
            _ if sql.starts_with("XA COMMIT ") => return Ok(xa("XA COMMIT").map(Ending::CommitPrepared)),
            _ if sql.starts_with("XA ROLLBACK ") => return Ok(xa("XA ROLLBACK").map(Ending::RollbackPrepared)),
            _ if sql.starts_with("SAVEPOINT ") => _ = self.savepoints.insert(savepoint(), number),
            _ if sql.starts_with("ROLLBACK TO ") => {
                let since = self.savepoints.get(&savepoint()).copied();
                let since =
                    since.ok_or_else(|| unreadable(event, "a rollback to a savepoint that it does not show"))?;
                self.open().undone.push(since..number);
            }
            _ => {
                self.keep(event);
                // How MySQL logs CREATE TABLE ... SELECT, whose rows follow.
                self.in_transaction |= sql.ends_with("START TRANSACTION") && creates_table(sql);
                return Ok((!self.in_transaction).then_some(Ending::Commit));
            }
        }
        Ok(None)
    }

    fn keep(&mut self, event: &Event) {
        let group = self.open();
        group.kept_bytes += event.body.len() + size_of::<Event>();
        match group.kept.as_mut().filter(|_| group.kept_bytes <= KEPT_BYTES) {
            // A copy, or it would hold on to all that was read with it.
            Some(kept) => kept.push((group.events - 1, Event { body: Bytes::copy_from_slice(&event.body), ..*event })),
            None => group.kept = None,
        }
    }

    fn open(&mut self) -> &mut Group {
        self.group.as_mut().expect("a group is open")
    }
}

fn creates_table(sql: &str) -> bool {
    let words = tokens(sql);
    after(&words, "CREATE TABLE").is_some() && following(&words, "START TRANSACTION").is_some_and(<[_]>::is_empty)
}

/// The name is spelt as the server spells it in `XA COMMIT`.
fn prepared(mut fields: Cursor<'_>) -> Result<Ending> {
    let (is_one_phase, format) = (fields.byte()? == 1, i32::from_le_bytes(fields.array()?));
    let (global_bytes, branch_bytes) = (fields.number(4)?, fields.number(4)?);
    let (global, branch) = (hex::encode(fields.take_many(global_bytes)?), hex::encode(fields.take_many(branch_bytes)?));
    Ok(if is_one_phase { Ending::Commit } else { Ending::Prepare(format!("x'{global}',x'{branch}',{format}")) })
}

fn unreadable(event: &Event, what: &str) -> Fault {
    Fault::needs_operator("log-not-understood", format!("at {}, the log has {what}", event.start)).advise(RELOAD_ADVICE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_savepoint_that_is_set_again_moves_and_takes_no_more_room() {
        let event = |kind, body: Vec<u8>| Event {
            kind,
            seconds: 0,
            body: body.into(),
            start: Place::default(),
            end: Place::default(),
        };
        let mut scanner = Scanner::default();
        scanner.push(event(Kind::MariadbGtid, vec![0; 13]), &|_, _| true).unwrap();
        for sql in ["SAVEPOINT `a`", "SAVEPOINT `b`", "SAVEPOINT `A`", "ROLLBACK TO `a`", "ROLLBACK TO `b`"] {
            scanner.push(event(Kind::Query, [&[0; 14], sql.as_bytes()].concat()), &|_, _| true).unwrap();
        }
        assert_eq!(scanner.savepoints.len(), 2);
        assert_eq!(scanner.open().undone, [3..4, 2..5]);
    }
}
