//! The pipelines' events and the audit log, which are read from the store only when they are asked for.

use std::collections::BTreeSet;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use super::sql::Sql;
use crate::api::admin::{AuditEntry, Page};
use crate::spec::PipelineName;
use crate::status::{Event, Fault};
use crate::time::Timestamp;

const AUDIT: &str = "audit";
const AUDIT_KEPT_MILLIS: u64 = 400 * 24 * 3600 * 1000;
const EVENTS_KEPT: u32 = 1000;
const DEFAULT_PAGE: u32 = 100;
const MAX_PAGE: u32 = 10_000;

impl Store {
    pub async fn add_events(&self, events: Vec<Event>) -> Result<(), Fault> {
        if events.is_empty() {
            Ok(())
        } else {
            self.run(move |sql| sql.atomically(|sql| add_events(sql, &events))).await
        }
    }

    pub async fn events(&self, pipeline: &PipelineName, page: Page) -> Result<Vec<Event>, Fault> {
        self.read(topic(pipeline), page).await
    }

    /// Replaces any earlier entry of this `id`.
    pub async fn audit(&self, id: u64, entry: AuditEntry) -> Result<(), Fault> {
        self.run(move |sql| {
            write(sql, &format!("{AUDIT}/{id}"), AUDIT, entry.at, &entry)?;
            let oldest = entry.at.unix_millis.saturating_sub(AUDIT_KEPT_MILLIS).to_string();
            sql.query("DELETE FROM sqlflow_history WHERE topic = $1 AND at < CAST($2 AS bigint)", &[AUDIT, &oldest])
                .map(drop)
        })
        .await
    }

    pub async fn audit_log(&self, page: Page) -> Result<Vec<AuditEntry>, Fault> {
        self.read(AUDIT.to_owned(), page).await
    }

    async fn read<T: DeserializeOwned + Send + 'static>(&self, topic: String, page: Page) -> Result<Vec<T>, Fault> {
        const LATEST: &str = "SELECT record FROM sqlflow_history WHERE topic = $1 AND at < CAST($2 AS bigint)
                              ORDER BY at DESC, place DESC LIMIT CAST($3 AS bigint)";
        let limit = page.limit.unwrap_or(DEFAULT_PAGE);
        if limit > MAX_PAGE {
            return Err(Fault::bad_request(format!("a page has at most {MAX_PAGE} entries")));
        }
        let before = page.before.map_or(i64::MAX as u64, |before| before.unix_millis).to_string();
        self.run(move |sql| {
            let records = sql.query(LATEST, &[&topic, &before, &limit.to_string()])?.into_iter().flatten().flatten();
            records.rev().map(|json| serde_json::from_str(&json).ok().context("its history is damaged")).collect()
        })
        .await
    }
}

pub(super) fn add_events(sql: &mut Sql, events: &[Event]) -> anyhow::Result<()> {
    const TRIM: &str = "DELETE FROM sqlflow_history WHERE topic = $1 AND at < (
                            SELECT at FROM sqlflow_history WHERE topic = $1 ORDER BY at DESC LIMIT 1 OFFSET CAST($2 AS bigint))";
    for event in events {
        let topic = topic(&event.pipeline);
        write(sql, &format!("{topic}/{:.64}", event.id), &topic, event.at, event)?;
    }
    let pipelines: BTreeSet<_> = events.iter().map(|event| &event.pipeline).collect();
    pipelines
        .into_iter()
        .try_for_each(|pipeline| sql.query(TRIM, &[&topic(pipeline), &(EVENTS_KEPT - 1).to_string()]).map(drop))
}

/// A deleted record takes its history with it.
pub(super) fn forget(sql: &mut Sql, kind: &str, name: &str) -> anyhow::Result<()> {
    sql.query("DELETE FROM sqlflow_history WHERE topic = $1", &[&format!("{kind}/{name}")]).map(drop)
}

fn topic(pipeline: &PipelineName) -> String {
    format!("pipelines/{pipeline}")
}

fn write(sql: &mut Sql, id: &str, topic: &str, at: Timestamp, record: &impl Serialize) -> anyhow::Result<()> {
    const WRITE: &str = "INSERT INTO sqlflow_history (id, topic, at, record) VALUES ($1, $2, CAST($3 AS bigint), $4)
                         ON CONFLICT (id) DO UPDATE SET record = excluded.record";
    sql.query(WRITE, &[id, topic, &at.unix_millis.to_string(), &serde_json::to_string(record)?]).map(drop)
}
