//! Connection settings that only one agent can read: libsodium's sealed box (X25519 and XSalsa20-Poly1305).

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use crypto_box::aead::OsRng;
use crypto_box::{PublicKey, SecretKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::status::Fault;

/// Contents are padded to a multiple of this, so that their length says little about a password's.
const PADDED_BYTES: usize = 256;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Sealed(String);

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sealed")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SealingKey(#[serde(with = "hex")] [u8; 32]);

impl SealingKey {
    pub fn seal(self, content: &impl Serialize) -> Sealed {
        let mut json = serde_json::to_vec(content).expect("plain data");
        json.resize(json.len().next_multiple_of(PADDED_BYTES), b' ');
        Sealed(BASE64_STANDARD.encode(PublicKey::from(self.0).seal(&mut OsRng, &json).expect("it only allocates")))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UnsealingKey(#[serde(with = "hex")] [u8; 32]);

impl UnsealingKey {
    pub fn generate() -> UnsealingKey {
        UnsealingKey(SecretKey::generate(&mut OsRng).to_bytes())
    }

    pub fn sealing_key(&self) -> SealingKey {
        SealingKey(SecretKey::from(self.0).public_key().to_bytes())
    }

    pub fn unseal<T: DeserializeOwned>(&self, sealed: &Sealed) -> Result<T, Fault> {
        let json = BASE64_STANDARD.decode(&sealed.0).ok().and_then(|bytes| SecretKey::from(self.0).unseal(&bytes).ok());
        json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(|| {
            Fault::needs_operator("bad-secret", "this agent cannot read the connection settings that it was sent")
                .with_advice("Run the control plane's version of SQLFlow on it, and apply the pipeline again.")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_agent_reads_a_secret_and_its_length_is_hidden() {
        let (own, other) = (UnsealingKey::generate(), UnsealingKey::generate());
        let [short, long] = ["a", "a rather longer password"].map(|text| own.sealing_key().seal(&text));
        assert_eq!(own.unseal::<String>(&long).unwrap(), "a rather longer password");
        assert_eq!(other.unseal::<String>(&long).unwrap_err().code, "bad-secret");
        assert_eq!(short.0.len(), long.0.len());
    }
}
