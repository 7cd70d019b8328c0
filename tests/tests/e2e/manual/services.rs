//! The pages about control planes, agents and brokers.

use std::fs;

use serde_json::Value;
use sqlflow_tests::compare::assert_equal;
use sqlflow_tests::mysql::{self, Flavor};
use sqlflow_tests::{Database, Fleet, Launch, Member, Pipeline, Port, Proxy};

use super::{Reader, blocks};
use crate::ITEMS;

const SIGN_IN: &str = "export SQLFLOW_CONTEXT=/var/lib/sqlflow-control/admin.toml";
const APPLY: &str = "sqlflow pipeline apply shop.toml\nsqlflow pipeline wait shop --until caught-up";
/// With no relay.
const SHOP: &str = "
    name = 'shop'
    runs_on = 'near-source'
    source.url = 'postgres://app@db1/shop'
    target = [{ url = 'postgres://app@db2/shop' }]";

pub fn agents() {
    let ([control, agent, rest], [file]) = (blocks("agents", "sh"), blocks("agents", "toml"));
    let ([port, relay], pipeline, mut reader) =
        ([(); 2].map(|()| Port::reserve()), Pipeline::new(ITEMS), Reader::new());
    reader.between(&pipeline).listening_on(&port).set("Relay__ListenPort", &relay).write("shop.toml", &file);
    reader.follow(&control);
    reader.take_join_token().follow(&agent);
    reader.take_join_token().follow(&agent.replace("near-source", "near-target").replace("/sqlflow", "/elsewhere"));
    reader.follow(&rest);
    pipeline.assert_equal();
}

pub fn pairing() {
    let ([pair], fleet) = (blocks("pairing", "sh"), Fleet::unpaired());
    let nat = Proxy::to(fleet.relay_port.number());
    let forwarded = format!("127.0.0.1 --port {} --dial-port {}", fleet.relay_port, nat.port());
    let paired = Reader::new().signed_in_to(&fleet).stand_in("203.0.113.7 --dial-port 9000", forwarded).follow(&pair);
    paired.assert_mentions(&[&format!("at 127.0.0.1 port {}", nat.port())]);
}

pub fn control_plane() {
    let ([control, api], [settings]) = (blocks("control-plane", "sh"), blocks("control-plane", "toml"));
    let (port, pipeline, mut reader) = (Port::reserve(), Pipeline::new(ITEMS), Reader::new());
    let reports = Database::target(&pipeline.target.server);
    reader.between(&pipeline).listening_on(&port).stand_in("postgres://app:secret@db3/shop", reports.url());
    reader.write("settings.toml", &settings);
    reader.write("shop.toml", SHOP);
    reader.stand_in("sqlflow control ", "sqlflow control --config settings.toml ").follow(&control);
    reader.follow(&format!("{SIGN_IN}\ncp /var/lib/sqlflow-control/ca.pem ."));
    let agent =
        "sqlflow agent --control https://control.example:7400 --join TOKEN --name near-source --state-dir agent";
    reader.take_join_token().follow(&format!("{agent}\nsqlflow agents approve near-source\n{APPLY}"));

    reader.stand_in("near-target", "near-source").follow(&api);
    reader.follow("sqlflow pipeline wait shop --until caught-up --target reports");
    assert_equal(&pipeline.source, &reports);
}

pub fn high_availability() {
    let ([standby, control, agent], pipeline) = (blocks("high-availability", "sh"), Pipeline::new(ITEMS));
    let ([one, two], store) = ([(); 2].map(|()| Port::reserve()), Database::target(&pipeline.target.server));
    let mut reader = Reader::new();
    reader.between(&pipeline).stand_in("postgres://app:secret@db3/sqlflow", store.url()).write("shop.toml", SHOP);
    // The first is down.
    reader.listening_on(&two).stand_in("one.example:7400", format!("127.0.0.1:{one}"));
    reader.stand_in("two.example:7400", format!("127.0.0.1:{two}")).follow(&format!("{control}{SIGN_IN}"));
    reader.take_join_token().follow(&agent);
    reader.take_join_token().follow(&agent.replace("near-source", "spare").replace("lib/sqlflow", "lib/spare"));
    reader.follow(&format!("sqlflow agents approve near-source\nsqlflow agents approve spare\n{APPLY}"));
    reader.follow(&standby).assert_mentions(&["spare, ready"]);
}

