//! The catalog: the selected tables of one database, and the foreign keys that change them without a trace in the log.

use std::collections::{BTreeMap, HashMap, HashSet};

use sqlflow_sdk::names::table_ids;
use sqlflow_sdk::{Catalog, Domain, FaultClass, ForeignKey, Index, Result, Table, TableId, TablePatterns};

use super::definition::{Definition, Reference};
use super::spellings;
use crate::columns::{self, CatalogColumn};
use crate::grants::Grants;
use crate::labels;
use crate::native::{self, Action, CascadingKey, NativeCatalog, STORE};
use crate::sql::{identifier, list};
use crate::tokens::{following, parenthesised, replaced, tokens};
use crate::wire::Connection;

const TABLES: &str = "SELECT table_name, table_type, coalesce(table_rows, 0) FROM information_schema.tables
                      WHERE table_schema = database() AND table_type <> 'TEMPORARY'";
const PROGRAMS: &str = "
    SELECT 'triggers', trigger_name FROM information_schema.triggers WHERE trigger_schema = database()
    UNION ALL SELECT 'routines', routine_name FROM information_schema.routines WHERE routine_schema = database()";

pub fn catalog(connection: &mut Connection, patterns: &TablePatterns, is_streamed: bool) -> Result<Catalog> {
    let database: String = connection.value("SELECT database()")?;
    let (mut estimates, mut left_out) = (BTreeMap::new(), connection.table(PROGRAMS)?);
    let mut native = NativeCatalog {
        is_mariadb: connection.server.is_mariadb,
        database_instance: native::database_instance(connection)?,
        patterns: patterns.spelling(),
        ..NativeCatalog::default()
    };
    for [name, kind, rows] in connection.table::<3>(TABLES)?.into_iter().filter(|[name, ..]| name != STORE) {
        match &*kind {
            "BASE TABLE" => drop(estimates.insert(name, rows.parse().unwrap_or(0))),
            "SYSTEM VERSIONED" if patterns.matches(&database, &name) => native.problems.push(format!(
                "Table {name} is system-versioned, which cannot be replicated. Put it in `exclude_tables`."
            )),
            _ => left_out.push([format!("{}s", kind.to_lowercase()), name]),
        }
    }
    let excluded = left_out.iter().map(|[_, name]| name).filter(|name| patterns.excludes(&database, name));
    patterns
        .require_all_match(&estimates.keys().chain(excluded).map(|name| (&*database, &**name)).collect::<Vec<_>>())?;
    let ids = table_ids(estimates.keys());
    estimates.retain(|name, _| patterns.matches(&database, name));
    let columns = columns::of_database(connection)?;
    let (definitions, cascading) = Default::default();
    let mut survey = Survey { connection, columns, ids, definitions, cascading, native, left_out, is_streamed };
    estimates.keys().try_for_each(|name| survey.define(name))?;
    let selected = estimates.keys().cloned().collect();
    let tables = estimates.iter().map(|(name, rows)| survey.table(name, *rows, &selected));
    let mut tables = tables.collect::<Result<Vec<_>>>()?;
    survey.add_spellings(&mut tables)?;
    Ok(Catalog {
        dialect: native::DIALECT.into(),
        native: native::encode(&survey.native),
        tables,
        notes: survey.notes(),
    })
}

struct Survey<'a> {
    connection: &'a mut Connection,
    columns: HashMap<String, Vec<CatalogColumn>>,
    ids: HashMap<String, TableId>,
    definitions: BTreeMap<String, Definition>,
    /// The columns at either end of a cascade, each with its table and in lower case.
    cascading: HashSet<(String, String)>,
    native: NativeCatalog,
    /// What is not copied: the kind of each thing, and its name.
    left_out: Vec<[String; 2]>,
    /// For a copy with no stream, no cascade matters.
    is_streamed: bool,
}

