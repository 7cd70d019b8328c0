//! Works a mapping out: first the tables to ask the target for, then the routes into those that it has adopted.

use std::collections::{BTreeMap, BTreeSet};

use sqlflow_batch::NamePattern;
use sqlflow_control::spec::{Retype, Unfit};
use sqlflow_control::status::Fault;

use super::{ColumnRoute, Mapping, Pair, TableRoute, report};
use crate::pipeline::catalog::Families;
use crate::pipeline::faults::{bad_rule, bug};
use crate::pipeline::shaping::{Seal, Shaped};
use crate::sandbox::model::{Catalog, Column, Domain, LogicalType, Oddity, Table, TableId};

/// All that is known before the target is asked.
pub struct Draft<'a> {
    sources: Families<'a>,
    shaped: Shaped,
    retypes: BTreeMap<(TableId, &'a str), &'a Retype>,
    unfit: BTreeMap<(TableId, &'a str), &'a Unfit>,
    /// Rows are found by these, so no rule may make two of their values equal.
    cascading: BTreeSet<(TableId, usize)>,
}

impl<'a> Draft<'a> {
    pub fn new(
        catalog: &'a Catalog,
        seal: &'a Seal,
        types: &'a BTreeMap<String, Retype>,
        unfit: &'a BTreeMap<String, Unfit>,
    ) -> Result<Self, Fault> {
        let sources = Families::with(catalog, &seal.history);
        Ok(Draft {
            shaped: seal.shape(catalog)?,
            retypes: sources.rules("types", types)?,
            unfit: sources.rules("unfit", unfit)?,
            cascading: sources.cascading_columns(),
            sources,
        })
    }

    pub fn finish(
        &self,
        dialect: &str,
        (wanted, destinations): (Catalog, BTreeMap<TableId, TableId>),
        adopted: Option<Catalog>,
    ) -> Result<Mapping, Fault> {
        let catalog = self.sources.catalog;
        let Some(mut adopted) = adopted else {
            return Ok(Mapping { catalog: wanted, routes: BTreeMap::new(), notes: Vec::new() });
        };
        let outline = |catalog: &Catalog| catalog.tables.iter().map(|it| (it.id, it.columns.len())).collect::<Vec<_>>();
        if outline(&adopted) != outline(&wanted) {
            return Err(bug("target: the connector adopted other tables or columns than it was given"));
        }
        // A cascade compares as the source does.
        let columns = adopted
            .tables
            .iter_mut()
            .zip(&wanted.tables)
            .flat_map(|(it, wanted)| it.columns.iter_mut().zip(&wanted.columns));
        for (column, wanted) in columns.filter(|(_, wanted)| !wanted.is_compared_exactly()) {
            column.domain = Some(Domain { ignores: wanted.domain().ignores, ..column.domain() });
        }
        let tables: BTreeMap<_, _> = wanted.tables.iter().zip(&adopted.tables).map(|pair| (pair.0.id, pair)).collect();
        let mut routes = BTreeMap::new();
        for table in self.shaped.catalog.tables.iter().filter(|table| destinations.contains_key(&table.id)) {
            let (wanted, adopted) = tables[&destinations[&table.id]];
            routes.insert(table.id, self.route(table, wanted, adopted, catalog.dialect == dialect)?);
        }
        let mapping = Mapping { notes: report::left_out(catalog, &wanted, &destinations), catalog: adopted, routes };
        Fault::not_ready("target", &mapping.problems()).map_or(Ok(mapping), Err)
    }

    /// The catalog to ask the target for, and where each table goes that it is to adopt.
    pub fn wanted(&self, dialect: &str) -> Result<(Catalog, BTreeMap<TableId, TableId>), Fault> {
        let (shaped, is_foreign) = (&self.shaped.catalog, self.shaped.catalog.dialect != dialect);
        let families = Families::new(shaped);
        let retyped: BTreeSet<_> = self.retypes.keys().map(|(family, _)| *family).collect();
        let key_names =
            |table: &Table| table.key.iter().map(|at| table.columns[usize::from(*at)].name.clone()).collect::<Vec<_>>();
        // Keys that only the partitions have need not be unique across them.
        let apart = shaped.tables.iter().filter(|it| !it.partitioned && key_names(it) != key_names(families.head(it)));
        let apart: BTreeSet<_> = apart.map(|table| families.head(table).id).collect();

        let (mut tables, mut destinations) = (Vec::new(), BTreeMap::new());
        for table in &shaped.tables {
            let head = families.head(table).id;
            if !(is_foreign || table.native.is_empty() || retyped.contains(&head)) {
                tables.push(table.clone());
                continue;
            }
            let destination = match apart.contains(&head) {
                true if table.partitioned => continue,
                true => table.id,
                false => head,
            };
            destinations.insert(table.id, destination);
            if destination == table.id {
                let columns =
                    (0..table.columns.len()).map(|place| self.wanted_column(table, place)).collect::<Result<_, _>>()?;
                tables.push(Table {
                    columns,
                    parent: None,
                    partitioned: false,
                    native: String::new(),
                    ..table.clone()
                });
            }
        }
        Ok((Catalog { notes: Vec::new(), ..shaped.with_tables(tables) }, destinations))
    }

    fn wanted_column(&self, table: &Table, place: usize) -> Result<Column, Fault> {
        let (retype, unfit) = self.rules(table, place)?;
        let column = &table.columns[place];
        let column = Column { nullable: column.nullable || unfit == Some(&Unfit::Null), ..column.clone() };
        let (logical_type, oddities) = match retype {
            None => return Ok(column),
            Some(Retype::Text) => (LogicalType::Text, &[Oddity::Nul][..]),
            Some(Retype::Bytes) => (LogicalType::Bytes, &[][..]),
        };
        let domain = Domain {
            ignores: column.domain().ignores.filter(|_| retype == Some(Retype::Text)),
            ..Domain::with(oddities)
        };
        Ok(Column { logical_type, native_type: String::new(), domain: Some(domain), ..column })
    }

    /// The source's own table and the place there, for a column of a shaped table.
    fn origin(&self, table: &Table, place: usize) -> (&Table, usize) {
        (self.sources.table(table.id).expect("it was shaped from there"), self.shaped.origins[&table.id][place].place)
    }

    fn finds_rows(&self, table: &Table, place: usize) -> bool {
        table.key.contains(&(place as u16)) || self.cascading.contains(&(table.id, self.origin(table, place).1))
    }

    /// A rule for many columns passes over those that rows are found by, and one for such a column alone is refused.
    fn rules(&self, table: &Table, place: usize) -> Result<(Option<Retype>, Option<&Unfit>), Fault> {
        let (source, at) = self.origin(table, place);
        let id = (self.sources.head(source).id, &*source.columns[at].name);
        let (retype, unfit) = (self.retypes.get(&id).map(|it| **it), self.unfit.get(&id).copied());
        let is_refused = |rule: &&Unfit| {
            self.finds_rows(table, place) && self.unfit.values().filter(|it| std::ptr::eq(**it, *rule)).count() == 1
        };
        if unfit.filter(is_refused).is_some() {
            return Err(bad_rule(
                "unfit",
                &format!("{}.{}", source.label(), id.1),
                "is in a key, whose values must stay apart",
            )
            .with_advice("Give it the type \"text\" or \"bytes\" in `types` instead."));
        }
        Ok((retype, unfit.filter(|_| !self.finds_rows(table, place))))
    }

    fn route(
        &self,
        table: &Table,
        wanted: &Table,
        adopted: &Table,
        is_same_dialect: bool,
    ) -> Result<TableRoute, Fault> {
        let original = self.sources.table(table.id).expect("it was shaped from there");
        let mut source = Table { schema: original.schema.clone(), name: original.name.clone(), ..table.clone() };
        for (place, column) in source.columns.iter_mut().enumerate() {
            column.name.clone_from(&original.columns[self.origin(table, place).1].name);
        }
        let route_column = |(place, (wanted, target)): (usize, (&Column, &Column))| {
            // Only a partition can have its columns in another order.
            let from = if table.id == adopted.id { Some(place) } else { table.place(&wanted.name) };
            let from = from.ok_or_else(|| bug("a partition lacks a column of its table"))?;
            let ((retype, unfit), column, head) =
                (self.rules(table, from)?, &source.columns[from], self.sources.head(original));
            let is_same_type = is_same_dialect
                && !column.native_type.is_empty()
                && (&column.native_type, column.logical_type) == (&target.native_type, target.logical_type);
            Ok(ColumnRoute {
                from,
                pair: Pair::new(column, target, is_same_type, retype, unfit.cloned(), self.finds_rows(table, from)),
                pattern: NamePattern::exactly(&[&head.schema, &head.name, &column.name]),
                mask: self.shaped.origins[&table.id][from].mask.clone(),
            })
        };
        let columns =
            wanted.columns.iter().zip(&adopted.columns).enumerate().map(route_column).collect::<Result<_, Fault>>()?;
        Ok(TableRoute { source, destination: adopted.id, destination_label: adopted.label(), columns })
    }
}
