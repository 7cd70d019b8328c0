//! The calls of an agent.

use reqwest::Method;

use super::{Client, REPLY_TIMEOUT};
use crate::api::agent::{Join, Orders, POLL_TIME, Poll, Receipt, Report};
use crate::status::Fault;

impl Client {
    /// For a client made with a join token's secret. Gives the certificate.
    pub async fn join(&self, join: &Join) -> Result<String, Fault> {
        self.call(Method::POST, &["agent", "join"], |request| request.json(join).timeout(REPLY_TIMEOUT)).await
    }

    pub async fn renew(&self, certificate_request: &str) -> Result<String, Fault> {
        let finish = |request: reqwest::RequestBuilder| request.json(certificate_request).timeout(REPLY_TIMEOUT);
        self.call(Method::POST, &["agent", "certificate"], finish).await
    }

    /// Returns when the orders are not those of the `known` revision, or after [`POLL_TIME`].
    pub async fn orders(&self, known: Option<String>) -> Result<Orders, Fault> {
        let (poll, mut current) = (Poll { known }, self.current.subscribe());
        loop {
            let finish = |request: reqwest::RequestBuilder| request.json(&poll).timeout(POLL_TIME + REPLY_TIMEOUT);
            tokio::select! {
                biased;
                orders = self.call(Method::POST, &["agent", "orders"], finish) => return orders,
                // A report finds a dead control plane sooner than a poll does.
                _ = current.changed() => tokio::time::sleep(std::time::Duration::from_millis(200)).await,
            }
        }
    }

    pub async fn report(&self, report: &Report) -> Result<Receipt, Fault> {
        self.call(Method::POST, &["agent", "report"], |request| request.json(report).timeout(REPLY_TIMEOUT)).await
    }
}
