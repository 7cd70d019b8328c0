//! The one message that each side sends between TLS and the first frame: the dialer's purpose, then the answer.
//!
//! It is "SQLFLINK", the protocol version and the body's length (little-endian `u16` each), and a postcard body.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub const MAGIC: &[u8; 8] = b"SQLFLINK";
/// Covers the greeting, the frames and the transfer messages.
pub const VERSION: u16 = 4;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Accepted,
    Refused(String),
    NotReady(String),
}

#[derive(Debug, thiserror::Error)]
pub enum GreetingError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("its greeting is not that of a SQLFlow relay")]
    Malformed,
    #[error("it speaks relay protocol {0} and this agent speaks {VERSION}; upgrade the older of the two")]
    OtherVersion(u16),
}

pub async fn write(stream: &mut (impl AsyncWrite + Unpin), body: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(body).map_err(io::Error::other)?;
    let length = u16::try_from(body.len()).map_err(|_| io::Error::other("the greeting is over 64 KiB"))?;
    stream.write_all(&[MAGIC.as_slice(), &VERSION.to_le_bytes(), &length.to_le_bytes(), &body].concat()).await?;
    stream.flush().await
}

pub async fn read<Body: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> Result<Body, GreetingError> {
    let mut magic = [0; MAGIC.len()];
    stream.read_exact(&mut magic).await?;
    if magic != *MAGIC {
        return Err(GreetingError::Malformed);
    }
    let version = stream.read_u16_le().await?;
    if version != VERSION {
        return Err(GreetingError::OtherVersion(version));
    }
    let mut body = vec![0; stream.read_u16_le().await?.into()];
    stream.read_exact(&mut body).await?;
    postcard::from_bytes(&body).map_err(|_| GreetingError::Malformed)
}
