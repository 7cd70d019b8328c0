//! Installs an agent, a broker or the control plane as a systemd service.

mod installation;
mod options;
mod unit;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs, thread};

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use sqlflow_control::server::CONTEXT_FILE;
use sqlflow_control::state_file;

use self::installation::{Installation, read, unless_gone, write};
use self::options::{Captured, Options};
use self::unit::Unit;
use super::output::print;
use super::services::{AgentArguments, BrokerArguments, ControlArguments};
use crate::member::Enrolment;

/// A service that cannot start has ended by then.
const START_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Role {
    Agent,
    Broker,
    Control,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}

#[derive(Args)]
pub struct InstallArguments {
    #[command(subcommand)]
    service: Service,
    #[command(flatten)]
    place: Place,
    /// A group that it needs for its files, such as mysql; may be repeated
    #[arg(long = "group", global = true, value_name = "NAME", value_parser = account_name, display_order = 900)]
    groups: Vec<String>,
}

#[derive(Subcommand)]
enum Service {
    /// Install an agent
    Agent(Captured<AgentArguments>),
    /// Install a log broker
    Broker(Captured<BrokerArguments>),
    /// Install the control plane
    Control(Captured<ControlArguments>),
}

#[derive(Args)]
pub struct UninstallArguments {
    /// The kind of service
    role: Role,
    #[command(flatten)]
    place: Place,
    /// Also delete its state folder, with its keys, spools and secrets, and its environment file
    #[arg(long)]
    purge: bool,
}

#[derive(Args)]
struct Place {
    /// The name of the service and of its user, for a second one on a machine; starts with `sqlflow` [default: sqlflow-ROLE]
    #[arg(long, global = true, value_name = "NAME", value_parser = account_name, display_order = 900)]
    unit: Option<String>,
    /// Only write or remove its files, under this folder, as for a machine's image
    #[arg(long, global = true, value_name = "DIR", display_order = 900)]
    root: Option<PathBuf>,
}

/// As systemd takes it for a user.
fn account_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 31
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_valid.then(|| text.to_owned()).ok_or("give up to 31 letters, digits, `-` or `_`, starting with a letter")
}

pub fn install(InstallArguments { service, place, groups }: InstallArguments) -> anyhow::Result<()> {
    let (role, options) = match service {
        Service::Agent(it) => (Role::Agent, it.into_options()?),
        Service::Broker(it) => (Role::Broker, it.into_options()?),
        Service::Control(it) => (Role::Control, it.into_options()?),
    };
    let (here, program) = (Installation::new(role, place)?, env::current_exe()?);
    let name = here.name.as_str();
    let installed = here.installed_state_dir()?;
    let state_dir = options.values("state-dir").next().map(PathBuf::from).or(installed);
    let state_dir = state_dir.unwrap_or(Path::new("/var/lib").join(name));
    let environment = unit::environment(read(&here.environment_file())?.as_deref(), &options.variables);
    here.require_own(&state_dir)?;
    require_usable(&here, &program, &state_dir, &options)?;
    let owner = Enrolment::owner(&here.rooted(&state_dir))?;
    if let Some(owner) = owner.as_ref().filter(|owner| options.values("name").any(|it| it != *owner)) {
        bail!("{} belongs to {owner}; give that --name, or another --unit", state_dir.display());
    }
    let can_join = role == Role::Control || environment.contains("SQLFLOW_JOIN=") || owner.is_some();
    ensure!(can_join, "it has not joined a control plane; give --join with a token from `sqlflow agents token`");

    let unit = Unit { role, name, program: &program, state_dir: &state_dir, groups: &groups, options: &options };
    write(&here.user_file(), &format!("u {name} - \"SQLFlow {role}\"\n"))?;
    write(&here.unit_file(), &unit.text())?;
    fs::create_dir_all(here.rooted("/etc/sqlflow"))?;
    state_file::replace(&here.environment_file(), environment.as_bytes())?;
    fs::create_dir_all(here.rooted(&state_dir).with_file_name(""))?;
    sqlflow_platform::create_private_dir(&here.rooted(&state_dir))?;
    here.run("systemd-sysusers", &[&format!("{name}.conf")])?;
    here.run("chown", &["-R", "--", &format!("{name}:"), &state_dir.to_string_lossy()])?;
    for command in [&["daemon-reload"][..], &["enable", "--quiet", name], &["restart", name]] {
        here.run("systemctl", command)?;
    }
    if here.root.is_none() {
        thread::sleep(START_TIME);
        let is_running = here.run("systemctl", &["is-active", "--quiet", name]).is_ok();
        ensure!(is_running, "{name} is installed, but has ended at once; `journalctl -u {name}` says why");
    }

    let written = [here.unit_file(), here.environment_file(), here.user_file()];
    written.iter().try_for_each(|file| print(format_args!("Wrote {}", file.display())))?;
    Ok(print(match role {
        _ if here.root.is_some() => {
            format!(
                "On that system, run systemd-sysusers, give {} to the user {name}, and enable {name}.",
                state_dir.display()
            )
        }
        Role::Control => {
            format!("{name} is started. Its first token is in {}.", state_dir.join(CONTEXT_FILE).display())
        }
        _ => {
            format!("{name} is started; `journalctl -u {name}` has its log. A new one needs `sqlflow agents approve`.")
        }
    })?)
}

fn require_usable(here: &Installation, program: &Path, state_dir: &Path, options: &Options) -> anyhow::Result<()> {
    if here.root.is_some() {
        return Ok(());
    }
    let is_open = |path: &Path| path.metadata().is_ok_and(|it| sqlflow_platform::is_open_to_all(&it));
    ensure!(
        program.ancestors().all(is_open),
        "the service's own user cannot run {}; copy it to /usr/local/bin, and install from there",
        program.display()
    );
    match options.paths.iter().find(|path| *path != state_dir && !path.exists()) {
        Some(path) => bail!("{} does not exist", path.display()),
        None => Ok(()),
    }
}

pub fn uninstall(UninstallArguments { role, place, purge }: UninstallArguments) -> anyhow::Result<()> {
    let here = Installation::new(role, place)?;
    let (name, unit_file) = (here.name.as_str(), here.unit_file());
    let absent = || {
        let environment = here.environment_file();
        format!(
            "{name} is not installed; what it has left is yours to delete: {} and its state, by default /var/lib/{name}",
            environment.display()
        )
    };
    let state_dir = here.installed_state_dir()?.with_context(absent)?;
    if purge {
        here.require_own(&state_dir)?;
    }
    here.run("systemctl", &["disable", "--now", "--quiet", name])?;
    if purge {
        for folder in [here.rooted(&state_dir), here.rooted(format!("/var/cache/{name}"))] {
            unless_gone(fs::remove_dir_all(&folder), &folder)?;
        }
        unless_gone(fs::remove_file(here.environment_file()), &here.environment_file())?;
    }
    for file in [unit_file, here.user_file()] {
        unless_gone(fs::remove_file(&file), &file)?;
    }
    here.run("systemctl", &["daemon-reload"])?;
    Ok(print(match purge {
        true => format!("{name} is removed, with its state."),
        false => format!("{name} is removed. Its state stays in {}, for the next install.", state_dir.display()),
    })?)
}
