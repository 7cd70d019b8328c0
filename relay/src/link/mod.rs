//! One connection that carries numbered two-way lanes of messages.
//!
//! A lane delivers its messages whole and in order. Each has its own flow control and compression, so a stalled or
//! bulky lane never holds up another. A link is not resumed: after it fails, its users dial again and agree on a point.

mod driver;
mod effort;
mod frame;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod lane;
mod message;
mod protocol;
#[cfg(test)]
mod protocol_tests;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;

use crate::pace::Pace;
use driver::{SILENCE_LIMIT, Shared};
use effort::Effort;
pub use lane::{LaneReceiver, LaneSender};
pub use message::compressed_bytes;

pub const MAX_MESSAGE_BYTES: usize = 1 << 30;
const LANES: usize = 1 << u8::BITS;
const LOCAL_PIPE_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the link was closed")]
    Closed,
    #[error("the other agent has been silent for {} seconds", SILENCE_LIMIT.as_secs())]
    Silent,
    #[error("the link failed: {0}")]
    Io(Arc<io::Error>),
    #[error("the other agent broke the relay protocol: it sent {0}")]
    Protocol(&'static str),
    #[error("a message of {bytes} bytes is over the link's limit of {MAX_MESSAGE_BYTES}")]
    TooLarge { bytes: usize },
    #[error("a message of {bytes} bytes is more than its receiver has room for")]
    NoRoom { bytes: usize },
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> LinkError {
        LinkError::Io(Arc::new(error))
    }
}

/// What one end has sent, and how it sends. Successive links may share it.
#[derive(Debug, Default)]
pub struct Traffic {
    payload_bytes: AtomicU64,
    wire_bytes: AtomicU64,
    effort: Mutex<Effort>,
    pace: Arc<Pace>,
}

impl Traffic {
    /// All links with the same `pace` share its cap.
    pub fn paced(pace: Arc<Pace>) -> Traffic {
        Traffic { pace, ..Traffic::default() }
    }

    pub fn compression_level(&self) -> i32 {
        self.effort().level(Instant::now())
    }

    /// Whether data has lately always been waiting for the wire.
    pub fn is_saturated(&self) -> bool {
        self.effort().is_saturated(Instant::now())
    }

    fn effort(&self) -> MutexGuard<'_, Effort> {
        self.effort.lock().expect("no panic under the lock")
    }

    /// Message bytes, before compression.
    pub fn payload_bytes(&self) -> u64 {
        self.payload_bytes.load(Ordering::Relaxed)
    }

    /// Bytes written to the socket, TLS included.
    pub fn wire_bytes(&self) -> u64 {
        self.wire_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn add_wire_bytes(&self, bytes: usize) {
        self.wire_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    /// Compressed, and watched for silence.
    Network,
    InProcess,
}

/// One end of a link. Dropping it fails its lanes, and closes the connection after a brief attempt to deliver what was
/// already sent.
pub struct Link {
    shared: Arc<Shared>,
    taken_lanes: Box<[AtomicBool; LANES]>,
}

impl Link {
    /// Both ends of a link within this process, without TLS or compression. Call it within a tokio runtime.
    pub fn local_pair() -> (Link, Link) {
        let (near, far) = tokio::io::duplex(LOCAL_PIPE_BYTES);
        let start = |pipe| Link::start(pipe, Transport::InProcess, Arc::default());
        (start(near), start(far))
    }

    pub(crate) fn over(connection: impl AsyncRead + AsyncWrite + Send + 'static, traffic: Arc<Traffic>) -> Link {
        Link::start(connection, Transport::Network, traffic)
    }

    fn start(
        connection: impl AsyncRead + AsyncWrite + Send + 'static,
        transport: Transport,
        traffic: Arc<Traffic>,
    ) -> Link {
        let shared = Arc::new(Shared::new(transport, traffic));
        tokio::spawn(driver::drive(shared.clone(), connection));
        Link { shared, taken_lanes: Box::new([const { AtomicBool::new(false) }; LANES]) }
    }

    /// Takes this end of a lane. Messages that arrived earlier are waiting in it.
    ///
    /// # Panics
    ///
    /// If the lane was taken before.
    pub fn lane(&self, id: u8) -> (LaneSender, LaneReceiver) {
        assert!(!self.taken_lanes[usize::from(id)].swap(true, Ordering::Relaxed), "lane {id} was taken twice");
        (LaneSender::new(self.shared.clone(), id), LaneReceiver::new(self.shared.clone(), id))
    }
}

impl std::fmt::Debug for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Link").finish_non_exhaustive()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.close(LinkError::Closed);
    }
}
