//! Pipelines with several targets.

use serde_json::{Value, json};
use sqlflow_tests::Member::{Apply, Capture};
use sqlflow_tests::{Database, Fleet, Launch, Output, Pipeline, Server, ServerOptions, compare, eventually};

use crate::api::Api;
use crate::bank::{self, Bank};
use crate::gate::Gate;
use crate::{ITEMS, bulky_items, events, has_released, start_relayed, sync_relayed};

fn another_target(pipeline: &Pipeline) -> Database {
    Database::target(&pipeline.target.server)
}

fn file(pipeline: &Pipeline, targets: &[(&str, &Database, &str)]) -> String {
    let target = |(name, database, agent): &(&str, &Database, &str)| {
        format!("[[target]]\nname = \"{name}\"\nurl = \"{}\"\napply_on = \"{agent}\"\n", database.url())
    };
    let targets: String = targets.iter().map(target).collect();
    format!("name = \"shop\"\nruns_on = \"capture\"\n[source]\nurl = \"{}\"\n{targets}", pipeline.source.url())
}

fn add(fleet: &Fleet, name: &str, database: &Database, agent: &str) -> Output {
    fleet.command(&["pipeline", "add-target", "shop", name, &database.url(), "--apply-on", agent])
}

fn target(status: &Value, name: &str) -> Value {
    status["targets"].as_array().unwrap().iter().find(|target| target["name"] == name).cloned().unwrap_or_default()
}

fn catch_up(fleet: &Fleet, name: &str) {
    fleet.command(&["pipeline", "wait", "shop", "--until", "caught-up", "--target", name]).assert_success();
}

/// The source is read through its one slot and no copy.
fn wait_for_one_reader(fleet: &Fleet, pipeline: &Pipeline) {
    fleet.wait_for("shop", "one reader", |status| {
        status["state"] == "streaming" && status["has_own_reader"] == false && pipeline.source.slots().len() == 1
    });
}

#[test]
fn targets_come_and_go_under_load_while_the_first_never_stops() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(""));
    let (bank, [relayed, local]) = (Bank::open(&pipeline), [(); 2].map(|()| another_target(&pipeline)));
    start_relayed(&fleet, &pipeline);
    let epoch = || pipeline.target.sql("SELECT epoch FROM _sqlflow.pipelines");
    let first_epoch = epoch();

    relayed.sql(bank::TABLES);
    let mut gate = Gate::on(&relayed, "account", "id = 500");
    gate.close();
    add(&fleet, "relayed", &relayed, "apply").assert_success();
    eventually("its load to be held", || gate.waiting() == 1);
    bank.audit_until_new_transfers_arrive();
    gate.open();
    let all = [("target", &pipeline.target, "apply"), ("relayed", &relayed, "apply"), ("local", &local, "capture")];
    fleet.with_file("apply", &file(&pipeline, &all)).assert_success();
    wait_for_one_reader(&fleet, &pipeline);
    assert!(bank::audit(&relayed) > 0 && bank::audit(&local) > 0);

    fleet.command(&["pipeline", "remove-target", "shop", "relayed"]).assert_success();
    assert_eq!(relayed.count("_sqlflow.checkpoint"), 0);
    let transfers_when_removed = bank::audit(&relayed);
    bank.audit_until_new_transfers_arrive();
    bank.close();
    sync_relayed(&fleet, &pipeline);
    compare::assert_equal(&pipeline.source, &local);
    assert_eq!(bank::audit(&relayed), transfers_when_removed);
    assert!([Capture, Apply].iter().all(|agent| !fleet.state_dir(*agent).join("spool/shop/relayed").exists()));

    fleet.with_file("apply", &file(&pipeline, &all[..1])).assert_success().assert_mentions(&["local is removed"]);
    fleet.command(&["pipeline", "remove-target", "shop", "target"]).assert_fault("last-target", &[]);
    assert_eq!(epoch(), first_epoch, "the first target was restarted");
}

