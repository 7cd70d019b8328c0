//! Bearer tokens. The control plane stores only their hashes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::tls::CaPin;

const JOIN_PREFIX: &str = "sqlflow1";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token(pub String);

impl Token {
    pub fn generate() -> Token {
        Token(hex::encode(rand::random::<[u8; 32]>()))
    }

    /// A token has 256 random bits, so a fast hash without salt is enough.
    pub(crate) fn hash(&self) -> String {
        hex::encode(Sha256::digest(&self.0))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(***)")
    }
}

/// Lets one agent join, and tells it which control plane to trust.
#[derive(Debug)]
pub struct JoinToken {
    pub ca: CaPin,
    pub secret: Token,
}

#[derive(Debug, thiserror::Error)]
#[error("the join token is incomplete or from another version of SQLFlow; make one with `sqlflow agents token`")]
pub struct BadJoinToken;

impl JoinToken {
    pub(crate) fn reveal(&self) -> String {
        format!("{JOIN_PREFIX}.{}.{}", hex::encode(self.ca.0), self.secret.0)
    }
}

impl FromStr for JoinToken {
    type Err = BadJoinToken;

    fn from_str(text: &str) -> Result<JoinToken, BadJoinToken> {
        let bytes = |part| <[u8; 32] as hex::FromHex>::from_hex(part).map_err(|_| BadJoinToken);
        let [JOIN_PREFIX, ca, secret] = text.trim().split('.').collect::<Vec<_>>()[..] else {
            return Err(BadJoinToken);
        };
        Ok(JoinToken { ca: CaPin(bytes(ca)?), secret: Token(hex::encode(bytes(secret)?)) })
    }
}
