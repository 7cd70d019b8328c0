//! From a commit on the source to its row being visible on the target, while pgbench writes.

use std::thread;

use sqlflow_tests::{Database, Process, Proxy};

use crate::report;
use crate::stage::{Path, Relayed, SLOW_ROUND_TRIP, Stage, Subscription};

const WARM_UP_SECONDS: u32 = 3;
const SECONDS: u32 = 20;
const PULSES_PER_SECOND: u32 = 100;
const CHANGES_PER_TRANSACTION: u64 = 4;

pub fn measure(stage: &Stage) {
    let bank = stage.pgbench_tables();
    bank.sql("CREATE TABLE pulse (id int PRIMARY KEY, at timestamptz NOT NULL)");
    let columns = ["", "Path", "One-way delay", "Median", "p99", "Longest", "Transactions/s", "Link bytes a change"];
    report::heading("Commit to visible at 1,000 transactions a second", &columns);
    for path in Path::BOTH {
        let pipeline = Relayed::new(stage, &bank, path);
        pipeline.load();
        pipeline.target.settle(&bank);
        probe("SQLFlow", path, &bank, &pipeline.target.0, pipeline.link.as_ref());
        pipeline.catch_up();
        pipeline.finish(&bank);

        if stage.with_peers {
            let subscription = Subscription::new(stage, &bank, path);
            subscription.load();
            subscription.target.settle(&bank);
            probe("subscription", path, &bank, &subscription.target.0, subscription.route.link.as_ref());
            subscription.finish(&bank);
        }
    }
}

/// The source stamps a row a hundred times a second, and a loop in the target looks for new ones every millisecond.
fn probe(name: &str, path: Path, source: &Database, target: &Database, link: Option<&Proxy>) {
    let first = source.count("pulse") + 1;
    let (counted, last) = (
        first + u64::from(WARM_UP_SECONDS * PULSES_PER_SECOND),
        first + u64::from((WARM_UP_SECONDS + SECONDS) * PULSES_PER_SECOND),
    );
    let watch = format!(
        "DO $$ DECLARE seen int := {counted}; delays float8[] := '{{}}'; row pulse; BEGIN
             WHILE seen <= {last} LOOP
                 FOR row IN SELECT * FROM pulse WHERE id > seen ORDER BY id LOOP
                     delays := delays || extract(epoch FROM clock_timestamp() - row.at)::float8 * 1000;
                     seen := row.id;
                 END LOOP;
                 PERFORM pg_sleep(0.001);
                 COMMIT;
             END LOOP;
             PERFORM set_config('bench.delays', delays::text, false);
         END $$;
         SELECT round(unnest(percentile_disc('{{0.5, 0.99, 1}}'::float8[]) WITHIN GROUP (ORDER BY delay)))
         FROM unnest(current_setting('bench.delays')::float8[]) delay"
    );
    let pulses = format!(
        "DO $$ BEGIN FOR id IN {first}..{last} LOOP
             INSERT INTO pulse VALUES (id, clock_timestamp()); COMMIT; PERFORM pg_sleep(1.0 / {PULSES_PER_SECOND});
         END LOOP; END $$"
    );
    let (transactions_before, bytes_before) = (source.count("pgbench_history"), link.map(Proxy::forwarded_bytes));
    let (delays, seconds) = thread::scope(|scope| {
        let watcher = scope.spawn(|| target.admin().sql(&format!("SET enable_seqscan = off; {watch}")));
        let mut pgbench = source.client("pgbench");
        let writers = Process::spawn(pgbench.args(["-n", "-Mprepared", "--client=8", "--rate=1000", "--time=3600"]));
        let start = std::time::Instant::now();
        source.sql(&pulses);
        writers.terminate();
        let seconds = start.elapsed().as_secs_f64();
        // Once this row is visible, so is everything else.
        crate::stage::wait_on_server(
            source,
            "NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'pgbench')",
        );
        source.sql(&format!("INSERT INTO pulse VALUES ({last} + 1, clock_timestamp())"));
        (watcher.join().expect("a watcher that ends"), seconds)
    });
    let transactions = source.count("pgbench_history") - transactions_before;
    let changes = transactions * CHANGES_PER_TRANSACTION + last - first;
    let bytes = link.zip(bytes_before).map(|(link, before)| (link.forwarded_bytes() - before) as f64 / changes as f64);

    let one_way = if path == Path::SlowLink { SLOW_ROUND_TRIP.as_millis() / 2 } else { 0 };
    let mut cells = vec![name.to_owned(), path.name().to_owned(), format!("{one_way} ms")];
    cells.extend(delays.lines().map(|delay| format!("{delay} ms")));
    cells.extend([
        format!("{:.0}", transactions as f64 / seconds),
        bytes.map_or(String::new(), |it| format!("{it:.1}")),
    ]);
    report::row(&cells);
}
