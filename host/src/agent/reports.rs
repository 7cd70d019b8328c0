//! What an agent says of itself, to the control plane and to Prometheus.

use sqlflow_control::api::agent::{Facts, RelayKey, Report};
use sqlflow_control::plugin::PublicKey;
use sqlflow_control::prometheus::MetricsPage;
use sqlflow_relay::identity::Identity;

use super::Agent;
use super::board::Board;
use crate::member::facts::of_machine;
use crate::pipeline::Site;

pub fn facts(site: &Site, advertised: &[String], trusted_keys: &[PublicKey], identity: Option<&Identity>) -> Facts {
    Facts {
        plugins: site.sandbox.listing(),
        trusted_keys: trusted_keys.to_vec(),
        memory_limit_bytes: site.memory.limit_bytes,
        load_workers: site.workers.count as u32,
        relay_key: identity.map(|identity| RelayKey(identity.fingerprint())),
        ..of_machine(advertised)
    }
}

pub fn compose(agent: &Agent, board: &Board) -> Report {
    Report {
        facts: facts(&agent.site, &agent.advertised, &agent.trusted_keys, board.identity.as_ref()),
        memory_free_bytes: agent.site.memory.free_bytes(),
        pipelines: board.pipelines.iter().map(|(name, work)| (name.clone(), work.report())).collect(),
        answers: board.answers.clone(),
        events: agent.site.journal.untold(),
    }
}

pub fn metrics(agent: &Agent) -> MetricsPage {
    let (mut page, board, memory) = (MetricsPage::new("agent"), agent.board.borrow(), &agent.site.memory);
    page.control_reachable(board.reaches_control);
    page.gauge("memory_limit_bytes", "The most that it takes", &[], memory.limit_bytes as f64);
    page.gauge("memory_free_bytes", "What no pipeline has reserved", &[], memory.free_bytes() as f64);
    let applies: usize = board.pipelines.values().map(|work| work.applies.len()).sum();
    page.gauge("relayed_targets", "The targets that it applies for other agents", &[], applies as f64);
    for (pipeline, work) in board.pipelines.iter().filter(|(_, work)| work.capture.is_some()) {
        work.report()
            .targets
            .iter()
            .for_each(|(target, (_, progress))| page.target(pipeline.as_str(), target, progress));
    }
    page
}
