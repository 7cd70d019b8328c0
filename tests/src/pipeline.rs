//! A source, a target, and the commands that replicate between them on one machine.

use std::path::PathBuf;

use toml::Value;

use crate::compare::Comparable;
use crate::workdir::Workdir;
use crate::{Database, Output, Process, Server, ServerOptions, Version, compare};

#[derive(Clone)]
pub struct PipelineFile {
    pub name: String,
    pub source_url: String,
    pub target_url: String,
    /// Empty for every table.
    pub tables: Vec<&'static str>,
    pub replace_existing_rows: bool,
    /// More lines for `[source]`.
    pub source_keys: String,
    pub target_keys: String,
}

impl PipelineFile {
    pub fn between(source: &impl Comparable, target: &impl Comparable) -> PipelineFile {
        PipelineFile {
            name: "shop".into(),
            source_url: source.url(),
            target_url: target.url(),
            tables: Vec::new(),
            replace_existing_rows: false,
            source_keys: String::new(),
            target_keys: String::new(),
        }
    }

    /// Ends inside `[[target]]`, so keys can be added at either end.
    pub fn to_toml(&self) -> String {
        let mut text = format!("name = {}\n\n[source]\n", Value::from(self.name.as_str()));
        text += &format!("url = {}\n", Value::from(self.source_url.as_str()));
        if !self.tables.is_empty() {
            text += &format!("tables = {}\n", Value::from(self.tables.clone()));
        }
        text += &self.source_keys;
        text += &format!("\n[[target]]\nurl = {}\n", Value::from(self.target_url.as_str()));
        if self.replace_existing_rows {
            text += "existing_rows = \"replace\"\n";
        }
        text + &self.target_keys
    }
}

/// Each `Pipeline` has a state folder of its own.
pub struct Pipeline<D = Database> {
    pub file: PipelineFile,
    /// The environment of its commands, over the harness's own.
    pub variables: Vec<(&'static str, &'static str)>,
    workdir: Workdir,
    pub source: D,
    pub target: D,
}

impl Pipeline {
    /// New databases on the shared servers, with `setup` run on the source.
    #[track_caller]
    pub fn new(setup: &str) -> Pipeline {
        Pipeline::across(Version::default(), Version::default(), setup)
    }

    #[track_caller]
    pub fn across(source: Version, target: Version, setup: &str) -> Pipeline {
        let source = Database::source(&Server::shared_source(source));
        source.sql(setup);
        Pipeline::between(&source, &Database::target(&Server::shared_target(target)))
    }

    /// For a test that needs a source server to itself.
    #[track_caller]
    pub fn with_own_source(options: ServerOptions, setup: &str) -> Pipeline {
        let source = Database::source(&Server::start(options));
        source.sql(setup);
        Pipeline::between(&source, &Database::target(&Server::shared_target(Version::default())))
    }
}

impl<D: Comparable> Pipeline<D> {
    pub fn between(source: &D, target: &D) -> Pipeline<D> {
        let file = PipelineFile::between(source, target);
        Pipeline {
            file,
            variables: Vec::new(),
            workdir: Workdir::create(),
            source: source.clone(),
            target: target.clone(),
        }
    }

    /// With these lines in `[source]`.
    pub fn with(mut self, source_keys: &str) -> Self {
        self.file.source_keys += &format!("{source_keys}\n");
        self
    }

    /// Starts `sqlflow ARGS` with this pipeline's state folder.
    pub fn sqlflow(&self, args: &[&str]) -> Process {
        self.workdir
            .spawn(self.workdir.sqlflow().args(args).args(["--state-dir", "state"]).envs(self.variables.clone()))
    }

    /// The same, given a pipeline file that holds `toml`.
    pub fn sqlflow_with_file(&self, args: &[&str], toml: &str) -> Process {
        let path = self.workdir.write_toml(toml);
        self.sqlflow(&[args, &[&path.to_string_lossy()]].concat())
    }

    /// Runs a command that ends by itself, with its options.
    #[track_caller]
    pub fn command(&self, words: &str) -> Output {
        self.sqlflow_with_file(&Vec::from_iter(words.split(' ')), &self.file.to_toml()).finish()
    }

    #[track_caller]
    pub fn assert_verified(&self) {
        self.command("verify").assert_success().assert_mentions(&["equals the source"]);
    }

    /// Starts a `run` that goes on until it is stopped.
    pub fn start(&self) -> Process {
        self.sqlflow_with_file(&["run"], &self.file.to_toml())
    }

    /// Starts a `run` that ends when it has caught up.
    pub fn start_catching_up(&self) -> Process {
        self.sqlflow_with_file(&["run", "--until", "caught-up"], &self.file.to_toml())
    }

    #[track_caller]
    pub fn try_catch_up(&self) -> Output {
        self.start_catching_up().finish()
    }

    /// Catches up, which the first time includes the load, and asserts that the two sides are then equal.
    #[track_caller]
    pub fn sync(&self) -> Output {
        let output = self.try_catch_up().assert_success();
        self.assert_equal();
        output
    }

    #[track_caller]
    pub fn assert_equal(&self) {
        compare::assert_equal(&self.source, &self.target);
    }

    /// The source is read only once, so its writes must have ended.
    #[track_caller]
    pub fn wait_until_equal(&self, run: &mut Process) {
        let on_source = self.source.digests();
        run.wait_for("the target to equal the source", || self.target.digests() == on_source);
    }

    pub fn write_secret(&self, name: &str, text: &str) {
        self.workdir.write_secret("state", name, text);
    }

    pub fn state_dir(&self) -> PathBuf {
        self.workdir.path("state")
    }

    pub fn has_spool(&self) -> bool {
        self.workdir.path("state/spool").join(&self.file.name).exists()
    }
}
