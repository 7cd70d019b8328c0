//! Follows the source's schema changes. Each alteration is one transaction, apart from what it has to create.

use sqlflow_sdk::batch::{RowsReader, Value};
use sqlflow_sdk::{Alteration, Catalog, ColumnChanges, ColumnRenaming, Fault, Result, Table, TableId, TableRenaming};

use super::plan::Planner;
use super::{Session, checkpoint, existing, foreign_keys, ownership, refill};
use crate::columns::CatalogColumn;
use crate::form::Form;
use crate::native::{self, NativeCatalog, NativeColumn, NativeTable};
use crate::sql::{identifier, literal, qualified, table_name};
use crate::wire::Connection;

const RENAME_INDEXES: &str = "
    SELECT format('ALTER INDEX %s RENAME TO %I', indexrelid::regclass, $3 || substr(relname, length($2) + 1))
    FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE indrelid = $1::regclass AND starts_with(relname, $2 || '_') AND octet_length($3 || relname) - octet_length($2) < 64";

const DETACH: &str = "
    SELECT format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, inhrelid::regclass)
    FROM pg_inherits WHERE inhrelid = to_regclass($1)";

pub fn alter(session: &mut Session, epoch: u64, catalog: Catalog, alteration: Alteration) -> Result<()> {
    if let Alteration::Create(tables) = alteration {
        return checkpoint::require_epoch(session, epoch).and_then(|()| create(session, catalog, &tables));
    }
    // Before, so that a writer which is fenced takes no lock; and after, to hold the epoch through the commit.
    checkpoint::require_epoch(session, epoch)?;
    session.connection.run("BEGIN")?;
    let connection = &mut session.connection;
    let renamed = match &alteration {
        Alteration::RenameTable(TableRenaming { old: (schema, name), .. })
        | Alteration::RenameColumn(ColumnRenaming { table: (schema, name), .. }) => Some(qualified(schema, name)),
        _ => None,
    };
    let statements = match alteration {
        Alteration::Create(_) => Vec::new(),
        Alteration::RenameTable(renaming) => rename_table(connection, renaming)?,
        Alteration::RenameColumn(ColumnRenaming { table: (schema, name), old, new }) => {
            let table = qualified(&schema, &name);
            let own = "SELECT FROM pg_attribute WHERE attrelid = to_regclass($1) AND attname = $2 AND attinhcount = 0";
            let rename = format!("ALTER TABLE {table} RENAME {} TO {}", identifier(&old), identifier(&new));
            Vec::from_iter(connection.exists(own, &[&table, &old])?.then_some(rename))
        }
        Alteration::ChangeColumns(changes) => change_columns(connection, catalog.table(changes.table)?, changes)?,
        Alteration::Detach((schema, name)) => connection.values(DETACH, &[&qualified(&schema, &name)])?,
        Alteration::Refill(tables) => refill::refill(session, &catalog, &tables, false).map(|()| Vec::new())?,
        Alteration::Rebuild(tables) => refill::refill(session, &catalog, &tables, true).map(|()| Vec::new())?,
        Alteration::Remove((schema, name)) => vec![format!("DROP TABLE IF EXISTS {}", qualified(&schema, &name))],
    };
    match renamed {
        Some(table) => foreign_keys::through_renaming(session, &table, &statements)?,
        None => session.connection.atomically(&statements)?,
    }
    checkpoint::require_epoch(session, epoch)?;
    session.connection.run("COMMIT").map(drop)
}

