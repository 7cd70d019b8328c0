//! Works out the statements that give the target the source's schema, short of indexes and foreign keys.

use std::collections::{HashMap, HashSet};

use sqlflow_sdk::{Catalog, Fault, Result, Table, TableId};

use super::existing::{self, Existing};
use super::inventory::Inventory;
use super::{Session, foreign_keys};
use crate::columns::Generated;
use crate::native::{self, Address, NativeCatalog, NativeColumn, NativeTable, Object};
use crate::sql::{identifier, table_name};
use crate::wire::Connection;

const MAKE_IT_FIRST: &str =
    "Create it on the target first, or make the whole schema there with `pg_dump --schema-only`.";

/// No row if the server lacks the extension, and otherwise whether this role may create it.
const MAY_CREATE_EXTENSION: &str = "
    SELECT v.trusted OR NOT v.superuser OR current_setting('is_superuser')::bool
    FROM pg_available_extensions e JOIN pg_available_extension_versions v ON (v.name, v.version) = (e.name, e.default_version)
    WHERE e.name = $1";

const SCHEMA_GRANT: &str = "
    SELECT CASE WHEN has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE') THEN ''
                ELSE format('GRANT USAGE, CREATE ON SCHEMA %I TO %I;', nspname, current_user) END
    FROM pg_namespace WHERE nspname = $1";

#[derive(Default)]
pub struct Planner {
    /// Each is one transaction: thousands of tables in a single one would exhaust the server's lock table.
    pub steps: Vec<Vec<String>>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    pub existing: HashMap<TableId, Existing>,
    inventory: Inventory,
    pub needs_create_on_database: bool,
    schemas: HashSet<String>,
}

impl Planner {
    pub fn for_catalog(session: &mut Session, catalog: &Catalog) -> Result<Self> {
        let connection = &mut session.connection;
        let NativeCatalog { objects, .. } = native::decode(&catalog.native)?;
        let mut planner = Self { existing: existing::read(connection, &catalog.tables)?, ..Self::default() };
        for object in &objects {
            planner.object(connection, object)?;
        }
        for table in &catalog.tables {
            planner.table(connection, table)?;
        }
        for table in &catalog.tables {
            let parent = table.parent.and_then(|id| catalog.tables.iter().find(|parent| parent.id == id));
            planner.steps.extend(planner.attachment(table, parent)?.map(|statement| vec![statement]));
        }
        if !session.replica_role {
            let (steps, notes) = foreign_keys::set_aside(session, planner.existing.values().map(|table| table.oid))?;
            planner.steps.extend(steps);
            planner.notes.extend(notes);
        }
        Ok(planner)
    }

    pub fn for_table(connection: &mut Connection, table: &Table) -> Result<Self> {
        let mut planner =
            Self { existing: existing::read(connection, std::slice::from_ref(table))?, ..Self::default() };
        planner.table(connection, table)?;
        Ok(planner)
    }

    pub fn run(&self, session: &mut Session) -> Result<()> {
        Fault::unless_ready(&self.problems)?;
        self.steps.iter().try_for_each(|statements| session.connection.atomically(statements))
    }

    pub fn attachment(&self, table: &Table, parent: Option<&Table>) -> Result<Option<String>> {
        let Some(parent) = parent else { return Ok(None) };
        let bound = native::decode::<NativeTable>(&table.native)?.partition_bound.unwrap_or_default();
        let attached = self.existing.get(&table.id).is_some_and(|existing| existing.attached);
        Ok((!attached)
            .then(|| format!("ALTER TABLE {} ATTACH PARTITION {} {bound}", table_name(parent), table_name(table))))
    }

    /// Whether something that is not essential can be made. If not, it is listed as left out.
    pub fn can_make(
        &mut self,
        connection: &mut Connection,
        needs: &[Address],
        what: impl FnOnce() -> String,
    ) -> Result<bool> {
        let missing = self.inventory.first_missing(connection, needs)?;
        self.notes.extend(missing.map(|missing| format!("Left out: {}, which needs {missing}", what())));
        Ok(missing.is_none())
    }

    fn require(&mut self, connection: &mut Connection, needs: &[Address], what: &str) -> Result<()> {
        let missing = self.inventory.first_missing(connection, needs)?;
        self.problems.extend(missing.map(|missing| format!("{what} needs {missing}. {MAKE_IT_FIRST}")));
        Ok(())
    }

