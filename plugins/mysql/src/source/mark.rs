//! A position: a place in the log, with what shows that the log is still the same one.
//!
//! The order is the file's number and the offset. The resume token is JSON: the time at which that file was begun, and
//! the GTIDs so far, or null on a server without them.

use sqlflow_sdk::{Boundary, Fault, Order, Position, Result};

use super::binlog::{Gtids, Log, Place, RELOAD_ADVICE, listing, purged};
use crate::native;
use crate::wire::Connection;

#[derive(Clone)]
pub struct Mark {
    pub source: String,
    pub place: Place,
    pub file_stamp: u32,
    pub gtids: Option<Gtids>,
}

impl Boundary for Mark {
    fn order(&self) -> Order {
        self.place.order()
    }

    fn position(&self) -> Position {
        let resume = native::encode(&(self.file_stamp, &self.gtids)).into_bytes();
        Position { source: self.source.clone(), order: self.order(), resume }
    }
}

pub fn identity(connection: &mut Connection) -> Result<String> {
    let server =
        if connection.server.is_mariadb { "'MariaDB server_id', @@server_id" } else { "'MySQL', @@server_uuid" };
    connection.value(&format!("SELECT concat_ws(' ', 'database', database(), 'of', {server})"))
}

impl Mark {
    pub fn of(position: &Position) -> Result<Self> {
        let source = position.source.clone();
        let (file_stamp, gtids) = native::decode(&String::from_utf8_lossy(&position.resume))
            .map_err(|_| different_server(format!("the target follows {source}")))?;
        let place = Place { file: position.order.major as u32, offset: position.order.minor };
        Ok(Self { source, place, file_stamp, gtids })
    }

    /// Moves `log` to the first event that this does not cover, if that leaves no gap.
    pub fn resume(&self, connection: &mut Connection, log: &mut Log) -> Result<()> {
        if listing::head(connection)? < self.place {
            return Err(different_server(format!(
                "its log does not reach {}, so it was reset or restored",
                self.place
            )));
        }
        let Some(&size) = log.files(connection)?.get(&self.place.file) else {
            return self.skip_purged(connection, log);
        };
        let is_reachable = self.place.offset <= size;
        let stamp = log.seek(connection, if is_reachable { self.place } else { Place::start_of(self.place.file) })?;
        if stamp != self.file_stamp {
            return Err(different_server(format!("its file {:06} is another of that name", self.place.file)));
        }
        if is_reachable { Ok(()) } else { Err(purged(format!("its file ends before {}", self.place))) }
    }

    /// Moves `log` to the next file that there is, if the GTIDs show that no transaction came between.
    pub fn skip_purged(&self, connection: &mut Connection, log: &mut Log) -> Result<()> {
        let next = log.files(connection)?.into_keys().find(|file| *file > self.place.file);
        if let Some((gtids, next)) = self.gtids.as_ref().zip(next)
            && listing::has_gtids(connection)?
        {
            log.seek(connection, Place::start_of(next))?;
            let header = log.await_next(connection)?;
            if header.kind.lists_earlier_gtids() && gtids.is_continued_by(&Gtids::before_file(&header)?) {
                return log.seek(connection, header.start).map(drop);
            }
        }
        let next = next.map(|file| format!("; the next file that is left is {file:06}")).unwrap_or_default();
        Err(purged(format!("what follows {} has been purged{next}", self.place)))
    }
}

pub fn different_server(why: String) -> Fault {
    Fault::needs_operator("different-server", format!("the source is not the one that was replicated: {why}"))
        .advise(format!("Correct the URL if it is wrong. {RELOAD_ADVICE}"))
}
