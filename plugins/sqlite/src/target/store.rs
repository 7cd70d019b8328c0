//! The table `_sqlflow`: for each pipeline its epoch, its checkpoint, and the tables that it feeds.

use sqlflow_sdk::batch::loose::Cell;
use sqlflow_sdk::{Edit, Fault, Result, Table};

use crate::PREFIX;
use crate::database::{has, integer, query, text, texts};
use crate::sql::literal;

pub const CREATE: &str = "CREATE TABLE IF NOT EXISTS _sqlflow (pipeline TEXT, kind TEXT, key TEXT, value, PRIMARY KEY (pipeline, kind, key))";
const SET: &str = "INSERT OR REPLACE INTO _sqlflow VALUES (?, ?, ?, ?)";

pub struct Store {
    pub pipeline: String,
}

impl Store {
    pub fn checkpoint(&self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT key, value FROM _sqlflow WHERE pipeline = ? AND kind = 'checkpoint'";
        Ok(if has(PREFIX)? {
            texts(sql, &[text(&self.pipeline)])?.into_iter().map(Into::into).collect()
        } else {
            Vec::new()
        })
    }

    pub fn edit(&self, edits: &[Edit]) -> Result<()> {
        edits.iter().try_for_each(|(key, value)| {
            let place = [text(&self.pipeline), text("checkpoint"), text(key)];
            match value {
                Some(value) => query(SET, &[&place[..], &[text(value)]].concat()),
                None => query("DELETE FROM _sqlflow WHERE (pipeline, kind, key) = (?, ?, ?)", &place),
            }
            .map(drop)
        })
    }

    fn epoch(&self) -> Result<u64> {
        integer("SELECT value FROM _sqlflow WHERE pipeline = ? AND kind = 'epoch'", &[text(&self.pipeline)])
            .map(|epoch| epoch as u64)
    }

    pub fn raise_epoch(&self) -> Result<u64> {
        let epoch = self.epoch()? + 1;
        query(SET, &[text(&self.pipeline), text("epoch"), text(""), Cell::Integer(epoch as i64)]).map(|_| epoch)
    }

    pub fn require_epoch(&self, epoch: u64) -> Result<()> {
        if has(PREFIX)? && self.epoch()? == epoch {
            return Ok(());
        }
        Err(Fault::fenced())
    }

    /// The epoch stays, or a later claim could give an old writer its number again.
    pub fn forget(&self) -> Result<()> {
        self.raise_epoch()?;
        query("DELETE FROM _sqlflow WHERE pipeline = ? AND kind <> 'epoch'", &[text(&self.pipeline)]).map(drop)
    }

    /// A second pipeline would write each change again.
    pub fn rivals(&self, tables: &[Table]) -> Result<Vec<String>> {
        let sql = "SELECT pipeline, key FROM _sqlflow WHERE pipeline <> ? AND kind = 'table' AND key IN (SELECT lower(name) FROM sqlite_schema)";
        let fed = if has(PREFIX)? { texts(sql, &[text(&self.pipeline)])? } else { Vec::new() };
        let shared = fed.iter().filter(|[_, name]| tables.iter().any(|table| table.name.eq_ignore_ascii_case(name)));
        let problem = |[pipeline, name]: &[String; 2]| {
            format!(
                "Pipeline {pipeline} already feeds the table {name}. Reset or delete it first. If it is gone for good, run:\n\
                 DELETE FROM _sqlflow WHERE pipeline = {} AND kind = 'table';",
                literal(pipeline)
            )
        };
        Ok(shared.map(problem).collect())
    }

    pub fn release(&self) -> Result<()> {
        query("DELETE FROM _sqlflow WHERE kind = 'table' AND pipeline = ?", &[text(&self.pipeline)]).map(drop)
    }

    pub fn take(&self, tables: &[Table]) -> Result<()> {
        Fault::unless_ready(&self.rivals(tables)?)?;
        query("DELETE FROM _sqlflow WHERE kind = 'table' AND key NOT IN (SELECT lower(name) FROM sqlite_schema)", &[])?;
        tables.iter().try_for_each(|it| {
            query(SET, &[text(&self.pipeline), text("table"), text(&it.name.to_ascii_lowercase()), Cell::Null])
                .map(drop)
        })
    }
}