pub fn brokers() {
    let ([broker], [source]) = (blocks("brokers", "sh"), blocks("brokers", "toml"));
    let (pipeline, mut fleet) =
        (mysql::Pipeline::on(&mysql::Server::shared(Flavor::Mariadb), ITEMS), Fleet::of_control(Launch::default()));
    fleet.add_agent(Member::Capture, Launch::default());
    let (ports, mut reader) = ([(); 2].map(|()| Port::reserve()), Reader::new());
    let folders = format!("{} {}", pipeline.source.server.log_folder().display(), reader.path("").display());
    reader.between(&pipeline).signed_in_to(&fleet).stand_in("/var/log/mysql /backup/binlog", folders);
    for (name, port) in ["logs-a", "logs-b"].into_iter().zip(&ports) {
        reader.take_join_token().stand_in("0.0.0.0:7421", format!("127.0.0.1:{port}"));
        reader.follow(&broker.replace("logs-a", name).replace("sqlflow-broker", name));
    }
    let target = "[[target]]\nurl = 'mysql://app@db2/shop'";
    reader.write("shop.toml", &format!("name = 'shop'\nruns_on = 'near-source'\n{source}{target}"));
    reader.follow(APPLY);
    fleet.wait_for("shop", "the preferred broker", |status| status["broker"] == "logs-a");
    pipeline.assert_equal();
}

/// `crate::upgrades` restores the two backups.
pub fn install() {
    let [services, doctor, _backups] = blocks("install", "sh");
    let (mut fleet, mut reader) = (Fleet::of_control(Launch::default()), Reader::new());
    fleet.add_agent(Member::Capture, Launch::default());
    reader.signed_in_to(&fleet).take_join_token().stand_in("sudo sqlflow install", "sqlflow install --root image");
    for only_written_down in ["0.0.0.0", "--advertise control.example", "/var/log/mysql"] {
        reader.stand_in(only_written_down, only_written_down);
    }
    reader.follow(&services);
    assert_eq!(fs::read_dir(reader.path("image/etc/systemd/system")).unwrap().count(), 3);
    let on_the_agent = format!("sqlflow doctor --state-dir {}", fleet.state_dir(Member::Capture).display());
    reader.stand_in("sudo sqlflow doctor", on_the_agent).follow(&doctor).assert_mentions(&["ok    control plane"]);
}

pub fn monitoring() {
    let ([commands], [example]) = (blocks("monitoring", "sh"), blocks("monitoring", "json"));
    let (fleet, (port, notices)) = (Fleet::of_control(Launch::default()), crate::webhook::receiver());
    Reader::new()
        .signed_in_to(&fleet)
        .stand_in("https://hooks.example", format!("http://127.0.0.1:{port}"))
        .follow(&commands);
    let keys = |notice: &Value| Vec::from_iter(notice.as_object().unwrap().keys().cloned());
    assert_eq!(keys(&notices.lock().unwrap()[0]), keys(&serde_json::from_str(&example).unwrap()));
}

pub fn security() {
    let ([commands], fleet, mut reader) =
        (blocks("security", "sh"), Fleet::of_control(Launch::default()), Reader::new());
    fs::copy(fleet.state_dir(Member::Control).join("ca.pem"), reader.path("ca.pem")).unwrap();
    reader.signed_in_to(&fleet).follow(&commands);
    let audit = reader.follow("sqlflow agents token\nsqlflow audit --limit 1");
    audit.assert_mentions(&["ops@example.com", "POST"]);
}

pub fn ui() {
    let ([control], port, mut reader) = (blocks("ui", "sh"), Port::reserve(), Reader::new());
    reader
        .stand_in("control.example", "localhost")
        .stand_in("0.0.0.0:7400", format!("127.0.0.1:{port}"))
        .follow(&control);
    let page =
        reader.follow(&format!("curl --fail --cacert /var/lib/sqlflow-control/ca.pem https://localhost:{port}/"));
    page.assert_mentions(&["/logo.svg"]);
}
