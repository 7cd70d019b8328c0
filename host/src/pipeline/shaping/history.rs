//! What rules need to know of a catalog's past: the names that they may still use, and the columns that wait for one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sqlflow_batch::NamePattern;
use sqlflow_control::spec::{Shaping, SourceSpec};
use sqlflow_control::status::Fault;

use crate::pipeline::catalog::Families;
use crate::pipeline::faults::bad_rule;
use crate::sandbox::model::{Catalog, Revision, Table, TableId};

/// A schema and a name.
type Name = (String, String);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub revisions: u32,
    /// By the head of each family that has one.
    pasts: BTreeMap<TableId, Past>,
    gone: Vec<Gone>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Past {
    names: BTreeSet<Name>,
    /// By a column's present name, its earlier ones.
    columns: BTreeMap<String, BTreeSet<String>>,
    dropped: BTreeSet<String>,
    held: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Gone {
    name: Name,
    columns: BTreeSet<String>,
    hidden: BTreeSet<String>,
    past: Past,
}

impl History {
    /// A table's earlier names.
    pub fn names(&self, head: TableId) -> impl Iterator<Item = &Name> {
        self.pasts.get(&head).into_iter().flat_map(|past| &past.names)
    }

    pub fn column_names(&self, head: TableId, column: &str) -> impl Iterator<Item = &String> {
        self.pasts.get(&head).and_then(|past| past.columns.get(column)).into_iter().flatten()
    }

    pub fn held(&self) -> impl Iterator<Item = (TableId, &str)> {
        self.pasts.iter().flat_map(|(id, past)| past.held.iter().map(|column| (*id, column.as_str())))
    }

    pub fn former_tables(&self) -> Vec<Name> {
        let pasts = self.pasts.values().chain(self.gone.iter().map(|gone| &gone.past));
        pasts.flat_map(|past| &past.names).chain(self.gone.iter().map(|gone| &gone.name)).cloned().collect()
    }

    /// Patterns of the columns that a rule may hide under another name than their own.
    pub fn hard_to_tell(&self) -> impl Iterator<Item = String> {
        let columns = self.pasts.values().flat_map(|past| past.columns.keys().chain(&past.held));
        columns.map(|column| format!("*.{}", NamePattern::exactly(&[column])))
    }

    /// Whether a pattern of columns names one that is gone, and so is no mistake.
    pub fn remembers(&self, pattern: &NamePattern, families: &Families<'_>) -> bool {
        let any = |name: &Name, past: &Past, columns: &mut dyn Iterator<Item = &String>| {
            let columns = Vec::from_iter(columns);
            let mut names = past.names.iter().chain([name]);
            names.any(|(schema, table)| columns.iter().any(|column| pattern.matches(&[schema, table, column])))
        };
        let of_living = |(id, past): (&TableId, &Past)| {
            families.table(*id).is_some_and(|it| any(&name(it), past, &mut past.dropped.iter()))
        };
        let of_gone = |Gone { name, columns, past, .. }: &Gone| {
            any(name, past, &mut columns.iter().chain(&past.dropped).chain(past.columns.values().flatten()))
        };
        self.pasts.iter().any(of_living) || self.gone.iter().any(of_gone)
    }

    pub fn shapes_like(&self, other: &History) -> bool {
        self.pasts == other.pasts
    }

    /// A new column is held back if its table has hidden ones. So are those of a new table that may be a copy of them.
    pub fn after(&self, old: &Catalog, revision: &Revision, spec: &SourceSpec) -> Result<History, Fault> {
        let (was, now) = (Families::with(old, self), Families::new(&revision.catalog));
        let hidden = self.hidden(&was, &spec.shaping());
        let hidden_of = |head| hidden.iter().filter(move |(id, _)| *id == head).map(|(_, column)| column.to_string());
        let successions: BTreeMap<_, _> = revision.successions.iter().map(|it| (it.table, it)).collect();
        let former = |table: &Table| was.table(successions.get(&table.id).map_or(Some(table.id), |it| it.former)?);
        let past_of = |table| self.pasts.get(&was.head(table).id).cloned().unwrap_or_default();

        let mut next = History { revisions: self.revisions + 1, pasts: BTreeMap::new(), gone: self.gone.clone() };
        let staying: BTreeSet<_> = revision.catalog.tables.iter().filter_map(former).map(|table| table.id).collect();
        for table in old.tables.iter().filter(|table| table.parent.is_none() && !staying.contains(&table.id)) {
            let columns = table.columns.iter().map(|column| column.name.clone()).collect();
            next.gone.retain(|gone| gone.name != name(table));
            next.gone.push(Gone {
                name: name(table),
                columns,
                hidden: hidden_of(table.id).collect(),
                past: past_of(table),
            });
        }
        let spellings = hidden.iter().flat_map(|(id, it)| self.column_names(*id, it).map(String::as_str).chain([*it]));
        let mut telltales: BTreeSet<_> = spellings
            .chain(next.gone.iter().flat_map(|it| &it.hidden).map(String::as_str))
            .map(str::to_lowercase)
            .collect();

        // As the tables were and as they are, since a copy may be from before a rename or from after it.
        let outline_of = |old: &Table| {
            Outline::new(old.columns.iter().map(|it| it.name.clone()), hidden_of(was.head(old).id).collect())
        };
        let mut outlines = Vec::from_iter(old.tables.iter().map(outline_of));
        outlines.extend(next.gone.iter().map(|gone| Outline::new(gone.columns.iter().cloned(), gone.hidden.clone())));
        for (succession, table) in revision.successions.iter().filter_map(|it| Some((it, now.table(it.table)?))) {
            let Some(old) = former(table) else { continue };
            let was_hidden = |origin: &Option<u16>| {
                origin.is_some_and(|at| hidden.contains(&(was.head(old).id, &old.columns[usize::from(at)].name)))
            };
            let names = || table.columns.iter().map(|column| column.name.clone());
            let hidden = BTreeSet::from_iter(
                names().zip(&succession.origins).filter(|(_, it)| was_hidden(it)).map(|(name, _)| name),
            );
            telltales.extend(hidden.iter().map(|name| name.to_lowercase()));
            outlines.push(Outline::new(names(), hidden));
        }
        outlines.retain(|outline| !outline.hidden.is_empty());

        for table in &revision.catalog.tables {
            let (head, columns) = (now.head(table).id, table.columns.iter().map(|column| column.name.clone()));
            let past = match former(table) {
                Some(old) if head != table.id && old.parent.is_some() => continue,
                None if head != table.id => continue,
                Some(old) => {
                    let origins = successions.get(&table.id).map(|it| &it.origins);
                    let origin = |at: usize| {
                        origins.map_or(Some(at), |it| it[at].map(usize::from)).map(|at| &old.columns[at].name)
                    };
                    let mut past = past_of(old).followed(
                        old,
                        columns.enumerate().map(|(at, it)| (it, origin(at))),
                        hidden_of(was.head(old).id).next().is_some(),
                    );
                    past.names.extend([name(old), name(was.head(old))].into_iter().filter(|it| *it != name(table)));
                    past
                }
                None => {
                    let namesake = next.gone.extract_if(.., |gone| gone.name == name(table)).next();
                    let is_suspect = |column: &String| match &namesake {
                        Some(gone) if gone.columns.contains(column) => false,
                        Some(gone) if !gone.hidden.is_empty() => true,
                        _ => {
                            telltales.contains(&column.to_lowercase())
                                || outlines.iter().any(|outline| outline.may_hide(table, column))
                        }
                    };
                    let held = BTreeSet::from_iter(columns.clone().filter(is_suspect));
                    let mut past = namesake.map_or_else(Past::default, |gone| {
                        let dropped = gone.columns.into_iter().filter(|it| table.place(it).is_none());
                        Past { dropped: gone.past.dropped.iter().cloned().chain(dropped).collect(), ..gone.past }
                    });
                    past.held.retain(|column| table.place(column).is_some());
                    past.held.extend(held);
                    past
                }
            };
            if past != Past::default() {
                next.pasts.entry(head).or_default().merge(past);
            }
        }
        next.release(&revision.catalog, spec).map(|_| next)
    }

    /// Lets go of the columns that now have a rule or are allowed, and returns whether there were any.
    pub fn release(&mut self, catalog: &Catalog, spec: &SourceSpec) -> Result<bool, Fault> {
        let parse = |text: &String| {
            let pattern = NamePattern::parse(text).filter(|pattern| (2..=3).contains(&pattern.parts()));
            pattern.ok_or_else(|| bad_rule("allow_columns", text, "is not a column").with_advice("Write table.column."))
        };
        let mut patterns = spec.allow_columns.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        patterns.extend(spec.drop_columns.iter().chain(spec.mask.keys()).filter_map(|text| NamePattern::parse(text)));
        let held_before = self.held().count();
        for table in &catalog.tables {
            let Some(Past { held, names, .. }) = self.pasts.get_mut(&table.id) else { continue };
            let names = Vec::from_iter(names.iter().cloned().chain([name(table)]));
            held.retain(|it| {
                !names.iter().any(|(schema, name)| patterns.iter().any(|rule| rule.matches(&[schema, name, it])))
            });
        }
        Ok(self.held().count() < held_before)
    }

    fn hidden<'a>(&'a self, families: &Families<'a>, rules: &Shaping) -> BTreeSet<(TableId, &'a str)> {
        let ruled = rules.drop_columns.iter().chain(rules.mask.keys()).map(|text| families.matching(text));
        ruled.flatten().chain(self.held()).collect()
    }
}

