//! Real TLS on loopback.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustls::sign::CertifiedKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::greeting::{self, Answer};
use super::*;
use crate::identity::{Fingerprint, Identity};
use crate::link::{Link, Traffic};
use crate::test_data::noise;

const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);

fn new_identity() -> Identity {
    Identity::load_or_create(tempfile::tempdir().unwrap().path())
        .unwrap()
        .named(&["127.0.0.1".into(), "localhost".into()])
}

/// Shows the certificate of `identity` without having its key.
fn with_wrong_key(identity: &Identity) -> Identity {
    let mut mismatched = identity.clone();
    let key = new_identity().certified_key.key.clone();
    mismatched.certified_key = Arc::new(CertifiedKey::new(identity.certified_key.cert.clone(), key));
    mismatched
}

async fn dial_to_verify(identity: &Identity, peer: Fingerprint, address: SocketAddr) -> Result<Link, DialError> {
    dial(identity, peer, "127.0.0.1", address.port(), Purpose::Verify, Arc::default()).await
}

struct Pairing {
    capture: Identity,
    apply: Identity,
    pins: watch::Sender<HashSet<Fingerprint>>,
    listener: Listener,
    address: SocketAddr,
}

impl Pairing {
    async fn new() -> Pairing {
        let (capture, apply) = (new_identity(), new_identity());
        let pins = watch::Sender::new(HashSet::from([capture.fingerprint()]));
        let listener = Listener::bind(ANY_PORT.into(), &apply, pins.subscribe()).await.unwrap();
        Pairing { capture, apply, pins, address: listener.local_addr().unwrap(), listener }
    }

    async fn link(&mut self) -> (Link, Link) {
        let dialing = dial_to_verify(&self.capture, self.apply.fingerprint(), self.address);
        let (near, far) = tokio::join!(dialing, async { self.listener.accept().await.accept().await });
        (near.unwrap(), far.unwrap())
    }

    /// Runs `dialer` and requires that the listener lets nobody in meanwhile.
    async fn turned_away<T>(&mut self, dialer: impl Future<Output = T>) -> T {
        tokio::select! {
            incoming = self.listener.accept() => panic!("{} was let in", incoming.peer),
            outcome = dialer => outcome,
        }
    }

