//! The two databases that can hold the state, behind the little SQL that they share. Every value is text.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use postgres::config::SslMode;
use postgres::types::{ToSql, Type};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::spec::DatabaseUrl;
use crate::state_file;
use crate::tls::database::{self, Verification};

const NETWORK_TIMEOUT: Duration = Duration::from_secs(5);
/// A control plane that froze inside a transaction must not keep the others from writing.
const SESSION_SETTINGS: &str = "SET statement_timeout = '20s'; SET idle_in_transaction_session_timeout = '5s'";

pub type Row = Vec<Option<String>>;

pub enum Sql {
    Sqlite(rusqlite::Connection),
    Postgres(Box<Postgres>),
}

pub struct Postgres {
    config: postgres::Config,
    tls: MakeRustlsConnect,
    client: Option<postgres::Client>,
}

impl Sql {
    pub fn sqlite(path: &Path) -> anyhow::Result<Sql> {
        // SQLite gives its journal the mode of the database.
        state_file::open_private(path)?;
        let connection = rusqlite::Connection::open(path)?;
        // What is deleted does not linger in free pages.
        connection.pragma_update(None, "secure_delete", true)?;
        Ok(Sql::Sqlite(connection))
    }

    /// Connects when it is first used.
    pub fn postgres(url: &DatabaseUrl) -> anyhow::Result<Sql> {
        ensure!(["postgres", "postgresql"].contains(&url.scheme()), "the URL must start with postgres://");
        let (host, user) = url.host().zip(url.user()).context("write it as postgres://USER:PASSWORD@HOST/DATABASE")?;
        let Security { ssl_mode, verification, roots } = Security::of(url, host)?;
        let mut config = postgres::Config::new();
        config.host(host).port(url.port().unwrap_or(5432)).user(user).password(url.password().unwrap_or_default());
        config.dbname(url.path().trim_start_matches('/')).application_name("sqlflow control").ssl_mode(ssl_mode);
        config.connect_timeout(NETWORK_TIMEOUT).tcp_user_timeout(NETWORK_TIMEOUT);
        config.keepalives_idle(NETWORK_TIMEOUT).keepalives_interval(NETWORK_TIMEOUT).notice_callback(drop);
        let tls = MakeRustlsConnect::new(database::client_builder(verification, roots).with_no_client_auth());
        Ok(Sql::Postgres(Box::new(Postgres { config, tls, client: None })))
    }

    /// Parameters are `$1`, `$2` and so on.
    pub fn query(&mut self, sql: &str, parameters: &[&str]) -> anyhow::Result<Vec<Row>> {
        match self {
            Sql::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(&sql.replace('$', "?"))?;
                let columns = statement.column_count();
                let read = |row: &rusqlite::Row<'_>| (0..columns).map(|column| row.get(column)).collect();
                Ok(statement.query_map(rusqlite::params_from_iter(parameters), read)?.collect::<Result<_, _>>()?)
            }
            Sql::Postgres(postgres) => {
                let typed: Vec<_> = parameters.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)).collect();
                let rows = postgres.client()?.query_typed(sql, &typed)?;
                rows.iter().map(|row| (0..row.len()).map(|column| Ok(row.try_get(column)?)).collect()).collect()
            }
        }
    }

    /// The first cell of the query's result, if it is a number.
    pub fn number(&mut self, sql: &str, parameters: &[&str]) -> anyhow::Result<Option<u64>> {
        Ok(self.query(sql, parameters)?.into_iter().flatten().next().flatten().and_then(|cell| cell.parse().ok()))
    }

    pub fn run(&mut self, statements: &str) -> anyhow::Result<()> {
        match self {
            Sql::Sqlite(connection) => Ok(connection.execute_batch(statements)?),
            Sql::Postgres(postgres) => Ok(postgres.client()?.batch_execute(statements)?),
        }
    }

    pub fn atomically<T>(&mut self, work: impl FnOnce(&mut Sql) -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.run("BEGIN")?;
        work(self).and_then(|outcome| self.run("COMMIT").map(|()| outcome))
    }

    /// Must follow any failure. It ends the transaction, if there is one.
    pub fn recover(&mut self) {
        match self {
            Sql::Sqlite(connection) => drop(connection.execute_batch("ROLLBACK")),
            Sql::Postgres(postgres) => postgres.client = None,
        }
    }
}

impl Postgres {
    fn client(&mut self) -> anyhow::Result<&mut postgres::Client> {
        if self.client.is_none() {
            self.client.insert(self.config.connect(self.tls.clone())?).batch_execute(SESSION_SETTINGS)?;
        }
        Ok(self.client.as_mut().expect("it has just connected"))
    }
}

/// How the connection to a PostgreSQL store is protected.
struct Security {
    ssl_mode: SslMode,
    verification: Verification,
    /// None for the system's.
    roots: Option<Vec<CertificateDer<'static>>>,
}

impl Security {
    /// Reads `sslmode` and `sslrootcert` as the PostgreSQL connector does.
    fn of(url: &DatabaseUrl, host: &str) -> anyhow::Result<Security> {
        let (mut mode, mut root_file) = (None, None);
        for (name, value) in url.parameters() {
            match name.as_str() {
                "sslmode" => mode = Some(value.as_str()),
                "sslrootcert" => root_file = Some(value.as_str()),
                _ => bail!("its only parameters are sslmode and sslrootcert"),
            }
        }
        let asks_for_system_roots = root_file.take_if(|file| *file == "system").is_some();
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let mode = mode.unwrap_or(if is_loopback && !asks_for_system_roots { "prefer" } else { "verify-full" });
        let (ssl_mode, verification) = match (mode, root_file) {
            ("verify-full", _) => (SslMode::Require, Verification::Full),
            // Anyone can get a certificate from a public authority, so only its name would prove anything.
            _ if asks_for_system_roots => bail!("sslrootcert=system needs sslmode=verify-full"),
            ("disable", _) => (SslMode::Disable, Verification::None),
            ("prefer", None) => (SslMode::Prefer, Verification::None),
            ("require", None) => (SslMode::Require, Verification::None),
            ("prefer" | "require" | "verify-ca", Some(_)) => (SslMode::Require, Verification::Chain),
            _ => bail!("sslmode is disable, prefer, require, verify-full, or with sslrootcert verify-ca"),
        };
        let read = |file| {
            let roots = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            roots.with_context(|| format!("cannot use sslrootcert={file}"))
        };
        Ok(Security { ssl_mode, verification, roots: root_file.map(read).transpose()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_for_the_systems_roots_never_gives_an_unverified_connection() {
        for (host, query, expected) in [
            ("localhost", "", Some(Verification::None)),
            ("db", "", Some(Verification::Full)),
            ("db", "sslmode=require", Some(Verification::None)),
            ("localhost", "sslrootcert=system", Some(Verification::Full)),
            ("db", "sslrootcert=system&sslmode=require", None),
            ("db", "sslrootcert=system&sslmode=prefer", None),
        ] {
            let url = format!("postgres://app@{host}/control?{query}").parse().unwrap();
            assert_eq!(Security::of(&url, host).ok().map(|it| it.verification), expected, "{host} {query}");
        }
    }
}
