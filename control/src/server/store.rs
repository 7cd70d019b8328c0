//! What the control plane remembers, in SQLite. Rows are JSON records beside the columns that they are found by.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use rusqlite::{Connection, Params, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::api::admin::{Approval, Pairing};
use crate::api::agent::{Generation, RelayKey};
use crate::spec::{PipelineName, PipelineSpec};
use crate::state_file;
use crate::status::Fault;
use crate::tls::Authority;
use crate::token::Token;

/// Only ever appended to: `user_version` counts those that have run.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE authority (record TEXT NOT NULL) STRICT;
    CREATE TABLE admin_tokens (hash BLOB PRIMARY KEY) STRICT;
    CREATE TABLE join_tokens (hash BLOB PRIMARY KEY, expires_at INTEGER NOT NULL) STRICT;
    CREATE TABLE agents (name TEXT PRIMARY KEY, token_hash BLOB NOT NULL UNIQUE, record TEXT NOT NULL) STRICT;
    CREATE TABLE pairings (capture TEXT, apply TEXT, record TEXT NOT NULL, PRIMARY KEY (apply, capture)) STRICT;
    CREATE TABLE pipelines (name TEXT PRIMARY KEY, runs_on TEXT NOT NULL, apply_on TEXT, record TEXT NOT NULL) STRICT;
"];

#[derive(Serialize, Deserialize)]
pub struct Agent {
    pub name: String,
    pub approval: Approval,
    pub key: RelayKey,
    pub host_name: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pipeline {
    pub spec: PipelineSpec,
    pub runs_on: String,
    pub intent: Intent,
    pub generation: Generation,
    /// Whether it was ever seen loading or streaming.
    pub has_started: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Intent {
    /// The apply side starts first, so that capture never meets the apply side of an earlier generation.
    Starting,
    Running,
    Paused,
    Removing,
}

impl Pipeline {
    /// The apply agent, if it is not the capture agent.
    pub fn relayed_to(&self) -> Option<&str> {
        self.spec.target.apply_on.as_deref().filter(|&agent| agent != self.runs_on)
    }

    pub fn agents(&self) -> Vec<&str> {
        [self.runs_on.as_str()].into_iter().chain(self.relayed_to()).collect()
    }

    pub fn is_meant_to_run(&self) -> bool {
        matches!(self.intent, Intent::Starting | Intent::Running)
    }
}

pub struct Store(Connection);

impl Store {
    pub fn open(path: &Path) -> anyhow::Result<Store> {
        let cannot_open = || format!("cannot open {}", path.display());
        // SQLite gives its journal the mode of the database.
        state_file::open_private(path).with_context(cannot_open)?;
        let mut connection = Connection::open(path).with_context(cannot_open)?;
        let done: u32 =
            connection.pragma_query_value(None, "user_version", |row| row.get(0)).with_context(cannot_open)?;
        state_file::check_version(path, done, MIGRATIONS.len() as u32)?;
        // A deleted pipeline's passwords do not linger in free pages.
        connection.pragma_update(None, "secure_delete", true)?;
        for (version, migration) in (1u32..).zip(MIGRATIONS).skip(done as usize) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", version)?;
            transaction.commit()?;
        }
        Ok(Store(connection))
    }

    /// Runs `work` so that all of its writes happen or none does.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        let transaction = self.0.unchecked_transaction().map_err(failed)?;
        let outcome = work()?;
        transaction.commit().map_err(failed)?;
        Ok(outcome)
    }

    pub fn authority(&self) -> Result<Authority, Fault> {
        if let Some(authority) = self.select("SELECT record FROM authority", [])?.pop() {
            return Ok(authority);
        }
        let authority = Authority::generate().map_err(failed)?;
        self.execute("INSERT INTO authority VALUES (?)", [json(&authority)?])?;
        Ok(authority)
    }

    pub fn add_admin_token(&self, token: &Token) -> Result<(), Fault> {
        self.execute("INSERT INTO admin_tokens VALUES (?)", [token.hash()]).map(drop)
    }

    pub fn is_admin_token(&self, token: &Token) -> Result<bool, Fault> {
        let statement = self.0.prepare_cached("SELECT 1 FROM admin_tokens WHERE hash = ?");
        statement.and_then(|mut statement| statement.exists([token.hash()])).map_err(failed)
    }

    pub fn add_join_token(&self, token: &Token, expires_at: i64) -> Result<(), Fault> {
        self.execute("DELETE FROM join_tokens WHERE expires_at < ?", [unix_seconds()])?;
        self.execute("INSERT INTO join_tokens VALUES (?, ?)", params![token.hash(), expires_at]).map(drop)
    }

