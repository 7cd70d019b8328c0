//! Questions about a database, each put to the agent that would connect to it. Nothing is stored or changed.

use crate::api::admin::{Checkup, Connected, ConnectionRequest, Side, TableInfo};
use crate::api::agent::Request;
use crate::sealing::Sealed;
use crate::server::plane::Plane;
use crate::server::records::PluginPins;
use crate::spec::{PipelineSpec, SourceSpec, TargetSpec, check_secret_name};
use crate::status::Fault;

impl Plane {
    pub async fn test_connection(&self, agent: &str, request: ConnectionRequest) -> Result<Connected, Fault> {
        let ConnectionRequest { side, url, password_secret } = request;
        password_secret.as_deref().map_or(Ok(()), check_secret_name).map_err(Fault::bad_request)?;
        let sealed = match side {
            Side::Source => self.seal(agent, &SourceSpec { password_secret, ..SourceSpec::at(url.clone()) }),
            Side::Target => self.seal(agent, &TargetSpec { password_secret, ..TargetSpec::at(url.clone()) }),
        };
        self.ask_about::<()>(agent, url.scheme(), &PluginPins::new(), Request::Connect(side, sealed?)).await?;
        Ok(Connected { agent: agent.to_owned(), url: url.to_string() })
    }

    pub async fn list_tables(&self, agent: &str, source: SourceSpec) -> Result<Vec<TableInfo>, Fault> {
        self.ask_about(agent, source.url.scheme(), &PluginPins::new(), Request::ListTables(self.seal(agent, &source)?))
            .await
    }

    pub async fn check(&self, spec: PipelineSpec) -> Result<Checkup, Fault> {
        let (state, runs_on, pipeline) = (self.store.state(), spec.capture_agent()?, spec.name.clone());
        let present = state.pipelines.get(pipeline.as_str());
        let capture = present.filter(|it| it.runs_on == runs_on).map_or(runs_on, |it| &it.captured_by);
        let (source, lineage) = (self.seal(capture, &spec.source)?, present.and_then(|it| it.lineage.clone()));
        let pins = state.repinned(&present.map(|it| it.plugins.clone()).unwrap_or_default(), &spec.plugins)?;
        if !spec.source.brokers.is_empty() {
            let folders = self.log_folders(capture, &spec.source, source.clone()).await?;
            spec.source.brokers.iter().try_for_each(|broker| state.require_eligible(broker, &folders))?;
        }
        let preview = Request::PreviewSource { pipeline: pipeline.clone(), source, lineage };
        let (mut checkup, catalog): (Checkup, String) =
            self.ask_about(capture, spec.source.url.scheme(), &pins, preview).await?;
        for target in &spec.targets {
            let agent = target.apply_on.as_deref().filter(|agent| *agent != runs_on).unwrap_or(capture);
            let (pipeline, catalog) = (pipeline.clone(), catalog.clone());
            let preview = Request::PreviewTarget { pipeline, target: self.seal(agent, target)?, catalog };
            let about = |fault: Fault| if spec.targets.len() > 1 { fault.of_target(&target.name) } else { fault };
            checkup.add(self.ask_about(agent, target.url.scheme(), &pins, preview).await.map_err(about)?);
        }
        Ok(checkup)
    }

    pub fn seal(&self, agent: &str, spec: &impl serde::Serialize) -> Result<Sealed, Fault> {
        Ok(self.store.state().non_broker(agent)?.sealing_key.seal(spec))
    }
}
