//! Follows the source's schema changes, each in the open transaction.

use sqlflow_sdk::batch::loose::Cell;
use sqlflow_sdk::batch::{RowsReader, Value};
use sqlflow_sdk::{
    Alteration, Catalog, ColumnChanges, ColumnRenaming, Fault, Refill, Result, Table, TableRenaming, native,
};

use super::store::Store;
use super::table::TargetTable;
use crate::database::{has, page, run, texts};
use crate::schema::Definition;
use crate::sql::{identifier, list};
use crate::types::{Slot, affinity, declaration, declared};

const SPARE: &str = "_sqlflow_spare";

pub fn alter(store: &Store, catalog: &Catalog, alteration: Alteration) -> Result<()> {
    match alteration {
        Alteration::Create(ids) => {
            create(store, &Vec::from_iter(catalog.tables.iter().filter(|table| ids.contains(&table.id)).cloned()))
        }
        Alteration::RenameTable(TableRenaming { old: (_, old), new: (_, new), .. }) if has(&old)? => {
            run(&format!("ALTER TABLE {} RENAME TO {}", identifier(&old), identifier(&new)))?;
            store.take(&[Table::new(0, &new, Vec::new())])
        }
        Alteration::RenameColumn(ColumnRenaming { table: (_, table), old, new })
            if Definition::read(&table)?.is_some_and(|present| present.column(&old).is_some()) =>
        {
            let [table, old, new] = [table, old, new].map(|name| identifier(&name));
            run(&format!("ALTER TABLE {table} RENAME COLUMN {old} TO {new}"))
        }
        Alteration::RenameTable(_) | Alteration::RenameColumn(_) | Alteration::Detach(_) => Ok(()),
        Alteration::ChangeColumns(changes) => {
            let table = catalog.table(changes.table)?;
            change_columns(table, changes).map_err(|fault| fault.at(format!("table {}", table.name)))
        }
        Alteration::Refill(refills) => refills.iter().try_for_each(|it| refill(catalog.table(it.table)?, it, false)),
        Alteration::Rebuild(refills) => refills.iter().try_for_each(|it| refill(catalog.table(it.table)?, it, true)),
        Alteration::Remove((_, name)) => run(&format!("DROP TABLE IF EXISTS {}", identifier(&name))),
    }
}

/// Takes the tables for this pipeline, and makes those that are missing.
pub fn create(store: &Store, tables: &[Table]) -> Result<()> {
    store.take(tables)?;
    tables.iter().try_for_each(|table| if has(&table.name)? { Ok(()) } else { make(table) })
}

fn make(table: &Table) -> Result<()> {
    run(&native::decode::<Definition>(&table.native)?.sql).map_err(|fault| fault.at(format!("table {}", table.name)))
}

fn change_columns(table: &Table, ColumnChanges { fill, widened, released, .. }: ColumnChanges) -> Result<()> {
    let (name, present) = (identifier(&table.name), present(table)?);
    let fill = fill.map(|rows| RowsReader::decode(rows.arrow, &table.cell_types())).transpose()?;
    for (place, column) in table.columns.iter().enumerate() {
        let (quoted, kind) = (identifier(&column.name), declared(&column.native_type));
        let value = fill.as_ref().map_or(Value::Null, |row| row.get(0, place));
        let mut cell = Vec::new();
        Slot { logical_type: column.logical_type, affinity: affinity(kind) }.write(value, &mut cell);
        if present.column(&column.name).is_none() {
            let null = if column.nullable || value == Value::Null { "" } else { " NOT NULL" };
            let collation = column.domain().collation.map(|name| format!(" COLLATE {name}")).unwrap_or_default();
            let default = texts::<1>("SELECT quote(?)", &Vec::from_iter(Cell::read(&mut &cell[..])))?.concat().concat();
            let kind = declaration(kind, present.is_strict());
            run(&format!("ALTER TABLE {name} ADD {quoted} {kind}{null}{collation} DEFAULT {default}"))?;
        }
        // SQLite's own reading of a default is not always the same value, and someone may have added it beforehand.
        if value != Value::Null {
            let differs = format!("{quoted} IS NOT ?1 COLLATE BINARY OR typeof({quoted}) <> typeof(?1)");
            page(&format!("UPDATE {name} SET {quoted} = ?1 WHERE {differs}"), &cell, 0)?;
        }
    }
    let wanted: Definition = native::decode(&table.native)?;
    let is_bound = |name: &String| present.column(name).is_some_and(|it| !it.is_nullable || it.has_default);
    let lacks_generated = wanted.columns.iter().any(|it| it.is_generated && present.column(&it.name).is_none());
    if widened.is_empty() && !lacks_generated && !released.iter().any(is_bound) { Ok(()) } else { remake(table) }
}

/// SQLite cannot change a column. The table keeps its rows, its indexes, and the columns that only it has.
fn remake(table: &Table) -> Result<()> {
    let (name, old) = (identifier(&table.name), present(table)?);
    let columns = list(old.carried().map(|column| identifier(&column.name)));
    run(&format!("CREATE TABLE {SPARE} AS SELECT {columns} FROM {name}"))?;
    run(&format!("DROP TABLE {name}"))?;
    make(table)?;
    let new = present(table)?;
    for column in old.carried().filter(|column| new.column(&column.name).is_none()) {
        let kind = declaration(&column.declared, new.is_strict());
        run(&format!("ALTER TABLE {name} ADD {} {kind}", identifier(&column.name)))?;
    }
    run(&format!("INSERT OR ABORT INTO {name} ({columns}) SELECT {columns} FROM {SPARE}"))?;
    run(&format!("DROP TABLE {SPARE}"))?;
    old.indexes.iter().filter(|index| !index.sql.is_empty()).try_for_each(|index| run(&index.sql))
}

fn present(table: &Table) -> Result<Definition> {
    let gone = || Fault { message: format!("table {} is no longer on the target", table.name), ..Fault::diverged() };
    Definition::read(&table.name)?.ok_or_else(gone)
}

fn refill(table: &Table, Refill { staged, kept, .. }: &Refill, is_reshaped: bool) -> Result<()> {
    let (name, columns) = (identifier(&table.name), list(table.columns.iter().map(|it| identifier(&it.name))));
    if let Some(kept) = kept
        && has(&table.name)?
    {
        run(&format!("CREATE TABLE IF NOT EXISTS {} AS SELECT * FROM {name}", identifier(kept)))?;
    }
    if is_reshaped {
        run(&format!("DROP TABLE IF EXISTS {name}")).and_then(|()| make(table))?;
    } else {
        Fault::unless_ready(&TargetTable::read(table)?.err().unwrap_or_default())?;
        run(&format!("DELETE FROM {name}"))?;
    }
    run(&format!("INSERT OR ABORT INTO {name} ({columns}) SELECT {columns} FROM {}", identifier(staged)))
        .map_err(|fault| fault.at(format!("table {}", table.name)))
}
