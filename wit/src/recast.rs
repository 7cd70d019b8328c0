//! A batch made from another, in which the columns that stay are not read.

use crate::{BatchError, CellType, Changes, ColumnBuilder, RowsReader, Value, builder};

pub struct Recast {
    /// The column of the old batch.
    pub from: usize,
    /// Its new cells, one for each row. None keeps the old ones.
    pub cells: Option<ColumnBuilder>,
}

impl RowsReader {
    pub fn recast(&self, columns: Vec<Recast>) -> Result<Vec<u8>, BatchError> {
        let arrays = columns.into_iter().map(|Recast { from, cells }| match cells {
            Some(mut cells) => cells.finish(),
            None => Ok(self.array(from)),
        });
        builder::encode_columns(arrays.collect::<Result<_, _>>()?, self.rows())
    }
}

impl Changes {
    /// Cells that were absent stay absent. Give those as NULL.
    pub fn recast(&self, mut columns: Vec<Recast>) -> Result<Vec<u8>, BatchError> {
        let (mut bitmaps, mut absent) = (ColumnBuilder::new(CellType::Bytes), vec![0_u8; columns.len().div_ceil(8)]);
        for row in 0..self.operations().len() {
            if self.is_whole(row) {
                bitmaps.push_null();
                continue;
            }
            absent.fill(0);
            for (place, column) in columns.iter().enumerate() {
                absent[place / 8] |= u8::from(self.get(row, column.from).is_none()) << (place % 8);
            }
            bitmaps.push(if absent.iter().all(|bits| *bits == 0) { Value::Null } else { Value::Bytes(&absent) })?;
        }
        let trailing = [None, None, Some(bitmaps)].into_iter().zip(self.width..);
        columns.extend(trailing.map(|(cells, from)| Recast { from, cells }));
        self.cells().recast(columns)
    }
}
