//! Follows the source's schema changes. The server commits each statement by itself, so each step looks at what is there.

use sqlflow_sdk::batch::{RowsReader, Value};
use sqlflow_sdk::{Alteration, Catalog, ColumnChanges, ColumnRenaming, Fault, Refill, Result, Table, TableRenaming};

use super::dialect::Dialect;
use super::encode::Field;
use super::existing::{self, TargetTable};
use super::{Session, cannot_make, checkpoint, finish, ownership};
use crate::columns::{self, CatalogColumn};
use crate::native::{self, NativeTable};
use crate::sql::{identifier, list, literal};
use crate::tokens::{items, parenthesised, tokens};
use crate::wire::{Connection, error_number};

/// Another partition takes those values here, as when the source has split it.
const ALREADY_COVERED: [u16; 3] = [1481, 1493, 1495];

pub fn alter(session: &mut Session, epoch: u64, catalog: Catalog, alteration: Alteration) -> Result<()> {
    checkpoint::require_epoch(session, epoch)?;
    let connection = &mut session.connection;
    match alteration {
        Alteration::Create(ids) => {
            let tables = catalog.tables.iter().filter(|table| ids.contains(&table.id)).cloned().collect();
            create(session, &Catalog { tables, ..catalog })
        }
        Alteration::RenameTable(TableRenaming { old: (_, old), new: (_, new), .. }) => {
            if existing::exists(connection, &old)? {
                connection.run(&format!("RENAME TABLE {} TO {}", identifier(&old), identifier(&new)))?;
            }
            ownership::rename(connection, &old, &new)
        }
        Alteration::RenameColumn(ColumnRenaming { table: (_, table), old, new }) => {
            if columns::of_table(connection, &table)?.iter().any(|column| column.is_named(&old)) {
                let [table, old, new] = [table, old, new].map(|name| identifier(&name));
                connection.run(&format!("ALTER TABLE {table} RENAME COLUMN {old} TO {new}"))?;
            }
            Ok(())
        }
        Alteration::ChangeColumns(changes) => {
            let (table, dialect) = (catalog.table(changes.table)?, dialect_for(connection, &catalog)?);
            change_columns(connection, dialect, table, changes)
                .map_err(|fault| fault.at(format!("table {}", table.name)))
        }
        Alteration::Detach(_) => Ok(()),
        Alteration::Refill(refills) => {
            refills.iter().try_for_each(|it| refill(session, epoch, catalog.table(it.table)?, it))
        }
        Alteration::Rebuild(refills) => refills.iter().try_for_each(|it| rebuild(session, epoch, &catalog, it)),
        Alteration::Remove((_, name)) => {
            connection.run(&format!("DROP TABLE IF EXISTS {}", identifier(&name)))?;
            ownership::free(connection, &name)
        }
    }
}

/// Makes the tables that are missing, and marks all as this pipeline's.
pub fn create(session: &mut Session, catalog: &Catalog) -> Result<()> {
    ownership::take(session, catalog)?;
    let connection = &mut session.connection;
    let mut dialect = dialect_for(connection, catalog)?;
    for table in &catalog.tables {
        if !existing::exists(connection, &table.name)? {
            let sql = dialect.create_table(connection, table)?;
            connection.run(&sql).map_err(|fault| cannot_make(fault, table))?;
        }
    }
    Ok(())
}

fn dialect_for(connection: &Connection, catalog: &Catalog) -> Result<Dialect> {
    Ok(Dialect::new(connection, &native::decode(&catalog.native)?))
}

/// A column is added with the older rows' value as its default, which takes no time, and then gets its own.
fn change_columns(
    connection: &mut Connection,
    mut dialect: Dialect,
    table: &Table,
    ColumnChanges { fill, widened, released, .. }: ColumnChanges,
) -> Result<()> {
    let name = identifier(&table.name);
    let native: NativeTable = native::decode(&table.native)?;
    let present = columns::of_table(connection, &table.name)?;
    let fill = fill.map(|rows| RowsReader::decode(rows.arrow, &table.cell_types())).transpose()?;
    let (mut statements, mut after) = (Vec::new(), "FIRST".to_owned());
    for (column, definition) in native.columns.iter().zip(dialect.body(connection, &native)) {
        let (place, quoted) = (table.place(&column.name), identifier(&column.name));
        let value = fill.as_ref().zip(place).map(|(row, place)| row.get(0, place)).filter(|it| *it != Value::Null);
        let value = value.map(|value| as_literal(column, value));
        match (present.iter().any(|it| it.is_named(&column.name)), value) {
            (false, _) if column.is_generated => {
                statements.push(format!("ALTER TABLE {name} ADD {definition} {after}"))
            }
            (false, value) => {
                let is_nullable = column.is_nullable || value.is_none();
                let plain = CatalogColumn { is_nullable, is_auto_increment: false, ..column.clone() }.definition();
                let default = value.map(|value| format!(" DEFAULT {value}")).unwrap_or_default();
                statements.push(format!("ALTER TABLE {name} ADD {plain}{default} {after}"));
                statements.push(format!("ALTER TABLE {name} MODIFY {definition}"));
            }
            // Someone has added it here beforehand, or this was interrupted.
            (true, Some(value)) => {
                let stamped = present
                    .iter()
                    .filter(|it| it.updates_itself)
                    .map(|it| format!(", {0} = {0}", identifier(&it.name)));
                statements.push(format!("UPDATE {name} SET {quoted} = {value}{}", String::from_iter(stamped)));
                statements.push(format!("ALTER TABLE {name} MODIFY {definition}"));
            }
            (true, None) if place.is_some_and(|place| widened.contains(&(place as u16))) => {
                statements.push(format!("ALTER TABLE {name} MODIFY {definition}"));
            }
            (true, None) => {}
        }
        after = format!("AFTER {quoted}");
    }
    for column in present.iter().filter(|it| !it.is_generated && released.iter().any(|name| it.is_named(name))) {
        let open = CatalogColumn { is_nullable: true, is_auto_increment: false, ..column.clone() };
        statements.push(format!("ALTER TABLE {name} MODIFY {}", open.definition()));
    }
    for sql in statements {
        let sql = dialect.with_own_collations(connection, &sql)?;
        connection.run(&sql)?;
    }
    add_partitions(connection, table, &native.options)
}

