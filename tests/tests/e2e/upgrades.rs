//! Versions that differ, and a control plane's backups.

use std::fs;
use std::path::Path;

use sqlflow_tests::Member::{Capture, Control};
use sqlflow_tests::{Database, Fleet, Launch, Pipeline, Server, Version};

use crate::api::Api;
use crate::manual::{Reader, blocks};
use crate::{ITEMS, events, start_relayed, sync_relayed};

#[test]
fn an_agent_that_is_newer_than_its_control_plane_is_told_so() {
    let fleet = Fleet::of_control(Launch::default());
    let (_, refusal) = Api::with_token(&fleet, "").text_with(&["sqlflow-protocol: 999"], "POST /v1/agent/orders", "{}");
    assert!(refusal.contains("protocol-too-new") && refusal.contains("Upgrade the control plane first"), "{refusal}");
}

fn backup_command(program: &str) -> String {
    let [_, _, backups] = blocks("install", "sh");
    backups.lines().find(|line| line.contains(program)).unwrap().to_owned()
}

/// `back_up` runs while the control plane does, and gives what restores it into an empty folder.
fn outlasts_the_loss_of_its_machine<R: FnOnce(&Path) -> Launch>(control: Launch, back_up: impl FnOnce(&Path) -> R) {
    let (mut fleet, pipeline) =
        (Fleet::of_control(control).with_agents(Launch::default()).paired(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    let folder = fleet.state_dir(Control);
    let restore = back_up(&folder);
    fleet.take(Control).kill_9();
    fs::remove_dir_all(&folder).and_then(|()| fs::create_dir(&folder)).unwrap();
    pipeline.source.sql("INSERT INTO item VALUES (3)");

    fleet.launch(Control, restore(&folder));
    fleet.wait_until_agents_are_online();
    fleet.command(&["pipeline", "pause", "shop"]).assert_success();
    // So it has the connection from the backup alone.
    fleet.take(Capture).kill_9();
    fs::remove_file(fleet.state_dir(Capture).join("assignments.json")).unwrap();
    fleet.start_member(Capture);
    fleet.wait_until_agents_are_online();
    fleet.command(&["pipeline", "start", "shop"]).assert_success();
    pipeline.source.sql("INSERT INTO item VALUES (4)");
    sync_relayed(&fleet, &pipeline);
    assert_eq!(events(&fleet, "shop")[0], "created");
}

#[test]
fn a_control_plane_is_restored_from_a_copy_of_its_file() {
    outlasts_the_loss_of_its_machine(Launch::default(), |folder| {
        let mut reader = Reader::new();
        reader.stand_in("/var/lib/sqlflow-control", folder.display()).follow(&backup_command("sqlite3"));
        move |folder: &Path| {
            fs::copy(reader.path("control-backup.db"), folder.join("control.db")).unwrap();
            Launch::default()
        }
    });
}

#[test]
fn a_control_plane_is_restored_from_a_dump_of_its_store() {
    let [store, spare] = [(); 2].map(|()| Database::target(&Server::shared_target(Version::default())));
    outlasts_the_loss_of_its_machine(Launch::with(&["--store", &store.url()]), |_| {
        let mut reader = Reader::new();
        reader.set("SQLFLOW_STORE", store.url()).stand_in("pg_dump", store.client("pg_dump").get_program().display());
        reader.follow(&backup_command("pg_dump"));
        spare.sql(&fs::read_to_string(reader.path("control-backup.sql")).unwrap());
        |_: &Path| Launch::with(&["--store", &spare.url()])
    });
}
