//! What capture does beside the stream, one thing at a time, over the link that is up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::api::agent::Achievement;
use sqlflow_control::status::Fault;
use sqlflow_relay::link::Link;
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use tokio::time::sleep;

use super::Answer;
use super::fallbacks::Fallbacks;
use super::monitor::Monitor;
use crate::pipeline::SourceDatabase;
use crate::pipeline::checkpoint::Checkpoint;
use crate::pipeline::faults::{SCHEMA_CHANGED, out_of_step};
use crate::pipeline::interruption::Interruption;
use crate::pipeline::mapping::Mapping;
use crate::pipeline::messages::{Command, Outbox};
use crate::pipeline::rpc::{Call, Caller, TargetState, stamp_digest};

/// How long a reader may take to find the schema change that a snapshot has met. Its revision then ends the link.
pub const REVISION_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub enum Request {
    /// The checkpoint keeps the outcome if the patterns cover all that is in doubt, or if anything differs.
    Verify {
        tables: Vec<String>,
        is_conclusive: bool,
    },
    Cutover {
        force: bool,
    },
}

/// One that is dropped means that the link has ended first.
pub type Reply = oneshot::Sender<Result<Achievement, Fault>>;

/// A target's requests, which outlive its links and its runners.
pub struct Requests {
    sender: mpsc::Sender<(Request, Reply)>,
    receiver: Mutex<mpsc::Receiver<(Request, Reply)>>,
    arrived: Notify,
}

impl Requests {
    pub fn new() -> Requests {
        let (sender, receiver) = mpsc::channel(1);
        Requests { sender, receiver: receiver.into(), arrived: Notify::new() }
    }

    pub async fn send(&self, request: Request, reply: Reply) {
        self.sender.send((request, reply)).await.ok();
        self.arrived.notify_one();
    }

    /// Returns once there is one, and leaves it for the next link.
    pub async fn wait(&self) {
        while self.receiver.lock().await.is_empty() {
            self.arrived.notified().await;
        }
    }
}

pub struct Jobs<'a> {
    pub source: &'a SourceDatabase,
    pub monitor: &'a Arc<Monitor>,
    pub link: &'a Link,
    /// As of the last look.
    pub checkpoint: Checkpoint,
    pub is_alterable: bool,
    /// A link's load lanes serve one load.
    pub has_used_lanes: bool,
    pub fallbacks: &'a mut Fallbacks,
    pub caller: Caller,
    pub commands: &'a Mutex<Outbox<Command>>,
    /// The apply side's, one for each command.
    pub answers: mpsc::Receiver<Answer>,
}

impl Jobs<'_> {
    pub async fn serve(mut self, requests: &Requests) -> Result<Infallible, Interruption> {
        let mut requests = requests.receiver.lock().await;
        loop {
            let has_pending = self.monitor.until(|view| view.has_pending_tables().then_some(()));
            tokio::select! {
                biased;
                () = has_pending => self.load_pending().await?,
                Some((request, reply)) = requests.recv() => self.answer(request, reply).await?,
            }
        }
    }

    pub async fn serve_waiting(mut self, requests: &Requests) -> Result<(), Interruption> {
        let mut requests = requests.receiver.lock().await;
        while let Ok((request, reply)) = requests.try_recv() {
            self.answer(request, reply).await?;
        }
        Ok(())
    }

    async fn answer(&mut self, request: Request, mut reply: Reply) -> Result<(), Interruption> {
        // A request that was given up must not take effect later.
        if reply.is_closed() {
            return Ok(());
        }
        let outcome = match request {
            Request::Cutover { force } => self.cut_over(force, &mut reply).await.map(Achievement::from),
            Request::Verify { tables, is_conclusive } => tokio::select! {
                verified = self.verify(&tables, is_conclusive) => verified.map(Achievement::from),
                () = reply.closed() => Err(Interruption::Reconnect),
            },
        };
        let answer = match outcome {
            Ok(achievement) => Ok(achievement),
            Err(Interruption::Fault(fault)) => Err(fault),
            Err(other) => return Err(other),
        };
        if answer.as_ref().is_err_and(|fault| fault.code == SCHEMA_CHANGED) && !self.checkpoint.seal.copies_once {
            sleep(REVISION_WAIT).await;
        }
        reply.send(answer).ok();
        Ok(())
    }

    /// The target's standing is up to date once it returns.
    pub async fn command(&mut self, command: Command) -> Result<Vec<String>, Interruption> {
        self.commands.lock().await.send(command).await?;
        Ok(self.answers.recv().await.ok_or_else(out_of_step)??)
    }

    /// Brings the checkpoint's tables, chunks and count of changes up to date.
    pub async fn look(&mut self) -> Result<Arc<Mapping>, Interruption> {
        let known = self.checkpoint.tables.values().map(|table| (table.id, stamp_digest(table))).collect();
        let TargetState { new_tables, pending, chunks, changes_applied, blueprint } =
            self.caller.call(Call::Look(known)).await?;
        Arc::make_mut(&mut self.checkpoint.tables).extend(new_tables.into_iter().map(|table| (table.id, table)));
        (self.checkpoint.pending, self.checkpoint.chunks) = (pending, chunks);
        self.checkpoint.applied.changes = changes_applied;
        Ok(Mapping::from_blueprint(blueprint, &self.checkpoint.catalog(), &self.checkpoint.seal)?.into())
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_a_request_that_is_still_queued_ends_the_wait() {
        let requests = Requests::new();
        let send = || requests.send(Request::Cutover { force: false }, oneshot::channel().0);
        send().await;
        requests.receiver.lock().await.try_recv().unwrap();
        let mut wait = pin!(requests.wait());
        assert!((&mut wait).now_or_never().is_none());
        send().await;
        assert!(wait.now_or_never().is_some());
        assert!(requests.receiver.lock().await.try_recv().is_ok());
    }
}
