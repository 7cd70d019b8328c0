//! The HTTPS client that commands and agents share.

mod admin;
mod agent;

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use reqwest::{Method, RequestBuilder, StatusCode, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use url::Url;

use crate::api::agent::{PROTOCOL, PROTOCOL_HEADER};
use crate::status::Fault;
use crate::tls::{CaPin, Credential, NOT_PINNED};
use crate::token::Token;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// For calls that wait for nothing. The others take as long as their work, and TCP keepalive finds a dead server.
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// Shorter than the time after which the server closes an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Client {
    http: watch::Sender<reqwest::Client>,
    addresses: Arc<[Url]>,
    /// The place of the address in use.
    current: watch::Sender<usize>,
    ca: CaPin,
    token: Option<Token>,
}

impl Client {
    /// `addresses` are separated by commas. When one fails, the next is used.
    pub fn new(addresses: &str, ca: CaPin, token: Option<Token>) -> anyhow::Result<Client> {
        let addresses = Client::parse_addresses(addresses)?;
        Ok(Client { http: watch::Sender::new(http(ca, None)?), addresses, current: watch::Sender::new(0), ca, token })
    }

    pub fn parse_addresses(addresses: &str) -> anyhow::Result<Arc<[Url]>> {
        let parse = |address: &str| {
            Url::parse(address.trim()).ok().filter(|url| url.scheme() == "https" && !url.authority().contains('@'))
        };
        let addresses = addresses.split(',').map(parse).collect::<Option<_>>();
        addresses.ok_or_else(|| anyhow!("write the control plane's address as https://HOST:PORT"))
    }

    /// For this client and its clones, from the next call on.
    pub fn present(&self, credential: &Credential) -> anyhow::Result<()> {
        http(self.ca, Some(credential)).map(|http| drop(self.http.send_replace(http)))
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Fault> {
        self.call(Method::GET, path, |request| request.timeout(REPLY_TIMEOUT)).await
    }

    async fn act<T: DeserializeOwned>(&self, method: Method, path: &[&str]) -> Result<T, Fault> {
        self.call(method, path, |request| request).await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Fault> {
        self.call(method, path, |request| request.json(body)).await
    }

    /// Tries another address only if the request changes nothing, or has surely not been carried out.
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, Fault> {
        let mut untried = self.addresses.len();
        loop {
            let place = *self.current.borrow();
            let mut url = self.addresses[place].clone();
            url.path_segments_mut().expect("an https URL has a path").clear().push("v1").extend(path);
            let request = self.http.borrow().request(method.clone(), url).header(PROTOCOL_HEADER, PROTOCOL);
            let request = self.token.iter().fold(request, |request, token| request.bearer_auth(&token.0));
            let exchange = async {
                let response = finish(request).send().await?;
                Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
            };
            let (outcome, may_repeat) = match exchange.await {
                Ok((status @ StatusCode::SERVICE_UNAVAILABLE, body)) => (decode(status, &body), true),
                Ok((status, body)) => return decode(status, &body),
                Err(error) => {
                    let may_repeat = error.is_connect() || method == Method::GET;
                    (Err(unreachable(&self.addresses[place], error)), may_repeat)
                }
            };
            let next = (place + 1) % self.addresses.len();
            self.current.send_if_modified(|current| *current == place && std::mem::replace(current, next) != next);
            untried -= 1;
            if untried == 0 || !may_repeat {
                return outcome;
            }
        }
    }
}

fn http(ca: CaPin, credential: Option<&Credential>) -> anyhow::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().use_preconfigured_tls(ca.client_config(credential)?).no_proxy();
    Ok(builder
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build()?)
}

fn decode<T: DeserializeOwned>(status: StatusCode, body: &[u8]) -> Result<T, Fault> {
    let reply =
        if status.is_success() { serde_json::from_slice(body).map(Ok) } else { serde_json::from_slice(body).map(Err) };
    reply.unwrap_or_else(|_| {
        Err(Fault::needs_operator("bad-reply", format!("the control plane's reply ({status}) is not understood"))
            .with_advice("Run the same version of SQLFlow here and on the control plane."))
    })
}

fn unreachable(address: &Url, error: reqwest::Error) -> Fault {
    let cause = anyhow::Error::from(error).root_cause().to_string();
    // rustls adds a link to its own manual.
    let cause = cause.split(": https://docs.rs").next().unwrap_or_default();
    let address = address.origin().ascii_serialization();
    if cause.contains(NOT_PINNED) {
        Fault::needs_operator("wrong-control-plane", format!("{address} is another control plane: {NOT_PINNED}"))
            .with_advice("Check the address, and that the token or context came from that control plane.")
    } else {
        Fault::transient("control-unreachable", format!("cannot reach the control plane at {address}: {cause}"))
            .with_advice("Check the address, and that `sqlflow control` is running.")
    }
}
