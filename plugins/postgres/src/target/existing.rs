//! The target's own tables, matched by name with the source's.

use std::collections::HashMap;

use serde::Deserialize;
use sqlflow_sdk::batch::{CellType, Value};
use sqlflow_sdk::{Fault, Result, Table, TableId};

use super::{Session, guard};
use crate::columns::{self, CatalogColumn};
use crate::form::Form;
use crate::native::{self, NativeTable};
use crate::sql::{identifier, list, oid_array, table_name, text_array};
use crate::wire::Connection;

/// Triggers, rules and foreign keys on the tables in $1 whose firing mode is one of $2.
const FIRING: &str = "
    SELECT t.tgrelid::regclass::text AS table, coalesce(k.conname, t.tgname) AS name, t.tgenabled <> 'O' AS forced,
           CASE k.contype WHEN 'f' THEN 'foreign key' ELSE 'trigger' END AS kind
    FROM pg_trigger t LEFT JOIN pg_constraint k ON k.oid = t.tgconstraint
    WHERE t.tgrelid = ANY ($1::oid[]) AND strpos($2, t.tgenabled) > 0 AND coalesce(k.contype, 't') IN ('t', 'f')
    UNION
    SELECT ev_class::regclass::text, rulename, ev_enabled <> 'O', 'rule' FROM pg_rewrite
    WHERE ev_class = ANY ($1::oid[]) AND strpos($2, ev_enabled) > 0 AND ev_type <> '1'
    ORDER BY 1, 2";

#[derive(Deserialize)]
pub struct Existing {
    place: usize,
    pub oid: u32,
    kind: char,
    logged: bool,
    pub attached: bool,
    usage_grant: Option<String>,
    ownership_grant: Option<String>,
    row_security_grant: Option<String>,
    #[serde(skip)]
    shape: String,
    #[serde(skip)]
    pub columns: Vec<CatalogColumn>,
}

pub fn read(connection: &mut Connection, tables: &[Table]) -> Result<HashMap<TableId, Existing>> {
    let schemas = text_array(tables.iter().map(|table| &table.schema));
    let names = text_array(tables.iter().map(|table| &table.name));
    let found: Vec<Existing> = connection.query(include_str!("existing.sql"), &[&schemas, &names])?;
    // Before the columns, so that a change in between shows as one.
    let shapes = guard::shapes(connection, found.iter().map(|table| table.oid))?;
    let mut columns = columns::read(connection, found.iter().map(|table| table.oid))?;
    let complete = |(table, shape): (Existing, String)| {
        (tables[table.place].id, Existing { shape, columns: columns.remove(&table.oid).unwrap_or_default(), ..table })
    };
    Ok(found.into_iter().zip(shapes).map(complete).collect())
}

impl Existing {
    pub fn is_usable(&self) -> bool {
        matches!(self.kind, 'r' | 'p')
            && self.usage_grant.is_none()
            && self.ownership_grant.is_none()
            && self.row_security_grant.is_none()
    }

    /// Why the source's rows could not be written here exactly.
    pub fn problems(&self, table: &Table, native: &NativeTable) -> Vec<String> {
        let grants = [
            ("The role may not use a table's schema", &self.usage_grant),
            ("The role must own the tables that it fills, or be a member of their owner", &self.ownership_grant),
            ("Row-level security would keep rows from the role", &self.row_security_grant),
        ];
        let grants = grants.into_iter().filter_map(|(why, grant)| Some(format!("{why}. Run:\n{}", grant.as_ref()?)));
        let differences = self.differences(table, native).into_iter().map(|difference| {
            format!("On the target, {} {difference}. Make it as on the source, or drop it.", table.label())
        });
        grants.chain(differences).collect()
    }

    fn differences(&self, table: &Table, native: &NativeTable) -> Vec<String> {
        match (self.kind, table.partitioned) {
            ('r', false) if !self.logged => return vec!["is unlogged, so a crash would empty it".into()],
            ('r', false) | ('p', true) => {}
            ('r' | 'p', _) => return vec!["is partitioned differently".into()],
            _ => return vec!["is not a table".into()],
        }
        let wanted = native.columns.iter().filter_map(|wanted| {
            let name = &wanted.name;
            match self.columns.iter().find(|column| column.name == *name) {
                None => Some(format!("has no column {name}")),
                Some(column) if column.type_name != wanted.type_name => {
                    Some(format!("has column {name} as {} instead of {}", column.type_name, wanted.type_name))
                }
                Some(column) if column.generated.is_some() != wanted.generated.is_some() => {
                    Some(format!("differs in whether column {name} is generated"))
                }
                Some(_) => None,
            }
        });
        let unfilled = self.columns.iter().filter(|column| {
            let has_value = !column.not_null || column.default_sql.is_some() || column.identity.is_some();
            !has_value && native.columns.iter().all(|wanted| wanted.name != column.name)
        });
        wanted.chain(unfilled.map(|column| format!("has an extra column {} that needs a value", column.name))).collect()
    }
}

pub fn gone(table: &Table) -> Fault {
    Fault { message: format!("table {} is no longer on the target", table.label()), ..Fault::diverged() }
}

/// What would fire on rows that this session writes to these tables, each as a problem.
pub fn firing(
    session: &mut Session,
    oids: impl IntoIterator<Item = u32>,
    foreign_keys_too: bool,
) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Firing {
        table: String,
        kind: String,
        name: String,
        forced: bool,
    }
    let modes = session.firing_modes();
    let mut found: Vec<Firing> = session.connection.query(FIRING, &[&oid_array(oids), modes])?;
    found.retain(|firing| foreign_keys_too || firing.kind != "foreign key");
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let grant = replica_role_grant(&mut session.connection)?;
    let problems = found.into_iter().map(|Firing { table, kind, name, forced }| {
        let cure = match forced {
            true => "It is enabled as ALWAYS or REPLICA: disable it, or enable it plainly.".into(),
            false => format!("Drop or disable it until cutover, or let the role turn it off:\n{grant}"),
        };
        format!("The {kind} {name} on {table} would fire on replicated rows. {cure}")
    });
    Ok(problems.collect())
}

pub fn replica_role_grant(connection: &mut Connection) -> Result<String> {
    let role = connection.run("SELECT quote_ident(current_user)")?.concat();
    Ok(match connection.major_version {
        15.. => format!("GRANT SET ON PARAMETER session_replication_role TO {role};"),
        _ => format!("ALTER ROLE {role} SUPERUSER;"),
    })
}

/// A source table with the target's table that takes its rows.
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
        let mut existing = read(connection, &tables)?;
        let find = |table: Table| {
            let found = existing.remove(&table.id);
            Self::new(table, found, connection.money_digits)
        };
        tables.into_iter().map(find).collect()
    }

    fn new(source: Table, existing: Option<Existing>, money_digits: u8) -> Result<Self> {
        let native: NativeTable = native::decode(&source.native)?;
        let existing = existing.ok_or_else(|| gone(&source))?;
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
