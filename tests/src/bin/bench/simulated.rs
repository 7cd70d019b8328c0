//! An agent that speaks the real protocol to the control plane, and only pretends to run its pipelines.

use std::convert::Infallible;
use std::time::Duration;

use serde_json::{Value, json};
use sqlflow_control::api::agent::{
    Achievement, Assignment, Dial, Facts, Intent, Join, Orders, PipelineReport, Plugin, RelayKey, Report, Request,
};
use sqlflow_control::client::Client;
use sqlflow_control::sealing::UnsealingKey;
use sqlflow_control::status::{Metrics, PipelineState, Progress};
use sqlflow_control::tls::Credential;
use sqlflow_control::token::JoinToken;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// As a real agent has them.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct SimulatedAgent {
    client: Client,
    facts: Facts,
}

impl SimulatedAgent {
    pub async fn join(address: &str, token: &str, name: &str) -> SimulatedAgent {
        let JoinToken { ca, secret } = token.parse().expect("a join token");
        let key = format!("{:064x}", rand::random::<u128>());
        let facts = Facts {
            host_names: vec![format!("{name}.example")],
            plugins: vec![Plugin {
                name: "postgres".into(),
                version: "1".into(),
                schemes: vec!["postgres".into()],
                manifest: None,
            }],
            broker: None,
            relay_key: Some(RelayKey::try_from(key).expect("64 digits")),
            ..Facts::default()
        };
        let mut credential = Credential::generate().expect("a key");
        let join = Join {
            name: name.to_owned(),
            certificate_request: credential.certificate_request().expect("a request"),
            sealing_key: UnsealingKey::generate().sealing_key(),
            facts: facts.clone(),
        };
        let gate = Client::new(address, ca, Some(secret)).expect("an address");
        credential.certificate_pem = Some(gate.join(&join).await.expect("a valid join"));
        let client = Client::new(address, ca, None).expect("an address");
        client.present(&credential).expect("a certificate");
        SimulatedAgent { client, facts }
    }

    pub async fn run(self) -> Infallible {
        let (orders, mut news) = watch::channel(Orders::default());
        let follow = async {
            loop {
                let known = orders.borrow().revision.clone();
                match self.client.orders(Some(known)).await {
                    Ok(new) => drop(orders.send_replace(new)),
                    Err(_) => sleep(RETRY_DELAY).await,
                }
            }
        };
        let report = async {
            loop {
                let report = self.report(&news.borrow_and_update());
                self.client.report(&report).await.ok();
                timeout(REPORT_INTERVAL, news.changed()).await.ok();
            }
        };
        tokio::select! {
            never = follow => never,
            never = report => never,
        }
    }

    fn report(&self, orders: &Orders) -> Report {
        let answer = |request: &Request| match request {
            Request::Verify { hosts, .. } => {
                json!([Dial { host: hosts[0].clone(), has_answered: true, failure: None }])
            }
            Request::Reach { .. } => json!(Achievement::default()),
            _ => Value::Null,
        };
        Report {
            facts: self.facts.clone(),
            pipelines: orders.assignments.pipelines.iter().map(|(name, it)| (name.clone(), obey(it))).collect(),
            answers: orders.requests.iter().map(|(id, request)| (*id, Ok(answer(request)))).collect(),
            ..Report::default()
        }
    }
}

fn obey(assignment: &Assignment) -> PipelineReport {
    let mut report = PipelineReport::new(assignment.generation);
    if let Some(capture) = assignment.capture.as_ref().filter(|_| assignment.intent == Intent::Run) {
        let metrics =
            Metrics { changes_applied: rand::random(), rows_per_second: rand::random(), ..Metrics::default() };
        let progress = Progress { state: PipelineState::Streaming, metrics, ..Progress::default() };
        report.targets = capture.routes.iter().map(|(name, (it, _))| (name.clone(), (*it, progress.clone()))).collect();
        report.lineage = Some("simulated".into());
    }
    report
}