    async fn failed_dial(&mut self, identity: &Identity, peer: Fingerprint) -> DialError {
        self.turned_away(dial_to_verify(identity, peer, self.address)).await.unwrap_err()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pinned_peers_exchange_compressed_messages_and_count_them() {
    let Pairing { capture, apply, mut listener, address, .. } = Pairing::new().await;
    let purpose = Purpose::Target { pipeline: "shop".into(), target: "cloud".into(), generation: 1 };
    let traffic = Arc::new(Traffic::default());
    let dialing = dial(&capture, apply.fingerprint(), "localhost", address.port(), purpose.clone(), traffic.clone());
    let (near, far) = tokio::join!(dialing, async {
        let incoming = listener.accept().await;
        assert_eq!((incoming.peer, &incoming.purpose), (capture.fingerprint(), &purpose));
        incoming.accept().await
    });
    let (near, far) = (near.unwrap(), far.unwrap());
    let ((mut sender, mut replies), (mut replier, mut receiver)) = (near.lane(0), far.lane(0));

    let message = bytes::Bytes::from([noise(10 << 20, 0), vec![0; 10 << 20].into()].concat());
    let (sent, received) = tokio::join!(sender.send(message.clone()), receiver.recv());
    sent.unwrap();
    assert!(received.unwrap() == message);
    assert_eq!(traffic.payload_bytes(), 20 << 20);
    assert!((10 << 20..11 << 20).contains(&traffic.wire_bytes()), "{traffic:?}");

    replier.send("last words".into()).await.unwrap();
    drop(far);
    assert_eq!(replies.recv().await.unwrap(), "last words");
    assert!(matches!(replies.recv().await, Err(crate::link::LinkError::Closed)));
}

#[tokio::test]
async fn a_key_that_is_not_pinned_fails_the_identity_step_on_either_side() {
    let mut pairing = Pairing::new().await;
    let wrong_listener = pairing.failed_dial(&pairing.capture.clone(), new_identity().fingerprint()).await;
    assert_eq!(wrong_listener.step, DialStep::Identity);
    assert!(wrong_listener.message.contains("another key than the pinned one"));

    let wrong_dialer = pairing.failed_dial(&new_identity(), pairing.apply.fingerprint()).await;
    assert_eq!(wrong_dialer.step, DialStep::Identity);
    assert!(wrong_dialer.message.contains("has not pinned this agent's key"));
}

#[tokio::test]
async fn the_right_key_under_another_name_fails_the_tls_step() {
    let mut pairing = Pairing::new().await;
    let elsewhere = pairing.apply.named(&["elsewhere.example".into()]);
    pairing.listener = Listener::bind(ANY_PORT.into(), &elsewhere, pairing.pins.subscribe()).await.unwrap();
    pairing.address = pairing.listener.local_addr().unwrap();
    let failure = pairing.failed_dial(&pairing.capture.clone(), pairing.apply.fingerprint()).await;
    assert!(failure.step == DialStep::Tls && failure.message.contains("server name"), "{failure}");
}

#[tokio::test]
async fn a_pinned_certificate_is_useless_without_its_key() {
    let mut pairing = Pairing::new().await;
    let (capture, peer) = (pairing.capture.clone(), pairing.apply.fingerprint());
    assert_eq!(pairing.failed_dial(&with_wrong_key(&capture), peer).await.step, DialStep::Tls);

    let apply = with_wrong_key(&pairing.apply);
    pairing.listener = Listener::bind(ANY_PORT.into(), &apply, pairing.pins.subscribe()).await.unwrap();
    pairing.address = pairing.listener.local_addr().unwrap();
    assert_eq!(pairing.failed_dial(&capture, peer).await.step, DialStep::Tls);
}

#[tokio::test]
async fn an_unpinned_peer_cannot_dial_again() {
    let mut pairing = Pairing::new().await;
    pairing.link().await;
    pairing.pins.send_replace(HashSet::new());
    let error = pairing.failed_dial(&pairing.capture.clone(), pairing.apply.fingerprint()).await;
    assert_eq!(error.step, DialStep::Identity);
}

#[tokio::test]
async fn a_refusal_reaches_the_dialer() {
    let Pairing { capture, apply, mut listener, address, .. } = Pairing::new().await;
    let refusing = async { listener.accept().await.refuse("no pipeline shop here").await };
    let error = tokio::join!(dial_to_verify(&capture, apply.fingerprint(), address), refusing).0.unwrap_err();
    assert_eq!(error.step, DialStep::Refused);
    assert!(error.message.ends_with("no pipeline shop here"));
}

#[tokio::test]
async fn another_protocol_version_is_refused_by_either_side() {
    let newer_greeting = [greeting::MAGIC.as_slice(), &(greeting::VERSION + 1).to_le_bytes()].concat();
    let mut pairing = Pairing::new().await;
    let (connector, address) = (tls::connector(&pairing.capture, pairing.apply.fingerprint()), pairing.address);
    let newer_dialer = async {
        let socket = TcpStream::connect(address).await.unwrap();
        let mut stream = connector.connect(address.ip().into(), socket).await.unwrap();
        stream.write_all(&newer_greeting).await.unwrap();
        greeting::read(&mut stream).await
    };
    assert!(matches!(pairing.turned_away(newer_dialer).await, Ok(Answer::Refused(_))));

    let socket = TcpListener::bind(ANY_PORT).await.unwrap();
    let newer_listener = async {
        let acceptor = tls::acceptor(&pairing.apply, tls::Pinned(Some(pairing.pins.subscribe())));
        let mut stream = acceptor.accept(socket.accept().await.unwrap().0).await.unwrap();
        stream.write_all(&newer_greeting).await.unwrap();
        stream
    };
    let dialing = dial_to_verify(&pairing.capture, pairing.apply.fingerprint(), socket.local_addr().unwrap());
    let error = tokio::join!(dialing, newer_listener).0.unwrap_err();
    assert_eq!(error.step, DialStep::Refused);
    assert!(error.message.contains("speaks relay protocol 5 and this agent speaks 4"));
}

#[tokio::test]
async fn stalled_handshakes_are_bounded_and_lock_nobody_out() {
    let mut pairing = Pairing::new().await;
    let mut stalled = Vec::new();
    for _ in 0..listener::MAX_HANDSHAKES {
        stalled.push(pairing.turned_away(TcpStream::connect(pairing.address)).await.unwrap());
    }
    pairing.link().await;
    assert_eq!(tokio::time::timeout(HANDSHAKE_TIMEOUT / 2, stalled[0].read(&mut [0])).await.unwrap().unwrap(), 0);

    tokio::time::pause();
    assert_eq!(stalled[1].read(&mut [0]).await.unwrap(), 0, "the others time out");
}

#[tokio::test]
async fn the_port_can_be_bound_again_while_old_connections_remain() {
    let mut pairing = Pairing::new().await;
    let _old_links = pairing.link().await;
    drop(pairing.listener);
    pairing.listener = Listener::bind(pairing.address, &pairing.apply, pairing.pins.subscribe()).await.unwrap();
    pairing.link().await;
}

#[tokio::test]
async fn a_failed_dial_names_its_step() {
    let identity = new_identity();
    let peer = identity.fingerprint();
    // A name that fails before any name server is asked.
    let unresolved = dial(&identity, peer, "no\0name", DEFAULT_PORT, Purpose::Verify, Arc::default()).await;
    assert_eq!(unresolved.unwrap_err().step, DialStep::Dns);

    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(ANY_PORT.into()).unwrap();
    let address = socket.local_addr().unwrap();
    assert_eq!(dial_to_verify(&identity, peer, address).await.unwrap_err().step, DialStep::Tcp);

    let other_server = socket.listen(8).unwrap();
    let (dialed, _connection) = tokio::join!(dial_to_verify(&identity, peer, address), async {
        let (mut connection, _) = other_server.accept().await.unwrap();
        connection.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        connection
    });
    assert_eq!(dialed.unwrap_err().step, DialStep::Tls);

    let (dialed, _silent) = tokio::join!(dial_to_verify(&identity, peer, address), async {
        let (mut connection, _) = other_server.accept().await.unwrap();
        connection.read_u8().await.unwrap();
        tokio::time::pause();
        connection
    });
    let error = dialed.unwrap_err();
    assert!(error.step == DialStep::Tls && error.message.contains("timed out"), "{error:?}");
}
