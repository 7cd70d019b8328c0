//! The task that moves bytes between a connection and the state machine, and what it shares with the lanes.

use std::io::{self, ErrorKind};
use std::mem;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::protocol::{Event, Protocol};
use super::{LANES, LinkError, Traffic, Transport};
use crate::race::race;

const PING_INTERVAL: Duration = Duration::from_secs(5);
pub const SILENCE_LIMIT: Duration = Duration::from_secs(20);
/// How long a closed link goes on delivering what was already sent.
const LINGER: Duration = Duration::from_secs(3);
const BUFFER_BYTES: usize = 128 << 10;

pub struct Shared {
    pub transport: Transport,
    pub traffic: Arc<Traffic>,
    state: Mutex<State>,
    // Each signal has one waiter, and keeps a notification for it while it is not waiting.
    pub readable: [Notify; LANES],
    pub writable: [Notify; LANES],
    pub has_output: Notify,
    closing: Notify,
}

#[derive(Default)]
pub struct State {
    pub protocol: Protocol,
    /// The first reason for which the link ended.
    pub closed: Option<LinkError>,
}

impl Shared {
    pub fn new(transport: Transport, traffic: Arc<Traffic>) -> Shared {
        Shared {
            transport,
            traffic,
            state: Mutex::default(),
            readable: [const { Notify::const_new() }; LANES],
            writable: [const { Notify::const_new() }; LANES],
            has_output: Notify::new(),
            closing: Notify::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic under the link's lock")
    }

    pub fn close(&self, reason: LinkError) {
        self.state().closed.get_or_insert(reason);
        let signals = self.readable.iter().chain(&self.writable).chain([&self.has_output, &self.closing]);
        signals.for_each(Notify::notify_one);
    }
}

pub async fn drive(shared: Arc<Shared>, connection: impl AsyncRead + AsyncWrite + Send) {
    let (reader, writer) = tokio::io::split(connection);
    // Reading outlasts writing, even failed writing: the peer's last messages may still be on their way, and closing a
    // socket with unread data would reset it and lose our own.
    let write_then_linger = async {
        if let Err(error) = write(&shared, writer).await {
            sleep(LINGER).await;
            return LinkError::from(error);
        }
        std::future::pending().await
    };
    let linger_after_close = async {
        shared.closing.notified().await;
        sleep(LINGER).await;
        LinkError::Closed
    };
    let reason = race([pin!(read(&shared, reader)), pin!(write_then_linger), pin!(linger_after_close)]).await;
    shared.close(reason);
    shared.traffic.effort().note_wire(true, Instant::now());
}

async fn read(shared: &Shared, mut reader: impl AsyncRead + Unpin) -> LinkError {
    let mut input = BytesMut::new();
    loop {
        input.reserve(BUFFER_BYTES);
        match timeout(shared.transport.or_never(SILENCE_LIMIT), reader.read_buf(&mut input)).await {
            Ok(Ok(1..)) => {}
            Ok(Ok(0)) => return LinkError::Closed,
            // How TLS reports a peer that went away without saying so.
            Ok(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => return LinkError::Closed,
            Ok(Err(error)) => return error.into(),
            Err(_) => return LinkError::Silent,
        }
        let received = shared.state().protocol.receive(&mut input, |event| match event {
            Event::Readable { lane } => shared.readable[usize::from(lane)].notify_one(),
            Event::Writable { lane } => shared.writable[usize::from(lane)].notify_one(),
        });
        if let Err(error) = received {
            return error;
        }
    }
}

async fn write(shared: &Shared, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut output = BytesMut::new();
    loop {
        let is_closed = {
            let mut state = shared.state();
            state.protocol.transmit(&mut output, BUFFER_BYTES);
            shared.traffic.payload_bytes.fetch_add(mem::take(&mut state.protocol.payload_bytes), Ordering::Relaxed);
            state.closed.is_some()
        };
        shared.traffic.effort().note_wire(output.is_empty(), Instant::now());
        if !output.is_empty() {
            let mut rest = &output[..];
            while !rest.is_empty() {
                let (turn, later) = rest.split_at(shared.traffic.pace.turn(rest.len()).await);
                writer.write_all(turn).await?;
                writer.flush().await?;
                rest = later;
            }
            output.clear();
        } else if is_closed {
            return writer.shutdown().await;
        } else if timeout(shared.transport.or_never(PING_INTERVAL), shared.has_output.notified()).await.is_err() {
            shared.state().protocol.ping();
        }
    }
}

impl Transport {
    /// Within one process, silence only means that the process was suspended.
    fn or_never(self, wait: Duration) -> Duration {
        match self {
            Transport::Network => wait,
            Transport::InProcess => Duration::MAX,
        }
    }
}