#[test]
fn changes_cross_the_link_once_for_the_targets_of_one_agent_also_after_an_outage() {
    let ((fleet, link), pipeline) = (Fleet::behind_proxy(), Pipeline::new(ITEMS));
    let wire_bytes_for = |first_id, is_cut: bool| {
        let before = link.forwarded_bytes();
        is_cut.then(|| link.cut());
        for first_id in (first_id..).step_by(2000).take(20) {
            pipeline.source.sql(&bulky_items(first_id, 2000));
        }
        link.restore();
        sync_relayed(&fleet, &pipeline);
        link.forwarded_bytes() - before
    };
    start_relayed(&fleet, &pipeline);
    let for_one = wire_bytes_for(100_000, false);

    let others = ["b", "c"].map(|name| (name, another_target(&pipeline)));
    others.iter().for_each(|(name, database)| drop(add(&fleet, name, database, "apply").assert_success()));
    wait_for_one_reader(&fleet, &pipeline);
    let (live, after_outage) = (wire_bytes_for(200_000, false), wire_bytes_for(300_000, true));
    assert!(
        live.max(after_outage) < for_one * 13 / 10,
        "{live} and {after_outage} bytes, against {for_one} for one target"
    );
    others.iter().for_each(|(_, database)| compare::assert_equal(&pipeline.source, database));
}

fn a_stalled_target_falls_back_and_rejoins(fast_on: &str, slow_on: &str) {
    let fleet = Fleet::of_control(Launch::default()).with_agents(Launch::with(&["--spool-quota", "8MiB"])).paired();
    let pipeline = Pipeline::new(&format!(
        "{ITEMS} CREATE TABLE log (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE log_0 PARTITION OF log FOR VALUES FROM (0) TO (10)"
    ));
    let (fast, slow) = (&pipeline.target, another_target(&pipeline));
    fleet.with_file("apply", &file(&pipeline, &[("fast", fast, fast_on), ("a-slow", &slow, slow_on)])).assert_success();
    wait_for_one_reader(&fleet, &pipeline);
    let mut gate = Gate::on(&slow, "item", "id = 3");
    gate.close();

    for first_id in (3..150_000).step_by(5000) {
        pipeline.source.sql(&bulky_items(first_id, 5000));
    }
    // Its own reader must tell it of this, although the main one already has told the other.
    pipeline
        .source
        .sql("CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM (10) TO (20); INSERT INTO log VALUES (10)");
    let written = pipeline.source.sql("SELECT pg_current_wal_lsn()");
    catch_up(&fleet, "fast");
    pipeline.assert_equal();
    fleet.wait_for("shop", "the slow one's own reader", |status| target(status, "a-slow")["has_own_reader"] == true);
    assert_eq!(target(&fleet.status("shop"), "fast")["has_own_reader"], false);
    assert!(slow.count("item") == 2 && !has_released(&pipeline.source, &written));

    gate.open();
    wait_for_one_reader(&fleet, &pipeline);
    pipeline.source.sql("INSERT INTO log VALUES (11)");
    sync_relayed(&fleet, &pipeline);
    compare::assert_equal(&pipeline.source, &slow);
    eventually("the log to be released", || has_released(&pipeline.source, &written));
    eventually("the events", || {
        ["own-reader a-slow", "shared-reader a-slow"].iter().all(|it| events(&fleet, "shop").contains(&it.to_string()))
    });
}

cases! { a_stalled_target_falls_back_and_rejoins;
    a_stalled_target_holds_up_none_on_its_own_agent: ("apply", "apply"),
    a_stalled_local_target_holds_up_no_relayed_one: ("apply", "capture"),
}

#[test]
fn killed_agents_and_a_cut_link_never_unbalance_any_of_three_targets() {
    let ((mut fleet, link), pipeline) = (Fleet::behind_proxy(), Pipeline::new(""));
    let (bank, [second, local]) = (Bank::open(&pipeline), [(); 2].map(|()| another_target(&pipeline)));
    let all = [("a", &pipeline.target, "apply"), ("b", &second, "apply"), ("c", &local, "capture")];
    fleet.with_file("apply", &file(&pipeline, &all)).assert_success();
    fleet.wait_until("shop", "loaded").assert_success();
    let mut gate = Gate::on(&second, "transfer", "true");
    for agent in [Capture, Apply, Capture] {
        // One target is left behind, and what it lacks is lost from both its spools.
        gate.close();
        eventually("its transaction to be held", || gate.waiting() == 1);
        bank.audit_until_new_transfers_arrive();
        link.cut();
        fleet.take(agent).kill_9();
        std::fs::remove_dir_all(fleet.state_dir(agent).join("spool/shop/b")).unwrap();
        gate.open();
        link.restore();
        fleet.start_member(agent);
        let goal = pipeline.source.count("transfer") + 100;
        all.iter().for_each(|(name, database, _)| eventually(name, || bank::audit(database) >= goal));
    }
    wait_for_one_reader(&fleet, &pipeline);
    bank.close();
    fleet.wait_until("shop", "caught-up").assert_success();
    all.iter().for_each(|(_, database, _)| compare::assert_equal(&pipeline.source, database));
}

