//! The text of a systemd unit and of its environment file. systemd.exec(5) and systemd.syntax(7) have the rules.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sqlflow_control::spec::parse_size;

use super::Role;
use super::options::Options;

/// systemd ignores keys that start with `X-`. The value is JSON.
const STATE_KEY: &str = "X-SQLFlow-StateDir=";
/// The limit does not cover the compiling of a connector.
const COMPILING_BYTES: u64 = 512 << 20;

const HARDENING: &str = "\
NoNewPrivileges=yes
ProtectSystem=strict
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
RemoveIPC=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
UMask=0027
";

const ENVIRONMENT_HEAD: &str = "\
# After a change, restart the service. `sqlflow install` keeps what you add here.
#SQLFLOW_LOAD_WORKERS=4
#SQLFLOW_LOG=info
#SQLFLOW_LOG_FORMAT=json
";

pub struct Unit<'a> {
    pub role: Role,
    /// Also that of its user.
    pub name: &'a str,
    pub program: &'a Path,
    pub state_dir: &'a Path,
    pub groups: &'a [String],
    pub options: &'a Options,
}

impl Unit<'_> {
    pub fn text(&self) -> String {
        let Unit { role, name, program, state_dir, groups, options } = *self;
        let (program_text, state) = (quoted(&program.to_string_lossy()), state_dir.to_string_lossy());
        let given = options.given.iter().filter(|(long, _)| long != "state-dir");
        let arguments: String =
            given.map(|(long, value)| format!(" {}", quoted(&format!("--{long}={value}")))).collect();
        let state_option = quoted(&format!("--state-dir={state}"));
        // Only an agent writes to its allowed folders. The `-` lets it start while one is not mounted.
        let allowed = options.values("allow").filter(|_| role == Role::Agent).map(|it| quoted(&format!("-{it}")));
        let writable = [quoted(&state)].into_iter().chain(allowed).collect::<Vec<_>>().join(" ");

        let uses = |folders: &[&str]| {
            let mut paths = options.paths.iter().map(PathBuf::as_path).chain([program]);
            paths.any(|path| folders.iter().any(|folder| path.starts_with(folder)))
        };
        let home = if uses(&["/home", "/root", "/run/user"]) { "read-only" } else { "yes" };
        let private_tmp = if uses(&["/tmp", "/var/tmp"]) { "no" } else { "yes" };
        let mut ports = options.values("listen").chain(options.values("metrics-listen"));
        let is_low = |address: &str| {
            address.rsplit(':').next().and_then(|it| it.parse::<u16>().ok()).is_some_and(|it| it < 1024)
        };
        let capability = if ports.any(is_low) { "CAP_NET_BIND_SERVICE" } else { "" };
        // An agent runs the code that it compiles.
        let denies_code = if role == Role::Agent { "no" } else { "yes" };
        let memory_max = options.values("memory-limit").find_map(|size| parse_size(size).ok());
        let memory_max =
            memory_max.map_or("infinity".into(), |bytes| bytes.saturating_add(COMPILING_BYTES).to_string());
        let (groups, state_json) = (groups.join(" "), serde_json::Value::from(&*state));

        // The `:` keeps systemd from expanding variables in the command.
        format!(
            "# Written by `sqlflow install`, which replaces it. Make changes with `systemctl edit {name}`.
[Unit]
Description=SQLFlow {role}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=:{program_text} {role} {state_option}{arguments}
EnvironmentFile=/etc/sqlflow/{name}.env
Environment=XDG_CACHE_HOME=%C/{name}
User={name}
SupplementaryGroups={groups}
Restart=always
RestartSec=2
RestartPreventExitStatus=2
MemoryMax={memory_max}
LimitNOFILE=65536
CacheDirectory={name}
CacheDirectoryMode=0700
ReadWritePaths={writable}
ProtectHome={home}
PrivateTmp={private_tmp}
CapabilityBoundingSet={capability}
AmbientCapabilities={capability}
MemoryDenyWriteExecute={denies_code}
{HARDENING}{STATE_KEY}{state_json}

[Install]
WantedBy=multi-user.target
"
        )
    }
}

pub fn is_of_role(unit: &str, role: Role) -> bool {
    unit.lines().any(|line| line == format!("Description=SQLFlow {role}"))
}

/// None for a unit that `install` has not written.
pub fn state_dir_of(unit: &str) -> Option<PathBuf> {
    serde_json::from_str(unit.lines().find_map(|line| line.strip_prefix(STATE_KEY))?).ok()
}

/// The `present` file, with these in place of its own lines for them.
pub fn environment(present: Option<&str>, variables: &BTreeMap<String, String>) -> String {
    let is_replaced = |line: &&str| line.split_once('=').is_some_and(|(name, _)| variables.contains_key(name.trim()));
    let kept =
        present.unwrap_or(ENVIRONMENT_HEAD).lines().filter(|line| !is_replaced(line)).map(|line| format!("{line}\n"));
    let added = variables.iter().map(|(name, value)| format!("{name}=\"{}\"\n", escaped(value, "\"\\`$")));
    kept.chain(added).collect()
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", escaped(text, "\"\\").replace('%', "%%"))
}

fn escaped(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}
