//! From a paused pipeline with a backlog in the source's log to a target that has it all.

use sqlflow_tests::{Database, Process};

use crate::meter::measure;
use crate::report::Comparison;
use crate::stage::{Path, Relayed, Stage, Subscription, Target, wait_on_server};

const WARM_UP: &str = "
    CREATE EXTENSION pg_prewarm;
    SELECT count(pg_prewarm(oid)) FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')";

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
    let paused = |path| {
        let subscription = stage.with_peers.then(|| Subscription::new(stage, source, path)).inspect(|subscription| {
            subscription.load();
            wait_on_server(
                &subscription.target.0,
                "NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')",
            );
            subscription.alter("DISABLE");
            subscription.target.0.sql("ANALYZE");
        });
        let pipeline = Relayed::new(stage, source, path);
        pipeline.load();
        pipeline.command("pause");
        (pipeline, subscription)
    };
    let contenders = Path::BOTH.map(|path| (path, (0..stage.rounds).map(|_| paused(path)).collect::<Vec<_>>()));
    write_backlog();
    source.sql("INSERT INTO finish_line VALUES (1)");

    // Otherwise a target would be in the server's buffers or not, by how lately it was loaded.
    let warm_up = |target: &Target| {
        target.0.admin().sql(WARM_UP);
        target.settle(source);
    };
    let finish = |target: &Target| wait_on_server(&target.0, "EXISTS (TABLE finish_line)");
    for (path, rounds) in contenders {
        let mut comparison = Comparison::default();
        for (pipeline, subscription) in rounds {
            warm_up(&pipeline.target);
            let cost = measure(pipeline.link.as_ref(), &pipeline.agents(), || {
                pipeline.command("start");
                finish(&pipeline.target);
            });
            pipeline.finish(source);
            comparison.add("SQLFlow", cost);

            let Some(subscription) = subscription else { continue };
            warm_up(&subscription.target);
            let cost = measure(subscription.route.link.as_ref(), &[], || {
                subscription.alter("ENABLE");
                finish(&subscription.target);
            });
            subscription.finish(source);
            comparison.add("subscription", cost);
        }
        comparison.print(&format!("{title}, relayed over {}", path.name()));
    }
}
