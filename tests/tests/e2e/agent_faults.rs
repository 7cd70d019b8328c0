//! Killed agents, a cut link, damaged spools and an absent control plane.

use std::fs;
use std::path::{Path, PathBuf};

use sqlflow_tests::Member::{self, Apply, Capture, Control};
use sqlflow_tests::{Fleet, Pipeline, eventually};

use crate::bank::{self, Bank};
use crate::gate::Gate;
use crate::{ITEMS, bulky_items, start_relayed, sync_relayed};

/// `bulky_items` takes at least `BACKLOG_BYTES` for this many rows, even compressed.
const BACKLOG_ROWS: u32 = 40_000;
const BACKLOG_BYTES: u64 = 4 << 20;
const DRAINED_BYTES: u64 = 256 << 10;

/// The files of a spool with their sizes. One may vanish while we look.
fn spool_files(dir: &Path) -> impl Iterator<Item = (u64, PathBuf)> {
    let entries = fs::read_dir(dir).unwrap().flatten();
    entries.filter_map(|entry| Some((entry.metadata().ok()?.len(), entry.path())))
}

fn spool_bytes(dir: &Path) -> u64 {
    spool_files(dir).map(|(bytes, _)| bytes).sum()
}

fn restart_with_kill_9(fleet: &mut Fleet, member: Member) {
    fleet.take(member).kill_9();
    fleet.start_member(member);
}

fn killed_in_the_load(agent: Member) {
    let pipeline = Pipeline::new("");
    pipeline.target.sql(bank::TABLES);
    let mut gate = Gate::on(&pipeline.target, "account", "id = 500");
    gate.close();
    let bank = Bank::open(&pipeline);
    let mut fleet = Fleet::start();
    let name = &pipeline.file.name;
    fleet.apply(&pipeline.file).assert_success();
    fleet.wait_for(name, "every table but the accounts", |status| {
        status["state"] == "loading" && status["metrics"]["tables_loaded"] == 2 && gate.waiting() == 1
    });
    let row_versions = || pipeline.target.sql("SELECT count(*), min(xmin::text), max(xmin::text) FROM branch");
    let first_copy = row_versions();
    assert_eq!(pipeline.target.count("account"), 0);

    fleet.take(agent).kill_9();
    gate.open();
    fleet.start_member(agent);
    fleet.wait_until(name, "caught-up").assert_success();
    bank.audit_until_new_transfers_arrive();
    bank.close();
    sync_relayed(&fleet, &pipeline);
    assert_eq!(row_versions(), first_copy, "a finished table was copied again");
}

cases! { killed_in_the_load;
    a_capture_agent_killed_in_the_load_copies_only_unfinished_tables_again: (Capture),
    an_apply_agent_killed_in_the_load_copies_only_unfinished_tables_again: (Apply),
}

fn killed_in_the_stream(agent: Member) {
    let pipeline = Pipeline::new("");
    let bank = Bank::open(&pipeline);
    let mut fleet = Fleet::start();
    start_relayed(&fleet, &pipeline);
    bank.audit_until_new_transfers_arrive();

    // Unlike in the fault run, certainly in the middle of a transaction on the target.
    let mut gate = Gate::on(&pipeline.target, "transfer", "true");
    gate.close();
    eventually("a transaction to be held", || gate.waiting() == 1);
    fleet.take(agent).kill_9();
    bank.audit();
    gate.open();
    fleet.start_member(agent);
    bank.audit_until_new_transfers_arrive();
    bank.close();
    sync_relayed(&fleet, &pipeline);
}

cases! { killed_in_the_stream;
    a_capture_agent_killed_in_the_stream_never_unbalances_the_target: (Capture),
    an_apply_agent_killed_in_the_stream_never_unbalances_the_target: (Apply),
}

#[test]
fn a_link_cut_in_the_load_loses_nothing() {
    let pipeline = Pipeline::new(&format!("{ITEMS} {}", bulky_items(3, BACKLOG_ROWS)));
    let (fleet, link) = Fleet::behind_proxy();
    link.throttle(200_000);
    fleet.apply(&pipeline.file).assert_success();
    fleet.wait_for(&pipeline.file.name, "rows on the wire", |status| {
        status["state"] == "loading" && link.forwarded_bytes() > 300_000
    });
    link.cut();
    assert_eq!(pipeline.target.count("item"), 0);
    pipeline.source.sql("DELETE FROM item WHERE id % 100 = 0");
    link.restore();
    sync_relayed(&fleet, &pipeline);
}

