//! An agent's relay key, and the fingerprint by which its peers pin it.

use std::error::Error;
use std::fmt;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};

use crate::crypto;

const KEY_FILE: &str = "relay.key";

type Cause = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("cannot create the relay key {}: {cause}", path.display())]
    Create { path: PathBuf, cause: Cause },
    #[error("cannot read the relay key {}: {cause}", path.display())]
    Read { path: PathBuf, cause: std::io::Error },
    /// Has no cause, since a parser's message could quote the key.
    #[error("{} is not a relay key; restore it, or delete it and pair this agent again", path.display())]
    Invalid { path: PathBuf },
}

/// A private key with a self-signed certificate. Only the key is stored, and only the key is pinned.
#[derive(Clone)]
pub struct Identity {
    pub(crate) certified_key: Arc<CertifiedKey>,
    key: Arc<KeyPair>,
    fingerprint: Fingerprint,
}

impl Identity {
    /// Reads the key in `dir`, making it on first use. A damaged key is never replaced, since peers have pinned it.
    pub fn load_or_create(dir: &Path) -> Result<Identity, IdentityError> {
        let path = dir.join(KEY_FILE);
        if !path.exists() {
            create_key(dir, &path).map_err(|cause| IdentityError::Create { path: path.clone(), cause })?;
        }
        let pem = fs::read(&path).map_err(|cause| IdentityError::Read { path: path.clone(), cause })?;
        Identity::from_pem(&pem).map_err(|_| IdentityError::Invalid { path })
    }

    /// The same, but None before the first use.
    pub fn load(dir: &Path) -> Result<Option<Identity>, IdentityError> {
        dir.join(KEY_FILE).exists().then(|| Identity::load_or_create(dir)).transpose()
    }

    fn from_pem(pem: &[u8]) -> Result<Identity, Cause> {
        Identity::certified(Arc::new(KeyPair::from_pem(str::from_utf8(pem)?)?), Vec::new())
    }

    /// The same key, certified for those of `hosts` that TLS can name. A listener needs that.
    pub fn named(&self, hosts: &[String]) -> Identity {
        let hosts = hosts.iter().filter(|host| is_server_name(host)).map(|host| host.trim_end_matches('.').to_owned());
        Identity::certified(self.key.clone(), hosts.collect()).expect("the key has signed a certificate before")
    }

    fn certified(key: Arc<KeyPair>, hosts: Vec<String>) -> Result<Identity, Cause> {
        let certificate = CertificateParams::new(hosts)?.self_signed(&*key)?.der().clone();
        let fingerprint = Fingerprint::of(&certificate)?;
        let private_key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let certified_key = Arc::new(CertifiedKey::from_der(vec![certificate], private_key, &crypto::provider())?);
        Ok(Identity { certified_key, key, fingerprint })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({})", self.fingerprint)
    }
}

/// Whether `host` is a DNS name or an IP address.
pub fn is_server_name(host: &str) -> bool {
    ServerName::try_from(host).is_ok()
}

/// The file appears whole, with mode 0600, or not at all. Of two racing processes, both use the first one's key.
fn create_key(dir: &Path, path: &Path) -> Result<(), Cause> {
    sqlflow_platform::create_private_dir(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(KeyPair::generate()?.serialize_pem().as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
        _ => Ok(File::open(dir)?.sync_all()?),
    }
}

/// The SHA-256 of a public key (its DER `SubjectPublicKeyInfo`), written in hex.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(certificate: &CertificateDer<'_>) -> Result<Fingerprint, rustls::Error> {
        let public_key = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
        Ok(Fingerprint(Sha256::digest(public_key).into()))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a relay fingerprint is 64 hexadecimal digits")]
pub struct BadFingerprint;

impl FromStr for Fingerprint {
    type Err = BadFingerprint;

    fn from_str(text: &str) -> Result<Fingerprint, BadFingerprint> {
        hex::FromHex::from_hex(text).map(Fingerprint).map_err(|_| BadFingerprint)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use rcgen::PublicKeyData;

    use super::*;

    #[test]
    fn the_key_is_private_and_its_fingerprint_lasts() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(KEY_FILE);
        let fingerprint = Identity::load_or_create(dir.path()).unwrap().fingerprint();
        assert_eq!(Identity::load_or_create(dir.path()).unwrap().fingerprint(), fingerprint);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);

        let public_key = KeyPair::from_pem(&fs::read_to_string(path).unwrap()).unwrap().subject_public_key_info();
        assert_eq!(fingerprint.to_string(), hex::encode(Sha256::digest(public_key)));
        assert_eq!(fingerprint.to_string().parse::<Fingerprint>().unwrap(), fingerprint);
        assert!("abcd".parse::<Fingerprint>().is_err());
    }

    #[test]
    fn a_damaged_key_is_reported_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(KEY_FILE);
        fs::write(&path, "half a key").unwrap();
        assert!(matches!(Identity::load_or_create(dir.path()), Err(IdentityError::Invalid { .. })));
        assert_eq!(fs::read_to_string(path).unwrap(), "half a key");
    }
}
