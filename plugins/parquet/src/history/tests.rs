use sqlflow_sdk::batch::ChangesBuilder;
use sqlflow_sdk::rows::{self, Cell, Change, Row};
use sqlflow_sdk::{Column, LogicalType};

use super::*;
use crate::files::StoredFile;

const TRANSACTION: Transaction =
    Transaction { order: sqlflow_sdk::Order { major: 0, minor: 1 }, committed_at: 0, changes: 0 };

struct Rig {
    history: History,
    stage: Stage,
}

impl Rig {
    fn new(key: &[u16], loaded: impl IntoIterator<Item = Row>) -> Self {
        let columns = vec![Column::new("id", LogicalType::Int64), Column::new("body", LogicalType::Text)];
        let mut history = History::new(Table::new(1, "t", columns).keyed_by(key));
        let mut stage = Stage { prefix: "staged-".into(), files: 0, file_bytes: 64 << 20, sequence: 0 };
        for row in loaded {
            history.load(rows::encode(&history.table, [row]).unwrap().arrow).unwrap();
            history.write_out(&mut stage).unwrap();
        }
        Self { history, stage }
    }

    fn apply(&mut self, changes: impl IntoIterator<Item = Change>) -> Result<()> {
        let types = self.history.table.cell_types();
        let mut builder = ChangesBuilder::new(&types);
        changes.into_iter().for_each(|change| builder.add_change(0, &change).unwrap());
        let transactions = vec![TRANSACTION; builder.rows()];
        self.history.arrive(Changes::decode(builder.finish()?, &types)?, transactions, 0);
        self.history.complete(&mut self.stage)
    }

    fn current(&mut self) -> Vec<Row> {
        self.history.current(&[0, 1], &Wanted::All).unwrap().to_rows().collect()
    }

    fn most_rows_in_a_group(&mut self) -> usize {
        self.history.write_out(&mut self.stage).and_then(|()| self.history.close_file()).unwrap();
        let groups = self.history.staged.iter().flat_map(|(path, size)| {
            let file = StoredFile::open(path.clone(), *size, &self.history.layout).unwrap();
            (0..file.groups()).map(move |group| file.read(group, &[(0, CellType::Int64)]).unwrap().rows())
        });
        groups.max().unwrap()
    }
}

fn row(id: i64, body: &str) -> Row {
    vec![Cell::Integer(id), Cell::Text(body.into())]
}

/// One whose body takes 1 MiB, and tells which row it was loaded as.
fn large(id: i64, loaded_as: i64) -> Row {
    row(id, &format!("{loaded_as:08}").repeat(1 << 17))
}

/// An update that leaves the body out.
fn moved(old: i64, new: i64) -> Change {
    let key = |id| vec![Cell::Integer(id), Cell::Absent];
    Change::Update { old: key(old), new: key(new) }
}

#[test]
fn a_cell_that_the_log_leaves_out_comes_from_the_latest_version() {
    let mut rig = Rig::new(&[0], [row(1, "a"), row(2, "b")]);
    rig.apply([Change::Update { old: row(1, "a"), new: row(1, "c") }]).unwrap();
    rig.apply([moved(1, 3), moved(2, 1), moved(3, 3)]).unwrap();
    assert_eq!(rig.current(), [row(1, "b"), row(3, "c")]);
    assert_eq!(rig.apply([moved(2, 2)]).unwrap_err().code, "target-diverged");
}

#[test]
fn equal_rows_without_a_key_are_counted_from_the_last_truncate() {
    let mut rig = Rig::new(&[], [row(1, "a")]);
    rig.history.truncate(&mut rig.stage, &TRANSACTION).unwrap();
    rig.apply(vec![Change::Insert(row(1, "a")); 3]).unwrap();
    rig.apply([Change::Delete(row(1, "a")), Change::Update { old: row(1, "a"), new: row(1, "a") }]).unwrap();
    assert_eq!(rig.current(), [row(1, "a"), row(1, "a")]);
}

#[test]
fn small_updates_of_one_large_row_are_neither_held_nor_read_back_together() {
    let mut rig = Rig::new(&[0], [large(1, 1)]);
    rig.apply(vec![moved(1, 1); 40]).unwrap();
    assert!(rig.most_rows_in_a_group() <= 8);
    let latest = rig.history.current_within(2 << 20, &[0, 1], &Wanted::All).unwrap().unwrap();
    assert!(latest.to_rows().eq([large(1, 1)]));
}

#[test]
fn more_large_rows_than_one_lookup_takes_are_completed_in_order() {
    let mut rig = Rig::new(&[0], (0..40).map(|id| large(id, id)));
    assert!(rig.history.current_within(LOOKUP_BYTES, &[0, 1], &Wanted::All).unwrap().is_none());
    rig.apply((0..80).map(|id| moved(id, id + 40))).unwrap();
    assert!(rig.current().into_iter().eq((0..40).map(|id| large(id + 80, id))));
}
