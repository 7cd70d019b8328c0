//! The control plane's own certificate authority, and how clients pin it.
//!
//! The authority lets nothing but the control plane serve, so a chain to it proves who the server is. Clients therefore
//! check one fixed name, and reach the server under any name or address.

mod authority;
pub mod database;

use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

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
        let provider = provider();
        let verifier = PinnedAuthority { pin: self, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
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

fn provider() -> Arc<CryptoProvider> {
    Arc::new(sqlflow_relay::identity::crypto_provider())
}

#[derive(Debug)]
struct PinnedAuthority {
    pin: CaPin,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _dialed_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let authority = issuers.iter().find(|issuer| CaPin::of(issuer) == self.pin);
        let mut roots = RootCertStore::empty();
        roots.add(authority.ok_or_else(|| Error::General(NOT_PINNED.to_owned()))?.clone())?;
        let server = ParsedCertificate::try_from(server)?;
        verify_server_cert_signed_by_trust_anchor(&server, &roots, &[], now, self.algorithms.all)?;
        verify_server_name(&server, &ServerName::try_from(SERVER_NAME).expect("the constant is a DNS name"))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::time::Timestamp;

    fn verdict(pinned: &Authority, server: &CertificateDer<'_>) -> Result<ServerCertVerified, Error> {
        let verifier = PinnedAuthority {
            pin: CaPin::of_pem(&pinned.certificate_pem).unwrap(),
            algorithms: provider().signature_verification_algorithms,
        };
        let authority = CertificateDer::from_pem_slice(pinned.certificate_pem.as_bytes()).unwrap();
        verifier.verify_server_cert(server, &[authority], &SERVER_NAME.try_into().unwrap(), &[], UnixTime::now())
    }

    #[test]
    fn showing_the_pinned_authority_is_not_enough_without_its_signature() {
        let self_signed = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).unwrap().cert;
        assert!(matches!(
            verdict(&Authority::generate().unwrap(), self_signed.der()),
            Err(Error::InvalidCertificate(_))
        ));
    }

    #[test]
    fn an_agent_cannot_pose_as_the_control_plane() {
        let (authority, key) = (Authority::generate().unwrap(), KeyPair::generate().unwrap());
        let request = CertificateParams::new([SERVER_NAME.to_owned()]).unwrap().serialize_request(&key).unwrap();
        let request = CertificateRequest::parse(&request.pem().unwrap()).unwrap();
        let (issued_at, name) = (Timestamp::now(), SERVER_NAME.to_owned());
        let terms = AgentCertificate { name, issued_at, expires_at: issued_at + Duration::from_secs(60) };
        let certificate = authority.certify_agent(&request, &terms).unwrap();
        let certificate = CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap();
        assert_eq!(AgentCertificate::read(&certificate).unwrap().issued_at, issued_at);
        assert!(matches!(verdict(&authority, &certificate), Err(Error::InvalidCertificate(_))));
    }
}
