//! From a pipeline's settings to instances of its connectors.

use std::fs;
use std::sync::Arc;

use sqlflow_batch::NamePattern;
use sqlflow_control::plugin::Capability;
use sqlflow_control::spec::{self, DatabaseUrl, ExistingRows, PipelineName, SourceSpec, TargetSpec};
use sqlflow_control::status::{Fault, FaultClass};

use super::Site;
use super::folder::{Folder, TargetFolder};
use super::shaping::History;
use crate::file_access::path_denied;
use crate::log_files::{Brokers, Folders, LogReader};
use crate::memory::Allowance;
use crate::sandbox::model::{CaptureMode, Catalog, Endpoint, Plan, SourceContext, Table, TargetContext};
use crate::sandbox::{Connector, Source, Target};

pub const CONNECT_FAILED: &str = "connect-failed";

#[derive(Clone)]
pub struct SourceDatabase {
    pub site: Arc<Site>,
    pub pipeline: PipelineName,
    pub spec: SourceSpec,
    /// Only under a control plane.
    pub term: Option<u64>,
    /// None if log files are read on this machine.
    pub brokers: Option<Arc<Brokers>>,
    /// The one that a control plane keeps for the pipeline.
    pub mask_secret: Option<String>,
    /// That of the target which it is read for.
    pub history: Arc<History>,
    pub memory: Arc<Allowance>,
}

#[derive(Clone)]
pub struct TargetDatabase {
    pub site: Arc<Site>,
    pub pipeline: PipelineName,
    pub spec: TargetSpec,
    pub memory: Arc<Allowance>,
}

impl SourceDatabase {
    pub fn new(site: Arc<Site>, pipeline: PipelineName, spec: SourceSpec) -> Self {
        let (term, brokers, mask_secret, history) = Default::default();
        Self { memory: site.memory.allowance(), site, pipeline, spec, term, brokers, mask_secret, history }
    }

    /// The same, with a share of the memory of its own.
    pub fn another(&self) -> Self {
        Self { memory: self.site.memory.allowance(), ..self.clone() }
    }

    pub async fn open(&self) -> Result<Source, Fault> {
        let (connector, endpoint) = resolve(&self.site, &self.spec.url, self.spec.password_secret.as_deref()).await?;
        let capture_mode = capture_mode(&connector, self.spec.capture)?;
        let context = SourceContext {
            endpoint,
            pipeline: self.pipeline.to_string(),
            capture_mode,
            tables: self.spec.tables.clone(),
            excluded_tables: self.spec.exclude_tables.clone(),
            former_tables: self.history.former_tables(),
            hidden_columns: self.hidden_columns(),
            term: self.term,
            readers: self.site.workers.count as u32,
        };
        let opening = connector.open_source(&context, self.site.files.clone(), self.memory.clone());
        let mut source = opening.await.map_err(|fault| explain(&connector, fault))?;
        if self.spec.reads_log_files() && connector.manifest.asks_for(Capability::LogFiles) {
            let reader = match &self.brokers {
                Some(brokers) => LogReader::Brokered(brokers.clone(), None),
                None if !self.spec.brokers.is_empty() => return Ok(source),
                None => LogReader::Local(self.log_folders(&mut source).await?),
            };
            source.grant_log_files(reader);
        }
        Ok(source)
    }

    pub fn folder(&self) -> Folder {
        self.site.folder(&self.pipeline)
    }

    fn hidden_columns(&self) -> Vec<String> {
        let ruled = Vec::from_iter(self.spec.drop_columns.iter().chain(self.spec.mask.keys()).cloned());
        if ruled.is_empty() { ruled } else { ruled.into_iter().chain(self.history.hard_to_tell()).collect() }
    }

    /// On this machine.
    pub async fn log_folders(&self, source: &mut Source) -> Result<Folders, Fault> {
        let own = match &self.spec.log_folder {
            Some(folder) => folder.clone(),
            None => self.named_log_folder(source).await?,
        };
        Ok(Folders::new(
            [own].into_iter().chain(self.spec.log_backup_folders.clone()).collect(),
            self.site.files.clone(),
        ))
    }

    /// A plugin could name another pipeline's folder.
    pub async fn named_log_folder(&self, source: &mut Source) -> Result<String, Fault> {
        if self.site.connector_for(self.spec.url.scheme()).await?.is_built_in() {
            return source.log_folder().await;
        }
        Err(path_denied("a plugin may read only a folder that the pipeline file names".to_owned())
            .with_advice("Set `log_folder` in [source]."))
    }
}

impl TargetDatabase {
    pub fn new(site: Arc<Site>, pipeline: PipelineName, spec: TargetSpec) -> Self {
        Self { memory: site.memory.allowance(), site, pipeline, spec }
    }

    pub async fn open(&self) -> Result<Target, Fault> {
        let (connector, endpoint) = resolve(&self.site, &self.spec.url, self.spec.password_secret.as_deref()).await?;
        if !connector.manifest.is_target {
            return Err(Fault::needs_operator(
                "not-a-target",
                format!("the {} connector is no target", connector.manifest.name),
            ));
        }
        let context = TargetContext { endpoint, pipeline: self.pipeline.to_string() };
        let opening = connector.open_target(&context, self.site.files.clone(), self.memory.clone());
        opening.await.map_err(|fault| explain(&connector, fault))
    }

