//! What a fault run does differently on each engine.

use std::path::PathBuf;

use super::client::Client;
use crate::compare::Comparable;
use crate::mysql::{self, Flavor};
use crate::{Database, Server, ServerOptions};

/// A database on a server of its own, which can therefore be crashed.
pub trait Engine: Comparable + Send + 'static {
    /// Holds up writers of transfers, but not readers, for as long as the connection lasts.
    const HOLD_TRANSFERS: &str;
    /// The checkpoint's table, and the condition for its entry with the applied position.
    const APPLIED_ENTRY: (&str, &str);

    fn source() -> Self;
    fn target() -> Self;
    fn connect(&self) -> Client;
    fn crash(&self);
    fn boot(&self);
    /// The folder for a broker to serve, if the log is read through one.
    fn log_folder(&self) -> Option<PathBuf>;
    /// Where the log ends now, as the minor part of a position's order.
    fn log_offset(&self) -> u64;

    /// Runs a script that must succeed and give one row.
    #[track_caller]
    fn row(&self, script: &str) -> String {
        self.connect().ask(script).unwrap_or_else(|error| panic!("SQL failed: {script:.200}\n{error}"))
    }

    #[track_caller]
    fn transfers(&self) -> u64 {
        self.row("SELECT count(*) FROM transfer").parse().expect("a count")
    }
}

impl Engine for Database {
    const HOLD_TRANSFERS: &str = "BEGIN; LOCK transfer IN SHARE MODE";
    const APPLIED_ENTRY: (&str, &str) = ("_sqlflow.checkpoint", "key = 'applied'");

    fn source() -> Self {
        Database::source(&Server::start(ServerOptions::default()))
    }

    fn target() -> Self {
        // With these, a crash takes back any commit that the pipeline did not have flushed.
        let settings = vec!["synchronous_commit=off", "wal_writer_delay=10s"];
        let target = Database::target(&Server::start(ServerOptions { settings, ..Default::default() }));
        target.admin().sql("CHECKPOINT");
        target
    }

    fn connect(&self) -> Client {
        Client::of(&mut self.shell())
    }

    fn crash(&self) {
        self.server.crash();
    }

    fn boot(&self) {
        self.server.boot();
    }

    fn log_folder(&self) -> Option<PathBuf> {
        None
    }

    fn log_offset(&self) -> u64 {
        self.row("SELECT pg_current_wal_flush_lsn() - '0/0'").parse().expect("a number")
    }
}

impl Engine for mysql::Database {
    const HOLD_TRANSFERS: &str = "LOCK TABLES transfer READ";
    const APPLIED_ENTRY: (&str, &str) = ("_sqlflow", "kind = 'checkpoint' AND name = 'applied'");

    fn source() -> Self {
        mysql::Database::source(&mysql::Server::start(Flavor::Mariadb, &[]))
    }

    fn target() -> Self {
        mysql::Database::target(&mysql::Server::start(Flavor::Mariadb, &[]))
    }

    fn connect(&self) -> Client {
        Client::of(self.shell().arg("--skip-reconnect"))
    }

    fn crash(&self) {
        self.server.kill_9();
    }

    fn boot(&self) {
        self.server.boot();
    }

    fn log_folder(&self) -> Option<PathBuf> {
        Some(self.server.log_folder())
    }

    fn log_offset(&self) -> u64 {
        self.row("SHOW MASTER STATUS").split('|').nth(1).and_then(|offset| offset.parse().ok()).expect("an offset")
    }
}
