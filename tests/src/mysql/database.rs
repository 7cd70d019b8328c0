//! A database with a user for SQLFlow, who has only the documented grants. A test's own SQL runs as root.

use std::process::{Command, Stdio};
use std::sync::Arc;

use super::{Flavor, Pipeline, Server};
use crate::database::unique_name;
use crate::server::random_password;
use crate::{Output, Process, Writer, eventually};

const TARGET_GRANTS: &str =
    "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX, DROP, REFERENCES, CREATE TEMPORARY TABLES, TRIGGER";

#[derive(Clone)]
pub struct Database {
    pub server: Arc<Server>,
    pub name: String,
    pub user: String,
    pub password: String,
}

impl Database {
    /// With a user who has no grants yet.
    pub fn bare(server: &Arc<Server>) -> Database {
        let (name, user, password) = (unique_name("db"), unique_name("user"), random_password());
        Database { server: server.clone(), name, user, password }.created()
    }

    pub fn created(self) -> Database {
        let Database { name, user, password, .. } = &self;
        let on_server = Database { name: "mysql".into(), ..self.clone() };
        on_server.sql(&format!("CREATE DATABASE {name}; CREATE USER {user} IDENTIFIED BY '{password}'"));
        self
    }

    pub fn target(server: &Arc<Server>) -> Database {
        let database = Database::bare(server);
        database.grant(TARGET_GRANTS);
        database
    }

    pub fn source(server: &Arc<Server>) -> Database {
        Database::bare(server).readable()
    }

    pub fn readable(self) -> Database {
        self.grant("SELECT");
        let lock = if self.server.flavor == Flavor::Mysql { ", RELOAD, PROCESS" } else { "" };
        self.sql(&format!("GRANT REPLICATION CLIENT, REPLICATION SLAVE{lock} ON *.* TO {}", self.user));
        self
    }

    pub fn grant(&self, privileges: &str) {
        self.sql(&format!("GRANT {privileges} ON {}.* TO {}", self.name, self.user));
    }

    pub fn url(&self) -> String {
        format!("mysql://{}:{}@127.0.0.1:{}/{}", self.user, self.password, self.server.port(), self.name)
    }

    /// One of the server's client programs, by its MySQL name, set to connect here as root.
    pub fn client(&self, program: &str) -> Command {
        let mut command = self.server.flavor.command(program);
        command.arg(format!("--socket={}", self.server.socket().display()));
        command.args(["--user=root", "--default-character-set=utf8mb4", "--max-allowed-packet=1G", &self.name]);
        command
    }

    pub(crate) fn shell(&self) -> Command {
        let mut command = self.client("mysql");
        command.args(["--batch", "--raw", "--skip-column-names", "--unbuffered", "--comments"]);
        command
    }

    #[track_caller]
    pub fn try_sql(&self, script: &str) -> Output {
        Process::spawn_with_text(&mut self.shell(), script).finish()
    }

    /// Runs a script that must succeed, and returns its rows as lines with `|` between the columns.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.try_sql(script).into_rows(script).replace('\t', "|")
    }

    /// Counts the rows of `from`: a table, with any `WHERE` clause.
    #[track_caller]
    pub fn count(&self, from: &str) -> u64 {
        self.sql(&format!("SELECT count(*) FROM {from}")).parse().expect("a count")
    }

    pub fn session(&self) -> Session {
        Session(Process::spawn_with_input(&mut self.shell(), Stdio::piped()))
    }

    /// Runs the scripts that `script` gives for 0, 1, 2 and so on, until it is stopped.
    pub fn keep_writing(&self, script: impl Fn(u64) -> String + Send + 'static) -> Writer {
        let mut session = self.session();
        Writer::start(1, move |round| session.sql(&script(round)))
    }
}

/// A connection that stays open, to hold a lock or a transaction. Dropping it disconnects.
pub struct Session(Process);

impl Session {
    #[track_caller]
    pub fn sql(&mut self, script: &str) {
        let marker = unique_name("done");
        self.0.write_input(&format!("{script};\nSELECT '{marker}';\n"));
        eventually(script, || {
            self.0.assert_running();
            self.0.stdout().trim_end().ends_with(&marker)
        });
    }

    /// Without waiting for it.
    pub fn begin(&mut self, script: &str) {
        self.0.write_input(&format!("{script};\n"));
    }
}

impl Pipeline {
    /// New databases on one server, with `setup` run on the source.
    #[track_caller]
    pub fn on(server: &Arc<Server>, setup: &str) -> Pipeline {
        Pipeline::from_to(server, server, setup)
    }

    #[track_caller]
    pub fn from_to(source: &Arc<Server>, target: &Arc<Server>, setup: &str) -> Pipeline {
        let source = Database::source(source);
        source.sql(setup);
        Pipeline::between(&source, &Database::target(target))
    }
}
