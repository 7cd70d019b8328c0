//! An open session, and statements whose answers are text.

use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use mysql_common::constants::Command;
use sqlflow_sdk::{Fault, FaultClass, Result, Socket};

use super::login::log_in;
use super::{Cursor, Packets, Settings, malformed, server_fault};

const NULL_CELL: u8 = 0xfb;
const FILE_REQUEST: u8 = 0xfb;

/// Whatever could change a value, cut an answer short, or end a session that waits for a slow link. Results come in
/// each column's own character set, as the log has them. The mode is not strict, so that every value that a source
/// can hold can be written; the target takes any warning for an error instead.
const PINNED: &str = "SET NAMES utf8mb4, character_set_results = binary, time_zone = '+00:00', lc_messages = 'en_US', \
    sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION', autocommit = 1, \
    completion_type = 'NO_CHAIN', sql_notes = 1, sql_quote_show_create = 1, sql_safe_updates = 0, sql_big_selects = 1, \
    sql_auto_is_null = 0, sql_select_limit = 18446744073709551615, wait_timeout = 2000000, \
    net_read_timeout = 2000000, net_write_timeout = 2000000";
const PINNED_ON_MARIADB: &str = "max_statement_time = 0, idle_transaction_timeout = 0, \
    idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0";
const PINNED_ON_MYSQL: &str = "max_execution_time = 0, information_schema_stats_expiry = 0";

#[derive(Clone, Copy)]
pub struct Server {
    pub is_mariadb: bool,
    pub version: (u32, u32),
}

impl Server {
    fn of(greeting: &str) -> Result<Self> {
        // MariaDB 10 puts this in front for the sake of old replicas.
        let text = greeting.strip_prefix("5.5.5-").unwrap_or(greeting);
        let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let is_mariadb = text.contains("MariaDB");
        if version < if is_mariadb { (10, 6) } else { (8, 0) } {
            let message = format!("the server is {text}; MySQL 8.0 or MariaDB 10.6 is the oldest that works");
            return Err(Fault::needs_operator("unsupported-server", message));
        }
        Ok(Self { is_mariadb, version })
    }
}

/// How a statement ended.
#[derive(Default)]
pub struct Done {
    pub affected_rows: u64,
    pub warnings: u16,
}

/// NULL reads as empty.
type Row = Vec<String>;

pub struct Connection {
    pub packets: Packets,
    pub server: Server,
}

/// Another session on the server.
pub struct OtherConnection {
    pub id: u64,
    /// The age of its statement, if it is running one.
    pub busy_seconds: Option<u64>,
}

/// A statement for a message: without the conditions, which may hold the values of a masked key.
fn outline(sql: &str) -> String {
    format!("{:.60}", sql.lines().next().and_then(|line| line.split(" WHERE ").next()).unwrap_or_default())
}

impl Connection {
    pub fn open(settings: &Settings) -> Result<Self> {
        let (packets, version) = log_in(settings)?;
        let mut connection = Self { packets, server: Server::of(&version)? };
        let more = if connection.server.is_mariadb { PINNED_ON_MARIADB } else { PINNED_ON_MYSQL };
        connection.run(&format!("{PINNED}, {more}"))?;
        Ok(connection)
    }

    /// A session that another instance has opened.
    pub fn over(socket: Socket, server: Server) -> Self {
        Self { packets: Packets::over(socket), server }
    }

    pub fn run(&mut self, sql: &str) -> Result<Done> {
        self.send(sql.as_bytes()).and_then(|()| self.finish())
    }

