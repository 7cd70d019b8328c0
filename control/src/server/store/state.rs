//! All records, in memory. A copy shares what it has not changed, which is also how its changes are found.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use anyhow::anyhow;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::server::records::{Agent, Alert, Grant, Pairing, Pipeline, Plugin, User, Webhook};
use crate::status::Event;
use crate::time::Timestamp;
use crate::tls::Authority;

pub struct Table<T>(Arc<BTreeMap<String, Arc<T>>>);

/// A record's kind and name, and its JSON unless it is deleted.
pub type Change = (&'static str, String, Option<String>);

macro_rules! state {
    ($($(#[$doc:meta])* $table:ident: $record:ty,)+) => {
        #[derive(Clone, Default)]
        pub struct State {
            pub(super) revision: u64,
            /// To be added to the history together with an edit.
            pub events: Vec<Event>,
            $($(#[$doc])* pub $table: Table<$record>,)+
        }

        impl State {
            pub(super) fn changes_since(&self, earlier: &State) -> Vec<Change> {
                [$(self.$table.changes_since(&earlier.$table, stringify!($table))),+].concat()
            }

            pub(super) fn load(&mut self, kind: &str, name: String, json: Option<&str>) -> anyhow::Result<()> {
                let loaded = match kind {
                    $(stringify!($table) => self.$table.load(name.clone(), json),)+
                    _ => None,
                };
                // The parser's own message could quote a secret.
                loaded.ok_or_else(|| anyhow!("its record {kind}/{name} is damaged"))
            }
        }
    };
}

state! {
    authorities: Authority,
    /// By hash, when each expires.
    join_tokens: Timestamp,
    agents: Agent,
    pairings: Pairing,
    pipelines: Pipeline,
    /// By digest.
    plugins: Plugin,
    users: User,
    /// By the token's hash.
    grants: Grant,
    webhooks: Webhook,
    alerts: Alert,
}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned> Table<T> {
    pub fn get(&self, name: &str) -> Option<&T> {
        self.0.get(name).map(Arc::deref)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        Arc::make_mut(&mut self.0).get_mut(name).map(Arc::make_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().map(|(name, record)| (name.as_str(), record.deref()))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(Arc::deref)
    }

    pub fn insert(&mut self, name: impl Into<String>, record: T) {
        Arc::make_mut(&mut self.0).insert(name.into(), Arc::new(record));
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<T>> {
        Arc::make_mut(&mut self.0).remove(name)
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        if !self.values().all(&keep) {
            Arc::make_mut(&mut self.0).retain(|_, record| keep(record));
        }
    }

    /// Runs `change` on each record that is `chosen`.
    pub fn update(&mut self, chosen: impl Fn(&T) -> bool, change: impl FnMut(&mut T)) {
        if self.values().any(&chosen) {
            Arc::make_mut(&mut self.0).values_mut().filter(|record| chosen(record)).map(Arc::make_mut).for_each(change);
        }
    }

    fn changes_since(&self, earlier: &Table<T>, kind: &'static str) -> Vec<Change> {
        if Arc::ptr_eq(&self.0, &earlier.0) {
            return Vec::new();
        }
        let is_same = |name, record| earlier.0.get(name).is_some_and(|old| Arc::ptr_eq(old, record) || old == record);
        let written = self.0.iter().filter(|(name, record)| !is_same(*name, record));
        let written = written.map(|(name, record)| (name, Some(serde_json::to_string(record).expect("plain data"))));
        let deleted = earlier.0.keys().filter(|name| !self.0.contains_key(*name)).map(|name| (name, None));
        written.chain(deleted).map(|(name, json)| (kind, name.clone(), json)).collect()
    }

    fn load(&mut self, name: String, json: Option<&str>) -> Option<()> {
        match json {
            Some(json) => self.insert(name, serde_json::from_str(json).ok()?),
            None => drop(self.remove(&name)),
        }
        Some(())
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Table(self.0.clone())
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table(Arc::default())
    }
}
