//! Takes the hidden values out of batches, between the source's connector and everything else.

use std::collections::BTreeMap;
use std::fmt::Write;

use ring::hmac::{self, HMAC_SHA256, Key};
use sqlflow_batch::{BatchError, CellType, ColumnBuilder, Recast, RowsReader, Value};
use sqlflow_control::spec::Mask;
use sqlflow_control::status::Fault;

use super::{HASH_CHARS, Origin, Shaped, seal, shape};
use crate::pipeline::SourceDatabase;
use crate::pipeline::catalog::Families;
use crate::pipeline::faults::{malformed, unknown_table};
use crate::sandbox::model::{Cascade, Catalog, Changes, Column, Counter, Rows, TableId};

pub struct Censor {
    shaped: Shaped,
    /// Those of the source, for each table that has anything to hide.
    types: BTreeMap<TableId, Vec<CellType>>,
    /// A cascade must find the values of these by another spelling too.
    lenient: BTreeMap<(TableId, usize), Column>,
    key: Option<Key>,
}

impl Censor {
    pub fn new(source: &SourceDatabase, catalog: &Catalog) -> Result<Censor, Fault> {
        Censor::with_key(source, catalog, seal::key(source)?)
    }

    /// For rows that are only measured.
    pub fn for_samples(source: &SourceDatabase, catalog: &Catalog) -> Result<Censor, Fault> {
        Censor::with_key(source, catalog, Some(Key::new(HMAC_SHA256, &rand::random::<[u8; 32]>())))
    }

    fn with_key(source: &SourceDatabase, catalog: &Catalog, key: Option<Key>) -> Result<Censor, Fault> {
        let (shaped, families) = (shape(catalog, &source.spec.shaping(), &source.history)?, Families::new(catalog));
        let hiding = catalog.tables.iter().filter(|table| {
            let origins = &shaped.origins[&table.id];
            origins.len() < table.columns.len() || origins.iter().any(|origin| origin.mask.is_some())
        });
        let types: BTreeMap<_, _> = hiding.map(|table| (table.id, table.cell_types())).collect();
        let cascading = families.cascading_columns().into_iter();
        let cascading = cascading.filter_map(|(id, at)| Some(((id, at), families.table(id)?.columns[at].clone())));
        let lenient = cascading.filter(|(_, column)| !column.is_compared_exactly()).collect();
        Ok(Censor { shaped, types, lenient, key })
    }

    pub fn rows(&self, table: TableId, Rows { count, arrow }: Rows) -> Result<Rows, Fault> {
        let Some(types) = self.types_of(table)? else { return Ok(Rows { count, arrow }) };
        let censor = || {
            let rows = RowsReader::decode(arrow, types)?;
            rows.recast(self.columns(table, &rows)?)
        };
        Ok(Rows { count, arrow: censor().map_err(malformed)? })
    }

    pub fn changes(&self, changes: &mut Changes) -> Result<(), Fault> {
        match changes {
            Changes::Rows(tables) => tables.iter_mut().try_for_each(|changes| {
                let Some(types) = self.types_of(changes.table)? else { return Ok(()) };
                let mut censor = || {
                    let rows = sqlflow_batch::Changes::decode(std::mem::take(&mut changes.rows.arrow), types)?;
                    rows.recast(self.columns(changes.table, rows.cells())?)
                };
                changes.rows.arrow = censor().map_err(malformed)?;
                Ok(())
            }),
            Changes::Cascade(cascade) => self.cascade(cascade),
            _ => Ok(()),
        }
    }

    /// A counter has the greatest value of its column.
    pub fn counters(&self, catalog: &Catalog, counters: &mut Vec<Counter>) {
        let families = Families::new(catalog);
        counters.retain(|counter| {
            let Some((id, name)) = counter.owner.as_ref().filter(|(id, _)| self.types.contains_key(id)) else {
                return true;
            };
            let place = families.table(*id).and_then(|table| self.shaped.place(*id, table.place(name)?));
            place.is_some_and(|place| self.shaped.origins[id][place].mask.is_none())
        });
    }

    /// Those of a table's rows as they leave.
    pub fn cell_types(&self, table: TableId) -> Option<Vec<CellType>> {
        self.shaped.catalog.tables.iter().find(|it| it.id == table).map(|it| it.cell_types())
    }

    fn types_of(&self, table: TableId) -> Result<Option<&[CellType]>, Fault> {
        if !self.types.is_empty() && !self.shaped.origins.contains_key(&table) {
            return Err(unknown_table(table));
        }
        Ok(self.types.get(&table).map(Vec::as_slice))
    }

    /// The parent need not be replicated, so its foreign key may not be in the catalog.
    fn cascade(&self, Cascade { table, columns, matches, replacements }: &mut Cascade) -> Result<(), Fault> {
        let Some(all_types) = self.types_of(*table)? else { return Ok(()) };
        let origins = &self.shaped.origins[table];
        let followed = |at: &u16| {
            self.shaped.place(*table, (*at).into()).filter(|at| matches!(origins[*at].mask, None | Some(Mask::Hash)))
        };
        let places = columns.iter().map(followed).collect::<Option<Vec<_>>>().ok_or_else(|| {
            super::refusal(
                "a foreign key cascades along a column that is dropped or masked; only \"hash\" can be followed".into(),
            )
        })?;
        let types: Vec<_> = places.iter().map(|at| all_types[origins[*at].place]).collect();
        for rows in [matches].into_iter().chain(replacements) {
            let mut censor = || {
                let cells = RowsReader::decode(std::mem::take(&mut rows.arrow), &types)?;
                let recast = |(from, at): (usize, &usize)| self.column(*table, &origins[*at], &cells, from);
                cells.recast(places.iter().enumerate().map(recast).collect::<Result<_, _>>()?)
            };
            rows.arrow = censor().map_err(malformed)?;
        }
        *columns = places.iter().map(|at| *at as u16).collect();
        Ok(())
    }

    fn columns(&self, table: TableId, rows: &RowsReader) -> Result<Vec<Recast>, BatchError> {
        self.shaped.origins[&table].iter().map(|origin| self.column(table, origin, rows, origin.place)).collect()
    }

    /// NULL stays NULL under every mask.
    fn column(&self, table: TableId, origin: &Origin, rows: &RowsReader, from: usize) -> Result<Recast, BatchError> {
        let Some(mask) = &origin.mask else { return Ok(Recast { from, cells: None }) };
        let mut cells =
            ColumnBuilder::new(if *mask == Mask::Hash { CellType::Text } else { self.types[&table][origin.place] });
        let (lenient, mut text) = (self.lenient.get(&(table, origin.place)), String::new());
        for row in 0..rows.rows() {
            match (rows.get(row, from), mask) {
                (Value::Null, _) | (_, Mask::Null) => cells.push_null(),
                (_, Mask::Constant(constant)) => cells.push_text(constant)?,
                // By its text, so that equal values in columns of different types still join.
                (value, Mask::Hash) => {
                    text.clear();
                    write!(text, "{value}").expect("a String takes every write");
                    if let Some(column) = lenient {
                        text = column.common_spelling(&text);
                    }
                    let digest = hmac::sign(self.key.as_ref().expect("a hash has a key"), text.as_bytes());
                    cells.push(Value::Text(&hex::encode(&digest.as_ref()[..HASH_CHARS / 2])))?;
                }
            }
        }
        Ok(Recast { from, cells: Some(cells) })
    }
}
