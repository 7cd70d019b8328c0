//! What agents use when they have nothing to do, and when they have too much.

use std::thread::sleep;
use std::time::Duration;

use sqlflow_tests::Member;

use crate::meter::measure;
use crate::report::{self, mebibytes};
use crate::stage::{Path, Relayed, Stage};

const SETTLING_TIME: Duration = Duration::from_secs(10);
const STALL_SECONDS: u32 = 20;

pub fn idle(stage: &Stage, rest: Duration) {
    let bank = stage.pgbench_tables();
    let pipeline = Relayed::new(stage, &bank, Path::Loopback);
    pipeline.load();
    sleep(SETTLING_TIME);
    report::heading("An idle agent with one pipeline, after its load", &["Agent", "Resident memory", "Of one core"]);
    for (name, agent) in ["capture", "apply"].into_iter().zip(pipeline.agents()) {
        let cost = measure(None, &[agent], || sleep(rest));
        let share = format!("{:.2}%", 100.0 * cost.agents_cpu_seconds / cost.seconds);
        report::row(&[name.to_owned(), cost.agent_peak_bytes.map_or(String::new(), mebibytes), share]);
    }
    pipeline.finish(&bank);
}

pub fn under_a_limit(stage: &Stage) {
    let source = stage.source();
    source.sql("CREATE TABLE item (id int PRIMARY KEY, v text); ALTER TABLE item ALTER v SET STORAGE EXTERNAL");
    let mut pipeline = Relayed::new(stage, &source, Path::Loopback);
    for agent in [Member::Capture, Member::Apply] {
        pipeline.fleet.restart_agent_with(agent, &["--memory-limit", "512MiB"]);
    }
    pipeline.load();
    report::heading("Under --memory-limit 512MiB", &["Work", "Time", "Peak resident memory of the larger agent"]);
    let run = |work: &str, sql: &str, stall_seconds: u32| {
        let mut staller = pipeline.target.0.session();
        let cost = measure(None, &pipeline.agents(), || {
            staller.sql("BEGIN; LOCK item");
            source.sql(sql);
            staller.sql(&format!("SELECT pg_sleep({stall_seconds}); COMMIT"));
            pipeline.catch_up();
        });
        report::row(&[
            work.to_owned(),
            format!("{:.1} s", cost.seconds),
            cost.agent_peak_bytes.map_or(String::new(), mebibytes),
        ]);
    };
    let rows = |first: u32, count: u32| {
        format!(
            "INSERT INTO item SELECT n, repeat(md5(n::text), 32) FROM generate_series({first}, {first} + {count} - 1) n"
        )
    };
    run("One transaction of 2 GB", &rows(1, 2_000_000), 0);
    run(
        "A value of 40 MB",
        "INSERT INTO item SELECT 0, string_agg(md5(n::text), '') FROM generate_series(1, 1250000) n",
        0,
    );
    run("500 MB for a target that stalls", &rows(3_000_000, 500_000), STALL_SECONDS);
    pipeline.finish(&source);
}
