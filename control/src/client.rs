//! The HTTPS client that commands and agents share.

use std::time::Duration;

use anyhow::anyhow;
use reqwest::{Method, RequestBuilder, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::api::admin::{
    AgentInfo, DeleteRequest, Deleted, IssuedToken, Outcome, PairRequest, PairingInfo, PipelineStatus, TokenRequest,
    Until, WaitRequest,
};
use crate::api::agent::{Join, Orders, POLL_TIME, Poll, Report};
use crate::spec::{PipelineName, PipelineSpec};
use crate::status::Fault;
use crate::tls::{CaPin, NOT_PINNED};
use crate::token::Token;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For calls that wait for nothing. The others take as long as their work, and TCP keepalive finds a dead server.
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// Shorter than the time after which the server closes an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    address: Url,
    token: Token,
}

impl Client {
    pub fn new(address: &str, ca: CaPin, token: Token) -> anyhow::Result<Client> {
        let address =
            (Url::parse(address).ok().filter(|url| url.scheme() == "https" && url.authority().find('@').is_none()))
                .ok_or_else(|| anyhow!("write the control plane's address as https://HOST:PORT"))?;
        let http = reqwest::Client::builder()
            .use_preconfigured_tls(ca.client_config()?)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build()?;
        Ok(Client { http, address, token })
    }

    pub async fn issue_token(&self, valid_for: Duration) -> Result<IssuedToken, Fault> {
        self.post(&["tokens"], &TokenRequest { valid_seconds: valid_for.as_secs() }).await
    }

    pub async fn agents(&self) -> Result<Vec<AgentInfo>, Fault> {
        self.get(&["agents"]).await
    }

    pub async fn approve(&self, agent: &str) -> Result<AgentInfo, Fault> {
        self.post(&["agents", agent, "approve"], &()).await
    }

    pub async fn revoke(&self, agent: &str) -> Result<AgentInfo, Fault> {
        self.post(&["agents", agent, "revoke"], &()).await
    }

    pub async fn pair(&self, request: &PairRequest) -> Result<PairingInfo, Fault> {
        self.post(&["pairings"], request).await
    }

    pub async fn pairings(&self) -> Result<Vec<PairingInfo>, Fault> {
        self.get(&["pairings"]).await
    }

    pub async fn apply(&self, spec: &PipelineSpec) -> Result<Outcome, Fault> {
        self.post(&["pipelines"], spec).await
    }

    pub async fn pipelines(&self) -> Result<Vec<PipelineStatus>, Fault> {
        self.get(&["pipelines"]).await
    }

    pub async fn status(&self, name: &PipelineName) -> Result<PipelineStatus, Fault> {
        self.get(&["pipelines", name.as_str()]).await
    }

    pub async fn start(&self, name: &PipelineName) -> Result<Outcome, Fault> {
        self.post(&["pipelines", name.as_str(), "start"], &()).await
    }

    pub async fn pause(&self, name: &PipelineName) -> Result<Outcome, Fault> {
        self.post(&["pipelines", name.as_str(), "pause"], &()).await
    }

    pub async fn wait(&self, name: &PipelineName, until: Until) -> Result<Outcome, Fault> {
        self.post(&["pipelines", name.as_str(), "wait"], &WaitRequest { until }).await
    }

    pub async fn cutover(&self, name: &PipelineName) -> Result<Outcome, Fault> {
        self.post(&["pipelines", name.as_str(), "cutover"], &()).await
    }

    pub async fn delete(&self, name: &PipelineName, force: bool) -> Result<Deleted, Fault> {
        self.post(&["pipelines", name.as_str(), "delete"], &DeleteRequest { force }).await
    }

    /// For a client made with a join token's secret.
    pub async fn join(&self, join: &Join) -> Result<(), Fault> {
        self.send(self.request(Method::POST, &["agent", "join"]).json(join).timeout(REPLY_TIMEOUT)).await
    }

    /// Returns when the orders are not those of the `known` revision, or after [`POLL_TIME`].
    pub async fn orders(&self, known: Option<String>) -> Result<Orders, Fault> {
        let request = self.request(Method::POST, &["agent", "orders"]).json(&Poll { known });
        self.send(request.timeout(POLL_TIME + REPLY_TIMEOUT)).await
    }

    pub async fn report(&self, report: &Report) -> Result<(), Fault> {
        self.send(self.request(Method::POST, &["agent", "report"]).json(report).timeout(REPLY_TIMEOUT)).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Fault> {
        self.send(self.request(Method::GET, path).timeout(REPLY_TIMEOUT)).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Fault> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.address.clone();
        url.path_segments_mut().expect("an https URL has a path").clear().push("v1").extend(path);
        self.http.request(method, url).bearer_auth(&self.token.0)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Fault> {
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        let body = response.bytes().await.map_err(|error| self.unreachable(error))?;
        let reply = if status.is_success() {
            serde_json::from_slice(&body).map(Ok)
        } else {
            serde_json::from_slice(&body).map(Err)
        };
        reply.unwrap_or_else(|_| {
            Err(Fault::needs_operator("bad-reply", format!("the control plane's reply ({status}) is not understood"))
                .with_advice("Run the same version of SQLFlow here and on the control plane."))
        })
    }

    fn unreachable(&self, error: reqwest::Error) -> Fault {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        let address = self.address.origin().ascii_serialization();
        if cause.contains(NOT_PINNED) {
            Fault::needs_operator("wrong-control-plane", format!("{address} is another control plane: {NOT_PINNED}"))
                .with_advice("Check the address, and that the token or context came from that control plane.")
        } else {
            Fault::transient("control-unreachable", format!("cannot reach the control plane at {address}: {cause}"))
                .with_advice("Check the address, and that `sqlflow control` is running.")
        }
    }
}
