//! The committed transactions of the log, in bounded memory. An XA transaction counts where it commits.

use std::collections::HashMap;
use std::time::Instant;
use std::vec;

use sqlflow_sdk::Result;

use super::groups::{Ending, Group, KEPT_BYTES, Scanned, Scanner};
use super::gtids::Gtid;
use super::{Event, Kind, Log, Place, purged};
use crate::wire::Connection;

pub enum Step {
    /// An event between transactions.
    Outside(Event),
    Begin {
        end: Place,
        committed_at: i64,
    },
    /// A table's description, its rows, or a statement.
    Event(Event),
    /// Also of a transaction that had no `Begin`, since nothing of it is given.
    End {
        end: Place,
        gtid: Option<Gtid>,
        file_stamp: u32,
    },
}

pub struct Transactions {
    pub log: Log,
    scanner: Scanner,
    replay: Option<Replay>,
    prepared: HashMap<String, Group>,
    /// The files from this one on have been read or searched for prepared transactions, all the way.
    searched_from: Option<u32>,
}

/// A transaction that has committed, on its way out.
struct Replay {
    group: Group,
    /// None if it is read from the log again.
    kept: Option<vec::IntoIter<(u64, Event)>>,
    events_read: u64,
    /// Where to go on afterwards, if that is not the group's own end.
    return_to: Option<Place>,
    last: Step,
}

impl Transactions {
    pub fn new(log: Log) -> Self {
        Self { log, scanner: Scanner::default(), replay: None, prepared: HashMap::new(), searched_from: None }
    }

    /// After the log was moved to a transaction boundary.
    pub fn start_over(&mut self) {
        (self.scanner, self.replay) = (Scanner::default(), None);
    }

    pub fn next(
        &mut self,
        connection: &mut Connection,
        deadline: Instant,
        wants: &impl Fn(&str, &str) -> bool,
    ) -> Result<Option<Step>> {
        if self.replay.is_some() {
            return self.replayed(connection, deadline);
        }
        while let Some(event) = self.log.next(connection, deadline)? {
            match self.scanner.push(event, wants)? {
                Scanned::Outside(event) => return Ok(Some(Step::Outside(event))),
                Scanned::Inside => {}
                Scanned::Ended(group, ending, last) => {
                    return self.end(connection, group, ending, &last, wants).map(Some);
                }
            }
        }
        Ok(None)
    }

    fn end(
        &mut self,
        connection: &mut Connection,
        mut group: Group,
        ending: Ending,
        &Event { end, seconds, .. }: &Event,
        wants: &impl Fn(&str, &str) -> bool,
    ) -> Result<Step> {
        let last = Step::End { end, gtid: group.gtid.take(), file_stamp: self.log.file_stamp };
        let committed_at = group.committed_at.unwrap_or(i64::from(seconds) * 1_000_000);
        let (mut group, return_to) = match ending {
            Ending::Commit => (group, None),
            Ending::CommitPrepared(name) => {
                (self.find_prepared(connection, &name, group.start, end, wants)?, Some(end))
            }
            Ending::Rollback => return Ok(last),
            Ending::Prepare(name) => {
                hold(&mut self.prepared, name, group);
                return Ok(last);
            }
            Ending::RollbackPrepared(name) => {
                self.prepared.remove(&name);
                return Ok(last);
            }
        };
        let kept = group.kept.take().map(Vec::into_iter);
        match &kept {
            Some(kept) if kept.len() == 0 => return Ok(last),
            Some(_) => {}
            None => self.go_to(connection, group.start)?,
        }
        let return_to = return_to.filter(|_| kept.is_none());
        self.replay = Some(Replay { group, kept, events_read: 0, return_to, last });
        Ok(Step::Begin { end, committed_at })
    }

    fn replayed(&mut self, connection: &mut Connection, deadline: Instant) -> Result<Option<Step>> {
        let replay = self.replay.as_mut().expect("one is on its way");
        loop {
            let (number, event) = match &mut replay.kept {
                Some(kept) => match kept.next() {
                    Some(numbered) => numbered,
                    None => break,
                },
                None if replay.events_read == replay.group.events => break,
                None => {
                    let Some(event) = self.log.next(connection, deadline)? else { return Ok(None) };
                    replay.events_read += 1;
                    (replay.events_read - 1, event)
                }
            };
            if !replay.group.undone.iter().any(|undone| undone.contains(&number)) {
                return Ok(Some(Step::Event(event)));
            }
        }
        let Replay { return_to, last, .. } = self.replay.take().expect("one is on its way");
        return_to.map_or(Ok(()), |place| self.go_to(connection, place)).map(|()| Some(last))
    }

    /// One that was prepared before the stream began is looked for backwards, a file at a time.
    fn find_prepared(
        &mut self,
        connection: &mut Connection,
        name: &str,
        commit_start: Place,
        commit_end: Place,
        wants: &impl Fn(&str, &str) -> bool,
    ) -> Result<Group> {
        if let Some(group) = self.prepared.remove(name) {
            return Ok(group);
        }
        let files = self.log.files(connection)?;
        loop {
            let file = self.searched_from.map_or(Some(commit_start.file), |from| from.checked_sub(1));
            let file = file.filter(|file| files.contains_key(file));
            let file =
                file.ok_or_else(|| purged(format!("XA transaction {name} commits, and no file has its rows")))?;
            for (name, group) in self.left_prepared(connection, file, commit_start, wants)? {
                // A name can be used again, and a later file has the later use.
                if !self.prepared.contains_key(&name) {
                    hold(&mut self.prepared, name, group);
                }
            }
            self.searched_from = Some(file);
            if let Some(group) = self.prepared.remove(name) {
                return self.go_to(connection, commit_end).map(|()| group);
            }
        }
    }

    /// What is still prepared at the end of a file, or at `limit` if that is in it.
    fn left_prepared(
        &mut self,
        connection: &mut Connection,
        file: u32,
        limit: Place,
        wants: &impl Fn(&str, &str) -> bool,
    ) -> Result<HashMap<String, Group>> {
        self.go_to(connection, Place::start_of(file))?;
        let (mut scanner, mut prepared) = (Scanner::default(), HashMap::new());
        loop {
            let event = self.log.await_next(connection)?;
            if event.start >= limit || event.kind == Kind::Format {
                return Ok(prepared);
            }
            match scanner.push(event, wants)? {
                Scanned::Ended(group, Ending::Prepare(name), _) => hold(&mut prepared, name, group),
                Scanned::Ended(_, Ending::CommitPrepared(name) | Ending::RollbackPrepared(name), _) => {
                    prepared.remove(&name);
                }
                _ => {}
            }
        }
    }

    fn go_to(&mut self, connection: &mut Connection, place: Place) -> Result<()> {
        self.log.seek(connection, place).map(drop)
    }
}

/// Keeps a prepared transaction until it ends. Events beyond what all may keep together are read again then.
fn hold(prepared: &mut HashMap<String, Group>, name: String, mut group: Group) {
    let held_bytes: usize = prepared.values().filter(|other| other.kept.is_some()).map(|other| other.kept_bytes).sum();
    group.kept.take_if(|kept| !kept.is_empty() && held_bytes + group.kept_bytes > KEPT_BYTES);
    prepared.insert(name, group);
}