#[test]
fn capture_spools_through_a_cut_link_and_both_spools_drain_afterwards() {
    let pipeline = Pipeline::new(ITEMS);
    let name = &pipeline.file.name;
    let (fleet, link) = Fleet::behind_proxy();
    start_relayed(&fleet, &pipeline);
    let spooled = |agent| spool_bytes(&fleet.spool_dir(agent, name));
    let mut gate = Gate::on(&pipeline.target, "item", "id = 3");
    gate.close();

    link.cut();
    pipeline.source.sql(&bulky_items(3, BACKLOG_ROWS));
    fleet.wait_for(name, "the capture spool to fill", |status| {
        spooled(Capture) > BACKLOG_BYTES && status["metrics"]["capture_spool_bytes"].as_u64() > Some(BACKLOG_BYTES)
    });
    assert!(spooled(Apply) < DRAINED_BYTES);

    link.restore();
    eventually("the backlog to change sides", || spooled(Capture) < DRAINED_BYTES && spooled(Apply) > BACKLOG_BYTES);
    assert_eq!(pipeline.target.count("item"), 2);

    gate.open();
    sync_relayed(&fleet, &pipeline);
    eventually("the apply spool to drain", || spooled(Apply) < DRAINED_BYTES);
}

fn delete(spool: &Path) {
    fs::remove_dir_all(spool).unwrap();
}

fn edit_largest_file(spool: &Path, edit: fn(&mut Vec<u8>, usize)) {
    let (_, path) = spool_files(spool).max().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    edit(&mut bytes, middle);
    fs::write(path, bytes).unwrap();
}

fn flip_a_bit(spool: &Path) {
    edit_largest_file(spool, |bytes, middle| bytes[middle] ^= 1);
}

fn tear(spool: &Path) {
    edit_largest_file(spool, Vec::truncate);
}

/// The backlog is damaged while this agent's spool is the only one that holds it.
fn damaged_spool_is_read_again(agent: Member, damage: fn(&Path)) {
    let pipeline = Pipeline::new(ITEMS);
    let (mut fleet, link) = Fleet::behind_proxy();
    start_relayed(&fleet, &pipeline);
    let [spool, capture_spool] = [agent, Capture].map(|side| fleet.spool_dir(side, &pipeline.file.name));
    let mut gate = Gate::on(&pipeline.target, "item", "id = 3");
    gate.close();
    if agent == Capture {
        link.cut();
    }
    for first_id in (3..BACKLOG_ROWS).step_by(10_000) {
        pipeline.source.sql(&bulky_items(first_id, 10_000));
    }
    eventually("the backlog to be in one spool", || {
        spool_bytes(&spool) > BACKLOG_BYTES && (agent == Capture || spool_bytes(&capture_spool) < DRAINED_BYTES)
    });

    fleet.take(agent).kill_9();
    damage(&spool);
    gate.open();
    link.restore();
    fleet.start_member(agent);
    sync_relayed(&fleet, &pipeline);
}

cases! { damaged_spool_is_read_again;
    a_corrupt_capture_spool_is_read_again: (Capture, flip_a_bit),
    a_deleted_apply_spool_is_read_again: (Apply, delete),
    a_torn_apply_spool_is_read_again: (Apply, tear),
}

#[test]
fn data_flows_without_the_control_plane_even_across_agent_restarts() {
    let pipeline = Pipeline::new("");
    let bank = Bank::open(&pipeline);
    let mut fleet = Fleet::start();
    start_relayed(&fleet, &pipeline);
    fleet.take(Control).kill_9();
    bank.audit_until_new_transfers_arrive();
    for agent in [Capture, Apply] {
        restart_with_kill_9(&mut fleet, agent);
        bank.audit_until_new_transfers_arrive();
    }

    fleet.start_member(Control);
    fleet.wait_until_agents_are_online();
    bank.close();
    sync_relayed(&fleet, &pipeline);
}
