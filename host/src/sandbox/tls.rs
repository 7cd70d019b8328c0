//! TLS to a database, run by the host so that the guest never sees a key or a file.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use sqlflow_control::status::Fault;
use sqlflow_control::tls::database::{self, channel_binding};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::bindings::sqlflow::connector::network::{TlsOptions, Verification};
use super::instance::Grant;
use super::network::Stream;
use crate::file_access::FileAccess;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

/// Gives the encrypted stream and its channel binding.
pub async fn start(
    plain: Box<dyn Stream>,
    grant: &Grant,
    options: &TlsOptions,
) -> Result<(Box<dyn Stream>, Option<Vec<u8>>), Fault> {
    let host = grant.endpoint.host.clone().unwrap_or_default();
    let name = ServerName::try_from(host.clone()).map_err(failed)?;
    let handshake = TlsConnector::from(Arc::new(config(grant, options)?)).connect(name, plain);
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let stream = stream.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => failed(format!("{host}: {error}")),
        _ => Fault::transient("connection-lost", format!("the connection was lost while starting TLS: {error}")),
    })?;
    let binding = stream.get_ref().1.peer_certificates().and_then(|chain| channel_binding(chain.first()?));
    Ok((Box::new(stream), binding))
}

fn config(Grant { endpoint, files, .. }: &Grant, options: &TlsOptions) -> Result<ClientConfig, Fault> {
    let file = |parameter: &Option<String>| {
        let (name, path) = endpoint.parameters.iter().rfind(|(name, _)| Some(name) == parameter.as_ref())?;
        Some(NamedFile { parameter: name, path, files })
    };
    let verification = match options.verification {
        Verification::None => database::Verification::None,
        Verification::Chain => database::Verification::Chain,
        Verification::Full => database::Verification::Full,
    };
    let roots = file(&options.roots_parameter).filter(|_| options.verification != Verification::None);
    let builder = database::client_builder(verification, roots.map(|roots| roots.certificates()).transpose()?);
    match (file(&options.certificate_parameter), file(&options.key_parameter)) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(certificate), Some(key)) => {
            let private_key =
                PrivateKeyDer::from_pem_file(key.files.resolve(key.path)?).map_err(|error| key.unusable(error))?;
            builder.with_client_auth_cert(certificate.certificates()?, private_key).map_err(|error| key.unusable(error))
        }
        (Some(alone), None) | (None, Some(alone)) => Err(alone.unusable("a certificate and its key go together")),
    }
}

struct NamedFile<'a> {
    parameter: &'a str,
    path: &'a str,
    files: &'a FileAccess,
}

impl NamedFile<'_> {
    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Fault> {
        match CertificateDer::pem_file_iter(self.files.resolve(self.path)?)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        {
            Ok(certificates) if certificates.is_empty() => Err(self.unusable("it holds no certificate in PEM")),
            read => read.map_err(|error| self.unusable(error)),
        }
    }

    /// Not `tls-failed`, on which a connector may fall back to plain text.
    fn unusable(&self, why: impl std::fmt::Display) -> Fault {
        Fault::needs_operator("bad-url", format!("cannot use {}={}: {why}", self.parameter, self.path))
            .with_advice("The file is read on the machine that connects to this database.")
    }
}

fn failed(why: impl std::fmt::Display) -> Fault {
    Fault::needs_operator("tls-failed", format!("TLS failed: {why}"))
}