    pub fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.send(sql.as_bytes())?;
        self.read_rows().map_err(|fault| match fault.class {
            FaultClass::NeedsOperator => fault.at(outline(sql)),
            _ => fault,
        })
    }

    /// The first `N` columns of each row.
    pub fn table<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let first = |mut row: Row| {
            row.truncate(N);
            row.try_into().map_err(|_| malformed(format!("too few columns for {}", outline(sql))))
        };
        self.rows(sql)?.into_iter().map(first).collect()
    }

    pub fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        self.table(sql)?.pop().ok_or_else(|| malformed(format!("no row for {}", outline(sql))))
    }

    pub fn column(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.table(sql)?.into_iter().map(|[cell]| cell).collect())
    }

    pub fn value<T: FromStr>(&mut self, sql: &str) -> Result<T> {
        let [cell] = self.row(sql)?;
        cell.parse().map_err(|_| malformed(format!("the answer to {}", outline(sql))))
    }

    /// MySQL's `information_schema.processlist` fails while any statement holds a letter past U+FFFF.
    pub fn others(&mut self) -> Result<Vec<OtherConnection>> {
        let own: u64 = self.value("SELECT connection_id()")?;
        let listed = self.table("SHOW PROCESSLIST")?.into_iter().filter_map(|[id, _, _, _, command, age, _, sql]| {
            let is_busy = matches!(&*command, "Query" | "Execute") && !sql.is_empty();
            Some(OtherConnection { id: id.parse().ok()?, busy_seconds: age.parse().ok().filter(|_| is_busy) })
        });
        Ok(listed.filter(|other| other.id != own).collect())
    }

    /// The server's own description of a query's columns, to be compared.
    pub fn shape(&mut self, query: &str) -> Result<Vec<u8>> {
        self.send(query.as_bytes())?;
        self.answer()?;
        let shape = self.until_end()?.concat();
        self.until_end().map(|_| shape)
    }

    pub fn send(&mut self, sql: &[u8]) -> Result<()> {
        self.packets.command(&[&[Command::COM_QUERY as u8], sql].concat())
    }

    /// Whether the answer to what was sent has begun to come.
    pub fn answers_within(&mut self, wait: Duration) -> Result<bool> {
        self.packets.fill(Some(wait))
    }

    pub fn finish(&mut self) -> Result<Done> {
        match &self.answer()?[..] {
            [0, rest @ ..] => {
                let mut fields = Cursor(rest);
                let (affected_rows, _last_id, _status) = (fields.packed()?, fields.packed()?, fields.take(2)?);
                Ok(Done { affected_rows, warnings: fields.number(2)? as u16 })
            }
            _ => self.until_end().and_then(|_| self.until_end()).map(|_| Done::default()),
        }
    }

    fn read_rows(&mut self) -> Result<Vec<Row>> {
        if self.answer()?.first() == Some(&0) {
            return Ok(Vec::new());
        }
        self.until_end()?;
        self.until_end()?.iter().map(|packet| text_row(packet)).collect()
    }

    /// Sends a `LOAD DATA LOCAL` and its file. [`finish`](Self::finish) then tells how it went.
    pub fn send_with_file(&mut self, sql: &str, file: &[u8]) -> Result<()> {
        self.send(sql.as_bytes())?;
        if self.answer()?.first() != Some(&FILE_REQUEST) {
            return Err(malformed("no request for the rows to load"));
        }
        // Small enough for any `max_allowed_packet` in use.
        file.chunks(256 << 10).chain([&[][..]]).try_for_each(|piece| self.packets.reply(piece))
    }

    #[inline]
    pub(super) fn answer(&mut self) -> Result<Bytes> {
        let packet = self.packets.read()?;
        if packet.first() == Some(&0xff) { Err(server_fault(&packet)) } else { Ok(packet) }
    }

    /// The next of a list of columns or rows.
    #[inline]
    pub(super) fn item(&mut self) -> Result<Option<Bytes>> {
        Ok(Some(self.answer()?).filter(|packet| packet.len() >= 9 || packet.first() != Some(&0xfe)))
    }

    pub(super) fn until_end(&mut self) -> Result<Vec<Bytes>> {
        std::iter::from_fn(|| self.item().transpose()).collect()
    }
}

fn text_row(packet: &[u8]) -> Result<Row> {
    let (mut cells, mut row) = (Cursor(packet), Vec::new());
    while let Some(&first) = cells.0.first() {
        let bytes = if first == NULL_CELL { &cells.take(1)?[..0] } else { cells.packed_bytes()? };
        row.push(String::from_utf8_lossy(bytes).into_owned());
    }
    Ok(row)
}
