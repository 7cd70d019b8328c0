//! The brokers as one source would find them.

use super::{missing_folders, needs_log_files, obstacle};
use crate::api::admin::{BrokerInfo, BrokerList, BrokerRole};
use crate::api::agent::DEFAULT_BROKER_PORT;
use crate::server::plane::Plane;
use crate::server::records::{Agent, LogFiles};
use crate::spec::{PipelineName, SourceSpec};
use crate::status::Fault;

impl Plane {
    /// `address` is the control plane's, as the caller knows it.
    pub fn brokers_of(&self, name: &PipelineName, address: &str) -> Result<BrokerList, Fault> {
        let state = self.store.state();
        let pipeline = state.pipeline(name)?;
        Ok(self.describe_brokers(&pipeline.captured_by, pipeline.log_files()?, self.status(name)?.broker, address))
    }

    pub async fn brokers_for(&self, agent: &str, source: SourceSpec, address: &str) -> Result<BrokerList, Fault> {
        if !source.reads_log_files() {
            return Err(needs_log_files("this source"));
        }
        let folders = self.log_folders(agent, &source, self.seal(agent, &source)?).await?;
        Ok(self.describe_brokers(agent, &LogFiles { folders, brokers: source.brokers }, None, address))
    }

    fn describe_brokers(&self, capture: &str, log: &LogFiles, in_use: Option<String>, address: &str) -> BrokerList {
        let state = self.store.state();
        let describe = |agent: &Agent| {
            let (name, facts) = (&agent.name, agent.facts.broker.as_ref()?);
            let why_not = obstacle(agent, facts, &log.folders);
            let allowed = facts.folders.iter().map(String::as_str).chain(missing_folders(facts, &log.folders));
            let place = log.brokers.iter().position(|listed| listed == name);
            Some(BrokerInfo {
                name: name.clone(),
                state: self.state_of(agent),
                is_eligible: why_not.is_none(),
                reason: why_not.unwrap_or("it is approved, and allows every folder".to_owned()),
                role: place.map(|place| if place == 0 { BrokerRole::Preferred } else { BrokerRole::Standby }),
                is_in_use: in_use.as_ref() == Some(name),
                install_command: command(
                    address,
                    &["--name", name, "--state-dir", &facts.state_dir, "--listen", &facts.listen],
                    allowed,
                ),
                firewall: state.firewall_rule(name, facts.port, capture),
            })
        };
        let listen = format!("0.0.0.0:{DEFAULT_BROKER_PORT}");
        let new = ["--join", "TOKEN", "--name", "NAME", "--state-dir", "/var/lib/sqlflow-broker", "--listen", &listen];
        BrokerList {
            install_command: command(address, &new, log.folders.iter().map(String::as_str)),
            brokers: state.agents.values().filter_map(describe).collect(),
            folders: log.folders.clone(),
        }
    }
}

fn command<'a>(address: &'a str, options: &[&'a str], folders: impl Iterator<Item = &'a str>) -> String {
    let words = ["sqlflow", "broker", "--control", address].into_iter().chain(options.iter().copied());
    let words = words.chain(folders.flat_map(|folder| ["--allow", folder]));
    shlex::Quoter::new().allow_nul(true).join(words).expect("any byte is allowed")
}