fn add_partitions(connection: &mut Connection, table: &Table, options: &str) -> Result<()> {
    let present = connection.column(&format!(
        "SELECT partition_name FROM information_schema.partitions
         WHERE table_schema = database() AND table_name = {} AND partition_method REGEXP 'RANGE|LIST'",
        literal(&table.name)
    ))?;
    let words = tokens(options);
    let start =
        words.windows(2).position(|pair| pair[0].is("(") && pair[1].is("PARTITION")).filter(|_| !present.is_empty());
    let Some((partitions, _)) = start.and_then(|start| parenthesised(&words[start..])) else { return Ok(()) };
    for partition in
        items(partitions).filter(|it| it.get(1).is_some_and(|name| present.iter().all(|it| *it != name.text)))
    {
        let sql = &options[partition[0].span.start..partition[partition.len() - 1].span.end];
        match connection.run(&format!("ALTER TABLE {} ADD PARTITION ({sql})", identifier(&table.name))) {
            Err(fault) if error_number(&fault).is_some_and(|number| ALREADY_COVERED.contains(&number)) => {}
            outcome => _ = outcome?,
        }
    }
    Ok(())
}

fn as_literal(column: &CatalogColumn, value: Value<'_>) -> String {
    let mut sql = Vec::new();
    match value {
        Value::Bytes(bytes) => sql.extend(format!("x'{}'", hex::encode(bytes)).bytes()),
        Value::UInt(number) => sql.extend(number.to_string().bytes()),
        _ => Field::unconverted(column.clone()).write::<true>(value, &mut sql),
    }
    let sql = String::from_utf8_lossy(&sql);
    // MySQL gives a long type only an expression for its default.
    if column.is_text_or_blob() || column.type_name() == "json" { format!("({sql})") } else { sql.into() }
}

/// Copies the table's rows to one named `kept`, unless an earlier try has.
fn keep_old_rows(connection: &mut Connection, table: &Table, kept: Option<&String>) -> Result<()> {
    if let Some(kept) = kept
        && existing::exists(connection, &table.name)?
        && !existing::exists(connection, kept)?
    {
        let (kept, table) = (identifier(kept), identifier(&table.name));
        connection.run(&format!("CREATE TABLE {kept} ENGINE=InnoDB SELECT * FROM {table}"))?;
    }
    Ok(())
}

fn copy_rows(session: &mut Session, table: &Table, staged: &str) -> Result<()> {
    let columns = list(table.columns.iter().map(|column| identifier(&column.name)));
    let (into, from) = (identifier(&table.name), identifier(staged));
    let copied = session.write(&format!("INSERT INTO {into} ({columns}) SELECT {columns} FROM {from}"));
    copied.map(drop).map_err(|fault| fault.at(format!("table {}", table.name)))
}

fn refill(session: &mut Session, epoch: u64, table: &Table, Refill { staged, kept, .. }: &Refill) -> Result<()> {
    keep_old_rows(&mut session.connection, table, kept.as_ref())?;
    Fault::unless_ready(&TargetTable::read(&mut session.connection, table)?.err().unwrap_or_default())?;
    session.connection.run("BEGIN")?;
    session.write(&format!("DELETE FROM {}", identifier(&table.name)))?;
    copy_rows(session, table, staged)?;
    checkpoint::require_epoch(session, epoch)?;
    session.connection.run("COMMIT").map(drop)
}

/// A table that holds rows cannot take every new definition, so one is made beside it. Renaming the old one away would
/// take its children's foreign keys along, and so it is dropped an instant before the new one gets its name.
fn rebuild(
    session: &mut Session,
    epoch: u64,
    catalog: &Catalog,
    Refill { table, staged, kept }: &Refill,
) -> Result<()> {
    let (table, connection) = (catalog.table(*table)?, &mut session.connection);
    let successor = Table { name: format!("{staged}_whole"), ..table.clone() };
    let [name, beside] = [table, &successor].map(|it| identifier(&it.name));
    keep_old_rows(connection, table, kept.as_ref())?;
    connection.run(&format!("DROP TABLE IF EXISTS {beside}"))?;
    // A check's name is the whole database's on MySQL, so these wait until the old table is gone.
    let mut native: NativeTable = native::decode(&table.native)?;
    let checks = Vec::from_iter(native.body.extract_if(.., |item| item.starts_with("CONSTRAINT ")));
    let mut dialect = dialect_for(connection, catalog)?;
    let sql = dialect.create_table(connection, &Table { native: native::encode(&native), ..successor.clone() })?;
    connection.run(&sql).map_err(|fault| cannot_make(fault, table))?;
    copy_rows(session, &successor, staged)?;
    finish::build_indexes(&mut session.connection, &successor)?;
    checkpoint::require_epoch(session, epoch)?;
    let connection = &mut session.connection;
    connection.run(&format!("DROP TABLE IF EXISTS {name}"))?;
    connection.run(&format!("RENAME TABLE {beside} TO {name}"))?;
    let checks = dialect.body(connection, &NativeTable { body: checks, ..NativeTable::default() });
    checks.iter().try_for_each(|check| connection.run(&format!("ALTER TABLE {name} ADD {check}")).map(drop))
}
