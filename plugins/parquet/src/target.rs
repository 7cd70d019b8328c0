//! The target role.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::time::Duration;

use bytesize::ByteSize;
use sqlflow_sdk::batch::RowsReader;
use sqlflow_sdk::cascade::Search;
use sqlflow_sdk::*;

use crate::design;
use crate::history::{History, Stage};
use crate::lookup::Wanted;
use crate::state::{Store, published};

const MIN_FILE_BYTES: u64 = 64 << 10;
const MAX_FILE_AGE: Duration = Duration::from_secs(24 * 3600);
/// What all tables together hold before a row group is written.
const GROUP_BYTES: u64 = 8 << 20;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// The size at which a file is closed.
    file_size: String,
    /// For how long changes gather before their files appear.
    file_age: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self { file_size: "64MiB".into(), file_age: "30s".into() }
    }
}

pub struct ParquetTarget {
    store: Store,
    file_bytes: u64,
    file_age: Duration,
    writer: Option<Writer>,
}

struct Writer {
    epoch: u64,
    tables: Rc<[Table]>,
    stage: Stage,
    /// As of the last commit.
    sequence: i64,
    histories: BTreeMap<TableId, History>,
    /// The folders whose files the commit removes.
    emptied: Vec<String>,
    /// The one that a cascade belongs to.
    transaction: Option<Transaction>,
}

impl ParquetTarget {
    pub fn open(context: TargetContext, Settings { file_size, file_age }: Settings) -> Result<Self> {
        let file_bytes = file_size.parse().ok().map(|ByteSize(bytes)| bytes).filter(|bytes| *bytes >= MIN_FILE_BYTES);
        let file_bytes = file_bytes.ok_or_else(|| Fault::bad_url("file_size is a size of at least 64KiB"))?;
        let file_age = humantime::parse_duration(&file_age).ok().filter(|age| *age <= MAX_FILE_AGE);
        let file_age = file_age.ok_or_else(|| Fault::bad_url("file_age is a time with its unit, of at most 24h"))?;
        let store = Store { pipeline: context.pipeline };
        store.read()?;
        Ok(Self { store, file_bytes, file_age, writer: None })
    }

    fn writer(&mut self) -> &mut Writer {
        self.writer.as_mut().expect("the host joins an epoch first")
    }

    /// A second pipeline would write each change again.
    fn rivals(&self, catalog: &Catalog) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for other in self.store.others()? {
            let fed = other.read()?.tables;
            problems
                .extend(catalog.tables.iter().map(design::folder).find(|folder| fed.contains_key(folder)).map(|folder| {
                format!(
                    "Pipeline {} already feeds {folder}. Reset or delete it first. If it is gone for good, remove {}.",
                    other.pipeline,
                    other.path()
                )
            }));
        }
        Ok(problems)
    }
}

impl Target for ParquetTarget {
    /// Rows take about half as much in a file.
    fn commit_rhythm(&mut self) -> Result<Option<Rhythm>> {
        Ok(Some(Rhythm { interval_ms: self.file_age.as_millis() as u32, bytes: self.file_bytes.saturating_mul(2) }))
    }

    fn adopt(&mut self, catalog: Catalog) -> Result<Catalog> {
        design::adopt(catalog)
    }

    fn checkpoint(&mut self) -> Result<Vec<(String, String)>> {
        Ok(self.store.read()?.checkpoint.into_iter().collect())
    }

    fn preview(&mut self, catalog: Catalog, replace_rows: bool) -> Result<Plan> {
        let (mut plan, mut filled) =
            (Plan { statements: Vec::new(), problems: self.rivals(&catalog)?, notes: Vec::new() }, Vec::new());
        for folder in catalog.tables.iter().map(design::folder) {
            filled.extend((!published(&folder)?.is_empty()).then_some(folder));
        }
        if !replace_rows {
            plan.problems.extend(names::hold_rows(filled));
        } else if !filled.is_empty() {
            plan.notes.push(format!("The Parquet files in these folders are removed: {}.", filled.join(", ")));
        }
        Ok(plan)
    }

    fn claim(&mut self, edits: Vec<Edit>) -> Result<u64> {
        self.store.commit(|state| {
            self.store.sweep()?;
            state.edit(&edits);
            state.epoch += 1;
            Ok(state.epoch)
        })
    }

    fn prepare(&mut self, catalog: Catalog) -> Result<()> {
        self.store.commit(|state| {
            state.tables = catalog.tables.iter().map(|table| (design::folder(table), table.native.clone())).collect();
            Fault::unless_ready(&self.rivals(&catalog)?)
        })
    }

    fn join(&mut self, epoch: u64, catalog: Catalog) -> Result<()> {
        let state = self.store.read()?;
        state.require_epoch(epoch)?;
        let retyped =
            catalog.tables.iter().find(|table| state.tables.get(&design::folder(table)) != Some(&table.native));
        Fault::unless_ready(retyped.map(|table| {
            format!(
                "The files of {} have other types than `types` now gives. Undo that, or reset the pipeline and load again \
                 with existing_rows = \"replace\".",
                table.label()
            )
        }).as_slice())?;
        let prefix = format!("{}/{:016x}-", self.store.staging_folder(), RandomState::new().hash_one(epoch));
        let stage = Stage { prefix, files: 0, file_bytes: self.file_bytes, sequence: state.sequence };
        let (histories, emptied, transaction) = Default::default();
        self.writer = Some(Writer {
            epoch,
            tables: catalog.tables.into(),
            stage,
            sequence: state.sequence,
            histories,
            emptied,
            transaction,
        });
        Ok(())
    }

    fn write_rows(&mut self, table: TableId, rows: Rows) -> Result<()> {
        let writer = self.writer();
        writer.history(table)?.0.load(rows.arrow).and_then(|()| writer.make_room())
    }

