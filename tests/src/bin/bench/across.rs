//! The shop from MariaDB into PostgreSQL.

use std::process::Command;

use sqlflow_tests::any::Store;
use sqlflow_tests::compare::Comparable;
use sqlflow_tests::{Fleet, Member, PipelineFile, Process, mysql};
use tempfile::TempDir;

use crate::meter::measure;
use crate::report::Comparison;
use crate::stage::{Stage, Target};

pub fn load(stage: &Stage, shop: &mysql::Database) {
    let (expected, mut comparison) = (Store::Mysql(shop.clone()).digests(), Comparison::default());
    let require_equal = |target: &Target| assert_eq!(Store::Postgres(target.0.clone()).digests(), expected);
    let has_peer = stage.with_peers && Command::new("pgloader").arg("--version").output().is_ok();
    if stage.with_peers && !has_peer {
        eprintln!("skipped pgloader: it is not installed");
    }
    for _ in 0..stage.rounds {
        let (fleet, target) = (Fleet::start(), stage.target());
        target.settle(&target.0);
        let cost = measure(None, &[fleet.process_id(Member::Capture)], || {
            fleet.apply_on_capture_agent(&PipelineFile::between(shop, &target.0)).assert_success();
            fleet.wait_until("shop", "loaded").assert_success();
        });
        fleet.command(&["pipeline", "delete", "shop"]).assert_success();
        require_equal(&target);
        comparison.add("SQLFlow", cost);
        if has_peer {
            let (target, scratch, mut pgloader) =
                (stage.target(), TempDir::new().expect("a folder"), Command::new("pgloader"));
            pgloader
                .arg("--root-dir")
                .arg(scratch.path())
                .args([shop.url(), target.0.url()])
                .env("TZ", "UTC")
                .env("PGTZ", "UTC");
            target.settle(&target.0);
            comparison
                .add("pgloader", measure(None, &[], || drop(Process::spawn(&mut pgloader).finish().assert_success())));
            require_equal(&target);
        }
    }
    comparison.print("Load the shop from MariaDB into PostgreSQL, one agent, loopback");
}
