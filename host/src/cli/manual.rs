//! What the command line says of itself: examples in its help, completions and man pages.

use std::path::Path;
use std::{fs, io};

use anyhow::Context;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::Arguments;

const EXIT_CODES: &str = "Exit codes:
  0  It has done what was asked, or was stopped while it had no goal to reach
  1  It has failed, verify has found differences, or it was stopped before its goal
  2  The command line does not parse";

/// By command. The first is of the program itself.
const EXAMPLES: [(&str, &[&str]); 22] = [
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
    let written = fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command(), folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;

    #[track_caller]
    fn assert_parses(line: &str) {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
        let words = words.into_iter().take_while(|word| !word.contains(['&', '|', '>']));
        let error = command().try_get_matches_from(words).err().filter(|error| error.kind() != ErrorKind::DisplayHelp);
        assert!(error.is_none(), "{line}\n{}", error.unwrap());
    }

    #[test]
    fn every_example_in_the_help_parses() {
        command().debug_assert();
        EXAMPLES.iter().flat_map(|(_, examples)| *examples).for_each(|it| assert_parses(&format!("sqlflow {it}")));
    }

    fn blocks_in_the_manual(language: &str) -> Vec<String> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
        let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
        let pages = pages.chain([root.join("README.md")]).filter(|it| it.extension().is_some_and(|it| it == "md"));
        let text: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
        text.split(&format!("```{language}\n"))
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap().to_owned())
            .collect()
    }

    #[test]
    fn every_whole_pipeline_file_in_the_manual_is_valid() {
        let (mut files, file) = (blocks_in_the_manual("toml"), tempfile::NamedTempFile::new().unwrap());
        files.retain(|text| text.starts_with("name = ") && text.contains("[[target]]"));
        assert!(files.len() > 1);
        for text in files {
            fs::write(&file, text).unwrap();
            sqlflow_control::spec::PipelineSpec::read(file.path()).unwrap();
        }
    }

    #[test]
    fn every_command_in_the_manual_parses() {
        let scripts = blocks_in_the_manual("sh").concat().replace("\\\n", " ");
        let lines = scripts.lines().map(|line| line.trim_start_matches("sudo "));
        let count = lines.filter(|line| line.starts_with("sqlflow ")).map(assert_parses).count();
        assert!(count > 30, "only {count} commands were found");
    }
}