    /// Sees to it that objects can be created in a schema.
    pub fn schema(&mut self, connection: &mut Connection, name: &str) -> Result<()> {
        if !self.schemas.insert(name.into()) {
            return Ok(());
        }
        match connection.values::<String>(SCHEMA_GRANT, &[name])?.pop().as_deref() {
            None => {
                self.needs_create_on_database = true;
                self.steps.push(vec![format!("CREATE SCHEMA {}", identifier(name))]);
            }
            Some("") => {}
            Some(grant) => {
                self.problems.push(format!("The role may not create objects in schema {name}. Run:\n{grant}"))
            }
        }
        Ok(())
    }

    fn object(&mut self, connection: &mut Connection, object: &Object) -> Result<()> {
        let Address { kind, names, description, .. } = &object.address;
        if self.inventory.has(connection, &object.address)? {
            return Ok(());
        }
        let obstacle = match kind.as_str() {
            "extension" => match connection.values(MAY_CREATE_EXTENSION, &[&names[0]])?.pop() {
                None => Some("is not installed on the target's server. Install its package there.".into()),
                Some(false) => Some(format!("can only be created by an administrator. Run:\n{};", object.create.sql)),
                Some(true) => None,
            },
            _ => (self.inventory.first_missing(connection, &object.create.needs)?)
                .map(|missing| format!("needs {missing}. {MAKE_IT_FIRST}")),
        };
        match (obstacle, &object.used_by) {
            (Some(obstacle), None) => {
                self.notes.push(format!("Left out: {description}, which {obstacle}"));
                return Ok(());
            }
            (Some(obstacle), Some(table)) => {
                self.problems.push(format!("Table {table} uses {description}, which {obstacle}"))
            }
            (None, _) => self.create_object(connection, object)?,
        }
        self.inventory.expect(description.clone());
        Ok(())
    }

    fn create_object(&mut self, connection: &mut Connection, object: &Object) -> Result<()> {
        self.needs_create_on_database |= object.address.kind == "extension";
        if object.schema != "pg_catalog" {
            self.schema(connection, &object.schema)?;
        }
        let mut statements = vec![object.create.sql.clone()];
        for addition in &object.additions {
            if self
                .can_make(connection, &addition.needs, || format!("a constraint of {}", object.address.description))?
            {
                statements.push(addition.sql.clone());
            }
        }
        self.steps.push(statements);
        Ok(())
    }

    fn table(&mut self, connection: &mut Connection, table: &Table) -> Result<()> {
        let native: NativeTable = native::decode(&table.native)?;
        if let Some(existing) = self.existing.get(&table.id) {
            self.problems.extend(existing.problems(table, &native));
            return Ok(());
        }
        self.schema(connection, &table.schema)?;
        let mut parts = Vec::new();
        for column in &native.columns {
            parts.push(self.column(connection, table, column)?);
        }
        for check in &native.checks {
            if self.can_make(connection, &check.needs, || format!("{} on {}", check.sql, table.label()))? {
                parts.push(check.sql.clone());
            }
        }
        let mut create = format!("CREATE TABLE {} (\n    {}\n)", table_name(table), parts.join(",\n    "));
        if let Some(key) = &native.partition_key {
            self.require(connection, &key.needs, &format!("The partition key of {}", table.label()))?;
            create += &format!(" PARTITION BY {}", key.sql);
        }
        self.steps.push([vec![create], native.owned_sequences].concat());
        // Another table may have a column of this one's row type.
        let plain = "SELECT format('type %I.%I', $1::text, $2::text)";
        self.inventory.expect(connection.values::<String>(plain, &[&table.schema, &table.name])?.concat());
        Ok(())
    }

    pub fn column(&mut self, connection: &mut Connection, table: &Table, column: &NativeColumn) -> Result<String> {
        let place = format!("{}.{}", table.label(), column.name);
        self.require(connection, &column.definition.needs, &format!("Column {place}"))?;
        let plain = format!("{} {}", identifier(&column.name), column.definition.sql);
        let Some(expression) = &column.expression else { return Ok(plain) };
        if let Some(generated) = column.generated {
            self.require(connection, &expression.needs, &format!("The generated column {place}"))?;
            let kind =
                if generated == Generated::Virtual && connection.major_version >= 18 { "VIRTUAL" } else { "STORED" };
            return Ok(format!("{plain} GENERATED ALWAYS AS ({}) {kind}", expression.sql));
        }
        let has_default = self.can_make(connection, &expression.needs, || format!("the default of {place}"))?;
        Ok(if has_default { format!("{plain} DEFAULT {}", expression.sql) } else { plain })
    }
}
