//! The cryptography behind all of SQLFlow's TLS, and what its certificate verifiers share.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the provider the workspace builds with"
)]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| rustls::crypto::ring::default_provider().into());

pub fn provider() -> Arc<CryptoProvider> {
    PROVIDER.clone()
}

pub fn signature_algorithms() -> &'static WebPkiSupportedAlgorithms {
    &PROVIDER.signature_verification_algorithms
}

/// Writes the methods with which a `ServerCertVerifier` or a `ClientCertVerifier` checks that the peer holds the key of
/// the certificate it showed. `tls12` and `tls13` name functions to use in place of rustls's own.
#[macro_export]
macro_rules! signature_checks {
    () => {
        $crate::signature_checks!(
            tls12: rustls::crypto::verify_tls12_signature,
            tls13: rustls::crypto::verify_tls13_signature
        );
    };
    (tls12: $tls12:path, tls13: $tls13:path) => {
        $crate::signature_checks!(@method verify_tls12_signature, $tls12);
        $crate::signature_checks!(@method verify_tls13_signature, $tls13);

        fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
            $crate::crypto::signature_algorithms().supported_schemes()
        }
    };
    (@method $method:ident, $verify:path) => {
        fn $method(
            &self,
            message: &[u8],
            certificate: &rustls::pki_types::CertificateDer<'_>,
            signature: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            $verify(message, certificate, signature, $crate::crypto::signature_algorithms())
        }
    };
}