fn create(session: &mut Session, catalog: Catalog, ids: &[TableId]) -> Result<()> {
    let NativeCatalog { objects, .. } = native::decode(&catalog.native)?;
    let present = native::reshaped_types(&mut session.connection, &objects)?
        .into_iter()
        .filter_map(|(it, shape)| Some((it, shape?)));
    for (object, shape) in present {
        let name = &object.address.names[0];
        let Some(added) = native::added_labels(&shape, object.shape.as_deref().unwrap_or_default()) else {
            let problem = format!(
                "The source's {} has changed, and not only by new labels. Make the target's match this:\n{};",
                object.address.description, object.create.sql
            );
            return Fault::unless_ready(&[problem]);
        };
        for (label, successor) in added {
            let place = successor.map(|it| format!(" BEFORE {}", literal(&it))).unwrap_or_default();
            session.connection.run(&format!("ALTER TYPE {name} ADD VALUE {}{place}", literal(&label)))?;
        }
    }
    let (tables, others): (Vec<_>, Vec<_>) = catalog.tables.iter().cloned().partition(|table| ids.contains(&table.id));
    let new = Catalog { tables, ..catalog };
    let mut planner = Planner::for_catalog(session, &new)?;
    for table in &new.tables {
        let parent = others.iter().find(|other| Some(other.id) == table.parent);
        planner.steps.extend(planner.attachment(table, parent)?.map(|statement| vec![statement]));
    }
    planner.run(session)?;
    ownership::take(session, &new)
}

fn rename_table(connection: &mut Connection, renaming: TableRenaming) -> Result<Vec<String>> {
    let TableRenaming { old: (old_schema, old), new: (schema, new), with_indexes } = renaming;
    let table = qualified(&old_schema, &old);
    if !connection.exists("SELECT WHERE to_regclass($1) IS NOT NULL", &[&table])? {
        return Ok(Vec::new());
    }
    let mut statements =
        if with_indexes && old != new { connection.values(RENAME_INDEXES, &[&table, &old, &new])? } else { Vec::new() };
    if old != new {
        statements.push(format!("ALTER TABLE {table} RENAME TO {}", identifier(&new)));
    }
    if old_schema != schema {
        let mut planner = Planner::default();
        planner.schema(connection, &schema)?;
        Fault::unless_ready(&planner.problems)?;
        statements.extend(planner.steps.concat());
        statements.push(format!("ALTER TABLE {} SET SCHEMA {}", qualified(&old_schema, &new), identifier(&schema)));
    }
    Ok(statements)
}

/// A partition takes its columns from its table, so only what is its own is changed here.
fn change_columns(connection: &mut Connection, table: &Table, changes: ColumnChanges) -> Result<Vec<String>> {
    let ColumnChanges { fill, widened, released, .. } = changes;
    let Some(present) = existing::read(connection, std::slice::from_ref(table))?.remove(&table.id) else {
        return Err(existing::gone(table));
    };
    let fill = fill.map(|rows| RowsReader::decode(rows.arrow, &table.cell_types())).transpose()?;
    let (mut planner, mut actions, mut later) = (Planner::default(), Vec::new(), Vec::new());
    let find = |name: &str| present.columns.iter().find(|column| column.name == name);
    for column in native::decode::<NativeTable>(&table.native)?.columns {
        let name = identifier(&column.name);
        let Some(place) = table.columns.iter().position(|carried| carried.name == column.name) else {
            if find(&column.name).is_none() {
                actions.push(format!("ADD {}", planner.column(connection, table, &column)?));
            }
            continue;
        };
        let (is_nullable, value) = (table.columns[place].nullable, fill.as_ref().map(|row| row.get(0, place)));
        let value = value
            .filter(|value| *value != Value::Null)
            .map(|value| constant(&column, value, connection.money_digits))
            .transpose()?;
        match find(&column.name) {
            None => {
                let null = if is_nullable || value.is_none() { "" } else { " NOT NULL" };
                let default = value.map(|value| format!(" DEFAULT {value}")).unwrap_or_default();
                actions.push(format!("ADD {name} {}{null}{default}", with_collation(&column)));
                later.push(format!(
                    "ALTER TABLE {} {}",
                    table_name(table),
                    own_default(connection, &mut planner, &column)?
                ));
            }
            Some(_) if present.attached && value.is_some() => {}
            // Someone has added it here beforehand.
            Some(_) if let Some(value) = value => later.push(format!(
                "UPDATE {} SET {name} = {value} WHERE {name}::text IS DISTINCT FROM ({value})::text",
                table_name(table)
            )),
            Some(old) if widened.contains(&(place as u16)) => {
                actions.extend((old.type_name != column.type_name && !present.attached).then(|| retype(old, &column)));
                actions.extend((old.not_null && is_nullable).then(|| format!("ALTER {name} DROP NOT NULL")));
            }
            Some(_) => {}
        }
    }
    actions.extend(released.iter().filter_map(|name| find(name)).flat_map(release));
    Fault::unless_ready(&planner.problems)?;
    Ok(actions.iter().map(|action| format!("ALTER TABLE {} {action}", table_name(table))).chain(later).collect())
}

