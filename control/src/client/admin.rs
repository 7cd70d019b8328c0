//! The calls of an operator. The OpenAPI document describes each.

use base64::prelude::*;
use reqwest::Method;

use super::Client;
use crate::api::admin::*;
use crate::plugin::{Manifest, Signature};
use crate::spec::{PipelineName, PipelineSpec, SourceSpec, TargetSpec};
use crate::status::{Event, Fault};

type Reply<T> = Result<T, Fault>;

impl Client {
    pub async fn issue_join_token(&self, valid_seconds: u64) -> Reply<IssuedToken> {
        self.send(Method::POST, &["join-tokens"], &JoinTokenRequest { valid_seconds }).await
    }

    pub async fn agents(&self) -> Reply<Vec<AgentInfo>> {
        self.get(&["agents"]).await
    }

    pub async fn agent(&self, name: &str) -> Reply<AgentInfo> {
        self.get(&["agents", name]).await
    }

    pub async fn approve(&self, agent: &str) -> Reply<AgentInfo> {
        self.act(Method::POST, &["agents", agent, "approve"]).await
    }

    pub async fn revoke(&self, agent: &str) -> Reply<AgentInfo> {
        self.act(Method::POST, &["agents", agent, "revoke"]).await
    }

    pub async fn forget_agent(&self, agent: &str) -> Reply<()> {
        self.act(Method::DELETE, &["agents", agent]).await
    }

    pub async fn link_standby(&self, standby: &str, primary: String) -> Reply<StandbyLink> {
        self.send(Method::PUT, &["agents", standby, "standby"], &StandbyRequest { primary }).await
    }

    pub async fn unlink_standby(&self, standby: &str) -> Reply<AgentInfo> {
        self.act(Method::DELETE, &["agents", standby, "standby"]).await
    }

    pub async fn hand_back(&self, standby: &str) -> Reply<Vec<PipelineName>> {
        self.act(Method::POST, &["agents", standby, "standby", "hand-back"]).await
    }

    pub async fn plugins(&self) -> Reply<Vec<PluginInfo>> {
        self.get(&["plugins"]).await
    }

    pub async fn publish(&self, manifest: Manifest, signature: Signature, component: &[u8]) -> Reply<PluginInfo> {
        let publication = Publication { manifest, signature, component: BASE64_STANDARD.encode(component) };
        let Manifest { name, version, .. } = &publication.manifest;
        self.send(Method::PUT, &["plugins", name, version], &publication).await
    }

    pub async fn approve_plugin(&self, name: &str, version: &str) -> Reply<PluginInfo> {
        self.act(Method::POST, &["plugins", name, version, "approve"]).await
    }

    pub async fn remove_plugin(&self, name: &str, version: &str) -> Reply<()> {
        self.act(Method::DELETE, &["plugins", name, version]).await
    }

    pub async fn upgrade(&self, pipeline: &PipelineName, plugin: &str, version: Option<String>) -> Reply<Outcome> {
        self.send(Method::PUT, &["pipelines", pipeline.as_str(), "plugins", plugin], &UpgradeRequest { version }).await
    }

    pub async fn roll_back(&self, pipeline: &PipelineName, plugin: &str) -> Reply<Outcome> {
        self.act(Method::POST, &["pipelines", pipeline.as_str(), "plugins", plugin, "rollback"]).await
    }

    pub async fn test_connection(&self, agent: &str, request: &ConnectionRequest) -> Reply<Connected> {
        self.send(Method::POST, &["agents", agent, "test-connection"], request).await
    }

    pub async fn list_tables(&self, agent: &str, source: &SourceSpec) -> Reply<Vec<TableInfo>> {
        self.send(Method::POST, &["agents", agent, "list-tables"], source).await
    }

    pub async fn brokers_of(&self, pipeline: &PipelineName) -> Reply<BrokerList> {
        self.get(&["pipelines", pipeline.as_str(), "brokers"]).await
    }

    pub async fn brokers_for(&self, agent: &str, source: &SourceSpec) -> Reply<BrokerList> {
        self.send(Method::POST, &["agents", agent, "list-brokers"], source).await
    }

    pub async fn link_broker(&self, pipeline: &PipelineName, broker: &str) -> Reply<Outcome> {
        self.act(Method::PUT, &["pipelines", pipeline.as_str(), "brokers", broker]).await
    }

    pub async fn unlink_broker(&self, pipeline: &PipelineName, broker: &str) -> Reply<Outcome> {
        self.act(Method::DELETE, &["pipelines", pipeline.as_str(), "brokers", broker]).await
    }

    pub async fn pairings(&self) -> Reply<Vec<PairingInfo>> {
        self.get(&["pairings"]).await
    }

    pub async fn pairing(&self, capture: &str, apply: &str) -> Reply<PairingInfo> {
        self.get(&["pairings", capture, apply]).await
    }

    pub async fn pair(&self, capture: &str, apply: &str, request: &PairRequest) -> Reply<PairingInfo> {
        self.send(Method::PUT, &["pairings", capture, apply], request).await
    }

    pub async fn verify_pairing(&self, capture: &str, apply: &str) -> Reply<PairingInfo> {
        self.act(Method::POST, &["pairings", capture, apply, "verify"]).await
    }

