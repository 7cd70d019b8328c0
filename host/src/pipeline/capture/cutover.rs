//! The steps of a cutover, over the link that is up.

use std::convert::Infallible;

use sqlflow_control::status::{EventKind, Fault, FaultClass};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::Answer;
use super::monitor::Monitor;
use crate::pipeline::checkpoint::Checkpoint;
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::messages::{Command, Outbox};
use crate::pipeline::setback::{Setback, out_of_step};
use crate::pipeline::shaping::Censor;
use crate::sandbox::model::{Catalog, Counter};

pub struct Cutover<'a> {
    pub source: &'a SourceDatabase,
    pub checkpoint: &'a Checkpoint,
    pub monitor: &'a Monitor,
    pub commands: &'a Mutex<Outbox<Command>>,
    /// The apply side's, one for each command.
    pub answers: mpsc::Receiver<Answer>,
}

impl Cutover<'_> {
    pub async fn serve(
        mut self,
        requests: &mut mpsc::Receiver<oneshot::Sender<Answer>>,
    ) -> Result<Infallible, Setback> {
        while let Some(mut reply) = requests.recv().await {
            // A request that was given up must not take effect later.
            if reply.is_closed() {
                continue;
            }
            let answer = match self.run(&mut reply).await {
                Ok(lines) => Ok(lines),
                Err(Setback::Fault(fault)) => Err(fault),
                Err(outage) => return Err(outage),
            };
            reply.send(answer).ok();
        }
        std::future::pending().await
    }

    /// Readies the target of a copy that has no stream, as soon as it is whole.
    pub async fn finish_copy(mut self) -> Result<Vec<String>, Setback> {
        self.monitor.until(|view| view.standing.as_ref().is_some_and(|standing| standing.is_whole).then_some(())).await;
        if self.checkpoint.is_cut_over {
            return Ok(vec!["The target already has its copy. To copy again, reset the pipeline.".to_owned()]);
        }
        let (counters, note) = match self.counters().await {
            Ok((_, counters)) => (counters, None),
            Err(fault) if fault.class == FaultClass::Denied => {
                (Vec::new(), Some(format!("No counter was advanced: {}", fault.message)))
            }
            Err(fault) => return Err(fault.into()),
        };
        Ok(self.ask(Command::Cutover(counters)).await?.into_iter().chain(note).collect())
    }

    /// With the catalog as it is now.
    async fn counters(&self) -> Result<(Catalog, Vec<Counter>), Fault> {
        let (mut source, loaded) = (self.source.open().await?, self.checkpoint.catalog());
        let catalog = source.discover().await?;
        let mut counters = source.counters(&catalog).await?;
        Censor::new(self.source, &loaded)?.counters(&loaded, &mut counters);
        Ok((catalog, counters))
    }

    async fn run(&mut self, reply: &mut oneshot::Sender<Answer>) -> Result<Vec<String>, Setback> {
        self.ask(Command::Reopen).await?;
        tokio::select! {
            caught_up = self.monitor.caught_up() => drop(caught_up?),
            () = reply.closed() => return Ok(Vec::new()),
        }
        let (catalog, counters) = self.counters().await?;
        let mut lines = self.ask(Command::Cutover(counters)).await?;
        lines.extend(self.redefined_tables(&catalog));
        self.monitor.record(EventKind::Cutover, "the target is ready for writes");
        Ok(lines)
    }

    async fn ask(&mut self, command: Command) -> Result<Vec<String>, Setback> {
        self.commands.lock().await.send(command).await?;
        Ok(self.answers.recv().await.ok_or_else(out_of_step)??)
    }

    fn redefined_tables(&self, now: &Catalog) -> Option<String> {
        let redefined = now
            .tables
            .iter()
            .filter(|table| self.checkpoint.tables.get(&table.id).is_some_and(|loaded| loaded.native != table.native));
        let names: Vec<_> = redefined.map(|table| table.label()).collect();
        (!names.is_empty()).then(|| {
            format!(
                "Since the load, the source has changed defaults, constraints or indexes of {}. Those changes are not \
                 copied: make them on the target.",
                names.join(", ")
            )
        })
    }
}
