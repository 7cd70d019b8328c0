//! From a pipeline's settings to instances of its connectors.

use std::fs;
use std::sync::Arc;

use sqlflow_control::spec::{self, DatabaseUrl, ExistingRows, PipelineName, SourceSpec, TargetSpec};
use sqlflow_control::status::{Fault, FaultClass};

use super::Site;
use super::folder::TargetFolder;
use crate::file_access::{FileAccess, path_denied};
use crate::log_files::{Brokers, Folders, LogReader};
use crate::memory::Allowance;
use crate::sandbox::model::{CaptureMode, Endpoint, Plan, SourceSettings, TargetSettings};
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
        Self { memory: site.memory.allowance(), site, pipeline, spec, term: None, brokers: None, mask_secret: None }
    }

    /// The same, with a share of the memory of its own.
    pub fn another(&self) -> Self {
        Self { memory: self.site.memory.allowance(), ..self.clone() }
    }

    pub async fn open(&self) -> Result<Source, Fault> {
        let (connector, endpoint) = resolve(&self.site, &self.spec.url, self.spec.password_secret.as_deref())?;
        let capture_mode = capture_mode(&connector, self.spec.capture)?;
        let settings = SourceSettings {
            endpoint,
            pipeline: self.pipeline.to_string(),
            capture_mode,
            tables: self.spec.tables.clone(),
            excluded_tables: self.spec.exclude_tables.clone(),
            hidden_columns: self.spec.drop_columns.iter().chain(self.spec.mask.keys()).cloned().collect(),
            term: self.term,
            readers: self.site.workers.count as u32,
        };
        let opening = connector.open_source(&settings, self.site.files.clone(), self.memory.clone());
        let mut source = opening.await.map_err(unreachable)?;
        if self.spec.reads_log_files() && connector.reads_log_files() {
            let reader = match &self.brokers {
                Some(brokers) => LogReader::Brokered(brokers.clone(), None),
                None if !self.spec.brokers.is_empty() => return Ok(source),
                None => LogReader::Local(self.log_folders(&mut source).await?),
            };
            source.grant_log_files(reader);
        }
        Ok(source)
    }

    /// On this machine.
    pub async fn log_folders(&self, source: &mut Source) -> Result<Folders, Fault> {
        let (connector, _) = self.site.sandbox.connector_for(self.spec.url.scheme())?;
        let own = match &self.spec.log_folder {
            Some(folder) => folder.clone(),
            // With no list of allowed folders, a plugin could name any.
            None if matches!(*self.site.files, FileAccess::Anywhere) && !connector.is_built_in() => {
                return Err(path_denied("a plugin may read only a folder that the pipeline file names".to_owned())
                    .with_advice("Set `log_folder` in [source]."));
            }
            None => source.log_folder().await?,
        };
        Ok(Folders::new(
            [own].into_iter().chain(self.spec.log_backup_folders.clone()).collect(),
            self.site.files.clone(),
        ))
    }
}

impl TargetDatabase {
    pub fn new(site: Arc<Site>, pipeline: PipelineName, spec: TargetSpec) -> Self {
        Self { memory: site.memory.allowance(), site, pipeline, spec }
    }

    pub async fn open(&self) -> Result<Target, Fault> {
        let (connector, endpoint) = resolve(&self.site, &self.spec.url, self.spec.password_secret.as_deref())?;
        let settings = TargetSettings { endpoint, pipeline: self.pipeline.to_string() };
        connector.open_target(&settings, self.site.files.clone(), self.memory.clone()).await.map_err(unreachable)
    }

    pub fn dialect(&self) -> Result<String, Fault> {
        Ok(self.site.sandbox.connector_for(self.spec.url.scheme())?.0.descriptor.name.clone())
    }

    pub fn folder(&self) -> TargetFolder {
        self.site.folder(&self.pipeline).target(&self.spec.name)
    }

    pub fn replaces_rows(&self) -> bool {
        self.spec.existing_rows == ExistingRows::Replace
    }
}

/// A server that is starting or stopping refuses in ways of its own, and the restart schedule must know them all.
fn unreachable(fault: Fault) -> Fault {
    if fault.class == FaultClass::Transient { Fault { code: CONNECT_FAILED.to_owned(), ..fault } } else { fault }
}

/// `side` is `source` or `target`.
pub fn require_ready(side: &str, plan: &Plan) -> Result<(), Fault> {
    Fault::not_ready(side, &plan.problems).map_or(Ok(()), Err)
}

/// The secret is read for each connection, so that a changed password needs no restart.
fn resolve(site: &Site, url: &DatabaseUrl, secret: Option<&str>) -> Result<(Arc<Connector>, Endpoint), Fault> {
    let (connector, default_port) = site.sandbox.connector_for(url.scheme())?;
    let password = match (url.password(), secret) {
        (password, None) => password.map(str::to_owned),
        (None, Some(secret)) => Some(read_secret(site, secret)?),
        (Some(_), Some(_)) => {
            return Err(Fault::needs_operator("bad-secret", format!("{url} has a password and a `password_secret`"))
                .with_advice("Remove one of the two."));
        }
    };
    let path = match url.host() {
        Some(_) if connector.uses_path() && default_port.is_none() => {
            let scheme = url.scheme();
            return Err(Fault::needs_operator("bad-url", format!("{url} has a host, where a path belongs"))
                .with_advice(format!(
                    "Write {scheme}:/whole/path, or {scheme}:relative/path, without the two slashes."
                )));
        }
        _ if connector.uses_path() => site.files.data_path(url.path())?.to_string_lossy().into_owned(),
        None if default_port.is_none() => site.files.resolve(url.path())?.to_string_lossy().into_owned(),
        _ => url.path().to_owned(),
    };
    let endpoint = Endpoint {
        scheme: url.scheme().to_owned(),
        host: url.host().map(str::to_owned),
        port: url.port().or(default_port),
        user: url.user().map(str::to_owned),
        password,
        path,
        parameters: url.parameters().to_vec(),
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
    let as_written = |mode: &CaptureMode| match mode {
        CaptureMode::Log => spec::CaptureMode::Log,
        CaptureMode::LogFiles => spec::CaptureMode::LogFiles,
        CaptureMode::Trigger => spec::CaptureMode::Trigger,
        CaptureMode::None => spec::CaptureMode::None,
    };
    let (name, offered) = (&connector.descriptor.name, &connector.descriptor.capture_modes);
    let found = offered.iter().find(|mode| wanted.is_none_or(|wanted| wanted == as_written(mode)));
    found.copied().ok_or_else(|| match wanted.filter(|_| !offered.is_empty()) {
        None => Fault::needs_operator("not-a-source", format!("the {name} connector is no source")),
        Some(wanted) => {
            let offered: Vec<_> = offered.iter().map(|mode| as_written(mode).to_string()).collect();
            Fault::needs_operator("bad-capture-mode", format!("the {name} connector has no capture mode `{wanted}`"))
                .with_advice(format!("It has: {}. Leave `capture` out for its best.", offered.join(", ")))
        }
    })
}
