//! Publishing, approving, pinning and swapping plugins through a control plane.

use std::fs;
use std::path::PathBuf;

use base64::prelude::*;
use serde_json::{Value, json};
use sqlflow_control::plugin::{Digest, SigningKey};
use sqlflow_tests::Member::{Agent, Apply, Capture, Control};
use sqlflow_tests::any::Store;
use sqlflow_tests::{Database, Fleet, Launch, Output, Server, Version, eventually};

use super::{Detour, MISBEHAVING, patched, plugin};
use crate::api::Api;
use crate::manual::{Reader, blocks};

/// A fleet whose apply agent trusts `key`, and a pipeline whose target needs the plugin.
struct Shop {
    fleet: Fleet,
    detour: Detour,
    key: PathBuf,
}

impl Shop {
    fn open(control: Launch) -> Shop {
        let detour = Detour::new("flawed", &MISBEHAVING);
        let key = detour.folder.path().join("key.pem");
        let public = SigningKey::create(&key).unwrap().public();
        let mut shop = Shop { fleet: Fleet::of_control(control), detour, key };
        shop.fleet.add_agent(Capture, shop.launch(&[]));
        shop.fleet.add_agent(Apply, shop.launch(&["--trust-key", &public.to_string()]));
        shop.fleet.pair(&[]).assert_success();
        shop
    }

    fn launch(&self, options: &[&str]) -> Launch {
        let mut launch = Launch::allowing([self.detour.there.source.folder().unwrap(), self.detour.folder.path()]);
        launch.options.extend(Launch::with(options).options);
        launch
    }

    fn component(version: &str) -> Vec<u8> {
        patched(&format!("{:-<32}", 1), &format!("{version:-<32}"))
    }

    fn publish(&self, component: &[u8]) -> Output {
        let file = self.detour.folder.path().join("plugin.wasm");
        fs::write(&file, component).unwrap();
        self.fleet.command(&["plugin", "publish", file.to_str().unwrap(), "--key", self.key.to_str().unwrap()])
    }

    fn release(&self, version: &str) {
        self.publish(&Shop::component(version)).assert_success();
        self.command(&["approve", "misbehaving", version]).assert_success();
    }

    fn command(&self, arguments: &[&str]) -> Output {
        self.fleet.command(&[&["plugin"], arguments].concat())
    }

    fn apply(&self) -> Output {
        self.fleet.apply(&self.detour.there.file)
    }

    fn pinned(&self) -> Value {
        self.fleet.status("shop")["plugins"][0]["version"].clone()
    }

    fn write(&self) {
        self.detour.there.source.sql("INSERT INTO item (v) VALUES ('more')");
    }

    #[track_caller]
    fn assert_flows(&self) {
        self.write();
        self.fleet.wait_until("shop", "caught-up").assert_success();
        self.detour.assert_whole();
    }

    fn cached_file(&self) -> PathBuf {
        fs::read_dir(self.fleet.state_dir(Apply).join("plugins")).unwrap().next().unwrap().unwrap().path()
    }
}

/// For `crate::manual`.
pub fn plugin_store() {
    let ([commands], [pin]) = (blocks("plugin-store", "sh"), blocks("plugin-store", "toml"));
    let (detour, mut fleet, mut reader) =
        (Detour::new("flawed", &MISBEHAVING), Fleet::of_control(Launch::default()), Reader::new());
    let (key, rest) = commands.split_once('\n').unwrap();
    let mut launch = Launch::allowing([detour.there.source.folder().unwrap(), detour.folder.path()]);
    launch.options.push(format!("--trust-key={}", reader.follow(key).stdout.trim()));
    fleet.add_agent(Capture, launch);

    let component = Shop::component("1");
    fs::write(reader.path("acme.wasm"), &component).unwrap();
    reader.signed_in_to(&fleet).stand_in("acme 1.0.0", "misbehaving 1").stand_in("acme =", "misbehaving =");
    reader.stand_in("sha256:9f2c…", Digest::of(&component));
    reader.write("shop.toml", &format!("runs_on = 'near-source'\n{}{pin}", detour.there.file.to_toml()));
    reader.follow(rest);
    fleet.wait_until("shop", "caught-up").assert_success();
    detour.assert_whole();
}

