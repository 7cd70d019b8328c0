//! `sslmode` and its companions mean what they mean to libpq: psql is given each URL too, and must agree.

use std::sync::Arc;

use sqlflow_tests::{Certificates, Database, Pipeline, ServerOptions};

use crate::{ITEMS, bulky_items};
use Outcome::{Encrypted, Plain, Refused};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Plain,
    Encrypted,
    Refused,
}

struct Setup {
    pipeline: Pipeline,
    certificates: Arc<Certificates>,
    foreign_certificates: Certificates,
}

impl Setup {
    fn new(offer_tls: bool) -> Setup {
        let certificates = Arc::new(Certificates::generate());
        let tls = offer_tls.then(|| certificates.clone());
        let options = ServerOptions { tls, settings: vec!["log_connections=on"], ..Default::default() };
        let pipeline = Pipeline::with_own_source(options, ITEMS);
        Setup { pipeline, certificates, foreign_certificates: Certificates::generate() }
    }

    fn demanding(group: &str) -> Setup {
        let setup = Setup::new(true);
        let source = &setup.pipeline.source;
        source.admin().sql(&format!("CREATE ROLE {group} ROLE {}", source.role));
        setup
    }

    /// In `parameters`, `OURS/` and `FOREIGN/` stand for the folders of the server's authority and of another.
    fn url(&self, database: &Database, host: &str, parameters: &str) -> String {
        let parameters = parameters
            .replace("OURS/", &self.certificates.path("").to_string_lossy())
            .replace("FOREIGN/", &self.foreign_certificates.path("").to_string_lossy());
        format!("{}?{parameters}", database.url().replace("127.0.0.1", host)).trim_end_matches('?').to_owned()
    }

    /// Runs `connect`, and learns from the server's log how the role was let in.
    fn observe(&self, connect: impl FnOnce() -> bool) -> Outcome {
        let source = &self.pipeline.source;
        let earlier = source.server.log().len();
        if !connect() {
            return Refused;
        }
        let log = source.server.log().split_off(earlier);
        let login = format!("connection authorized: user={}", source.role);
        let mut logins = log.lines().filter(|line| line.contains(&login)).peekable();
        assert!(logins.peek().is_some(), "no login in {log}");
        if logins.all(|line| line.contains("SSL enabled")) { Encrypted } else { Plain }
    }

    fn assert_outcomes(&mut self, refusal_code: &str, cases: &[(&str, &str, Outcome)]) {
        for &(host, parameters, expected) in cases {
            self.pipeline.file.source_url = self.url(&self.pipeline.source, host, parameters);
            let (pipeline, url) = (&self.pipeline, &self.pipeline.file.source_url);
            let psql = || pipeline.source.admin().try_sql(&format!("\\connect {url}")).status.success();
            assert_eq!(self.observe(psql), expected, "psql with {host} and {parameters:?}");
            let sqlflow = || {
                let output = pipeline.command("check");
                if !output.status.success() {
                    output.assert_fault(refusal_code, &[]);
                }
                output.status.success()
            };
            assert_eq!(self.observe(sqlflow), expected, "sqlflow with {host} and {parameters:?}");
        }
    }
}

#[test]
fn each_sslmode_checks_what_libpq_checks() {
    Setup::new(true).assert_outcomes(
        "tls-failed",
        &[
            ("127.0.0.1", "", Encrypted),
            ("127.0.0.1", "sslmode=disable", Plain),
            ("127.0.0.1", "sslmode=allow", Plain),
            ("127.0.0.1", "sslmode=prefer", Encrypted),
            ("127.0.0.1", "sslmode=require", Encrypted),
            ("127.0.0.1", "sslmode=require&channel_binding=require", Encrypted),
            ("127.0.0.1", "sslmode=require&sslrootcert=FOREIGN/root.crt", Refused),
            ("127.0.0.1", "sslmode=verify-ca&sslrootcert=OURS/root.crt", Encrypted),
            ("127.0.0.1", "sslmode=verify-ca&sslrootcert=FOREIGN/root.crt", Refused),
            ("localhost", "sslmode=verify-full&sslrootcert=OURS/root.crt", Encrypted),
            ("127.0.0.1", "sslmode=verify-full&sslrootcert=OURS/root.crt", Refused),
            ("localhost", "sslmode=verify-full&sslrootcert=FOREIGN/root.crt", Refused),
            ("localhost", "sslmode=verify-full", Refused),
        ],
    );
}

#[test]
fn a_server_without_tls_is_refused_by_the_modes_that_require_it_and_by_channel_binding() {
    let mut setup = Setup::new(false);
    setup.assert_outcomes(
        "tls-failed",
        &[
            ("127.0.0.1", "", Plain),
            ("127.0.0.1", "sslmode=prefer", Plain),
            ("127.0.0.1", "sslmode=require", Refused),
            ("localhost", "sslmode=verify-full&sslrootcert=OURS/root.crt", Refused),
        ],
    );
    setup.assert_outcomes("authentication-failed", &[("127.0.0.1", "channel_binding=require", Refused)]);
}

#[test]
fn allow_turns_to_tls_when_the_server_insists() {
    Setup::demanding("needs_tls").assert_outcomes(
        "authentication-failed",
        &[("127.0.0.1", "sslmode=allow", Encrypted), ("127.0.0.1", "sslmode=disable", Refused)],
    );
}

#[test]
fn a_client_certificate_is_presented() {
    Setup::demanding("needs_certificate").assert_outcomes(
        "authentication-failed",
        &[
            ("127.0.0.1", "sslmode=require&sslcert=OURS/client.crt&sslkey=OURS/client.key", Encrypted),
            ("127.0.0.1", "sslmode=require", Refused),
        ],
    );
}

#[test]
fn the_load_and_the_stream_work_over_verified_tls() {
    let setup = Setup::demanding("needs_tls");
    let source = &setup.pipeline.source;
    let mut pipeline = Pipeline::between(source, &Database::target(&source.server));
    let verified = "sslmode=verify-full&sslrootcert=OURS/root.crt";
    pipeline.file.source_url = setup.url(&pipeline.source, "localhost", verified);
    pipeline.file.target_url = setup.url(&pipeline.target, "localhost", verified);
    source.admin().sql(&format!("GRANT needs_tls TO {}", pipeline.target.role));
    pipeline.sync();
    source.sql(&bulky_items(3, 10_000));
    pipeline.sync();
}
