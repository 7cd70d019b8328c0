//! Queries whose rows come in binary. As text, a `FLOAT` would keep only six digits.

use bytes::Bytes;
use mysql_common::constants::{ColumnType, Command};
use mysql_common::packets::{ComStmtClose, ComStmtExecuteRequestBuilder, StmtPacket};
use sqlflow_sdk::Result;

use super::{Connection, Cursor, decoded, encoded, malformed};

pub struct BinaryRows {
    statement: u32,
    /// For each column; None where a value has its length in front.
    widths: Vec<Option<usize>>,
}

impl BinaryRows {
    pub fn query(connection: &mut Connection, sql: &str) -> Result<Self> {
        connection.packets.command(&[&[Command::COM_STMT_PREPARE as u8], sql.as_bytes()].concat())?;
        let statement = decoded::<StmtPacket>(&connection.answer()?)?.statement_id();
        connection.until_end()?;
        connection.packets.command(&encoded(&ComStmtExecuteRequestBuilder::new(statement).build(&[]).0))?;
        connection.answer()?;
        let widths = connection.until_end()?.iter().map(|column| width(column)).collect::<Result<_>>()?;
        Ok(Self { statement, widths })
    }

    /// After None, the connection is free for other statements.
    #[inline]
    pub fn next(&self, connection: &mut Connection) -> Result<Option<Bytes>> {
        let row = connection.item()?;
        if row.is_none() {
            connection.packets.command(&encoded(&ComStmtClose::new(self.statement)))?;
        }
        Ok(row)
    }

    /// Calls `take` with each cell's place and bytes, which are None for NULL.
    #[inline(always)]
    pub fn cells<'a>(&self, row: &'a [u8], mut take: impl FnMut(usize, Option<&'a [u8]>) -> Result<()>) -> Result<()> {
        let mut fields = Cursor(row);
        // After a header byte, a bitmap whose first two bits are unused.
        let nulls = &fields.take(1 + (self.widths.len() + 2).div_ceil(8))?[1..];
        for (place, width) in self.widths.iter().enumerate() {
            let cell = match width {
                _ if nulls[(place + 2) / 8] >> ((place + 2) % 8) & 1 == 1 => None,
                Some(width) => Some(fields.take(*width)?),
                None => Some(fields.packed_bytes()?),
            };
            take(place, cell)?;
        }
        Ok(())
    }
}

fn width(column: &[u8]) -> Result<Option<usize>> {
    use ColumnType::*;
    let [.., type_code, _, _, _, _, _] = column else { return Err(malformed("a column with no type")) };
    Ok(match ColumnType::try_from(*type_code) {
        Ok(MYSQL_TYPE_TINY) => Some(1),
        Ok(MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR) => Some(2),
        Ok(MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_FLOAT) => Some(4),
        Ok(MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE) => Some(8),
        _ => None,
    })
}
