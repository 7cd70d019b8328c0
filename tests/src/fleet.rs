//! A control plane and its agents, each a process of its own.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::workdir::Workdir;
use crate::{Launch, Member, Output, PipelineFile, Port, Process, Proxy, eventually, sqlflow_binary};

pub struct Fleet {
    processes: HashMap<Member, Process>,
    launches: HashMap<Member, Launch>,
    workdir: Workdir,
    control_ports: [Port; 2],
    pub relay_port: Port,
}

impl Fleet {
    pub fn start() -> Fleet {
        Fleet::unpaired().paired()
    }

    pub fn paired(self) -> Fleet {
        self.pair(&[]).assert_success();
        self
    }

    /// A fleet whose link passes through the proxy.
    pub fn behind_proxy() -> (Fleet, Proxy) {
        let fleet = Fleet::unpaired();
        let proxy = fleet.pair_through_proxy();
        (fleet, proxy)
    }

    /// Both agents have joined, are approved and are online.
    pub fn unpaired() -> Fleet {
        Fleet::of_control(Launch::default()).with_agents(Launch::default())
    }

    /// With no agents yet.
    pub fn of_control(launch: Launch) -> Fleet {
        let (processes, launches, workdir) = (HashMap::new(), HashMap::new(), Workdir::create());
        let (control_ports, relay_port) = ([Port::reserve(), Port::reserve()], Port::reserve());
        let mut fleet = Fleet { processes, launches, workdir, control_ports, relay_port };
        fleet.launch(Member::Control, launch);
        fleet
    }

    pub fn with_agents(mut self, launch: Launch) -> Fleet {
        [Member::Capture, Member::Apply].into_iter().for_each(|agent| self.add_agent(agent, launch.clone()));
        self
    }

    /// Returns once it has joined, is approved and is online.
    pub fn add_agent(&mut self, agent: Member, launch: Launch) {
        self.launches.insert(agent, launch);
        let token = self.command(&["agents", "token"]).assert_success().stdout;
        let mut process = self.spawn_agent(agent, &["--join", token.trim()]);
        process.wait_for("the agent to join", || self.agent_state(agent) == "online");
        self.command(&["agents", "approve", agent.name()]).assert_success();
        self.processes.insert(agent, process);
    }

    /// Starts a member that is not running, in another way from now on.
    pub fn launch(&mut self, member: Member, launch: Launch) {
        self.launches.insert(member, launch);
        self.start_member(member);
    }

    pub fn pair(&self, options: &[&str]) -> Output {
        let port = self.relay_port.to_string();
        let pair =
            ["relay", "pair", Member::Capture.name(), Member::Apply.name(), "--host", "127.0.0.1", "--port", &port];
        self.command(&[&pair, options].concat())
    }

    pub fn pair_through_proxy(&self) -> Proxy {
        let proxy = Proxy::to(self.relay_port.number());
        self.pair(&["--dial-port", &proxy.port().to_string()]).assert_success();
        proxy
    }

