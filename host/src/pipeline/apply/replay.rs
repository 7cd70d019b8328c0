//! Leaves out the changes that the target already has.

use std::ops::Range;

use sqlflow_batch::keep_changes;
use sqlflow_control::status::Fault;

use crate::pipeline::faults::malformed;
use crate::sandbox::model::{ChangeBatch, Changes, Position, Rows, TableChanges, TableId, Transaction};

/// `has_through` gives the order up to which the target has a table's changes. None means that nothing is left.
pub fn without_replays(
    transactions: &[Transaction],
    changes: Changes,
    has_through: impl Fn(TableId) -> u128,
) -> Result<Option<Changes>, Fault> {
    let replayed = |table| {
        let through = has_through(table);
        transactions.partition_point(|transaction| transaction.order.key() <= through)
    };
    let is_new = |table: &TableId| transactions.is_empty() || replayed(*table) < transactions.len();
    let new_ones =
        |tables: Vec<TableId>| Some(tables.into_iter().filter(is_new).collect::<Vec<_>>()).filter(|it| !it.is_empty());
    Ok(match changes {
        Changes::Rows(tables) => {
            let mut kept = Vec::with_capacity(tables.len());
            for changes in tables.into_iter().filter(|changes| is_new(&changes.table)) {
                let replayed = &transactions[..replayed(changes.table)];
                kept.extend(numbered(count(replayed)..u32::MAX, changes)?);
            }
            (!kept.is_empty()).then_some(Changes::Rows(kept))
        }
        Changes::Truncate(tables) => new_ones(tables).map(Changes::Truncate),
        Changes::Reload(tables) => new_ones(tables).map(Changes::Reload),
        Changes::Cascade(cascade) => is_new(&cascade.table).then_some(Changes::Cascade(cascade)),
        // These need not belong to a transaction, so it is the catalog that tells whether they are new.
        Changes::Define(_) | Changes::Restamp(_) => Some(changes),
        Changes::Heartbeat => None,
    })
}

/// The part of a batch that `stop` covers.
pub fn up_to(ChangeBatch { transactions, changes, .. }: &ChangeBatch, stop: &Position) -> Result<ChangeBatch, Fault> {
    let transactions = &transactions[..transactions.partition_point(|it| it.order.key() <= stop.order.key())];
    let changes = match changes {
        _ if transactions.is_empty() => Changes::Heartbeat,
        Changes::Rows(tables) => {
            let kept = tables.iter().map(|table| numbered(0..count(transactions), table.clone()));
            Changes::Rows(kept.filter_map(Result::transpose).collect::<Result<_, _>>()?)
        }
        other => other.clone(),
    };
    Ok(ChangeBatch { transactions: transactions.to_vec(), changes, end: Some(stop.clone()) })
}

fn count(transactions: &[Transaction]) -> u32 {
    transactions.iter().map(|transaction| transaction.changes).sum()
}

fn numbered(wanted: Range<u32>, changes: TableChanges) -> Result<Option<TableChanges>, Fault> {
    if wanted == (0..u32::MAX) {
        return Ok(Some(changes));
    }
    let (arrow, count) = keep_changes(changes.rows.arrow, wanted).map_err(malformed)?;
    Ok((count > 0).then_some(TableChanges { rows: Rows { count: count as u32, arrow }, ..changes }))
}

#[cfg(test)]
mod tests {
    use sqlflow_batch::{BatchError, CellType, ChangesBuilder, Operation, Value};

    use super::*;
    use crate::sandbox::model::Order;

    fn transaction(minor: u64, changes: u32) -> Transaction {
        Transaction { order: Order { major: 0, minor }, committed_at: 0, changes }
    }

    /// Inserts whose one column holds their number.
    fn inserts(table: TableId, numbers: &[u32]) -> TableChanges {
        let mut builder = ChangesBuilder::new(&[CellType::Int32]);
        for &number in numbers {
            let fill =
                |_, column: &mut sqlflow_batch::ColumnBuilder| column.push(Value::Int(number.into())).map(|()| true);
            builder.add::<BatchError>(Operation::Insert, number, fill).unwrap();
        }
        TableChanges { table, version: 1, rows: Rows { count: numbers.len() as u32, arrow: builder.finish().unwrap() } }
    }

    #[test]
    fn each_table_keeps_only_what_follows_its_own_position() {
        let transactions = [transaction(10, 2), transaction(20, 3), transaction(30, 2)];
        let changes =
            Changes::Rows(vec![inserts(9, &[0, 2]), inserts(10, &[1, 3, 5]), inserts(25, &[4]), inserts(30, &[6])]);
        let Some(Changes::Rows(kept)) = without_replays(&transactions, changes, u128::from).unwrap() else { panic!() };
        let numbers = |changes: &TableChanges| {
            let rows = sqlflow_batch::Changes::decode(changes.rows.arrow.clone(), &[CellType::Int32]).unwrap();
            let numbers = (0..changes.rows.count as usize).map(|row| rows.get(row, 0).unwrap().to_string());
            format!("{}: {}", changes.table, numbers.collect::<Vec<_>>().join(" "))
        };
        assert_eq!(kept.iter().map(numbers).collect::<Vec<_>>(), ["9: 0 2", "10: 3 5"]);
    }

    #[test]
    fn a_truncate_spares_a_table_that_was_loaded_after_it() {
        let truncate = |tables: &[TableId]| {
            without_replays(&[transaction(20, 1)], Changes::Truncate(tables.to_vec()), u128::from).unwrap()
        };
        assert_eq!(truncate(&[19, 20, 21]), Some(Changes::Truncate(vec![19])));
        assert_eq!(truncate(&[20]), None);
    }
}
