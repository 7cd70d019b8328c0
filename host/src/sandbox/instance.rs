//! One running component, and how its failures become faults.

use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::status::Fault;
use tokio::time::error::Elapsed;
use tokio::time::timeout;
use wasmtime::Store;
use wasmtime::component::{ResourceTable, ResourceTableError};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::batches::Shown;
use super::bindings::exports::sqlflow::connector::about::Descriptor;
use super::bindings::{self, ConnectorPre};
use super::folder::Folder;
use super::lending::{Shelf, Shelves};
use super::limits::{self, Usage, Violation};
use super::model::Endpoint;
use super::sqlite::SqliteFile;
use super::stderr::{Stderr, scrub};
use crate::file_access::FileAccess;
use crate::log_files::LogReader;
use crate::memory::Allowance;

/// The host's side of an instance.
pub struct Guest {
    wasi: WasiCtx,
    pub handles: ResourceTable,
    pub usage: Usage,
    pub granted: Option<Grant>,
    pub open_sockets: usize,
    /// What it has lent, which a later loan replaces.
    pub shelf: Option<Arc<Shelf>>,
    pub log_files: Option<LogReader>,
    pub sqlite: Option<SqliteFile>,
    pub folder: Option<Folder>,
    pub shown: Shown,
}

pub struct Grant {
    /// The one place that it may connect to.
    pub endpoint: Endpoint,
    /// For the certificates and keys that the endpoint names.
    pub files: Arc<FileAccess>,
    pub shelves: Arc<Shelves>,
    /// Its pipeline and its database. Instances share things only within one.
    pub scope: String,
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.handles }
    }
}

impl bindings::sqlflow::connector::types::Host for Guest {}

/// It cannot be used again after a fault, or after a call was cancelled.
pub struct Instance {
    pub store: Store<Guest>,
    pub exports: bindings::Connector,
    pub diagnostics: Diagnostics,
}

/// What is needed to explain how a call ended.
pub struct Diagnostics {
    connector: String,
    secrets: Vec<String>,
    stderr: Stderr,
}

impl Instance {
    /// It is granted nothing yet.
    pub async fn new(
        code: &ConnectorPre<Guest>,
        diagnostics: Diagnostics,
        memory: Arc<Allowance>,
    ) -> Result<Instance, Fault> {
        let mut wasi = WasiCtx::builder();
        wasi.stderr(diagnostics.stderr.clone()).allow_tcp(false).allow_udp(false).max_random_size(1 << 20);
        let imports = code.instance_pre().component().component_type();
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(limits::HANDLES);
        let guest = Guest {
            wasi: wasi.build(),
            handles,
            usage: Usage::new(memory),
            granted: None,
            open_sockets: 0,
            shelf: None,
            log_files: None,
            sqlite: None,
            folder: None,
            shown: Shown::new(
                imports.imports(code.engine()).any(|(name, _)| name.starts_with("sqlflow:connector/batches")),
            ),
        };

        let mut store = Store::new(code.engine(), guest);
        store.limiter(|guest| &mut guest.usage);
        store.set_hostcall_fuel(limits::CONTROL_BYTES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|mut store| store.data_mut().usage.tick());
        let exports = diagnostics.watch("start", limits::BRIEF, code.instantiate_async(&mut store)).await?;
        Ok(Instance { store, exports, diagnostics })
    }

    pub async fn describe(mut self) -> Result<Descriptor, Fault> {
        let call = self.exports.sqlflow_connector_about().call_describe(&mut self.store);
        self.diagnostics.watch("describe", limits::BRIEF, call).await
    }
}

impl Diagnostics {
    /// The `secrets` are kept out of all that the instance says.
    pub fn new(connector: &str, mut secrets: Vec<String>) -> Diagnostics {
        secrets.retain(|secret| secret.len() >= limits::MIN_SCRUBBED_BYTES);
        Diagnostics { connector: connector.to_owned(), stderr: Stderr::new(connector, secrets.clone()), secrets }
    }

    /// Names the side that a fault is from, without secrets. It goes into every report to the control plane, so it is cut
    /// to size.
    pub fn attribute(&self, side: &str, Fault { class, code, message, advice }: Fault) -> Fault {
        let tidy = |text: String| format!("{:.1$}", scrub(text, &self.secrets), limits::FAULT_CHARS);
        let code = format!("{:.64}", scrub(code, &self.secrets)).replace(|c: char| !c.is_ascii_graphic(), "-");
        Fault { class, code, message: format!("{side}: {}", tidy(message)), advice: advice.map(tidy) }
    }

    pub async fn watch<T>(
        &self,
        name: &str,
        limit: Duration,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> Result<T, Fault> {
        let overdue = |_: Elapsed| {
            let (connector, minutes) = (&self.connector, limit.as_secs() / 60);
            Fault::transient("call-timeout", format!("the connector {connector} took over {minutes} minutes to {name}"))
        };
        timeout(limit, call).await.map_err(overdue)?.map_err(|trap| self.explain(&trap))
    }

    fn explain(&self, trap: &wasmtime::Error) -> Fault {
        let connector = &self.connector;
        let fault = match (trap.downcast_ref::<Violation>(), self.stderr.panic_message()) {
            (Some(violation), _) => violation.fault(connector),
            _ if matches!(trap.downcast_ref(), Some(ResourceTableError::Full)) => Violation::Handles.fault(connector),
            _ if trap.root_cause().to_string().contains("fuel allocated for hostcalls") => {
                Violation::Crossing.fault(connector)
            }
            (None, Some(panic)) => {
                Fault::needs_operator("plugin-panicked", format!("the connector {connector} {panic}"))
            }
            (None, None) => Fault::needs_operator(
                "plugin-crashed",
                format!("the connector {connector} crashed: {}", trap.root_cause()),
            ),
        };
        let advice = || Some("Only this pipeline has stopped. Report this to the connector's author.".to_owned());
        Fault { advice: fault.advice.or_else(advice), ..fault }
    }
}