    pub async fn dialect(&self) -> Result<String, Fault> {
        Ok(self.site.connector_for(self.spec.url.scheme()).await?.manifest.name.clone())
    }

    /// Whether its tables can be altered and read back.
    pub async fn is_alterable(&self, target: &mut Target) -> Result<bool, Fault> {
        let connector = self.site.connector_for(self.spec.url.scheme()).await?;
        let (dialect, (native, tables, notes)) = (connector.manifest.name.clone(), Default::default());
        let is_readable = connector.manifest.capture_modes.contains(&spec::CaptureMode::None);
        Ok(is_readable && target.design(&Catalog { dialect, native, tables, notes }).await?.is_some())
    }

    /// The same database, to read these tables back.
    pub fn as_source(&self, tables: &[Table]) -> SourceDatabase {
        let spec = SourceSpec {
            capture: Some(spec::CaptureMode::None),
            tables: tables.iter().map(|table| NamePattern::exactly(&[&table.schema, &table.name])).collect(),
            password_secret: self.spec.password_secret.clone(),
            ..SourceSpec::at(self.spec.url.clone())
        };
        SourceDatabase {
            memory: self.memory.clone(),
            ..SourceDatabase::new(self.site.clone(), self.pipeline.clone(), spec)
        }
    }

    pub fn folder(&self) -> TargetFolder {
        self.site.folder(&self.pipeline).target(&self.spec.name)
    }

    pub fn replaces_rows(&self) -> bool {
        self.spec.existing_rows == ExistingRows::Replace
    }
}

/// For a fault in opening.
fn explain(connector: &Connector, fault: Fault) -> Fault {
    match fault.class {
        // A server that is starting or stopping refuses in ways of its own, and the restart schedule must know them all.
        FaultClass::Transient => Fault { code: CONNECT_FAILED.to_owned(), ..fault },
        _ if fault.code == "bad-url" && fault.advice.is_none() => {
            fault.with_advice(format!("Write it as {}.", connector.manifest.example_url))
        }
        _ => fault,
    }
}

/// `side` is `source` or `target`.
pub fn require_ready(side: &str, plan: &Plan) -> Result<(), Fault> {
    Fault::not_ready(side, &plan.problems).map_or(Ok(()), Err)
}

/// The secret is read for each connection, so that a changed password needs no restart.
async fn resolve(site: &Site, url: &DatabaseUrl, secret: Option<&str>) -> Result<(Arc<Connector>, Endpoint), Fault> {
    let connector = site.connector_for(url.scheme()).await?;
    let default_port = connector.manifest.scheme(url.scheme()).and_then(|scheme| scheme.default_port);
    let parameters = connector.form.read(url.parameters())?;
    let password = match (url.password(), secret) {
        (password, None) => password.map(str::to_owned),
        (None, Some(secret)) => Some(read_secret(site, secret)?),
        (Some(_), Some(_)) => {
            return Err(Fault::needs_operator("bad-secret", format!("{url} has a password and a `password_secret`"))
                .with_advice("Remove one of the two."));
        }
    };
    let path = match url.host() {
        Some(_) if connector.uses_path() && !connector.manifest.asks_for(Capability::Network) => {
            let scheme = url.scheme();
            return Err(Fault::needs_operator("bad-url", format!("{url} has a host, where a path belongs"))
                .with_advice(format!(
                    "Write {scheme}:/whole/path, or {scheme}:relative/path, without the two slashes."
                )));
        }
        None if connector.uses_path() => site.files.data_path(url.path())?.to_string_lossy().into_owned(),
        _ => url.path().to_owned(),
    };
    let endpoint = Endpoint {
        scheme: url.scheme().to_owned(),
        host: url.host().map(str::to_owned),
        port: url.port().or(default_port),
        user: url.user().map(str::to_owned),
        password,
        path,
        parameters,
    };
    Ok((connector, endpoint))
}

pub(super) fn read_secret(site: &Site, name: &str) -> Result<String, Fault> {
    let path = site.secret_file(name);
    let text = fs::read_to_string(&path).map_err(|error| {
        Fault::needs_operator("bad-secret", format!("cannot read the secret {}: {error}", path.display()))
            .with_advice("Put it in that file, as UTF-8, on the machine that connects to the database.")
    })?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

fn capture_mode(connector: &Connector, wanted: Option<spec::CaptureMode>) -> Result<CaptureMode, Fault> {
    let (name, offered) = (&connector.manifest.name, &connector.manifest.capture_modes);
    let bad_mode = |why: String| Fault::needs_operator("bad-capture-mode", format!("the {name} connector {why}"));
    match (wanted, offered.first()) {
        (_, None) => Err(Fault::needs_operator("not-a-source", format!("the {name} connector is no source"))),
        // These change what the host and the control plane do, before any connector is at hand.
        (None, Some(best @ (spec::CaptureMode::None | spec::CaptureMode::LogFiles))) => {
            Err(bad_mode("needs its capture mode named".into())
                .with_advice(format!("Set capture = \"{best}\" in [source].")))
        }
        (None, Some(best)) => Ok((*best).into()),
        (Some(wanted), _) if offered.contains(&wanted) => Ok(wanted.into()),
        (Some(wanted), _) => {
            let offered: Vec<_> = offered.iter().map(ToString::to_string).collect();
            Err(bad_mode(format!("has no capture mode `{wanted}`"))
                .with_advice(format!("It has: {}. Leave `capture` out for its best.", offered.join(", "))))
        }
    }
}
