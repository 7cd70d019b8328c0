//! How an agent joins a control plane, and what it remembers of that.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use sqlflow_control::api::agent::{Join, RelayKey};
use sqlflow_control::client::Client;
use sqlflow_control::spec::check_name;
use sqlflow_control::status::FaultClass;
use sqlflow_control::token::{JoinToken, Token};
use sqlflow_control::{CaPin, state_file};
use sqlflow_relay::identity::Identity;
use tokio::time::sleep;

use super::listener::host_name;

const FILE: &str = "enrolment.json";
const FILE_VERSION: u32 = 1;
const RETRY_DELAY: Duration = Duration::from_secs(2);

pub struct Credentials {
    /// The control plane's address.
    pub control: String,
    pub name: String,
    pub join: Option<JoinToken>,
}

/// Written before the control plane is asked, so that a join whose reply was lost can be repeated.
#[derive(Serialize, Deserialize)]
struct Enrolment {
    name: String,
    ca: CaPin,
    token: Token,
    is_confirmed: bool,
}

/// Joins if the agent has not yet. A join token that is left on the command line does no harm afterwards.
pub async fn client(credentials: Credentials, state_dir: &Path, identity: &Identity) -> anyhow::Result<Client> {
    let Credentials { control, name, join } = credentials;
    check_name(&name).context("--name is not valid")?;
    let path = state_dir.join(FILE);
    let stored: Option<Enrolment> = state_file::read(&path, FILE_VERSION)?;
    if let Some(stored) = stored.as_ref().filter(|stored| stored.is_confirmed) {
        let (folder, owner) = (state_dir.display(), &stored.name);
        ensure!(*owner == name, "{folder} belongs to the agent {owner}; give that --name, or another --state-dir");
        ensure!(
            join.is_none_or(|join| join.ca == stored.ca),
            "{folder} has joined another control plane than this token's; give an empty --state-dir"
        );
        return Client::new(&control, stored.ca, stored.token.clone());
    }

    let Some(JoinToken { ca, secret }) = join else {
        bail!("this agent has not joined a control plane; give --join with a token from `sqlflow agents token`")
    };
    let gate = Client::new(&control, ca, secret)?;
    let token = stored.filter(|stored| stored.ca == ca).map_or_else(Token::generate, |stored| stored.token);
    let mut enrolment = Enrolment { name: name.clone(), ca, token: token.clone(), is_confirmed: false };
    state_file::write(&path, FILE_VERSION, &enrolment)?;

    let request = Join { name, token, key: RelayKey(identity.fingerprint()), host_name: host_name() };
    let mut has_warned = false;
    while let Err(fault) = gate.join(&request).await {
        ensure!(fault.class == FaultClass::Transient, fault);
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!("waiting to join: {fault}");
        }
        sleep(RETRY_DELAY).await;
    }
    enrolment.is_confirmed = true;
    state_file::write(&path, FILE_VERSION, &enrolment)?;
    Client::new(&control, ca, enrolment.token)
}
