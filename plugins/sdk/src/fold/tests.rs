use proptest::prelude::*;

use super::*;
use crate::batch::{BatchError, ChangesBuilder};
use crate::{Column, LogicalType};

type Row = [i64; 2];

fn table(keyed: bool) -> Table {
    let columns = ["id", "v"].map(|name| Column::new(name, LogicalType::Int64));
    Table::new(1, "t", columns.into()).keyed_by(if keyed { &[0] } else { &[] })
}

fn log(builder: &mut ChangesBuilder, operation: Operation, cells: [Option<i64>; 2]) {
    let fill = |index: usize, column: &mut crate::batch::ColumnBuilder| -> std::result::Result<_, BatchError> {
        cells[index].map_or(Ok(false), |n| column.push(Value::Int(n)).map(|()| true))
    };
    builder.add(operation, 0, fill).unwrap();
}

fn int(row: &NetRow<'_>, column: usize) -> Option<i64> {
    row.get(column).map(|value| if let Value::Int(n) = value { n } else { panic!("{value:?}") })
}

fn apply(mut rows: Vec<Row>, net: &NetChanges<'_>, keyed: bool) -> Vec<Row> {
    let mut remove = |old: &NetRow<'_>| {
        let found = rows.iter().position(|row| Some(row[0]) == int(old, 0) && (keyed || Some(row[1]) == int(old, 1)));
        rows.remove(found.expect("the fold names only stored rows"))
    };
    net.deletes.iter().for_each(|old| _ = remove(old));
    let mut new = Vec::new();
    for update in &net.updates {
        let old = remove(&update.stored);
        assert!(net.keys_changed || Some(old[0]) == int(&update.new, 0));
        new.push([0, 1].map(|column| int(&update.new, column).unwrap_or(old[column])));
    }
    new.extend(net.inserts.iter().map(|row| [0, 1].map(|column| int(row, column).unwrap())));
    rows.extend(new);
    rows.sort_unstable();
    rows
}

proptest! {
    #[test]
    fn the_net_changes_equal_the_changes_in_order(
        keyed: bool,
        steps in prop::collection::vec((0..3u8, 0..8usize, 0..5i64, prop::option::of(0..3i64)), 0..40),
    ) {
        let table = table(keyed);
        let start: Vec<Row> = vec![[0, 7], [1, 8], [2, 9]];
        let (mut rows, mut fold) = (start.clone(), Fold::default());
        for (kind, pick, id, value) in steps {
            let mut builder = ChangesBuilder::new(&table.cell_types());
            let pick = pick.checked_rem(rows.len());
            let holder = rows.iter().position(|row| keyed && row[0] == id);
            let old_image = |row: Row| [Some(row[0]), (!keyed).then_some(row[1])];
            match (kind, pick) {
                (0, _) if holder.is_none() => {
                    rows.push([id, value.unwrap_or(0)]);
                    log(&mut builder, Operation::Insert, [Some(id), value.or(Some(0))]);
                }
                (1, Some(pick)) if holder.is_none_or(|holder| holder == pick) => {
                    if holder.is_none() {
                        log(&mut builder, Operation::Before, old_image(rows[pick]));
                    }
                    rows[pick] = [id, value.unwrap_or(rows[pick][1])];
                    log(&mut builder, Operation::Update, [Some(id), value]);
                }
                (2, Some(pick)) => log(&mut builder, Operation::Delete, old_image(rows.remove(pick))),
                _ => continue,
            }
            fold.push(Changes::decode(builder.finish().unwrap(), &table.cell_types()).unwrap());
        }
        rows.sort_unstable();
        prop_assert_eq!(apply(start, &fold.net(&table).unwrap(), keyed), rows);
    }
}

#[test]
fn an_insert_with_an_absent_cell_names_its_row_and_column() {
    let table = table(true);
    let mut builder = ChangesBuilder::new(&table.cell_types());
    log(&mut builder, Operation::Insert, [Some(5), None]);
    let mut fold = Fold::default();
    fold.push(Changes::decode(builder.finish().unwrap(), &table.cell_types()).unwrap());
    let message = fold.net(&table).err().unwrap().message;
    assert_eq!(message, "table t, row (id = 5): the source's log does not give the value of column v");
}
