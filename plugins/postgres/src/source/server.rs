//! Whether a server is the one that a position was read from, or was promoted from it with nothing lost.

use sqlflow_sdk::{Fault, Position, Result};

use super::lsn::Lsn;
use crate::wire::{Connection, malformed};

/// Which database of which server this is, and how far its log goes.
pub fn identify(session: &mut Connection, connection: &mut Connection) -> Result<(String, Lsn)> {
    let [system, timeline, end, _] = &session.run("IDENTIFY_SYSTEM")?[..] else {
        return Err(malformed("its identity"));
    };
    let database = connection.run("SELECT oid FROM pg_database WHERE datname = current_database()")?.concat();
    Ok((format!("system {system}, timeline {timeline}, database {database}"), end.parse()?))
}

/// Returns `start` under this server's name, which after a failover is another.
pub fn verify(session: &mut Connection, connection: &mut Connection, start: &Position) -> Result<Position> {
    let (source, end) = identify(session, connection)?;
    let fork = if source == start.source { Some(Lsn(u64::MAX)) } else { fork_from(session, &source, &start.source)? };
    let read = Lsn::of(start);
    let message = match fork {
        None => format!("the target was loaded from {}, but this is {source}", start.source),
        Some(fork) if fork < read => {
            format!("this server was promoted at {fork}, and the pipeline had read the old primary up to {read}")
        }
        Some(_) if end < read => {
            format!("the log ends at {end}, before the target's position {read}: the server was restored")
        }
        Some(_) => return Ok(Position { source, ..start.clone() }),
    };
    Err(Fault::needs_operator("different-server", message).advise(
        "Point the source's URL at the original database. To load from this one instead, run `sqlflow reset` \
         (or `sqlflow pipeline delete`), then start with existing_rows = \"replace\".",
    ))
}

/// Up to where this server's log is that of the `earlier` one. None if it does not descend from that.
fn fork_from(session: &mut Connection, own: &str, earlier: &str) -> Result<Option<Lsn>> {
    let parts = |name: &str| <[String; 3]>::try_from(Vec::from_iter(name.split(", ").map(str::to_owned))).ok();
    let Some(([system, timeline, database], [old_system, old_timeline, old_database])) = parts(own).zip(parts(earlier))
    else {
        return Ok(None);
    };
    let [timeline, old_timeline] =
        [timeline, old_timeline].map(|it| it.trim_start_matches("timeline ").parse::<u32>().unwrap_or(0));
    if (system, database) != (old_system, old_database) || timeline <= old_timeline.max(1) {
        return Ok(None);
    }
    // Each line has an earlier timeline, and where it was left.
    let history = session.run(&format!("TIMELINE_HISTORY {timeline}"))?.pop().unwrap_or_default();
    let mut forks =
        history.lines().filter_map(|line| line.strip_prefix(&format!("{old_timeline}\t"))?.split('\t').next());
    forks.next().map(str::parse).transpose()
}

/// One address may lead to several servers, as behind a balancer or after a failover.
pub fn require_same(session: &mut Connection, connection: &mut Connection) -> Result<()> {
    let started = "SELECT pg_postmaster_start_time()";
    if session.run(started)? == connection.run(started)? {
        return Ok(());
    }
    Err(Fault::transient("connection-lost", "the source's address now leads to another server"))
}
