//! Issuing the control plane's and the agents' certificates, and checking the agents'.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertificateSigningRequestParams, DnType, ExtendedKeyUsagePurpose,
    IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKey, PublicKeyData,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DistinguishedName, Error, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use sqlflow_relay::crypto::provider;
use sqlflow_relay::signature_checks;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::SERVER_NAME;
use crate::status::Fault;
use crate::time::Timestamp;

/// For clocks that are behind.
const BACKDATING: Duration = Duration::from_hours(24);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    pub certificate_pem: String,
    key_pem: String,
}

/// The terms of an agent's certificate. Its serial number is `issued_at`.
#[derive(Clone)]
pub struct AgentCertificate {
    pub name: String,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

/// A key whose owner has proved to have it. Nothing else that the request asks for is heeded.
pub struct CertificateRequest(PublicKey);

impl CertificateRequest {
    pub fn parse(pem: &str) -> Result<CertificateRequest, Fault> {
        let request = CertificateSigningRequestParams::from_pem(pem);
        let bad = |error| Fault::bad_request(format!("the certificate request is not valid: {error}"));
        request.map(|request| CertificateRequest(request.public_key)).map_err(bad)
    }

    pub fn key(&self) -> String {
        hex::encode(self.0.der_bytes())
    }
}

impl AgentCertificate {
    pub fn read(certificate: &CertificateDer<'_>) -> Option<AgentCertificate> {
        let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
        Some(AgentCertificate {
            name: certificate.subject().iter_common_name().next()?.as_str().ok()?.to_owned(),
            issued_at: Timestamp { unix_millis: (&certificate.serial).try_into().ok()? },
            expires_at: Timestamp {
                unix_millis: u64::try_from(certificate.validity().not_after.timestamp()).ok()? * 1000,
            },
        })
    }

    pub fn is_due_for_renewal(&self) -> bool {
        is_due_for_renewal(self.issued_at, self.expires_at)
    }
}

fn is_due_for_renewal(issued_at: Timestamp, expires_at: Timestamp) -> bool {
    Timestamp { unix_millis: issued_at.unix_millis.midpoint(expires_at.unix_millis) }.has_passed()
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

    pub fn certify_agent(&self, request: &CertificateRequest, terms: &AgentCertificate) -> Result<String, Fault> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, &terms.name);
        params.serial_number = Some(terms.issued_at.unix_millis.into());
        let certificate = self.sign(params, &request.0, ExtendedKeyUsagePurpose::ClientAuth, terms.expires_at);
        certificate.map(|it| it.pem()).map_err(|error| Fault::needs_operator("internal-error", error))
    }

    /// Serves under a certificate whose key lives only in memory. It also names `hosts`, for browsers and curl.
    pub fn server_config(&self, hosts: Vec<String>, lifetime: Duration) -> anyhow::Result<ServerConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.certificate_pem.as_bytes())?)?;
        let chain = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
        let current = Mutex::new((Timestamp::now(), self.certify_server(&hosts, lifetime)?));
        let renewing = RenewingCertificate { authority: self.clone(), hosts, lifetime, current };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(builder.with_client_cert_verifier(Arc::new(AgentsOrNobody(chain))).with_cert_resolver(Arc::new(renewing)))
    }

    pub(super) fn certify_server(&self, hosts: &[String], lifetime: Duration) -> anyhow::Result<Arc<CertifiedKey>> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([&[SERVER_NAME.to_owned()], hosts].concat())?;
        params.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        // A joining agent has only the authority's hash, so the chain includes the authority.
        let chain = vec![
            self.sign(params, &key, ExtendedKeyUsagePurpose::ServerAuth, Timestamp::now() + lifetime)?.into(),
            CertificateDer::from_pem_slice(self.certificate_pem.as_bytes())?,
        ];
        Ok(Arc::new(CertifiedKey::from_der(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into(), &provider())?))
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        key: &impl PublicKeyData,
        purpose: ExtendedKeyUsagePurpose,
        expires_at: Timestamp,
    ) -> Result<Certificate, rcgen::Error> {
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        params.not_before = (SystemTime::now() - BACKDATING).into();
        params.not_after = SystemTime::from(expires_at).into();
        params.signed_by(key, &Issuer::from_ca_cert_pem(&self.certificate_pem, KeyPair::from_pem(&self.key_pem)?)?)
    }
}

struct RenewingCertificate {
    authority: Authority,
    hosts: Vec<String>,
    lifetime: Duration,
    /// With when it was issued.
    current: Mutex<(Timestamp, Arc<CertifiedKey>)>,
}

impl std::fmt::Debug for RenewingCertificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RenewingCertificate").finish_non_exhaustive()
    }
}

impl ResolvesServerCert for RenewingCertificate {
    fn resolve(&self, _hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut current = self.current.lock().expect("no panic under the lock");
        if is_due_for_renewal(current.0, current.0 + self.lifetime) {
            match self.authority.certify_server(&self.hosts, self.lifetime) {
                Ok(renewed) => *current = (Timestamp::now(), renewed),
                Err(error) => tracing::error!("cannot renew the server's certificate: {error:#}"),
            }
        }
        Some(current.1.clone())
    }
}

/// Lets an expired certificate through, since an agent that was off for long may still renew it.
#[derive(Debug)]
struct AgentsOrNobody(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for AgentsOrNobody {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.0.verify_client_cert(certificate, &[], now) {
            Err(Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. })) => {
                self.0.verify_client_cert(certificate, &[], not_after)
            }
            verdict => verdict,
        }
    }

    signature_checks!();
}
