//! From an empty target to one with all rows and indexes.

use std::process::{Command, Stdio};
use std::thread;

use sqlflow_tests::{Database, Process};
use tempfile::TempDir;

use crate::meter::{Cost, measure};
use crate::report::Comparison;
use crate::stage::{Path, Relayed, Route, Stage, Subscription};

pub fn on_loopback(stage: &Stage, shop: &Database) {
    let mut comparison = Comparison::default();
    for _ in 0..stage.rounds {
        let pipeline = Relayed::new(stage, shop, Path::Loopback);
        pipeline.target.settle(shop);
        let cost = measure(None, &pipeline.agents()[..1], || {
            pipeline.fleet.apply_on_capture_agent(&pipeline.file).assert_success();
            pipeline.fleet.wait_until(&pipeline.file.name, "loaded").assert_success();
        });
        pipeline.finish(shop);
        comparison.add("SQLFlow", cost);
        if stage.with_peers {
            comparison.add("binary COPY, piped", pipe(stage, shop));
            add_common_peers(&mut comparison, stage, shop, Path::Loopback);
        }
    }
    comparison.print("Load the shop, one agent, loopback");
}

pub fn over_the_slow_link(stage: &Stage, shop: &Database) {
    let mut comparison = Comparison::default();
    (0..stage.rounds).for_each(|_| comparison.add("SQLFlow", relayed(stage, shop)));
    // Once is enough for these, which wait for the link.
    if stage.with_peers {
        add_common_peers(&mut comparison, stage, shop, Path::SlowLink);
    }
    comparison.print("Load the shop, relayed over the slow link");
}

pub fn and_verify(stage: &Stage, shop: &Database) {
    let mut comparison = Comparison::default();
    for _ in 0..stage.rounds {
        let pipeline = Relayed::new(stage, shop, Path::SlowLink);
        pipeline.target.settle(shop);
        let load = measure(pipeline.link.as_ref(), &pipeline.agents(), || pipeline.load());
        let verify = || drop(pipeline.fleet.command(&["pipeline", "verify", &pipeline.file.name]).assert_success());
        comparison.add("verify", measure(pipeline.link.as_ref(), &pipeline.agents(), verify));
        comparison.add("load", load);
        pipeline.finish(shop);
    }
    comparison.print("Verify the shop, relayed over the slow link");
}

pub fn many_tables(stage: &Stage) {
    let mut comparison = Comparison::default();
    for (name, count) in [("200 tables", 200), ("2,000 tables", 2000)] {
        let source = stage.source();
        source.sql(&format!(
            "SELECT format('CREATE TABLE t%s (id int PRIMARY KEY, note text);
                            INSERT INTO t%1$s SELECT n, md5(n || %1$L) FROM generate_series(1, 100) n', n)
             FROM generate_series(1, {count}) n \\gexec"
        ));
        comparison.add(name, relayed(stage, &source));
    }
    comparison.print("Load tables of 100 rows, relayed over the slow link");
}

fn relayed(stage: &Stage, source: &Database) -> Cost {
    let pipeline = Relayed::new(stage, source, Path::SlowLink);
    pipeline.target.settle(source);
    let cost = measure(pipeline.link.as_ref(), &pipeline.agents(), || pipeline.load());
    pipeline.finish(source);
    cost
}

fn add_common_peers(comparison: &mut Comparison, stage: &Stage, source: &Database, path: Path) {
    if let Some(cost) = pgcopydb(stage, source, path) {
        comparison.add("pgcopydb", cost);
    }
    let subscription = Subscription::new(stage, source, path);
    subscription.target.settle(source);
    comparison.add("subscription", measure(subscription.route.link.as_ref(), &[], || subscription.load()));
    subscription.finish(source);
}

/// All tables at once, then all indexes at once. Unlike the others it takes no snapshot and gathers no statistics.
fn pipe(stage: &Stage, source: &Database) -> Cost {
    let target = stage.target();
    let (tables, indexes) = (source.schema(&["--section=pre-data"]), source.schema(&["--section=post-data"]));
    let names =
        source.sql("SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace");
    let copy = |table: &str| {
        let psql = |database: &Database, direction| {
            let mut psql = database.client("psql");
            psql.args(["-Xqc", &format!("COPY {table} {direction} (FORMAT binary)")]);
            psql
        };
        let mut reader = psql(source, "TO STDOUT").stdout(Stdio::piped()).spawn().expect("psql");
        let written = psql(&target.0, "FROM STDIN").stdin(reader.stdout.take().expect("a pipe")).status();
        assert!(reader.wait().expect("psql").success() && written.expect("psql").success());
    };
    // Adding a constraint locks its table, which would keep that table's other indexes waiting.
    let build = |statement: &str| match statement.split_whitespace().collect::<Vec<_>>()[..] {
        ["ALTER", "TABLE", "ONLY", table, "ADD", "CONSTRAINT", name, ..] => {
            let (head, columns) = statement.split_at(statement.find('(').expect("columns"));
            target.0.sql(&format!("CREATE UNIQUE INDEX {name} ON {table} {columns}; {head} USING INDEX {name}"))
        }
        _ => target.0.sql(statement),
    };
    target.settle(source);
    let cost = measure(None, &[], || {
        target.0.sql(&tables);
        thread::scope(|scope| names.lines().for_each(|table| drop(scope.spawn(move || copy(table)))));
        let statements = indexes.split(';').filter(|sql| sql.contains("INDEX") || sql.contains("CONSTRAINT"));
        thread::scope(|scope| statements.for_each(|statement| drop(scope.spawn(move || build(statement)))));
    });
    target.require_equal(source);
    cost
}

fn pgcopydb(stage: &Stage, source: &Database, path: Path) -> Option<Cost> {
    if Command::new("pgcopydb").arg("--version").output().is_err() {
        eprintln!("skipped pgcopydb: it is not installed");
        return None;
    }
    let (target, route, scratch) = (stage.target(), Route::to(source, path), TempDir::new().expect("a folder"));
    let mut clone = Command::new("pgcopydb");
    clone.args(["clone", "--no-owner", "--source", &route.url, "--target", &target.0.admin().url()]);
    clone.env("TMPDIR", scratch.path()).env("XDG_DATA_HOME", scratch.path());
    target.settle(source);
    let cost = measure(route.link.as_ref(), &[], || drop(Process::spawn(&mut clone).finish().assert_success()));
    target.require_equal(source);
    Some(cost)
}