    pub async fn unpair(&self, capture: &str, apply: &str) -> Reply<PairingInfo> {
        self.act(Method::DELETE, &["pairings", capture, apply]).await
    }

    pub async fn pipelines(&self) -> Reply<Vec<PipelineStatus>> {
        self.get(&["pipelines"]).await
    }

    pub async fn status(&self, name: &PipelineName) -> Reply<PipelineStatus> {
        self.get(&["pipelines", name.as_str()]).await
    }

    pub async fn events(&self, name: &PipelineName, page: Page) -> Reply<Vec<Event>> {
        self.call(Method::GET, &["pipelines", name.as_str(), "events"], |request| request.query(&page)).await
    }

    pub async fn check(&self, spec: &PipelineSpec) -> Reply<Checkup> {
        self.send(Method::POST, &["pipelines", spec.name.as_str(), "check"], spec).await
    }

    pub async fn apply(&self, spec: &PipelineSpec) -> Reply<Outcome> {
        self.send(Method::PUT, &["pipelines", spec.name.as_str()], spec).await
    }

    pub async fn start(&self, name: &PipelineName) -> Reply<Outcome> {
        self.act(Method::POST, &["pipelines", name.as_str(), "start"]).await
    }

    pub async fn pause(&self, name: &PipelineName) -> Reply<Outcome> {
        self.act(Method::POST, &["pipelines", name.as_str(), "pause"]).await
    }

    pub async fn wait(&self, name: &PipelineName, wait: &WaitRequest) -> Reply<Outcome> {
        self.call(Method::GET, &["pipelines", name.as_str(), "wait"], |request| request.query(wait)).await
    }

    pub async fn verify(&self, name: &PipelineName, request: &VerifyRequest) -> Reply<Verified> {
        self.send(Method::POST, &["pipelines", name.as_str(), "verify"], request).await
    }

    pub async fn reload(&self, name: &PipelineName, request: &ReloadRequest) -> Reply<Outcome> {
        self.send(Method::POST, &["pipelines", name.as_str(), "reload"], request).await
    }

    pub async fn skip(&self, name: &PipelineName, query: SkipRequest) -> Reply<Outcome> {
        self.call(Method::POST, &["pipelines", name.as_str(), "skip"], |request| request.query(&query)).await
    }

    pub async fn cutover(&self, name: &PipelineName, query: CutoverRequest) -> Reply<Outcome> {
        self.call(Method::POST, &["pipelines", name.as_str(), "cutover"], |request| request.query(&query)).await
    }

    pub async fn delete(&self, name: &PipelineName, force: bool) -> Reply<Deleted> {
        self.call(Method::DELETE, &["pipelines", name.as_str()], |request| request.query(&DeleteRequest { force }))
            .await
    }

    pub async fn set_target(&self, name: &PipelineName, target: &TargetSpec) -> Reply<Outcome> {
        self.send(Method::PUT, &["pipelines", name.as_str(), "targets", &target.name], target).await
    }

    pub async fn remove_target(&self, name: &PipelineName, target: &str, force: bool) -> Reply<Outcome> {
        let path = ["pipelines", name.as_str(), "targets", target];
        self.call(Method::DELETE, &path, |request| request.query(&DeleteRequest { force })).await
    }

    pub async fn log_in(&self, login: &Login) -> Reply<IssuedToken> {
        self.send(Method::POST, &["login"], login).await
    }

    pub async fn log_out(&self) -> Reply<()> {
        self.act(Method::DELETE, &["session"]).await
    }

    pub async fn change_password(&self, change: &PasswordChange) -> Reply<()> {
        self.send(Method::POST, &["session", "password"], change).await
    }

    pub async fn users(&self) -> Reply<Vec<UserInfo>> {
        self.get(&["users"]).await
    }

    pub async fn set_user(&self, name: &str, request: &UserRequest) -> Reply<UserInfo> {
        self.send(Method::PUT, &["users", name], request).await
    }

    pub async fn remove_user(&self, name: &str) -> Reply<()> {
        self.act(Method::DELETE, &["users", name]).await
    }

    pub async fn api_tokens(&self) -> Reply<Vec<ApiTokenInfo>> {
        self.get(&["api-tokens"]).await
    }

    pub async fn create_api_token(&self, name: &str, request: &ApiTokenRequest) -> Reply<IssuedToken> {
        self.send(Method::PUT, &["api-tokens", name], request).await
    }

    pub async fn revoke_api_token(&self, name: &str) -> Reply<()> {
        self.act(Method::DELETE, &["api-tokens", name]).await
    }

    pub async fn audit(&self, page: Page) -> Reply<Vec<AuditEntry>> {
        self.call(Method::GET, &["audit"], |request| request.query(&page)).await
    }

    pub async fn webhooks(&self) -> Reply<Vec<WebhookInfo>> {
        self.get(&["webhooks"]).await
    }

    pub async fn set_webhook(&self, name: &str, request: &WebhookRequest) -> Reply<WebhookInfo> {
        self.send(Method::PUT, &["webhooks", name], request).await
    }

    pub async fn test_webhook(&self, name: &str) -> Reply<()> {
        self.act(Method::POST, &["webhooks", name, "test"]).await
    }

    pub async fn remove_webhook(&self, name: &str) -> Reply<()> {
        self.act(Method::DELETE, &["webhooks", name]).await
    }
}