#[test]
fn the_log_is_kept_for_a_target_that_is_unheard_of_after_a_restart() {
    let (mut fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    let absent = Database::target(&Server::start(ServerOptions::default()));
    fleet
        .with_file("apply", &file(&pipeline, &[("absent", &absent, "apply"), ("present", &pipeline.target, "apply")]))
        .assert_success();
    sync_relayed(&fleet, &pipeline);
    absent.server.crash();
    fleet.take(Capture).kill_9();
    std::fs::remove_dir_all(fleet.state_dir(Capture).join("spool")).unwrap();
    fleet.start_member(Capture);
    for id in 3..6 {
        pipeline.source.sql(&format!("INSERT INTO item VALUES ({id})"));
        catch_up(&fleet, "present");
    }
    pipeline.assert_equal();
    absent.server.boot();
    sync_relayed(&fleet, &pipeline);
    compare::assert_equal(&pipeline.source, &absent);
}

#[test]
fn a_failed_target_stops_alone_and_resumes_alone() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    let (admin, failing) = (Api::as_admin(&fleet), another_target(&pipeline));
    let source = json!({"url": pipeline.source.url()});
    let spec =
        json!({"name": "shop", "runs_on": "capture", "source": source, "targets": [{"url": pipeline.target.url()}]});
    admin.ok("PUT /v1/pipelines/shop", spec);
    admin.ok("PUT /v1/pipelines/shop/targets/failing", json!({"url": failing.url(), "apply_on": "apply"}));
    admin.ok("GET /v1/pipelines/shop/wait?until=caught-up", Value::Null);

    failing.sql("DELETE FROM item WHERE id = 1");
    pipeline.source.sql("UPDATE item SET v = 'c'");
    fleet.wait_until("shop", "caught-up").assert_fault("target-diverged", &["target failing:"]);
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    catch_up(&fleet, "target");
    let status = fleet.status("shop");
    assert_eq!([&status["state"], &target(&status, "target")["state"]], ["failed", "streaming"]);

    failing.sql("INSERT INTO item VALUES (1, 'a')");
    fleet.command(&["pipeline", "start", "shop"]).assert_success();
    sync_relayed(&fleet, &pipeline);
    compare::assert_equal(&pipeline.source, &failing);
}

#[test]
fn a_target_that_cannot_work_is_refused_and_harms_no_other() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    let new = another_target(&pipeline);
    add(&fleet, "b", &Database { password: "wrong".into(), ..new.clone() }, "apply")
        .assert_fault("authentication-failed", &["as it was"]);
    add(&fleet, "b", &new, "nobody").assert_fault("no-such-agent", &[]);
    add(&fleet, "b", &pipeline.target, "apply").assert_fault("same-target", &[]);
    fleet
        .command(&["pipeline", "add-target", "shop", "b", "oracle://db/x", "--apply-on", "apply"])
        .assert_fault("unknown-scheme", &["agent apply"]);
    assert_eq!(fleet.status("shop")["targets"].as_array().unwrap().len(), 1);

    // Only the database itself can tell that this is the first target again.
    add(&fleet, "alias", &pipeline.target, "capture").assert_fault("same-target", &["already the target target"]);
    fleet.command(&["pipeline", "remove-target", "shop", "alias"]).assert_success();
    new.sql(ITEMS);
    add(&fleet, "full", &new, "apply").assert_fault("target-not-ready", &[]);
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    let written = pipeline.source.sql("SELECT pg_current_wal_lsn()");
    catch_up(&fleet, "target");
    eventually("the log to be released all the same", || has_released(&pipeline.source, &written));
    pipeline.assert_equal();
}

