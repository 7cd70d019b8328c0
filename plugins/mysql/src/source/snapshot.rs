//! One view of the tables for several connections, with its exact place in the log.
//!
//! The server cannot export a snapshot. So the connections begin theirs with no commit between them, and are then lent
//! to whichever instances read the chunks.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sqlflow_sdk::{Fault, FaultClass, Result, Socket};

use super::binlog::{Gtids, Place, listing};
use crate::wire::{Connection, Settings};

/// An instance may have only so many connections.
const MAX_READERS: u32 = 12;
/// To which a reader goes back after each chunk, so that its lock on the table's definition does not last.
pub const SAVEPOINT: &str = "between_chunks";
const UNLOCKED_TRIES: usize = 200;
/// Writers queue behind a lock that is waiting.
const LOCK_WAIT: Duration = Duration::from_millis(300);
const LOCK_TRIES: usize = 5;
const QUIET_WAIT: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_millis(100);

/// Returns the name to borrow the connections by.
pub fn take(connection: &mut Connection, settings: &Settings, count: u32) -> Result<(String, Place, Option<Gtids>)> {
    let mut readers = open_readers(settings, count)?;
    let unlocked = if connection.server.is_mariadb { without_lock(connection, &mut readers)? } else { None };
    let (place, status) = match unlocked {
        Some(place) => (place, listing::status(connection)?),
        None => under_lock(connection, settings, &mut readers).map(|status| (status.head, status))?,
    };
    let gtids = if connection.server.is_mariadb {
        Gtids::of_mariadb(&listing::mariadb_gtids_at(connection, &status.stem, place)?)
    } else if listing::has_gtids(connection)? {
        Gtids::of_mysql(&status.gtids)
    } else {
        None
    };
    Ok((lend(readers)?, place, gtids))
}

/// For a copy with no stream. Only MariaDB's log can show, with no lock, that several connections have the same view.
pub fn take_unplaced(connection: &mut Connection, settings: &Settings, count: u32) -> Result<String> {
    let can_compare = connection.server.is_mariadb && listing::is_on(connection)?;
    let mut readers = open_readers(settings, if can_compare { count } else { 1 })?;
    if !can_compare || without_lock(connection, &mut readers)?.is_none() {
        readers.truncate(1);
        begin_together(&mut readers)?;
    }
    lend(readers)
}

fn open_readers(settings: &Settings, count: u32) -> Result<Vec<Connection>> {
    let open = |_| {
        let mut reader = Connection::open(settings)?;
        reader.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY").map(|_| reader)
    };
    (0..count.clamp(1, MAX_READERS)).map(open).collect()
}

fn lend(mut readers: Vec<Connection>) -> Result<String> {
    readers.iter_mut().try_for_each(|reader| reader.run(&format!("SAVEPOINT {SAVEPOINT}")).map(drop))?;
    Ok(Socket::lend(readers.into_iter().map(|reader| reader.packets.socket).collect()))
}

fn begin_together(readers: &mut [Connection]) -> Result<()> {
    readers.iter_mut().try_for_each(|reader| reader.send(b"START TRANSACTION WITH CONSISTENT SNAPSHOT"))?;
    readers.iter_mut().try_for_each(|reader| reader.finish().map(drop))
}

/// MariaDB tells each snapshot's place, so it is enough to try until they agree. Under many commits, fewer have to.
fn without_lock(connection: &mut Connection, readers: &mut Vec<Connection>) -> Result<Option<Place>> {
    for tries in 0..UNLOCKED_TRIES {
        let xa_before = xa_state(connection)?;
        begin_together(readers)?;
        let places = readers.iter_mut().map(snapshot_place).collect::<Result<Vec<_>>>()?;
        let agreeing = |place: &&Place| places.iter().filter(|other| other == place).count();
        let best = places.iter().max_by_key(agreeing).expect("there is a reader");
        // It falls from all of the readers to one over the first half of the tries.
        let quorum = readers.len() - 2 * tries.min(UNLOCKED_TRIES / 2 - 1) * readers.len() / UNLOCKED_TRIES;
        if agreeing(&best) < quorum {
            continue;
        }
        // An XA COMMIT is logged a moment before it is visible, and that place would cover it too early.
        if !xa_before.1.is_empty() {
            sleep(PAUSE);
        }
        if xa_state(connection)? == xa_before {
            let mut places = places.iter();
            readers.retain(|_| places.next() == Some(best));
            return Ok(Some(*best));
        }
    }
    Ok(None)
}

/// How many XA commits have begun, and the transactions that are prepared.
fn xa_state(connection: &mut Connection) -> Result<(String, Vec<Vec<String>>)> {
    let [_, commits] = connection.row("SHOW GLOBAL STATUS LIKE 'Com_xa_commit'")?;
    Ok((commits, connection.rows("XA RECOVER")?))
}

fn snapshot_place(reader: &mut Connection) -> Result<Place> {
    let mut cells = reader.table("SHOW STATUS LIKE 'Binlog_snapshot_%'")?.into_iter().map(|[_, value]| value);
    Place::named(&cells.next().unwrap_or_default(), &cells.next().unwrap_or_default())
}

fn under_lock(connection: &mut Connection, settings: &Settings, readers: &mut [Connection]) -> Result<listing::Status> {
    for _ in 0..LOCK_TRIES {
        let mut locker = Connection::open(settings)?;
        let id: u64 = locker.value("SELECT connection_id()")?;
        wait_for_long_statements(connection)?;
        // If this agent stalls, the server itself ends the wait or the lock.
        locker.run("SET lock_wait_timeout = 1, wait_timeout = 2")?;
        locker.send(b"FLUSH NO_WRITE_TO_BINLOG TABLES WITH READ LOCK")?;
        if !locker.answers_within(LOCK_WAIT)? {
            connection.run(&format!("KILL {id}"))?;
            sleep(LOCK_WAIT * 3);
            continue;
        }
        locker.finish().map_err(|fault| match fault.class {
            FaultClass::Denied => fault.advise("The snapshot needs a brief lock. Grant RELOAD and PROCESS on *.*."),
            _ => fault,
        })?;
        begin_together(readers)?;
        let status = listing::status(&mut locker)?;
        return locker.run("UNLOCK TABLES").map(|_| status);
    }
    Err(too_busy("a moment's lock could not be had without holding up writers"))
}

/// The lock would wait for such a statement, and even once it has given up, writes to that statement's tables would.
fn wait_for_long_statements(connection: &mut Connection) -> Result<()> {
    let (began, mut named) = (Instant::now(), None);
    loop {
        let running = connection.others()?.into_iter().filter_map(|other| Some((other.busy_seconds?, other.id)));
        match running.max() {
            None => return Ok(()),
            // What was running at first shows an age by now.
            Some((0, _)) if began.elapsed() > Duration::from_secs(1) => return Ok(()),
            Some((_, id)) if began.elapsed() > QUIET_WAIT => {
                return Err(too_busy(&format!("connection {id} is running a long statement")));
            }
            Some((10.., id)) if named.replace(id) != Some(id) => {
                eprintln!("the snapshot waits for the long statement of connection {id}");
            }
            Some(_) => {}
        }
        sleep(PAUSE);
    }
}

fn too_busy(why: &str) -> Fault {
    Fault::transient("source-busy", format!("no snapshot was taken: {why}"))
        .advise("Start the pipeline when the server has no long statements running, or read from a replica.")
}
