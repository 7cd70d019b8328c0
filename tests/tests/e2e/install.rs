//! Packages and systemd services.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use sqlflow_tests::{Output, Process, sqlflow_binary};
use tempfile::TempDir;

use crate::manual::{Reader, repository};
use crate::skipped;

const AGENT: &str = "install agent --control https://control.example:7400 --name near";

/// `words` are split at spaces, and `whole` are not.
fn under(root: &Path, words: &str, whole: &[&str]) -> Output {
    let mut command = Command::new(sqlflow_binary());
    command.current_dir(root).env_clear().args(words.split(' ')).args(whole).arg("--root").arg(root);
    Process::spawn(&mut command).finish()
}

fn join_token() -> String {
    format!("sqlflow1.{}.{}", "ab".repeat(32), "cd".repeat(32))
}

#[test]
fn systemd_accepts_each_unit_and_reads_its_options_as_they_were_typed() {
    let (root, token) = (TempDir::new().unwrap(), join_token());
    let (root, odd) = (root.path(), r#"/srv/50% "off" $HOME\n;"#);
    under(root, AGENT, &["--join", &token, "--memory-limit", "2 GiB", "--allow", odd, "--allow", "near"])
        .assert_success();
    let broker =
        "install broker --control https://c:7400 --name logs --listen 0.0.0.0:7421 --allow /a /b --group mysql";
    under(root, broker, &["--join", &token]).assert_success();
    under(root, "install control --listen 127.0.0.1:443 --store postgres://app:hunter2$@db/store", &[])
        .assert_success();

    let units =
        ["agent", "broker", "control"].map(|role| root.join(format!("etc/systemd/system/sqlflow-{role}.service")));
    let texts: String = units.iter().map(|unit| fs::read_to_string(unit).unwrap()).collect();
    assert!(!texts.contains(&token) && !texts.contains("hunter2"), "{texts}");
    let environment = root.join("etc/sqlflow/sqlflow-control.env");
    assert!(fs::read_to_string(&environment).unwrap().contains(r#"SQLFLOW_STORE="postgres://app:hunter2\$@db/store""#));
    assert_eq!(fs::metadata(environment).unwrap().permissions().mode() & 0o777, 0o600);

    if Command::new("systemd-analyze").arg("--version").output().is_err() {
        return skipped("systemd-analyze is missing");
    }
    let verify = |level| {
        let mut command = Command::new("systemd-analyze");
        command.args(["verify", "--recursive-errors=no"]).args(&units).env("SYSTEMD_LOG_LEVEL", level);
        Process::spawn(&mut command).finish().assert_success()
    };
    assert!(!verify("info").text().contains("sqlflow"));
    verify("debug").assert_mentions(&[
        r#"ReadWritePaths: /var/lib/sqlflow-agent -/srv/50% "off" $HOME\n;"#,
        r#""--allow=/srv/50% \"off\" \$HOME\\n;""#,
        &format!("--allow={}/near", root.display()),
        "--memory-limit=2 GiB",
        "MemoryMax: 2684354560",
        "--allow=/a --allow=/b",
        "SupplementaryGroups: mysql",
        "AmbientCapabilities: cap_net_bind_service",
        "User: sqlflow-agent",
        "Restart: always",
    ]);
}

#[test]
fn the_state_and_the_environment_outlast_an_uninstall_unless_it_purges() {
    let root = TempDir::new().unwrap();
    let (root, token) = (root.path(), join_token());
    under(root, AGENT, &[]).assert_error(&["--join"]);
    under(root, AGENT, &["--join", &token, "--memory-limit", "1m"]).assert_error(&["512 MiB"]);
    under(root, AGENT, &["--join", &token, "--allow", "/a\nUser=root"]).assert_error(&["line break"]);
    assert_eq!(fs::read_dir(root).unwrap().count(), 0);

    under(root, AGENT, &["--join", &token]).assert_success();
    under(root, AGENT, &["--state-dir", "/var"]).assert_error(&["/var has lib"]);
    under(root, "uninstall broker --unit sqlflow-agent", &[]).assert_error(&["not from `sqlflow install broker`"]);
    let [lock, environment] =
        ["var/lib/sqlflow-agent/agent.lock", "etc/sqlflow/sqlflow-agent.env"].map(|it| root.join(it));
    fs::write(&lock, "").unwrap();
    let edited = fs::read_to_string(&environment).unwrap().replace("#SQLFLOW_LOAD", "SQLFLOW_LOAD");
    fs::write(&environment, &edited).unwrap();
    under(root, "uninstall agent", &[]).assert_success().assert_mentions(&["stays in /var/lib/sqlflow-agent"]);
    assert!(lock.exists() && !root.join("etc/systemd/system/sqlflow-agent.service").exists());
    under(root, AGENT, &[]).assert_success();
    assert_eq!(fs::read_to_string(&environment).unwrap(), edited);
    fs::write(lock.with_file_name("thesis"), "").unwrap();
    under(root, "uninstall agent --purge", &[]).assert_error(&["has thesis"]);
    fs::remove_file(lock.with_file_name("thesis")).unwrap();
    under(root, "uninstall agent --purge", &[]).assert_success();
    assert!(!lock.exists() && !environment.exists());
}

#[test]
fn no_service_gets_or_purges_the_state_of_another() {
    let (root, token) = (TempDir::new().unwrap(), join_token());
    let root = root.path();
    under(root, AGENT, &["--join", &token, "--log-format", "json"]).assert_success();
    let environment = fs::read_to_string(root.join("etc/sqlflow/sqlflow-agent.env")).unwrap();
    assert!(environment.contains("\nSQLFLOW_LOG_FORMAT=\"json\""), "{environment}");
    let second = |folder| under(root, AGENT, &["--join", &token, "--unit", "sqlflow-2", "--state-dir", folder]);
    for folder in ["/var/lib/sqlflow-agent/", "/var/lib/sqlflow-agent/spool", "/var/lib/../lib/sqlflow-agent"] {
        second(folder).assert_error(&["sqlflow-agent.service has its state in"]);
    }

    second("/srv/second").assert_success();
    fs::remove_dir(root.join("srv/second")).unwrap();
    std::os::unix::fs::symlink(root.join("var/lib/sqlflow-agent"), root.join("srv/second")).unwrap();
    under(root, "uninstall agent --purge", &[]).assert_error(&["sqlflow-2.service has its state in"]);
    assert!(root.join("var/lib/sqlflow-agent").exists());
}

#[test]
fn both_packages_hold_a_binary_that_runs_with_its_man_pages_and_completions() {
    if Command::new("dpkg-deb").arg("--version").output().is_err() {
        return skipped("dpkg-deb is missing");
    }
    let mut reader = Reader::new();
    // Compressing a debug build well would take a minute.
    reader
        .set("DPKG_DEB_COMPRESSOR_TYPE", "none")
        .set("GZIP", "-1")
        .set("script", repository().join("scripts/package").display());
    reader.follow(
        r#""$script" "$(command -v sqlflow)" dist
        dpkg-deb --extract dist/sqlflow_*.deb debian
        mkdir local && tar -xf dist/sqlflow-*.tar.gz -C local --strip-components 1
        sqlite3 shop.db 'CREATE TABLE item (id integer PRIMARY KEY); INSERT INTO item VALUES (7)'"#,
    );
    reader.follow("dpkg-deb --field dist/*.deb").assert_mentions(&[env!("CARGO_PKG_VERSION"), "libc6 (>= 2."]);
    for (prefix, zsh) in [("debian/usr", "vendor-completions"), ("local", "site-functions")] {
        let copy = format!("{prefix}/bin/sqlflow run --from sqlite:shop.db --to jsonl:{prefix}/copy --capture none");
        reader.follow(&format!("({copy}) && cat {prefix}/copy/*.jsonl")).assert_mentions(&[r#"{"id":7}"#]);
        let share = format!("{prefix}/share");
        reader.follow(&format!("zcat {share}/man/man1/sqlflow-pipeline-apply.1.gz")).assert_mentions(&["SYNOPSIS"]);
        let page = reader.follow(&format!("zcat {share}/man/man1/sqlflow.1.gz"));
        page.assert_mentions(&["\n.SH EXAMPLES\n", "\n.SH \"EXIT STATUS\"\n"]);
        let links = reader.follow(&format!("grep -ho '](\\.\\./[^)]*' {share}/doc/sqlflow/docs/*.md"));
        assert!(
            links.stdout.lines().all(|link| link.contains("CHANGELOG") || link.contains("README")),
            "{}",
            links.stdout
        );
        let complete = "COMP_WORDS=(sqlflow doc) COMP_CWORD=1; _sqlflow sqlflow doc sqlflow; echo $COMPREPLY";
        let completed = reader.follow(&format!("(. {share}/bash-completion/completions/sqlflow; {complete})"));
        assert_eq!(completed.stdout, "doctor\n");
        reader.follow(&format!(
            "ls {share}/zsh/{zsh}/_sqlflow {share}/fish/*/sqlflow.fish {share}/doc/*/docs/install.md"
        ));
    }
}