#[test]
fn a_target_is_renamed_or_moved_with_no_reload_and_replaced_with_one() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    let loaded_row = || pipeline.target.sql("SELECT xmin FROM item WHERE id = 1");
    let first_copy = loaded_row();
    for (id, name, agent) in
        [(3, "both", "capture"), (4, "both", "apply"), (5, "renamed", "apply"), (6, "renamed", "capture")]
    {
        pipeline.source.sql(&format!("INSERT INTO item VALUES ({id})"));
        fleet.with_file("apply", &file(&pipeline, &[(name, &pipeline.target, agent)])).assert_success();
        sync_relayed(&fleet, &pipeline);
    }
    assert_eq!(loaded_row(), first_copy);
    eventually("the apply agent to drop its spool", || !fleet.state_dir(Apply).join("spool/shop/renamed").exists());

    let successor = another_target(&pipeline);
    fleet.with_file("apply", &file(&pipeline, &[("successor", &successor, "apply")])).assert_success();
    catch_up(&fleet, "successor");
    compare::assert_equal(&pipeline.source, &successor);
}

#[test]
fn a_mistake_in_a_targets_url_or_name_is_undone_with_no_reload() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    let ([second, empty], first) = ([(); 2].map(|()| another_target(&pipeline)), &pipeline.target);
    let apply = |a, b| fleet.with_file("apply", &file(&pipeline, &[("a", a, "apply"), ("b", b, "apply")]));
    apply(first, &second).assert_success();
    sync_relayed(&fleet, &pipeline);
    apply(&second, first).assert_fault("same-target", &["First give b a new name"]);

    apply(first, &empty).assert_fault("checkpoint-missing", &["target b", "Correct the URL", "The change is stored"]);
    for id in 3..6 {
        pipeline.source.sql(&format!("INSERT INTO item VALUES ({id})"));
        catch_up(&fleet, "a");
    }
    assert_eq!(empty.count("pg_tables WHERE tablename = 'item'"), 0);
    apply(first, &second).assert_success();
    sync_relayed(&fleet, &pipeline);
    compare::assert_equal(&pipeline.source, &second);
}

#[test]
fn a_target_that_was_left_out_is_loaded_again_alone() {
    let mut pipeline = Pipeline::new(ITEMS);
    let second = another_target(&pipeline);
    pipeline.file.replace_existing_rows = true;
    let one = pipeline.file.to_toml();
    let both = format!("{one}[[target]]\nname = 'b'\nexisting_rows = 'replace'\nurl = '{}'\n", second.url());
    let run = |file: &str| pipeline.sqlflow_with_file(&["run", "--until", "caught-up"], file).finish();
    run(&both).assert_success();
    let first_copy = pipeline.target.sql("SELECT xmin FROM item WHERE id = 1");
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    run(&one).assert_success();
    run(&both).assert_fault("slot-ahead", &["target b", "--target NAME"]);
    pipeline.sqlflow_with_file(&["reset", "--target", "b"], &both).finish().assert_success();
    run(&both).assert_success();
    compare::assert_equal(&pipeline.source, &second);
    assert_eq!(pipeline.target.sql("SELECT xmin FROM item WHERE id = 1"), first_copy);
}

#[test]
fn one_machine_runs_several_targets_and_takes_on_another() {
    let pipeline = Pipeline::new(ITEMS);
    let [second, third] = [(); 2].map(|()| another_target(&pipeline));
    let all = [("a", &pipeline.target, "capture"), ("b", &second, "capture"), ("c", &third, "capture")];
    let sqlflow = |args: &[&str], count| {
        pipeline.sqlflow_with_file(args, &file(&pipeline, &all[..count])).finish().assert_success()
    };
    sqlflow(&["run", "--until", "caught-up"], 2);
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    let checked = sqlflow(&["check"], 3);
    checked.assert_mentions(&["Target b of pipeline shop is loaded", "CREATE TABLE"]);
    assert!(!checked.stdout.contains("CREATE PUBLICATION"));
    sqlflow(&["cutover"], 2);
    sqlflow(&["run", "--until", "caught-up"], 3);
    all.iter().for_each(|(_, database, _)| compare::assert_equal(&pipeline.source, database));
    sqlflow(&["reset"], 3);
    assert!(
        pipeline.source.slots().is_empty()
            && all.iter().all(|(_, database, _)| database.count("_sqlflow.checkpoint") == 0)
    );
}
