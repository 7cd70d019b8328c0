//! Webhooks, and the delivery of their notices. Each is delivered at least once, and by one control plane at a time.

mod alerts;

use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::access::no_such;
use super::plane::Plane;
use super::records::{Alert, Webhook};
use super::store::State;
use crate::api::admin::{AlertKind, Notice, WebhookInfo, WebhookRequest};
use crate::spec::check_name;
use crate::status::Fault;
use crate::time::Timestamp;

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DELIVERIES: usize = 16;
const MAX_RETRY_SECONDS: u64 = 300;
/// After this many, trouble that is over is no longer told.
const MAX_TRIES: u32 = 20;
const MAX_WEBHOOKS: usize = 32;

#[derive(Clone)]
pub struct WebhookClient(reqwest::Client);

pub struct Delivery {
    alert: String,
    url: String,
    notice: Notice,
}

impl WebhookClient {
    pub fn new() -> reqwest::Result<WebhookClient> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = rustls::ClientConfig::builder_with_provider(sqlflow_relay::crypto::provider());
        let tls = tls.with_safe_default_protocol_versions().expect("ring supports them").with_root_certificates(roots);
        let builder = reqwest::Client::builder().use_preconfigured_tls(tls.with_no_client_auth());
        builder.redirect(reqwest::redirect::Policy::none()).timeout(DELIVERY_TIMEOUT).build().map(WebhookClient)
    }

    /// Neither the URL nor the reply's body gets into the error.
    async fn post(&self, url: &str, notice: &Notice) -> Result<(), String> {
        match self.0.post(url).json(notice).send().await {
            Ok(reply) if reply.status().is_success() => Ok(()),
            Ok(reply) => Err(format!("it answered {}", reply.status())),
            Err(error) => Err(anyhow::Error::from(error.without_url()).root_cause().to_string()),
        }
    }
}

impl Plane {
    pub fn webhooks(&self) -> Vec<WebhookInfo> {
        let state = self.store.state();
        state.webhooks.iter().map(|(name, webhook)| describe(&state, name, webhook)).collect()
    }

    pub async fn set_webhook(&self, name: &str, request: WebhookRequest) -> Result<WebhookInfo, Fault> {
        check_name(name).map_err(Fault::bad_request)?;
        let WebhookRequest { url, lag_seconds, retained_log_bytes } = request;
        let url = Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| Fault::bad_request("a webhook's URL starts with https:// or http://"))?;
        let webhook = Webhook { url: url.into(), lag_seconds, retained_log_bytes };
        let set = |state: &mut State| {
            state.webhooks.insert(name, webhook.clone());
            if state.webhooks.values().count() > MAX_WEBHOOKS {
                return Err(Fault::bad_request(format!("there can be {MAX_WEBHOOKS} webhooks")));
            }
            state
                .alerts
                .update(|it| it.webhook == name && it.trouble.is_some(), |it| it.next_try_at = Timestamp::now());
            Ok(describe(state, name, &webhook))
        };
        self.store.edit(set).await
    }

    pub async fn remove_webhook(&self, name: &str) -> Result<(), Fault> {
        let remove = |state: &mut State| {
            state.alerts.retain(|alert| alert.webhook != name);
            state.webhooks.remove(name).map(drop).ok_or_else(|| no_such("webhook", name))
        };
        self.store.edit(remove).await
    }

    pub async fn test_webhook(&self, name: &str) -> Result<(), Fault> {
        let url = self.store.state().webhooks.get(name).ok_or_else(|| no_such("webhook", name))?.url.clone();
        let text = "SQLFlow: this is a test.".to_owned();
        let notice = Notice {
            kind: AlertKind::Test,
            pipeline: None,
            is_resolved: false,
            at: Timestamp::now(),
            code: None,
            text,
        };
        let failed = |why| Fault::transient("webhook-failed", format!("webhook {name} cannot be told: {why}"));
        self.webhook_client.post(&url, &notice).await.map_err(failed)
    }

    pub async fn deliver(self: Arc<Self>, Delivery { alert: name, url, notice }: Delivery) {
        let outcome = self.webhook_client.post(&url, &notice).await;
        let record = |state: &mut State| {
            let Some(alert) = state.alerts.get_mut(&name) else { return Ok(()) };
            alert.failed_tries = if outcome.is_ok() { 0 } else { alert.failed_tries + 1 };
            let wait = 2u64.saturating_pow(alert.failed_tries).min(MAX_RETRY_SECONDS + 1) - 1;
            (alert.trouble, alert.next_try_at) = (outcome.clone().err(), Timestamp::now() + Duration::from_secs(wait));
            alert.is_told |= outcome.is_ok();
            if (outcome.is_ok() && notice.is_resolved) || (alert.ended_at.is_some() && alert.failed_tries >= MAX_TRIES)
            {
                state.alerts.remove(&name);
            }
            Ok(())
        };
        let stored = self.store.edit(record).await.map_err(|fault| fault.message);
        if let Err(why) = outcome.and(stored) {
            tracing::warn!(alert = name, "a webhook will be told again: {why}");
        }
    }
}

impl State {
    /// Gives the notices that are due, and keeps other control planes off them for as long as a delivery may take.
    pub fn take_due_alerts(&mut self, under_way: usize) -> Vec<Delivery> {
        let delivery = |(name, alert): (&str, &Alert)| {
            let notice =
                if alert.is_told { alerts::resolution(&alert.notice, alert.ended_at?) } else { alert.notice.clone() };
            Some(Delivery { alert: name.to_owned(), url: self.webhooks.get(&alert.webhook)?.url.clone(), notice })
        };
        let due = self.alerts.iter().filter(|(_, alert)| alert.next_try_at.has_passed()).filter_map(delivery);
        let due: Vec<_> = due.take(MAX_DELIVERIES.saturating_sub(under_way)).collect();
        for delivery in &due {
            self.alerts
                .get_mut(&delivery.alert)
                .into_iter()
                .for_each(|it| it.next_try_at = Timestamp::now() + 2 * DELIVERY_TIMEOUT);
        }
        due
    }
}

fn describe(state: &State, name: &str, webhook: &Webhook) -> WebhookInfo {
    WebhookInfo {
        name: name.to_owned(),
        origin: Url::parse(&webhook.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default(),
        lag_seconds: webhook.lag_seconds,
        retained_log_bytes: webhook.retained_log_bytes,
        trouble: state.alerts.values().filter(|alert| alert.webhook == name).find_map(|alert| alert.trouble.clone()),
    }
}
