//! The two loops that talk to the control plane.

use std::convert::Infallible;
use std::time::Duration;

use sqlflow_control::api::agent::{CERTIFICATE_EXPIRED, Orders, REVOKED, Report};
use sqlflow_control::client::Client;
use sqlflow_control::status::Fault;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Enrolment;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// Changes within this time share a report.
const REPORT_PAUSE: Duration = Duration::from_millis(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const RENEWAL_RETRY_DELAY: Duration = Duration::from_secs(30);

/// Returns when the member is revoked. `follow` is also told whether the orders are the first since a break.
pub async fn follow_orders(client: &Client, mut follow: impl FnMut(Orders, bool)) -> Fault {
    let (mut revision, mut approved, mut trouble) = (None, None, None::<Fault>);
    loop {
        match client.orders(revision.clone()).await {
            Ok(orders) => {
                let is_news = trouble.take().is_some() | (approved.replace(orders.approved) != Some(orders.approved));
                if is_news {
                    let standing = if orders.approved { "approved" } else { "waiting for `sqlflow agents approve`" };
                    tracing::info!("connected to the control plane, and {standing}");
                }
                revision = Some(orders.revision.clone());
                follow(orders, is_news);
            }
            Err(fault) if fault.code == REVOKED => {
                follow(Orders::default(), false);
                return fault;
            }
            Err(fault) => {
                if trouble.as_ref().is_none_or(|last| last.code != fault.code) {
                    tracing::warn!("pipelines go on as assigned, but {fault}");
                }
                (revision, trouble) = (None, Some(fault));
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

/// Reports each second, and whenever `board` changes. `note` is told whether the report was heard.
pub async fn report<Board>(
    enrolment: &Enrolment,
    board: &watch::Sender<Board>,
    compose: impl Fn(&Board) -> Report,
    note: impl Fn(&mut Board, &Report, bool),
) -> Infallible {
    let (mut changes, mut may_renew_at) = (board.subscribe(), Instant::now());
    loop {
        let report = compose(&changes.borrow_and_update());
        // If it fails, the poll for orders does too, and says why.
        let receipt = enrolment.client.report(&report).await;
        board.send_if_modified(|board| {
            note(board, &report, receipt.is_ok());
            false
        });
        let must_renew = receipt.map_or_else(|fault| fault.code == CERTIFICATE_EXPIRED, |it| it.must_renew_certificate);
        if must_renew && Instant::now() >= may_renew_at {
            match enrolment.renew().await {
                Ok(()) => tracing::info!("renewed this agent's certificate"),
                Err(error) => {
                    tracing::warn!("cannot renew this agent's certificate yet: {error:#}");
                    may_renew_at = Instant::now() + RENEWAL_RETRY_DELAY;
                }
            }
        }
        sleep(REPORT_PAUSE).await;
        timeout(REPORT_INTERVAL, changes.changed()).await.ok();
    }
}
