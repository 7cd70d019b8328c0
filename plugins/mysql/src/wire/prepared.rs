//! Queries whose rows come in binary. As text, a `FLOAT` would keep only six digits.

use bytes::Bytes;
use sqlflow_sdk::Result;

use super::{Connection, Cursor, malformed};

const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_CLOSE: u8 = 0x19;
/// No cursor, and one iteration.
const EXECUTE_OPTIONS: [u8; 5] = [0, 1, 0, 0, 0];

pub struct BinaryRows {
    statement: [u8; 4],
    /// For each column; None where a value has its length in front.
    widths: Vec<Option<usize>>,
}

impl BinaryRows {
    pub fn query(connection: &mut Connection, sql: &str) -> Result<Self> {
        connection.packets.command(&[&[COM_STMT_PREPARE], sql.as_bytes()].concat())?;
        let statement = Cursor(connection.answer()?.get(1..).unwrap_or_default()).array()?;
        connection.until_end()?;
        connection.packets.command(&[&[COM_STMT_EXECUTE][..], &statement, &EXECUTE_OPTIONS].concat())?;
        connection.answer()?;
        let widths = connection.until_end()?.iter().map(|column| width(column)).collect::<Result<_>>()?;
        Ok(Self { statement, widths })
    }

    /// After None, the connection is free for other statements.
    #[inline]
    pub fn next(&self, connection: &mut Connection) -> Result<Option<Bytes>> {
        let row = connection.item()?;
        if row.is_none() {
            connection.packets.command(&[&[COM_STMT_CLOSE][..], &self.statement].concat())?;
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
    let [.., type_code, _, _, _, _, _] = column else { return Err(malformed("a column with no type")) };
    Ok(match type_code {
        1 => Some(1),
        2 | 13 => Some(2),
        3 | 4 | 9 => Some(4),
        5 | 8 => Some(8),
        _ => None,
    })
}
