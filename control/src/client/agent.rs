//! The calls of an agent.

use std::time::Duration;

use base64::prelude::*;
use reqwest::Method;

use super::{Client, REPLY_TIMEOUT};
use crate::api::agent::{Join, Orders, POLL_TIME, PieceRequest, Poll, Receipt, Report};
use crate::plugin::{MAX_COMPONENT_BYTES, Release, bad_plugin};
use crate::status::Fault;

/// A piece has 1 MiB, and the link may be thin.
const PIECE_TIMEOUT: Duration = Duration::from_secs(300);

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
                _ = current.changed() => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    /// Downloads a component. The caller checks its digest, since the store's copy may not be what was published.
    pub async fn component(&self, release: &Release) -> Result<Vec<u8>, Fault> {
        let (mut component, mut asked) = (Vec::new(), PieceRequest { digest: release.digest, place: 0 });
        while (component.len() as u64) < release.bytes.min(MAX_COMPONENT_BYTES) {
            let finish = |request: reqwest::RequestBuilder| request.json(&asked).timeout(PIECE_TIMEOUT);
            let piece: String = self.call(Method::POST, &["agent", "plugin"], finish).await?;
            let piece = BASE64_STANDARD.decode(piece).ok().filter(|piece| !piece.is_empty());
            component.extend(piece.ok_or_else(|| bad_plugin(release.manifest.label(), "its stored copy is damaged"))?);
            asked.place += 1;
        }
        Ok(component)
    }

    pub async fn report(&self, report: &Report) -> Result<Receipt, Fault> {
        self.call(Method::POST, &["agent", "report"], |request| request.json(report).timeout(REPLY_TIMEOUT)).await
    }
}
