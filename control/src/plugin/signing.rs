//! Digests of components, and Ed25519 signatures of those.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, anyhow};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use utoipa::ToSchema;

use crate::state_file;

/// Defines 32 bytes that are written as a prefix and hexadecimal digits.
macro_rules! prefixed_hex {
    ($name:ident, $prefix:literal, $description:literal) => {
        #[doc = $description]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(pub [u8; 32]);

        schema_as_text!($name, $description);

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let bytes = text.trim().strip_prefix($prefix).and_then(|digits| hex::FromHex::from_hex(digits).ok());
                bytes.map(Self).ok_or(concat!("write `", $prefix, "` and 64 hexadecimal digits"))
            }
        }

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> String {
                value.to_string()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{}{}", $prefix, hex::encode(self.0)))
            }
        }
    };
}

prefixed_hex!(Digest, "sha256:", "The SHA-256 of a component.");
prefixed_hex!(PublicKey, "ed25519:", "The key of someone who signs plugins.");

impl Digest {
    pub fn of(component: &[u8]) -> Digest {
        Digest(Sha256::digest(component).into())
    }

    /// What is signed. Its first words keep a signature from meaning anything elsewhere.
    fn statement(self) -> String {
        format!("sqlflow plugin {self}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Signature {
    pub key: PublicKey,
    /// In hexadecimal, of the text `sqlflow plugin DIGEST`.
    pub value: String,
}

impl Signature {
    pub fn is_of(&self, digest: Digest) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, self.key.0);
        hex::decode(&self.value).is_ok_and(|value| key.verify(digest.statement().as_bytes(), &value).is_ok())
    }
}

pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    /// From PKCS #8 in PEM, as `openssl genpkey -algorithm ed25519` writes it.
    pub fn read(path: &Path) -> anyhow::Result<SigningKey> {
        let read = || {
            let der = PrivatePkcs8KeyDer::from_pem_slice(&std::fs::read(path)?).ok();
            let pair = der.and_then(|der| Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok());
            pair.map(SigningKey).ok_or_else(|| anyhow!("it is not an unencrypted Ed25519 key in PKCS #8 PEM"))
        };
        read().with_context(|| format!("cannot use the key {}", path.display()))
    }

    /// The file is private to its owner.
    pub fn create(path: &Path) -> anyhow::Result<SigningKey> {
        let pem = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?.serialize_pem();
        std::fs::create_dir_all(std::path::absolute(path)?.with_file_name(""))?;
        state_file::replace(path, pem.as_bytes()).and_then(|()| SigningKey::read(path))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().try_into().expect("32 bytes"))
    }

    pub fn sign(&self, digest: Digest) -> Signature {
        Signature { key: self.public(), value: hex::encode(self.0.sign(digest.statement().as_bytes())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_its_own_digest_and_key_only() {
        let dir = tempfile::tempdir().unwrap();
        let [own, other] = ["own", "new/other"].map(|name| SigningKey::create(&dir.path().join(name)).unwrap());
        let signature = SigningKey::read(&dir.path().join("own")).unwrap().sign(Digest::of(b"a"));
        assert!(signature.key == own.public() && signature.is_of(Digest::of(b"a")));
        assert!(!signature.is_of(Digest::of(b"b")));
        assert!(!Signature { key: other.public(), ..signature }.is_of(Digest::of(b"a")));
    }
}
