//! A connection URL, with libpq's meanings.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use sqlflow_sdk::{Endpoint, Fault, Result, TlsOptions, Verification};

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct Parameters {
    /// Left out, it is `prefer` on loopback and `verify-full` elsewhere.
    pub sslmode: Option<SslMode>,
    /// The file with the certificates to trust, or `system`.
    sslrootcert: Option<String>,
    /// The file with the client's certificate.
    sslcert: Option<String>,
    /// The file with its key.
    sslkey: Option<String>,
    /// Whether the login is tied to the TLS connection.
    pub channel_binding: Option<ChannelBinding>,
    /// In seconds. Left out or 0, it is 15.
    connect_timeout: Option<u32>,
    /// What the server shows for these connections.
    pub application_name: Option<String>,
    /// Command-line options for the server's session.
    pub options: Option<String>,
    /// In place of the one before the host.
    user: Option<String>,
    /// In place of the one in the path.
    dbname: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Plain,
    Tls,
    TlsIfOffered,
}

#[derive(Clone)]
pub struct Settings {
    pub endpoint: Endpoint,
    pub parameters: Parameters,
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
    pub fn new(endpoint: &Endpoint, parameters: Parameters) -> Result<Self> {
        let (Some(host), Some(port)) = (endpoint.host.clone(), endpoint.port) else {
            return Err(Fault::bad_url("it names no host; Unix sockets are not supported"));
        };
        let user =
            parameters.user.clone().or(endpoint.user.clone()).ok_or_else(|| Fault::bad_url("it names no user"))?;
        let in_path = endpoint.path.strip_prefix('/').filter(|name| !name.is_empty());
        let database = parameters.dbname.as_deref().or(in_path).unwrap_or(&user).to_owned();
        let handshake_timeout =
            Duration::from_secs(parameters.connect_timeout.filter(|it| *it > 0).unwrap_or(15).into());
        let (transports, tls) = security(endpoint, &parameters)?;
        Ok(Self {
            endpoint: endpoint.clone(),
            parameters,
            host,
            port,
            user,
            database,
            transports,
            tls,
            handshake_timeout,
        })
    }
}

fn security(endpoint: &Endpoint, parameters: &Parameters) -> Result<(&'static [Transport], TlsOptions)> {
    let system_roots = parameters.sslrootcert.as_deref() == Some("system");
    let given = |name: &str, value: &Option<String>| value.as_ref().map(|_| name.to_owned());
    let roots_parameter = given("sslrootcert", &parameters.sslrootcert).filter(|_| !system_roots);
    let default_mode = if endpoint.is_loopback() && !system_roots { SslMode::Prefer } else { SslMode::VerifyFull };
    let mode = parameters.sslmode.unwrap_or(default_mode);
    let verification = match (mode, &roots_parameter) {
        (SslMode::VerifyFull, _) => Verification::Full,
        (_, Some(_)) => Verification::Chain,
        // Anyone can get a certificate from a public authority, so only its name would prove anything.
        _ if system_roots || mode == SslMode::VerifyCa => {
            return Err(Fault::bad_url("this sslmode cannot be checked against the system's roots")
                .advise("Give sslrootcert=FILE, or use sslmode=verify-full."));
        }
        _ => Verification::None,
    };
    let transports: &[Transport] = match mode {
        SslMode::Disable => &[Transport::Plain],
        SslMode::Allow => &[Transport::Plain, Transport::Tls],
        SslMode::Prefer => &[Transport::TlsIfOffered, Transport::Plain],
        _ => &[Transport::Tls],
    };
    let (certificate_parameter, key_parameter) =
        (given("sslcert", &parameters.sslcert), given("sslkey", &parameters.sslkey));
    Ok((transports, TlsOptions { verification, roots_parameter, certificate_parameter, key_parameter }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(host: &str, sslmode: Option<SslMode>, sslrootcert: Option<&str>) -> Result<Settings> {
        let endpoint = Endpoint {
            scheme: "postgres".into(),
            host: Some(host.into()),
            port: Some(5432),
            user: Some("app".into()),
            password: None,
            path: "/shop".into(),
            parameters: Vec::new(),
        };
        Settings::new(
            &endpoint,
            Parameters { sslmode, sslrootcert: sslrootcert.map(Into::into), ..Parameters::default() },
        )
    }

    #[test]
    fn only_loopback_goes_unverified_by_default() {
        for host in ["db.example", "192.0.2.1", "localhost.example"] {
            let settings = settings(host, None, None).unwrap();
            assert_eq!((settings.transports, settings.tls.verification), (&[Transport::Tls][..], Verification::Full));
        }
        for host in ["localhost", "127.0.0.2", "::1"] {
            assert_eq!(settings(host, None, None).unwrap().transports, [Transport::TlsIfOffered, Transport::Plain]);
        }
    }

    #[test]
    fn require_checks_the_chain_once_a_root_is_given() {
        let verification = |roots| settings("db.example", Some(SslMode::Require), roots).unwrap().tls.verification;
        assert_eq!(verification(None), Verification::None);
        assert_eq!(verification(Some("ca.pem")), Verification::Chain);
    }

    #[test]
    fn verify_ca_needs_roots_of_its_own() {
        assert_eq!(settings("db.example", Some(SslMode::VerifyCa), None).err().unwrap().code, "bad-url");
    }
}
