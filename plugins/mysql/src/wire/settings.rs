//! A connection URL, with the meanings that the `mysql` client gives its options.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use sqlflow_sdk::{Endpoint, Fault, Result, TlsOptions, Verification};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Parameters {
    /// Left out, it is `preferred` on loopback and `verify_identity` elsewhere.
    ssl_mode: Option<SslMode>,
    /// The file with the certificates to trust.
    ssl_ca: Option<String>,
    /// The file with the client's certificate.
    ssl_cert: Option<String>,
    /// The file with its key.
    ssl_key: Option<String>,
    /// In seconds. Left out or 0, it is 15.
    connect_timeout: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum SslMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

#[derive(Clone)]
pub struct Settings {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub database: String,
    /// None for plain text.
    pub tls: Option<TlsOptions>,
    pub allows_plain_text: bool,
    pub handshake_timeout: Duration,
}

impl Settings {
    pub fn new(endpoint: &Endpoint, parameters: Parameters) -> Result<Self> {
        let (Some(host), Some(port)) = (endpoint.host.clone(), endpoint.port) else {
            return Err(Fault::bad_url("it names no host; Unix sockets are not supported"));
        };
        let user = endpoint.user.clone().ok_or_else(|| Fault::bad_url("it names no user"))?;
        let database = endpoint.path.strip_prefix('/').filter(|name| !name.is_empty());
        let database = database.ok_or_else(|| Fault::bad_url("it names no database"))?.to_owned();
        let handshake_timeout =
            Duration::from_secs(parameters.connect_timeout.filter(|it| *it > 0).unwrap_or(15).into());
        let (tls, allows_plain_text) = security(endpoint, parameters)?;
        let password = endpoint.password.clone().unwrap_or_default();
        Ok(Self { host, port, user, password, database, tls, allows_plain_text, handshake_timeout })
    }
}

fn security(endpoint: &Endpoint, parameters: Parameters) -> Result<(Option<TlsOptions>, bool)> {
    let given = |name: &str, value: Option<String>| value.map(|_| name.to_owned());
    let roots_parameter = given("ssl-ca", parameters.ssl_ca);
    let default_mode = match (endpoint.is_loopback(), &roots_parameter) {
        (true, None) => SslMode::Preferred,
        (true, Some(_)) => SslMode::VerifyCa,
        (false, _) => SslMode::VerifyIdentity,
    };
    let mode = parameters.ssl_mode.unwrap_or(default_mode);
    let verification = match (mode, &roots_parameter) {
        (SslMode::Disabled, _) => return Ok((None, true)),
        (SslMode::VerifyIdentity, _) => Verification::Full,
        (_, Some(_)) => Verification::Chain,
        // Anyone can get a certificate from a public authority, so only its name would prove anything.
        (SslMode::VerifyCa, None) => {
            return Err(Fault::bad_url("ssl-mode=VERIFY_CA cannot be checked against the system's roots")
                .advise("Give ssl-ca=FILE, or use ssl-mode=VERIFY_IDENTITY."));
        }
        _ => Verification::None,
    };
    let (certificate_parameter, key_parameter) =
        (given("ssl-cert", parameters.ssl_cert), given("ssl-key", parameters.ssl_key));
    let tls = TlsOptions { verification, roots_parameter, certificate_parameter, key_parameter };
    Ok((Some(tls), mode == SslMode::Preferred))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn security_of(
        host: &str,
        ssl_mode: Option<SslMode>,
        ssl_ca: Option<&str>,
    ) -> Result<(Option<Verification>, bool)> {
        let endpoint = Endpoint {
            scheme: "mysql".into(),
            host: Some(host.into()),
            port: Some(3306),
            user: Some("app".into()),
            password: None,
            path: "/shop".into(),
            parameters: Vec::new(),
        };
        let parameters = Parameters { ssl_mode, ssl_ca: ssl_ca.map(Into::into), ..Parameters::default() };
        let settings = Settings::new(&endpoint, parameters)?;
        Ok((settings.tls.map(|tls| tls.verification), settings.allows_plain_text))
    }

    #[test]
    fn only_loopback_goes_unverified_by_default() {
        assert_eq!(security_of("db.example", None, None), Ok((Some(Verification::Full), false)));
        assert_eq!(security_of("db.example", None, Some("ca.pem")), Ok((Some(Verification::Full), false)));
        assert_eq!(security_of("localhost", None, None), Ok((Some(Verification::None), true)));
    }

    #[test]
    fn verify_ca_needs_roots_of_its_own() {
        assert_eq!(security_of("db.example", Some(SslMode::VerifyCa), None).unwrap_err().code, "bad-url");
    }
}
