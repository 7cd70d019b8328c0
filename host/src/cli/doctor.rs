//! Checks, from an agent's or a broker's machine, all that it needs to reach. It can run beside it, and changes nothing.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{anyhow, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use sqlflow_control::api::agent::{Assignments, Intent, Listen, RouteOrder};
use sqlflow_control::state_file;
use sqlflow_relay::identity::{Fingerprint, Identity};
use sqlflow_relay::net::{DialStep, Purpose, dial};
use tokio::net::TcpStream;

use super::output::print;
use crate::agent::{bound_address, saved_assignments};
use crate::log_files::connect_to_broker;
use crate::member::Enrolment;
use crate::pipeline::Side;
use crate::wording::counted;

#[derive(Args)]
pub struct DoctorArguments {
    /// The agent's or the broker's
    #[arg(long, value_name = "DIR", default_value = "/var/lib/sqlflow-agent")]
    state_dir: PathBuf,
}

#[derive(Default)]
struct Findings {
    failures: usize,
}

impl Findings {
    fn note(&mut self, subject: &str, outcome: anyhow::Result<String>) -> std::io::Result<()> {
        self.failures += usize::from(outcome.is_err());
        match outcome {
            Ok(detail) => print(format_args!("ok    {subject}: {detail}")),
            Err(error) => print(format!("FAIL  {subject}: {error:#}").replace('\n', "\n      ")),
        }
    }
}

pub async fn run(DoctorArguments { state_dir }: DoctorArguments) -> anyhow::Result<()> {
    let member = Enrolment::read(&state_dir).map_err(|error| {
        anyhow!("{error:#}\nRun this as its user or as root, with the --state-dir that it was started with.")
    })?;
    let mut findings = Findings::default();
    findings.note("process", process(&member, &state_dir))?;
    findings.note("control plane", control_plane(&member).await)?;
    findings.note("disk", disk(&state_dir))?;
    for folder in crate::broker::saved_folders(&state_dir)? {
        findings.note(&format!("log folder {folder}"), log_folder(&folder))?;
    }

    // What it has on disk is what it runs, also while the control plane is away.
    let Assignments { pipelines, listen, .. } = saved_assignments(&state_dir)?;
    if let Some(listen) = &listen {
        findings.note("relay listener", listener(listen).await)?;
    }
    let (identity, mut dialed) = (Identity::load(&state_dir)?, BTreeSet::new());
    for (name, assignment) in &pipelines {
        let Some((capture, identity)) = assignment.capture.as_ref().zip(identity.as_ref()) else { continue };
        for (_, route) in capture.routes.values() {
            if let RouteOrder::Relay { pins, host, port } = route
                && dialed.insert((host, port))
            {
                findings
                    .note(&format!("relay to {host} port {port}"), relay(identity, pins.apply.0, host, *port).await)?;
            }
        }
        // A broker admits only the agent of a pipeline that runs.
        for broker in capture.brokers.iter().flatten().filter(|_| assignment.intent == Intent::Run) {
            let admitted = connect_to_broker(identity, name, broker).await.map(|_| "it admits this agent".to_owned());
            findings.note(&format!("broker {} of {name}", broker.name), admitted.map_err(Into::into))?;
        }
    }
    if dialed.is_empty() && listen.is_none() && member.role() == "agent" {
        print("No pipeline uses the relay from here. `sqlflow relay verify` tests a pairing that has none yet.")?;
    }
    if !pipelines.is_empty() {
        print("Databases are not tested here. `sqlflow pipeline list` shows each pipeline's state.")?;
    }
    ensure!(findings.failures == 0, "{} of the checks failed", findings.failures);
    Ok(())
}

fn process(member: &Enrolment, state_dir: &Path) -> anyhow::Result<String> {
    let (role, name) = (member.role(), member.name());
    ensure!(
        state_file::is_locked(state_dir, role)?,
        "the {role} {name} is not running\nStart it. If it ends again, its log says why."
    );
    Ok(format!("the {role} {name} is running"))
}

fn log_folder(folder: &str) -> anyhow::Result<String> {
    match std::fs::read_dir(folder) {
        Ok(entries) => Ok(format!("this user can list its {}", counted(entries.count() as u64, "file"))),
        Err(error) => bail!("{error}\nCheck that it is mounted, and that the broker's user is in the logs' group."),
    }
}

async fn control_plane(member: &Enrolment) -> anyhow::Result<String> {
    let (name, began) = (member.name(), Instant::now());
    let orders = member.client.orders(None).await?;
    ensure!(orders.approved, "{name} awaits approval\nRun `sqlflow agents approve {name}`.");
    Ok(format!(
        "{} answers in {} ms, and has approved the {} {name}",
        member.control(),
        began.elapsed().as_millis(),
        member.role()
    ))
}

fn disk(state_dir: &Path) -> anyhow::Result<String> {
    let spools = Some(state_dir.join("spool")).filter(|it| it.is_dir()).unwrap_or(state_dir.to_owned());
    let (free, folder) = (ByteSize(sqlflow_platform::free_bytes(&spools)?), spools.display());
    ensure!(
        free.0 >= Side::Capture.spare_disk_bytes(),
        "{folder} has only {free} free\nMake room. Until then capture waits, and the source keeps its log."
    );
    let began = Instant::now();
    let write = |mut file: std::fs::File| file.write_all(&[0; 4096]).and_then(|()| file.sync_all());
    tempfile::tempfile_in(&spools).and_then(write).map_err(|error| {
        anyhow!("cannot write in {folder}: {error}\nGive it to the service's user, on a disk that is not read-only.")
    })?;
    Ok(format!("{folder} has {free} free, and syncs in {} ms", began.elapsed().as_millis()))
}

async fn listener(Listen { host, port, .. }: &Listen) -> anyhow::Result<String> {
    let bound = bound_address(host.as_deref()).map(|address| address.to_string());
    match TcpStream::connect((bound.as_deref().unwrap_or("localhost"), *port)).await {
        Ok(_) => Ok(format!("port {port} is open on this machine; the capture agent's doctor tests the way to it")),
        Err(error) => bail!("port {port}: {error}\nStart the agent. If it runs, its log says why it does not listen."),
    }
}

async fn relay(identity: &Identity, peer: Fingerprint, host: &str, port: u16) -> anyhow::Result<String> {
    let began = Instant::now();
    let Err(error) = dial(identity, peer, host, port, Purpose::Verify, Arc::default()).await else {
        return Ok(format!("mutual TLS with the pinned keys, in {} ms", began.elapsed().as_millis()));
    };
    let cure = match error.step {
        DialStep::Dns => "Check this machine's name service.",
        DialStep::Tcp => "`sqlflow relay show` gives the firewall rule.",
        DialStep::Identity => "If a key was replaced on purpose, run `sqlflow relay pair`.",
        _ => "Check that no proxy ends TLS on the way, and that both agents run the same version.",
    };
    bail!("failed at step {}: {error}\n{cure}", error.step)
}
