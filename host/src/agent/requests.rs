//! Answers what the control plane asks on an operator's behalf.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sqlflow_control::api::agent::{Answer, Listen, Request, RequestId};
use sqlflow_control::status::Fault;
use sqlflow_relay::identity::Fingerprint;
use sqlflow_relay::net::{DialError, Purpose, dial};

use super::board::{Board, Work};
use super::{Agent, listener};

/// `listen` is from the same orders as the request.
pub async fn answer(agent: Arc<Agent>, id: RequestId, request: Request, listen: Option<Listen>) {
    let answer = match request {
        Request::Listening => {
            let outcome = |board: &Board| board.listener.clone().filter(|(tried, _)| Some(tried) == listen.as_ref());
            until(&agent, outcome).await.1.map(|()| listener::own_hosts())
        }
        Request::Verify { peer, hosts, port } => verify(&agent, peer.0, &hosts, port).await,
        Request::Reach { pipeline, generation, goal } => {
            let capture = |board: &Board| match board.pipelines.get(&pipeline)? {
                (current, Work::Capture(capture)) if *current == generation => Some(capture.clone()),
                _ => None,
            };
            until(&agent, capture).await.reach(goal).await
        }
    };
    agent.board.send_modify(|board| drop(board.answers.insert(id, answer)));
}

async fn until<T>(agent: &Agent, look: impl Fn(&Board) -> Option<T>) -> T {
    let mut board = agent.board.subscribe();
    loop {
        if let Some(found) = look(&board.borrow_and_update()) {
            return found;
        }
        board.changed().await.expect("the agent holds the sender");
    }
}

/// Dials all hosts at once, since one behind a firewall takes long to fail.
async fn verify(agent: &Agent, peer: Fingerprint, hosts: &[String], port: u16) -> Answer {
    let dial = async |host: &String| {
        dial(&agent.identity, peer, host, port, Purpose::Verify, Arc::default()).await.map(|_| host.clone())
    };
    let mut dials = FuturesUnordered::new();
    for host in hosts {
        dials.push(dial(host));
    }
    let mut failures = Vec::<DialError>::new();
    while let Some(outcome) = dials.next().await {
        match outcome {
            Ok(host) => return Ok(vec![host]),
            Err(failure) => failures.push(failure),
        }
    }
    // The dial that came furthest says the most.
    failures.sort_by_key(|failure| std::cmp::Reverse(failure.step));
    let step = failures.first().map_or("dns".into(), |failure| failure.step.to_string());
    let details: String = failures.iter().map(|failure| format!("\n  {failure}")).collect();
    Err(Fault::needs_operator(&step, format!("pairing failed at step {step}:{details}")))
}
