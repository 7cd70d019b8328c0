//! A control plane and two paired agents, each a process of its own.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::workdir::Workdir;
use crate::{Output, PipelineFile, Port, Process, Proxy, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Member {
    Control,
    Capture,
    Apply,
}

impl Member {
    /// Names the agent, its state folder and its side's spool.
    fn name(self) -> &'static str {
        match self {
            Member::Control => "control",
            Member::Capture => "capture",
            Member::Apply => "apply",
        }
    }
}

pub struct Fleet {
    processes: HashMap<Member, Process>,
    workdir: Workdir,
    control_port: Port,
    relay_port: Port,
}

impl Fleet {
    pub fn start() -> Fleet {
        let fleet = Fleet::unpaired();
        fleet.pair(&[]).assert_success();
        fleet
    }

    /// A fleet whose link passes through the proxy.
    pub fn behind_proxy() -> (Fleet, Proxy) {
        let fleet = Fleet::unpaired();
        let proxy = Proxy::to(fleet.relay_port.number());
        fleet.pair(&["--dial-port", &proxy.port().to_string()]).assert_success();
        (fleet, proxy)
    }

    /// Both agents have joined, are approved and are online.
    pub fn unpaired() -> Fleet {
        let mut fleet = Fleet {
            processes: HashMap::new(),
            workdir: Workdir::create(),
            control_port: Port::reserve(),
            relay_port: Port::reserve(),
        };
        fleet.start_member(Member::Control);
        for agent in [Member::Capture, Member::Apply] {
            let token = fleet.command(&["agents", "token"]).assert_success().stdout;
            let mut process = fleet.spawn_agent(agent, &["--join", token.trim()]);
            process.wait_for("the agent to join", || fleet.listing(agent).is_some());
            fleet.command(&["agents", "approve", agent.name()]).assert_success();
            fleet.processes.insert(agent, process);
        }
        fleet.wait_until_agents_are_online();
        fleet
    }

    pub fn pair(&self, options: &[&str]) -> Output {
        let port = self.relay_port.to_string();
        let pair =
            ["relay", "pair", Member::Capture.name(), Member::Apply.name(), "--host", "127.0.0.1", "--port", &port];
        self.command(&[&pair, options].concat())
    }

    /// Starts a member that is not running, with the state it had.
    pub fn start_member(&mut self, member: Member) {
        let process = if member == Member::Control { self.spawn_control() } else { self.spawn_agent(member, &[]) };
        self.processes.insert(member, process);
    }

    /// Stops an agent and starts it again with more options.
    pub fn restart_agent_with(&mut self, agent: Member, options: &[&str]) {
        self.take(agent).terminate().assert_success();
        self.processes.insert(agent, self.spawn_agent(agent, options));
    }

