//! Machines made of namespaces: each has its own network, host name and `/etc/hosts`, and no way to any other network.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use crate::Process;

/// Names are looked up in files only, so that no query is ever sent.
const BOOT: &str = r#"
    hostname "$1" && ip link set lo up && mount --bind "$2/hosts" /etc/hosts &&
    mount --bind "$2/nsswitch.conf" /etc/nsswitch.conf && echo up && exec sleep infinity"#;

pub struct Host {
    pub address: String,
    /// The namespaces live as long as this does.
    holder: Process,
    etc: TempDir,
}

impl Host {
    /// The first host of a network, which others can be plugged into. None where namespaces or NAT cannot be had.
    pub fn switch(name: &str, address: &str) -> Option<Arc<Host>> {
        let probe = "ip link add name lan type bridge && nft 'add table t; add chain t c { type nat hook prerouting priority 0; }'";
        Command::new("unshare")
            .args(["--map-root-user", "--net", "sh", "-c", probe])
            .output()
            .ok()
            .filter(|it| it.status.success())?;
        let host = Host::boot(Command::new("unshare").arg("--map-root-user"), name, address);
        host.add_lan(address);
        Some(host)
    }

    /// Gives this host a network of its own, in which it has `address`.
    pub fn add_lan(&self, address: &str) {
        self.run(&format!(
            "ip link add name lan type bridge && ip addr add {address}/24 dev lan && ip link set lan up"
        ));
    }

    /// A new host on this one's network.
    pub fn plug_in(&self, name: &str, address: &str) -> Arc<Host> {
        let target = self.holder.id().to_string();
        let mut command = Command::new("nsenter");
        let host =
            Host::boot(command.args(["-t", &target, "--user", "--preserve-credentials", "unshare"]), name, address);
        let id = host.holder.id();
        self.run(&format!(
            "ip link add name to{id} type veth peer name eth0 netns {id} && ip link set to{id} master lan up"
        ));
        host.run(&format!("ip addr add {address}/24 dev eth0 && ip link set eth0 up"));
        host
    }

    /// Replaces the names that it can resolve, each given as `ADDRESS NAME`.
    pub fn resolves(&self, entries: &[&str]) {
        fs::write(self.etc.path().join("hosts"), format!("127.0.0.1 localhost\n{}\n", entries.join("\n")))
            .expect("a writable file");
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let mut command = Command::new("nsenter");
        Process::spawn(command.args(self.entry_options()).args(["sh", "-c", script])).finish().assert_success().stdout
    }

    pub(crate) fn entry_options(&self) -> [String; 6] {
        [&format!("--target={}", self.holder.id()), "--user", "--preserve-credentials", "--net", "--mount", "--uts"]
            .map(String::from)
    }

    fn boot(unshare: &mut Command, name: &str, address: &str) -> Arc<Host> {
        let etc = TempDir::with_prefix("sqlflow-host-").expect("a temporary folder");
        for (file, text) in [("hosts", "127.0.0.1 localhost\n"), ("nsswitch.conf", "hosts: files\npasswd: files\n")] {
            fs::write(etc.path().join(file), text).expect("a writable folder");
        }
        let mut holder =
            Process::spawn(unshare.args(["--net", "--mount", "--uts", "sh", "-c", BOOT, "sh", name]).arg(etc.path()));
        crate::eventually("the host to be up", || {
            holder.assert_running();
            holder.stdout().contains("up")
        });
        Arc::new(Host { address: address.to_owned(), holder, etc })
    }
}
