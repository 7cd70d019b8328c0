use std::net::Ipv4Addr;
use std::time::Duration;

use rustls::client::WantsClientCert;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ALL_VERSIONS, ConfigBuilder, ServerConfig, SupportedProtocolVersion};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;
use crate::time::Timestamp;

const MINUTE: Duration = Duration::from_secs(60);

fn verdict(pinned: &Authority, server: &CertificateDer<'_>) -> Result<ServerCertVerified, Error> {
    let verifier = PinnedAuthority(CaPin::of_pem(&pinned.certificate_pem).unwrap());
    let authority = CertificateDer::from_pem_slice(pinned.certificate_pem.as_bytes()).unwrap();
    verifier.verify_server_cert(server, &[authority], &SERVER_NAME.try_into().unwrap(), &[], UnixTime::now())
}

/// The chain of `own`, with its key and then with another.
fn with_right_and_wrong_key(own: &CertifiedKey) -> [Arc<SingleCertAndKey>; 2] {
    let other = provider().key_provider.load_private_key(KeyPair::generate().unwrap().into()).unwrap();
    [own.key.clone(), other].map(|key| Arc::new(CertifiedKey::new(own.cert.clone(), key).into()))
}

async fn shakes_hands(client: ClientConfig, server: ServerConfig) -> bool {
    let (near, far) = tokio::io::duplex(1 << 16);
    let (connector, acceptor) = (TlsConnector::from(Arc::new(client)), TlsAcceptor::from(Arc::new(server)));
    tokio::try_join!(connector.connect(Ipv4Addr::LOCALHOST.into(), near), acceptor.accept(far)).is_ok()
}

fn client_of(
    version: &'static SupportedProtocolVersion,
    authority: &Authority,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let verifier = Arc::new(PinnedAuthority(CaPin::of_pem(&authority.certificate_pem).unwrap()));
    let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap();
    builder.dangerous().with_custom_certificate_verifier(verifier)
}

#[test]
fn showing_the_pinned_authority_is_not_enough_without_its_signature() {
    let self_signed = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).unwrap().cert;
    assert!(matches!(verdict(&Authority::generate().unwrap(), self_signed.der()), Err(Error::InvalidCertificate(_))));
}

#[test]
fn an_agent_cannot_pose_as_the_control_plane() {
    let (authority, key) = (Authority::generate().unwrap(), KeyPair::generate().unwrap());
    let request = CertificateParams::new([SERVER_NAME.to_owned()]).unwrap().serialize_request(&key).unwrap();
    let request = CertificateRequest::parse(&request.pem().unwrap()).unwrap();
    let (issued_at, name) = (Timestamp::now(), SERVER_NAME.to_owned());
    let terms = AgentCertificate { name, issued_at, expires_at: issued_at + MINUTE };
    let certificate = authority.certify_agent(&request, &terms).unwrap();
    let certificate = CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap();
    assert_eq!(AgentCertificate::read(&certificate).unwrap().issued_at, issued_at);
    assert!(matches!(verdict(&authority, &certificate), Err(Error::InvalidCertificate(_))));
}

#[tokio::test]
async fn a_servers_certificate_is_useless_without_its_key() {
    let authority = Authority::generate().unwrap();
    let own = authority.certify_server(&["127.0.0.1".to_owned()], MINUTE).unwrap();
    let clients = [
        CaPin::of_pem(&authority.certificate_pem).unwrap().client_config(None).unwrap(),
        database::client_builder(database::Verification::Full, Some(own.cert[1..].to_vec())).with_no_client_auth(),
    ];
    for version in ALL_VERSIONS {
        for (shown, is_right) in with_right_and_wrong_key(&own).into_iter().zip([true, false]) {
            let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap();
            let server = builder.with_no_client_auth().with_cert_resolver(shown);
            for client in &clients {
                assert_eq!(shakes_hands(client.clone(), server.clone()).await, is_right, "{version:?}");
            }
        }
    }
}

#[tokio::test]
async fn an_agents_certificate_is_useless_without_its_key() {
    let (authority, credential) = (Authority::generate().unwrap(), Credential::generate().unwrap());
    let request = CertificateRequest::parse(&credential.certificate_request().unwrap()).unwrap();
    let issued_at = Timestamp::now();
    let terms = AgentCertificate { name: "a".to_owned(), issued_at, expires_at: issued_at + MINUTE };
    let certificate = authority.certify_agent(&request, &terms).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(credential.key_pem.as_bytes()).unwrap();
    let own = CertifiedKey::from_der(chain, key, &provider()).unwrap();
    for version in ALL_VERSIONS {
        for (shown, is_right) in with_right_and_wrong_key(&own).into_iter().zip([true, false]) {
            let client = client_of(version, &authority).with_client_cert_resolver(shown);
            let server = authority.server_config(Vec::new(), MINUTE).unwrap();
            assert_eq!(shakes_hands(client, server).await, is_right, "{version:?}");
        }
    }
}
