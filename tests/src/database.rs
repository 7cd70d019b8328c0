//! A database on a private server, and the client programs that reach it.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::server::{ADMIN, random_password};
use crate::{Output, Process, Server, eventually};

/// A database as one role sees it.
#[derive(Clone)]
pub struct Database {
    pub server: Arc<Server>,
    pub name: String,
    pub role: String,
    pub password: String,
}

impl Database {
    /// A new database and its owner, who is no superuser.
    pub fn target(server: &Arc<Server>) -> Database {
        let database = Database {
            server: server.clone(),
            name: unique_name("db"),
            role: unique_name("owner"),
            password: random_password(),
        };
        database.create();
        database
    }

    /// The same, with an owner who may replicate.
    pub fn source(server: &Arc<Server>) -> Database {
        let database = Database::target(server);
        database.admin().sql(&format!("ALTER ROLE {} REPLICATION", database.role));
        database
    }

    pub fn create(&self) {
        let Database { name, role, password, .. } = self;
        Database { name: "postgres".into(), ..self.admin() }.sql(&format!(
            "CREATE ROLE {role} LOGIN PASSWORD '{password}'; CREATE DATABASE {name} OWNER {role} STRATEGY file_copy"
        ));
    }

    /// This database as the superuser.
    pub fn admin(&self) -> Database {
        Database { role: ADMIN.into(), password: self.server.admin_password.clone(), ..self.clone() }
    }

    /// This database as a new role that may only log in.
    pub fn stranger(&self) -> Database {
        let stranger = Database { role: unique_name("stranger"), password: random_password(), ..self.clone() };
        self.admin().sql(&format!("CREATE ROLE {} LOGIN PASSWORD '{}'", stranger.role, stranger.password));
        stranger
    }

    /// Lets the role turn triggers and foreign keys off for its own sessions.
    pub fn grant_replica_role(&self) {
        self.admin().sql(&format!("GRANT SET ON PARAMETER session_replication_role TO {}", self.role));
    }

    pub fn url(&self) -> String {
        format!("postgres://{}:{}@127.0.0.1:{}/{}", self.role, self.password, self.server.port(), self.name)
    }

    /// One of PostgreSQL's client programs, set to connect here.
    pub fn client(&self, program: &str) -> Command {
        let mut command = self.server.version().command(program);
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.server.port().to_string());
        command.env("PGUSER", &self.role).env("PGPASSWORD", &self.password).env("PGDATABASE", &self.name);
        command.env("PGCLIENTENCODING", "UTF8").env("PGOPTIONS", "-c client_min_messages=warning");
        command
    }

    pub(crate) fn shell(&self) -> Command {
        let mut command = self.client("psql");
        command.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]);
        command
    }

    /// Runs a psql script, each statement in its own transaction, up to the first error.
    #[track_caller]
    pub fn try_sql(&self, script: &str) -> Output {
        Process::spawn_with_text(&mut self.shell(), script).finish()
    }

    /// Runs a script that must succeed, and returns its rows as lines with `|` between the columns.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.try_sql(script).into_rows(script)
    }

    /// Counts the rows of `from`: a table, with any `WHERE` clause.
    #[track_caller]
    pub fn count(&self, from: &str) -> u64 {
        self.sql(&format!("SELECT count(*) FROM {from}")).parse().expect("a count")
    }

    /// Counts the connections to this database that meet a condition on `pg_stat_activity`.
    pub fn connections(&self, condition: &str) -> u64 {
        self.admin().count(&format!("pg_stat_activity WHERE datname = current_database() AND {condition}"))
    }

    pub fn session(&self) -> Session {
        Session { psql: Process::spawn_with_input(&mut self.shell(), Stdio::piped()) }
    }

    /// The definitions of everything in the database, as `pg_dump -s` gives them without owners and grants.
    pub fn schema(&self, options: &[&str]) -> String {
        let mut pg_dump = self.admin().client("pg_dump");
        pg_dump.args(["--schema-only", "--no-owner", "--no-privileges"]).args(options);
        let dump = Process::spawn(&mut pg_dump).finish().assert_success().stdout;
        // Lines with a backslash hold a random key.
        let statements = dump.lines().filter(|line| !line.is_empty() && !line.starts_with(['-', '\\']));
        statements.collect::<Vec<_>>().join("\n")
    }

    /// The names of this database's replication slots.
    pub fn slots(&self) -> Vec<String> {
        let names = self.sql("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()");
        names.lines().map(str::to_owned).collect()
    }

    /// Starts pgbench and waits until it has connected.
    pub fn pgbench(&self, options: &[&str]) -> Pgbench {
        let mut process = Process::spawn(self.client("pgbench").args(["--no-vacuum", "--time=864000"]).args(options));
        process.wait_for("pgbench to connect", || self.connections(Pgbench::CONNECTIONS) > 0);
        Pgbench { process, database: self.clone() }
    }
}

/// A connection that stays open, to hold a lock or a transaction. Dropping it disconnects.
pub struct Session {
    psql: Process,
}

impl Session {
    #[track_caller]
    pub fn sql(&mut self, script: &str) {
        let marker = unique_name("done");
        self.psql.write_input(&format!("{script};\n\\warn {marker}\n"));
        let log = self.psql.stderr.clone();
        self.psql.wait_for(script, || log.text().contains(&marker));
    }
}

/// Writes to a database until it is stopped.
pub struct Pgbench {
    process: Process,
    database: Database,
}

impl Pgbench {
    const CONNECTIONS: &str = "application_name = 'pgbench'";

    /// Returns once the last write has committed. Fails if a write failed, since that ends pgbench or one client.
    #[track_caller]
    pub fn stop(self) {
        let output = self.process.terminate();
        assert!(!output.stderr.contains("error"), "{output}");
        eventually("pgbench's connections to close", || self.database.connections(Pgbench::CONNECTIONS) == 0);
    }
}

/// No such name is a prefix of another, so it can be searched for in a message.
pub(crate) fn unique_name(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}_{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}
