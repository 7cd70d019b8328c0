//! The two halves of a lane. Compression runs here, in the caller's task, so that lanes use separate cores.

use std::sync::Arc;

use bytes::Bytes;
use tokio::task::{coop, yield_now};

use super::driver::Shared;
use super::frame::Piece;
use super::message::{Assembler, Cutter};
use super::{LinkError, MAX_MESSAGE_BYTES, Traffic};

pub struct LaneSender {
    shared: Arc<Shared>,
    id: u8,
    cutter: Cutter,
}

impl LaneSender {
    pub(super) fn new(shared: Arc<Shared>, id: u8) -> LaneSender {
        LaneSender { cutter: Cutter::new(shared.transport), shared, id }
    }

    pub(crate) fn traffic(&self) -> Arc<Traffic> {
        self.shared.traffic.clone()
    }

    /// Returns once all of `message` is queued, waiting for credit as needed.
    ///
    /// If cancelled, either none of the message was sent or the next call sends the rest of it first.
    pub async fn send(&mut self, message: Bytes) -> Result<(), LinkError> {
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(LinkError::TooLarge { bytes: message.len() });
        }
        coop::consume_budget().await;
        self.finish_message().await?;
        self.send_piece(|cutter| cutter.first_piece(message)).await?;
        self.finish_message().await
    }

    /// Waits until the other side has taken enough for more to be sent.
    pub async fn ready(&mut self) -> Result<(), LinkError> {
        while !self.has_credit()? {
            self.shared.writable[usize::from(self.id)].notified().await;
        }
        Ok(())
    }

    async fn finish_message(&mut self) -> Result<(), LinkError> {
        while self.cutter.is_mid_message() {
            // Compressing a large message must not keep other tasks, the driver above all, off this thread.
            yield_now().await;
            self.send_piece(Cutter::later_piece).await?;
        }
        Ok(())
    }

    async fn send_piece(&mut self, cut: impl FnOnce(&mut Cutter) -> Result<Piece, LinkError>) -> Result<(), LinkError> {
        self.ready().await?;
        self.cutter.level = self.shared.traffic.compression_level();
        let piece = cut(&mut self.cutter).inspect_err(|error| self.shared.close(error.clone()))?;
        self.shared.state().protocol.send(self.id, piece);
        self.shared.has_output.notify_one();
        Ok(())
    }

    fn has_credit(&self) -> Result<bool, LinkError> {
        let state = self.shared.state();
        state.closed.clone().map_or_else(|| Ok(state.protocol.can_send(self.id)), Err)
    }
}

pub struct LaneReceiver {
    shared: Arc<Shared>,
    id: u8,
    /// After a bad piece, nothing later on the lane can be trusted.
    assembler: Result<Assembler, LinkError>,
    max_bytes: usize,
}

impl LaneReceiver {
    pub(super) fn new(shared: Arc<Shared>, id: u8) -> LaneReceiver {
        LaneReceiver { assembler: Ok(Assembler::new(shared.transport)), shared, id, max_bytes: usize::MAX }
    }

    /// A larger message is not taken into memory. It fails this lane, and no other.
    pub fn up_to(self, max_bytes: usize) -> LaneReceiver {
        LaneReceiver { max_bytes, ..self }
    }

    /// Waits for the next message. Those that had arrived come before the news of a close. Cancel-safe.
    pub async fn recv(&mut self) -> Result<Bytes, LinkError> {
        coop::consume_budget().await;
        loop {
            let Some(piece) = self.take_piece()? else {
                self.shared.readable[usize::from(self.id)].notified().await;
                continue;
            };
            if let Some(bytes) = piece.message_bytes.map(|bytes| bytes as usize).filter(|bytes| *bytes > self.max_bytes)
            {
                self.assembler = Err(LinkError::NoRoom { bytes });
            }
            match self.assembler.as_mut().map_err(|error| error.clone())?.add(piece) {
                Ok(Some(message)) => return Ok(message),
                Ok(None) => yield_now().await,
                Err(error) => {
                    self.shared.close(error.clone());
                    self.assembler = Err(error.clone());
                    return Err(error);
                }
            }
        }
    }

    fn take_piece(&self) -> Result<Option<Piece>, LinkError> {
        let mut state = self.shared.state();
        let Some(piece) = state.protocol.take(self.id) else { return state.closed.clone().map_or(Ok(None), Err) };
        if state.protocol.has_output() {
            self.shared.has_output.notify_one();
        }
        Ok(Some(piece))
    }
}
