//! Conveniences on the interface's records.

use std::cell::RefCell;
use std::net::IpAddr;

use crate::batch::{CellType, ColumnBuilder, NamePattern, RowsBuilder, RowsReader, Value};
use crate::{Column, Digits, Domain, Endpoint, LogicalType, Oddity, Table};

thread_local! {
    static HIDDEN: RefCell<Vec<NamePattern>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn hide(columns: &[String]) {
    HIDDEN.set(columns.iter().filter_map(|text| NamePattern::parse(text)).collect());
}

sqlflow_batch::model_methods!();

impl Table {
    /// Names a row for messages by its key, or by all of its columns if the table has none. It shows no value of a
    /// column that is named like a hidden one, since a partition has another name than its table.
    pub fn row_label<'a>(&self, cell: impl Fn(usize) -> Option<Value<'a>>) -> String {
        let is_hidden = |name: &str| HIDDEN.with_borrow(|hidden| hidden.iter().any(|it| it.matches(&[name])));
        self.label_row(|at| {
            cell(at).map(|it| if is_hidden(&self.columns[at].name) { "***".into() } else { it.to_string() })
        })
    }

    /// The same for a row that could not be read whole. `read` pushes one cell, or gives None if it cannot.
    #[cold]
    pub fn unread_row_label(&self, read: impl Fn(usize, &mut ColumnBuilder) -> Option<()>) -> String {
        let identity = self.identity();
        let read_alone = |(index, cell_type): (usize, CellType)| {
            let mut builder = RowsBuilder::new([cell_type]);
            identity.contains(&index).then(|| read(index, &mut builder.add_row()[0]))??;
            RowsReader::decode(builder.finish().ok()?, &[cell_type]).ok()
        };
        let cells: Vec<_> = self.cell_types().into_iter().enumerate().map(read_alone).collect();
        self.row_label(|index| cells[index].as_ref().map(|reader| reader.get(0, 0)))
    }
}

impl Endpoint {
    /// Any other host must get fully verified TLS unless the URL says otherwise.
    pub fn is_loopback(&self) -> bool {
        self.host.as_deref().is_some_and(|host| {
            host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        })
    }
}
