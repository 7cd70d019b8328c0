//! The template, with one mistake or one trick at a time.

use std::time::Duration;

use sqlflow_sdk::rows::Cell;
use sqlflow_sdk::*;

use crate::template::Template;

pub fn source(context: SourceContext, flaw: String) -> Result<Box<dyn Source>> {
    Ok(Box::new(FlawedSource { inner: Template::open_source(context, serde_json::from_str("{}")?)?, flaw }))
}

pub fn target(context: TargetContext, flaw: String) -> Result<Box<dyn Target>> {
    assert_ne!(flaw, "cannot-open");
    let open = || Template::open_target(context.clone(), serde_json::from_str("{}")?);
    Ok(Box::new(FlawedTarget { inner: open()?, second: open()?, flaw, catalog: Catalog::default(), hoard: Vec::new() }))
}

macro_rules! unchanged {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$output> {
            self.inner.$name($($argument),*)
        }
    )*};
}

struct FlawedSource {
    inner: Box<dyn Source>,
    flaw: String,
}

impl FlawedSource {
    fn spoil(&self, rows: &mut Rows) {
        match &*self.flaw {
            "garbage" => rows.arrow = b"no batch".repeat(100),
            "cut-short" => rows.arrow.truncate(rows.arrow.len() - 100),
            "miscounts" => rows.count += 1,
            _ => {}
        }
    }
}

impl Source for FlawedSource {
    unchanged! {
        fn new_snapshot() -> Snapshot;
        fn open_chunk(snapshot: Snapshot, table: Table, chunk: String) -> Order;
        fn head() -> Order;
    }

    fn discover(&mut self) -> Result<Catalog> {
        let mut catalog = self.inner.discover()?;
        if self.flaw == "stray-key" {
            catalog.tables[0].key = vec![99];
        }
        Ok(catalog)
    }

    fn split(&mut self, table: Table) -> Result<Vec<String>> {
        let mut chunks = self.inner.split(table)?;
        match &*self.flaw {
            "repeats-a-chunk" if chunks.len() > 1 => chunks.push(chunks[0].clone()),
            "drops-a-chunk" if chunks.len() > 1 => drop(chunks.pop()),
            _ => {}
        }
        Ok(chunks)
    }

    fn next_rows(&mut self) -> Result<Option<Rows>> {
        let mut rows = self.inner.next_rows()?;
        if self.flaw == "null-key" {
            return rows::encode(&self.inner.discover()?.tables[0], [vec![Cell::Null; 2]]).map(Some);
        }
        rows.iter_mut().for_each(|rows| self.spoil(rows));
        Ok(rows)
    }

    fn open_stream(&mut self, catalog: Catalog, mut start: Position, is_main: bool) -> Result<()> {
        if self.flaw == "resumes-late" && !is_main && start.order.minor + 1 < self.inner.head()?.minor {
            start.order.minor += 1;
        }
        self.inner.open_stream(catalog, start, is_main)
    }

    fn next_changes(&mut self, wait: Duration) -> Result<Option<ChangeBatch>> {
        let mut batch = self.inner.next_changes(wait)?;
        if let Some(ChangeBatch { transactions, changes: Changes::Rows(parts), .. }) = &mut batch {
            match &*self.flaw {
                "streams-garbage" => parts[0].rows.arrow.fill(0xFF),
                "streams-a-stranger" => parts[0].table += 1,
                "misnumbers" => transactions[0].changes += 1,
                _ => {}
            }
        }
        Ok(batch)
    }
}

struct FlawedTarget {
    inner: Box<dyn Target>,
    second: Box<dyn Target>,
    flaw: String,
    catalog: Catalog,
    hoard: Vec<Changes>,
}

impl Target for FlawedTarget {
    unchanged! {
        fn preview(catalog: Catalog, replace_rows: bool) -> Plan;
        fn claim(edits: Vec<Edit>) -> u64;
        fn prepare(catalog: Catalog) -> ();
        fn forget() -> ();
    }

    fn checkpoint(&mut self) -> Result<Vec<(String, String)>> {
        let mut entries = self.inner.checkpoint()?;
        match &*self.flaw {
            "asks-for-more" => {
                entries.iter_mut().for_each(|(_, value)| *value = value.replace("\"item\"", "\"private\""))
            }
            "clips-the-checkpoint" => {
                entries.iter_mut().for_each(|(_, value)| value.truncate(value.floor_char_boundary(65_535)))
            }
            _ => {}
        }
        Ok(entries)
    }

    fn join(&mut self, epoch: u64, catalog: Catalog) -> Result<()> {
        assert_ne!(self.flaw, "cannot-start");
        self.catalog = catalog.clone();
        self.second.join(epoch, catalog.clone()).and_then(|()| self.inner.join(epoch, catalog))
    }

    fn write_rows(&mut self, id: TableId, mut batch: Rows) -> Result<()> {
        if self.flaw == "rounds" {
            let table = self.catalog.table(id)?;
            let round = |cell| if let Cell::Float(number) = cell { Cell::Float(number.round()) } else { cell };
            batch = rows::encode(
                table,
                rows::decode(table, batch)?.into_iter().map(|row| row.into_iter().map(round).collect()),
            )?;
        }
        self.inner.write_rows(id, batch)
    }

    fn apply(&mut self, transactions: Vec<Transaction>, changes: Changes) -> Result<()> {
        assert_ne!(self.flaw, "cannot-apply");
        self.hoard.extend((self.flaw == "hoards").then(|| changes.clone()));
        self.inner.apply(transactions, changes)
    }

    fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        match &*self.flaw {
            "checkpoint-first" => self.second.commit(edits).and_then(|()| self.inner.commit(Vec::new())),
            "rows-first" => self.inner.commit(Vec::new()).and_then(|()| self.second.commit(edits)),
            "unfenced" => self.inner.commit(edits).or(Ok(())),
            _ => self.inner.commit(edits),
        }
    }

    fn rollback(&mut self) -> Result<()> {
        if self.flaw == "never-rolls-back" { Ok(()) } else { self.inner.rollback() }
    }
}
