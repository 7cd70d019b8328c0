//! The capture side of making a link. A failure names its step and what to do about it.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::greeting::{self, Answer, GreetingError};
use super::socket::Socket;
use super::{HANDSHAKE_TIMEOUT, Purpose, tls};
use crate::identity::{Fingerprint, Identity};
use crate::link::{Link, Traffic};

const DNS_TIMEOUT: Duration = Duration::from_secs(10);
/// Divided among the host's addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// In the order in which a dial takes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DialStep {
    Dns,
    Tcp,
    Tls,
    /// Either side's key is not the one that the other has pinned.
    Identity,
    /// The peer is the right one, but it declined or speaks another protocol version.
    Refused,
    /// It is the right one, and may accept later.
    NotReady,
}

impl fmt::Display for DialStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            DialStep::Dns => "dns",
            DialStep::Tcp => "tcp",
            DialStep::Tls => "tls",
            DialStep::Identity => "identity",
            DialStep::Refused => "refused",
            DialStep::NotReady => "not-ready",
        })
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct DialError {
    pub step: DialStep,
    /// The cause, with the address and with advice for a pairing.
    pub message: String,
    pub cause: String,
    /// The handshake met no objection, but the connection ended or stalled.
    pub is_cut_off: bool,
}

impl DialError {
    pub fn new(step: DialStep, cause: impl fmt::Display) -> DialError {
        DialError { step, message: cause.to_string(), cause: cause.to_string(), is_cut_off: false }
    }
}

/// Makes one attempt, of at most 30 seconds, to link with the agent whose key is `peer`.
pub async fn dial(
    identity: &Identity,
    peer: Fingerprint,
    host: &str,
    port: u16,
    purpose: Purpose,
    traffic: Arc<Traffic>,
) -> Result<Link, DialError> {
    let addresses = within(DNS_TIMEOUT, lookup_host((host, port))).await.map_err(|error| DialError {
        message: format!("cannot resolve {host}: {error}; check the name, or pair with an address"),
        ..DialError::new(DialStep::Dns, error)
    })?;
    let socket = connect(addresses.collect(), &traffic).await.map_err(|error| DialError {
        message: format!(
            "cannot connect to {host} port {port}: {error}; check that the apply agent is running and that firewalls \
             allow this port"
        ),
        ..DialError::new(DialStep::Tcp, error)
    })?;
    let handshake = async {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut stream = tls::connector(identity, peer).connect(name, socket).await?;
        greeting::write(&mut stream, &purpose).await?;
        Ok((greeting::read(&mut stream).await?, stream))
    };
    let put_off = |step, reason: String| (format!("refused the link: {reason}"), DialError::new(step, reason));
    let (problem, error) = match within(HANDSHAKE_TIMEOUT, handshake).await {
        Ok((Answer::Accepted, stream)) => return Ok(Link::over(stream, traffic)),
        Ok((Answer::Refused(reason), _)) => put_off(DialStep::Refused, reason),
        Ok((Answer::NotReady(reason), _)) => put_off(DialStep::NotReady, reason),
        Err(error) => {
            let (step, problem) = explain(&error);
            let is_cut_off = matches!(&error, GreetingError::Io(error) if error.kind() != io::ErrorKind::InvalidData);
            (problem, DialError { is_cut_off, ..DialError::new(step, error) })
        }
    };
    Err(DialError { message: format!("{host} port {port} {problem}"), ..error })
}

async fn connect(addresses: Vec<SocketAddr>, traffic: &Arc<Traffic>) -> io::Result<Socket> {
    let mut failure = io::Error::other("the name has no address");
    for &address in &addresses {
        match within(CONNECT_TIMEOUT / addresses.len() as u32, TcpStream::connect(address)).await {
            Ok(stream) => return Socket::new(stream, traffic.clone()),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn explain(error: &GreetingError) -> (DialStep, String) {
    let tls_error = match error {
        GreetingError::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        GreetingError::OtherVersion(_) => return (DialStep::Refused, format!("cannot be used: {error}")),
        GreetingError::Malformed => None,
    };
    match tls_error {
        Some(rustls::Error::InvalidCertificate(problem)) if *problem == tls::NOT_PINNED => (
            DialStep::Identity,
            "has another key than the pinned one; check the address, or pair again if the agent has a new key".into(),
        ),
        // In TLS 1.3 this arrives after the dialer's part of the handshake, in place of the answer.
        Some(rustls::Error::AlertReceived(AlertDescription::AccessDenied)) => {
            (DialStep::Identity, "has not pinned this agent's key; pair the two agents again".into())
        }
        Some(
            rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )
            | rustls::Error::AlertReceived(AlertDescription::UnrecognisedName),
        ) => (DialStep::Tls, "does not answer to that server name; check the host, and pair again with --host".into()),
        _ => (DialStep::Tls, format!("failed the handshake: {error}; check that it is a SQLFlow agent's relay port")),
    }
}

async fn within<T, E: From<io::Error>>(limit: Duration, step: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    timeout(limit, step).await.map_err(io::Error::from)?
}
