//! Runs one target over one link after another.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlflow_control::status::{EventKind, Fault};
use sqlflow_relay::link::Link;
use sqlflow_relay::net::{DialStep, Purpose, dial};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::fallbacks::Fallbacks;
use super::feed::Feed;
use super::handshake::Claimed;
use super::jobs::{Jobs, Requests};
use super::link_tasks::{
    end_of_stream, follow_target, get_under_way, pass_on_hurry, send_missing_rows, wait_for_siblings,
};
use super::load::{Concurrency, Pass};
use super::monitor::{Monitor, Phase};
use super::recovery::Recovery;
use super::shared::Shared;
use super::{Answer, Mode, Peer};
use crate::pipeline::checkpoint::{Checkpoint, Stage};
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::faults::{bug, out_of_step};
use crate::pipeline::folder::{Origin, Side};
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::{self, Amendment, CONTROL_LANE, RPC_LANE, STREAM_LANE};
use crate::pipeline::rpc::Caller;
use crate::pipeline::shaping::Seal;
use crate::pipeline::{Apply, needs};

/// After a new pairing, one agent may have the new keys a moment before the other.
const PINNING_WAIT: Duration = Duration::from_secs(5);

/// A [`Route`](super::Route) in use: a local target has its apply side started.
pub enum Way {
    Local(Apply),
    Relay(Peer),
    Halted(Fault),
}

impl Way {
    pub async fn stop(&self) {
        if let Way::Local(apply) = self {
            apply.stop().await;
        }
    }
}

/// It goes with each `Open` until the target has answered.
pub struct Amending {
    pub amendment: Amendment,
    /// To the operator who has asked for it.
    pub reply: Option<oneshot::Sender<Answer>>,
}

pub struct Runner {
    pub shared: Arc<Shared>,
    pub source: SourceDatabase,
    pub monitor: Arc<Monitor>,
    pub feed: Feed,
    /// As it is in the target's folder.
    pub origin: Option<Origin>,
    pub pass: Option<Arc<Pass>>,
    pub fallbacks: Fallbacks,
    pub amending: Option<Amending>,
    pub is_outage_recorded: bool,
    way: Arc<Way>,
    requests: Arc<Requests>,
}

impl Runner {
    pub fn new(
        shared: Arc<Shared>,
        monitor: Arc<Monitor>,
        way: Arc<Way>,
        tasks: TaskTracker,
        requests: Arc<Requests>,
        amending: Option<Amending>,
    ) -> Runner {
        let source = shared.source.another();
        let feed = Feed::new(source.clone(), monitor.clone(), shared.roster.clone(), tasks);
        Runner {
            shared,
            source,
            monitor,
            feed,
            origin: None,
            pass: None,
            fallbacks: Fallbacks::default(),
            amending,
            is_outage_recorded: false,
            way,
            requests,
        }
    }

    /// Returns the fault that no restart would mend.
    pub async fn run(mut self) -> Result<Infallible, Fault> {
        needs::reserve_for_stream(Side::Capture, &self.source.memory)?;
        self.shared.occupy()?;
        self.origin = self.source.folder().target(&self.monitor.target).origin()?;
        self.source.history = self.origin.as_ref().map(|origin| origin.seal.history.clone()).unwrap_or_default().into();
        let mut recovery = Recovery::new(&self);
        loop {
            let began = Instant::now();
            let interruption = match (self.run_link().await, &*self.way) {
                (Ok(()), _) => {
                    // A finished copy holds no connection until someone asks for more.
                    self.requests.wait().await;
                    Interruption::Reconnect
                }
                (Err(Interruption::Outage(_)), Way::Local(_)) => bug("the apply side has stopped").into(),
                (Err(interruption), _) => interruption,
            };
            self.monitor.update(|view| view.is_link_ready = false);
            recovery.after(&mut self, interruption, began.elapsed()).await?;
        }
    }

    pub fn save_origin(&mut self, origin: Origin) -> Result<(), Fault> {
        if self.origin.as_ref() != Some(&origin) {
            self.source.folder().target(&self.monitor.target).save_origin(&origin)?;
            self.origin = Some(origin);
        }
        Ok(())
    }

    pub async fn connect(&self) -> Result<Link, Interruption> {
        match &*self.way {
            Way::Local(apply) => {
                let (near, far) = Link::local_pair();
                apply.serve(far).await;
                Ok(near)
            }
            Way::Halted(fault) => Err(fault.clone().into()),
            Way::Relay(peer) => self.dial(peer).await,
        }
    }

    async fn dial(&self, Peer { identity, key, host, port, generation, .. }: &Peer) -> Result<Link, Interruption> {
        let (pipeline, target) = (self.source.pipeline.to_string(), self.monitor.target.clone());
        let (purpose, began) = (Purpose::Target { pipeline, target, generation: *generation }, Instant::now());
        loop {
            match dial(identity, *key, host, *port, purpose.clone(), self.monitor.traffic.clone()).await {
                Ok(link) => return Ok(link),
                Err(error) if error.step != DialStep::Identity => return Err(Interruption::Outage(error.message)),
                Err(error) if began.elapsed() > PINNING_WAIT => {
                    return Err(Fault::needs_operator("identity", error).into());
                }
                Err(_) => sleep(PINNING_WAIT / 10).await,
            }
        }
    }

