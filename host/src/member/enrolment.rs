//! How an agent or a broker joins a control plane, and keeps its certificate current.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use sqlflow_control::api::agent::{Facts, Join};
use sqlflow_control::client::Client;
use sqlflow_control::sealing::UnsealingKey;
use sqlflow_control::state_file;
use sqlflow_control::status::FaultClass;
use sqlflow_control::tls::{CaPin, Credential};
use sqlflow_control::token::JoinToken;
use tokio::time::sleep;

const FILE: &str = "enrolment.json";
const FILE_VERSION: u32 = 1;
const RETRY_DELAY: Duration = Duration::from_secs(2);

pub struct Credentials {
    /// The control plane's addresses.
    pub control: String,
    pub name: String,
    pub join: Option<JoinToken>,
}

pub struct Enrolment {
    path: PathBuf,
    record: Record,
    pub client: Client,
}

/// Written before the control plane is asked, so that a join whose reply was lost can be repeated.
#[derive(Clone, Serialize, Deserialize)]
struct Record {
    name: String,
    ca: CaPin,
    credential: Credential,
    unsealing_key: UnsealingKey,
    #[serde(default)]
    is_broker: bool,
    /// As it was last started with, for `sqlflow doctor`.
    #[serde(default)]
    control: String,
}

impl Record {
    /// None until a join has succeeded.
    fn of_member(state_dir: &Path) -> anyhow::Result<Option<Record>> {
        let record = state_file::read::<Record>(&state_dir.join(FILE), FILE_VERSION)?;
        Ok(record.filter(|it| it.credential.certificate_pem.is_some()))
    }

    fn role(&self) -> &'static str {
        if self.is_broker { "broker" } else { "agent" }
    }
}

impl Enrolment {
    /// Joins if the agent has not yet. A join token that is left on the command line does no harm afterwards.
    pub async fn open(credentials: Credentials, state_dir: &Path, facts: Facts) -> anyhow::Result<Enrolment> {
        let Credentials { control, name, join } = credentials;
        let (path, is_broker) = (state_dir.join(FILE), facts.broker.is_some());
        let record = match (state_file::read::<Record>(&path, FILE_VERSION)?, join) {
            (Some(stored), join) if stored.credential.certificate_pem.is_some() => {
                let (folder, owner, role) = (state_dir.display(), &stored.name, stored.role());
                ensure!(
                    stored.is_broker == is_broker,
                    "{folder} belongs to the {role} {owner}; give another --state-dir"
                );
                ensure!(
                    *owner == name,
                    "{folder} belongs to the {role} {owner}; give that --name, or another --state-dir"
                );
                ensure!(
                    join.is_none_or(|join| join.ca == stored.ca),
                    "{folder} has joined another control plane than this token's; give an empty --state-dir"
                );
                let current = Record { control: control.clone(), ..stored.clone() };
                if stored.control != control {
                    state_file::write(&path, FILE_VERSION, &current)?;
                }
                current
            }
            (stored, Some(JoinToken { ca, secret })) => {
                let gate = Client::new(&control, ca, Some(secret))?;
                let (credential, unsealing_key) = match stored {
                    Some(stored) => (stored.credential, stored.unsealing_key),
                    None => (Credential::generate()?, UnsealingKey::generate()),
                };
                join_with(&gate, &path, Record { name, ca, credential, unsealing_key, is_broker, control }, facts)
                    .await?
            }
            (_, None) => {
                bail!("this agent has not joined a control plane; give --join with a token from `sqlflow agents token`")
            }
        };
        Enrolment::of(path, record)
    }

    /// Of a member that has joined, and may be running. It changes nothing.
    pub fn read(state_dir: &Path) -> anyhow::Result<Enrolment> {
        let none = || format!("no agent or broker has joined from {}", state_dir.display());
        let record = Record::of_member(state_dir)?.with_context(none)?;
        ensure!(!record.control.is_empty(), "{} has no address of a control plane; start it once", record.name);
        Enrolment::of(state_dir.join(FILE), record)
    }

    /// The name of the member that has joined from this folder.
    pub fn owner(state_dir: &Path) -> anyhow::Result<Option<String>> {
        Ok(Record::of_member(state_dir)?.map(|record| record.name))
    }

    pub fn name(&self) -> &str {
        &self.record.name
    }

    pub fn control(&self) -> &str {
        &self.record.control
    }

    pub fn role(&self) -> &'static str {
        self.record.role()
    }

    fn of(path: PathBuf, record: Record) -> anyhow::Result<Enrolment> {
        let client = Client::new(&record.control, record.ca, None)?;
        client.present(&record.credential).with_context(|| format!("{} is damaged", path.display()))?;
        Ok(Enrolment { path, record, client })
    }

    pub fn unsealing_key(&self) -> UnsealingKey {
        self.record.unsealing_key.clone()
    }

    /// With a new key. The old certificate is good until the new one is used, which is only once it is stored.
    pub async fn renew(&self) -> anyhow::Result<()> {
        let mut credential = Credential::generate()?;
        credential.certificate_pem = Some(self.client.renew(&credential.certificate_request()?).await?);
        state_file::write(&self.path, FILE_VERSION, &Record { credential: credential.clone(), ..self.record.clone() })?;
        self.client.present(&credential)
    }
}

async fn join_with(gate: &Client, path: &Path, mut record: Record, facts: Facts) -> anyhow::Result<Record> {
    state_file::write(path, FILE_VERSION, &record)?;
    let (certificate_request, sealing_key) =
        (record.credential.certificate_request()?, record.unsealing_key.sealing_key());
    let (request, mut has_warned) =
        (Join { name: record.name.clone(), certificate_request, sealing_key, facts }, false);
    record.credential.certificate_pem = loop {
        match gate.join(&request).await {
            Ok(certificate) => break Some(certificate),
            Err(fault) if fault.class != FaultClass::Transient => bail!(fault),
            Err(fault) if !std::mem::replace(&mut has_warned, true) => tracing::warn!("waiting to join: {fault}"),
            Err(_) => {}
        }
        sleep(RETRY_DELAY).await;
    };
    state_file::write(path, FILE_VERSION, &record).map(|()| record)
}
