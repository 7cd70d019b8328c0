//! An open session: statements, queries and COPY.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{Header, Message};
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;
use sqlflow_sdk::{Fault, FaultClass, Result, Socket};

use super::errors::{malformed, server_fault};
use super::pipeline::write_statement;

/// `postgres-protocol` does not know CopyBothResponse, which starts a replication stream.
const COPY_BOTH_RESPONSE: u8 = b'W';
const COPY_OUT_RESPONSE: u8 = b'H';
/// More than one read gives.
const SPARE_INPUT_BYTES: usize = 512 << 10;

pub enum Parameter<'a> {
    Text(&'a str),
    Binary(&'a [u8]),
}

impl Parameter<'_> {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Parameter::Text(text) => text.as_bytes(),
            Parameter::Binary(bytes) => bytes,
        }
    }
}

pub struct Connection {
    pub(super) socket: Socket,
    pub(super) input: BytesMut,
    in_transaction: bool,
    pub major_version: u32,
    /// How many of a `money` value's digits are its fraction, in the database's own locale.
    pub money_digits: u8,
}

#[derive(Default)]
pub(super) struct Outcome {
    cells: Vec<String>,
    /// One count for each statement.
    pub affected_rows: Vec<u64>,
}

impl Connection {
    pub(super) fn over(socket: Socket) -> Self {
        Self { socket, input: BytesMut::new(), in_transaction: false, major_version: 0, money_digits: 0 }
    }

    pub fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// Runs any number of statements, and returns the cells of their rows in one list, NULL as empty.
    pub fn run(&mut self, sql: &str) -> Result<Vec<String>> {
        self.send_query(sql)?;
        Ok(self.finish()?.cells)
    }

    /// The session's role, as a GRANT names it.
    pub fn quoted_role(&mut self) -> Result<String> {
        Ok(self.run("SELECT quote_ident(current_user)")?.concat())
    }

    /// Changes a setting for this session. A value that an operator has chosen stays.
    pub fn set_unless_configured(&mut self, (name, value): (&'static str, &'static str)) -> Result<()> {
        let unconfigured = format!("pg_settings WHERE name = '{name}' AND source = 'default'");
        self.run(&format!("SELECT set_config(name, '{value}', false) FROM {unconfigured}")).map(drop)
    }

    /// As [`run`](Self::run), but calls `watch` at each `interval` in which the server says nothing.
    pub fn run_watched(
        &mut self,
        sql: &str,
        interval: Duration,
        mut watch: impl FnMut() -> Result<()>,
    ) -> Result<Vec<String>> {
        self.send_query(sql)?;
        while !self.fill(Some(interval))? {
            watch()?;
        }
        Ok(self.finish()?.cells)
    }

    /// Runs exactly one statement, and returns how many rows it affected.
    pub fn execute(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<u64> {
        Ok(self.extended(sql, parameters)?.affected_rows.iter().sum())
    }

    /// Runs exactly one statement, and returns its cells as [`run`](Self::run) does.
    pub fn cells(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<String>> {
        Ok(self.extended(sql, parameters)?.cells)
    }

    /// Reads each row into a struct, by column name.
    pub fn query<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<T>> {
        self.json(&format!("SELECT to_json(q) FROM ({sql}\n) q"), parameters)
    }

    pub fn query_one<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[&str]) -> Result<T> {
        self.query(sql, parameters)?.pop().ok_or_else(|| malformed("no row where one was due"))
    }

    /// Reads a query of one column.
    pub fn values<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<T>> {
        self.json(&format!("SELECT to_json(v) FROM ({sql}\n) q (v)"), parameters)
    }

    /// Whether a query gives any row.
    pub fn exists(&mut self, sql: &str, parameters: &[&str]) -> Result<bool> {
        Ok(self.values::<bool>(&format!("SELECT EXISTS ({sql})"), parameters)? == [true])
    }

    /// Runs `work` so that the server's refusal of it, the inner error, leaves the open transaction usable.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<Result<T>> {
        let guarded = self.in_transaction;
        if guarded {
            self.run("SAVEPOINT attempt")?;
        }
        let outcome = match work(self) {
            // An object that is in use counts as a refusal, since this very transaction may be what uses it.
            Err(fault) if fault.class == FaultClass::Transient && super::sqlstate(&fault) != "55006" => {
                return Err(fault);
            }
            outcome => outcome,
        };
        if guarded {
            self.run(if outcome.is_ok() { "RELEASE attempt" } else { "ROLLBACK TO attempt; RELEASE attempt" })?;
        }
        Ok(outcome)
    }

