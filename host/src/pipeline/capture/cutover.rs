//! The steps of a cutover, over the link that is up.

use std::convert::Infallible;

use sqlflow_control::status::EventKind;
use tokio::sync::{mpsc, oneshot};

use super::Answer;
use super::monitor::Monitor;
use crate::pipeline::checkpoint::Checkpoint;
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::messages::{Command, Outbox};
use crate::pipeline::setback::{Setback, out_of_step};
use crate::sandbox::model::Catalog;

/// `answers` are the apply side's, one for each command.
pub async fn serve(
    source: &SourceDatabase,
    checkpoint: &Checkpoint,
    monitor: &Monitor,
    requests: &mut mpsc::Receiver<oneshot::Sender<Answer>>,
    commands: Outbox<Command>,
    answers: mpsc::Receiver<Answer>,
) -> Result<Infallible, Setback> {
    let mut cutover = Cutover { source, checkpoint, monitor, commands, answers };
    while let Some(mut reply) = requests.recv().await {
        // A request that was given up must not take effect later.
        if reply.is_closed() {
            continue;
        }
        let answer = match cutover.run(&mut reply).await {
            Ok(lines) => Ok(lines),
            Err(Setback::Fault(fault)) => Err(fault),
            Err(outage) => return Err(outage),
        };
        reply.send(answer).ok();
    }
    std::future::pending().await
}

struct Cutover<'a> {
    source: &'a SourceDatabase,
    checkpoint: &'a Checkpoint,
    monitor: &'a Monitor,
    commands: Outbox<Command>,
    answers: mpsc::Receiver<Answer>,
}

impl Cutover<'_> {
    async fn run(&mut self, reply: &mut oneshot::Sender<Answer>) -> Result<Vec<String>, Setback> {
        self.ask(Command::Reopen).await?;
        tokio::select! {
            caught_up = self.monitor.caught_up() => drop(caught_up?),
            () = reply.closed() => return Ok(Vec::new()),
        }
        let mut source = self.source.open().await?;
        let catalog = source.discover().await?;
        let counters = source.counters(&catalog).await?;
        let mut lines = self.ask(Command::Cutover(counters)).await?;
        lines.extend(self.redefined_tables(&catalog));
        self.monitor.record(EventKind::Cutover, "the target is ready for writes");
        Ok(lines)
    }

    async fn ask(&mut self, command: Command) -> Result<Vec<String>, Setback> {
        self.commands.send(command).await?;
        Ok(self.answers.recv().await.ok_or_else(out_of_step)??)
    }

    fn redefined_tables(&self, now: &Catalog) -> Option<String> {
        let redefined = now
            .tables
            .iter()
            .filter(|table| self.checkpoint.tables.get(&table.id).is_some_and(|loaded| loaded.native != table.native));
        let names: Vec<_> =
            redefined.map(|table| [&*table.schema, &table.name].join(".").trim_start_matches('.').to_owned()).collect();
        (!names.is_empty()).then(|| {
            format!(
                "Since the load, the source has changed defaults, constraints or indexes of {}. Those changes are not \
                 copied: make them on the target.",
                names.join(", ")
            )
        })
    }
}
