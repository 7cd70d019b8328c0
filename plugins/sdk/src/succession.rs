//! The usual ways in which a table of a [`Revision`](crate::Revision) comes about.

use crate::batch::{ColumnBuilder, RowsBuilder};
use crate::{Result, Rows, Succession, Table};

impl Succession {
    pub fn of_new(table: &Table) -> Self {
        Self { table: table.id, former: None, origins: vec![None; table.columns.len()], fill: None, reload: None }
    }

    /// Each column comes from the one that had its name.
    pub fn by_name(former: &Table, table: &Table) -> Self {
        let origins = table.columns.iter().map(|column| former.place(&column.name).map(|place| place as u16));
        Self { former: Some(former.id), origins: origins.collect(), ..Self::of_new(table) }
    }

    pub fn reloaded(self, why: impl Into<String>) -> Self {
        Self { fill: None, reload: Some(why.into()), ..self }
    }

    /// `read` pushes what the older rows have in the added column at that place.
    pub fn filled(self, table: &Table, mut read: impl FnMut(usize, &mut ColumnBuilder) -> Result<()>) -> Result<Self> {
        if !self.origins.contains(&None) {
            return Ok(self);
        }
        let mut row = RowsBuilder::new(table.cell_types());
        for (place, (cell, origin)) in row.add_row().iter_mut().zip(&self.origins).enumerate() {
            match origin {
                Some(_) => cell.push_null(),
                None => read(place, cell)?,
            }
        }
        Ok(Self { fill: Some(Rows { count: 1, arrow: row.finish()? }), ..self })
    }
}