    /// Runs statements as one transaction, or as part of the one that is open.
    pub fn atomically(&mut self, statements: &[String]) -> Result<()> {
        let nested = self.in_transaction;
        if !nested {
            self.run("BEGIN")?;
        }
        let outcome = statements.iter().try_for_each(|sql| {
            let first_line = sql.lines().next().unwrap_or_default();
            self.execute(sql, &[]).map(drop).map_err(|fault| fault.at(format_args!("{first_line:.120}")))
        });
        let end = if nested { Ok(Vec::new()) } else { self.run(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" }) };
        outcome.and(end.map(drop))
    }

    /// Starts a COPY in either direction, or a replication stream.
    pub fn start_copy(&mut self, sql: &str) -> Result<()> {
        self.send_query(sql)?;
        loop {
            match self.receive()? {
                Message::CopyInResponse(_) | Message::CopyOutResponse(_) => return Ok(()),
                Message::ErrorResponse(body) => return Err(self.recover(server_fault(&body))),
                Message::ReadyForQuery(_) => return Err(malformed("COPY did not start")),
                _ => {}
            }
        }
    }

    /// Does not wait for the server.
    pub fn send_query(&mut self, sql: &str) -> Result<()> {
        self.send(|out| frontend::query(sql, out))
    }

    /// Waits for the end of a query that gives no COPY.
    pub fn await_query(&mut self) -> Result<()> {
        self.finish().map(drop)
    }

    pub fn write_copy(&mut self, data: &[u8]) -> Result<()> {
        data.chunks(4 << 20)
            .try_for_each(|piece| self.send(|out| frontend::CopyData::new(piece).map(|message| message.write(out))))
    }

    /// Ends a COPY to the server. Whatever it refused of the data shows here.
    pub fn end_copy(&mut self) -> Result<()> {
        self.send(|out| {
            frontend::copy_done(out);
            Ok(())
        })?;
        self.finish().map(drop)
    }

    fn json<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<T>> {
        let parameters: Vec<_> = parameters.iter().map(|text| Parameter::Text(text)).collect();
        self.cells(sql, &parameters)?.iter().map(|cell| serde_json::from_str(cell).map_err(malformed)).collect()
    }

    fn extended(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Outcome> {
        self.send(|out| write_statement(sql, parameters, out).map(|()| frontend::sync(out)))?;
        self.finish()
    }

    pub(super) fn finish(&mut self) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        loop {
            match self.receive()? {
                Message::DataRow(row) => {
                    let cell = |range: Option<_>| String::from_utf8_lossy(&row.buffer()[range.unwrap_or(0..0)]).into();
                    let cells: Vec<String> = row.ranges().map(|range| Ok(cell(range))).collect().map_err(malformed)?;
                    outcome.cells.extend(cells);
                }
                Message::CommandComplete(body) => {
                    let count = body.tag().map_err(malformed)?.rsplit(' ').next().map(str::parse);
                    outcome.affected_rows.push(count.and_then(|count| count.ok()).unwrap_or(0));
                }
                Message::ErrorResponse(body) => return Err(self.recover(server_fault(&body))),
                Message::ReadyForQuery(body) => {
                    self.in_transaction = body.status() != b'I';
                    return Ok(outcome);
                }
                _ => {}
            }
        }
    }

    /// Skips the rest of a failed request. A server that hangs up instead has already said why.
    fn recover(&mut self, fault: Fault) -> Fault {
        let _ = self.finish();
        fault
    }

    pub(super) fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(unsendable)?;
        self.socket.send(&out)
    }

    fn receive(&mut self) -> Result<Message> {
        self.receive_within(None)?.ok_or_else(|| malformed("silence"))
    }

    pub(super) fn receive_within(&mut self, wait: Option<Duration>) -> Result<Option<Message>> {
        loop {
            match self.buffered()? {
                None if self.fill(wait)? => {}
                message => return Ok(message),
            }
        }
    }

    #[inline]
    pub(super) fn buffered(&mut self) -> Result<Option<Message>> {
        let Some(header) = Header::parse(&self.input).map_err(malformed)? else { return Ok(None) };
        if header.len() > 1 << 30 {
            return Err(malformed("a message over 1 GiB"));
        }
        // Growing step by step would leave holes twice the size of a large value in the guest's memory.
        let whole_bytes = header.len() as usize + 1;
        if whole_bytes > self.input.capacity() {
            let mut larger = BytesMut::with_capacity(whole_bytes + SPARE_INPUT_BYTES);
            larger.extend_from_slice(&self.input);
            self.input = larger;
        }
        if header.tag() == COPY_BOTH_RESPONSE {
            self.input[0] = COPY_OUT_RESPONSE;
        }
        Message::parse(&mut self.input).map_err(malformed)
    }

    pub(super) fn fill(&mut self, wait: Option<Duration>) -> Result<bool> {
        Ok(self.socket.receive(wait)?.map(|bytes| self.input.extend_from_slice(&bytes)).is_some())
    }
}

pub(super) fn unsendable(error: io::Error) -> Fault {
    Fault::needs_operator("bad-request", format!("cannot be sent: {error}"))
}
