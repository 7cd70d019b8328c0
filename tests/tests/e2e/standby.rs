//! Standby agents.

use sqlflow_tests::Member::{Agent, Capture, Control};
use sqlflow_tests::{Database, Fleet, Launch, Member, Pipeline, compare, eventually};

use crate::bank::{self, Bank};
use crate::prepare::footprint;
use crate::{ITEMS, events, move_behind_proxy, start_relayed, sync_relayed};

const SPARE: Member = Agent("spare");

fn fleet_with_spare() -> Fleet {
    let mut fleet = Fleet::of_control(Launch::setting("Standby__TakeoverSeconds", 8)).with_agents(Launch::default());
    fleet.add_agent(SPARE, Launch::default());
    fleet
}

fn link(fleet: &Fleet) -> sqlflow_tests::Output {
    fleet.command(&["standby", "link", "spare", "capture"])
}

fn wait_until_captured_by(fleet: &Fleet, agent: &str) {
    eventually("the takeover", || fleet.status("shop")["captured_by"] == agent);
}

#[test]
fn a_standby_takes_over_from_a_dead_agent_and_hands_back() {
    let (mut fleet, pipeline) = (fleet_with_spare().paired(), Pipeline::new(""));
    let (bank, local) = (Bank::open(&pipeline), Database::target(&pipeline.target.server));
    start_relayed(&fleet, &pipeline);
    link(&fleet).assert_success();
    fleet.command(&["pipeline", "add-target", "shop", "local", &local.url()]).assert_success();
    fleet.wait_until("shop", "caught-up").assert_success();
    assert_eq!(fleet.status("shop")["standby"], serde_json::json!({"agent": "spare", "obstacle": null}));
    assert!(!fleet.state_dir(SPARE).join("spool").exists());

    fleet.take(Capture).kill_9();
    fleet.wait_until("shop", "caught-up").assert_success();
    assert_eq!(fleet.status("shop")["captured_by"], "spare");
    bank.audit_until_new_transfers_arrive();
    assert!(events(&fleet, "shop").contains(&"takeover".to_owned()));

    fleet.start_member(Capture);
    eventually("the old agent to drop its spools", || !fleet.state_dir(Capture).join("spool/shop/target").exists());
    assert_eq!(fleet.status("shop")["captured_by"], "spare");
    fleet.command(&["standby", "hand-back", "spare"]).assert_success().assert_mentions(&["shop"]);
    fleet.take(SPARE).kill_9();
    bank.audit_until_new_transfers_arrive();
    bank.close();
    sync_relayed(&fleet, &pipeline);
    compare::assert_equal(&pipeline.source, &local);
    bank::audit(&local);
}

fn an_old_agent_that_lives_on_is_fenced_out(is_relayed: bool) {
    let (mut fleet, pipeline) = (fleet_with_spare(), Pipeline::new(""));
    let (control_link, bank) = (move_behind_proxy(&mut fleet, Capture), Bank::open(&pipeline));
    link(&fleet).assert_success();
    fleet.pair(&[]).assert_success();
    if is_relayed { fleet.apply(&pipeline.file) } else { fleet.apply_on_capture_agent(&pipeline.file) }
        .assert_success();
    fleet.wait_until("shop", "caught-up").assert_success();

    control_link.cut();
    wait_until_captured_by(&fleet, "spare");
    let wait_until_fenced = |fleet: &mut Fleet| {
        let log = fleet.process(Capture).log();
        eventually("the old agent to be fenced", || {
            log().lines().any(|line| line.contains("failed:") && line.contains("[fenced]"))
        });
        bank.audit_until_new_transfers_arrive();
    };
    wait_until_fenced(&mut fleet);
    let holders = || {
        [
            pipeline.source.sql("SELECT active_pid FROM pg_replication_slots WHERE database = current_database()"),
            pipeline.target.sql("SELECT epoch FROM _sqlflow.pipelines"),
        ]
    };
    let new_holders = holders();

    // From its own disk it still has the orders of before.
    fleet.take(Capture).kill_9();
    fleet.start_member(Capture);
    wait_until_fenced(&mut fleet);
    assert_eq!(holders(), new_holders);
    bank.close();
    sync_relayed(&fleet, &pipeline);
}

cases! { an_old_agent_that_lives_on_is_fenced_out;
    a_living_old_agent_loses_the_slot_and_the_relay: (true),
    a_living_old_agent_loses_the_slot_and_its_local_target: (false),
}

#[test]
fn a_standby_runs_no_work_of_its_own() {
    let (fleet, pipeline) = (fleet_with_spare().paired(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    fleet.command(&["standby", "link", "apply", "capture"]).assert_fault("cannot-link", &["shop"]);
    link(&fleet).assert_success();
    for refusal in [
        fleet.command(&["relay", "pair", "capture", "spare"]),
        fleet.command(&["pipeline", "add-target", "shop", "b", "postgres://app@127.0.0.1/b", "--apply-on", "spare"]),
        fleet.with_file("apply", &format!("runs_on = \"spare\"\n{}", pipeline.file.to_toml())),
    ] {
        refusal.assert_fault("agent-is-standby", &["standby of capture"]);
    }
    fleet.command(&["standby", "unlink", "spare"]).assert_success();
    assert!(fleet.status("shop")["standby"].is_null());
}

#[test]
fn linking_tells_of_a_secret_file_that_the_standby_lacks() {
    let (fleet, pipeline) = (fleet_with_spare(), Pipeline::new(ITEMS));
    let (password, file) = (&pipeline.source.password, pipeline.file.to_toml());
    let file = file.replace(&format!(":{password}"), "").replace("[source]", "[source]\npassword_secret = \"db1\"");
    fleet.write_secret(Capture, "db1", password);
    fleet.with_file("apply", &format!("runs_on = \"capture\"\n{file}")).assert_success();
    link(&fleet).assert_fault("bad-secret", &["pipeline shop on agent spare", "db1"]);
    fleet.write_secret(SPARE, "db1", password);
    link(&fleet).assert_success();
}

#[test]
fn a_paused_pipeline_of_a_revoked_agent_passes_to_its_standby_which_can_delete_it() {
    let (fleet, pipeline) = (fleet_with_spare().paired(), Pipeline::new(ITEMS));
    let before = footprint(&pipeline.source);
    start_relayed(&fleet, &pipeline);
    link(&fleet).assert_success();
    fleet.command(&["pipeline", "pause", "shop"]).assert_success();
    fleet.command(&["agents", "revoke", "capture"]).assert_success();
    fleet.command(&["standby", "unlink", "spare"]).assert_success();
    assert_eq!([&fleet.status("shop")["runs_on"], &fleet.status("shop")["state"]], ["spare", "paused"]);
    fleet.command(&["pipeline", "delete", "shop"]).assert_success();
    assert_eq!(footprint(&pipeline.source), before);
}

#[test]
fn the_control_planes_own_absence_causes_no_takeover() {
    let (mut fleet, pipeline) = (fleet_with_spare().paired(), Pipeline::new(""));
    let bank = Bank::open(&pipeline);
    start_relayed(&fleet, &pipeline);
    link(&fleet).assert_success();
    // When it wakes, it has not heard of the capture agent for longer than the limit, and hears the standby first.
    fleet.process(Control).suspend();
    fleet.process(Capture).suspend();
    pipeline.source.sql("SELECT pg_sleep(9)");
    fleet.process(Control).resume();
    pipeline.source.sql("SELECT pg_sleep(2)");
    fleet.process(Capture).resume();
    bank.close();
    sync_relayed(&fleet, &pipeline);
    assert_eq!(fleet.status("shop")["captured_by"], "capture");
}
