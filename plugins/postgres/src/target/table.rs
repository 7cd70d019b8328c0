//! A source table, paired with the target's table that takes its rows.

use sqlflow_sdk::batch::{CellType, Value};
use sqlflow_sdk::{Fault, Result, Table};

use super::existing::{self, Existing};
use crate::columns::CatalogColumn;
use crate::form::Form;
use crate::native::{self, NativeTable};
use crate::sql::{identifier, list, table_name};
use crate::wire::Connection;

pub struct TargetTable {
    pub source: Table,
    pub native: NativeTable,
    pub oid: u32,
    /// Differs once the table or one of its columns does.
    pub shape: String,
    /// Quoted.
    pub name: String,
    pub cell_types: Vec<CellType>,
    /// In the order of the source's.
    pub columns: Vec<TargetColumn>,
    /// The quoted names of stored columns that only the target has.
    pub extra_columns: Vec<String>,
}

pub struct TargetColumn {
    /// Quoted.
    pub name: String,
    pub form: Form,
    pub catalog: CatalogColumn,
}

impl TargetTable {
    /// Fails if a table is missing or can no longer take the rows.
    pub fn find_all(connection: &mut Connection, tables: Vec<Table>) -> Result<Vec<Self>> {
        let mut existing = existing::read(connection, &tables)?;
        let find = |table: Table| {
            let found = existing.remove(&table.id);
            Self::new(table, found, connection.money_digits)
        };
        tables.into_iter().map(find).collect()
    }

    fn new(source: Table, existing: Option<Existing>, money_digits: u8) -> Result<Self> {
        let native: NativeTable = native::decode(&source.native)?;
        let existing = existing.ok_or_else(|| existing::gone(&source))?;
        Fault::unless_ready(&existing.problems(&source, &native))?;
        let mut rest = existing.columns;
        rest.retain(|column| column.generated.is_none());
        let columns = source.columns.iter().filter_map(|wanted| {
            let catalog = rest.swap_remove(rest.iter().position(|column| column.name == wanted.name)?);
            Some(TargetColumn { name: identifier(&catalog.name), form: catalog.form(money_digits), catalog })
        });
        Ok(Self {
            columns: columns.collect(),
            extra_columns: rest.iter().map(|column| identifier(&column.name)).collect(),
            oid: existing.oid,
            shape: existing.shape,
            name: table_name(&source),
            cell_types: source.cell_types(),
            native,
            source,
        })
    }

    /// A cell's value as its column must be sent it. `row` gives the other cells, to name the row in a fault.
    #[inline]
    pub fn adapt<'a>(
        &self,
        column: usize,
        value: Value<'a>,
        row: impl Fn(usize) -> Option<Value<'a>>,
    ) -> Result<Value<'a>> {
        let place = || format!("{}, column {}", self.source.row_label(row), self.source.columns[column].name);
        self.columns[column].form.adapt(value).map_err(|fault| fault.at(place()))
    }

    pub fn column_list(&self) -> String {
        list(self.columns.iter().map(|column| &column.name))
    }
}