#[test]
fn a_plugin_runs_once_it_is_published_approved_and_trusted() {
    let store = Database::target(&Server::shared_target(Version::default()));
    let mut shop = Shop::open(Launch::with(&["--store", &store.url()]));
    shop.apply().assert_fault("unknown-scheme", &["sqlflow plugin publish"]);
    let (component, folder) = (Shop::component("1"), shop.detour.folder.path());
    let digest = Digest::of(&component).to_string();
    shop.publish(&component).assert_success().assert_mentions(&[&digest, "network: to connect", "plugin approve"]);
    shop.apply().assert_fault("plugin-not-approved", &["sqlflow plugin approve misbehaving 1"]);
    shop.command(&["list"]).assert_mentions(&["pending", "network, folder"]);
    shop.command(&["approve", "misbehaving", "1"]).assert_success();

    let public = plugin(folder, &["key", "--key", "key.pem"]).assert_success().stdout;
    let on_capture = shop.fleet.apply_on_capture_agent(&shop.detour.there.file);
    on_capture.assert_fault("untrusted-plugin", &["agent capture", &format!("--trust-key {}", public.trim())]);
    shop.detour.there.file.target_url += "?flow=1";
    shop.apply().assert_fault("bad-url", &["`flow`", "flaw"]);
    shop.detour.there.file.target_url = shop.detour.back.file.source_url.clone();
    shop.apply().assert_success();
    shop.assert_flows();
    assert_eq!(shop.fleet.status("shop")["plugins"][0]["digest"], digest);
    assert!(!shop.fleet.state_dir(Capture).join("plugins").exists());

    // Its copy serves without the control plane.
    shop.fleet.take(Control).kill_9();
    shop.fleet.restart_agent_with(Apply, &[]);
    shop.write();
    eventually("the row to arrive", || {
        shop.detour.catch_up(&shop.detour.back).assert_success();
        shop.detour.back.target.rows("item").len() == 4
    });
    shop.fleet.start_member(Control);
    shop.fleet.wait_until_agents_are_online();

    shop.command(&["remove", "misbehaving", "1"]).assert_fault("plugin-in-use", &["shop"]);
    shop.fleet.command(&["pipeline", "delete", "shop"]).assert_success();
    shop.command(&["remove", "misbehaving", "1"]).assert_success();
    assert_eq!(store.count("sqlflow_components"), 0);
}

#[test]
fn a_version_is_swapped_and_rolled_back_under_writes_with_no_restart_and_no_reload() {
    let mut shop = Shop::open(Launch::default());
    shop.release("1");
    shop.apply().assert_success();
    shop.assert_flows();
    shop.release("2");
    shop.apply().assert_success();
    assert_eq!(shop.pinned(), "1");
    shop.command(&["rollback", "shop", "misbehaving"]).assert_fault("no-such-plugin", &["no other version"]);

    let Store::Sqlite(file) = &shop.detour.there.source else { unreachable!() };
    let writer = file.keep_writing(|_| "INSERT INTO item (v) VALUES ('during')".into());
    shop.command(&["upgrade", "shop", "misbehaving"]).assert_success().assert_mentions(&["runs misbehaving 2"]);
    shop.command(&["rollback", "shop", "misbehaving"]).assert_success().assert_mentions(&["runs misbehaving 1"]);
    let toml = shop.detour.there.file.to_toml();
    let pinning = format!("runs_on = \"capture\"\n{toml}apply_on = \"apply\"\n[plugins]\nmisbehaving = ");
    let digest = Digest::of(&Shop::component("2"));
    shop.fleet.with_file("apply", &format!("{pinning}\"{digest}\"")).assert_success();
    shop.fleet.with_file("apply", &format!("{pinning}\"7\"")).assert_fault("no-such-plugin", &["misbehaving 7"]);
    assert_eq!(shop.pinned(), "2");

    shop.release("3-cannot-open");
    shop.command(&["upgrade", "shop", "misbehaving"]).assert_fault("plugin-panicked", &["agent apply", "as it was"]);
    shop.release("4-cannot-start");
    let failed = shop.command(&["upgrade", "shop", "misbehaving"]);
    failed.assert_fault("plugin-rolled-back", &["cannot-start", "running again"]);
    writer.stop();
    assert_eq!(shop.pinned(), "2");
    shop.assert_flows();

    // This one fails only at its first change, when the command has ended.
    shop.release("5-cannot-apply");
    shop.command(&["upgrade", "shop", "misbehaving"]).assert_success();
    shop.write();
    eventually("the rollback", || shop.pinned() == "2");
    shop.assert_flows();

    assert!(shop.fleet.status("shop")["rolled_back"]["message"].to_string().contains("cannot-apply"));

    // Neither of these has run, so the way back leads past both.
    shop.fleet.command(&["pipeline", "pause", "shop"]).assert_success();
    for version in ["5-cannot-apply", "4-cannot-start"] {
        shop.command(&["upgrade", "shop", "misbehaving", version])
            .assert_success()
            .assert_mentions(&["takes the place of"]);
    }
    shop.fleet.command(&["pipeline", "start", "shop"]).assert_fault("plugin-rolled-back", &["running again"]);
    assert_eq!(shop.pinned(), "2");
    shop.publish(&Shop::component("6")).assert_success();
    shop.command(&["upgrade", "shop", "misbehaving"]).assert_fault("plugin-not-approved", &["misbehaving 6"]);

    // Another's fault is no reason to go back.
    shop.command(&["upgrade", "shop", "misbehaving", "1"]).assert_success();
    shop.detour.there.source.sql("INSERT INTO item VALUES (-1, x'ff')");
    shop.fleet.wait_until("shop", "caught-up").assert_fault("value-does-not-fit", &[]);
    // Several of the agents' reports, at any of which it could be rolled back.
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(shop.pinned(), "1");

    let counts = ["loading", "plugin-swapped", "plugin-rolled-back"].map(|kind| shop.fleet.count_events("shop", kind));
    assert_eq!(counts, [1, 8, 3]);
    shop.fleet.process(Apply).assert_running();
}

