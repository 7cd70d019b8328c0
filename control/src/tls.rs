//! The control plane's own certificate authority, and how clients pin it.
//!
//! The authority signs nothing but the control plane's certificate, so a chain to it proves who the server is. Clients
//! therefore check one fixed name, and reach the server under any name or address.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const SERVER_NAME: &str = "sqlflow-control";
pub(crate) const NOT_PINNED: &str = "the server's certificate authority is not the pinned one";

/// The SHA-256 of the authority's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaPin(pub(crate) [u8; 32]);

impl CaPin {
    fn of(certificate: &CertificateDer<'_>) -> CaPin {
        CaPin(Sha256::digest(certificate).into())
    }

    pub(crate) fn of_pem(certificate: &str) -> Result<CaPin, pem::Error> {
        Ok(CaPin::of(&CertificateDer::from_pem_slice(certificate.as_bytes())?))
    }

    pub(crate) fn client_config(self) -> Result<ClientConfig, Error> {
        let provider = provider();
        let verifier = PinnedAuthority { pin: self, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Authority {
    pub certificate_pem: String,
    key_pem: String,
}

impl Authority {
    pub fn generate() -> Result<Authority, rcgen::Error> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "SQLFlow control plane CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Authority { certificate_pem: params.self_signed(&key)?.pem(), key_pem: key.serialize_pem() })
    }

    /// Issues a certificate whose key lives only in memory. It also names `host`, for clients such as curl.
    pub fn server_config(&self, host: &str) -> anyhow::Result<ServerConfig> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate_pem, KeyPair::from_pem(&self.key_pem)?)?;
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([SERVER_NAME.to_owned(), host.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        // A joining agent has only the authority's hash, so the chain includes the authority.
        let chain = vec![
            params.signed_by(&key, &issuer)?.into(),
            CertificateDer::from_pem_slice(self.certificate_pem.as_bytes())?,
        ];
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(builder
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?)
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
    use super::*;

    #[test]
    fn showing_the_pinned_authority_is_not_enough_without_its_signature() {
        let pinned = Authority::generate().unwrap();
        let verifier = PinnedAuthority {
            pin: CaPin::of_pem(&pinned.certificate_pem).unwrap(),
            algorithms: provider().signature_verification_algorithms,
        };
        let authority = CertificateDer::from_pem_slice(pinned.certificate_pem.as_bytes()).unwrap();
        let self_signed = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).unwrap().cert;
        let name = SERVER_NAME.try_into().unwrap();
        let verdict = verifier.verify_server_cert(self_signed.der(), &[authority], &name, &[], UnixTime::now());
        assert!(matches!(verdict, Err(Error::InvalidCertificate(_))));
    }
}
