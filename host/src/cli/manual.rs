//! What the command line says of itself: examples in its help, completions and man pages.

use std::path::Path;
use std::{fs, io};

use anyhow::Context;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::Arguments;

const EXIT_CODES: &str = "Exit codes:
  0  It has done what was asked, or was stopped while it had no goal to reach
  1  It has failed, verify has found differences, or it was stopped before its goal
  2  The command line does not parse

Ctrl-C is safe at any moment. A command that has nothing to put in order ends by that signal.
The manual begins at README.md, which a package has in share/doc/sqlflow.";

/// By command. The first is of the program itself.
const EXAMPLES: &[(&str, &[&str])] = &[
    ("", &["demo", "run --from postgres://app@db1/shop --to sqlite:shop.db", "help run"]),
    (
        "run",
        &[
            "run --from postgres://app@db1/shop --to postgres://app@db2/shop",
            "run shop.toml --until caught-up --memory-limit 2GiB",
        ],
    ),
    ("check", &["check shop.toml"]),
    ("verify", &["verify shop.toml", "verify shop.toml --table 'public.order*' --repair"]),
    ("reload", &["reload shop.toml --table public.orders"]),
    ("skip", &["skip shop.toml --target reports"]),
    ("cutover", &["cutover shop.toml"]),
    ("reset", &["reset shop.toml"]),
    ("control", &["control --listen 0.0.0.0:7400 --state-dir control --advertise control.example"]),
    ("agent", &["agent --control https://control.example:7400 --join TOKEN --name near-source --state-dir agent"]),
    (
        "broker",
        &[
            "broker --control https://control.example:7400 --join TOKEN --name logs-a --state-dir broker --listen 0.0.0.0:7421 --allow /var/log/mysql",
        ],
    ),
    (
        "install",
        &[
            "install control --listen 0.0.0.0:7400",
            "install agent --control https://control.example:7400 --join TOKEN --name near-source --memory-limit 4GiB",
        ],
    ),
    ("uninstall", &["uninstall agent", "uninstall broker --purge"]),
    ("doctor", &["doctor", "doctor --state-dir /var/lib/sqlflow-broker"]),
    ("agents", &["agents token", "agents approve near-source"]),
    ("brokers", &["brokers list shop", "brokers link shop logs-b"]),
    ("standby", &["standby link spare near-source"]),
    ("relay", &["relay pair near-source near-target --host 203.0.113.7", "relay show near-source near-target"]),
    ("pipeline", &["pipeline apply shop.toml", "pipeline wait shop --until loaded", "pipeline status shop --json"]),
    ("plugin", &["plugin new acme", "plugin test"]),
    ("demo", &["demo", "demo --seconds 30 --listen 127.0.0.1:7400"]),
    ("connection", &["connection test near-source postgres://app@db1/shop --password-secret db1"]),
    ("webhooks", &["webhooks add ops https://hooks.example/T0/abc --lag 2m", "webhooks test ops"]),
    ("login", &["login ops@example.com --control https://control.example:7400 --ca ca.pem --save ops.toml"]),
    ("tokens", &["tokens create metrics --role read-only --valid-for 90d"]),
    ("audit", &["audit --limit 20"]),
    ("users", &["users add ops@example.com --role admin"]),
    ("completions", &["completions bash"]),
];

pub fn command() -> Command {
    EXAMPLES.iter().fold(Arguments::command(), |command, (name, examples)| {
        let text: String = examples.iter().map(|example| format!("\n  sqlflow {example}")).collect();
        match *name {
            "" => command.after_help(format!("Examples:{text}\n\n{EXIT_CODES}")),
            name => command.mut_subcommand(name, |it| it.after_help(format!("Examples:{text}"))),
        }
    })
}

pub fn print_completions(shell: Shell) -> io::Result<()> {
    // The generator panics if it cannot write, as when its reader has had enough.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "sqlflow", &mut script);
    io::Write::write_all(&mut io::stdout(), &script)
}

pub fn write_man_pages(folder: &Path) -> anyhow::Result<()> {
    let mut program = command().disable_help_subcommand(true);
    program.build();
    let written = fs::create_dir_all(folder)
        .and_then(|()| with_subcommands(&program).into_iter().try_for_each(|it| write_man_page(it, folder)));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}

fn write_man_page(command: &Command, folder: &Path) -> io::Result<()> {
    let (page, mut text) =
        (Man::new(command.clone()).source(concat!("sqlflow ", env!("CARGO_PKG_VERSION"))), Vec::new());
    page.render(&mut text)?;
    // The generator has one heading for all that follows the options, and runs its lines together.
    let text = String::from_utf8_lossy(&text)
        .replace(".SH EXTRA\nExamples:", ".SH EXAMPLES\n.nf")
        .replace("\nExit codes:", ".SH \"EXIT STATUS\"\n.nf");
    fs::write(folder.join(page.get_filename()), text)
}

fn with_subcommands(command: &Command) -> Vec<&Command> {
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.flat_map(with_subcommands).chain([command]).collect()
}

#[cfg(test)]
mod tests {
    use clap::Arg;
    use clap::error::ErrorKind;

    use super::*;

    #[test]
    fn every_example_in_the_help_parses() {
        command().debug_assert();
        for example in EXAMPLES.iter().flat_map(|(_, examples)| *examples) {
            let words = shlex::split(&format!("sqlflow {example}")).unwrap();
            let error = command().try_get_matches_from(words).err().filter(|it| it.kind() != ErrorKind::DisplayHelp);
            assert!(error.is_none(), "{example}\n{}", error.unwrap());
        }
    }

    #[test]
    fn every_argument_is_explained() {
        let program = command();
        let arguments = with_subcommands(&program).into_iter().flat_map(Command::get_arguments);
        let bare = Vec::from_iter(arguments.filter(|it| it.get_help().is_none()).map(Arg::get_id));
        assert!(bare.is_empty(), "{bare:?}");
    }

    #[test]
    fn every_command_that_takes_more_than_common_options_has_an_example() {
        let commands = command();
        let bare = commands.get_subcommands().filter(|it| it.get_after_help().is_none()).map(Command::get_name);
        assert_eq!(Vec::from_iter(bare), ["logout", "openapi", "man-pages"]);
    }
}