    /// It ends well only for a copy with no stream.
    async fn run_link(&mut self) -> Result<(), Interruption> {
        let link = self.connect().await?;
        self.note_link_up();
        let (mut commands, mut notices) = messages::lane(&link, CONTROL_LANE);
        let lineage = self.origin.as_ref().map(|known| known.lineage.clone());
        let Claimed { checkpoint, spool_tail, ticket, writers, is_alterable } =
            self.handshake(lineage, &mut commands, &mut notices).await?;
        let origin = self.follow(&checkpoint)?;
        self.monitor.tally.take_up(&checkpoint);
        let spool =
            if origin.seal.copies_once { None } else { Some(self.feed.supply(origin.clone(), &spool_tail).await?) };

        let Runner { shared, source, feed, pass, fallbacks, monitor, requests, amending, .. } = self;
        let is_copying = checkpoint.stage == Stage::Loading && !checkpoint.is_all_copied();
        let readers = is_copying.then(|| needs::reserve_for_load(Side::Capture, &source.memory, &source.site));
        let concurrency =
            readers.transpose()?.map(|readers| Concurrency { readers, writers, is_serial: fallbacks.is_serial });
        let load = async {
            get_under_way(shared, &checkpoint, monitor).await?;
            send_missing_rows(source, pass, concurrency, is_alterable, &checkpoint, &link, monitor).await
        };
        let (commands, (outcomes, answers), (calls, replies)) =
            (Mutex::new(commands), mpsc::channel(1), messages::lane(&link, RPC_LANE));
        let caller = Caller(calls, replies.up_to(needs::max_batch_bytes(&source.memory)));
        let (checkpoint, commands) = (Checkpoint::clone(&checkpoint), &commands);
        let mut jobs = Jobs {
            source,
            monitor,
            link: &link,
            checkpoint,
            is_alterable,
            has_used_lanes: is_copying,
            fallbacks,
            caller,
            commands,
            answers,
        };
        let after_load = async {
            let Some(spool) = &spool else {
                if monitor.view().phase != Phase::Finished {
                    shared.note(jobs.finish_copy(shared.mode != Mode::Errand).await?);
                    monitor.record(EventKind::Finished, "the copy is whole");
                    monitor.update(|view| view.phase = Phase::Finished);
                }
                return jobs.serve_waiting(requests).await;
            };
            let ship = async {
                wait_for_siblings(shared, monitor).await;
                monitor.courier.ship(ticket, spool, link.lane(STREAM_LANE)).await
            };
            tokio::select! {
                Err(error) = ship => Err(error.into()),
                revised = end_of_stream(feed, spool, monitor) => {
                    *amending = Some(Amending { amendment: revised?.amendment(source, &origin)?, reply: None });
                    Err(Interruption::Reconnect)
                }
                Err(interruption) = pass_on_hurry(monitor, commands) => Err(interruption),
                Err(interruption) = jobs.serve(requests) => Err(interruption),
            }
        };
        let outcome = tokio::select! {
            Err(interruption) = follow_target(&mut notices, shared, monitor, outcomes) => Err(interruption),
            Err(interruption) = load => Err(interruption),
            outcome = after_load => outcome,
        };
        if self.amending.is_some() {
            self.monitor.note_revision();
        }
        outcome
    }

    /// Takes up the catalog and the history that the target has, once they agree with the pipeline's rules.
    fn follow(&mut self, checkpoint: &Checkpoint) -> Result<Origin, Interruption> {
        let (lineage, seal) = (checkpoint.lineage.clone().ok_or_else(out_of_step)?, checkpoint.seal.clone());
        needs::reserve_for_tables(Side::Capture, &self.source.memory, checkpoint.tables.values())?;
        let catalog = Arc::new(checkpoint.catalog());
        let known = self.origin.as_ref().map(|origin| origin.catalog.clone()).filter(|known| *known == catalog);
        let origin = Origin { lineage, catalog: known.unwrap_or(catalog), seal };
        self.source.history = origin.seal.history.clone().into();
        if let Some(seal) = Seal::succeeding(&self.source, &origin.seal, &origin.catalog)? {
            self.amending = Some(Amending { amendment: Amendment::Reseal(seal), reply: None });
            self.monitor.note_revision();
            return Err(Interruption::Reconnect);
        }
        let held = origin
            .seal
            .history
            .held()
            .filter_map(|(id, column)| Some(format!("{}.{column}", checkpoint.tables.get(&id)?.label())));
        self.monitor.update(|view| (view.held_columns, view.is_cut_over) = (held.collect(), checkpoint.is_cut_over));
        self.save_origin(origin.clone())?;
        Ok(origin)
    }
}
