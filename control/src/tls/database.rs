//! Judges a database server's certificate as the engines' own clients do, which accept more than a browser would.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore};
use sha2::{Digest, Sha256, Sha384, Sha512};
use sqlflow_relay::crypto::{provider, signature_algorithms};
use sqlflow_relay::signature_checks;
use x509_parser::prelude::{ASN1Time, FromDer, GeneralName, X509Certificate};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verification {
    None,
    Chain,
    /// The chain, and the host's name.
    Full,
}

/// With no `roots`, the system's are trusted.
pub fn client_builder(
    verification: Verification,
    roots: Option<Vec<CertificateDer<'static>>>,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let system_roots = || rustls_native_certs::load_native_certs().certs;
    let trusted = if verification == Verification::None { Vec::new() } else { roots.unwrap_or_else(system_roots) };
    let verifier = Verifier { verification, trusted };
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder.expect("ring supports them").dangerous().with_custom_certificate_verifier(Arc::new(verifier))
}

#[derive(Debug)]
struct Verifier {
    verification: Verification,
    trusted: Vec<CertificateDer<'static>>,
}

impl Verifier {
    fn check_chain(
        &self,
        server: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        // A self-signed certificate given as its own root is marked as an authority, which no chain may end in.
        if self.trusted.contains(server) {
            let now = ASN1Time::from_timestamp(now.as_secs() as i64).map_err(|_| Error::FailedToGetCurrentTime)?;
            let is_current = parse(server)?.validity().is_valid_at(now);
            return if is_current { Ok(()) } else { Err(CertificateError::Expired.into()) };
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.trusted.iter().cloned());
        let server = ParsedCertificate::try_from(server)?;
        verify_server_cert_signed_by_trust_anchor(&server, &roots, issuers, now, signature_algorithms().all)
    }
}

/// The common name counts only where no alternative name does.
fn check_name(server: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), Error> {
    let certificate = parse(server)?;
    let alternatives = certificate.subject_alternative_name().map_err(|_| CertificateError::BadEncoding)?;
    let is_host = |name: &GeneralName<'_>| matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_));
    if alternatives.is_some_and(|names| names.value.general_names.iter().any(is_host)) {
        return verify_server_name(&ParsedCertificate::try_from(server)?, host);
    }
    let common_name = certificate.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
    let (common_name, host) = (common_name.unwrap_or_default(), host.to_str());
    let matches = match (common_name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, hosts_domain))) => domain.eq_ignore_ascii_case(hosts_domain),
        _ => common_name.eq_ignore_ascii_case(&host),
    };
    if matches { Ok(()) } else { Err(CertificateError::NotValidForName.into()) }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verification != Verification::None {
            self.check_chain(server, issuers, now)?;
        }
        if self.verification == Verification::Full {
            check_name(server, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!(tls12: verify_tls12_signature, tls13: verify_by_bare_key);
}

/// rustls cannot parse the version 1 certificates that `openssl x509 -req` makes, so it is given only their key.
fn verify_by_bare_key(
    message: &[u8],
    server: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, Error> {
    verify_tls13_signature_with_raw_key(message, &parse(server)?.public_key().raw.into(), signature, algorithms)
}

/// `tls-server-end-point` of RFC 5929: the certificate's hash, by its signature's own function but at least SHA-256.
pub fn channel_binding(server: &CertificateDer<'_>) -> Option<Vec<u8>> {
    let algorithm = parse(server).ok()?.signature_algorithm.algorithm.to_id_string();
    let (rsa, ecdsa) = (algorithm.strip_prefix("1.2.840.113549.1.1."), algorithm.strip_prefix("1.2.840.10045.4."));
    match (rsa, ecdsa) {
        (Some("4" | "5" | "11"), _) | (_, Some("1" | "3.2")) => Some(Sha256::digest(server).to_vec()),
        (Some("12"), _) | (_, Some("3.3")) => Some(Sha384::digest(server).to_vec()),
        (Some("13"), _) | (_, Some("3.4")) => Some(Sha512::digest(server).to_vec()),
        _ => None,
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Error> {
    Ok(X509Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?.1)
}