    /// The disk is mounted for that process alone.
    pub fn restart_agent_with_spools_on_a_disk_of(&mut self, agent: Member, bytes: u64) {
        self.take(agent).terminate().assert_success();
        let (plain, spools) = (self.agent_command(agent.name()), self.state_dir(agent).join("spool"));
        let mount = format!(r#"mkdir -p "$0" && mount -t tmpfs -o size={bytes} spools "$0" && exec "$@""#);
        let mut command = self.workdir.command("unshare".as_ref());
        command.args(["--map-root-user", "--mount", "sh", "-c", &mount]).arg(spools);
        self.processes.insert(agent, self.workdir.spawn(command.arg(plain.get_program()).args(plain.get_args())));
    }

    pub fn process_id(&self, member: Member) -> u32 {
        self.processes[&member].id()
    }

    /// Hands over a member's process, to be stopped.
    pub fn take(&mut self, member: Member) -> Process {
        self.processes.remove(&member).expect("a running member")
    }

    #[track_caller]
    pub fn wait_until_agents_are_online(&self) {
        let online = |agent| self.listing(agent).is_some_and(|listing| listing["online"] == true);
        eventually("both agents to be online", || online(Member::Capture) && online(Member::Apply));
    }

    /// The file for `SQLFLOW_CONTEXT`.
    pub fn context(&self) -> PathBuf {
        self.state_dir(Member::Control).join("admin.toml")
    }

    /// Runs `sqlflow ARGS` against the control plane.
    #[track_caller]
    pub fn command(&self, args: &[&str]) -> Output {
        self.workdir.spawn(self.workdir.sqlflow().args(args).env("SQLFLOW_CONTEXT", self.context())).finish()
    }

    /// Runs `pipeline apply`, with the pipeline relayed between the two agents.
    #[track_caller]
    pub fn apply(&self, file: &PipelineFile) -> Output {
        self.apply_on(Member::Apply, file)
    }

    /// The same, with no relay.
    #[track_caller]
    pub fn apply_on_capture_agent(&self, file: &PipelineFile) -> Output {
        self.apply_on(Member::Capture, file)
    }

    #[track_caller]
    fn apply_on(&self, agent: Member, file: &PipelineFile) -> Output {
        let (capture, apply) = (Member::Capture.name(), agent.name());
        let toml = format!("runs_on = \"{capture}\"\n{}apply_on = \"{apply}\"\n", file.to_toml());
        self.command(&["pipeline", "apply", &self.workdir.write_toml(&toml).to_string_lossy()])
    }

    #[track_caller]
    pub fn status(&self, pipeline: &str) -> Value {
        self.json(&["pipeline", "status", pipeline, "--json"])
    }

    /// Polls the status until `condition` accepts it, and fails at once if the pipeline does.
    #[track_caller]
    pub fn wait_for(&self, pipeline: &str, what: &str, mut condition: impl FnMut(&Value) -> bool) {
        eventually(what, || {
            let status = self.status(pipeline);
            let met = condition(&status);
            assert!(met || status["state"] != "failed", "the pipeline failed during the wait for {what}: {status:#}");
            met
        });
    }

    /// Runs `pipeline wait`, `until` being `loaded` or `caught-up`.
    #[track_caller]
    pub fn wait_until(&self, pipeline: &str, until: &str) -> Output {
        self.command(&["pipeline", "wait", pipeline, "--until", until])
    }

    pub fn state_dir(&self, member: Member) -> PathBuf {
        self.workdir.path(member.name())
    }

    pub fn spool_dir(&self, agent: Member, pipeline: &str) -> PathBuf {
        self.state_dir(agent).join("spool").join(pipeline).join(agent.name())
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        let output = self.command(args).assert_success();
        serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output}"))
    }

    fn listing(&self, agent: Member) -> Option<Value> {
        let agents = self.json(&["agents", "list", "--json"]);
        agents.as_array().expect("an array of agents").iter().find(|listing| listing["name"] == agent.name()).cloned()
    }

    fn spawn_control(&self) -> Process {
        let listen = format!("127.0.0.1:{}", self.control_port);
        let args = ["control", "--listen", &listen, "--state-dir", Member::Control.name()];
        let mut process = self.workdir.spawn(self.workdir.sqlflow().args(args));
        let answers = || self.context().exists() && self.command(&["agents", "list"]).status.success();
        process.wait_for("the control plane to answer", answers);
        process
    }

    fn spawn_agent(&self, agent: Member, options: &[&str]) -> Process {
        self.spawn_named_agent(agent.name(), options)
    }

    /// Starts an agent with a state folder of that name, and leaves it to the caller.
    pub fn spawn_named_agent(&self, name: &str, options: &[&str]) -> Process {
        self.workdir.spawn(self.agent_command(name).args(options))
    }

    fn agent_command(&self, name: &str) -> Command {
        let context: toml::Table = fs::read_to_string(self.context()).expect("admin.toml").parse().expect("TOML");
        let address = context["address"].as_str().expect("the control plane's address");
        let mut command = self.workdir.sqlflow();
        command.args(["agent", "--control", address, "--name", name, "--state-dir", name]);
        command
    }
}