    /// Uses the token up, and says whether it was valid.
    pub fn take_join_token(&self, token: &Token) -> Result<bool, Fault> {
        let sql = "DELETE FROM join_tokens WHERE hash = ? AND expires_at >= ?";
        Ok(self.execute(sql, params![token.hash(), unix_seconds()])? == 1)
    }

    pub fn add_agent(&self, agent: &Agent, token: &Token) -> Result<(), Fault> {
        self.execute("INSERT INTO agents VALUES (?, ?, ?)", params![agent.name, token.hash(), json(agent)?]).map(drop)
    }

    pub fn update_agent(&self, agent: &Agent) -> Result<(), Fault> {
        self.execute("UPDATE agents SET record = ? WHERE name = ?", params![json(agent)?, agent.name]).map(drop)
    }

    pub fn agents(&self) -> Result<Vec<Agent>, Fault> {
        self.select("SELECT record FROM agents ORDER BY name", [])
    }

    pub fn agent(&self, name: &str) -> Result<Option<Agent>, Fault> {
        Ok(self.select("SELECT record FROM agents WHERE name = ?", [name])?.pop())
    }

    pub fn agent_with_token(&self, token: &Token) -> Result<Option<Agent>, Fault> {
        Ok(self.select("SELECT record FROM agents WHERE token_hash = ?", [token.hash()])?.pop())
    }

    pub fn save_pairing(&self, pairing: &Pairing) -> Result<(), Fault> {
        let row = params![pairing.capture, pairing.apply, json(pairing)?];
        self.execute("REPLACE INTO pairings VALUES (?, ?, ?)", row).map(drop)
    }

    pub fn delete_pairing(&self, pairing: &Pairing) -> Result<(), Fault> {
        self.execute("DELETE FROM pairings WHERE capture = ? AND apply = ?", [&pairing.capture, &pairing.apply])
            .map(drop)
    }

    pub fn pairings(&self) -> Result<Vec<Pairing>, Fault> {
        self.select("SELECT record FROM pairings ORDER BY capture, apply", [])
    }

    pub fn pairings_to(&self, apply: &str) -> Result<Vec<Pairing>, Fault> {
        self.select("SELECT record FROM pairings WHERE apply = ? ORDER BY capture", [apply])
    }

    pub fn pairing(&self, capture: &str, apply: &str) -> Result<Option<Pairing>, Fault> {
        Ok(self.select("SELECT record FROM pairings WHERE capture = ? AND apply = ?", [capture, apply])?.pop())
    }

    pub fn save_pipeline(&self, pipeline: &Pipeline) -> Result<(), Fault> {
        let row = params![pipeline.spec.name.as_str(), pipeline.runs_on, pipeline.relayed_to(), json(pipeline)?];
        self.execute("REPLACE INTO pipelines VALUES (?, ?, ?, ?)", row).map(drop)
    }

    pub fn delete_pipeline(&self, name: &PipelineName) -> Result<(), Fault> {
        self.execute("DELETE FROM pipelines WHERE name = ?", [name.as_str()]).map(drop)
    }

    pub fn pipelines(&self) -> Result<Vec<Pipeline>, Fault> {
        self.select("SELECT record FROM pipelines ORDER BY name", [])
    }

    /// Those that `agent` captures or applies.
    pub fn pipelines_on(&self, agent: &str) -> Result<Vec<Pipeline>, Fault> {
        self.select("SELECT record FROM pipelines WHERE ? IN (runs_on, apply_on) ORDER BY name", [agent])
    }

    pub fn pipeline(&self, name: &PipelineName) -> Result<Option<Pipeline>, Fault> {
        Ok(self.select("SELECT record FROM pipelines WHERE name = ?", [name.as_str()])?.pop())
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize, Fault> {
        self.0.execute(sql, params).map_err(failed)
    }

    fn select<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>, Fault> {
        let mut statement = self.0.prepare_cached(sql).map_err(failed)?;
        let records = statement.query_map(params, |row| row.get::<_, String>(0)).map_err(failed)?;
        // The parser's own message could quote a password.
        let parse = |record: String| serde_json::from_str(&record).map_err(|_| failed("a record is damaged"));
        records.map(|record| parse(record.map_err(failed)?)).collect()
    }
}

pub fn unix_seconds() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
}

fn json(record: &impl Serialize) -> Result<String, Fault> {
    serde_json::to_string(record).map_err(failed)
}

fn failed(cause: impl std::fmt::Display) -> Fault {
    Fault::transient("store-failed", format!("the control plane cannot use its database: {cause}"))
}
