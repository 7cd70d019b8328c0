//! The two loops that talk to the control plane.

use std::convert::Infallible;
use std::time::Duration;

use sqlflow_control::api::agent::{CERTIFICATE_EXPIRED, Orders, REVOKED, Report};
use sqlflow_control::client::Client;
use sqlflow_control::status::Fault;
use tokio::time::{Instant, sleep, timeout};

use super::board::Board;
use super::crew::Crew;
use super::enrolment::Enrolment;
use super::{Agent, facts};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// Changes within this time share a report.
const REPORT_PAUSE: Duration = Duration::from_millis(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const RENEWAL_RETRY_DELAY: Duration = Duration::from_secs(30);

/// Returns when the agent is revoked.
pub async fn follow_orders(client: &Client, crew: &mut Crew) -> Fault {
    let (mut revision, mut approved, mut trouble) = (None, None, None::<Fault>);
    loop {
        match client.orders(revision.clone()).await {
            Ok(orders) => {
                if trouble.take().is_some() | (approved.replace(orders.approved) != Some(orders.approved)) {
                    let standing = if orders.approved { "approved" } else { "waiting for `sqlflow agents approve`" };
                    tracing::info!("connected to the control plane, and {standing}");
                    // It may have been restarted, and know nothing of this agent's work.
                    crew.agent.board.send_modify(|_| ());
                }
                revision = Some(orders.revision.clone());
                crew.follow(orders);
            }
            Err(fault) if fault.code == REVOKED => {
                crew.follow(Orders::default());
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

pub async fn report(enrolment: &Enrolment, agent: &Agent) -> Infallible {
    let (mut board, mut may_renew_at) = (agent.board.subscribe(), Instant::now());
    loop {
        let report = compose(agent, &board.borrow_and_update());
        // If it fails, the poll for orders does too, and says why.
        let receipt = enrolment.client.report(&report).await;
        agent.board.send_if_modified(|board| {
            board.reaches_control = receipt.is_ok();
            false
        });
        if receipt.is_ok() {
            agent.site.journal.forget(&report.events);
        }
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
        timeout(REPORT_INTERVAL, board.changed()).await.ok();
    }
}

fn compose(agent: &Agent, board: &Board) -> Report {
    Report {
        facts: facts::gather(&agent.site, &agent.advertised, board.identity.as_ref()),
        memory_free_bytes: agent.site.memory.free_bytes(),
        pipelines: board.pipelines.iter().map(|(name, work)| (name.clone(), work.report())).collect(),
        answers: board.answers.clone(),
        events: agent.site.journal.untold(),
    }
}
