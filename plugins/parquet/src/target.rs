//! The target role.

use std::time::Duration;

use sqlflow_sdk::*;

use crate::design;
use crate::settings::Settings;
use crate::state::{Store, published};
use crate::writer::Writer;

pub struct ParquetTarget {
    store: Store,
    file_bytes: u64,
    file_age: Duration,
    writer: Option<Writer>,
}

impl ParquetTarget {
    pub fn open(context: TargetContext, settings: Settings) -> Result<Self> {
        let (file_bytes, file_age) = (settings.file_bytes()?, settings.file_age()?);
        let store = Store { pipeline: context.pipeline };
        // A folder that cannot be used fails here, where the connection is tested.
        store.read()?;
        Ok(Self { store, file_bytes, file_age, writer: None })
    }

    fn writer(&mut self) -> &mut Writer {
        self.writer.as_mut().expect("the host joins an epoch first")
    }

    /// A problem for each other pipeline that feeds one of the tables, since both would write each change.
    fn rivals(&self, catalog: &Catalog) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for other in self.store.others()? {
            let (fed, path, name) = (other.read()?.tables, other.path(), other.pipeline);
            if let Some(folder) = catalog.tables.iter().map(design::folder).find(|folder| fed.contains_key(folder)) {
                problems.push(format!(
                    "Pipeline {name} already feeds {folder}. Reset or delete it first. If it is gone for good, remove {path}."
                ));
            }
        }
        Ok(problems)
    }
}

impl Target for ParquetTarget {
    /// Rows take about half as much in a file as in a batch.
    fn commit_rhythm(&mut self) -> Result<Option<Rhythm>> {
        Ok(Some(Rhythm { interval_ms: self.file_age.as_millis() as u32, bytes: 2 * self.file_bytes }))
    }

    fn adopt(&mut self, catalog: Catalog) -> Result<Catalog> {
        design::adopt(catalog)
    }

    fn checkpoint(&mut self) -> Result<Vec<(String, String)>> {
        Ok(self.store.read()?.checkpoint.entries.into_iter().collect())
    }

    fn preview(&mut self, catalog: Catalog, replace_rows: bool) -> Result<Plan> {
        let (mut plan, mut filled) = (Plan::with_problems(self.rivals(&catalog)?), Vec::new());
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
        self.store.commit(|state| self.store.sweep().map(|()| state.checkpoint.claim(edits)))
    }

    fn prepare(&mut self, catalog: Catalog) -> Result<()> {
        self.store.commit(|state| {
            state.tables = catalog.tables.iter().map(|table| (design::folder(table), table.native.clone())).collect();
            Fault::unless_ready(&self.rivals(&catalog)?)
        })
    }

    fn join(&mut self, epoch: u64, catalog: Catalog) -> Result<()> {
        let state = self.store.read()?;
        state.checkpoint.require_epoch(epoch)?;
        let is_retyped = |table: &&Table| state.tables.get(&design::folder(table)) != Some(&table.native);
        if let Some(table) = catalog.tables.iter().find(is_retyped) {
            return Fault::unless_ready(&[format!(
                "The files of {} have other types than `types` now gives. Undo that, or reset the pipeline and load again \
                 with existing_rows = \"replace\".",
                table.label()
            )]);
        }
        self.writer = Some(Writer::new(self.store.clone(), &state, catalog.tables, self.file_bytes));
        Ok(())
    }

    fn write_rows(&mut self, table: TableId, rows: Rows) -> Result<()> {
        self.writer().load(table, rows)
    }

    fn apply(&mut self, transactions: Vec<Transaction>, changes: Changes) -> Result<()> {
        self.writer().apply(&transactions, changes)
    }

    fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        self.writer().commit(edits)
    }

    fn rollback(&mut self) -> Result<()> {
        self.writer().rollback()
    }

    fn finish_table(&mut self, table: TableId) -> Result<()> {
        self.writer().ensure_file(table)
    }

    fn forget(&mut self) -> Result<()> {
        if self.store.read()?.checkpoint.epoch == 0 {
            return Ok(());
        }
        self.store.commit(|state| {
            state.checkpoint.forget();
            state.tables.clear();
            self.store.sweep()
        })
    }

    fn read_back(&mut self, table: TableId) -> Result<Option<Rows>> {
        self.writer().committed_rows(table).map(Some)
    }
}