    /// Starts a member that is not running, with the state it had.
    pub fn start_member(&mut self, member: Member) {
        let process = match member {
            Member::Control | Member::SecondControl => self.spawn_control(member),
            _ => self.spawn_agent(member, &[]),
        };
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
        let (plain, spools) = (self.agent_command(agent), self.state_dir(agent).join("spool"));
        let mount = format!(r#"mkdir -p "$0" && mount -t tmpfs -o size={bytes} spools "$0" && exec "$@""#);
        let mut command = self.workdir.command("unshare".as_ref());
        command.args(["--map-root-user", "--mount", "sh", "-c", &mount]).arg(spools);
        self.processes.insert(agent, self.workdir.spawn(command.arg(plain.get_program()).args(plain.get_args())));
    }

    pub fn process_id(&self, member: Member) -> u32 {
        self.processes[&member].id()
    }

    pub fn process(&mut self, member: Member) -> &mut Process {
        self.processes.get_mut(&member).expect("a running member")
    }

    /// What every process has written to its standard error, also those that have ended.
    pub fn logs(&self) -> String {
        self.workdir.logs()
    }

    /// Hands over a member's process, to be stopped.
    pub fn take(&mut self, member: Member) -> Process {
        self.processes.remove(&member).expect("a running member")
    }

    #[track_caller]
    pub fn wait_until_agents_are_online(&self) {
        let online = |agent| self.agent_state(agent) == "online";
        eventually("both agents to be online", || online(Member::Capture) && online(Member::Apply));
    }

    /// Null for one that has not joined.
    pub fn agent_state(&self, agent: Member) -> Value {
        let agents = self.json(&["agents", "list", "--json"]);
        let listing = agents.as_array().expect("an array of agents").iter().find(|it| it["name"] == agent.name());
        listing.map_or(Value::Null, |listing| listing["state"].clone())
    }

    pub fn address(&self, control: Member) -> String {
        let host = self.launches.get(&control).and_then(|launch| launch.host.as_ref());
        let port = &self.control_ports[usize::from(control == Member::SecondControl)];
        format!("https://{}:{port}", host.map_or("127.0.0.1", |host| &host.address))
    }

    /// The file for `SQLFLOW_CONTEXT`.
    pub fn context(&self) -> PathBuf {
        self.state_dir(Member::Control).join("admin.toml")
    }

    /// Runs `sqlflow ARGS` against the control plane.
    #[track_caller]
    pub fn command(&self, args: &[&str]) -> Output {
        self.spawn_command(args, "").finish()
    }

    /// The same with `input` on its standard input, and without waiting.
    pub fn spawn_command(&self, args: &[&str], input: &str) -> Process {
        let mut command = self.command_on(Member::Control);
        self.workdir.spawn_with_input(command.args(args).env("SQLFLOW_CONTEXT", self.context()), input)
    }

    /// Runs `pipeline VERB` with a file that holds `toml`.
    #[track_caller]
    pub fn with_file(&self, verb: &str, toml: &str) -> Output {
        self.command(&["pipeline", verb, &self.workdir.write_toml(toml).to_string_lossy()])
    }

    pub fn write_secret(&self, agent: Member, name: &str, text: &str) {
        self.workdir.write_secret(agent.name(), name, text);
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
        self.with_file("apply", &toml)
    }

    #[track_caller]
    pub fn status(&self, pipeline: &str) -> Value {
        self.json(&["pipeline", "status", pipeline, "--json"])
    }

    /// How many of the pipeline's events are of this kind.
    #[track_caller]
    pub fn count_events(&self, pipeline: &str, kind: &str) -> usize {
        let events = self.json(&["pipeline", "events", pipeline, "--json"]);
        events.as_array().expect("an array of events").iter().filter(|event| event["kind"] == kind).count()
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
        self.state_dir(agent).join("spool").join(pipeline).join("target").join(agent.name())
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        let output = self.command(args).assert_success();
        serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output}"))
    }

    fn spawn_control(&self, control: Member) -> Process {
        let address = self.address(control);
        let mut command = self.command_on(control);
        command.args(["control", "--listen", address.trim_start_matches("https://"), "--state-dir", control.name()]);
        let launch = &self.launches[&control];
        let mut process = self.workdir.spawn(command.args(&launch.options).envs(launch.variables.clone()));
        let log = process.log();
        process.wait_for("the control plane to serve", || log().contains("serving "));
        process
    }

    /// Starts an agent, and leaves it to the caller.
    pub fn spawn_agent(&self, agent: Member, options: &[&str]) -> Process {
        self.workdir.spawn(self.agent_command(agent).args(options))
    }

    fn agent_command(&self, agent: Member) -> Command {
        let (launch, name) = (self.launches.get(&agent).cloned().unwrap_or_default(), agent.name());
        let address = launch.control_address.unwrap_or_else(|| self.address(Member::Control));
        let mut command = self.command_on(agent);
        let role = if matches!(agent, Member::Broker(_)) { "broker" } else { "agent" };
        command.args([role, "--control", &address, "--name", name, "--state-dir", name]);
        // Or a pairing would also dial this machine's other addresses.
        command.args(launch.host.is_none().then_some("--advertise=127.0.0.1"));
        command.args(launch.options).envs(launch.variables);
        command
    }

    fn command_on(&self, member: Member) -> Command {
        let Some(host) = self.launches.get(&member).and_then(|launch| launch.host.as_ref()) else {
            return self.workdir.sqlflow();
        };
        let mut command = self.workdir.command("nsenter".as_ref());
        command.args(host.entry_options()).args(["env", "-C"]).arg(self.workdir.path("")).arg(sqlflow_binary());
        command
    }
}
