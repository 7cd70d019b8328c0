//! Someone who types what the manual says, in an empty folder.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sqlflow_tests::compare::Comparable;
use sqlflow_tests::{Fleet, Member, Output, Pipeline, Port, Process, path_with_python_tools, sqlflow_binary};
use tempfile::TempDir;

/// A command that still has one of these would reach outside its test.
const PLACEHOLDERS: [&str; 9] = [".example", "@db", "0.0.0.0", "203.0.113", "/var/", "/srv/", "/mnt/", "~/", "sudo"];
const PASSWORD: &str = "correct horse battery staple\n";
/// Each command has a shell of its own, which takes its variables and its folder from the one before.
const RESUME: &str = r#"set -ae; . "$0""#;
const SAVE: &str = r#"{ export -p; printf 'cd %q\n' "$PWD"; } >"$0""#;

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

/// All of a page's blocks in one language. A test names each, so a new block fails it until it is run too.
#[track_caller]
pub fn blocks<const COUNT: usize>(page: &str, language: &str) -> [String; COUNT] {
    let path = if page == "README" { "README.md".to_owned() } else { format!("docs/{page}.md") };
    let (text, opening) = (fs::read_to_string(repository().join(path)).unwrap(), format!("{language}\n"));
    let found = Vec::from_iter(text.split("```").filter_map(|block| block.strip_prefix(&opening)).map(str::to_owned));
    found.try_into().unwrap_or_else(|found: Vec<_>| panic!("{page} has {} blocks of {language}", found.len()))
}

pub struct Reader {
    services: Vec<Process>,
    /// What the manual writes, and what stands in for it here. The latest is replaced first.
    stand_ins: Vec<(String, String)>,
    variables: BTreeMap<&'static str, String>,
    folder: TempDir,
}

impl Reader {
    pub fn new() -> Reader {
        let folder = TempDir::with_prefix("sqlflow-manual-").unwrap();
        let mut reader = Reader { services: Vec::new(), stand_ins: Vec::new(), variables: BTreeMap::new(), folder };
        let home = reader.path("").display().to_string();
        let path = format!("{}:{}", sqlflow_binary().with_file_name("").display(), path_with_python_tools().display());
        reader.set("PATH", path).set("no_proxy", "*").set("XDG_STATE_HOME", &home).set("XDG_CONFIG_HOME", &home);
        reader.stand_in("/var/lib/", &home).stand_in("~/", &home).write(".shell", "");
        // Or a pairing would also dial this machine's other addresses.
        reader.stand_in("sqlflow agent ", "sqlflow agent --advertise 127.0.0.1 ");
        reader
    }

    pub fn stand_in(&mut self, written: &str, real: impl Display) -> &mut Reader {
        self.stand_ins.push((written.to_owned(), real.to_string()));
        self
    }

    pub fn set(&mut self, variable: &'static str, value: impl Display) -> &mut Reader {
        self.variables.insert(variable, value.to_string());
        self
    }

    /// For the manual's `db1` and `db2`.
    pub fn between(&mut self, pipeline: &Pipeline<impl Comparable>) -> &mut Reader {
        for (host, url) in [("db1", &pipeline.file.source_url), ("db2", &pipeline.file.target_url)] {
            for login in ["postgres://app", "postgres://app:secret", "mysql://app", "mysql://app:secret"] {
                self.stand_in(&format!("{login}@{host}/shop"), url);
            }
        }
        self
    }

    /// For the control plane that the manual starts.
    pub fn listening_on(&mut self, port: &Port) -> &mut Reader {
        let address = format!("127.0.0.1:{port}");
        self.stand_in("0.0.0.0:7400", &address).stand_in("control.example:7400", &address)
    }

    /// For a page that takes a control plane and its agents for granted.
    pub fn signed_in_to(&mut self, fleet: &Fleet) -> &mut Reader {
        self.stand_in("https://control.example:7400", fleet.address(Member::Control));
        self.stand_in("near-source", Member::Capture.name()).stand_in("near-target", Member::Apply.name());
        self.set("SQLFLOW_CONTEXT", fleet.context().display())
    }

    /// For the next agent or broker.
    pub fn take_join_token(&mut self) -> &mut Reader {
        let token = self.follow("sqlflow agents token").stdout;
        self.stand_in("--join TOKEN", format!("--join {}", token.trim()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    #[track_caller]
    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).with_file_name("")).unwrap();
        fs::write(self.path(name), self.localized(text)).unwrap();
    }

    /// Runs each line, which must succeed, and gives the output of the last. A service goes on in the background, and
    /// a `run` with no end is stopped once it streams.
    #[track_caller]
    pub fn follow(&mut self, block: &str) -> Output {
        let (text, mut last) = (self.localized(block).replace("\\\n", " "), None);
        for line in text.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["sqlflow", "control", ..] => self.services.push(self.start(line, "serving ")),
                ["sqlflow", "agent" | "broker", ..] => self.services.push(self.start(line, "connected to the control")),
                ["sqlflow", "run", ..] if !line.contains("--until") => {
                    last = Some(self.start(line, "streaming").terminate().assert_success());
                }
                _ => last = Some(self.spawn(&format!("{line}\n{SAVE}")).finish_slowly().assert_success()),
            }
        }
        last.unwrap_or_else(|| self.spawn(":").finish())
    }

    /// Runs a script as a whole.
    pub fn spawn(&self, script: &str) -> Process {
        let mut bash = Command::new("bash");
        bash.current_dir(&self.folder).env_clear().envs(env::vars().filter(|(name, _)| !name.starts_with("SQLFLOW_")));
        bash.envs(&self.variables).arg("-c").arg(format!("{RESUME}\n{script}")).arg(self.path(".shell"));
        Process::spawn_with_text(&mut bash, PASSWORD)
    }

    #[track_caller]
    fn start(&self, line: &str, sign_of_life: &str) -> Process {
        let mut process = self.spawn(&format!("exec {}", line.trim_end_matches('&')));
        let log = process.log();
        process.wait_for(sign_of_life, || log().contains(sign_of_life));
        process
    }

    #[track_caller]
    fn localized(&self, text: &str) -> String {
        let stand_ins = || self.stand_ins.iter().rev();
        let rest = stand_ins().fold(text.to_owned(), |text, (written, _)| text.replace(written, ""));
        assert!(!PLACEHOLDERS.iter().any(|it| rest.contains(it)), "nothing stands in for a part of: {rest}");
        stand_ins().fold(text.to_owned(), |text, (written, real)| text.replace(written, real))
    }
}