#[test]
fn an_altered_plugin_is_never_run() {
    let mut shop = Shop::open(Launch::default());
    shop.release("1");
    shop.apply().assert_success();
    let (genuine, cached) = (Shop::component("1"), shop.cached_file());
    let restart_with_a_bad_copy = |shop: &mut Shop| {
        fs::write(&cached, Shop::component("2")).unwrap();
        shop.fleet.restart_agent_with(Apply, &[]);
    };
    restart_with_a_bad_copy(&mut shop);
    shop.assert_flows();
    assert!(fs::read(&cached).unwrap() == genuine);

    let store = rusqlite::Connection::open(shop.fleet.state_dir(Control).join("control.db")).unwrap();
    store.execute("UPDATE sqlflow_components SET piece = 'AAAA' || substr(piece, 5) WHERE place = 0", []).unwrap();
    restart_with_a_bad_copy(&mut shop);
    eventually("the refusal", || shop.fleet.status("shop")["fault"]["message"].to_string().contains("altered"));
    shop.publish(&genuine).assert_success();
    shop.fleet.command(&["pipeline", "start", "shop"]).assert_success();
    shop.assert_flows();

    // The control plane's word is not enough.
    shop.fleet.take(Apply).terminate().assert_success();
    shop.fleet.launch(Apply, shop.launch(&[]));
    eventually("the refusal", || shop.fleet.status("shop")["fault"]["code"] == "untrusted-plugin");
}

#[test]
fn the_api_refuses_what_the_command_would_never_send() {
    let shop = Shop::open(Launch::default());
    let (api, key, component) =
        (Api::as_admin(&shop.fleet), SigningKey::read(&shop.key).unwrap(), Shop::component("1"));
    let found = plugin(shop.detour.folder.path(), &["inspect", &MISBEHAVING, "--json"]).stdout;
    let mut manifest = serde_json::from_str::<Value>(&found).unwrap()["manifest"].clone();
    manifest["capabilities"] = json!(["folder"]);
    let publish = |component: &[u8], signed: &[u8]| {
        let (signature, component) = (key.sign(Digest::of(signed)), BASE64_STANDARD.encode(component));
        api.call(
            "PUT /v1/plugins/misbehaving/1",
            json!({"manifest": manifest, "signature": signature, "component": component}),
        )
        .1
    };
    let (newer, padded) =
        (patched("@0.2.0", "@0.3.0"), [component.clone(), vec![0; (64 << 20) + 1 - component.len()]].concat());
    for (sent, signed, reason) in [
        (&b"\x7fELF"[..], &b"\x7fELF"[..], "no WebAssembly component"),
        (&component, &newer, "altered"),
        (&newer, &newer, "interface 0.3.0"),
        (&padded, &padded, "limit of 64 MiB"),
    ] {
        let refusal = publish(sent, signed);
        assert!(refusal["code"] == "bad-plugin" && refusal["message"].to_string().contains(reason), "{refusal}");
    }

    // The admin approves fewer capabilities than it would take.
    assert_eq!(publish(&component, &component)["is_approved"], false);
    shop.command(&["approve", "misbehaving", "1"]).assert_success();
    shop.apply().assert_fault("bad-plugin", &["the manifest that was approved"]);
    shop.publish(&patched("as requested", "as it wanted")).assert_fault("name-taken", &["new version"]);
}

#[test]
fn a_standby_is_ready_only_if_it_can_get_the_plugin() {
    let mut shop = Shop::open(Launch::default());
    shop.release("1");
    let (file, spare) = (shop.detour.there.file.clone(), Agent("spare"));
    shop.fleet.with_file("apply", &format!("runs_on = \"apply\"\n{}", file.to_toml())).assert_success();
    shop.fleet.add_agent(spare, shop.launch(&[]));
    shop.fleet.command(&["standby", "link", "spare", "apply"]).assert_mentions(&["no key that agent spare trusts"]);

    let trust = format!("--trust-key={}", SigningKey::read(&shop.key).unwrap().public());
    shop.fleet.restart_agent_with(spare, &[&trust]);
    eventually("the standby to be ready", || shop.fleet.status("shop")["standby"]["obstacle"].is_null());
    shop.fleet.command(&["standby", "link", "spare", "apply"]).assert_success();
    assert!(shop.fleet.state_dir(spare).join("plugins").exists());
}

#[test]
fn the_web_ui_approves_upgrades_and_rolls_back() {
    let shop = Shop::open(Launch::default());
    shop.release("1");
    shop.apply().assert_success();
    shop.publish(&Shop::component("2")).assert_success();
    crate::browser::play("plugins", &shop.fleet, json!({}));
    assert_eq!(shop.fleet.status("shop")["plugins"][0]["previous_version"], "2");
    shop.assert_flows();
}
