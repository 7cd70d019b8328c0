//! A connection URL, with the meanings that the `mysql` client gives its options.

use std::time::Duration;

use sqlflow_sdk::{Endpoint, Fault, Result, TlsOptions, UrlParameters, Verification};

pub const PARAMETERS: UrlParameters = UrlParameters {
    example: "mysql://USER:PASSWORD@HOST:PORT/DATABASE",
    known: &[
        ("ssl-mode", &["disabled", "preferred", "required", "verify_ca", "verify_identity"]),
        ("ssl-ca", &[]),
        ("ssl-cert", &[]),
        ("ssl-key", &[]),
        ("connect-timeout", &[]),
    ],
};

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
    pub fn new(mut endpoint: Endpoint) -> Result<Self> {
        // The client's own documents write modes in capitals, and take a dash for an underscore.
        for (_, mode) in endpoint.parameters.iter_mut().filter(|(name, _)| name == "ssl-mode") {
            *mode = mode.to_ascii_lowercase().replace('-', "_");
        }
        PARAMETERS.check(&endpoint)?;
        let (Some(host), Some(port)) = (endpoint.host.clone(), endpoint.port) else {
            return Err(bad_url("it names no host; Unix sockets are not supported"));
        };
        let user = endpoint.user.clone().ok_or_else(|| bad_url("it names no user"))?;
        let database = endpoint.path.strip_prefix('/').filter(|name| !name.is_empty());
        let database = database.ok_or_else(|| bad_url("it names no database"))?.to_owned();
        let handshake_timeout = PARAMETERS.seconds(&endpoint, "connect-timeout", 15)?;
        let (tls, allows_plain_text) = security(&endpoint)?;
        let password = endpoint.password.unwrap_or_default();
        Ok(Self { host, port, user, password, database, tls, allows_plain_text, handshake_timeout })
    }
}

fn security(endpoint: &Endpoint) -> Result<(Option<TlsOptions>, bool)> {
    let given = |name: &str| endpoint.parameter(name).map(|_| name.to_owned());
    let roots_parameter = given("ssl-ca");
    let default_mode = match (endpoint.is_loopback(), &roots_parameter) {
        (true, None) => "preferred",
        (true, Some(_)) => "verify_ca",
        (false, _) => "verify_identity",
    };
    let mode = endpoint.parameter("ssl-mode").unwrap_or(default_mode);
    let verification = match (mode, &roots_parameter) {
        ("disabled", _) => return Ok((None, true)),
        ("verify_identity", _) => Verification::Full,
        (_, Some(_)) => Verification::Chain,
        // Anyone can get a certificate from a public authority, so only its name would prove anything.
        ("verify_ca", None) => {
            return Err(bad_url("ssl-mode=VERIFY_CA cannot be checked against the system's roots")
                .advise("Give ssl-ca=FILE, or use ssl-mode=VERIFY_IDENTITY."));
        }
        _ => Verification::None,
    };
    let (certificate_parameter, key_parameter) = (given("ssl-cert"), given("ssl-key"));
    Ok((Some(TlsOptions { verification, roots_parameter, certificate_parameter, key_parameter }), mode == "preferred"))
}

fn bad_url(why: &str) -> Fault {
    PARAMETERS.bad_url(why)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn security_of(host: &str, parameters: &[(&str, &str)]) -> Result<(Option<Verification>, bool)> {
        let settings = Settings::new(Endpoint {
            scheme: "mysql".into(),
            host: Some(host.into()),
            port: Some(3306),
            user: Some("app".into()),
            password: None,
            path: "/shop".into(),
            parameters: parameters.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        })?;
        Ok((settings.tls.map(|tls| tls.verification), settings.allows_plain_text))
    }

    #[test]
    fn only_loopback_goes_unverified_by_default() {
        assert_eq!(security_of("db.example", &[]), Ok((Some(Verification::Full), false)));
        assert_eq!(security_of("db.example", &[("ssl-ca", "ca.pem")]), Ok((Some(Verification::Full), false)));
        assert_eq!(security_of("localhost", &[]), Ok((Some(Verification::None), true)));
    }

    #[test]
    fn a_mode_is_read_in_any_case_and_a_wrong_one_is_refused() {
        for mode in ["VERIFY_IDENTITY", "verify-identity"] {
            assert_eq!(security_of("localhost", &[("ssl-mode", mode)]), Ok((Some(Verification::Full), false)));
        }
        for parameter in [("sslmode", "required"), ("ssl-mode", "require"), ("ssl-mode", "VERIFY_CA")] {
            assert_eq!(security_of("db.example", &[parameter]).unwrap_err().code, "bad-url");
        }
    }
}
