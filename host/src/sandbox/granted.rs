//! An instance with all that its URL grants, and the limits that are set for each call.

use std::sync::Arc;

use sqlflow_control::plugin::Capability;
use sqlflow_control::status::Fault;

use super::Connector;
use super::batches::Shown;
use super::folder::Folder;
use super::instance::{Diagnostics, Grant, Instance};
use super::limits::{CONTROL_BYTES, ROWS_BYTES};
use super::model::{Endpoint, Rows, TableId};
use super::sqlite::SqliteFile;
use crate::file_access::FileAccess;
use crate::memory::Allowance;

pub struct GrantedInstance {
    pub instance: Instance,
    pub dialect: String,
    /// A built-in connector is spared the checks that cost time.
    pub is_checked: bool,
}

impl GrantedInstance {
    /// A URL grants its host or its path, and never both: a database's name must not be taken for a folder.
    pub async fn new(
        connector: &Connector,
        pipeline: &str,
        endpoint: &Endpoint,
        is_target: bool,
        files: Arc<FileAccess>,
        memory: Arc<Allowance>,
    ) -> Result<GrantedInstance, Fault> {
        let Endpoint { host, port, path, password, parameters, .. } = endpoint;
        let secret_values =
            parameters.iter().filter(|(name, _)| connector.form.is_secret(name)).map(|(_, value)| value);
        let secrets = secret_values.chain(password).filter(|_| !connector.is_built_in()).cloned().collect();
        let mut instance =
            Instance::new(&connector.code, Diagnostics::new(&connector.manifest.name, secrets), memory).await?;

        let (guest, scope) = (instance.store.data_mut(), format!("{pipeline} {host:?} {port:?} {path}"));
        let is_granted = |asked| connector.manifest.asks_for(asked) && host.is_some() == (asked == Capability::Network);
        guest.folder = is_granted(Capability::Folder).then(|| Folder::new(path, is_target));
        guest.sqlite = is_granted(Capability::Sqlite)
            .then(|| SqliteFile::new(path, scope.clone(), connector.shared_files.clone()));
        let grant = || Grant { endpoint: endpoint.clone(), files, shelves: connector.shelves.clone(), scope };
        guest.granted = is_granted(Capability::Network).then(grant);
        Ok(GrantedInstance { instance, dialect: connector.manifest.name.clone(), is_checked: !connector.is_built_in() })
    }

    pub fn carry(&mut self, side: &str, batch_bytes: usize) -> Result<(), Fault> {
        let Instance { store, diagnostics, .. } = &mut self.instance;
        let carried = store.data_mut().usage.carry(batch_bytes);
        carried.map_err(|violation| diagnostics.attribute(side, violation.fault(&self.dialect)))
    }

    pub fn shown(&self) -> &Shown {
        &self.instance.store.data().shown
    }

    /// For the call that follows.
    pub fn show<'a>(&mut self, batches: impl IntoIterator<Item = (TableId, &'a Rows)>) {
        let shown = &mut self.instance.store.data_mut().shown;
        shown.clear();
        batches.into_iter().for_each(|(table, rows)| shown.keep(table, rows));
    }

    pub fn begin_call(&mut self, name: &str) {
        const WITH_ROWS: [&str; 7] =
            ["next_rows", "next_changes", "sample_rows", "write_rows", "apply", "commit", "read_back"];
        if !["write_rows", "apply"].contains(&name) {
            self.show([]);
        }
        let store = &mut self.instance.store;
        store.data_mut().usage.restart_compute_clock();
        store.set_hostcall_fuel(match self.is_checked {
            false => ROWS_BYTES,
            true if WITH_ROWS.contains(&name) => store.data().usage.bulk_bytes(),
            true => CONTROL_BYTES,
        });
    }
}
