//! From the tables that leave the source to those of one target.
//!
//! Each side describes its columns in the terms of the batch model, and this compares the two descriptions. It knows no
//! engine. A table that keeps its own definition, between databases of one dialect, is passed on unread.

mod convert;
mod fit;
mod number;
mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sqlflow_control::spec::{Mask, Retype, TargetSpec, Unfit};
use sqlflow_control::status::Fault;

pub use self::fit::Pair;
use super::catalog::Families;
use super::faults::{bad_rule, bug, out_of_step, unknown_table};
use super::shaping::{Seal, Shaped};
use crate::sandbox::Target;
use crate::sandbox::model::{Catalog, Column, Domain, LogicalType, Oddity, Table, TableId};

pub struct Mapping {
    /// As the target has it.
    pub catalog: Catalog,
    /// By the source's table, for those that the target has adopted.
    routes: BTreeMap<TableId, TableRoute>,
    /// What the target is not asked to make.
    pub notes: Vec<String>,
}

struct TableRoute {
    /// As it leaves the source, but under the names that it has there, which rules use.
    source: Table,
    /// The partitions of a table go into one.
    destination: TableId,
    destination_label: String,
    /// In the destination's order.
    columns: Vec<ColumnRoute>,
}

struct ColumnRoute {
    /// The place in `source`.
    from: usize,
    pair: Pair,
    /// For a rule.
    pattern: String,
    mask: Option<Mask>,
}

/// All that is known before the target is asked.
struct Draft<'a> {
    sources: Families<'a>,
    shaped: Shaped,
    retypes: BTreeMap<(TableId, &'a str), &'a Retype>,
    unfit: BTreeMap<(TableId, &'a str), &'a Unfit>,
    /// Rows are found by these, so no rule may make two of their values equal.
    cascading: BTreeSet<(TableId, usize)>,
}

/// What the capture side needs in order to map rows as the apply side does.
#[derive(Serialize, Deserialize)]
pub struct Blueprint {
    dialect: String,
    /// `types` and `unfit`, as JSON.
    rules: String,
    /// None if the target adopts no table.
    adopted: Option<Catalog>,
}

impl Mapping {
    /// The tables that are `anew` are designed as if the target did not have them, where it can tell.
    pub async fn new(
        target: &mut Target,
        dialect: &str,
        spec: &TargetSpec,
        (catalog, seal): (&Catalog, &Seal),
        anew: impl Fn(TableId) -> bool,
    ) -> Result<Mapping, Fault> {
        let draft = Draft::new(catalog, seal, &spec.types, &spec.unfit)?;
        let (wanted, destinations) = draft.wanted(dialect)?;
        if destinations.is_empty() {
            return draft.finish(dialect, (wanted, destinations), None);
        }
        let mut adopted = target.adopt(&wanted).await?;
        if wanted.tables.iter().any(|table| anew(table.id))
            && let Some(designed) = target.design(&wanted).await?
        {
            let tables = adopted.tables.iter_mut().zip(designed.tables);
            tables.filter(|(table, _)| anew(table.id)).for_each(|(table, designed)| *table = designed);
        }
        draft.finish(dialect, (wanted, destinations), Some(adopted))
    }

    pub fn blueprint(&self, dialect: String, spec: &TargetSpec) -> Blueprint {
        let plain = |table: &Table| Table { native: String::new(), stamp: String::new(), ..table.clone() };
        let adopted = || Catalog {
            native: String::new(),
            tables: self.catalog.tables.iter().map(plain).collect(),
            ..self.catalog.clone()
        };
        let rules = serde_json::to_string(&(&spec.types, &spec.unfit)).expect("plain data");
        Blueprint { dialect, rules, adopted: (!self.routes.is_empty()).then(adopted) }
    }

    pub fn from_blueprint(
        Blueprint { dialect, rules, adopted }: Blueprint,
        catalog: &Catalog,
        seal: &Seal,
    ) -> Result<Mapping, Fault> {
        let (types, unfit) = serde_json::from_str(&rules).map_err(|_| out_of_step())?;
        let draft = Draft::new(catalog, seal, &types, &unfit)?;
        draft.finish(&dialect, draft.wanted(&dialect)?, adopted)
    }

    /// A table as the target has it.
    pub fn table(&self, id: TableId) -> Result<&Table, Fault> {
        self.catalog.tables.iter().find(|table| table.id == id).ok_or_else(|| unknown_table(id))
    }

    /// A table that the target has adopted, as its rows leave the source.
    pub fn unmapped(&self, id: TableId) -> Option<&Table> {
        self.routes.get(&id).map(|route| &route.source)
    }

    pub fn adopts(&self, table: TableId) -> bool {
        self.routes.contains_key(&table)
    }

    pub fn destination(&self, table: TableId) -> TableId {
        self.routes.get(&table).map_or(table, |route| route.destination)
    }

    /// The source's tables that hold rows, by the target's table that takes them.
    pub fn feeders(&self) -> BTreeMap<TableId, Vec<TableId>> {
        let leaves = self.catalog.tables.iter().filter(|table| !table.partitioned);
        let mut feeders: BTreeMap<_, _> =
            leaves.map(|it| (it.id, Vec::from_iter((!self.adopts(it.id)).then_some(it.id)))).collect();
        for (id, route) in self.routes.iter().filter(|(_, route)| !route.source.partitioned) {
            feeders.entry(route.destination).or_default().push(*id);
        }
        feeders
    }
}

impl<'a> Draft<'a> {
    fn new(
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

    fn finish(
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
    fn wanted(&self, dialect: &str) -> Result<(Catalog, BTreeMap<TableId, TableId>), Fault> {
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
        Ok((Catalog { tables, notes: Vec::new(), ..shaped.clone() }, destinations))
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
                pattern: sqlflow_batch::NamePattern::exactly(&[&head.schema, &head.name, &column.name]),
                mask: self.shaped.origins[&table.id][from].mask.clone(),
            })
        };
        let columns =
            wanted.columns.iter().zip(&adopted.columns).enumerate().map(route_column).collect::<Result<_, Fault>>()?;
        Ok(TableRoute { source, destination: adopted.id, destination_label: adopted.label(), columns })
    }
}