    fn apply(&mut self, transactions: Vec<Transaction>, changes: Changes) -> Result<()> {
        let writer = self.writer();
        match (changes, transactions.first()) {
            (Changes::Heartbeat | Changes::Restamp(_), _) => {}
            (Changes::Rows(tables), _) => {
                tables.into_iter().try_for_each(|changes| writer.arrive(&transactions, changes))?
            }
            (Changes::Truncate(tables), transaction) => {
                for id in tables {
                    let (history, stage) = writer.history(id)?;
                    let folder = history.folder.clone();
                    match transaction {
                        Some(transaction) => history.truncate(stage, transaction)?,
                        None => writer.emptied.push(folder),
                    }
                }
            }
            (Changes::Cascade(cascade), transaction) => {
                writer.transaction = transaction.copied();
                cascade::follow(cascade, &writer.tables.clone(), writer)?;
            }
            (Changes::Define(_) | Changes::Reload(_), _) => return Err(Fault::unsupported_change()),
        }
        writer.make_room()
    }

    fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        let (store, writer) = (self.store.clone(), self.writer());
        let (mut histories, emptied) = (std::mem::take(&mut writer.histories), std::mem::take(&mut writer.emptied));
        if edits.is_empty() && histories.is_empty() {
            return store.read()?.require_epoch(writer.epoch);
        }
        histories
            .values_mut()
            .try_for_each(|history| history.write_out(&mut writer.stage).and_then(|()| history.close_file()))?;
        writer.sequence = writer.stage.sequence;
        store.commit(|state| {
            state.require_epoch(writer.epoch)?;
            for folder in emptied {
                published(&folder)?.into_iter().for_each(|(path, _)| state.remove(path));
            }
            for History { staged, folder, .. } in histories.into_values() {
                staged.into_iter().for_each(|(path, _)| state.publish(path, &folder));
            }
            state.sequence = state.sequence.max(writer.sequence);
            state.edit(&edits);
            Ok(())
        })
    }

    fn rollback(&mut self) -> Result<()> {
        let writer = self.writer();
        (writer.stage.sequence, writer.emptied) = (writer.sequence, Vec::new());
        for mut history in std::mem::take(&mut writer.histories).into_values() {
            history.close_file()?;
            history.staged.iter().try_for_each(|(path, _)| folder::remove(path))?;
        }
        Ok(())
    }

    /// An empty table gets an empty file, so that readers find its columns.
    fn finish_table(&mut self, table: TableId) -> Result<()> {
        let (history, stage) = self.writer().history(table)?;
        if !published(&history.folder)?.is_empty() {
            return self.rollback();
        }
        history.open_file(stage)?;
        self.commit(Vec::new())
    }

    /// The epoch stays, or a later claim could give an old writer its number again.
    fn forget(&mut self) -> Result<()> {
        if self.store.read()?.epoch == 0 {
            return Ok(());
        }
        self.store.commit(|state| {
            (state.epoch, state.checkpoint, state.tables) = (state.epoch + 1, BTreeMap::new(), BTreeMap::new());
            self.store.sweep()
        })
    }

    fn read_back(&mut self, table: TableId) -> Result<Option<Rows>> {
        let mut history = History::new(self.writer().history(table)?.0.table.clone());
        let current = history.current(&Vec::from_iter(0..history.table.columns.len()), &Wanted::All)?;
        rows::encode(&history.table, current.to_rows()).map(Some)
    }
}

impl Writer {
    fn history(&mut self, id: TableId) -> Result<(&mut History, &mut Stage)> {
        let table = self.tables.iter().find(|table| table.id == id).ok_or_else(|| Fault::unknown_table(id))?;
        Ok((self.histories.entry(id).or_insert_with(|| History::new(table.clone())), &mut self.stage))
    }

    fn arrive(&mut self, transactions: &[Transaction], TableChanges { table, rows, .. }: TableChanges) -> Result<()> {
        let (bytes, (history, _)) = (rows.arrow.len(), self.history(table)?);
        let changes = batch::Changes::decode(rows.arrow, &history.table.cell_types())?;
        let ends: Vec<_> = transactions
            .iter()
            .scan(0, |end, it| {
                *end += it.changes;
                Some(*end)
            })
            .collect();
        let own = |row| transactions.get(ends.partition_point(|end| *end <= changes.number(row))).copied();
        let own = (0..changes.operations().len()).map(own).collect::<Option<_>>();
        history.arrive(changes, own.ok_or_else(outside_transactions)?, bytes);
        Ok(())
    }

    fn make_room(&mut self) -> Result<()> {
        let limit = GROUP_BYTES.min(self.stage.file_bytes);
        while self.histories.values().map(|history| history.held_bytes as u64).sum::<u64>() >= limit {
            let fullest =
                self.histories.values_mut().max_by_key(|history| history.held_bytes).expect("one holds something");
            fullest.write_out(&mut self.stage)?;
        }
        Ok(())
    }
}

impl cascade::Rows for Writer {
    fn find(&mut self, search: &Search<'_>) -> Result<RowsReader> {
        let (history, stage) = self.history(search.table.id)?;
        history.complete(stage).and_then(|()| history.current(&search.wanted, &Wanted::Matches(search)))
    }

    fn change(&mut self, table: TableId, changes: batch::Changes) -> Result<()> {
        let transactions = vec![self.transaction.ok_or_else(outside_transactions)?; changes.operations().len()];
        self.history(table)?.0.arrive(changes, transactions, 1024);
        Ok(())
    }
}

fn outside_transactions() -> Fault {
    Fault::needs_operator("malformed-batch", "a change belongs to no transaction")
}
