//! TLS 1.3 in which each side trusts a set of public keys. The dialer also checks the server's name. No authority or
//! date is looked at, so that data flows however long the control plane is away.
//!
//! Sessions are never resumed, so that every connection is checked against the pins of the moment.

use std::collections::HashSet;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
use rustls::sign::SingleCertAndKey;
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig};
use tokio::sync::watch;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::identity::{Fingerprint, Identity};
use crate::{crypto, signature_checks};

/// The error for a key that is not pinned. Its owner is sent the alert `AccessDenied`.
pub const NOT_PINNED: CertificateError = CertificateError::ApplicationVerificationFailure;

/// The keys that are trusted. None admits any key whose holder proves it.
#[derive(Clone, Debug)]
pub struct Pinned(pub Option<watch::Receiver<HashSet<Fingerprint>>>);

impl Pinned {
    pub fn admits(&self, key: Fingerprint) -> bool {
        self.0.as_ref().is_none_or(|keys| keys.borrow().contains(&key))
    }

    fn check(&self, certificate: &CertificateDer<'_>) -> Result<(), Error> {
        if self.admits(Fingerprint::of(certificate)?) { Ok(()) } else { Err(NOT_PINNED.into()) }
    }
}

pub fn connector(identity: &Identity, peer: Fingerprint) -> TlsConnector {
    let (_, pinned) = watch::channel(HashSet::from([peer]));
    let mut config = ClientConfig::builder_with_provider(crypto::provider())
        .with_protocol_versions(&[&TLS13])
        .expect("ring supports TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned(Some(pinned))))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified_key.clone())));
    config.resumption = Resumption::disabled();
    Arc::new(config).into()
}

pub fn acceptor(identity: &Identity, pinned: Pinned) -> TlsAcceptor {
    let mut config = ServerConfig::builder_with_provider(crypto::provider())
        .with_protocol_versions(&[&TLS13])
        .expect("ring supports TLS 1.3")
        .with_client_cert_verifier(Arc::new(pinned))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified_key.clone())));
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Arc::new(config).into()
}

/// Only TLS 1.3 is offered, so no handshake should come here.
fn refuse_tls12(
    _message: &[u8],
    _certificate: &CertificateDer<'_>,
    _signature: &DigitallySignedStruct,
    _algorithms: &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, Error> {
    Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(certificate)?;
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!(tls12: refuse_tls12, tls13: verify_tls13_signature);
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(certificate).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!(tls12: refuse_tls12, tls13: verify_tls13_signature);
}