impl Survey<'_> {
    fn define(&mut self, table: &str) -> Result<()> {
        let [_, sql] = match self.connection.row(&format!("SHOW CREATE TABLE {}", identifier(table))) {
            Err(fault) if fault.class == FaultClass::Denied => {
                let grant = Grants::read(self.connection)?.missing_on_database(&["SELECT"]).unwrap_or_default();
                return Err(fault.advise(format!("Put the table in `exclude_tables`, or run:\n{grant}")));
            }
            outcome => outcome?,
        };
        let mut definition = Definition::parse(&sql, self.columns.remove(table).unwrap_or_default())?;
        // The body begins with the columns.
        for (column, sql) in definition.native.columns.iter_mut().zip(&mut definition.native.body) {
            let label = format!("{table}.{}", column.name);
            if column.form.is_none() {
                self.native.problems.push(format!(
                    "Column {label} is of type {}, which cannot be replicated. Change its type (`ALTER TABLE ... \
                     FORCE` renews an old date or time), or leave the table out of `tables`.",
                    column.column_type
                ));
            }
            if labels::may_be_garbled(column) {
                match labels::mend(self.connection, table, column) {
                    Err(fault) if fault.class == FaultClass::Denied => {
                        let grant = Grants::read(self.connection)?.missing_on_database(&["CREATE TEMPORARY TABLES"]);
                        let why = "a `?` in a label, which may stand for another letter. To have that read, run";
                        self.native.problems.push(format!("Column {label} has {why}:\n{}", grant.ok_or(fault)?));
                    }
                    outcome => outcome?,
                }
                *sql = labels::in_definition(sql, column);
            }
            if let Some(plain) = without_sequence(sql) {
                *sql = plain;
                self.left_out.push(["defaults from sequences".into(), label]);
            }
        }
        self.definitions.insert(table.to_owned(), definition);
        Ok(())
    }

    fn add_spellings(&mut self, tables: &mut [Table]) -> Result<()> {
        let mut known = HashMap::new();
        for Table { name, columns, .. } in tables {
            for column in
                columns.iter_mut().filter(|it| self.cascading.contains(&(name.clone(), it.name.to_lowercase())))
            {
                if let Some(Domain { collation: Some(collation), ignores: Some(ignored), .. }) = &mut column.domain {
                    if !known.contains_key(collation) {
                        known.insert(collation.clone(), spellings::of(self.connection, collation)?);
                    }
                    ignored.spellings = known.get(collation).cloned();
                }
            }
        }
        Ok(())
    }

    fn table(&mut self, name: &str, estimated_rows: u64, selected: &HashSet<String>) -> Result<Table> {
        let references = std::mem::take(&mut self.definitions.get_mut(name).expect("it was defined").references);
        let (mut native, mut foreign_keys) = (self.definitions[name].native.clone(), Vec::new());
        for reference in references {
            let is_inside = reference.parent_database.is_none() && selected.contains(&reference.parent);
            if reference.cascades() && self.is_streamed {
                self.follow(name, &reference, is_inside)?;
                for (table, columns) in [(name, &reference.columns), (&reference.parent, &reference.parent_columns)] {
                    self.cascading.extend(columns.iter().map(|column| (table.to_owned(), column.to_lowercase())));
                }
            }
            if !is_inside {
                self.left_out.push(["foreign keys to other tables".into(), reference.piece.name]);
                continue;
            }
            foreign_keys.push(ForeignKey {
                name: reference.piece.name.clone(),
                columns: reference.columns,
                references: self.ids[&reference.parent],
                referenced_columns: reference.parent_columns,
                unlogged_on_delete: reference.on_delete.filter(|_| self.is_streamed).map(Into::into),
                unlogged_on_update: reference.on_update.filter(|_| self.is_streamed).map(Into::into),
            });
            native.foreign_keys.push(reference.piece);
        }
        let Definition { key, indexes, .. } = &self.definitions[name];
        let indexes = indexes.iter().map(|index| Index {
            name: index.name.clone(),
            columns: index.columns.iter().map(|at| native.columns[*at].name.clone()).collect(),
            unique: index.is_unique,
        });
        let columns = native.carried().map(|(_, column)| column.model());
        let says = |words: &str| {
            native.body.iter().any(|sql| {
                following(&tokens(sql), words).is_some_and(|rest| !rest.first().is_some_and(|it| it.is("NULL")))
            })
        };
        let plain = indexes.len() + usize::from(!key.is_empty());
        let kinds = [
            ("defaults", says("DEFAULT")),
            ("checks", says("CHECK")),
            ("indexes that are not plain", native.indexes.len() > plain),
        ];
        let generated = native.columns.iter().filter(|column| column.is_generated).map(|column| &column.name);
        Ok(Table {
            key: key.iter().map(|at| native.carried().take_while(|(place, _)| place < at).count() as u16).collect(),
            indexes: indexes.collect(),
            foreign_keys,
            estimated_rows,
            native: native::encode(&native),
            native_only: sqlflow_sdk::native::only(&kinds, generated),
            ..Table::new(self.ids[name], name, columns.collect())
        })
    }

    /// Has the stream watch the parent for `child`'s sake, or says why it cannot.
    fn follow(&mut self, child: &str, reference: &Reference, is_inside: bool) -> Result<()> {
        let Reference { piece, parent, on_delete, on_update, .. } = reference;
        let refusal = |why: &str| format!("The foreign key {} of {child} cascades from {parent}, {why}", piece.name);
        let Some(&id) = self.ids.get(parent).filter(|_| reference.parent_database.is_none()) else {
            let why = "which is in another database or hidden from this user. Leave that table out of `tables`.";
            self.native.problems.push(refusal(why));
            return Ok(());
        };
        if !self.definitions.contains_key(parent) {
            self.define(parent)?;
            self.native.outside_parents.push((id, parent.clone(), self.definitions[parent].native.clone()));
        }
        let is_changed_unseen = |above: &Reference| {
            let changes_key = above.cascades() && above.columns.iter().any(|it| reference.parent_columns.contains(it));
            (above.on_delete == Some(Action::Cascade) && on_delete.is_some()) || (changes_key && on_update.is_some())
        };
        if !is_inside && self.definitions[parent].references.iter().any(is_changed_unseen) {
            self.native.problems.push(refusal(&format!("which other cascades change. Add {parent} to `tables`.")));
        }
        let places = |table: &str, names: &[String]| {
            let carried =
                |name: &String| self.definitions[table].native.carried().enumerate().find(|it| it.1.1.is_named(name));
            names
                .iter()
                .map(|name| carried(name).map(|(in_row, (in_table, _))| (in_row as u16, in_table)))
                .collect::<Option<Vec<_>>>()
        };
        match places(parent, &reference.parent_columns).zip(places(child, &reference.columns)) {
            Some((of_parent, of_child)) => self.native.cascades.push(CascadingKey {
                name: piece.name.clone(),
                parent: id,
                parent_columns: of_parent.iter().map(|(_, in_table)| *in_table).collect(),
                child: self.ids[child],
                child_columns: of_child.iter().map(|(in_row, _)| *in_row).collect(),
                on_delete: *on_delete,
                on_update: *on_update,
            }),
            None => self.native.problems.push(refusal("by a generated column. Leave that table out of `tables`.")),
        }
        Ok(())
    }

    fn notes(&self) -> Vec<String> {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        self.left_out.iter().for_each(|[kind, name]| kinds.entry(kind).or_default().push(name));
        kinds.into_iter().map(|(kind, names)| format!("These {kind} are not copied: {}.", list(names))).collect()
    }
}

/// Such a default names the source's database, whose sequence the target must not draw from.
fn without_sequence(column: &str) -> Option<String> {
    let words = tokens(column);
    let default = following(&words, "DEFAULT")?;
    let (_, rest) = parenthesised(default)?;
    let (keyword, expression) = (&words[words.len() - default.len() - 1], &default[..default.len() - rest.len()]);
    following(expression, "nextval (")?;
    Some(replaced(column, [(keyword.span.start..expression.last()?.span.end, String::new())]))
}
