//! Names a row that could not be read, from the cells that can.

use sqlflow_sdk::Table;
use sqlflow_sdk::batch::{RowsBuilder, RowsReader};

use super::pgoutput::Cell;
use crate::form::Form;

const MAX_CELL_BYTES: usize = 1 << 16;

#[cold]
pub fn row_label<'a>(table: &Table, forms: &[Form], cell: impl Fn(usize) -> Cell<'a>) -> String {
    let read = |(index, form): (usize, &Form)| {
        let types = [form.logical_type().cell_type()];
        let mut builder = RowsBuilder::new(types);
        let column = &mut builder.add_row()[0];
        match cell(index) {
            Cell::Text(text) if text.len() < MAX_CELL_BYTES => form.read_text(text, column).ok()?,
            Cell::Binary(bytes) if bytes.len() < MAX_CELL_BYTES => form.read_binary(bytes, column).ok()?,
            _ => return None,
        }
        RowsReader::decode(builder.finish().ok()?, &types).ok()
    };
    let cells: Vec<_> = forms.iter().enumerate().map(read).collect();
    table.row_label(|index| cells[index].as_ref().map(|reader| reader.get(0, 0)))
}
