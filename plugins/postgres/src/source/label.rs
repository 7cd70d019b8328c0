//! Names a row that could not be read, from the cells that can.

use sqlflow_sdk::Table;

use super::pgoutput::Cell;
use crate::form::Form;

const MAX_CELL_BYTES: usize = 1 << 16;

#[cold]
pub fn row_label<'a>(table: &Table, forms: &[Form], cell: impl Fn(usize) -> Cell<'a>) -> String {
    table.unread_row_label(|index, column| match cell(index) {
        Cell::Text(text) if text.len() < MAX_CELL_BYTES => forms[index].read_text(text, column).ok(),
        Cell::Binary(bytes) if bytes.len() < MAX_CELL_BYTES => forms[index].read_binary(bytes, column).ok(),
        _ => None,
    })
}
