//! The control plane's own certificate authority, and how clients pin it.
//!
//! The authority lets nothing but the control plane serve, so a chain to it proves who the server is. Clients therefore
//! check one fixed name, and reach the server under any name or address.

mod authority;
pub mod database;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair};
use rustls::client::danger::{ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, Error, RootCertStore};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlflow_relay::crypto::{provider, signature_algorithms};
use sqlflow_relay::signature_checks;

pub(crate) use self::authority::{AgentCertificate, Authority, CertificateRequest};

const SERVER_NAME: &str = "sqlflow-control";
pub(crate) const NOT_PINNED: &str = "the server's certificate authority is not the pinned one";

/// The SHA-256 of the authority's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaPin(#[serde(with = "hex")] pub(crate) [u8; 32]);

impl CaPin {
    fn of(certificate: &CertificateDer<'_>) -> CaPin {
        CaPin(Sha256::digest(certificate).into())
    }

    pub fn of_pem(certificate: &str) -> Result<CaPin, pem::Error> {
        Ok(CaPin::of(&CertificateDer::from_pem_slice(certificate.as_bytes())?))
    }

    pub(crate) fn client_config(self, credential: Option<&Credential>) -> anyhow::Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(PinnedAuthority(self)));
        let Some(Credential { key_pem, certificate_pem: Some(certificate) }) = credential else {
            return Ok(builder.with_no_client_auth());
        };
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
        Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key_pem.as_bytes())?)?)
    }
}

/// How an agent proves itself to the control plane.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    key_pem: String,
    pub certificate_pem: Option<String>,
}

impl Credential {
    pub fn generate() -> Result<Credential, rcgen::Error> {
        Ok(Credential { key_pem: KeyPair::generate()?.serialize_pem(), certificate_pem: None })
    }

    pub fn certificate_request(&self) -> Result<String, rcgen::Error> {
        CertificateParams::default().serialize_request(&KeyPair::from_pem(&self.key_pem)?)?.pem()
    }
}

#[derive(Debug)]
struct PinnedAuthority(CaPin);

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _dialed_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let authority = issuers.iter().find(|issuer| CaPin::of(issuer) == self.0);
        let mut roots = RootCertStore::empty();
        roots.add(authority.ok_or_else(|| Error::General(NOT_PINNED.to_owned()))?.clone())?;
        let server = ParsedCertificate::try_from(server)?;
        verify_server_cert_signed_by_trust_anchor(&server, &roots, &[], now, signature_algorithms().all)?;
        verify_server_name(&server, &ServerName::try_from(SERVER_NAME).expect("the constant is a DNS name"))?;
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}
