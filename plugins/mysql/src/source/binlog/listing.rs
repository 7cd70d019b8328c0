//! What the server says of its log.

use std::collections::BTreeMap;

use sqlflow_sdk::Result;

use super::Place;
use crate::source::readiness::require_log;
use crate::sql::literal;
use crate::wire::{Connection, malformed};

/// The sizes of files, by their numbers.
pub type Files = BTreeMap<u32, u64>;

pub struct Status {
    /// A file's name without its number.
    pub stem: String,
    pub head: Place,
    /// The databases of `binlog_do_db`, and below of `binlog_ignore_db`, between commas.
    pub only_logged: String,
    pub not_logged: String,
    /// MySQL only.
    pub gtids: String,
}

pub fn is_on(connection: &mut Connection) -> Result<bool> {
    Ok(connection.value::<u8>("SELECT @@log_bin")? == 1)
}

pub fn status(connection: &mut Connection) -> Result<Status> {
    let is_renamed = !connection.server.is_mariadb && connection.server.version >= (8, 2);
    let Some(row) = connection.rows(if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" })?.pop()
    else {
        return require_log(connection).and(Err(malformed("no status of the log")));
    };
    let mut cells = row.into_iter();
    let [file, offset, only_logged, not_logged, gtids] = std::array::from_fn(|_| cells.next().unwrap_or_default());
    let stem = file.rsplit_once('.').unwrap_or_default().0.to_owned();
    Ok(Status { stem, head: Place::named(&file, &offset)?, only_logged, not_logged, gtids })
}

pub fn head(connection: &mut Connection) -> Result<Place> {
    status(connection).map(|status| status.head)
}

pub fn on_server(connection: &mut Connection) -> Result<Files> {
    let files = connection.table("SHOW BINARY LOGS")?.into_iter();
    files.map(|[name, size]| Place::named(&name, &size).map(|end| (end.file, end.offset))).collect()
}

/// Each domain's last transaction before `place`, as in `0-1-42,1-2-7`.
pub fn mariadb_gtids_at(connection: &mut Connection, stem: &str, place: Place) -> Result<String> {
    connection.value(&format!("SELECT binlog_gtid_pos({}, {})", literal(&place.file_name(stem)), place.offset))
}

pub fn has_gtids(connection: &mut Connection) -> Result<bool> {
    Ok(connection.server.is_mariadb || connection.value::<String>("SELECT @@gtid_mode")? == "ON")
}
