//! Finds, by its GTIDs, the place in a promoted replica's log that is a position in its old primary's.

use std::time::{Duration, Instant};

use sqlflow_sdk::Result;

use super::binlog::{Gtids, Log, Place, Step, Transactions, listing};
use super::mark::{self, Mark, different_server};
use crate::wire::Connection;

/// Fails unless exactly the transactions that were read come before one place here, and all others after it.
pub fn relocate(
    connection: &mut Connection,
    open_log: impl FnOnce(&mut Connection) -> Result<Log>,
    old: &Mark,
) -> Result<Mark> {
    let source = mark::identity(connection)?;
    let refusal = |why: &str| different_server(format!("this is {source}, and the target follows {}{why}", old.source));
    // All but the server's own id.
    let is_namesake = source.rsplit_once(' ').map(|it| it.0) == old.source.rsplit_once(' ').map(|it| it.0);
    let read =
        old.gtids.as_ref().filter(|gtids| is_namesake && **gtids != Gtids::default()).ok_or_else(|| refusal(""))?;
    let (status, lacking) = (listing::status(connection)?, "; it lacks transactions that the target has");
    if !connection.server.is_mariadb {
        let [executed, purged] =
            [status.gtids.clone(), connection.value("SELECT @@gtid_purged")?].map(|it| Gtids::of_mysql(&it));
        if !executed.is_some_and(|executed| executed.covers(read)) {
            return Err(refusal(lacking));
        }
        if !(listing::has_gtids(connection)? && purged.is_some_and(|purged| read.covers(&purged))) {
            return Err(refusal("; it has transactions that the target lacks, and that are not in its log"));
        }
    }
    let log = open_log(connection)?;
    let (place, file_stamp) = find(connection, log, read, status.head)?.ok_or_else(|| {
        refusal("; its log has no place at which the target's transactions end and only others follow")
    })?;
    // MariaDB's numbers go on whichever server writes, so a replica that was behind has used them for others.
    if connection.server.is_mariadb {
        let there = listing::mariadb_gtids_at(connection, &status.stem, place)?;
        let is_the_old_primarys = |gtid: &str| gtid.split('-').nth(1) == old.source.rsplit(' ').next();
        if Gtids::of_mariadb(&there).as_ref() != Some(read) || !there.split(',').all(is_the_old_primarys) {
            return Err(refusal(lacking));
        }
    }
    Ok(Mark { source, place, file_stamp, gtids: Some(read.clone()) })
}

/// The place after the last of the transactions that were `read`, with its file's stamp. None if another precedes one.
fn find(connection: &mut Connection, mut log: Log, read: &Gtids, head: Place) -> Result<Option<(Place, u32)>> {
    for file in log.files(connection)?.into_keys().rev() {
        let stamp = log.seek(connection, Place::start_of(file))?;
        let header = log.await_next(connection)?;
        if !header.kind.lists_earlier_gtids() {
            return Ok(None);
        }
        let mut seen = Gtids::before_file(&header)?;
        if !read.covers(&seen) {
            continue;
        }
        let mut transactions = Transactions::new(log);
        let (mut found, mut at, mut has_met_unread) = ((header.end, stamp), header.end, false);
        while at < head && !seen.covers(read) {
            match transactions.next(connection, Instant::now() + Duration::from_secs(1), &|_, _| false)? {
                Some(Step::Outside(event)) => at = event.end,
                Some(Step::End { end, gtid: Some(gtid), file_stamp }) => {
                    let mut with_it = read.clone();
                    with_it.add(gtid.clone());
                    match (read.covers(&with_it), has_met_unread) {
                        (true, true) => return Ok(None),
                        (true, false) => {
                            found = (end, file_stamp);
                            seen.add(gtid);
                        }
                        (false, _) => has_met_unread = true,
                    }
                    at = end;
                }
                Some(Step::End { gtid: None, .. }) => return Ok(None),
                _ => {}
            }
        }
        return Ok(Some(found));
    }
    Ok(None)
}
