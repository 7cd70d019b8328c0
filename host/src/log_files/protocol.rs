//! What can be asked of log folders. To a broker it goes over one lane of a link, whose version covers it: a request in
//! postcard encoding, and in return the outcome in the same, followed by a message with the bytes of a read.

use std::mem;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sqlflow_control::status::Fault;
use sqlflow_relay::link::{LaneReceiver, LaneSender, Link, LinkError};

pub use super::request::Request;

const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_REPLY_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// Each with its size.
    Files(Vec<(String, u64)>),
    Bytes(Vec<u8>),
    NoSuchFile,
}

pub struct Line {
    sender: LaneSender,
    receiver: LaneReceiver,
    _link: Link,
}

impl Line {
    pub fn to_broker(link: Link) -> Line {
        Line::over(link, MAX_REPLY_BYTES)
    }

    pub fn from_agent(link: Link) -> Line {
        Line::over(link, MAX_REQUEST_BYTES)
    }

    fn over(link: Link, max_bytes: usize) -> Line {
        let (sender, receiver) = link.lane(0);
        Line { sender, receiver: receiver.up_to(max_bytes), _link: link }
    }

    pub async fn ask(&mut self, request: &Request) -> Result<Result<Reply, Fault>, LinkError> {
        self.send(request).await?;
        let mut outcome = self.receive().await?;
        if let Ok(Reply::Bytes(bytes)) = &mut outcome {
            *bytes = self.receiver.recv().await?.into();
        }
        Ok(outcome)
    }

    pub async fn next_request(&mut self) -> Result<Request, LinkError> {
        self.receive().await
    }

    pub async fn reply(&mut self, mut outcome: Result<Reply, Fault>) -> Result<(), LinkError> {
        let read = if let Ok(Reply::Bytes(bytes)) = &mut outcome { Some(Bytes::from(mem::take(bytes))) } else { None };
        self.send(&outcome).await?;
        match read {
            Some(bytes) => self.sender.send(bytes).await,
            None => Ok(()),
        }
    }

    async fn send(&mut self, message: &impl Serialize) -> Result<(), LinkError> {
        self.sender.send(postcard::to_stdvec(message).expect("plain data").into()).await
    }

    async fn receive<T: serde::de::DeserializeOwned>(&mut self) -> Result<T, LinkError> {
        postcard::from_bytes(&self.receiver.recv().await?).map_err(|_| LinkError::Protocol("an unknown message"))
    }
}
