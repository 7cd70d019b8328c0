//! Answers what the control plane asks on an operator's behalf.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use sqlflow_control::api::admin::Side;
use sqlflow_control::api::agent::{Achievement, Answer, Generation, Goal, Request, RequestId};
use sqlflow_control::spec::PipelineName;
use sqlflow_control::status::{Fault, PipelineState, TableList};

use super::board::Board;
use super::{Agent, verify};
use crate::pipeline::{Site, checkup};
use crate::watching::until;

const MAX_ANSWER_BYTES: usize = 48 << 20;

pub async fn answer(agent: Arc<Agent>, id: RequestId, request: Request) {
    let answer = work_out(&agent, &agent.site, &request).await.and_then(require_reportable);
    agent.board.send_modify(|board| drop(board.answers.insert(id, answer)));
}

/// One that the control plane refuses would take every later report with it.
fn require_reportable(answer: Value) -> Answer {
    if answer.to_string().len() <= MAX_ANSWER_BYTES {
        return Ok(answer);
    }
    Err(Fault::needs_operator("too-large", format!("the agent's answer takes over {} MiB", MAX_ANSWER_BYTES >> 20)))
}

async fn work_out(agent: &Agent, site: &Arc<Site>, request: &Request) -> Answer {
    let no_pipeline = || "connection-test".parse::<PipelineName>().expect("a valid name");
    let unseal = |sealed| agent.unsealing_key.unseal::<Value>(sealed);
    match request {
        Request::Using(release, request) => {
            let site = site.fork();
            site.pin([agent.library.pin(release)]);
            Box::pin(work_out(agent, &site, request)).await
        }
        Request::Listening { port, peer, names } => {
            let outcome = |board: &Board| {
                let (listen, outcome) = board.listener.as_ref()?;
                let has_names = names.iter().all(|name| listen.names.contains(name));
                (listen.port == *port && listen.peers.contains(peer) && has_names).then(|| outcome.clone())
            };
            json(until(&agent.board, outcome).await?)
        }
        Request::Verify { peer, hosts, port } => json(verify::dial_all(&agent.identity()?, peer.0, hosts, *port).await),
        Request::Reach { pipeline, targets, goal } => json(reach(agent, pipeline, targets, goal).await?),
        Request::TableProgress { pipeline, target, search } => {
            let capture = agent.board.borrow().pipelines.get(pipeline).and_then(|work| work.capture.clone());
            json(TableList::of(capture.map(|capture| capture.tables(target)).unwrap_or_default(), search))
        }
        Request::Unknown(_) => {
            let message = format!("the agent runs SQLFlow {}, which cannot do that yet", env!("CARGO_PKG_VERSION"));
            Err(Fault::needs_operator("agent-too-old", message)
                .with_advice("Upgrade it. Its pipelines go on meanwhile."))
        }
        Request::Compare(one, other) => json(unseal(one).ok() == Some(unseal(other)?)),
        Request::Reseal(all, key) => {
            json(all.iter().map(|it| unseal(it).map(|it| key.seal(&it))).collect::<Result<Vec<_>, _>>()?)
        }
        Request::Connect(Side::Source, source) => {
            json(agent.source(site, &no_pipeline(), source)?.open().await.map(drop)?)
        }
        Request::Connect(Side::Target, target) => {
            json(agent.target(site, &no_pipeline(), target)?.open().await.map(drop)?)
        }
        Request::ListTables(source) => json(checkup::tables(&agent.source(site, &no_pipeline(), source)?).await?),
        Request::LogFolder(source) => {
            let source = agent.source(site, &no_pipeline(), source)?;
            json(source.named_log_folder(&mut source.open().await?).await?)
        }
        Request::PreviewSource { pipeline, source, lineage } => {
            let (checkup, catalog) =
                checkup::preview_source(&agent.source(site, pipeline, source)?, lineage.as_deref()).await?;
            json((checkup, serde_json::to_string(&catalog).expect("plain data")))
        }
        Request::PreviewTarget { pipeline, target, catalog } => {
            let catalog = serde_json::from_str(catalog).map_err(|_| crate::pipeline::out_of_step())?;
            json(checkup::preview_target(&agent.target(site, pipeline, target)?, Some(&catalog)).await?)
        }
    }
}

fn json(value: impl Serialize) -> Answer {
    Ok(serde_json::to_value(value).expect("plain data"))
}

async fn reach(
    agent: &Agent,
    pipeline: &PipelineName,
    targets: &BTreeMap<String, Generation>,
    goal: &Goal,
) -> Result<Achievement, Fault> {
    let running = |board: &Board| {
        let work = board.pipelines.get(pipeline)?;
        let failure = targets.iter().find_map(|(name, wanted)| {
            let (generation, progress) = work.settled.targets.get(name)?;
            progress.fault.clone().filter(|_| generation == wanted && progress.state == PipelineState::Failed)
        });
        let route =
            |(name, wanted): (&String, &Generation)| work.routes.get(name).filter(|(it, _)| it == wanted).cloned();
        failure
            .map(Err)
            .or_else(|| Some(Ok((work.capture.clone()?, targets.iter().map(route).collect::<Option<Vec<_>>>()?))))
    };
    loop {
        let (capture, routes) = until(&agent.board, running).await?;
        // A new pairing restarts a target within its generation.
        let is_rerouted = |board: &Board| running(board)?.ok().filter(|(_, now)| *now != routes);
        tokio::select! {
            reached = capture.reach(goal.clone(), |name| targets.contains_key(name)) => return reached,
            _ = until(&agent.board, is_rerouted) => {}
        }
    }
}