/// Which of a table's columns are hidden, and which are not.
struct Outline {
    hidden: BTreeSet<String>,
    open: BTreeSet<String>,
}

impl Outline {
    fn new(columns: impl Iterator<Item = String>, hidden: BTreeSet<String>) -> Outline {
        Outline { open: columns.filter(|name| !hidden.contains(name)).collect(), hidden }
    }

    /// Whether `table` looks like a copy, in which `column` is a hidden one under another name.
    fn may_hide(&self, table: &Table, column: &String) -> bool {
        let shared = self.open.iter().filter(|name| table.place(name).is_some()).count();
        let is_alike =
            if self.open.is_empty() { table.columns.len() == self.hidden.len() } else { shared * 2 >= self.open.len() };
        !self.hidden.is_empty() && is_alike && !self.open.contains(column)
    }
}

impl Past {
    /// Each of `columns` comes with its name in `old`, if it was there.
    fn followed<'a>(
        self,
        old: &'a Table,
        columns: impl Iterator<Item = (String, Option<&'a String>)>,
        is_masked: bool,
    ) -> Past {
        let spellings =
            |name: &String| Vec::from_iter(self.columns.get(name).into_iter().flatten().chain([name]).cloned());
        let mut next = Past { names: self.names.clone(), dropped: self.dropped.clone(), ..Past::default() };
        let mut lost = BTreeSet::from_iter(old.columns.iter().map(|column| &column.name));
        for (name, origin) in columns {
            let earlier = BTreeSet::from_iter(origin.into_iter().flat_map(spellings).filter(|it| *it != name));
            next.held.extend(origin.map_or(is_masked, |it| self.held.contains(it)).then(|| name.clone()));
            next.columns.extend((!earlier.is_empty()).then_some((name, earlier)));
            origin.map(|name| lost.remove(name));
        }
        next.dropped.extend(lost.into_iter().flat_map(spellings));
        next
    }

    fn merge(&mut self, other: Past) {
        self.names.extend(other.names);
        other.columns.into_iter().for_each(|(name, earlier)| self.columns.entry(name).or_default().extend(earlier));
        self.dropped.extend(other.dropped);
        self.held.extend(other.held);
    }
}

fn name(table: &Table) -> Name {
    (table.schema.clone(), table.name.clone())
}
