//! Certificates for the tests of TLS.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// A throwaway authority with a server certificate for `localhost` (and not for 127.0.0.1) and a client certificate.
pub struct Certificates {
    dir: TempDir,
}

impl Certificates {
    pub fn generate() -> Certificates {
        let named = |name: &str| {
            let mut params = CertificateParams::new([name.to_owned()]).expect("a valid name");
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let new_key = || KeyPair::generate().expect("a key");
        let certificates = Certificates { dir: TempDir::with_prefix("sqlflow-tls-").expect("a temporary folder") };

        let mut authority = named("authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, new_key()).expect("an authority");
        certificates.write("root.crt", &authority.pem());
        for (file, name) in [("server", "localhost"), ("client", "client")] {
            let key = new_key();
            let certificate = named(name).signed_by(&key, &authority).expect("a certificate");
            certificates.write(&format!("{file}.crt"), &certificate.pem());
            certificates.write(&format!("{file}.key"), &key.serialize_pem());
        }
        certificates
    }

    /// One of `root.crt`, `server.crt`, `server.key`, `client.crt` and `client.key`.
    pub fn path(&self, file: &str) -> PathBuf {
        self.dir.path().join(file)
    }

    fn write(&self, file: &str, pem: &str) {
        fs::write(self.path(file), pem).expect("a writable folder");
        fs::set_permissions(self.path(file), Permissions::from_mode(0o600)).expect("our own file");
    }
}
