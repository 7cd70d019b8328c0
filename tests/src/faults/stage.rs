//! The servers, processes and links of one pipeline, and how each is struck and mended.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::engine::Engine;
use super::fault::{BROKER, Fault, Link, Side, Victim};
use super::worker::Crashable;
use super::{books, spools};
use crate::Member::{self, Apply, Capture, Control};
use crate::{Fleet, Launch, PipelineFile, Port, Proxy, eventually};

/// The last two are long enough that a round's faults do not use up all five, which would park the pipeline.
const RESTART_WAITS: &str = "100ms,200ms,500ms,3s,15s";
/// How long changes pile up in a spool before it is damaged.
const BACKLOG_TIME: Duration = Duration::from_millis(200);
/// The broker listens here, so that the proxy can have the same port at the address that the broker advertises.
const BEHIND_PROXY: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const SKIPPED_TRANSFERS: u64 = 50;
const LOG_LINES_SHOWN: usize = 30;

type Log = Box<dyn Fn() -> String>;

pub struct Stage<E> {
    fleet: Fleet,
    links: HashMap<Link, Proxy>,
    _broker_port: Port,
    pub source: Crashable<E>,
    pub target: Crashable<E>,
    pipeline: String,
    harmed: Vec<Victim>,
    /// For each member, those of all its processes so far.
    logs: Vec<(Member, Vec<Log>)>,
}

impl<E: Engine> Stage<E> {
    /// With a bank that is loaded and streams, but has no transfers yet.
    pub fn set_up() -> Self {
        let (source, target) = (E::source(), E::target());
        source.row(&format!("{}; SELECT 'open'", books::opening()));
        let mut file = PipelineFile::between(&source, &target);

        let mut fleet =
            Fleet::of_control(Launch::default()).with_agents(Launch::with(&["--restart-waits", RESTART_WAITS]));
        let relay = fleet.pair_through_proxy();
        let (mut members, mut links) = (vec![Control, Capture, Apply], HashMap::from([(Link::Relay, relay)]));
        let broker_port = Port::reserve();
        if let Some(folder) = source.log_folder() {
            let address = SocketAddr::from((BEHIND_PROXY, broker_port.number()));
            let options = ["--listen", &address.to_string(), "--allow", &folder.to_string_lossy()];
            fleet.add_agent(BROKER, Launch::with(&options));
            members.push(BROKER);
            links.insert(Link::Broker, Proxy::to_address(broker_port.number(), address));
            file.source_keys = format!("capture = \"log-files\"\nbrokers = [\"{}\"]\n", BROKER.name());
        }
        fleet.apply(&file).assert_success();
        fleet.wait_for(&file.name, "the load to end", |status| status["state"] == "streaming");

        let logs = members.into_iter().map(|it| (it, vec![Box::new(fleet.process(it).log()) as Log])).collect();
        let (source, target) = (Crashable::new(source), Crashable::new(target));
        Stage { fleet, links, _broker_port: broker_port, source, target, pipeline: file.name, harmed: Vec::new(), logs }
    }

    /// Gives the fault that came of it, with any details. One that finds a spool empty is no more than a kill.
    pub fn strike(&mut self, fault: Fault, seed: u64) -> (Fault, Option<String>) {
        self.harmed.push(fault.victim());
        let (agent, damage) = match fault {
            Fault::DeleteSpool(agent) => (agent, spools::delete(&self.kill_with_backlog(agent))),
            Fault::CorruptSpool(agent) => (agent, spools::corrupt(&self.kill_with_backlog(agent), seed)),
            _ => {
                self.put_out_of_action(fault);
                return (fault, None);
            }
        };
        (if damage.is_some() { fault } else { Fault::Kill(agent) }, damage)
    }

    fn put_out_of_action(&mut self, fault: Fault) {
        match fault.victim() {
            Victim::Process(member) => self.fleet.take(member).kill_9(),
            Victim::Server(side) => self.server(side).crash(),
            Victim::Link(link) if fault == Fault::Silence(link) => self.links[&link].silence(),
            Victim::Link(link) => self.links[&link].cut(),
        }
    }

    /// Blocks the way out of the agent's spool for a moment, kills the agent, and gives the spool's folder.
    fn kill_with_backlog(&mut self, agent: Member) -> PathBuf {
        let is_whole = |victim| !self.harmed.contains(&victim);
        let cut = (agent == Capture && is_whole(Victim::Link(Link::Relay))).then(|| &self.links[&Link::Relay]);
        let mut hold =
            (agent == Apply && is_whole(Victim::Server(Side::Target))).then(|| self.target.database.connect());
        if let Some(hold) = &mut hold {
            hold.ask(&format!("{}; SELECT 'held'", E::HOLD_TRANSFERS)).expect("a lock on the target");
        }
        cut.inspect(|link| link.cut());
        thread::sleep(BACKLOG_TIME);
        self.fleet.take(agent).kill_9();
        cut.inspect(|link| link.restore());
        self.fleet.spool_dir(agent, &self.pipeline)
    }

    pub fn mend(&mut self, victim: Victim) {
        self.harmed.retain(|other| *other != victim);
        match victim {
            Victim::Process(member) => {
                self.fleet.start_member(member);
                let (_, logs) = self.logs.iter_mut().find(|(other, _)| *other == member).expect("a member");
                logs.push(Box::new(self.fleet.process(member).log()));
            }
            Victim::Server(side) => self.server(side).boot(),
            Victim::Link(link) => self.links[&link].restore(),
        }
    }

    pub fn is_harmed(&self) -> bool {
        !self.harmed.is_empty()
    }

    /// Makes the target claim transfers that it never got.
    pub fn break_checkpoint(&mut self) {
        self.put_out_of_action(Fault::Kill(Apply));
        let (source, target, (table, entry)) = (&self.source.database, &self.target.database, E::APPLIED_ENTRY);
        let goal = source.transfers() + SKIPPED_TRANSFERS;
        eventually("transfers to skip", || source.transfers() >= goal);
        let stored = target.row(&format!("SELECT value FROM {table} WHERE {entry}"));
        let mut applied: Value = serde_json::from_str(&stored).expect("a checkpoint in JSON");
        *applied.pointer_mut("/position/order/minor").expect("a position") = source.log_offset().into();
        target.row(&format!("UPDATE {table} SET value = '{applied}' WHERE {entry}; SELECT 'moved'"));
        self.mend(Victim::Process(Apply));
    }

    /// Only while nothing is harmed.
    pub fn assert_all_running(&mut self) {
        self.logs.iter().for_each(|(member, _)| self.fleet.process(*member).assert_running());
    }

    /// Only while the control plane is up.
    pub fn status(&self) -> Value {
        self.fleet.status(&self.pipeline)
    }

    /// The end of each member's log, across its restarts.
    pub fn recent_logs(&self) -> String {
        let recent = |(member, logs): &(Member, Vec<Log>)| {
            let text: String = logs.iter().map(|log| format!("(started)\n{}", log())).collect();
            let lines = text.lines().skip(text.lines().count().saturating_sub(LOG_LINES_SHOWN));
            format!("---- {}\n{}", member.name(), lines.map(|line| format!("{line:.500}\n")).collect::<String>())
        };
        self.logs.iter().map(recent).collect()
    }

    fn server(&self, side: Side) -> &Crashable<E> {
        match side {
            Side::Source => &self.source,
            Side::Target => &self.target,
        }
    }
}
