//! A connection URL, with libpq's meanings.

use std::time::Duration;

use sqlflow_sdk::{Endpoint, Fault, Result, TlsOptions, UrlParameters, Verification};

const SSL_MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
const CHANNEL_BINDINGS: [&str; 3] = ["disable", "prefer", "require"];

pub const PARAMETERS: UrlParameters = UrlParameters {
    example: "postgres://USER:PASSWORD@HOST:PORT/DATABASE",
    known: &[
        ("sslmode", &SSL_MODES),
        ("sslrootcert", &[]),
        ("sslcert", &[]),
        ("sslkey", &[]),
        ("channel_binding", &CHANNEL_BINDINGS),
        ("connect_timeout", &[]),
        ("application_name", &[]),
        ("options", &[]),
        ("user", &[]),
        ("dbname", &[]),
    ],
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Plain,
    Tls,
    TlsIfOffered,
}

#[derive(Clone)]
pub struct Settings {
    pub endpoint: Endpoint,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub database: String,
    /// In the order to try them.
    pub transports: &'static [Transport],
    pub tls: TlsOptions,
    pub handshake_timeout: Duration,
}

impl Settings {
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        PARAMETERS.check(&endpoint)?;
        let (Some(host), Some(port)) = (endpoint.host.clone(), endpoint.port) else {
            return Err(bad_url("it names no host; Unix sockets are not supported"));
        };
        let user =
            endpoint.parameter("user").or(endpoint.user.as_deref()).ok_or_else(|| bad_url("it names no user"))?;
        let in_path = endpoint.path.strip_prefix('/').filter(|name| !name.is_empty());
        let database = endpoint.parameter("dbname").or(in_path).unwrap_or(user);
        let handshake_timeout = PARAMETERS.seconds(&endpoint, "connect_timeout", 15)?;
        let (transports, tls) = security(&endpoint)?;
        let (user, database) = (user.to_owned(), database.to_owned());
        Ok(Self { endpoint, host, port, user, database, transports, tls, handshake_timeout })
    }
}

fn security(endpoint: &Endpoint) -> Result<(&'static [Transport], TlsOptions)> {
    let system_roots = endpoint.parameter("sslrootcert") == Some("system");
    let given = |name: &str| endpoint.parameter(name).map(|_| name.to_owned());
    let roots_parameter = given("sslrootcert").filter(|_| !system_roots);
    let default_mode = if endpoint.is_loopback() && !system_roots { "prefer" } else { "verify-full" };
    let mode = endpoint.parameter("sslmode").unwrap_or(default_mode);
    let verification = match (mode, &roots_parameter) {
        ("verify-full", _) => Verification::Full,
        (_, Some(_)) => Verification::Chain,
        // Anyone can get a certificate from a public authority, so only its name would prove anything.
        _ if system_roots || mode == "verify-ca" => {
            return Err(bad_url(&format!("sslmode={mode} cannot be checked against the system's roots"))
                .advise("Give sslrootcert=FILE, or use sslmode=verify-full."));
        }
        _ => Verification::None,
    };
    let transports: &[Transport] = match mode {
        "disable" => &[Transport::Plain],
        "allow" => &[Transport::Plain, Transport::Tls],
        "prefer" => &[Transport::TlsIfOffered, Transport::Plain],
        _ => &[Transport::Tls],
    };
    let (certificate_parameter, key_parameter) = (given("sslcert"), given("sslkey"));
    Ok((transports, TlsOptions { verification, roots_parameter, certificate_parameter, key_parameter }))
}

fn bad_url(why: &str) -> Fault {
    PARAMETERS.bad_url(why)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(host: &str, parameters: &[(&str, &str)]) -> Result<Settings> {
        Settings::new(Endpoint {
            scheme: "postgres".into(),
            host: Some(host.into()),
            port: Some(5432),
            user: Some("app".into()),
            password: None,
            path: "/shop".into(),
            parameters: parameters.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        })
    }

    #[test]
    fn only_loopback_goes_unverified_by_default() {
        for host in ["db.example", "192.0.2.1", "localhost.example"] {
            let settings = settings(host, &[]).unwrap();
            assert_eq!((settings.transports, settings.tls.verification), (&[Transport::Tls][..], Verification::Full));
        }
        for host in ["localhost", "127.0.0.2", "::1"] {
            assert_eq!(settings(host, &[]).unwrap().transports, [Transport::TlsIfOffered, Transport::Plain]);
        }
    }

    #[test]
    fn require_checks_the_chain_once_a_root_is_given() {
        let verification = |parameters| settings("db.example", parameters).unwrap().tls.verification;
        assert_eq!(verification(&[("sslmode", "require")]), Verification::None);
        assert_eq!(verification(&[("sslmode", "require"), ("sslrootcert", "ca.pem")]), Verification::Chain);
    }

    #[test]
    fn a_misspelt_parameter_or_mode_is_refused() {
        for parameter in [("ssl_mode", "require"), ("sslmode", "required"), ("sslmode", "verify-ca")] {
            assert_eq!(settings("db.example", &[parameter]).err().unwrap().code, "bad-url");
        }
    }
}
