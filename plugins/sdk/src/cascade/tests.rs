use super::*;
use crate::rows::{self, Cell, Change, Row};
use crate::{Column, LogicalType};

/// One table of `id` and `parent`, which refers to itself. A search gives all its rows.
struct Tree(Vec<Row>);

impl Rows for Tree {
    fn find(&mut self, search: &Search<'_>) -> Result<RowsReader> {
        let mut found = search.builder();
        for row in &self.0 {
            found.add_cells(&search.wanted.iter().map(|at| row[*at].clone()).collect::<Row>()).unwrap();
        }
        search.finish(found)
    }

    fn change(&mut self, _: TableId, changes: Changes) -> Result<()> {
        for (_, change) in changes.to_changes(&[0]) {
            match change {
                Change::Delete(old) => self.0.retain(|row| row[0] != old[0]),
                Change::Update { old, new } => {
                    let cells = self.0.iter_mut().find(|row| row[0] == old[0]).unwrap().iter_mut().zip(new);
                    cells.filter(|(_, new)| *new != Cell::Absent).for_each(|(cell, new)| *cell = new);
                }
                other => panic!("{other:?}"),
            }
        }
        Ok(())
    }
}

fn row(id: i64, parent: Option<i64>) -> Row {
    vec![Cell::Integer(id), parent.map_or(Cell::Null, Cell::Integer)]
}

/// Deletes the rows that have `old` in `column`, or gives them `new` there.
fn after(action: KeyAction, column: u16, old: i64, new: Option<i64>) -> Vec<Row> {
    let columns = ["id", "parent"].map(|name| Column::new(name, LogicalType::Int64));
    let one_value = Table::new(0, "", columns[..1].into());
    let batch = |value| rows::encode(&one_value, [vec![Cell::Integer(value)]]).unwrap();
    let mut table = Table::new(1, "tree", columns.into()).keyed_by(&[0]);
    table.foreign_keys.push(ForeignKey {
        name: "up".into(),
        columns: vec!["parent".into()],
        references: 1,
        referenced_columns: vec!["id".into()],
        unlogged_on_delete: Some(action),
        unlogged_on_update: Some(action),
    });
    let mut tree = Tree(vec![row(2, Some(1)), row(3, Some(2)), row(4, Some(3)), row(5, None)]);
    let cascade = Cascade { table: 1, columns: vec![column], matches: batch(old), replacements: new.map(batch) };
    follow(cascade, &[table], &mut tree).unwrap();
    tree.0
}

#[test]
fn a_delete_reaches_every_level() {
    assert_eq!(after(KeyAction::Cascade, 1, 1, None), [row(5, None)]);
}

#[test]
fn setting_null_goes_no_further() {
    assert_eq!(after(KeyAction::SetNull, 1, 1, None), [row(3, None), row(4, Some(3)), row(5, None)]);
}

#[test]
fn a_new_key_reaches_the_rows_that_refer_to_it() {
    let expected = [row(9, Some(1)), row(3, Some(9)), row(4, Some(3)), row(5, None)];
    assert_eq!(after(KeyAction::Cascade, 0, 2, Some(9)), expected);
}
