//! Moving records from one spool to another over one lane.
//!
//! A record travels as two messages, its points and then its payload, so that the payload need not be copied.
//! Acknowledgements come back on the same lane, each the receiving spool's tail. They only free the sender's disk:
//! the pace is set by the lane's credit.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::link::{LaneReceiver, LaneSender, LinkError};
use crate::spool::{Point, Record, Spool, SpoolError, SpoolReader};

/// Records that arrive within this time share an acknowledgement.
const ACKNOWLEDGEMENT_INTERVAL: Duration = Duration::from_millis(50);
const IDLE_RELEASE_INTERVAL: Duration = Duration::from_secs(1);
const FULL_RETRY_DELAY: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error("the other agent sent a malformed {0}")]
    Malformed(&'static str),
}

/// Sends what `reader` yields and releases `spool` as it is acknowledged, until something fails.
///
/// `reader` comes from [`Spool::read_after`] with the receiving spool's tail.
pub async fn ship(
    spool: &Spool,
    reader: SpoolReader,
    (sender, receiver): (LaneSender, LaneReceiver),
) -> Result<Infallible, TransferError> {
    tokio::select! {
        failure = send_records(reader, sender) => failure,
        failure = release_acknowledged(spool, receiver) => failure,
    }
}

/// Appends the records that arrive to `spool` and acknowledges them, until something fails.
///
/// Once this future is dropped, nothing more is appended.
pub async fn receive(
    spool: &Spool,
    (sender, receiver): (LaneSender, LaneReceiver),
) -> Result<Infallible, TransferError> {
    let appended = Notify::new();
    tokio::select! {
        failure = append_records(spool, receiver, &appended) => failure,
        failure = acknowledge(spool, sender, &appended) => failure,
    }
}

async fn send_records(mut reader: SpoolReader, mut sender: LaneSender) -> Result<Infallible, TransferError> {
    loop {
        let Record { from, to, payload } = reader.next().await?;
        sender.send(encode(&(from, to))).await?;
        sender.send(payload).await?;
    }
}

async fn release_acknowledged(spool: &Spool, mut receiver: LaneReceiver) -> Result<Infallible, TransferError> {
    let mut acknowledged: Point = decode(&receiver.recv().await?, "acknowledgement")?;
    loop {
        spool.release(&acknowledged)?;
        if let Ok(message) = timeout(IDLE_RELEASE_INTERVAL, receiver.recv()).await {
            acknowledged = decode(&message?, "acknowledgement")?;
        }
    }
}

async fn append_records(
    spool: &Spool,
    mut receiver: LaneReceiver,
    appended: &Notify,
) -> Result<Infallible, TransferError> {
    loop {
        let (from, to) = decode(&receiver.recv().await?, "record")?;
        let record = Record { from, to, payload: receiver.recv().await? };
        // Meanwhile the lane's credit runs out, and the sender's spool fills in turn.
        while let Err(error) = spool.append(&record) {
            let SpoolError::Full(_) = error else { return Err(error.into()) };
            sleep(FULL_RETRY_DELAY).await;
        }
        appended.notify_one();
    }
}

/// Starts with an acknowledgement, since the last one on an earlier link may have been lost.
async fn acknowledge(spool: &Spool, mut sender: LaneSender, appended: &Notify) -> Result<Infallible, TransferError> {
    loop {
        sender.send(encode(&spool.tail())).await?;
        sleep(ACKNOWLEDGEMENT_INTERVAL).await;
        appended.notified().await;
    }
}

fn encode(points: &impl Serialize) -> Bytes {
    postcard::to_stdvec(points).expect("points are plain data").into()
}

fn decode<T: DeserializeOwned>(message: &[u8], what: &'static str) -> Result<T, TransferError> {
    match postcard::take_from_bytes(message) {
        Ok((points, [])) => Ok(points),
        _ => Err(TransferError::Malformed(what)),
    }
}

#[cfg(test)]
mod tests;
