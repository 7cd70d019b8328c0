//! A compiled component, with what it says of itself.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use sqlflow_control::plugin::{self, Digest, Form, INTERFACE_VERSION, MAX_COMPONENT_BYTES, Manifest, bad_plugin};
use sqlflow_control::spec;
use sqlflow_control::status::Fault;
use tokio::task::spawn_blocking;
use wasmtime::component::Component;

use super::bindings::ConnectorPre;
use super::bindings::exports::sqlflow::connector::about::{Capability, Descriptor, Scheme};
use super::instance::{Diagnostics, Guest, Instance};
use super::lending::Shelves;
use super::model::CaptureMode;
use super::{Sandbox, sqlite};

pub struct Connector {
    pub(super) code: ConnectorPre<Guest>,
    pub manifest: Manifest,
    pub form: Form,
    /// None for one that is built in.
    pub digest: Option<Digest>,
    pub(super) shelves: Arc<Shelves>,
    pub(super) shared_files: Arc<sqlite::Shared>,
}

impl Connector {
    pub(super) async fn built_in(sandbox: &Sandbox, name: &str, component: &'static [u8]) -> Result<Self, Fault> {
        Self::compile(sandbox, name, component, INTERFACE_VERSION.to_owned()).await
    }

    pub(super) async fn plugin(sandbox: &Sandbox, label: &str, component: Vec<u8>) -> Result<Self, Fault> {
        let interface = plugin::check_component(&component).map_err(|why| bad_plugin(label, why))?;
        let digest = Some(Digest::of(&component));
        let connector = Self::compile(sandbox, label, component, interface).await?;
        connector.manifest.check().map_err(|why| bad_plugin(label, why))?;
        Ok(Self { digest, ..connector })
    }

    pub fn is_built_in(&self) -> bool {
        self.digest.is_none()
    }

    /// Whether its URLs may name a file or a folder for it to use.
    pub fn uses_path(&self) -> bool {
        self.manifest.asks_for(plugin::Capability::Sqlite) || self.manifest.asks_for(plugin::Capability::Folder)
    }

    async fn compile(
        sandbox: &Sandbox,
        label: &str,
        component: impl AsRef<[u8]> + Send + 'static,
        interface: String,
    ) -> Result<Self, Fault> {
        let linker = sandbox.linker.clone();
        let work = move || {
            ConnectorPre::new(linker.instantiate_pre(&Component::from_binary(linker.engine(), component.as_ref())?)?)
        };
        let code = spawn_blocking(work).await.map_err(|error| bad_plugin(label, error))?;
        let code = code.map_err(|error| {
            bad_plugin(label, format!("it does not fit the interface: {:.2000}", format!("{error:#}")))
        })?;
        let instance = Instance::new(&code, Diagnostics::new(label, Vec::new()), sandbox.memory.allowance()).await?;
        let manifest = manifest(instance.describe().await?, interface).map_err(|why| bad_plugin(label, why))?;
        let form = Form::of(&manifest.settings_schema).map_err(|why| bad_plugin(label, why))?;
        Ok(Self { code, manifest, form, digest: None, shelves: Arc::default(), shared_files: Arc::default() })
    }
}

pub fn read_component(path: &Path) -> Result<Vec<u8>, Fault> {
    let mut component = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_COMPONENT_BYTES + 1).read_to_end(&mut component)) {
        Err(_) if path.is_dir() => Err(bad_plugin(path.display(), "it is a folder")
            .with_advice("Name the .wasm file in it, which `sqlflow plugin build` makes.")),
        Err(error) => Err(bad_plugin(path.display(), error)),
        Ok(bytes) if bytes as u64 > MAX_COMPONENT_BYTES => Err(bad_plugin(path.display(), plugin::too_large())),
        Ok(_) => Ok(component),
    }
}

fn manifest(descriptor: Descriptor, interface: String) -> Result<Manifest, String> {
    let Descriptor { name, version, schemes, example_url, capture_modes, is_target, settings_schema, capabilities } =
        descriptor;
    let capture_mode = |mode| match mode {
        CaptureMode::Log => spec::CaptureMode::Log,
        CaptureMode::LogFiles => spec::CaptureMode::LogFiles,
        CaptureMode::Trigger => spec::CaptureMode::Trigger,
        CaptureMode::None => spec::CaptureMode::None,
    };
    let capability = |asked| match asked {
        Capability::Network => plugin::Capability::Network,
        Capability::LogFiles => plugin::Capability::LogFiles,
        Capability::Sqlite => plugin::Capability::Sqlite,
        Capability::Folder => plugin::Capability::Folder,
    };
    let settings_schema =
        serde_json::from_str(&settings_schema).map_err(|error| format!("its settings schema is no JSON: {error}"))?;
    Ok(Manifest {
        name,
        version,
        interface,
        schemes: schemes
            .into_iter()
            .map(|Scheme { name, default_port }| plugin::Scheme { name, default_port })
            .collect(),
        example_url,
        capture_modes: capture_modes.into_iter().map(capture_mode).collect(),
        is_target,
        settings_schema,
        capabilities: capabilities.into_iter().map(capability).collect(),
    })
}

impl From<spec::CaptureMode> for CaptureMode {
    fn from(mode: spec::CaptureMode) -> Self {
        match mode {
            spec::CaptureMode::Log => Self::Log,
            spec::CaptureMode::LogFiles => Self::LogFiles,
            spec::CaptureMode::Trigger => Self::Trigger,
            spec::CaptureMode::None => Self::None,
        }
    }
}
