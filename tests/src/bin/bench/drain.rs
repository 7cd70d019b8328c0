//! From a paused pipeline with a backlog in the source's log to a target that has it all.

use sqlflow_tests::{Database, Process};

use crate::meter::measure;
use crate::report;
use crate::stage::{Path, Relayed, Stage, Subscription, wait_on_server};

pub fn pgbench(stage: &Stage, transactions: u64) {
    let bank = stage.pgbench_tables();
    compare(stage, &bank, &format!("Drain {transactions} pgbench transactions"), || {
        let mut pgbench = bank.client("pgbench");
        pgbench.args([
            "--no-vacuum",
            "--protocol=prepared",
            "--client=4",
            &format!("--transactions={}", transactions / 4),
        ]);
        Process::spawn(pgbench.env("PGOPTIONS", "-c synchronous_commit=off")).finish().assert_success();
    });
}

pub fn bulk(stage: &Stage, shop: &Database, orders: u64) {
    compare(stage, shop, &format!("Drain {orders} changes in three transactions"), || {
        shop.sql(&format!("\\set orders {orders}\n{}", include_str!("../../../workloads/shop-bulk.sql")));
    });
}

/// Every contender is loaded and paused before the one backlog is written, and then drains it alone.
fn compare(stage: &Stage, source: &Database, title: &str, write_backlog: impl FnOnce()) {
    eprintln!("Preparing to {}", title.to_lowercase());
    source.sql("CREATE TABLE finish_line (id int PRIMARY KEY)");
    let contenders = Path::BOTH.map(|path| {
        let subscription = stage.with_peers.then(|| Subscription::new(stage, source, path)).inspect(|subscription| {
            subscription.load();
            wait_on_server(
                &subscription.target.0,
                "NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')",
            );
            subscription.alter("DISABLE");
            subscription.target.0.sql("ANALYZE");
        });
        let pipelines = (0..stage.repeat).map(|_| Relayed::new(stage, source, path)).inspect(|pipeline| {
            pipeline.load();
            pipeline.command("pause");
        });
        (path, pipelines.collect::<Vec<_>>(), subscription)
    });
    write_backlog();
    source.sql("INSERT INTO finish_line VALUES (1)");

    let finish = |target: &Database| wait_on_server(target, "EXISTS (TABLE finish_line)");
    for (path, pipelines, subscription) in contenders {
        let ours = pipelines.into_iter().map(|pipeline| {
            pipeline.target.settle(source);
            let cost = measure(pipeline.link.as_ref(), &pipeline.agents(), || {
                pipeline.command("start");
                finish(&pipeline.target.0);
            });
            pipeline.finish(source);
            cost
        });
        let ours = ours.collect();
        let peer = subscription.map(|subscription| {
            subscription.target.settle(source);
            let cost = measure(subscription.route.link.as_ref(), &[], || {
                subscription.alter("ENABLE");
                finish(&subscription.target.0);
            });
            subscription.finish(source);
            ("subscription", cost)
        });
        report::comparison(&format!("{title}, relayed over {}", path.name()), ours, peer.into_iter().collect());
    }
}
