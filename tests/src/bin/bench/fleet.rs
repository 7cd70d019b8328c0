//! How one control plane copes with a large fleet, beside a small one.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sqlflow_control::api::admin::PairRequest;
use sqlflow_control::client::Client;
use sqlflow_control::context::Context;
use sqlflow_control::spec::{PipelineName, PipelineSpec};
use sqlflow_control::status::PipelineState;
use sqlflow_tests::{Fleet, Launch, Member};
use tokio::runtime::Runtime;

use crate::meter::measure;
use crate::report::{self, mebibytes};
use crate::simulated::SimulatedAgent;
use crate::stage::Stage;

const PIPELINES_PER_PAIR: usize = 10;

/// Each fleet has as many pauses timed as the large one has agents.
pub fn measure_control_plane(stage: &Stage, agents: usize, rest: Duration) {
    let columns = [
        "Fleet",
        "Store",
        "Create a pipeline",
        "List all",
        "Pause: median, p99",
        "Ratio",
        "At rest, of one core",
        "Memory",
        "All known after a restart",
    ];
    report::heading("One control plane with simulated agents", &columns);
    let (store, mut smallest) = (stage.target(), None);
    for (pairs, store) in [(1, None), (agents / 2, None), (agents / 2, Some(store.0.url()))] {
        let launch = store.as_ref().map_or_else(Launch::default, |url| Launch::with(&["--store", url]));
        let (mut fleet, runtime) = (Fleet::of_control(launch), Runtime::new().expect("a runtime"));
        let context = Context::read(&fleet.context()).expect("admin.toml");
        let admin = context.client().expect("a valid context");
        runtime.block_on(enrol(&admin, &context.address, pairs));

        let names: Vec<PipelineName> =
            (0..pairs * PIPELINES_PER_PAIR).map(|n| format!("p{n}").parse().expect("a name")).collect();
        let creations = runtime.block_on(timings(names.len(), async |n| create(&admin, &names[n], n % pairs).await));
        let at_rest = measure(None, &[fleet.process_id(Member::Control)], || sleep(rest));
        let lists = runtime.block_on(timings(20, async |_| assert_eq!(streaming(&admin).await, names.len())));
        let pauses = runtime
            .block_on(timings(agents, async |n| drop(admin.pause(&names[n % names.len()]).await.expect("a pause"))));
        for name in names.iter().take(agents) {
            runtime.block_on(admin.start(name)).expect("a start");
        }

        fleet.take(Member::Control).kill_9();
        let killed_at = Instant::now();
        fleet.start_member(Member::Control);
        sqlflow_tests::eventually("all pipelines to be known", || runtime.block_on(streaming(&admin)) == names.len());
        let median = |sorted: &[f64]| sorted[sorted.len() / 2];
        report::row(&[
            format!("{} agents, {} pipelines", 2 * pairs, names.len()),
            if store.is_some() { "PostgreSQL" } else { "SQLite" }.to_owned(),
            format!("{:.0} ms", median(&creations)),
            format!("{:.0} ms", median(&lists)),
            format!("{:.0} ms, {:.0} ms", median(&pauses), pauses[agents * 99 / 100]),
            format!("{:.1}", median(&pauses) / *smallest.get_or_insert(median(&pauses))),
            format!("{:.1}%", 100.0 * at_rest.agents_cpu_seconds / at_rest.seconds),
            at_rest.agent_peak_bytes.map_or(String::new(), mebibytes),
            format!("{:.1} s", killed_at.elapsed().as_secs_f64()),
        ]);
    }
}

async fn enrol(admin: &Client, address: &str, pairs: usize) {
    for pair in 0..pairs {
        let [capture, apply] = agent_names(pair);
        for name in [&capture, &apply] {
            let token = admin.issue_join_token(60).await.expect("a token").token;
            tokio::spawn(SimulatedAgent::join(address, &token, name).await.run());
            admin.approve(name).await.expect("an approval");
        }
        admin.pair(&capture, &apply, &PairRequest::default()).await.expect("a pairing");
    }
}

fn agent_names(pair: usize) -> [String; 2] {
    ["capture", "apply"].map(|side| format!("{side}{pair}"))
}

async fn create(admin: &Client, name: &PipelineName, pair: usize) {
    let [source, target] =
        ["source", "target"].map(|host| format!("postgres://app:secret@{host}.example/{name}").parse().expect("a URL"));
    let (mut spec, [capture, apply]) = (PipelineSpec::between(source, target), agent_names(pair));
    (spec.name, spec.runs_on, spec.targets[0].apply_on) = (name.clone(), Some(capture), Some(apply));
    admin.apply(&spec).await.expect("a pipeline");
}

async fn streaming(admin: &Client) -> usize {
    admin.pipelines().await.iter().flatten().filter(|it| it.progress.state == PipelineState::Streaming).count()
}

/// In milliseconds, sorted.
async fn timings(count: usize, work: impl AsyncFn(usize)) -> Vec<f64> {
    let mut timings = Vec::new();
    for number in 0..count {
        let start = Instant::now();
        work(number).await;
        timings.push(start.elapsed().as_secs_f64() * 1e3);
    }
    timings.sort_by(f64::total_cmp);
    timings
}
