//! How control planes on one PostgreSQL store pass on what need not outlive them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::Store;
use crate::status::Fault;

const TELL: &str = "
    INSERT INTO sqlflow_gossip SELECT $1, key, $2::bigint, clock_timestamp(), value FROM json_each_text($3::json)
    ON CONFLICT (plane, topic) DO UPDATE SET (stamp, written_at, record) = (excluded.stamp, excluded.written_at, excluded.record)";

const HEAR: &str = "
    SELECT plane, topic, stamp::text, (1000 * extract(epoch FROM clock_timestamp() - written_at))::bigint::text, record
    FROM sqlflow_gossip WHERE plane <> $1 AND stamp > coalesce(($2::json ->> plane)::bigint, 0)";

const FORGET: &str = "DELETE FROM sqlflow_gossip WHERE written_at < now() - interval '1 hour'";
const FORGET_EVERY: u64 = 10_000;

/// One control plane's place in the exchange.
#[derive(Clone)]
pub struct Gossiper {
    name: String,
    stamp: u64,
    /// The last stamp of each other.
    heard: HashMap<String, u64>,
}

pub struct Rumour {
    pub plane: String,
    pub topic: String,
    /// By the store's clock, so that the control planes' clocks need not agree.
    pub age: Duration,
    pub json: String,
}

impl Gossiper {
    pub fn new() -> Gossiper {
        Gossiper { name: hex::encode(rand::random::<[u8; 8]>()), stamp: 0, heard: HashMap::new() }
    }

    /// Replaces what this control plane has said on these topics, and gives what others have said since the last call.
    pub async fn exchange(&mut self, store: &Store, news: BTreeMap<String, String>) -> Result<Vec<Rumour>, Fault> {
        self.stamp += 1;
        let Gossiper { name, stamp, heard } = self.clone();
        let rows = store.run(move |sql| {
            if stamp % FORGET_EVERY == 1 {
                sql.run(FORGET)?;
            }
            if !news.is_empty() {
                sql.query(TELL, &[&name, &stamp.to_string(), &serde_json::to_string(&news)?])?;
            }
            sql.query(HEAR, &[&name, &serde_json::to_string(&heard)?])
        });
        let read = |row: Vec<Option<String>>| {
            let [plane, topic, stamp, age, json] = row.into_iter().flatten().collect::<Vec<_>>().try_into().ok()?;
            let last = self.heard.entry(plane.clone()).or_default();
            *last = (*last).max(stamp.parse().ok()?);
            Some(Rumour { plane, topic, age: Duration::from_millis(age.parse().unwrap_or(0)), json })
        };
        Ok(rows.await?.into_iter().filter_map(read).collect())
    }
}