/// A value as a constant of the column's type. Money is scaled as the writer scales it, and goes by way of `numeric`,
/// whose text does not depend on the locale.
fn constant(column: &NativeColumn, value: Value<'_>, money_digits: u8) -> Result<String> {
    let value = match column.form {
        Form::Money { .. } => Form::Money { digits: money_digits }.adapt(value)?,
        _ => value,
    };
    let step = if matches!(value, Value::Decimal { .. }) { "::numeric" } else { "" };
    Ok(format!("{}{step}::{}", literal(&value.to_string()), column.type_name))
}

/// The type and the collation that a column's definition begins with.
fn with_collation(column: &NativeColumn) -> &str {
    let definition = &*column.definition.sql;
    let rest = definition.get(column.type_name.len()..).unwrap_or_default();
    let ends = [" CONSTRAINT \"", " NOT NULL", " GENERATED "].into_iter().filter_map(|start| rest.find(start));
    &definition[..definition.len() - rest.len() + ends.min().unwrap_or(rest.len())]
}

fn retype(old: &CatalogColumn, column: &NativeColumn) -> String {
    let collation = old.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
    format!("ALTER {} TYPE {}{collation}", identifier(&column.name), column.type_name)
}

/// The action that gives a column the source's default.
fn own_default(connection: &mut Connection, planner: &mut Planner, column: &NativeColumn) -> Result<String> {
    Ok(match &column.expression {
        Some(default) if planner.can_make(connection, &default.needs, String::new)? => {
            format!("ALTER {} SET DEFAULT {}", identifier(&column.name), default.sql)
        }
        _ => format!("ALTER {} DROP DEFAULT", identifier(&column.name)),
    })
}

/// The actions that leave a column NULL in new rows.
pub fn release(column: &CatalogColumn) -> Vec<String> {
    let steps = ["DROP IDENTITY IF EXISTS", "DROP DEFAULT", "DROP NOT NULL"].into_iter();
    let steps = steps.skip(usize::from(column.identity.is_none())).filter(|_| column.generated.is_none());
    steps.map(|step| format!("ALTER {} {step}", identifier(&column.name))).collect()
}

/// The actions that give the column of an empty table another type.
pub fn convert(connection: &mut Connection, old: &CatalogColumn, column: &NativeColumn) -> Result<Vec<String>> {
    let name = identifier(&column.name);
    if old.identity.is_some() {
        return Ok(vec![format!("ALTER {name} TYPE {}", column.type_name)]);
    }
    Ok(vec![
        format!("ALTER {name} DROP DEFAULT"),
        format!("ALTER {name} TYPE {} USING NULL", with_collation(column)),
        own_default(connection, &mut Planner::default(), column)?,
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::native::Piece;

    #[test]
    fn money_for_older_rows_is_stored_in_the_units_of_the_targets_locale() {
        let column = NativeColumn {
            name: "price".into(),
            type_name: "money".into(),
            form: Form::Money { digits: 0 },
            definition: Piece { sql: "money".into(), needs: Vec::new() },
            expression: None,
            generated: None,
        };
        let with_digits = |digits| constant(&column, Value::Decimal { units: 500, scale: 0 }, digits).unwrap();
        // The session reads both with two fraction digits, and so stores 500 and 50,000.
        assert_eq!([0, 2].map(with_digits), ["'5.00'::numeric::money", "'500.00'::numeric::money"]);
    }
}
