//! Statements that are sent together, and whose results are read later. The server works on them meanwhile.

use std::io;

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use sqlflow_sdk::Result;

use super::connection::unsendable;
use super::{Connection, Parameter};

#[derive(Default)]
pub struct Pipeline {
    messages: BytesMut,
    /// How many rows each statement must affect.
    expected_rows: Vec<u64>,
}

/// A pipeline that the server has been sent. Nothing else may use the session until it is settled.
pub struct Sent {
    expected_rows: Vec<u64>,
}

impl Pipeline {
    pub fn execute(&mut self, sql: &str, parameters: &[Parameter<'_>], expected_rows: usize) -> Result<()> {
        self.expected_rows.push(expected_rows as u64);
        write_statement(sql, parameters, &mut self.messages).map_err(unsendable)
    }

    pub fn copy(&mut self, sql: &str, data: &[&[u8]], expected_rows: usize) -> Result<()> {
        self.execute(sql, &[], expected_rows)?;
        for piece in data.iter().filter(|piece| !piece.is_empty()) {
            frontend::CopyData::new(*piece).map_err(unsendable)?.write(&mut self.messages);
        }
        frontend::copy_done(&mut self.messages);
        Ok(())
    }

    /// Leaves this one empty, with its buffer kept for the next.
    pub fn send(&mut self, connection: &mut Connection) -> Result<Sent> {
        frontend::sync(&mut self.messages);
        connection.socket.send(&self.messages)?;
        self.messages.clear();
        Ok(Sent { expected_rows: std::mem::take(&mut self.expected_rows) })
    }

    pub fn clear(&mut self) {
        self.messages.clear();
        self.expected_rows.clear();
    }
}

impl Sent {
    /// Whether every statement affected as many rows as it should. After a fault, the later ones did not run.
    pub fn settle(self, connection: &mut Connection) -> Result<bool> {
        Ok(connection.finish()?.affected_rows == self.expected_rows)
    }
}

pub(super) fn write_statement(sql: &str, parameters: &[Parameter<'_>], out: &mut BytesMut) -> io::Result<()> {
    let formats = parameters.iter().map(|parameter| i16::from(matches!(parameter, Parameter::Binary(_))));
    out.reserve(sql.len() + parameters.iter().map(|parameter| parameter.bytes().len() + 8).sum::<usize>() + 64);
    let write = |parameter: &Parameter<'_>, out: &mut BytesMut| {
        out.extend_from_slice(parameter.bytes());
        Ok(IsNull::No)
    };
    frontend::parse("", sql, [], out)?;
    frontend::bind("", "", formats, parameters, write, [], out)
        .map_err(|_| io::Error::other("its parameters are too large"))?;
    frontend::execute("", 0, out)
}
